"""The detection of spurious clusters.

The likelihood of a mixture of densities is unbounded as a cluster collapses onto a few rows, and has local maxima
near those singularities. A thorough search finds them, so they must be rejected.
"""

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.jit import kernel
from mixzoo.core.simd import SIMD_WIDTH, broadcast, load, reduce_sum

MIN_VARIANCE_RATIO = 0.03  # a cluster below this fraction of the pooled within-cluster variance may be spurious


@kernel
def accumulate_cluster_sizes(memberships: Array, size_sums: Array) -> None:
    """Add the sums of `memberships` (run, cluster, row) and of their squares to `size_sums` (2, run, cluster)."""
    for run in range(memberships.shape[0]):
        for k in range(memberships.shape[1]):
            total, square_total = broadcast(0.0), broadcast(0.0)
            for i in range(0, memberships.shape[2], SIMD_WIDTH):
                weight = load(memberships, (run, k, i))
                total, square_total = total + weight, square_total + weight * weight
            size_sums[0, run, k] += reduce_sum(total)
            size_sums[1, run, k] += reduce_sum(square_total)


def find_spurious_clusters(
    variances: Array, sizes: Array, square_sums: Array, min_size: Array | int, rounding_variances: Array | None = None
) -> Array:
    """A mask (run, cluster) of the clusters whose small variance in some column is not supported by the data.

    That is so if it is below the column's `rounding_variances`, or if Kish's effective size `sizes`² / `square_sums`,
    which counts a repeated row once, is too small for `min_size`. `variances` are shaped (run, cluster, column).
    """
    rounding_variances = np.zeros(variances.shape[2]) if rounding_variances is None else rounding_variances.copy()
    is_spurious = np.zeros(sizes.shape, bool)
    # The copies are contiguous and writable, so the kernel is compiled for one signature only.
    scaled_sums = np.multiply(square_sums, min_size, np.empty(sizes.shape))
    mark_spurious_clusters(variances.copy(), sizes.copy(), scaled_sums, 1.0, rounding_variances, is_spurious)
    return is_spurious


@kernel
def mark_spurious_clusters(
    variances: Array, sizes: Array, square_sums: Array, min_size: float, rounding_variances: Array, is_spurious: Array
) -> None:
    """Set the entries of `is_spurious` that `find_spurious_clusters` returns as true."""
    n_runs, n_clusters, n_columns = variances.shape
    for run in range(n_runs):
        for j in range(n_columns):
            scatter = total_size = 0.0
            for k in range(n_clusters):
                scatter += sizes[run, k] * variances[run, k, j]
                total_size += sizes[run, k]
            for k in range(n_clusters):
                ratio = variances[run, k, j] * total_size / (MIN_VARIANCE_RATIO * scatter)
                # The required size grows from `min_size` to twice that as `ratio` falls from 1 to 0.1.
                if ratio < 1 and (
                    sizes[run, k] * sizes[run, k] / (square_sums[run, k] * min_size) < min(1 - np.log10(ratio), 2.0)
                    or variances[run, k, j] < rounding_variances[j]
                ):
                    is_spurious[run, k] = True
