"""Step one: the memberships of a fit, and the influence of its parameters on functions of them."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.errors import MixzooError
from mixzoo.core.messages import Message
from mixzoo.inference.em.steps import compute_memberships
from mixzoo.inference.encoded_data import EncodedData
from mixzoo.inference.results import Fit
from mixzoo.inference.standard_errors.compute import _check_has_information, _check_size
from mixzoo.inference.standard_errors.information import Information, compute_information
from mixzoo.inference.uncertainty.training_rows import get_weighted_data
from mixzoo.inference.weighted_data import WeightedData
from mixzoo.models.noise import compute_noise_weights
from mixzoo.models.parameters.batch import ParameterBatch

MIN_PROBABILITY = 1e-100
MIN_NOISE_ROWS = 20  # from which the noise is a component with structural parameters
RELATIVE_STEP = 1e-4  # of the finite differences, in standard errors
MAX_BATCH_VALUES = 2**18  # memberships that are computed at once
NULL_SPACE_TOLERANCE = 1e-3  # of the mean derivative of the memberships


@dataclass(frozen=True, eq=False)
class Measurement:
    """The measurement model on the training rows of positive weight. Any noise component comes after the clusters."""

    fit: Fit
    training_data: EncodedData
    problem: WeightedData
    names: tuple[Hashable, ...]  # of the components
    weights: Array  # (row,); 0 for noise that is left out
    notes: list[str] = field(default_factory=list)

    @classmethod
    def from_fit(cls, fit: Fit) -> Measurement:
        problem, training_data = get_weighted_data(fit), fit.training_data
        assert training_data is not None
        is_positive = training_data.weights > 0
        names, weights, notes = fit.clusters, training_data.weights[is_positive], []
        if fit.blocks.noise is not None:
            is_noise = fit.memberships[is_positive].argmax(axis=1) == fit.n_clusters
            if is_noise.sum() >= MIN_NOISE_ROWS:
                names = (*names, "noise")
                notes.append("The noise is corrected for as a further component, whose estimates are not shown.")
            else:
                weights = weights * ~is_noise
                notes.append(f"Rows labelled as noise ({is_noise.sum()}) are left out: too few to model.")
        if training_data.labels is not None:
            notes.append("Within a cluster, having a known label is assumed to be unrelated to these variables.")
        if fit.blocks.weight_model is not None:
            notes.append("Rows are classified by their responses alone, without the covariates of the fit.")
        return cls(fit, training_data, problem, names, weights, notes)

    @cached_property
    def _estimates(self) -> tuple[Array, Array]:
        memberships = self.fit.memberships[self.training_data.unique_rows.unique_indices].T[np.newaxis]
        return self._expand_memberships(memberships, self.fit.param_batch)

    @property
    def memberships(self) -> Array:
        """Shaped (component, row)."""
        return np.asarray(self._estimates[0][0])

    @property
    def likelihoods(self) -> Array:
        """The density (component, row) of each row's responses, up to a factor for the row."""
        return np.asarray(self._estimates[1][0])

    def _expand_memberships(self, memberships: Array, param_batch: ParameterBatch) -> tuple[Array, Array]:
        """The memberships and likelihoods (run, component, row), from the `memberships` of the unique rows."""
        blocks, component_count = self.problem.blocks, len(self.names)
        priors = param_batch.weights[..., np.newaxis]
        if blocks.weight_model is not None:
            runs = (param_batch.take(run) for run in range(len(param_batch)))
            priors = np.exp([blocks.compute_log_weights(self.problem.rows, params).T for params in runs])
        if component_count > self.fit.n_clusters:
            priors = np.concatenate([priors, compute_noise_weights(priors.mT).mT], axis=1)
        memberships = memberships[:, :component_count] + MIN_PROBABILITY
        memberships /= memberships.sum(axis=1, keepdims=True)
        memberships = memberships.take(indices := self.training_data.unique_rows.inverse_indices, axis=2)
        return memberships, memberships / ((priors.take(indices, axis=2) if priors.shape[2] > 1 else priors) + 1e-200)

    def _evaluate(self, information: Information, offsets: Array) -> tuple[Array, Array]:
        param_batch = information.chart.to_param_batch(offsets)
        memberships = compute_memberships(self.problem, param_batch)[0]
        if len(self.names) > self.fit.n_clusters:
            memberships = np.concatenate([memberships, np.maximum(1 - memberships.sum(1, keepdims=True), 0)], axis=1)
        return self._expand_memberships(memberships, param_batch)

    def _changes_memberships(self, information: Information, direction: Array, memberships: Array) -> bool:
        offsets = RELATIVE_STEP * direction[np.newaxis] / np.linalg.norm(direction)
        changes = abs(self._evaluate(information, offsets)[0] - memberships)[0].sum(axis=0)
        return bool(np.average(changes, weights=self.weights) > NULL_SPACE_TOLERANCE * RELATIVE_STEP)

    def _report_unidentified_fit(self) -> float:
        self.notes.append(
            "The fit is not identified: other parameters have the same likelihood. The estimates depend on that"
            " arbitrary choice, and have no standard errors. Fit fewer clusters."
        )
        return np.nan

    def compute_influence(self, differentiate: Callable[[Array, Array], Array]) -> Array | float:
        """Each row's influence (row, quantity) through the fit's parameters: 0 if it is unknown, NaN if infinite.

        `differentiate` maps small changes (run, component, row) in the memberships and in the logarithms of the
        likelihoods to the changes (run, quantity).
        """
        if self.fit.is_identified is False:  # the information misses a ridge that ends at a boundary estimate
            return self._report_unidentified_fit()
        try:
            _check_has_information(self.fit, self.problem)
            _check_size(self.fit.n_params, len(self.problem))
        except MixzooError as error:
            self.notes.append(
                Message(t"Step one is treated as known, so the standard errors may be too small. {error.message}")
            )
            return 0.0
        information = compute_information(self.problem, self.fit.param_batch)
        matrix, null_space = information.invert("observed")
        memberships, likelihoods = self._evaluate(information, np.zeros((1, len(matrix))))
        if any(self._changes_memberships(information, direction, memberships) for direction in null_space.T):
            return self._report_unidentified_fit()
        self.notes.append("The standard errors include the uncertainty of step one.")
        if not len(free_indices := np.flatnonzero(matrix.diagonal())):
            return 0.0
        steps = RELATIVE_STEP * np.minimum(np.sqrt(abs(matrix.diagonal())), 1)
        offsets, batch_size, changes_by_batch = (
            np.diag(steps)[free_indices],
            MAX_BATCH_VALUES // memberships.size + 1,
            [],
        )
        for start in range(0, len(offsets), batch_size):
            new_memberships, new_likelihoods = self._evaluate(information, offsets[start : start + batch_size])
            changes_by_batch.append(differentiate(new_memberships - memberships, np.log(new_likelihoods / likelihoods)))
        jacobian = np.vstack(changes_by_batch) / steps[free_indices, np.newaxis]
        influence = information.row_scores @ (matrix[:, free_indices] @ jacobian)
        return np.asarray(influence[self.training_data.unique_rows.inverse_indices])
