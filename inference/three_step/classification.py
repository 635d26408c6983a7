"""Step two: the assignment of rows to components, and the probabilities of its errors."""

import warnings
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.errors import DataWarning, FitError
from mixzoo.core.formatting import format_values
from mixzoo.core.messages import Argument
from mixzoo.inference.three_step.measurement import MIN_PROBABILITY, Measurement

MIN_SINGULAR_VALUE = 1e-6
ILL_CONDITIONED_SINGULAR_VALUE = 0.1  # below it, the correction multiplies some standard errors by over 10


@dataclass(frozen=True, eq=False)
class Classification:
    """`assignments` (class, row) sum to 1 in each row. The two-step estimator assigns nothing: it has one class.

    The corrections are consistent under any fixed assignment rule, so the rule adds no first-order variance.
    """

    measurement: Measurement
    assignments: Array

    @classmethod
    def from_measurement(cls, measurement: Measurement, assignment: str | None) -> Classification:
        if assignment is None:
            return cls(measurement, np.ones((1, len(measurement.weights))))
        # The weights of the fit's covariates are replaced by their means: the corrections assume that, within a
        # cluster, the assignment is independent of the outcomes and covariates.
        sizes = measurement.memberships @ measurement.weights
        scores = measurement.likelihoods * sizes[:, np.newaxis]
        assignments = scores / scores.sum(axis=0)
        if assignment == "modal":
            assignments = np.eye(len(scores))[:, scores.argmax(axis=0)]
        classification = cls(measurement, assignments)
        classification._check_conditioning()
        return classification

    @cached_property
    def joint_probabilities(self) -> Array:
        """P(component, assigned class)."""
        weights = self.measurement.weights / self.measurement.weights.sum()
        return np.asarray(self.measurement.memberships * weights @ self.assignments.T + MIN_PROBABILITY)

    @cached_property
    def matrix(self) -> Array:
        """P(assigned class | component), shaped (component, class)."""
        return np.asarray(self.joint_probabilities / self.joint_probabilities.sum(axis=1, keepdims=True))

    def convert_matrix_derivatives(self, derivatives: Array) -> Array:
        """Derivatives (..., component, class) with respect to `matrix`, as those to `joint_probabilities`."""
        centered = derivatives - (derivatives * self.matrix).sum(axis=-1, keepdims=True)
        return np.asarray(centered / self.joint_probabilities.sum(axis=1, keepdims=True))

    def compute_influence(self) -> Array:
        """Each row's influence (row, (component, class)) on `joint_probabilities`, at fixed memberships."""
        weights = self.measurement.weights
        products = self.measurement.memberships[:, np.newaxis] * self.assignments
        deviations = (products - self.joint_probabilities[..., np.newaxis]) * ((weights > 0) / weights.sum())
        return np.asarray(deviations.reshape(-1, len(weights)).T)

    def differentiate(self, membership_changes: Array) -> Array:
        """The change (run, (component, class)) in `joint_probabilities` under changes (run, component, row)."""
        weights = self.measurement.weights / self.measurement.weights.sum()
        return np.asarray((membership_changes @ (self.assignments * weights).T).reshape(len(membership_changes), -1))

    def _check_conditioning(self) -> None:
        singular_value = np.linalg.svdvals(self.matrix)[-1]
        if singular_value < MIN_SINGULAR_VALUE:
            is_empty = self.assignments @ self.measurement.weights == 0
            empty_names = [name for name, flag in zip(self.measurement.names, is_empty, strict=True) if flag]
            cause = (
                f"no row is assigned to cluster {format_values(empty_names)}" if empty_names else "clusters coincide"
            )
            raise FitError(
                t"The classification matrix is singular: {cause}. Fit fewer clusters, or set {Argument('method')}"
                t" to 'two-step'."
            )
        if singular_value < ILL_CONDITIONED_SINGULAR_VALUE:
            message = (
                f"The classification matrix is ill-conditioned (smallest singular value {singular_value:.2g}): the"
                " clusters overlap so much that the estimates and their standard errors are unreliable."
            )
            self.measurement.notes.append(message)
            warnings.warn(message, DataWarning, stacklevel=4)
