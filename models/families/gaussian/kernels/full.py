"""The E step of Gaussians with full covariances, on packed rows (pack, column, lane).

A missing value is imputed by its conditional mean, which maximizes the complete-data density. The marginal density
is that maximum times a factor that depends only on the missingness pattern, so incomplete rows use the same kernels.
Matrices are padded with zeros to a multiple of TILE_SIZE.
"""

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.jit import kernel
from mixzoo.core.simd import (
    HAS_AVX512,
    SIMD_WIDTH,
    aligned_zeros,
    broadcast,
    load,
    load_full,
    reduce_max,
    reduce_sum,
    store,
    store_full,
)
from mixzoo.models.families.gaussian.kernels.cholesky import TILE_SIZE
from mixzoo.models.families.gaussian.kernels.missing import Imputations

PACKS_PER_CHUNK = 16
# 1 if there are registers for a second set of accumulators, v0 to v3. Otherwise they are dead code and are removed.
PAIRED = int(HAS_AVX512)


@kernel
def _center_chunk(
    packs: Array, start: int, n_packs: int, means: Array, c: int, imputations: Imputations, out: Array
) -> None:
    """Write `n_packs` packs from `start` minus the mean of component `c`, with their missing values imputed."""
    for p in range(n_packs):
        for j in range(packs.shape[1]):
            store_full(out, (p, j, 0), load_full(packs, (start + p, j, 0)) - means[c, j])
    row_offsets, rows, columns, values = imputations
    n_rows = len(row_offsets) - 1
    # Unsigned indices spare Numba the check for a negative index.
    vector, component_lane = np.uint64(c // SIMD_WIDTH), np.uint64(c % SIMD_WIDTH)
    first_cell = np.uint64(row_offsets[min(start * SIMD_WIDTH, n_rows)])
    for cell in range(first_cell, np.uint64(row_offsets[min((start + n_packs) * SIMD_WIDTH, n_rows)])):
        p, row_lane = divmod(rows[cell], SIMD_WIDTH)
        out[np.uint64(p - start), np.uint64(columns[cell]), np.uint64(row_lane)] = values[vector, cell, component_lane]


@kernel
def _allocate_chunk(n_padded: int) -> Array:
    """One extra column keeps a stride that is a power of two from mapping every pack to the same cache sets."""
    return aligned_zeros((PACKS_PER_CHUNK, n_padded + 1))


@kernel
def compute_log_density(
    packs: Array,
    means: Array,
    inverse_factors: Array,
    log_determinants: Array,
    log_constant: float,
    imputations: Imputations,
    out: Array,
) -> None:
    """Write `log_constant` + ln det W - |W (x - mean)|² / 2 to `out` (component, row), for the inverse factor W."""
    n_columns, n_padded = packs.shape[1], inverse_factors.shape[1]
    x = _allocate_chunk(n_padded)
    for start in range(0, len(packs), PACKS_PER_CHUNK):
        n_packs = min(PACKS_PER_CHUNK, len(packs) - start)
        for c in range(len(means)):
            _center_chunk(packs, start, n_packs, means, c, imputations, x)
            w, intercept = inverse_factors[c], log_determinants[c] + log_constant
            for p in range(0, n_packs, 1 + PAIRED):  # one or two packs by four rows of W
                norm_u, norm_v = broadcast(0.0), broadcast(0.0)
                for a in range(0, n_padded, TILE_SIZE):
                    u0 = u1 = u2 = u3 = v0 = v1 = v2 = v3 = broadcast(0.0)
                    a0, a1, a2, a3 = np.uint64(a), np.uint64(a + 1), np.uint64(a + 2), np.uint64(a + 3)
                    for b in range(min(a + TILE_SIZE, n_columns)):
                        u, v = load_full(x, (p, b, 0)), load_full(x, (p + PAIRED, b, 0))
                        u0, u1, u2, u3 = u0 + u * w[a0, b], u1 + u * w[a1, b], u2 + u * w[a2, b], u3 + u * w[a3, b]
                        v0, v1, v2, v3 = v0 + v * w[a0, b], v1 + v * w[a1, b], v2 + v * w[a2, b], v3 + v * w[a3, b]
                    norm_u += u0 * u0 + u1 * u1 + u2 * u2 + u3 * u3
                    norm_v += v0 * v0 + v1 * v1 + v2 * v2 + v3 * v3
                store(out, (c, (start + p) * SIMD_WIDTH), intercept - norm_u * 0.5)
                if PAIRED and p + 1 < n_packs:
                    store(out, (c, (start + p + 1) * SIMD_WIDTH), intercept - norm_v * 0.5)


@kernel
def accumulate_moments(
    packs: Array, memberships: Array, means: Array, imputations: Imputations, sums: Array, products: Array
) -> None:
    """Add the weighted x - `means` to `sums`, and its outer product to the lower triangles of `products`."""
    n_columns, n_padded = packs.shape[1], products.shape[1]
    x, weighted_x = _allocate_chunk(n_padded), _allocate_chunk(n_padded)
    for start in range(0, len(packs), PACKS_PER_CHUNK):
        n_packs = min(PACKS_PER_CHUNK, len(packs) - start)
        for c in range(len(means)):
            weights, weight_sum = memberships[c, start * SIMD_WIDTH :], broadcast(0.0)
            for p in range(n_packs):
                weight_sum += load(weights, (p * SIMD_WIDTH,))
            if reduce_max(weight_sum) == 0:
                continue
            _center_chunk(packs, start, n_packs, means, c, imputations, x)
            for j in range(n_columns):
                total = broadcast(0.0)
                for p in range(n_packs):
                    weighted = load_full(x, (p, j, 0)) * load(weights, (p * SIMD_WIDTH,))
                    store_full(weighted_x, (p, j, 0), weighted)
                    total += weighted
                sums[c, j] += reduce_sum(total)
            for b in range(0, n_columns, TILE_SIZE):  # these four columns stay in cache
                for a in range(b, n_columns, 1 + PAIRED):
                    u0 = u1 = u2 = u3 = v0 = v1 = v2 = v3 = broadcast(0.0)
                    for p in range(n_packs):
                        u, v = load_full(weighted_x, (p, a, 0)), load_full(weighted_x, (p, a + PAIRED, 0))
                        x0, x1 = load_full(x, (p, b, 0)), load_full(x, (p, b + 1, 0))
                        x2, x3 = load_full(x, (p, b + 2, 0)), load_full(x, (p, b + 3, 0))
                        u0, u1, u2, u3 = u0 + u * x0, u1 + u * x1, u2 + u * x2, u3 + u * x3
                        v0, v1, v2, v3 = v0 + v * x0, v1 + v * x1, v2 + v * x2, v3 + v * x3
                    for j, (u, v) in enumerate(((u0, v0), (u1, v1), (u2, v2), (u3, v3))):
                        products[c, a, b + j] += reduce_sum(u)
                        if PAIRED:
                            products[c, a + 1, b + j] += reduce_sum(v)
