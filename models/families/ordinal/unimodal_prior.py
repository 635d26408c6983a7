"""The prior of `UnimodalMultinomial` clusters."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import gammaln, softmax

from mixzoo.core.arrays import Array, Params
from mixzoo.models.families.exponential.dirichlet import CategoricalPrior
from mixzoo.models.families.ordinal.mode_prior import ModePrior
from mixzoo.models.families.ordinal.unimodal_gibbs import sample_unimodal
from mixzoo.models.parameters.constraints import MIN_POSITIVE
from mixzoo.models.parameters.labels import create_index
from mixzoo.models.priors import GibbsContext, Variable, compute_dirichlet_log_density, sample_scaled_gammas


def compute_log_restriction_factors(n_levels: int) -> Array:
    """For each mode μ, -ln P(a symmetric Dirichlet draw is unimodal at μ): C(m - 1, μ) of its m! orders are."""
    modes = np.arange(n_levels)
    return np.asarray(np.log(n_levels) + gammaln(modes + 1) + gammaln(n_levels - modes))


@dataclass(frozen=True, eq=False)
class UnimodalPrior(ModePrior, tag="unimodal.prior"):
    """Given its mode, a column's probabilities are Dirichlet(`concentration`), restricted to be unimodal there."""

    concentration: Any = 1.0

    def _get_concentrations(self, shape: tuple[int, ...]) -> Array:
        """The concentration (run, cluster, cell)."""
        n_levels = self.model.n_levels
        return np.broadcast_to(self.concentration, (*shape, len(n_levels))).repeat(n_levels, axis=2)

    def find_modes(self, params: Params) -> Array:
        """The index (..., cluster, column) of each most probable level."""
        return np.stack([params["probability"][..., span].argmax(axis=-1) for span in self.model.spans], axis=-1)

    def sample_params(self, shape: tuple[int, int], rng: np.random.Generator) -> Params:
        concentrations, modes, columns = self._get_concentrations(shape), self.sample_modes(shape, rng), []
        for index, span in enumerate(self.model.spans):
            descending = -np.sort(-sample_scaled_gammas(concentrations[..., span], rng))
            # A random subset of the smaller values, as many as there are levels below the mode, goes on its left.
            ranks = np.arange(descending.shape[2])
            is_left = rng.random((*shape, len(ranks) - 1)).argsort() < modes[..., [index]]
            signs = np.concatenate([np.ones((*shape, 1)), np.where(is_left, -1, 1)], axis=2)
            columns.append(np.take_along_axis(descending, (signs * ranks).argsort(), axis=2))
        return {"probability": self.model.normalize_counts(np.concatenate(columns, axis=2))}

    def compute_log_prior(self, params: Params) -> Array:
        probabilities, modes = params["probability"], self.find_modes(params)
        concentrations, terms = self._get_concentrations(modes.shape[:2]), self.compute_mode_log_prior(modes)
        for index, span in enumerate(self.model.spans):
            factors = compute_log_restriction_factors(span.stop - span.start)[modes[..., index]]
            terms[..., index] += factors + compute_dirichlet_log_density(
                probabilities[..., span], concentrations[..., span]
            )
        return np.where(self.model.find_violations(probabilities).any(axis=(1, 2)), -np.inf, terms.sum(axis=(1, 2)))

    def project_to_support(self, params: Params) -> Params:
        """Probabilities that are 0 or tied become positive and strictly unimodal."""
        modes, n_levels = self.find_modes(params), self.model.n_levels
        distances = abs(np.concatenate(list(map(np.arange, n_levels))) - modes.repeat(n_levels, axis=-1))
        return {"probability": self.model.normalize_counts(params["probability"] + 1e-3 / (1 + distances))}

    def sample_conditional(self, context: GibbsContext, statistics: Array, sizes: Array, previous: Params) -> Params:
        shapes, columns = statistics + self._get_concentrations(sizes.shape), []
        for index, span in enumerate(self.model.spans):
            n_levels = span.stop - span.start
            column_shapes = shapes[..., span].reshape(-1, n_levels).copy()
            log_weights = self.mode_log_probabilities[..., index, :n_levels] + compute_log_restriction_factors(n_levels)
            # The sum of the gamma variables is independent of the probabilities.
            totals = context.rng.standard_gamma(column_shapes.sum(axis=1, keepdims=True))
            probabilities = previous["probability"][..., span].reshape(-1, n_levels)
            log_values = np.log(np.maximum(probabilities * totals, MIN_POSITIVE), order="C")
            log_weights = np.broadcast_to(log_weights, (*sizes.shape, n_levels)).reshape(-1, n_levels).copy()
            sample_unimodal(log_values, column_shapes, log_weights, context.rng)
            columns.append(softmax(log_values, axis=1).reshape(*sizes.shape, n_levels))
        return {"probability": np.concatenate(columns, axis=2)}

    def get_variables(self, params: Params) -> dict[str, Variable]:
        return {
            "mode": Variable(("column",), self.find_modes(params) + 1, True),
            "probability": Variable(("cell",), params["probability"]),
        }

    def get_coords(self) -> dict[str, Any]:
        return {"column": create_index(self.model.columns)} | CategoricalPrior(self.model).get_coords()

    def compute_discrete_probabilities(self, params: Params) -> xr.Dataset:
        return self.tabulate_modes(self.find_modes(params))
