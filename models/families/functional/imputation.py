"""The imputation of curves' missing values, when their coordinates are normal and they are observed with noise."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.serialization import Saveable
from mixzoo.datasets.curves.curves import Curves
from mixzoo.models.families.functional.basis import Basis
from mixzoo.models.families.functional.basis_selection import subsample_curves
from mixzoo.models.families.functional.projection import (
    NormalEquations,
    evaluate_orthonormal_basis,
    evaluate_padded_design,
    iterate_chunks,
    project_values,
)

N_EM_ITERATIONS = 12


@dataclass(frozen=True, eq=False)
class CurveImputer(Saveable, tag="curves.imputer"):
    """One normal distribution for the coordinates of all curves in a channel, to impute them before projection.

    Least squares alone oscillates across a long interval of missing values, and a mixture would fit clusters to that.
    """

    basis: Basis
    grid: Array  # empty if each training curve has its own times
    mean: Array
    covariance: Array
    noise_variance: float

    @classmethod
    def fit(cls, basis: Basis, times: Array, values: Array, weights: Array, noise_variance: float) -> CurveImputer:
        """By EM from the least-squares coordinates, which need no iteration if all curves have all `times`."""
        times, values, weights = subsample_curves(times, values, weights)
        grid, equations = times if times.ndim == 1 else np.empty(0), NormalEquations(basis, times, values)
        coordinates = equations.solve(float(basis.penalty))[0]
        mean_posterior_covariance: Array = np.zeros((basis.n, basis.n))
        pattern_weights = np.bincount(equations.pattern_indices, weights)
        time_step = np.ptp(grid) / len(grid) if grid.size else basis.extent[1] / equations.point_counts.max()
        n_iterations = N_EM_ITERATIONS if times.ndim == 2 or np.isnan(values).any() else 0
        for iteration in range(n_iterations + 1):
            mean = weights @ coordinates
            covariance = (coordinates - mean).T * weights @ (coordinates - mean) + mean_posterior_covariance
            # The ridge keeps the covariance positive definite, however few the curves.
            ridge = 1e-6 * covariance.trace() + 0.01 * noise_variance * time_step
            imputer = cls(basis, grid, mean, covariance + ridge * np.eye(basis.n), noise_variance)
            if iteration < n_iterations:
                coordinates, posterior_covariances = imputer.compute_posterior(equations)
                mean_posterior_covariance = np.tensordot(pattern_weights, posterior_covariances, 1)
        return imputer

    def compute_posterior(self, equations: NormalEquations) -> tuple[Array, Array]:
        """The mean coordinates of each curve, and their covariance for each missingness pattern."""
        covariances = np.linalg.inv(equations.grams / self.noise_variance + np.linalg.inv(self.covariance))
        residuals = equations.right_sides - (equations.grams @ self.mean)[equations.pattern_indices]
        return self.mean + equations.multiply_by_pattern(covariances, residuals / self.noise_variance), covariances

    def project_incomplete(self, times: Array, values: Array, out: Array) -> Array:
        """Write to `out` the coordinates of the curves observed on a proper subset of `grid`, and return their mask.

        Without a `grid`, every curve is incomplete, and gets the posterior mean of its coordinates.
        """
        is_observed = ~np.isnan(values)
        point_counts = is_observed.sum(axis=1)
        if not self.grid.size:
            for span in iterate_chunks(len(values), self.basis.n * max(self.basis.n, values.shape[1])):
                equations = NormalEquations(self.basis, times if times.ndim == 1 else times[span], values[span])
                out[span] = self.compute_posterior(equations)[0]
            return point_counts > 0
        is_incomplete = (point_counts > 0) & (point_counts < len(self.grid))
        if not is_incomplete.any():
            return is_incomplete
        grid_indices = np.minimum(self.grid.searchsorted(times), len(self.grid) - 1)
        is_incomplete &= ((self.grid[grid_indices] == times) | ~is_observed).all(axis=1)
        incomplete_rows, design = np.flatnonzero(is_incomplete), evaluate_orthonormal_basis(self.basis, self.grid)
        for chunk in iterate_chunks(len(incomplete_rows), self.basis.n * max(self.basis.n, len(self.grid))):
            rows = incomplete_rows[chunk]
            on_grid, (i, j) = np.full((len(rows), len(self.grid)), np.nan), np.nonzero(is_observed[rows])
            on_grid[i, np.broadcast_to(grid_indices, values.shape)[rows[i], j]] = values[rows[i], j]
            expected = self.compute_posterior(NormalEquations(self.basis, self.grid, on_grid))[0] @ design.T
            coordinates = out[rows]
            project_values(self.basis, self.grid, np.where(np.isnan(on_grid), expected, on_grid), coordinates)
            out[rows] = coordinates
        return is_incomplete


def broadcast_times(curves: Curves) -> Array:
    """The times (curve, point), even if the curves have a common grid."""
    return np.broadcast_to(curves.times, curves.values.shape[:2])


def impute_from_mixture(
    curves: Curves,
    evaluate_design: Callable[[int, Array], Array],
    spans: Sequence[slice],
    noise_variances: Array,
    means: Array,
    covariances: Array,
    memberships: Array,
    offsets: Array | float = 0.0,
) -> Array:
    """The values of `curves`, with each missing one replaced by its posterior mean.

    In cluster k, the coordinates y are N(`means`[k], `covariances`[k]), and channel c is
    ``offsets[c] + evaluate_design(c, times) @ y[spans[c]]`` plus noise of variance ``noise_variances[c]``.
    """
    values, times, n_coordinates = curves.values.copy(), broadcast_times(curves), means.shape[1]
    incomplete_rows = np.flatnonzero((np.isnan(values).any(axis=2) & ~np.isnan(times)).any(axis=1))
    for chunk in iterate_chunks(len(incomplete_rows), n_coordinates * (n_coordinates + times.shape[1])):
        rows = incomplete_rows[chunk]
        centered, is_observed = values[rows] - offsets, ~np.isnan(values[rows])
        designs = [evaluate_padded_design(partial(evaluate_design, c), times[rows]) for c in range(len(spans))]
        grams, right_sides = np.zeros((len(rows), n_coordinates, n_coordinates)), np.zeros((len(rows), n_coordinates))
        for c, span in enumerate(spans):
            weighted_design = designs[c].mT * is_observed[:, np.newaxis, :, c] / noise_variances[c]
            grams[:, span, span] = weighted_design @ designs[c]
            right_sides[:, span] = (weighted_design @ np.nan_to_num(centered[..., [c]]))[..., 0]
        coordinates = memberships[rows] @ means
        for mean, covariance, weights in zip(means, covariances, memberships[rows].T, strict=True):
            residuals = (right_sides - grams @ mean)[..., np.newaxis]
            solution = np.linalg.solve(np.eye(n_coordinates) + grams @ covariance, residuals)[..., 0]
            coordinates += weights[:, np.newaxis] * (solution @ covariance)
        fitted = np.dstack([designs[c] @ coordinates[:, span, np.newaxis] for c, span in enumerate(spans)]) + offsets
        values[rows] = np.where(is_observed | np.isnan(times[rows, :, np.newaxis]), values[rows], fitted)
    return values
