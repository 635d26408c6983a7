"""The analysis of one structural model: its rows, its estimates and their status."""

import warnings
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.errors import DataWarning
from mixzoo.core.formatting import format_values
from mixzoo.inference.three_step.classification import Classification
from mixzoo.inference.three_step.estimators import Solution, solve_bch, solve_likelihood
from mixzoo.inference.three_step.structural import Quantity, StructuralModel

BOUNDARY_TOLERANCE = 1e-6  # of a distance from the end of a range, relative to the largest over the clusters
NULL_SPACE_TOLERANCE = 1e-3  # of the cosine between a gradient and the null space
STATUS_NOTES = {
    "boundary": "is at the end of its range in a cluster. It has no standard error there, and the tests hold it fixed",
    "out of range": "is outside its range in a cluster, as BCH weights can be negative. It is shown as estimated, with"
    " its interval truncated; the methods 'ml' and 'two-step' stay within the range",
    "not identified": "has no finite or unique estimate in a cluster, as when a covariate separates the clusters."
    " It has no standard error or test there",
}


@dataclass(frozen=True, eq=False)
class Analysis:
    """Its arrays have an entry for each of `quantities` in each cluster, with the cluster varying faster."""

    model: StructuralModel
    solution: Solution
    row_count: int
    cluster_count: int

    @classmethod
    def run(cls, model: StructuralModel, is_observed: Array, classification: Classification, method: str) -> Analysis:
        """Estimate `model`, whose rows are those of the measurement model that `is_observed` selects."""
        row_indices = np.flatnonzero(is_observed)
        if method == "bch":
            solution = solve_bch(model, row_indices, classification)
        else:
            solution = solve_likelihood(model, row_indices, classification, is_two_step=method == "two-step")
        return cls(model, solution, len(row_indices), classification.measurement.fit.n_clusters)

    @cached_property
    def quantities(self) -> list[Quantity]:
        clusters = slice(self.cluster_count)
        return [
            quantity._replace(values=quantity.values[clusters], jacobian=quantity.jacobian[clusters])
            for quantity in self.model.list_quantities(self.solution.params)
        ]

    @cached_property
    def sensitivity(self) -> Array:
        """The derivatives (parameter, estimate) of the estimates with respect to the value of each equation."""
        return np.asarray((np.vstack([quantity.jacobian for quantity in self.quantities]) @ self.solution.inverse).T)

    @cached_property
    def status(self) -> Array:
        return np.concatenate([self._classify_estimates(quantity) for quantity in self.quantities])

    def _classify_estimates(self, quantity: Quantity) -> Array:
        margins = np.minimum(quantity.values - quantity.low, quantity.high - quantity.values)
        scale = quantity.high - quantity.low if np.isfinite(quantity.high) else margins.max()
        norms = np.linalg.norm(quantity.jacobian, axis=1)
        null_norms = np.linalg.norm(quantity.jacobian @ self.solution.null_space, axis=1)
        conditions = {
            "fixed": norms == 0,
            "boundary": abs(margins) < BOUNDARY_TOLERANCE * scale,
            "not identified": null_norms > NULL_SPACE_TOLERANCE * norms,
            "out of range": margins < 0,
        }
        return np.select(list(conditions.values()), list(conditions), "estimated")

    def report_problems(self) -> list[str]:
        """Notes on the estimates without a regular status, and on misfit. All but boundary estimates also warn."""
        notes, status = [], self.status.reshape(len(self.quantities), -1)
        for name, text in STATUS_NOTES.items():
            quantities = [self.quantities[index] for index in np.flatnonzero((status == name).any(axis=1))]
            for parameter in dict.fromkeys(quantity.parameter for quantity in quantities):
                names = format_values(quantity.of for quantity in quantities if quantity.parameter == parameter)
                notes.append(f"The {parameter} of {names} {text}.")
                if name != "boundary":
                    warnings.warn(notes[-1], DataWarning, stacklevel=3)
        if self.solution.misfit:
            notes.append(self.solution.misfit)
            warnings.warn(notes[-1], DataWarning, stacklevel=3)
        return notes
