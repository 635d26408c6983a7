"""The E step of Gaussians with diagonal covariances, on packed rows (pack, column, lane).

The comparison ``x < inf`` is false only in the lanes where a value is missing.
"""

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.jit import kernel
from mixzoo.core.simd import (
    SIMD_WIDTH,
    aligned_zeros,
    broadcast,
    load,
    load_full,
    reduce_sum,
    select_if_less,
    store,
    store_full,
)

PACKS_PER_CHUNK = 16


@kernel
def compute_log_density(
    packs: Array,
    has_missing: bool,
    means: Array,
    variances: Array,
    log_variances: Array,
    column_log_constants: Array,
    out: Array,
) -> None:
    """Write `out` (component, row). `column_log_constants` are the log normalizing constants at a variance of 1."""
    coefficients, log_constants, initial_values = np.empty(means.shape), np.empty(means.shape), np.empty(len(means))
    for c in range(len(means)):
        total = 0.0
        for j in range(packs.shape[1]):
            coefficients[c, j] = -0.5 / variances[c, j]
            log_constants[c, j] = column_log_constants[j] - log_variances[c, j] / 2
            total += log_constants[c, j]
        initial_values[c] = 0.0 if has_missing else total
    for p in range(0, len(packs), 2):  # two independent sums hide the latency of each addition
        q = min(p + 1, len(packs) - 1)
        for c in range(len(means)):
            sum_p = sum_q = broadcast(initial_values[c])
            if has_missing:
                for j in range(packs.shape[1]):
                    x, y = load_full(packs, (p, j, 0)) - means[c, j], load_full(packs, (q, j, 0)) - means[c, j]
                    sum_p += select_if_less(x, np.inf, x * coefficients[c, j] * x + log_constants[c, j], 0.0)
                    sum_q += select_if_less(y, np.inf, y * coefficients[c, j] * y + log_constants[c, j], 0.0)
            else:
                for j in range(packs.shape[1]):
                    x, y = load_full(packs, (p, j, 0)) - means[c, j], load_full(packs, (q, j, 0)) - means[c, j]
                    sum_p, sum_q = sum_p + x * coefficients[c, j] * x, sum_q + y * coefficients[c, j] * y
            store(out, (c, p * SIMD_WIDTH), sum_p)
            store(out, (c, q * SIMD_WIDTH), sum_q)


@kernel
def accumulate_moments(
    packs: Array, has_missing: bool, memberships: Array, means: Array, variances: Array, sums: Array, squares: Array
) -> None:
    """Add the weighted expectations of x - `means` to `sums`, and of its square to `squares` (component, column)."""
    n_components = len(means)
    weights = aligned_zeros((n_components, PACKS_PER_CHUNK))
    column = aligned_zeros(PACKS_PER_CHUNK)
    for start in range(0, len(packs), PACKS_PER_CHUNK):
        n_packs = min(PACKS_PER_CHUNK, len(packs) - start)
        for c in range(n_components):
            for p in range(n_packs):
                store_full(weights, (c, p, 0), load(memberships, (c, (start + p) * SIMD_WIDTH)))
        for j in range(packs.shape[1]):
            for p in range(n_packs):
                store_full(column, (p, 0), load_full(packs, (start + p, j, 0)))
            for c in range(n_components):
                total = square_total = broadcast(0.0)
                if has_missing:
                    for p in range(n_packs):
                        weight, x = load_full(weights, (c, p, 0)), load_full(column, (p, 0)) - means[c, j]
                        total += weight * select_if_less(x, np.inf, x, 0.0)
                        square_total += weight * select_if_less(x, np.inf, x * x, variances[c, j])
                else:
                    for p in range(n_packs):
                        weight, x = load_full(weights, (c, p, 0)), load_full(column, (p, 0)) - means[c, j]
                        total, square_total = total + weight * x, square_total + weight * (x * x)
                sums[c, j] += reduce_sum(total)
                squares[c, j] += reduce_sum(square_total)
