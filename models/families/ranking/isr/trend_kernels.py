"""Compiled likelihood and M step of the ISR with a precision trend.

A row's probability is a sum of terms: its completions if all rankings are tabulated, and otherwise its weak orders.
A SIMD vector holds eight values of the precision and the trend, for one center.
"""

import math
from typing import Any

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.jit import inline, kernel
from mixzoo.core.simd import (
    SIMD_WIDTH,
    aligned_zeros,
    broadcast,
    extract_element,
    load_full,
    maximum,
    select_if_less,
    store_full,
)
from mixzoo.models.component import LOG_ZERO
from mixzoo.models.families.precision_trend import MAX_TREND
from mixzoo.models.families.ranking.isr.lookup_kernels import relabel_patterns
from mixzoo.models.families.ranking.isr.trend_terms import Terms
from mixzoo.models.families.ranking.kemeny import argsort_scores
from mixzoo.models.families.ranking.masks import find_lowest_bit
from mixzoo.models.solvers.trend_newton import maximize_trend, to_logit


@inline
def _count_bits(mask: int) -> int:
    count = 0
    while mask:  # LLVM compiles this loop to one instruction
        mask, count = mask & (mask - 1), count + 1
    return count


@kernel
def _fill_factors(accurate: Any, blind: Any, odds_ratio: Any, factors: Array) -> None:
    """Set ``factors[size, c * n_items + d]`` to π^c (1 - π)^d, for an insertion into a list of `size` items.

    The odds of π are `accurate` / `blind` at the middle insertion.
    """
    n_items = len(factors)
    for size in range(1, n_items):
        accurate = accurate * odds_ratio if size > 1 else accurate
        inverse = 1.0 / (accurate + blind)
        precision, complement, power = accurate * inverse, blind * inverse, broadcast(1.0)
        for concordant in range(size + 1):
            value = power
            for discordant in range(size + 1 - concordant):
                store_full(factors, (size, concordant * n_items + discordant, 0), value)
                value = value * complement
            power = power * precision
    store_full(factors, (0, 0, 0), broadcast(1.0))


@inline
def _get_pass_probability(factors: Array, size: int, subset: int, predecessors: int) -> Any:
    """The probability of passing all of `subset`, for an item whose `predecessors` in the center are a bit mask."""
    index = _count_bits(subset & predecessors) * len(factors) + _count_bits(subset & ~predecessors)
    return load_full(factors, (size, index, 0))


@kernel
def _sum_weak_order(terms: Terms, term: int, center: Array, factors: Array, sums: Array, scratch: Array) -> Any:
    """The recursion of `subset_kernels`, in which the size of a subset selects the precision of the next insertion."""
    n_items, has_presentation = len(center), terms.arrivals[term, 0] >= 0
    codes, ends, strides, predecessors, n_heads = terms.codes[term], scratch[0], scratch[1], scratch[2], 1
    for item in range(n_items):
        ends[item], predecessors[item] = item + 1, 0
        while ends[item] < n_items and codes[ends[item]] == codes[item]:
            ends[item] += 1
        strides[item] = strides[item - 1] if codes[item] != item + 1 else n_heads * (item > 0)
        if codes[item] == item + 1 and item > 0:
            n_heads *= ends[item] - item
        for other in range(n_items):
            predecessors[item] |= (center[terms.orders[term, other]] < center[terms.orders[term, item]]) << other
    n_sets = n_items + 1 if has_presentation else 1 << n_items
    sums[: n_sets * n_heads] = 0.0
    store_full(sums, (0, 0), broadcast(1.0))
    subset = 0
    for slot in range(n_sets - 1):
        subset = subset if has_presentation else slot
        pending = 1 << terms.arrivals[term, slot] if has_presentation else ~subset & (n_sets - 1)
        size = _count_bits(subset)
        for h in range(n_heads):
            mass = load_full(sums, (slot * n_heads + h, 0)) * (1.0 if has_presentation else 1 / (size + 1))
            remaining = pending if extract_element(mass, 0) > 0 else 0
            while remaining:
                item, remaining = find_lowest_bit(remaining), remaining & (remaining - 1)
                earlier, later = subset & ((1 << (codes[item] - 1)) - 1), subset >> ends[item] << ends[item]
                tied, mask = subset ^ earlier ^ later, predecessors[item]
                value, stop = mass * _get_pass_probability(factors, size, earlier, mask), broadcast(1.0)
                if later:
                    head = find_lowest_bit(later)
                    if ends[head] > codes[head]:
                        head = codes[head] - 1 + h // strides[head] % (ends[head] - codes[head] + 1)
                    if tied:
                        stop = stop - _get_pass_probability(factors, size, tied | 1 << head, mask)
                    else:
                        stop = _get_pass_probability(factors, size, 1 << head, ~mask)
                target = (slot + 1 if has_presentation else subset | (1 << item)) * n_heads + h
                if strides[item] and ends[item] > codes[item]:
                    head = codes[item] - 1 + h // strides[item] % (ends[item] - codes[item] + 1)
                    if tied:
                        becomes_head = _get_pass_probability(factors, size, 1 << head, ~mask)
                        kept = value * maximum(stop - becomes_head, 0.0)
                        store_full(sums, (target, 0), load_full(sums, (target, 0)) + kept)
                        stop = becomes_head
                    target += (item - head) * strides[item]
                store_full(sums, (target, 0), load_full(sums, (target, 0)) + value * stop)
        subset |= pending
    result = broadcast(0.0)
    for h in range(n_heads):
        result += load_full(sums, ((n_sets - 1) * n_heads + h, 0))
    return result


@kernel
def _fill_table(terms: Terms, factors: Array, sums: Array) -> None:
    """The probability of every ranking of 1 item, then of 2 and so on, by recursion on the last arrival."""
    store_full(sums, (0, 0), broadcast(1.0))
    index, count, parents, factor_indices = 1, 1, terms.parents, terms.factor_indices
    for size in range(1, len(factors)):
        count *= size + 1
        for _ in range(count):
            total = broadcast(0.0)
            for item in range(size + 1):
                factor = load_full(factors, (size, factor_indices[index, item], 0))
                total += load_full(sums, (parents[index, item], 0)) * factor
            store_full(sums, (index, 0), total * (1 / (size + 1)))
            index += 1


@kernel
def _create_workspace(terms: Terms, n_items: int) -> tuple[Array, Array, Array, Array]:
    """The factors, the states of the recursion, integer scratch space, and the rows' log-probabilities."""
    factors = aligned_zeros((n_items, n_items**2))
    scratch = np.zeros((3, n_items), np.int64)
    return factors, aligned_zeros(terms.n_states), scratch, aligned_zeros(len(terms.row_starts) - 1)


@kernel
def _locate_rankings(terms: Terms, center: Array) -> Array:
    """For each complete ranking, the index of its probability under `center` in the result of `_fill_table`."""
    count = terms.transitions.shape[1]
    patterns = np.arange(count).astype(np.uint32)
    if count:
        patterns = relabel_patterns(patterns, argsort_scores(center * 1.0), terms.transitions)
        for i in range(count):
            patterns[i] += terms.n_states - count
    return patterns


@kernel
def _fill_logp(accurate: Any, blind: Any, odds_ratio: Any, data: Any) -> Any:
    """Write the log-probability of each row of positive weight to the workspace, and return their weighted sum.

    `accurate` / `blind` are the odds of the precision at the middle insertion.
    """
    terms, weights, center, locations, (factors, sums, scratch, logp) = data
    for lane in range(SIMD_WIDTH):
        logp[0, lane] = math.sqrt(extract_element(odds_ratio, lane))
    for _ in range(len(center) - 2):  # back to the first insertion, half a step at a time
        blind = blind * load_full(logp, (0, 0))
    _fill_factors(accurate, blind, odds_ratio, factors)
    if len(locations):
        _fill_table(terms, factors, sums)
    loglik, row_starts, completions = broadcast(0.0), terms.row_starts, terms.completions
    for i in range(len(weights)):
        probability = broadcast(1.0 if row_starts[i] == row_starts[i + 1] else 0.0)
        if weights[i] > 0 and len(locations):
            for term in range(row_starts[i], row_starts[i + 1]):
                probability += load_full(sums, (locations[completions[np.uint64(term)]], 0))
        elif weights[i] > 0:
            for term in range(row_starts[i], row_starts[i + 1]):
                probability += _sum_weak_order(terms, term, center, factors, sums, scratch)
        value = select_if_less(probability, 1e-300, LOG_ZERO, math.log(probability))
        store_full(logp, (i, 0), value)
        loglik += value * weights[i]
    return loglik


@inline
def _compute_loglik(odds: Any, odds_ratio: Any, data: Any) -> Any:
    return _fill_logp(odds, broadcast(1.0), odds_ratio, data)


@kernel
def compute_trend_logp(terms: Terms, centers: Array, precisions: Array, trends: Array) -> Array:
    """The log-probabilities (case, row)."""
    out = np.empty((len(centers), len(terms.row_starts) - 1))
    workspace, weights = _create_workspace(terms, centers.shape[1]), np.ones(out.shape[1])
    for c in range(len(centers)):
        data = terms, weights, centers[c], _locate_rankings(terms, centers[c]), workspace
        _fill_logp(broadcast(precisions[c]), broadcast(1 - precisions[c]), broadcast(math.exp(trends[c])), data)
        for i in range(len(weights)):
            out[c, i] = workspace[3][i, 0]
    return out


@kernel
def maximize_trends(
    terms: Terms,
    weights: Array,
    centers: Array,
    precisions: Array,
    trends: Array,
    relative_tolerance: float,
    incumbents: Array,
) -> Array:
    """Update `precisions` and `trends` in place for `weights` (case, row), and return the log-likelihoods.

    A center is reversed if its precision falls below 1/2. `incumbents` are the log-likelihoods of other starts.
    """
    logliks, workspace = np.empty(len(centers)), _create_workspace(terms, centers.shape[1])
    for c in range(len(centers)):
        data = terms, weights[c], centers[c], _locate_rankings(terms, centers[c]), workspace
        start = to_logit(precisions[c])
        logit, trend, logliks[c] = maximize_trend(
            _compute_loglik, data, start, trends[c], MAX_TREND, relative_tolerance, incumbents[c]
        )
        precisions[c], trends[c] = 1 / (1 + math.exp(-abs(logit))), -trend if logit < 0 else trend
        for item in range(centers.shape[1] if logit < 0 else 0):
            centers[c, item] = centers.shape[1] - 1 - centers[c, item]
    return logliks
