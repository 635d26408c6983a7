"""Sums over the quadrature nodes of a row's joint density, which is proportional to exp(base(z) + slope · z).

The base depends only on which columns are observed, and exp(slope · z) is a product over the grid's axes. So rows with
the same missing columns share a table of exp(base(z) + center · z), and a node costs a row no exponential.
"""

from typing import Any

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.jit import inline, kernel
from mixzoo.core.simd import (
    SIMD_WIDTH,
    aligned_zeros,
    broadcast,
    exp_negative,
    load,
    load_full,
    maximum,
    reduce_max,
    select_if_less,
    store,
    store_full,
)

MAX_FACTORS = 3
# Of |(slope - center) · z|. Tables are truncated at exp(-600), so an omitted term is below exp(-40) of a row's sum.
MAX_EXPONENT = 280.0


@inline
def _compute_exp(x: Any) -> Any:
    value = exp_negative(0.0 - maximum(x, 0.0 - x))
    return select_if_less(x, 0.0, value, 1.0 / value)


@kernel
def _add_multiple(target: Array, source: Array, multiplier: float) -> None:
    for i in range(0, len(target), SIMD_WIDTH):
        store(target, (i,), load(target, (i,)) + load(source, (i,)) * multiplier)


@kernel
def _partition_rows(slopes: Array, rows: Array, radius: float, center: Array) -> int:
    """Write the mean `center` of the `slopes` of `rows`, move the rows that are near it first, and count those."""
    for d in range(len(center)):
        total = 0.0
        for row in rows:
            total += slopes[d, row]
        center[d] = total / len(rows)
    near_count = 0
    for i in range(len(rows)):
        distance = 0.0
        for d in range(len(center)):
            distance += abs(slopes[d, rows[i]] - center[d])
        if distance * radius <= MAX_EXPONENT:
            rows[i], rows[near_count] = rows[near_count], rows[i]
            near_count += 1
    return near_count


@kernel
def _fill_table(base: Array, coordinates: Array, center: Array, padded_table: Array) -> float:
    """Write exp(`base` + `center` · z) divided by its maximum, and return the logarithm of that maximum."""
    table, largest = padded_table[: len(base)], broadcast(-np.inf)
    for i in range(0, len(base), SIMD_WIDTH):
        value = load(base, (i,))
        for d in range(len(center)):
            value += load(coordinates, (d, i)) * center[d]
        store(table, (i,), value)
        largest = maximum(largest, load(padded_table, (i,)))
    log_scale: float = reduce_max(largest)
    for i in range(0, len(base), SIMD_WIDTH):
        root = exp_negative((load(table, (i,)) - log_scale) * 0.5)
        store(table, (i,), root * root)
    return log_scale


@kernel
def _fill_powers(slopes: Array, rows: Array, center: Array, axis: Array, powers: Array) -> None:
    """Write exp((slope - `center`) z) to `powers` (factor, index on the axis, lane), with one of `rows` in a lane."""
    spacing = (axis[-1] - axis[0]) / (len(axis) - 1)
    for d in range(len(center)):
        for lane in range(SIMD_WIDTH):
            powers[d, 0, lane] = slopes[d, rows[lane]] - center[d] if lane < len(rows) else 0.0
        difference = load_full(powers, (d, 0, 0))
        value, ratio = _compute_exp(difference * axis[0]), _compute_exp(difference * spacing)
        for k in range(len(axis)):
            store_full(powers, (d, k, 0), value)
            value *= ratio


@kernel
def _sum_nodes(table: Array, powers: Array, axis: Array, lines: Array, moments: Array) -> None:
    """Write the sums over the nodes of 1 and of each factor to `moments` (1 + MAX_FACTORS, lane)."""
    total = first = second = third = broadcast(0.0)
    node = np.uint64(0)
    for line in range(len(lines)):
        line_total = line_first = broadcast(0.0)
        for k in range(lines[line, 0], lines[line, 1]):
            term = load_full(powers, (0, k, 0)) * table[node]
            line_total += term
            line_first += term * axis[k]
            node += np.uint64(1)
        i, j = lines[line, 2], lines[line, 3]
        weight = load_full(powers, (1, i, 0)) * load_full(powers, (2, j, 0))
        line_total *= weight
        total, first = total + line_total, first + line_first * weight
        second, third = second + line_total * axis[i], third + line_total * axis[j]
    store_full(moments, (0, 0), total)
    store_full(moments, (1, 0), first)
    store_full(moments, (2, 0), second)
    store_full(moments, (3, 0), third)


@kernel
def _sum_rows(powers: Array, weights: Array, rows: Array, lines: Array, transposed: Array, sums: Array) -> None:
    """Add the products of `powers`, times the `weights` of `rows`, to `sums` (line, index on the first axis)."""
    for lane in range(SIMD_WIDTH):
        weight = weights[rows[lane]] if lane < len(rows) else 0.0
        for k in range(powers.shape[1]):
            transposed[lane, k] = powers[0, k, lane] * weight
    for line in range(len(lines)):
        i, j = lines[line, 2], lines[line, 3]
        for k in range(np.int64(lines[line, 0]) // SIMD_WIDTH * SIMD_WIDTH, np.int64(lines[line, 1]), SIMD_WIDTH):
            total = load(sums, (line, k))
            for lane in range(SIMD_WIDTH):
                total += load(transposed, (lane, k)) * (powers[1, i, lane] * powers[2, j, lane])
            store(sums, (line, k), total)


@kernel
def _flush_sums(sums: Array, table: Array, lines: Array, masses: Array) -> None:
    """Add the `sums` of `_sum_rows` times `table` to `masses` (node), and set them to 0."""
    node = np.uint64(0)
    for line in range(len(lines)):
        for k in range(lines[line, 0], lines[line, 1]):
            masses[node] += sums[line, k] * table[node]
            node += np.uint64(1)
        for start in range(0, sums.shape[1], SIMD_WIDTH):
            store(sums, (line, start), broadcast(0.0))


@kernel
def integrate_rows(
    grid: tuple[Array, Array, Array],
    patterns: tuple[Array, Array, Array],
    terms: tuple[Array, Array, Array],
    slopes: Array,
    weights: Array,
    out: Array,
) -> None:
    """Sum the joint densities over the nodes if `weights` (component, row) has no rows, and otherwise over the rows.

    Parameters
    ----------
    grid
        The `axis`, `lines` and `coordinates` of a `Grid`.
    patterns
        Row indices, sorted by their missing columns; the bounds of each pattern in those; and the 0 or 1 indicators
        (row, column) of observed values.
    terms
        The indicators (component, column) of a reference pattern, its base (component, node), and the log-normalizers
        (component, column, node), which the base subtracts for each observed column.
    slopes
        Shaped (component, factor, row).
    out
        For sums over the nodes, (component, 2 + factor, row): a log-scale, then the scaled sums of 1 and each factor.
        For sums over the rows, (component, column + 1, node): the scaled densities times `weights` are added to the
        last entry, and to each column's after multiplication by its indicator minus the reference one.
    """
    (axis, lines, coordinates), (order, bounds, observed), (references, bases, normalizers) = grid, patterns, terms
    n_factors, n_nodes, n_columns = len(coordinates), coordinates.shape[1], observed.shape[1]
    base, masses, center = np.empty(n_nodes), np.empty(n_nodes), np.empty(n_factors)
    table, sorted_rows = np.empty(n_nodes + SIMD_WIDTH), np.empty(len(order), np.int64)
    for i in range(n_nodes, len(table)):
        table[i] = -np.inf
    powers = aligned_zeros(MAX_FACTORS * len(axis)).reshape(MAX_FACTORS, len(axis), SIMD_WIDTH)
    for d in range(MAX_FACTORS):
        store_full(powers, (d, 0, 0), broadcast(1.0))  # an absent factor has the index 0 in `lines`
    n_vectors, moments = -(-len(axis) // SIMD_WIDTH), aligned_zeros(1 + MAX_FACTORS)
    transposed = aligned_zeros(SIMD_WIDTH * n_vectors).reshape(SIMD_WIDTH, n_vectors * SIMD_WIDTH)
    sums = aligned_zeros(len(lines) * n_vectors).reshape(len(lines), n_vectors * SIMD_WIDTH)
    is_over_rows = weights.shape[1] > 0
    for c in range(len(slopes)):
        component_slopes = slopes[c]
        for i in range(len(order)):
            sorted_rows[i] = order[i]
        for pattern in range(len(bounds) - 1):
            rows = sorted_rows[bounds[pattern] : bounds[pattern + 1]]
            indicators = observed[rows[0]]
            for i in range(n_nodes):
                base[i], masses[i] = bases[c, i], 0.0
            for j in range(n_columns):
                if indicators[j] != references[c, j]:
                    _add_multiple(base, normalizers[c, j], references[c, j] - indicators[j])
            start, stop = np.int64(0), _partition_rows(component_slopes, rows, axis[-1], center)
            while start < len(rows):
                if stop == start:  # a row that is far from `center` has a table of its own
                    stop += 1
                    for d in range(n_factors):
                        center[d] = component_slopes[d, rows[start]]
                log_scale = _fill_table(base, coordinates, center, table)
                for first in range(start, stop, SIMD_WIDTH):
                    pack = rows[first : min(first + SIMD_WIDTH, stop)]
                    _fill_powers(component_slopes, pack, center, axis, powers)
                    if is_over_rows:
                        _sum_rows(powers, weights[c], pack, lines, transposed, sums)
                        continue
                    _sum_nodes(table, powers, axis, lines, moments)
                    for lane in range(len(pack)):
                        out[c, 0, pack[lane]] = log_scale
                        for d in range(1 + n_factors):
                            out[c, 1 + d, pack[lane]] = moments[d, lane]
                if is_over_rows:
                    _flush_sums(sums, table, lines, masses)
                start = stop
            if is_over_rows:
                _add_multiple(out[c, n_columns], masses, 1.0)
                for j in range(n_columns):
                    if indicators[j] != references[c, j]:
                        _add_multiple(out[c, j], masses, indicators[j] - references[c, j])
