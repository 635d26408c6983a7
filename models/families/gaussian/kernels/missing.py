"""The conditional distribution of a Gaussian's missing values, given the observed values of their rows.

Each SIMD lane holds one component, since all components have the same missing values. The kernels factorize once
for each group of rows with the same missingness pattern. A cell is one missing value.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.jit import inline, kernel
from mixzoo.core.simd import (
    SIMD_WIDTH,
    aligned_zeros,
    broadcast,
    extract_element,
    load_full,
    reduce_max,
    select_if_less,
    store_full,
)
from mixzoo.core.unique_rows import find_unique_rows
from mixzoo.models.families.gaussian.kernels.cholesky import invert_cholesky_factor

ROWS_PER_BLOCK = 1024  # groups are formed within blocks of consecutive rows

# The `row_offsets`, `rows` and `columns` of the cells in a span, and their conditional means minus the components'
# means (vector, cell, lane). Kernels take plain tuples, which Numba unboxes far faster than named ones.
Imputations = tuple[Array, Array, Array, Array]
NO_IMPUTATIONS = np.zeros(1, int), np.zeros(0, int), np.zeros(0, int), np.zeros((0, 0, SIMD_WIDTH))


class MissingIndex(NamedTuple):
    """The positions of the cells, in compressed sparse row format, and the groups of rows."""

    row_offsets: Array  # the first cell of each row
    columns: Array  # of each cell
    rows: Array  # of each cell
    grouped_rows: Array  # the incomplete rows, sorted by group
    group_offsets: Array  # the start of each group in `grouped_rows`
    block_offsets: Array  # the first group of each block
    max_missing: int  # in one row

    @classmethod
    def from_mask(cls, is_missing: Array) -> MissingIndex:
        n_rows, n_columns = is_missing.shape
        rows, columns = np.divmod(np.flatnonzero(is_missing), n_columns)
        counts = np.bincount(rows, minlength=n_rows)
        incomplete_rows, max_missing = np.flatnonzero(counts), int(counts.max())
        unique_indices, patterns = find_unique_rows([is_missing[incomplete_rows]])
        # Within a block, groups are sorted by their number of cells, which helps branch prediction in the kernels.
        keys = incomplete_rows // ROWS_PER_BLOCK * (max_missing + 1) + counts[incomplete_rows]
        keys = keys * len(unique_indices) + patterns
        order = keys.argsort()
        grouped_rows, group_starts = incomplete_rows[order], np.flatnonzero(np.diff(keys[order], prepend=-1))
        group_blocks = grouped_rows[group_starts] // ROWS_PER_BLOCK
        block_offsets = group_blocks.searchsorted(np.arange(n_rows // ROWS_PER_BLOCK + 2))
        row_offsets, group_offsets = np.r_[0, counts.cumsum()], np.r_[group_starts, len(grouped_rows)]
        return cls(row_offsets, columns, rows, grouped_rows, group_offsets, block_offsets, max_missing)

    def compute_imputations(
        self, span: slice, packs: Array, means: Array, precisions: Array
    ) -> tuple[Imputations, Array]:
        """The imputations in `span`, and half the log-determinant (component, row) of their conditional covariance.

        `means` and the flattened `precisions` are results of `interleave`.
        """
        log_determinants = np.zeros((len(means) * SIMD_WIDTH, span.stop - span.start))
        values = _compute_conditional_means(tuple(self), packs, span.start, means, precisions, log_determinants)
        offsets = self.row_offsets[span.start : span.stop + 1]
        cells = slice(offsets[0], offsets[-1])
        return (offsets - offsets[0], self.rows[cells] - span.start, self.columns[cells], values), log_determinants

    def accumulate_conditional_covariances(
        self, span: slice, memberships: Array, precisions: Array, out: Array
    ) -> None:
        """Add the conditional covariances, weighted by `memberships` (component, row), to the lower triangles of `out`.

        It has the layout of `precisions`: (vector, column x column, lane).
        """
        n_columns = math.isqrt(out.shape[1])
        _accumulate_covariances(tuple(self), span.start, interleave(memberships), precisions, n_columns, out)


@kernel
def interleave(values: Array) -> Array:
    """`values` (component, entry) as (vector, entry, lane). Unused lanes repeat the first component."""
    n_vectors, n_entries = -(-len(values) // SIMD_WIDTH), values.shape[1]
    out = aligned_zeros((n_vectors, n_entries))
    for v in range(n_vectors):
        for j in range(n_entries):
            for c in range(v * SIMD_WIDTH, (v + 1) * SIMD_WIDTH):
                out[v, j, c % SIMD_WIDTH] = values[c if c < len(values) else 0, j]
    return out


@kernel
def _allocate_matrix(size: int) -> Array:
    return aligned_zeros((size, size))


@inline
def _factorize_block(precisions: Array, v: int, n_columns: int, missing: Array, block: Array, factor: Array) -> Any:
    """Write `factor` F, where F'F is the covariance of the columns `missing` given the others, and return ln det F."""
    for a in range(len(missing)):
        for b in range(a + 1):
            store_full(block, (a, b, 0), load_full(precisions, (v, missing[a] * n_columns + missing[b], 0)))
    return invert_cholesky_factor(block, len(missing), factor, broadcast(0.0))


@kernel
def _compute_conditional_means(
    index: Any, packs: Array, start: int, means: Array, precisions: Array, log_determinants: Array
) -> Array:
    """Return F'F g for each row, where g is the gradient of the log-density in its missing values, at their means."""
    row_offsets, columns, _, grouped_rows, group_offsets, block_offsets, max_missing = index
    n_columns, stop = packs.shape[1], start + log_determinants.shape[1]
    n_cells = row_offsets[stop] - row_offsets[start]
    values = aligned_zeros((len(means), n_cells))
    block, factor = _allocate_matrix(max_missing), _allocate_matrix(max_missing)
    deviations, gradient = aligned_zeros(n_columns), aligned_zeros(max_missing)
    for v in range(len(means)):
        for group in range(block_offsets[start // ROWS_PER_BLOCK], block_offsets[(stop - 1) // ROWS_PER_BLOCK + 1]):
            log_determinant, is_factorized = broadcast(0.0), False
            for position in range(group_offsets[group], group_offsets[group + 1]):
                i = grouped_rows[position]
                if not start <= i < stop:
                    continue
                n_missing, first_cell = row_offsets[i + 1] - row_offsets[i], row_offsets[i] - row_offsets[start]
                if not is_factorized:
                    missing = columns[row_offsets[i] : row_offsets[i + 1]]
                    log_determinant = _factorize_block(precisions, v, n_columns, missing, block, factor)
                    is_factorized = True
                for j in range(n_columns):
                    x = packs[i // SIMD_WIDTH, j, i % SIMD_WIDTH]
                    store_full(deviations, (j, 0), select_if_less(x, np.inf, load_full(means, (v, j, 0)) - x, 0.0))
                for a in range(n_missing):
                    total, offset = broadcast(0.0), columns[row_offsets[i] + a] * n_columns
                    for j in range(n_columns):
                        total += load_full(precisions, (v, offset + j, 0)) * load_full(deviations, (j, 0))
                    store_full(gradient, (a, 0), total)
                    whitened = broadcast(0.0)
                    for b in range(a + 1):
                        whitened += load_full(factor, (a, b, 0)) * load_full(gradient, (b, 0))
                    for b in range(a + 1):
                        cell = v, first_cell + b, 0
                        store_full(values, cell, load_full(values, cell) + load_full(factor, (a, b, 0)) * whitened)
                for lane in range(SIMD_WIDTH):
                    component = np.uint64(v * SIMD_WIDTH + lane)
                    log_determinants[component, np.uint64(i - start)] = extract_element(log_determinant, lane)
    return values


@kernel
def _accumulate_covariances(
    index: Any, start: int, memberships: Array, precisions: Array, n_columns: int, out: Array
) -> None:
    row_offsets, columns, _, grouped_rows, group_offsets, block_offsets, max_missing = index
    stop, block, factor = start + memberships.shape[1], _allocate_matrix(max_missing), _allocate_matrix(max_missing)
    for v in range(len(out)):
        for group in range(block_offsets[start // ROWS_PER_BLOCK], block_offsets[(stop - 1) // ROWS_PER_BLOCK + 1]):
            weight = broadcast(0.0)
            for position in range(group_offsets[group], group_offsets[group + 1]):
                i = grouped_rows[position]
                if start <= i < stop:
                    weight += load_full(memberships, (v, i - start, 0))
            if reduce_max(select_if_less(0.0, weight, 1.0, 0.0)) == 0:
                continue
            missing = columns[row_offsets[i] : row_offsets[i + 1]]
            _factorize_block(precisions, v, n_columns, missing, block, factor)
            for a in range(len(missing)):
                for b in range(a + 1):
                    covariance, entry = broadcast(0.0), (v, missing[a] * n_columns + missing[b], 0)
                    for j in range(a, len(missing)):
                        covariance += load_full(factor, (j, a, 0)) * load_full(factor, (j, b, 0))
                    store_full(out, entry, load_full(out, entry) + weight * covariance)
