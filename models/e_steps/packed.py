"""Rows in packs of SIMD_WIDTH, so that each lane of a SIMD vector holds one row."""

from mixzoo.core.arrays import Array
from mixzoo.core.jit import kernel
from mixzoo.core.simd import SIMD_WIDTH, aligned_zeros


@kernel
def pack_rows(rows: Array, location: Array, scale: Array) -> Array:
    """(rows - location) / scale, shaped (pack, column, lane) and padded with zeros."""
    n_packs, n_columns = -(-len(rows) // SIMD_WIDTH), rows.shape[1]
    packs = aligned_zeros((n_packs, n_columns))
    for i in range(len(rows)):
        for j in range(n_columns):
            packs[i // SIMD_WIDTH, j, i % SIMD_WIDTH] = (rows[i, j] - location[j]) / scale[j]
    return packs
