"""From a Gaussian's moments to its scatter matrices, and the closed forms and iterations that constrain those.

`scatter` and `out` are shaped (run, cluster, entry), where the entries are those of a diagonal or of a flattened
matrix. `sizes` are shaped (run, cluster). Each rule is a kernel of its own, so a fit compiles only those that it needs.
"""

import math

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.jit import kernel
from mixzoo.models.e_steps.spurious import mark_spurious_clusters
from mixzoo.models.families.gaussian.kernels.cholesky import factorize_covariances

MAX_VOLUME_ITERATIONS = 200  # of the alternation between free volumes and a common shape
VOLUME_TOLERANCE = 1e-7


@kernel
def uncenter_moments(means: Array, size_sums: Array, sums: Array, products: Array, out: Array) -> None:
    """Write an E step's statistics to `out` (run, cluster, statistic), from its sums about `means` (component, column).

    `products` (component, column, column) has the lower triangles, or the diagonals as a single row.
    `size_sums` (2, run, cluster) are the sums of the memberships and of their squares.
    """
    n_runs, n_clusters, n_statistics = out.shape
    n_columns = means.shape[1]
    for run in range(n_runs):
        for k in range(n_clusters):
            c = run * n_clusters + k
            out[run, k, n_statistics - 1] = size_sums[1, run, k]
            for a in range(n_columns):
                total = out[run, k, a] = sums[c, a] + size_sums[0, run, k] * means[c, a]
                if products.shape[1] == 1:
                    out[run, k, n_columns + a] = products[c, 0, a] + means[c, a] * (sums[c, a] + total)
                else:
                    for b in range(a + 1):
                        value = products[c, a, b] + means[c, a] * sums[c, b] + means[c, b] * total
                        out[run, k, n_columns * (a + 1) + b] = out[run, k, n_columns * (b + 1) + a] = value


@kernel
def center_statistics(statistics: Array, sizes: Array, ridge: float, means: Array, out: Array) -> None:
    """From the sums of x and of x x' in `statistics`, write the `means` and the scatter about them, plus `ridge`."""
    n_runs, n_clusters, n_columns = means.shape
    for run in range(n_runs):
        for k in range(n_clusters):
            for a in range(n_columns):
                means[run, k, a] = statistics[run, k, a] / sizes[run, k]
            for a in range(n_columns):
                total, diagonal_entry = statistics[run, k, a], a
                if out.shape[2] == n_columns:
                    out[run, k, a] = statistics[run, k, n_columns + a] - total * means[run, k, a]
                else:
                    diagonal_entry += a * n_columns
                    for b in range(n_columns):
                        entry = a * n_columns + b
                        out[run, k, entry] = statistics[run, k, n_columns + entry] - total * means[run, k, b]
                out[run, k, diagonal_entry] += ridge * sizes[run, k]


@kernel
def average_entries(scatter: Array, out: Array) -> None:
    """Write the mean of each cluster's entries to all of them."""
    n_runs, n_clusters, n_entries = scatter.shape
    for run in range(n_runs):
        for k in range(n_clusters):
            total = 0.0
            for j in range(n_entries):
                total += scatter[run, k, j]
            for j in range(n_entries):
                out[run, k, j] = total / n_entries


@kernel
def divide_by_sizes(scatter: Array, sizes: Array, is_pooled: bool, out: Array) -> None:
    """Write each cluster's scatter divided by its size or, if `is_pooled`, the total divided by the total size."""
    n_runs, n_clusters, n_entries = scatter.shape
    for run in range(n_runs):
        if is_pooled:
            for j in range(n_entries):
                total = total_size = 0.0
                for k in range(n_clusters):
                    total += scatter[run, k, j]
                    total_size += sizes[run, k]
                for k in range(n_clusters):
                    out[run, k, j] = total / total_size
        else:
            for k in range(n_clusters):
                for j in range(n_entries):
                    out[run, k, j] = scatter[run, k, j] / sizes[run, k]


@kernel
def equalize_volumes(scatter: Array, sizes: Array, log_terms: Array, out: Array) -> None:
    """Rescale `scatter` to a common volume. The mean of `log_terms` (run, cluster, term) is its own log-volume."""
    n_runs, n_clusters, n_entries = scatter.shape
    for run in range(n_runs):
        total_volume = total_size = 0.0
        for k in range(n_clusters):
            total = 0.0
            for j in range(log_terms.shape[2]):
                total += log_terms[run, k, j]
            volume = math.exp(total / log_terms.shape[2])
            total_volume += volume
            total_size += sizes[run, k]
            for j in range(n_entries):
                out[run, k, j] = scatter[run, k, j] / volume
        for k in range(n_clusters):
            for j in range(n_entries):
                out[run, k, j] *= total_volume / total_size


@kernel
def equalize_shapes(scatter: Array, sizes: Array, n_columns: int, out: Array) -> None:
    """Alternate between a matrix that is common to the clusters and a volume for each, and write their products."""
    n_runs, n_clusters, n_entries = scatter.shape
    volumes, common, precision = np.empty(n_clusters), np.empty(n_entries), np.empty(n_entries)
    size = 0 if n_entries == n_columns else n_columns
    factors, log_determinant, variances = np.empty((1, size, size)), np.empty(1), np.empty((1, size))
    for run in range(n_runs):
        total_size = 0.0
        for k in range(n_clusters):
            volumes[k] = 1.0
            total_size += sizes[run, k]
        for _ in range(MAX_VOLUME_ITERATIONS):
            for j in range(n_entries):
                common[j] = precision[j] = 0.0
            for k in range(n_clusters):
                weight = 1 / (volumes[k] * total_size)
                for j in range(n_entries):
                    common[j] += weight * scatter[run, k, j]
            if n_entries == n_columns:
                for j in range(n_entries):
                    precision[j] = 1 / common[j]
            else:
                # The lower triangle, with the off-diagonal entries doubled, gives the same traces.
                factorize_covariances(common.reshape(1, n_columns, n_columns), factors, log_determinant, variances)
                for i in range(n_columns):
                    for a in range(i + 1):
                        weight, offset = factors[0, i, a], np.uint64(a * n_columns)
                        for b in range(a):
                            precision[offset + np.uint64(b)] += 2 * weight * factors[0, i, b]
                        precision[offset + np.uint64(a)] += weight * weight
            has_changed = False
            for k in range(n_clusters):
                trace = 0.0
                for j in range(n_entries):
                    trace += precision[j] * scatter[run, k, j]
                volume = trace / (n_columns * sizes[run, k])
                has_changed |= abs(volume / volumes[k] - 1) > VOLUME_TOLERANCE
                volumes[k] = volume
            if not has_changed:
                break
        for k in range(n_clusters):
            for j in range(n_entries):
                out[run, k, j] = volumes[k] * common[j]


@kernel
def mark_collapsed_clusters(
    conditional_variances: Array,
    sizes: Array,
    square_sums: Array,
    min_size: float,
    rounding_variances: Array,
    is_spurious: Array,
    means: Array,
) -> None:
    """Set to NaN the `means` (run, cluster, column) that are spurious or whose variance is only rounding error.

    The other arguments are those of `mark_spurious_clusters`. A `min_size` of 0 disables that test.
    """
    if min_size > 0:
        mark_spurious_clusters(conditional_variances, sizes, square_sums, min_size, rounding_variances, is_spurious)
    n_runs, n_clusters, n_columns = means.shape
    for run in range(n_runs):
        for k in range(n_clusters):
            is_valid = not is_spurious[run, k]
            for j in range(n_columns):
                # A smaller variance is dominated by cancellation error in the scatter.
                is_valid &= conditional_variances[run, k, j] > 1e-13 * means[run, k, j] * means[run, k, j] + 1e-24
            if not is_valid:
                for j in range(n_columns):
                    means[run, k, j] = np.nan
