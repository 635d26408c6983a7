"""The E step of any model in which each column takes one of a few values.

A cell is one level of one column. Adjacent columns are grouped, so that a single table lookup serves a whole group.
"""

from typing import NamedTuple

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.jit import kernel
from mixzoo.core.simd import SIMD_WIDTH, aligned_zeros, broadcast, extract_element, load_full, store_full
from mixzoo.models.component import LOG_ZERO, EStep

MAX_COMBINATIONS = 64  # per group of columns; larger tables do not fit in the L1 cache
TRANSPOSED_ROWS = 64  # at a time, so that they stay in that cache too


def compute_safe_log(probabilities: Array) -> Array:
    """The logarithm, with `LOG_ZERO` for a probability of 0."""
    with np.errstate(divide="ignore"):
        return np.maximum(np.log(probabilities), LOG_ZERO)


class LevelCombinations(NamedTuple):
    """Rows encoded as one combination of levels for each group of columns."""

    indices: Array  # (row, group): the index of the row's combination
    cells: Array  # (combination, column of its group): 1 + the index of the cell, or 0 for a missing value

    @classmethod
    def from_codes(cls, codes: Array, n_levels: Array) -> LevelCombinations:
        """From `codes` (row, column) between 0 and `n_levels` - 1, with -1 for a missing value."""
        has_missing = codes.min(axis=0, initial=0) < 0
        radices = n_levels + has_missing
        first_cells = np.cumsum(n_levels) - n_levels + 1
        groups = _group_columns(radices, min(MAX_COMBINATIONS, len(codes) // 16))
        counts = [int(radices[group].prod()) for group in groups]
        indices = np.empty((len(codes), len(groups)), np.uint16 if sum(counts) < 2**16 else np.uint32)
        cells = np.zeros((sum(counts), max(map(len, groups))), np.uint32)
        start = 0
        for group_index, (group, count) in enumerate(zip(groups, counts, strict=True)):
            # A combination is a mixed-radix number with one digit for each column.
            combinations = np.zeros(len(codes), np.int32)
            for j in group:
                combinations = combinations * int(radices[j]) + codes[:, j] + int(has_missing[j])
            indices[:, group_index] = combinations + start
            quotients = np.arange(count)
            for position, j in enumerate(reversed(group)):
                quotients, digits = np.divmod(quotients, radices[j])
                levels = digits - has_missing[j]
                cells[start : start + count, position] = np.where(levels < 0, 0, first_cells[j] + levels)
            start += count
        return cls(indices, cells)


def _group_columns(radices: Array, max_combinations: int) -> list[list[int]]:
    """Groups of adjacent columns. The product of `radices` exceeds `max_combinations` only in a group of one."""
    groups: list[list[int]] = []
    capacity = 0
    for column, radix in enumerate(radices):
        if radix > capacity:
            groups.append([])
            capacity = max_combinations
        groups[-1].append(column)
        capacity //= radix
    return groups


class LookupEStep(EStep):
    """Sums `log_probabilities` (run, cluster, cell) over each row's cells. The statistics are the cell counts."""

    is_divisible = True

    def __init__(self, rows: LevelCombinations, log_probabilities: Array) -> None:
        self.rows, self.shape = rows, log_probabilities.shape
        self.table = _build_table(np.ascontiguousarray(log_probabilities).reshape(-1, self.shape[2]), rows.cells)
        self.counts = aligned_zeros(self.table.size // SIMD_WIDTH).reshape(self.table.shape)

    def compute_log_density(self, span: slice) -> Array:
        out = np.empty((self.shape[0] * self.shape[1], span.stop - span.start))
        _gather_log_densities(self.rows.indices[span], self.table, out)
        return out.reshape(*self.shape[:2], -1)

    def accumulate_statistics(self, span: slice, memberships: Array) -> None:
        _scatter_memberships(self.rows.indices[span], memberships.reshape(-1, memberships.shape[2]), self.counts)

    def get_statistics(self) -> Array:
        out = np.empty(self.shape)
        _sum_cell_counts(self.counts, self.rows.cells, out.reshape(-1, self.shape[2]))
        return out


# The kernels flatten (run, cluster) and process it in packs of SIMD_WIDTH clusters.
# `table` and `counts` are shaped (pack, combination, SIMD_WIDTH).


@kernel
def _build_table(log_probabilities: Array, cells: Array) -> Array:
    n_clusters, n_cells = log_probabilities.shape
    n_packs = -(-n_clusters // SIMD_WIDTH)
    table = aligned_zeros((n_packs, len(cells)))
    by_cell = aligned_zeros(n_cells + 1)
    for pack in range(n_packs):
        for k in range(min(SIMD_WIDTH, n_clusters - pack * SIMD_WIDTH)):
            for cell in range(n_cells):
                by_cell[cell + 1, k] = log_probabilities[pack * SIMD_WIDTH + k, cell]
        for combination in range(len(cells)):
            total = broadcast(0.0)
            for j in range(cells.shape[1]):
                total += load_full(by_cell, (cells[combination, j], 0))
            store_full(table, (pack, combination, 0), total)
    return table


@kernel
def _sum_cell_counts(counts: Array, cells: Array, out: Array) -> None:
    for pack in range(len(counts)):
        by_cell = aligned_zeros(out.shape[1] + 1)
        for combination in range(len(cells)):
            for j in range(cells.shape[1]):
                index = (cells[combination, j], 0)
                store_full(by_cell, index, load_full(by_cell, index) + load_full(counts, (pack, combination, 0)))
        for k in range(min(SIMD_WIDTH, len(out) - pack * SIMD_WIDTH)):
            for cell in range(out.shape[1]):
                out[pack * SIMD_WIDTH + k, cell] = by_cell[cell + 1, k]


@kernel
def _gather_log_densities(indices: Array, table: Array, out: Array) -> None:
    for pack in range(len(table)):
        n_clusters = min(SIMD_WIDTH, len(out) - pack * SIMD_WIDTH)
        for i in range(len(indices)):
            total = broadcast(0.0)
            for j in range(indices.shape[1]):
                total += load_full(table, (pack, indices[i, j], 0))
            for k in range(SIMD_WIDTH):
                if k < n_clusters:
                    out[np.uint64(pack * SIMD_WIDTH + k), i] = extract_element(total, k)


@kernel
def _scatter_memberships(indices: Array, memberships: Array, counts: Array) -> None:
    by_row = aligned_zeros(TRANSPOSED_ROWS)
    for pack in range(len(counts)):
        first = pack * SIMD_WIDTH
        for start in range(0, len(indices), TRANSPOSED_ROWS):
            row_count = min(TRANSPOSED_ROWS, len(indices) - start)
            for k in range(min(SIMD_WIDTH, len(memberships) - first)):
                for i in range(row_count):
                    by_row[i, k] = memberships[np.uint64(first + k), np.uint64(start + i)]
            for i in range(row_count):
                weights = load_full(by_row, (i, 0))
                for j in range(indices.shape[1]):
                    index = (pack, indices[np.uint64(start + i), j], 0)
                    store_full(counts, index, load_full(counts, index) + weights)
