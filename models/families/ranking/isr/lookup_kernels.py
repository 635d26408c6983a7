"""Kernels that evaluate and maximize the ISR likelihood with an `ISRLookupTable`."""

import math
from typing import Any

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.jit import inline, kernel
from mixzoo.core.simd import (
    SIMD_WIDTH,
    broadcast,
    extract_element,
    load,
    load_full,
    maximum,
    reduce_max,
    reduce_sum,
    select_if_less,
    store,
)
from mixzoo.models.component import LOG_ZERO
from mixzoo.models.families.ranking.isr.lookup_table import LOG_ODDS_GRID, MAX_TABULATED_ITEMS
from mixzoo.models.families.ranking.kemeny import argsort_scores, create_identity_order, move_item
from mixzoo.models.solvers.newton import compute_dot
from mixzoo.models.solvers.scalar_newton import maximize_precision

TOP_CENTER_COUNT = 4  # centers of an exhaustive search whose precision is then optimized exactly
EXPONENTS = np.arange(math.comb(MAX_TABULATED_ITEMS, 2) + 1.0)


@kernel
def relabel_patterns(patterns: Array, order: Array, transitions: Array) -> Array:
    """The patterns under the central ordering `order`, from those under the identity."""
    out = patterns.copy()
    for position in range(len(order)):
        inversions = 0
        for later in range(position + 1, len(order)):
            inversions += order[later] < order[position]
        for j in range(position + inversions - 1, position - 1, -1):
            for i in range(len(out)):
                out[i] = transitions[np.uint64(j), out[i]]
    return out


@kernel
def _compute_basis(precision: float, size: int) -> Array:
    """The terms π^(degree - b) (1 - π)^b."""
    basis = np.ones(size)
    concordant_power = discordant_power = 1.0
    for b in range(size):
        basis[b] *= discordant_power
        basis[size - 1 - b] *= concordant_power
        concordant_power, discordant_power = (
            concordant_power * precision,
            discordant_power * (1 - precision) * (discordant_power > 1e-200),
        )
    return basis


@kernel
def _fill_pattern_logp(patterns: Array, precision: float, polynomials: Array, out: Array) -> Array:
    """Write the log-probability of each of `patterns` to `out`, and return `out`."""
    size = polynomials.shape[1]
    basis = _compute_basis(precision, size)
    for i in range(len(patterns)):
        terms = broadcast(0.0)
        for b in range(0, size, SIMD_WIDTH):
            terms += load(polynomials, (patterns[i], b)) * load(basis, (b,))
        out[i] = reduce_sum(terms)
    for i in range(0, len(patterns), SIMD_WIDTH):
        probability = load(out, (i,))
        store(out, (i,), select_if_less(probability, 1e-300, LOG_ZERO, math.log(probability)))
    return out


@kernel
def compute_tabulated_logp(
    patterns: Array, centers: Array, precisions: Array, polynomials: Array, transitions: Array
) -> Array:
    """The log-probabilities (case, row) of `patterns`."""
    out = np.empty((len(centers), len(patterns)))
    for c in range(len(centers)):
        relabelled = relabel_patterns(patterns, argsort_scores(centers[c]), transitions)
        _fill_pattern_logp(relabelled, precisions[c], polynomials, out[c])
    return out


@inline
def _compute_precision_derivatives(precision: float, data: tuple[Array, Array, Array]) -> tuple[float, float]:
    patterns, weights, polynomials = data
    size = polynomials.shape[1]
    basis = _compute_basis(precision, size)
    # The posterior moments of b, the exponent of 1 - π. The second is needed only as a sum over rows.
    second_moments, total_weight, discordant, squared_means = broadcast(0.0), 0.0, 0.0, 0.0
    for i in range(len(patterns)):
        mass, first, second = broadcast(0.0), broadcast(0.0), broadcast(0.0)
        for b in range(0, size, SIMD_WIDTH):
            terms, exponents = load(polynomials, (patterns[i], b)) * load(basis, (b,)), load(EXPONENTS, (b,))
            mass, first, second = mass + terms, first + terms * exponents, second + terms * exponents * exponents
        inverse = 1 / max(reduce_sum(mass), 1e-300)
        mean = reduce_sum(first) * inverse
        second_moments += second * (inverse * weights[i])
        total_weight, discordant = total_weight + weights[i], discordant + weights[i] * mean
        squared_means += weights[i] * mean * mean
    variance = reduce_sum(second_moments) - squared_means
    concordant, complement = (size - 1) * total_weight - discordant, 1 - precision
    hessian = variance / (precision * complement) ** 2 - concordant / precision**2 - discordant / complement**2
    return concordant / precision - discordant / complement, hessian


@kernel
def _maximize_precision(patterns: Array, weights: Array, start: float, polynomials: Array) -> float:
    """The maximum-likelihood precision, by a safeguarded Newton iteration from `start`."""
    is_consistent = True
    for pattern in patterns:
        is_consistent &= polynomials[pattern, 0] > 0
    if is_consistent:
        return 1.0
    return maximize_precision(
        _compute_precision_derivatives, (patterns, weights, polynomials), min(start, 1 - 1e-9), 0.5
    )


@inline
def _interpolate_maximum(values: Any) -> float:
    """The maximum over the precision, from a parabola through the grid's best three points."""
    best = 1
    for point in range(2, SIMD_WIDTH - 1):
        best = point if extract_element(values, point) > extract_element(values, best) else best
    y0, y1, y2 = extract_element(values, best - 1), extract_element(values, best), extract_element(values, best + 1)
    left_step, right_step = LOG_ODDS_GRID[best] - LOG_ODDS_GRID[best - 1], LOG_ODDS_GRID[best + 1] - LOG_ODDS_GRID[best]
    quadratic = ((y2 - y1) / right_step - (y1 - y0) / left_step) / (left_step + right_step)
    linear = (y1 - y0) / left_step + quadratic * left_step
    shift = (
        min(max(-linear / (2 * quadratic), -left_step), right_step)
        if quadratic < 0
        else (right_step if y2 > y0 else -left_step)
    )
    # All centers tie at π = 1/2; the last term breaks the tie by the next grid point.
    return y1 + shift * (linear + shift * quadratic) + 1e-4 * extract_element(values, 1)


@kernel
def _compute_profile_loglik(patterns: Array, weights: Array, j: int, grid: Array, transitions: Array) -> float:
    """The log-likelihood, maximized over the precision, after swapping the center's positions j and j + 1.

    `patterns` are updated in place. `j` = -1 swaps nothing.
    """
    for i in range(len(patterns) if j >= 0 else 0):
        patterns[i] = transitions[np.uint64(j), patterns[i]]
    even, odd = broadcast(0.0), broadcast(0.0)  # two sums halve the latency of the additions
    for pair in range(len(patterns) // 2):
        even += load_full(grid, (patterns[np.uint64(2 * pair)], 0)) * weights[np.uint64(2 * pair)]
        odd += load_full(grid, (patterns[np.uint64(2 * pair + 1)], 0)) * weights[np.uint64(2 * pair + 1)]
    if len(patterns) % 2:
        even += load_full(grid, (patterns[-1], 0)) * weights[-1]
    return _interpolate_maximum(even + odd)


@kernel
def _run_local_search(patterns: Array, weights: Array, order: Array, grid: Array, transitions: Array) -> None:
    """Apply the best move of one item to `order`, in place, until none increases the profile likelihood."""
    current = relabel_patterns(patterns, order, transitions)
    best, trial = _compute_profile_loglik(current, weights, -1, grid, transitions), current.copy()
    while True:
        source = target = 0
        for start in range(len(order)):
            for step in (-1, 1):
                for i in range(len(current)):
                    trial[i] = current[i]
                for end in range(start + step, -1 if step < 0 else len(order), step):
                    value = _compute_profile_loglik(trial, weights, min(end, end - step), grid, transitions)
                    if value > best + 1e-9:
                        best, source, target = value, start, end
        if source == target:
            return
        move_item(order, source, target)
        current = relabel_patterns(patterns, order, transitions)


@kernel
def _find_argmin(values: Array) -> int:
    lowest = 0
    for i in range(1, len(values)):
        lowest = i if values[i] < values[lowest] else lowest
    return lowest


@kernel
def _run_exhaustive_search(patterns: Array, weights: Array, n_items: int, grid: Array, transitions: Array) -> Array:
    """The best `TOP_CENTER_COUNT` of all orderings, enumerated by adjacent swaps (Steinhaus-Johnson-Trotter)."""
    current, order = patterns.copy(), create_identity_order(n_items)
    top_orderings, values = np.zeros((TOP_CENTER_COUNT, n_items), np.int64), np.full(TOP_CENTER_COUNT, -np.inf)
    swap_counts, moves_left, j = np.zeros(n_items, np.int64), np.ones(n_items, np.bool_), -1
    while True:
        value, worst = _compute_profile_loglik(current, weights, j, grid, transitions), _find_argmin(values)
        while value > values[worst]:  # at the start, this fills every slot
            for position in range(n_items):
                top_orderings[worst, position] = order[position]
            values[worst] = value
            worst = _find_argmin(values) if j < 0 else worst
        item, offset = n_items - 1, 0
        while item > 0 and swap_counts[item] == item:
            offset += moves_left[item]
            swap_counts[item], moves_left[item] = 0, not moves_left[item]
            item -= 1
        if item == 0:
            return top_orderings
        j = offset + (item - 1 - swap_counts[item] if moves_left[item] else swap_counts[item])
        swap_counts[item] += 1
        move_item(order, j, j + 1)


@kernel
def update_tabulated_params(
    patterns: Array,
    mean_positions: Array,
    weights: Array,
    centers: Array,
    precisions: Array,
    search_level: int,
    polynomials: Array,
    grid: Array,
    transitions: Array,
) -> None:
    """Update `centers` and `precisions` in place to increase the likelihood under `weights` (case, row).

    `search_level` 0 keeps the center, 1 runs a local search, and 2 tries every center.
    """
    n_items = centers.shape[1]
    pattern_buffer, weight_buffer, logp_buffer = (
        np.empty(len(patterns), patterns.dtype),
        np.empty(len(patterns)),
        np.empty(len(patterns)),
    )
    borda = np.empty(n_items)
    for c in range(len(centers)):
        max_weights, count = broadcast(0.0), 0
        for i in range(0, len(patterns), SIMD_WIDTH):
            max_weights = maximum(load(weights, (c, i)), max_weights)
        min_weight = 1e-11 * reduce_max(max_weights)
        for i in range(len(patterns)):
            pattern_buffer[count], weight_buffer[count] = patterns[i], weights[c, i]
            count += weights[c, i] > min_weight
        active_patterns, active_weights, logp = pattern_buffer[:count], weight_buffer[:count], logp_buffer[:count]
        order = argsort_scores(centers[c])
        current = relabel_patterns(active_patterns, order, transitions)
        precisions[c] = _maximize_precision(current, active_weights, precisions[c], polynomials)
        if search_level == 0:
            continue
        if search_level == 2 or n_items <= 4:
            candidates = _run_exhaustive_search(active_patterns, active_weights, n_items, grid, transitions)
        else:
            position_sums = broadcast(0.0)  # MAX_TABULATED_ITEMS fit in one vector
            for i in range(len(patterns)):
                position_sums += load(mean_positions, (i, 0)) * weights[c, i]
            store(borda, (0,), position_sums)
            start = argsort_scores(borda)
            value = _compute_profile_loglik(
                relabel_patterns(active_patterns, start, transitions), active_weights, -1, grid, transitions
            )
            if value <= _compute_profile_loglik(current, active_weights, -1, grid, transitions):
                start = order.copy()
            _run_local_search(active_patterns, active_weights, start, grid, transitions)
            candidates, has_moved = np.empty((1, n_items), np.int64), False
            for position in range(n_items):
                candidates[0, position] = start[position]
                has_moved |= start[position] != order[position]
            if not has_moved:
                continue
        best = compute_dot(_fill_pattern_logp(current, precisions[c], polynomials, logp), active_weights)
        for r in range(len(candidates)):
            trial = relabel_patterns(active_patterns, candidates[r], transitions)
            precision = _maximize_precision(trial, active_weights, min(precisions[c], 0.9), polynomials)
            value = compute_dot(_fill_pattern_logp(trial, precision, polynomials, logp), active_weights)
            if value > best + 1e-10:
                best, precisions[c] = value, precision
                for position in range(n_items):
                    centers[c, candidates[r, position]] = position
