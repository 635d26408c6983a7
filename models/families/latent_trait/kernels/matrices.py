"""Operations on the covariance matrices of factor analysers, and on small matrices inside other kernels."""

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.jit import kernel
from mixzoo.core.simd import SIMD_WIDTH, broadcast, load, reduce_sum, store
from mixzoo.models.families.gaussian.kernels.cholesky import factorize_covariances

MIN_VARIANCE = 1e-8  # keeps the fitted covariance matrix numerically positive definite
MAX_STEP = 3.0  # of Fisher scoring, in a loading or in the logarithm of a unique variance
MAX_HALVINGS = 6


@kernel
def fill_sample_moments(
    statistics: Array, sizes: Array, min_size: int, means: Array, covariances: Array, is_invalid: Array
) -> None:
    """Write the moments of Gaussian `statistics` (run, cluster, statistic).

    A cluster `is_invalid` if it is smaller than `min_size` or has a constant column. Its covariance is the identity.
    """
    n_runs, n_clusters, n_columns = means.shape
    for run in range(n_runs):
        for k in range(n_clusters):
            scale, is_valid = 1 / sizes[run, k], sizes[run, k] >= min_size
            for i in range(n_columns):
                means[run, k, i] = mean = statistics[run, k, i] * scale
                for j in range(i + 1):
                    value = statistics[run, k, (i + 1) * n_columns + j] * scale - mean * means[run, k, j]
                    covariances[run, k, i, j] = covariances[run, k, j, i] = value
                is_valid &= covariances[run, k, i, i] > MIN_VARIANCE
            is_invalid[run, k] = not is_valid
            for i in range(0 if is_valid else n_columns):
                for j in range(n_columns):
                    covariances[run, k, i, j] = i == j


@kernel
def fill_covariances(loadings: Array, variances: Array, out: Array) -> None:
    """Write Λ Λ' + Ψ, for `loadings` (component, column, factor) and unique `variances` (component, column)."""
    for c in range(len(out)):
        for i in range(out.shape[1]):
            for j in range(i + 1):
                total = variances[c, i] if i == j else 0.0
                for a in range(loadings.shape[2]):
                    total += loadings[c, i, a] * loadings[c, j, a]
                out[c, i, j] = out[c, j, i] = total


@kernel
def multiply_matrices(left: Array, right: Array) -> Array:
    out = np.empty((len(left), right.shape[1]))
    for i in range(len(left)):
        for j in range(0, right.shape[1], SIMD_WIDTH):
            total = broadcast(0.0)
            for k in range(len(right)):
                total += load(right, (k, j)) * left[i, k]
            store(out, (i, j), total)
    return out


@kernel
def transpose_matrix(matrix: Array) -> Array:
    out = np.empty((matrix.shape[1], len(matrix)))
    for i in range(len(matrix)):
        for j in range(matrix.shape[1]):
            out[j, i] = matrix[i, j]
    return out


@kernel
def invert_factors(matrices: Array) -> tuple[Array, Array]:
    """The inverse Cholesky factors W of the lower triangles of `matrices` (matrix, row, column), and ln det W.

    They hold NaN unless a matrix is positive definite.
    """
    count, size, _ = matrices.shape
    factors, log_determinants = np.empty((count, size, size)), np.empty(count)
    for c in range(count):
        for i in range(size):
            for j in range(0, size, SIMD_WIDTH):
                store(factors, (c, i, j), broadcast(0.0))
    factorize_covariances(matrices, factors, log_determinants, np.empty((count, size)))
    return factors, log_determinants


@kernel
def solve_in_place(factor: Array, vector: Array) -> None:
    """Multiply `vector` by W'W, where W is a `factor` from `invert_factors`."""
    for i in range(len(vector) - 1, -1, -1):
        total = broadcast(0.0)
        for j in range(0, i + 1, SIMD_WIDTH):
            total += load(factor, (i, j)) * load(vector, (j,))
        vector[i] = reduce_sum(total)
    for j in range(len(vector)):
        value = 0.0
        for i in range(j, len(vector)):
            value += factor[i, j] * vector[i]
        vector[j] = value
