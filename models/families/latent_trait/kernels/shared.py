"""The M step of factor analysers that share their loadings.

For one run, the arrays are sample `covariances` (cluster, column, column), mixing `proportions` (cluster), `loadings`
(column, factor) and unique `variances` (cluster, column). The last two are updated in place.
"""

import math

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.jit import kernel
from mixzoo.models.families.latent_trait.kernels.matrices import (
    MAX_HALVINGS,
    MAX_STEP,
    MIN_VARIANCE,
    fill_covariances,
    invert_factors,
    multiply_matrices,
    solve_in_place,
    transpose_matrix,
)


@kernel
def _compute_factor_moments(covariance: Array, loadings: Array, variances: Array, cross: Array, moments: Array) -> None:
    """Write one cluster's expected products of the factors with the columns, `cross`, and with each other."""
    size, n_factors = loadings.shape
    weighted, precision = np.empty((n_factors, size)), np.empty((1, n_factors, n_factors))
    for a in range(n_factors):
        for j in range(size):
            weighted[a, j] = loadings[j, a] / variances[j]
        for b in range(a + 1):
            total = 1.0 if a == b else 0.0
            for j in range(size):
                total += weighted[a, j] * loadings[j, b]
            precision[0, a, b] = total
    factor = invert_factors(precision)[0][0]
    posterior_covariance = multiply_matrices(transpose_matrix(factor), factor)
    coefficients = multiply_matrices(posterior_covariance, weighted)
    products = multiply_matrices(coefficients, covariance)
    for a in range(n_factors):
        for b in range(n_factors):
            total = posterior_covariance[a, b]
            for j in range(size):
                cross[a, j] = products[a, j]
                total += products[a, j] * coefficients[b, j]
            moments[a, b] = total


@kernel
def _run_ecm_step(covariances: Array, proportions: Array, loadings: Array, variances: Array) -> None:
    """ECM on the factors. Their covariance is estimated too and absorbed into `loadings` (parameter expansion)."""
    n_clusters, (size, n_factors) = len(proportions), loadings.shape
    cross, moments = np.empty((n_clusters, n_factors, size)), np.empty((n_clusters, n_factors, n_factors))
    for k in range(n_clusters):
        _compute_factor_moments(covariances[k], loadings, variances[k], cross[k], moments[k])
    matrices = np.empty((size + 1, n_factors, n_factors))  # of each column's normal equations, then the covariance
    for j in range(size + 1):
        for a in range(n_factors):
            for b in range(n_factors):
                total = 0.0
                for k in range(n_clusters):
                    total += proportions[k] * moments[k, a, b] / (variances[k, j] if j < size else 1.0)
                matrices[j, a, b] = total
    factors, updated = invert_factors(matrices)[0], np.empty(n_factors)
    expansion = multiply_matrices(factors[size], matrices[size])  # the transposed Cholesky factor
    for j in range(size):
        for a in range(n_factors):
            total = 0.0
            for k in range(n_clusters):
                total += proportions[k] * cross[k, a, j] / variances[k, j]
            updated[a] = total
        solve_in_place(factors[j], updated)
        for k in range(n_clusters):
            total = covariances[k, j, j]
            for a in range(n_factors):
                total -= 2 * updated[a] * cross[k, a, j]
                for b in range(n_factors):
                    total += updated[a] * moments[k, a, b] * updated[b]
            variances[k, j] = max(total, MIN_VARIANCE)
        for a in range(n_factors):
            total = 0.0
            for b in range(n_factors):
                total += expansion[a, b] * updated[b]
            loadings[j, a] = total


@kernel
def _evaluate_fit(covariances: Array, proportions: Array, loadings: Array, variances: Array) -> tuple[float, Array]:
    """The mean of ln |Σ| + tr(Σ⁻¹ S) over the clusters, and the inverse Cholesky factors of Σ."""
    n_clusters, size = variances.shape
    fitted = np.empty((n_clusters, size, size))
    for k in range(n_clusters):
        fill_covariances(loadings.reshape(1, size, loadings.shape[1]), variances[k : k + 1], fitted[k : k + 1])
    (factors, log_determinants), discrepancy = invert_factors(fitted), 0.0
    for k in range(n_clusters):
        product, total = multiply_matrices(factors[k], covariances[k]), -2 * log_determinants[k]
        for i in range(size):
            for j in range(i + 1):
                total += product[i, j] * factors[k, i, j]
        discrepancy += proportions[k] * total
    return discrepancy, factors


@kernel
def _add_derivatives(
    covariance: Array,
    factor: Array,
    weight: float,
    loadings: Array,
    variances: Array,
    offset: int,
    gradient: Array,
    information: Array,
) -> None:
    """Add one cluster's terms to the `gradient` and to the lower triangle of the `information`.

    The coordinates are the loadings by factor, then the logarithms of the variances, which start at `offset`.
    """
    size, n_factors = loadings.shape
    precision = multiply_matrices(transpose_matrix(factor), factor)
    residuals = multiply_matrices(multiply_matrices(precision, covariance), precision)
    projected = multiply_matrices(transpose_matrix(loadings), precision)
    inner = multiply_matrices(projected, loadings)
    for i in range(size):
        derivative = weight * (precision[i, i] - residuals[i, i]) * variances[i]
        gradient[offset + i] = 0.0 if variances[i] <= MIN_VARIANCE and derivative > 0 else derivative
        for j in range(i + 1):
            information[offset + i, offset + j] = weight * precision[i, j] ** 2 * variances[i] * variances[j]
        for a in range(n_factors):
            total, multiplier = projected[a, i], 2 * weight * projected[a, i] * variances[i]
            for j in range(size):
                total -= residuals[i, j] * loadings[j, a]
                information[offset + i, a * size + j] = multiplier * precision[i, j]
            gradient[a * size + i] += 2 * weight * total
            for b in range(a + 1):
                first, second = 2 * weight * inner[a, b], 2 * weight * projected[b, i]
                for j in range(size):
                    information[a * size + i, b * size + j] += first * precision[i, j] + second * projected[a, j]


@kernel
def _run_scoring_step(covariances: Array, proportions: Array, loadings: Array, variances: Array) -> None:
    """Fisher scoring with step halving. Near a Heywood case it converges geometrically, unlike ECM."""
    n_clusters, (size, n_factors) = len(proportions), loadings.shape
    discrepancy, factors = _evaluate_fit(covariances, proportions, loadings, variances)
    n_params = (n_factors + n_clusters) * size
    step, information = np.empty(n_params), np.empty((1, n_params, n_params))
    for i in range(n_params):
        step[i] = 0.0
        for j in range(n_params):
            information[0, i, j] = 0.0
    for k in range(n_clusters):
        offset = (n_factors + k) * size
        _add_derivatives(
            covariances[k], factors[k], proportions[k], loadings, variances[k], offset, step, information[0]
        )
    for i in range(n_params):  # the information is singular along rotations, and lacks the curvature at a variance of 0
        information[0, i, i] += 1e-7 * information[0, i, i] + abs(step[i]) + 1e-12
    solve_in_place(invert_factors(information)[0][0], step)
    new_loadings, new_variances = np.empty((size, n_factors)), np.empty((n_clusters, size))
    for halving in range(MAX_HALVINGS):
        for j in range(size):
            for a in range(n_factors + n_clusters):
                change = -min(max(step[a * size + j], -MAX_STEP), MAX_STEP) / (1 << halving)
                if a < n_factors:
                    new_loadings[j, a] = loadings[j, a] + change
                else:
                    new_variances[a - n_factors, j] = max(variances[a - n_factors, j] * math.exp(change), MIN_VARIANCE)
        if _evaluate_fit(covariances, proportions, new_loadings, new_variances)[0] <= discrepancy + 1e-13:
            for j in range(size):
                for a in range(n_factors):
                    loadings[j, a] = new_loadings[j, a]
                for k in range(n_clusters):
                    variances[k, j] = new_variances[k, j]
            return


@kernel
def improve_shared_loadings(
    covariances: Array, proportions: Array, loadings: Array, variances: Array, ecm_steps: int, scoring_steps: int
) -> None:
    """The arrays have a leading run axis. A run whose `covariances` are not positive definite may get NaN."""
    for run in range(len(proportions)):
        for _ in range(ecm_steps):
            _run_ecm_step(covariances[run], proportions[run], loadings[run], variances[run])
        for _ in range(scoring_steps):
            _run_scoring_step(covariances[run], proportions[run], loadings[run], variances[run])
