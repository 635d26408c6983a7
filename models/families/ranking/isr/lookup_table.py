"""A lookup table of the ISR distribution on up to 8 items, shared by all centers.

A pattern is a row's codes listed in the center's order. Its probability is a polynomial in π and 1 - π.
Swapping two adjacent items of the center maps one pattern to another, so a search over centers needs only lookups.
"""

import itertools
import math
from collections import Counter
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mixzoo.core.arrays import Array
from mixzoo.core.simd import aligned_zeros
from mixzoo.models.families.ranking.completions import Shape, generate_layouts, group_by_shape

MAX_TABULATED_ITEMS = 8
MAX_PATTERNS = 400_000
LOG_ODDS_GRID = np.array([0, 0.2, 0.5, 0.9, 1.4, 2.1, 3.2, 5.5])  # of the precisions at which centers are screened


class ISRLookupTable(NamedTuple):
    polynomials: Array  # [pattern, b] multiplies π^(degree - b) (1 - π)^b
    grid: Array  # [pattern, point]: the log-probability at each of LOG_ODDS_GRID
    transitions: Array  # [j, pattern]: the pattern once the center's positions j and j + 1 are swapped


def compute_keys(patterns: Array) -> Array:
    return (patterns + 1) @ (MAX_TABULATED_ITEMS + 2) ** np.arange(patterns.shape[1])[::-1]


@cache
def _tabulate_complete_rankings(n_items: int) -> tuple[Array, Array]:
    """Every ordering of the center's positions, and its polynomial, by recursion on the last arrival."""
    orderings = np.array(list(itertools.permutations(range(n_items))))
    if n_items == 1:
        return orderings, np.ones((1, 1))
    shorter_orderings, shorter_polynomials = _tabulate_complete_rankings(n_items - 1)
    polynomials = np.zeros((len(orderings), math.comb(n_items, 2) + 1))
    for i in range(n_items):
        if 0 < i < n_items - 1:  # the earlier items made one comparison fewer: multiply by π + (1 - π)
            polynomials[:, 1:] += polynomials[:, :-1].copy()
        item, others = orderings[:, [i]], np.delete(orderings, i, axis=1)
        discordant = (others[:, :i] > item).sum(axis=1) + (others[:, i : i + 1] < item).sum(axis=1)
        prefix = shorter_polynomials[
            np.searchsorted(compute_keys(shorter_orderings), compute_keys(others - (others > item)))
        ]
        for count in range(n_items):
            polynomials[discordant == count, count : count + prefix.shape[1]] += prefix[discordant == count]
    return orderings, polynomials / n_items


def _tabulate_shape(shape: Shape) -> tuple[Array, ISRLookupTable]:
    """The sorted keys of the patterns of one `shape`, and their table."""
    orderings, complete = _tabulate_complete_rankings(len(shape))
    ranks, powers = np.argsort(orderings), (MAX_TABULATED_ITEMS + 2) ** np.arange(len(shape))[::-1]
    keys, inverse_indices = np.unique(
        [compute_keys(layout[ranks]) for layout in generate_layouts(shape)], return_inverse=True
    )
    aggregator = sparse.coo_array(
        (np.ones(inverse_indices.size), (inverse_indices.ravel(), np.arange(inverse_indices.size) % len(ranks)))
    )
    polynomials = aggregator.tocsr() @ complete
    discordant = np.arange(complete.shape[1])[:, np.newaxis]
    grid = np.log(polynomials @ (np.exp(-discordant * LOG_ODDS_GRID) / (1 + np.exp(-LOG_ODDS_GRID)) ** discordant[-1]))
    digits = keys // powers[:, np.newaxis] % (MAX_TABULATED_ITEMS + 2)
    transitions = np.searchsorted(keys, keys - np.diff(digits, axis=0) * np.diff(powers)[:, np.newaxis])
    return keys, ISRLookupTable(polynomials, grid, transitions.astype(np.uint32))


def count_patterns(shape: Shape) -> int:
    return math.factorial(len(shape)) // math.prod(map(math.factorial, Counter(shape).values()))


def can_tabulate(codes: Array) -> bool:
    return (
        codes.shape[1] <= MAX_TABULATED_ITEMS
        and sum(count_patterns(s) for s, _ in group_by_shape(codes)) <= MAX_PATTERNS
    )


# By number of items: each shape's offset and keys, and the one table that all data sets use.
_table_cache: dict[int, tuple[dict[Shape, tuple[int, Array]], list[ISRLookupTable]]] = {}


def tabulate_patterns(codes: Array) -> tuple[Array, ISRLookupTable]:
    """Each row's pattern index under the identity center, and a table that covers all shapes in `codes`."""
    groups = dict(group_by_shape(codes))
    shape_index, tables = _table_cache.get(codes.shape[1], ({}, []))
    if not groups.keys() <= shape_index.keys():
        if sum(map(count_patterns, groups.keys() | shape_index.keys())) > MAX_PATTERNS:
            shape_index, tables = {}, []
        shape_index, tables = dict(shape_index), list(tables)  # another thread may be reading the old ones
        for shape in sorted(groups.keys() - shape_index.keys()):
            start, (keys, part) = sum(len(table.grid) for table in tables), _tabulate_shape(shape)
            shape_index[shape] = start, keys
            tables.append(part._replace(transitions=part.transitions + np.uint32(start)))
        polynomials, grids, swaps = zip(*tables, strict=True)
        grid = np.concatenate(grids, out=aligned_zeros(sum(map(len, grids))))
        tables = [ISRLookupTable(np.vstack(polynomials), grid, np.ascontiguousarray(np.hstack(swaps)))]
        _table_cache[codes.shape[1]] = shape_index, tables
    patterns = np.empty(len(codes), np.uint32)
    for shape, rows in groups.items():
        patterns[rows] = shape_index[shape][0] + np.searchsorted(shape_index[shape][1], compute_keys(codes[rows]))
    return patterns, tables[0]
