"""Principal component analysis of curves' coordinates, of which whole channels may be missing."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.errors import DataError
from mixzoo.core.serialization import Saveable
from mixzoo.core.unique_rows import find_unique_rows
from mixzoo.models.families.functional.projection import iterate_chunks
from mixzoo.models.families.numeric import compute_location_and_scale

MAX_EM_ITERATIONS = 100
EM_TOLERANCE = 1e-7  # on the change of a covariance, relative to the total variance
EM_RIDGE = 1e-8  # relative to the total variance; the regression of a missing channel is singular if curves are few


@dataclass(frozen=True, eq=False)
class PrincipalAxes(Saveable, tag="curves.principal-axes"):
    """A normal distribution of the coordinates, whose scores ``(y - center) @ axes.T`` are independent.

    The curves vary along the first `rank` axes only. The other `variances` repeat the last positive one, so that the
    distribution has a density.
    """

    center: Array  # (coordinate,)
    axes: Array  # (component, coordinate), an orthogonal matrix
    variances: Array  # (component,), descending
    rank: int

    @classmethod
    def fit(cls, coordinates: Array, weights: Array) -> Self:
        """By maximum likelihood. The sign of an axis makes its largest coordinate positive."""
        weights = weights * ~np.isnan(coordinates).all(axis=1)
        center, covariance = _estimate_moments(coordinates, weights / weights.sum())
        variances, eigenvectors = np.linalg.eigh(covariance)
        variances, axes = variances[::-1], eigenvectors.T[::-1]
        rank = int(np.count_nonzero(variances > max(1e-13 * variances[0], 1e-26 * (center @ center))))
        if rank == 0:
            raise DataError("The smoothed curves are all the same, so they have no principal components.")
        # Rounding makes the mirror-image coordinates of a symmetric function tie in any unit.
        largest_indices = abs(axes).round(8).argmax(axis=1, keepdims=True)
        axes = axes * np.sign(np.take_along_axis(axes, largest_indices, 1))
        return cls(center, axes, np.maximum(variances, variances[rank - 1]), rank)

    @property
    def explained_variance_ratio(self) -> Array:
        """The proportion of the total variance along each of the first `rank` axes."""
        return np.asarray(self.variances[: self.rank] / self.variances[: self.rank].sum())


def group_by_pattern(coordinates: Array) -> list[tuple[Array, Array]]:
    """For each pattern of missing `coordinates`: the mask of the observed ones, and the ascending row indices."""
    is_observed = ~np.isnan(coordinates)
    if is_observed.all():
        return []
    row_indices = np.flatnonzero(~is_observed.all(axis=1))
    unique_indices, pattern_indices = find_unique_rows([np.packbits(is_observed[row_indices], axis=1)])
    patterns = is_observed[row_indices[unique_indices]]
    return [(pattern, row_indices[pattern_indices == index]) for index, pattern in enumerate(patterns)]


def _compute_scatter(rows: Array, center: Array, weights: Array) -> Array:
    scatter = np.zeros((len(center), len(center)))
    for chunk in iterate_chunks(len(rows), len(center)):
        deviations = rows[chunk] - center
        scatter += (deviations.T * weights[chunk]) @ deviations
    return scatter


def _estimate_moments(coordinates: Array, weights: Array) -> tuple[Array, Array]:
    """The mean and the covariance under `weights` that sum to 1, by EM if some `coordinates` are missing."""
    if not weights.all():
        coordinates, weights = coordinates[weights > 0], weights[weights > 0]
    if not (groups := group_by_pattern(coordinates)):
        center = weights @ coordinates
        return center, _compute_scatter(coordinates, center, weights)
    center, scale = compute_location_and_scale(coordinates, weights)
    covariance, total_variance = np.diag(scale**2), scale @ scale
    completed, ridge = coordinates.copy(), (EM_RIDGE * total_variance or 1.0) * np.eye(len(center))
    for _ in range(MAX_EM_ITERATIONS):
        conditional_scatter = np.zeros_like(covariance)
        for is_observed, rows in groups:
            observed, missing = np.flatnonzero(is_observed), np.flatnonzero(~is_observed)
            cross_covariance = covariance[np.ix_(observed, missing)]
            slopes = np.linalg.solve((covariance + ridge)[np.ix_(observed, observed)], cross_covariance)
            deviations = coordinates[np.ix_(rows, observed)] - center[observed]
            completed[np.ix_(rows, missing)] = center[missing] + deviations @ slopes
            block = np.ix_(missing, missing)
            conditional_scatter[block] += weights[rows].sum() * (covariance[block] - cross_covariance.T @ slopes)
        center = weights @ completed
        previous, covariance = covariance, _compute_scatter(completed, center, weights) + conditional_scatter
        if abs(covariance - previous).max() <= EM_TOLERANCE * total_variance:
            break
    return center, covariance
