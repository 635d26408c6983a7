"""The M step of the variances, after the coefficients have been updated by generalized least squares.

It is a step of parameter-expanded EM (Liu, Rubin and Wu 1998) at the new coefficients. In the expanded model the
random effects are (L + Δ)u, and u has a free covariance S; the new factor is (L + Δ)√S. S converges quickly where the
random effects dominate, and Δ where their covariance is singular, which is where plain EM is sublinear.
"""

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.models.families.regression.growth.e_step import MixedParams, MixedStatistics
from mixzoo.models.families.regression.m_step import solve_newton_step


def compute_variance_scores(sums: MixedStatistics, params: MixedParams) -> tuple[Array, Array]:
    """The gradient of the log-likelihood in L, and twice that in ln s², for each (run, cluster)."""
    factor_scores = (sums.sum_score_products(params.contrasts) - sums.random_information) @ params.factors
    traces = (factor_scores * params.factors).sum(axis=(2, 3))
    return factor_scores, sums.sum_quadratic_forms(params.contrasts) - traces - sums.observation_counts


def update_variances(
    sums: MixedStatistics, sizes: Array, params: MixedParams, step: Array, max_product: float
) -> tuple[Array, Array]:
    """The new factors and residual variances, with the shapes that they have in `params`.

    `params` are the E step's, with `step` added to their contrasts. `max_product` bounds the eigenvalues of every Z'Z.
    """
    factors, variances, count = params.factors, params.variances, params.factors.shape[2]

    def pool_clusters(array: Array) -> Array:
        return array.sum(axis=1, keepdims=True) if variances.shape[1] == 1 else array

    factor_scores, variance_scores = map(pool_clusters, compute_variance_scores(sums, params))
    # The curvature in Δ was summed at the E step's coefficients. Young's inequality, (a + b)² ≤ (1 + ε)a² +
    # (1 + 1/ε)b², gives an upper bound at the new ones, so that the step cannot lower the likelihood.
    curvatures = pool_clusters(sums.curvatures).swapaxes(3, 4).reshape(*variances.shape, count**2, count**2)
    shifts = max_product * abs((pool_clusters(sums.sum_score_products(step)) @ factors * factors).sum(axis=(2, 3)))
    typical = abs(np.trace(curvatures, axis1=2, axis2=3)) / count**2
    epsilon, ridge = (
        x[..., np.newaxis, np.newaxis] for x in (np.sqrt(shifts / typical), shifts + np.sqrt(shifts * typical))
    )
    gradient = variances[..., np.newaxis] * factor_scores.reshape(*variances.shape, -1)
    delta = solve_newton_step((1 + epsilon) * curvatures + ridge * np.eye(count**2), gradient, count**2)
    changes = (variances * variance_scores - np.vecdot(gradient, delta)) / pool_clusters(sums.observation_counts)
    excess = factors.mT @ factor_scores / pool_clusters(sizes)[..., np.newaxis, np.newaxis]  # S - I
    eigenvalues, axes = np.linalg.eigh(np.where(np.isfinite(excess), excess, 0))
    # S is positive definite unless the statistics were extrapolated. A singular factor would stay singular.
    roots = np.sqrt(np.where(eigenvalues > -1, 1 + eigenvalues, 0.25))
    return (factors + delta.reshape(factors.shape)) @ (axes * roots[:, :, np.newaxis]) @ axes.mT, variances + changes
