"""What the t distribution adds to the Gaussian E and M steps.

For a row with p observed values at the squared Mahalanobis distance δ, the expected precision weight is
u = (df + p) / (df + δ). Arrays are shaped (component, row). `observed_counts` (row) holds p as floats, and
`distinct_counts` its distinct values in all rows, as ascending integers.
"""

import math

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.jit import kernel
from mixzoo.core.simd import SIMD_WIDTH, broadcast, load, reduce_sum, store
from mixzoo.models.families.exponential.polygamma import compute_polygammas

MIN_DF, MAX_DF = 1.0, 200.0  # the bounds of an estimate
# The statistics that follow the Gaussian ones. Each is weighted by the memberships; derivatives are in ln df.
SQUARED_MEMBERSHIP, PRECISION_WEIGHT, LOG_DF, GRADIENT, HESSIAN = range(5)
STATISTIC_COUNT = 5


@kernel
def convert_log_density(
    values: Array, log_normalizers: Array, df: Array, observed_counts: Array, distinct_counts: Array, terms: Array
) -> None:
    """Turn the Gaussian log-densities `values` into those of the t, in place.

    `log_normalizers` are `values` at δ = 0, with a single column if they are the same in all rows.
    `terms` (2, component, row) receives ln(1 + δ / df) and 1 / (df + δ).
    """
    is_complete, constants = log_normalizers.shape[1] == 1, np.empty(distinct_counts[-1] + 1)
    for c in range(len(values)):
        half_df, inverse_df = df[c] / 2, 1 / df[c]
        for p in distinct_counts:
            constants[p] = math.lgamma(half_df + p / 2) - math.lgamma(half_df) - p / 2 * math.log(half_df)
        last_constant, first_normalizer = constants[-1], broadcast(log_normalizers[c, 0])
        for i in range(0, values.shape[1], SIMD_WIDTH):
            normalizer = first_normalizer if is_complete else load(log_normalizers, (c, i))
            ratio = (normalizer - load(values, (c, i))) * (2 * inverse_df) + 1.0
            log_term, exponent = math.log(ratio), load(observed_counts, (i,)) * 0.5 + half_df
            store(terms, (0, c, i), log_term)
            store(terms, (1, c, i), inverse_df / ratio)
            store(values, (c, i), normalizer + last_constant - exponent * log_term)
        if len(distinct_counts) > 1:
            for i in range(values.shape[1]):
                values[c, i] += constants[np.uint64(observed_counts[i])] - last_constant


@kernel
def accumulate_weights(
    memberships: Array, df: Array, observed_counts: Array, distinct_counts: Array, terms: Array, sums: Array
) -> None:
    """Add to `sums` (component, statistic), and overwrite the first of `terms` with `memberships` times u."""
    digammas, trigammas = np.empty(distinct_counts[-1] + 1), np.empty(distinct_counts[-1] + 1)
    for c in range(len(memberships)):
        sizes = squares = weights = logs = curvatures = broadcast(0.0)
        component_df = df[c]
        for i in range(0, memberships.shape[1], SIMD_WIDTH):
            membership, reciprocal = load(memberships, (c, i)), load(terms, (1, c, i))
            weight = (load(observed_counts, (i,)) + component_df) * reciprocal
            sizes += membership
            squares += membership * membership
            weights += membership * weight
            logs += membership * load(terms, (0, c, i))
            curvatures += membership * reciprocal * (weight - 2.0)
            store(terms, (0, c, i), membership * weight)
        size, weight_sum = reduce_sum(sizes), reduce_sum(weights)
        base_digamma, base_trigamma = compute_polygammas(component_df / 2)
        for p in distinct_counts:
            digamma, trigamma = compute_polygammas((component_df + p) / 2)
            digammas[p], trigammas[p] = digamma - base_digamma, trigamma - base_trigamma
        digamma_sum, trigamma_sum = size * digammas[-1], size * trigammas[-1]
        if len(distinct_counts) > 1:
            digamma_sum = trigamma_sum = 0.0
            for i in range(memberships.shape[1]):
                count = np.uint64(observed_counts[i])
                digamma_sum += memberships[c, i] * digammas[count]
                trigamma_sum += memberships[c, i] * trigammas[count]
        first = (digamma_sum + size - weight_sum - reduce_sum(logs)) / 2
        second = trigamma_sum / 4 + (size / component_df + reduce_sum(curvatures)) / 2
        sums[c, SQUARED_MEMBERSHIP] += reduce_sum(squares)
        sums[c, PRECISION_WEIGHT] += weight_sum
        sums[c, LOG_DF] += size * math.log(component_df)
        sums[c, GRADIENT] += component_df * first
        sums[c, HESSIAN] += component_df * (first + component_df * second)


@kernel
def update_df(sums: Array, sizes: Array, is_shared: bool, df: Array) -> None:
    """Write `df` (run, cluster) after a damped Newton step in ln df, which is shorter than 1.

    The objective is the memberships' weighted sum of t log-densities. EM's own, in which the precision weights are
    latent too, takes thousands of iterations to reach a large df.
    """
    n_runs, n_clusters = sizes.shape
    group_size = n_clusters if is_shared else 1
    for run in range(n_runs):
        for start in range(0, n_clusters, group_size):
            size = log_df = gradient = hessian = 0.0
            for k in range(start, start + group_size):
                size += sizes[run, k]
                log_df += sums[run, k, LOG_DF]
                gradient += sums[run, k, GRADIENT]
                hessian += sums[run, k, HESSIAN]
            step = gradient / (abs(gradient) + max(-hessian, 1e-300))
            for k in range(start, start + group_size):
                df[run, k] = min(max(math.exp(log_df / size + step), MIN_DF), MAX_DF)


@kernel
def rescale_scatter(sums: Array, sizes: Array, df: Array, n_columns: int, is_shared: bool, scatter: Array) -> None:
    """Multiply `scatter` (run, cluster, entry) by two factors that speed up EM, and are 1 at its fixed points.

    The first divides by the mean precision weight, as in parameter-expanded EM (Liu, Rubin and Wu 1998). The second
    moves the volume with the new `df`, in the direction that is orthogonal under the Fisher information.
    If `is_shared`, the clusters have one volume and so one factor.
    """
    n_runs, n_clusters = sizes.shape
    group_size = n_clusters if is_shared else 1
    for run in range(n_runs):
        for start in range(0, n_clusters, group_size):
            size = weight_sum = log_ratio = 0.0
            for k in range(start, start + group_size):
                previous_df = math.exp(sums[run, k, LOG_DF] / sizes[run, k])
                size += sizes[run, k]
                weight_sum += sums[run, k, PRECISION_WEIGHT]
                log_ratio += sizes[run, k] * math.log((1 + n_columns / previous_df) / (1 + n_columns / df[run, k]))
            factor = size / weight_sum * math.exp(2 * log_ratio / (n_columns * size))
            for k in range(start, start + group_size):
                for j in range(scatter.shape[2]):
                    scatter[run, k, j] *= factor
