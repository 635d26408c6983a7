"""Thurstone's model on a `Circuit`, as chains of one-dimensional integrals.

A function of the utility t is stored at the eight Gauss-Legendre nodes of equal panels, one SIMD vector per panel.
Only its window is stored: the panels where it varies and one more on each side, which are repeated beyond.
A row of `windows` has the first panel, the end panel, and the offset from a panel to its index in the buffer.
"""

import math
from typing import Any

import numpy as np
from numpy.polynomial import legendre

from mixzoo.core.arrays import Array
from mixzoo.core.jit import inline, kernel
from mixzoo.core.simd import (
    SIMD_WIDTH,
    aligned_zeros,
    broadcast,
    exp_negative,
    load_full,
    maximum,
    reduce_sum,
    select_if_less,
    store_full,
)
from mixzoo.models.families.ranking.lattice.circuit import ABOVE, AT, BELOW, UNORDERED, Circuit

MAX_Z = 26.0  # standard deviations beyond which a density counts as 0
# Both halves of the circuit start at SCALE and flush values below MIN_VALUE to 0, since subnormals are slow.
SCALE, MIN_VALUE = 1e140, 1e-150
MIN_SCALED_PROBABILITY = 1e-10  # times SCALE^-2: the floor of a probability
# The tables of an item. Derivatives are with respect to its mean.
DENSITY, DENSITY_DERIVATIVE, CUMULATIVE, LOG_CUMULATIVE_DERIVATIVE = range(4)


def _compute_quadrature_rules() -> tuple[Array, Array]:
    """On [0, 1]: the nodes, and the integrals of their Lagrange polynomials up to each node, down to it, and in all."""
    nodes, weights = legendre.leggauss(SIMD_WIDTH)
    basis = np.linalg.inv(legendre.legvander(nodes, SIMD_WIDTH - 1))
    up = legendre.legval(nodes, legendre.legint(basis, lbnd=-1))
    return (nodes + 1) / 2, np.ascontiguousarray(np.vstack([up, weights[:, np.newaxis] - up, weights])) / 2


NODES, RULES = _compute_quadrature_rules()
UP, DOWN, WHOLE = 0, SIMD_WIDTH, 2 * SIMD_WIDTH  # where each rule starts


@inline
def _flush_to_zero(value: Any) -> Any:
    return select_if_less(maximum(value, 0.0 - value), MIN_VALUE, 0.0, value)


@inline
def _get_window(windows: Array, i: int) -> tuple[int, int, int]:
    return windows[i, 0], windows[i, 1], windows[i, 2]


@inline
def _get_panel_index(window: tuple[int, int, int], panel: int) -> tuple[Any, int]:
    """The buffer index of `panel`, clamped to `window`."""
    return np.uint64(min(max(panel, window[0]), window[1] - 1) + window[2]), 0


@inline
def _integrate(buffer: Array, window: tuple[int, int, int], rules: Array, direction: int) -> None:
    """Replace a function by its integral from one end, going `UP` or `DOWN`."""
    cumulative_sum, (first, end, offset) = 0.0, window
    for step in range(end - first):
        p = np.uint64(offset + (end - 1 - step if direction == DOWN else first + step))
        even, odd = broadcast(cumulative_sum), broadcast(0.0)
        for j in range(0, SIMD_WIDTH, 2):
            even += load_full(rules, (direction + j, 0)) * buffer[p, j]
            odd += load_full(rules, (direction + j + 1, 0)) * buffer[p, j + 1]
        cumulative_sum += reduce_sum(load_full(buffer, (p, 0)) * load_full(rules, (WHOLE, 0)))
        store_full(buffer, (p, 0), _flush_to_zero(even + odd))


@kernel
def _compute_grid(means: Array, margin: float, max_log_change: float) -> tuple[float, float, int, int]:
    """The start of the panels, their width, their number, and the length of an item's window."""
    # Panels narrow with the largest log-derivative, which grows with many consecutive items or a reversed order.
    steepness = 4.0 + 0.6 * len(means) + min(np.abs(means - means.mean()).sum() / 2, 5 * np.sqrt(len(means)))
    width, low = max_log_change / steepness, means.min() - margin
    n_panels = int((means.max() + margin - low) / width) + 1
    return low, width, n_panels, min(int(2 * MAX_Z / width) + 4, n_panels)


@kernel
def _tabulate_items(
    means: Array, grid: tuple[float, float, int, int], rules: Array, tables: Array, windows: Array
) -> None:
    """Fill in the grid's `rules`, and the items' `tables` and `windows`."""
    low, width, n_panels, length = grid
    cumulative = tables[CUMULATIVE]
    for j in range(len(rules)):
        store_full(rules, (j, 0), load_full(RULES, (j, 0)) * width)
    for item in range(len(means)):
        first = min(max(int((means[item] - MAX_Z - low) / width) - 1, 0), n_panels - length)
        windows[item, 0], windows[item, 1], windows[item, 2] = first, first + length, item * length - first
        for p in range(item * length, (item + 1) * length):
            z = (load_full(NODES, (0,)) + (p - windows[item, 2])) * width + (low - means[item])
            root = exp_negative(z * z * -0.25)
            density = select_if_less(z * z, MAX_Z**2, root * root * (1 / math.sqrt(2 * math.pi)), 0.0)
            store_full(tables, (DENSITY, p, 0), density)
            store_full(tables, (DENSITY_DERIVATIVE, p, 0), z * density)
            store_full(cumulative, (p, 0), density)
        _integrate(cumulative, _get_window(windows, item), rules, UP)
        for p in range(item * length, (item + 1) * length):
            below = load_full(cumulative, (p, 0))
            derivative = (0.0 - load_full(tables, (DENSITY, p, 0))) / below
            store_full(tables, (LOG_CUMULATIVE_DERIVATIVE, p, 0), select_if_less(0.0, below * below, derivative, 0.0))


@kernel
def _evaluate_nodes(
    nodes: Array, terms: Array, rules: Array, tables: Array, item_windows: Array, values: Array, windows: Array
) -> int:
    """Fill in the `values` and `windows` of a batch's nodes, and return the number of panels used."""
    values[0], windows[0, 0], windows[0, 1], windows[0, 2], n_used = SCALE, 0, 1, 0, 1
    for slot in range(1, len(nodes)):
        kind, first_term, end_term = nodes[slot - 1, 0], nodes[slot - 1, 1], nodes[slot, 1]
        first, end, _ = _get_window(item_windows, terms[first_term, 1])
        for t in range(first_term + 1, end_term):
            first, end = min(first, item_windows[terms[t, 1], 0]), max(end, item_windows[terms[t, 1], 1])
        offset, n_used, is_single_term = n_used - first, n_used + end - first, end_term == first_term + 1
        windows[slot, 0], windows[slot, 1], windows[slot, 2] = first, end, offset
        for p in range(first, end if kind == UNORDERED or not is_single_term else first):
            store_full(values, (p + offset, 0), broadcast(SCALE if kind == UNORDERED else 0.0))
        for t in range(first_term, end_term):
            source, item = _get_window(windows, terms[t, 0]), _get_window(item_windows, terms[t, 1])
            if kind == UNORDERED:
                for p in range(first, item[1]):
                    term = load_full(values, (p + offset, 0)) * load_full(
                        tables, (CUMULATIVE, _get_panel_index(item, p)[0], 0)
                    )
                    store_full(values, (p + offset, 0), _flush_to_zero(term))
            else:
                for p in range(item[0], item[1]):
                    term = load_full(values, _get_panel_index(source, p)) * load_full(tables, (DENSITY, p + item[2], 0))
                    term = term if is_single_term else term + load_full(values, (p + offset, 0))
                    store_full(values, (p + offset, 0), _flush_to_zero(term) if kind == AT else term)
        if kind in (ABOVE, BELOW):
            _integrate(values, (first, end, offset), rules, DOWN if kind == ABOVE else UP)
    return n_used


@kernel
def _backpropagate(
    nodes: Array,
    terms: Array,
    rules: Array,
    tables: Array,
    item_windows: Array,
    values: Array,
    windows: Array,
    adjoints: Array,
    gradient: Array,
) -> None:
    """Add to the items' `gradient`. `adjoints` are the derivatives in `values`, times SCALE, initialized at the cut."""
    for slot in range(len(nodes) - 1, 0, -1):
        kind, offset = nodes[slot - 1, 0], windows[slot, 2]
        if kind in (ABOVE, BELOW):
            _integrate(adjoints, _get_window(windows, slot), rules, UP if kind == ABOVE else DOWN)
        for t in range(nodes[slot - 1, 1], nodes[slot, 1]):
            source, item, sums = (
                _get_window(windows, terms[t, 0]),
                _get_window(item_windows, terms[t, 1]),
                broadcast(0.0),
            )
            if kind == UNORDERED:
                for p in range(item[0], item[1]):
                    term = load_full(adjoints, (p + offset, 0)) * load_full(values, (p + offset, 0))
                    sums += term * load_full(tables, (LOG_CUMULATIVE_DERIVATIVE, p + item[2], 0))
            else:
                for p in range(item[0], item[1]):
                    adjoint, index = _flush_to_zero(load_full(adjoints, (p + offset, 0))), _get_panel_index(source, p)
                    sums += adjoint * load_full(tables, (DENSITY_DERIVATIVE, p + item[2], 0)) * load_full(values, index)
                    if terms[t, 0] > 0:
                        store_full(
                            adjoints,
                            index,
                            load_full(adjoints, index) + adjoint * load_full(tables, (DENSITY, p + item[2], 0)),
                        )
            gradient[terms[t, 1]] += reduce_sum(sums * load_full(rules, (WHOLE, 0))) / SCALE


@kernel
def accumulate_logp_and_gradient(
    circuit: Circuit, means: Array, weights: Array, quadrature: tuple[float, float], logp: Array, gradient: Array
) -> None:
    """Fill in the circuit's rows of `logp`, and add to `gradient`. See `ContinuousModel.compute_logp_and_gradient`."""
    batches, nodes, terms, rows, joins, max_node_count, max_sum_count = circuit
    n_items, max_panel_count, max_window_length = means.shape[1], 0, 0
    for c in range(len(means)):
        grid = _compute_grid(means[c], *quadrature)
        max_panel_count, max_window_length = max(max_panel_count, grid[2]), max(max_window_length, grid[3])
    values = aligned_zeros(
        1 + max_node_count * max_window_length + max_sum_count * (max_panel_count - max_window_length)
    )
    adjoints, rules = aligned_zeros(len(values) if len(weights) else 0), aligned_zeros(len(RULES))
    tables = aligned_zeros((4, n_items * max_window_length))
    item_windows, windows = np.empty((n_items, 3), np.int64), np.empty((1 + max_node_count, 3), np.int64)
    for c in range(len(means)):
        _tabulate_items(means[c], _compute_grid(means[c], *quadrature), rules, tables, item_windows)
        for b in range(len(batches) - 1):
            batch_nodes, n_used = nodes[batches[b, 0] : batches[b + 1, 0] + 1], 0
            for r in range(batches[b, 1], batches[b + 1, 1]):
                weight = weights[c, rows[r, 0]] if len(weights) else -1.0
                if weight == 0:
                    continue
                n_used = n_used or _evaluate_nodes(batch_nodes, terms, rules, tables, item_windows, values, windows)
                sums = broadcast(0.0)
                for j in range(rows[r, 1], rows[r + 1, 1]):
                    (first, end, offset), lower = _get_window(windows, joins[j, 0]), _get_window(windows, joins[j, 1])
                    for p in range(first, end):
                        sums += load_full(values, (p + offset, 0)) * load_full(values, _get_panel_index(lower, p))
                probability = reduce_sum(sums * load_full(rules, (WHOLE, 0)))
                logp[c, rows[r, 0]] = np.log(max(probability, MIN_SCALED_PROBABILITY) / SCALE / SCALE)
                if weight < 0 or probability <= MIN_SCALED_PROBABILITY:
                    continue
                scale = weight * SCALE / probability
                for j in range(rows[r, 1], rows[r + 1, 1]):
                    (first, end, offset), lower = _get_window(windows, joins[j, 0]), _get_window(windows, joins[j, 1])
                    for p in range(first, end):
                        above, below = (p + offset, 0), _get_panel_index(lower, p)
                        store_full(adjoints, above, load_full(adjoints, above) + load_full(values, below) * scale)
                        store_full(adjoints, below, load_full(adjoints, below) + load_full(values, above) * scale)
            if n_used and len(weights):
                _backpropagate(batch_nodes, terms, rules, tables, item_windows, values, windows, adjoints, gradient[c])
                for p in range(n_used):
                    store_full(adjoints, (p, 0), broadcast(0.0))
