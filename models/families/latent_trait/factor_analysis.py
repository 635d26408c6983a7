"""Maximum-likelihood factor analysis of a batch of covariance matrices of standardized columns."""

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.models.families.gaussian.kernels.jacobi import compute_eigenpairs
from mixzoo.models.families.latent_trait.kernels.matrices import fill_covariances
from mixzoo.models.families.latent_trait.kernels.separate import advance_scoring, fill_scaled_covariances
from mixzoo.models.families.latent_trait.kernels.shared import improve_shared_loadings

MAX_SCORING_PARAMS = 500  # above this, shared loadings are fitted by ECM alone, since scoring has a cubic cost
ECM_STEPS = 2


def compute_covariances(loadings: Array, variances: Array) -> Array:
    """Λ Λ' + Ψ, for `loadings` (..., column, factor) and unique `variances` (..., column)."""
    size, n_factors = loadings.shape[-2:]
    result = np.empty((*variances.shape, size))
    # The copies are contiguous and writable, so the kernel is compiled for one signature only.
    loadings, variances = loadings.reshape(-1, size, n_factors).copy(), variances.reshape(-1, size).copy()
    fill_covariances(loadings, variances, result.reshape(-1, size, size))
    return result


def fit_separate_loadings(covariances: Array, variances: Array, n_factors: int, max_steps: int) -> tuple[Array, Array]:
    """Loadings and unique variances for `covariances` (..., column, column), by scoring from `variances`."""
    shape, size = variances.shape, variances.shape[-1]
    covariances, trials = covariances.reshape(-1, size, size), variances.reshape(-1, size).copy()
    count = len(trials)
    estimates = loadings, variances, _ = np.zeros((count, size, n_factors)), trials.copy(), np.full(count, np.inf)
    line_search = trials, np.zeros((count, size)), np.zeros((count, 2), np.int64)
    pending = np.arange(count)
    while count:
        scaled, pending = np.empty((1, count, size, size)), pending[:count]
        fill_scaled_covariances(covariances, trials, pending, scaled[0])
        eigenvalues, eigenvectors = compute_eigenpairs(scaled)
        count = advance_scoring(eigenvalues[0], eigenvectors[0], pending, estimates, line_search, max_steps)
    return loadings.reshape(*shape, n_factors), variances.reshape(shape)


def fit_shared_loadings(
    covariances: Array, proportions: Array, loadings: Array, variances: Array, scoring_steps: int
) -> tuple[Array, Array]:
    """Improve the `loadings` (run, column, factor) and `variances` (run, cluster, column), by ECM and then scoring."""
    new_loadings, new_variances = loadings.copy(), variances.copy()
    scoring_steps = scoring_steps if loadings[0].size + variances[0].size <= MAX_SCORING_PARAMS else 0
    improve_shared_loadings(covariances, proportions, new_loadings, new_variances, ECM_STEPS, scoring_steps)
    if (is_failed := np.isnan(new_loadings.sum(axis=(1, 2)))).any():  # extrapolated covariances can be indefinite
        new_loadings[is_failed], new_variances[is_failed] = loadings[is_failed], variances[is_failed]
    return new_loadings, new_variances
