"""Functions of a normal distribution's sufficient statistics.

`sums` (run, cluster, column) and `product_sums` (run, cluster, column x column) are the sums of x and of x x',
weighted by the memberships; `sizes` (run, cluster) are the sums of the memberships.
"""

import numpy as np

from mixzoo.core.arrays import Array


def compute_scatter(means: Array, sums: Array, product_sums: Array, sizes: Array) -> Array:
    """The sum of (x - mean)(x - mean)', shaped (run, cluster, column, column)."""
    cross_term = means[..., np.newaxis] * (sums - sizes[..., np.newaxis] * means / 2)[..., np.newaxis, :]
    return np.asarray(product_sums.reshape(cross_term.shape) - cross_term - cross_term.mT)


def compute_diagonal_scatter(means: Array, sums: Array, square_sums: Array, sizes: Array) -> Array:
    """The sum of (x - mean)², shaped (run, cluster, column)."""
    return np.asarray(square_sums - means * (2 * sums - sizes[..., np.newaxis] * means))


def compute_normal_score(
    means: Array, covariances: Array, sums: Array, product_sums: Array, sizes: Array
) -> tuple[Array, Array]:
    """The gradients of the expected log-likelihood with respect to `means` and `covariances`."""
    precisions = np.linalg.inv(covariances)
    residual = compute_scatter(means, sums, product_sums, sizes) - sizes[..., np.newaxis, np.newaxis] * covariances
    return np.matvec(precisions, sums - sizes[..., np.newaxis] * means), precisions @ residual @ precisions / 2
