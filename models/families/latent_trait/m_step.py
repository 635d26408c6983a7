"""One Newton step, with step halving, on the intercepts and loadings of a group of columns."""

from typing import NamedTuple

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.models.families.latent_trait.quadrature import Statistics
from mixzoo.models.families.latent_trait.responses import Response, ResponseParams

MAX_LOADING = 10.0  # bounds the norm of the loadings of a discrete column that the factors separate
MAX_STEP = 4.0
MAX_HALVINGS = 8
RIDGE = 1e-8  # makes the Hessian invertible if a cluster lacks a level or a column


class ResponseSums(NamedTuple):
    """The statistics of the columns of one `Response`."""

    linear_sums: Array  # (..., column, coefficient): the multipliers of `ResponseParams.coefficients`
    masses: Array  # (..., column, node)

    @classmethod
    def from_statistics(cls, statistics: Statistics, response: Response) -> ResponseSums:
        parts = (
            statistics.feature_sums[..., response.intercept_indices],
            statistics.product_sums[:, :, response.columns],
        )
        masses = statistics.masses.take(response.columns, axis=2)
        return cls(np.concatenate(parts, axis=-1), np.maximum(masses, 0, out=masses))  # extrapolation can go below 0

    def compute_residual_squares(self, params: ResponseParams, coordinates: Array, square_sums: Array) -> Array:
        """The sums (..., column) of the squared residuals of continuous columns, from those of the squared values."""
        mean_squares = np.vecdot(self.masses, params.compute_linear_predictor(coordinates) ** 2)
        return np.asarray(square_sums - 2 * np.vecdot(self.linear_sums, params.coefficients) + mean_squares)


def find_bounded_loadings(loadings: Array) -> Array:
    """The mask (..., column) of the `loadings` whose norm is `MAX_LOADING`, to rounding."""
    return np.asarray(np.vecdot(loadings, loadings) > MAX_LOADING**2 - 1e-9)


def run_newton_step(
    response: Response, sums: ResponseSums, params: ResponseParams, coordinates: Array, is_shared: bool
) -> ResponseParams:
    """Parameters that are at least as good as `params`, with the same variances."""

    def pool_clusters(values: Array) -> Array:
        return np.asarray(values.sum(axis=1, keepdims=True)) if is_shared else values

    intercepts, loadings, variances = params
    linear_sums = sums.linear_sums / variances
    normalizer, gradient, hessian = response.compute_derivatives(params, coordinates, sums.masses)
    intercept_step, loading_step = _solve_newton_system(linear_sums - gradient, hessian, loadings, is_shared)
    linear_term = np.vecdot(linear_sums, params.coefficients)
    min_objective = pool_clusters(linear_term - normalizer - 1e-13 * (1 + abs(linear_term) + abs(normalizer)))
    max_change = np.maximum(abs(intercept_step).max(axis=-1), abs(loading_step).max(axis=-1))
    lengths = MAX_STEP / np.maximum(max_change.max(axis=1, keepdims=True) if is_shared else max_change, MAX_STEP)
    for _ in range(MAX_HALVINGS):
        new_loadings = loadings + lengths[..., np.newaxis] * loading_step
        new_loadings /= np.maximum(np.linalg.norm(new_loadings, axis=-1, keepdims=True) / MAX_LOADING, 1)
        trial = ResponseParams(intercepts + lengths[..., np.newaxis] * intercept_step, new_loadings, variances)
        normalizer = np.vecdot(sums.masses, response.compute_log_normalizers(trial, coordinates))
        is_better = pool_clusters(np.vecdot(linear_sums, trial.coefficients) - normalizer) >= min_objective
        if is_better.all():
            return trial
        lengths = np.where(is_better, lengths, lengths / 2)
    return ResponseParams(*(np.where(is_better[..., np.newaxis], *pair) for pair in zip(trial, params, strict=True)))


def _solve_newton_system(gradient: Array, information: Array, loadings: Array, is_shared: bool) -> tuple[Array, Array]:
    """The steps of the intercepts and of the loadings. Each cluster's intercepts are eliminated first."""
    n_factors, size = loadings.shape[-1], gradient.shape[-1] - loadings.shape[-1]
    information = information + np.eye(size + n_factors) * (RIDGE + 1e-12 * abs(information))
    intercept_gradient, cross = gradient[..., :size], information[..., :size, size:]
    inverse = np.linalg.inv(information[..., :size, :size])
    projection = cross.mT @ inverse
    gradient = gradient[..., size:] - np.matvec(projection, intercept_gradient)
    curvature = information[..., size:, size:] - projection @ cross
    if is_shared:
        gradient, curvature = gradient.sum(axis=1, keepdims=True), curvature.sum(axis=1, keepdims=True)
    if (is_active := find_bounded_loadings(loadings) & (np.vecdot(loadings, gradient) > 0)).any():
        # The step is tangent to the sphere, whose curvature is weighted by the Lagrange multiplier.
        normals = loadings * is_active[..., np.newaxis] / MAX_LOADING
        radial = normals[..., np.newaxis] * normals[..., np.newaxis, :]
        tangential, multipliers = np.eye(n_factors) - radial, np.vecdot(normals, gradient) / MAX_LOADING
        curvature = tangential @ curvature @ tangential + multipliers[..., np.newaxis, np.newaxis] * tangential + radial
        gradient = np.matvec(tangential, gradient)
    loading_step = np.linalg.solve(curvature, gradient[..., np.newaxis])[..., 0]
    return np.matvec(inverse, intercept_gradient - np.matvec(cross, loading_step)), loading_step
