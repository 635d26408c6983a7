"""The exact ISR likelihood, by a recursion over the subsets of items that have arrived.

Given the result, the list after any set of arrivals is the result restricted to that set. So an
insertion's probability depends on the set and the item alone, and 2^m subsets replace m! arrival orders.
Items are numbered here by their position in the result, and a SIMD vector holds eight cases.
"""

from typing import Any

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.jit import inline, kernel
from mixzoo.core.simd import SIMD_WIDTH, aligned_zeros, broadcast, load_full, maximum, select_if_less, store_full
from mixzoo.models.families.ranking.masks import find_lowest_bit

UNROLLED_ITEMS = 3  # the first items, whose eight subsets `_sum_complete_ranking` keeps in registers


@kernel
def _sum_complete_ranking(precedes: Array, sums: Array, passes: Array) -> Any:
    """The sum over arrival orders for a complete ranking. `precedes[a, b]` is the probability of judging a first.

    Subsets range over the items after the first three, a, b and c. A row of `sums` has one vector for each subset of
    those three.
    """
    for item in range(len(precedes) - UNROLLED_ITEMS):  # passes[S + item]: item passes all of S, which precede it
        store_full(passes, (1 << item, 0), broadcast(1.0))
        for last in range(item):
            for index in range(1 << item, (1 << item) + (1 << last)):
                probability = load_full(precedes, (UNROLLED_ITEMS + last, UNROLLED_ITEMS + item, 0))
                store_full(passes, (index | 1 << last, 0), load_full(passes, (index, 0)) * probability)
    a_b, a_c, b_c = load_full(precedes, (0, 1, 0)), load_full(precedes, (0, 2, 0)), load_full(precedes, (1, 2, 0))
    for subset in range(len(sums)):
        remaining = subset
        empty = broadcast(0.0 if subset else 1.0)
        a = b = ab = c = ac = bc = abc = broadcast(0.0)
        while remaining:  # the last to arrive is in the set: it passes all before it, and stops at the next
            item, after = UNROLLED_ITEMS + find_lowest_bit(remaining), remaining & (remaining - 1)
            probability, previous = load_full(passes, (subset ^ after, 0)), subset ^ remaining ^ after
            if after:
                probability *= load_full(precedes, (item, UNROLLED_ITEMS + find_lowest_bit(after), 0))
            past_a, past_b = (
                probability * load_full(precedes, (0, item, 0)),
                probability * load_full(precedes, (1, item, 0)),
            )
            past_ab, c_item = past_a * load_full(precedes, (1, item, 0)), load_full(precedes, (2, item, 0))
            empty += load_full(sums, (previous, 0)) * probability
            a += load_full(sums, (previous, SIMD_WIDTH)) * past_a
            b += load_full(sums, (previous, 2 * SIMD_WIDTH)) * past_b
            ab += load_full(sums, (previous, 3 * SIMD_WIDTH)) * past_ab
            c += load_full(sums, (previous, 4 * SIMD_WIDTH)) * probability * c_item
            ac += load_full(sums, (previous, 5 * SIMD_WIDTH)) * past_a * c_item
            bc += load_full(sums, (previous, 6 * SIMD_WIDTH)) * past_b * c_item
            abc += load_full(sums, (previous, 7 * SIMD_WIDTH)) * past_ab * c_item
            remaining = after
        # Or the last to arrive is one of the three, which may stop at the head of the subset.
        a_stops = b_stops = c_stops = broadcast(1.0)
        if subset:
            head = UNROLLED_ITEMS + find_lowest_bit(subset)
            a_stops, b_stops, c_stops = (
                load_full(precedes, (0, head, 0)),
                load_full(precedes, (1, head, 0)),
                load_full(precedes, (2, head, 0)),
            )
        a, b, c = a + empty * a_stops, b + empty * b_stops, c + empty * c_stops
        ab, ac, bc = ab + a_b * (b + a * b_stops), ac + a_c * (c + a * c_stops), bc + b_c * (c + b * c_stops)
        abc += a_b * (bc + ac * b_c) + ab * a_c * b_c * c_stops
        for k, value in enumerate((empty, a, b, ab, c, ac, bc, abc)):
            store_full(sums, (subset, k * SIMD_WIDTH), value)
    return load_full(sums, (len(sums) - 1, 7 * SIMD_WIDTH))


@inline
def _get_pass_probability(pass_tables: Array, item: int, subset: int, half: int) -> Any:
    return load_full(pass_tables, (item, 0, subset & ((1 << half) - 1), 0)) * load_full(
        pass_tables, (item, 1, subset >> half, 0)
    )


@kernel
def _sum_weak_order(precedes: Array, codes: Array, arrivals: Array) -> Any:
    """The sum over arrival orders for a weak order with sorted `codes`, or the term of known `arrivals`.

    An item that passes a tied group passes all of it, whatever its order, and one that stops at
    a group stops at its head. So the state is the subset and the head of each group but the first.
    """
    n_items, has_presentation = len(codes), arrivals[0] >= 0
    half = (n_items + 1) // 2
    pass_tables = aligned_zeros((n_items, 2, 1 << half))
    ends, strides, n_heads = np.empty(n_items, np.int64), np.zeros(n_items, np.int64), 1
    for item in range(n_items):
        ends[item] = item + 1
        while ends[item] < n_items and codes[ends[item]] == codes[item]:
            ends[item] += 1
        if codes[item] == item + 1 and item > 0:
            strides[item : ends[item]] = n_heads
            n_heads *= ends[item] - item
        for side in range(2):
            store_full(pass_tables, (item, side, 0, 0), broadcast(1.0))
            for subset in range(1, 1 << (n_items - half if side else half)):
                probability = load_full(precedes, (find_lowest_bit(subset) + side * half, item, 0))
                store_full(
                    pass_tables,
                    (item, side, subset, 0),
                    load_full(pass_tables, (item, side, subset & (subset - 1), 0)) * probability,
                )
    heads = np.zeros((n_heads, n_items), np.int64)  # the head of each item's group
    for h in range(n_heads):
        for item in range(n_items):
            heads[h, item] = (
                codes[item] - 1 + (h // strides[item] % (ends[item] - codes[item] + 1) if strides[item] else 0)
            )
    n_sets = n_items + 1 if has_presentation else 1 << n_items
    sums, is_reachable = aligned_zeros(n_sets * n_heads), np.zeros(n_sets * n_heads, np.bool_)
    store_full(sums, (0, 0), broadcast(1.0))
    is_reachable[0], subset = True, 0
    for slot in range(n_sets - 1):
        subset = subset if has_presentation else slot
        pending = 1 << arrivals[slot] if has_presentation else ~subset & (n_sets - 1)
        for h in range(n_heads):
            remaining = pending if is_reachable[slot * n_heads + h] else 0
            while remaining:
                item, remaining = find_lowest_bit(remaining), remaining & (remaining - 1)
                earlier, later = subset & ((1 << (codes[item] - 1)) - 1), subset >> ends[item] << ends[item]
                tied = subset ^ earlier ^ later
                value = load_full(sums, (slot * n_heads + h, 0)) * _get_pass_probability(
                    pass_tables, item, earlier, half
                )
                stop_probability = broadcast(1.0)
                if later:
                    stop_probability -= _get_pass_probability(pass_tables, item, tied, half) * load_full(
                        precedes, (heads[h, find_lowest_bit(later)], item, 0)
                    )
                target = (slot + 1 if has_presentation else subset | (1 << item)) * n_heads + h
                if tied and strides[item]:
                    head_probability = load_full(precedes, (item, heads[h, item], 0))
                    store_full(
                        sums,
                        (target, 0),
                        load_full(sums, (target, 0)) + value * maximum(stop_probability - head_probability, 0.0),
                    )
                    is_reachable[target], stop_probability = True, head_probability
                target += (item - heads[h, item]) * strides[item]
                store_full(sums, (target, 0), load_full(sums, (target, 0)) + value * stop_probability)
                is_reachable[target] = True
        subset |= pending
    result = broadcast(0.0)
    for h in range(n_heads):
        result += load_full(sums, ((n_sets - 1) * n_heads + h, 0))
    return result


@kernel
def compute_exact_probabilities(
    entries: Array, steps: Array, orders: Array, codes: Array, centers: Array, precisions: Array
) -> Array:
    """The probabilities (row, case) of rows of one shape, each a sum over weak orders.

    `entries` (row, entry) are the items in the order of the shape, and `steps` (row, item) are the presentation
    steps, or -1. Weak order w lists the entries `orders[w]` with sorted `codes[w]`. `centers` are shaped (item, case).
    """
    n_rows, n_items = entries.shape
    out = np.zeros((n_rows, SIMD_WIDTH))
    precedes = aligned_zeros((n_items, n_items))
    is_complete, n_arrival_orders = n_items >= UNROLLED_ITEMS, 1.0
    for a in range(n_items):
        is_complete &= codes[0, a] == a + 1
        n_arrival_orders *= a + 1
    n_sets = (1 << n_items >> UNROLLED_ITEMS) * is_complete
    sums, passes = (
        aligned_zeros(n_sets << UNROLLED_ITEMS).reshape(n_sets, SIMD_WIDTH << UNROLLED_ITEMS),
        aligned_zeros(n_sets),
    )
    precision_vector, arrivals = load_full(precisions, (0,)), np.empty(n_items, np.int64)
    for i in range(n_rows):
        value, has_presentation = broadcast(0.0), steps[i, 0] >= 0
        for w in range(len(orders)):
            arrivals[0] = -1
            for a in range(n_items):
                item = entries[i, orders[w, a]]
                if has_presentation:
                    arrivals[steps[i, item]] = a
                for b in range(n_items):
                    other = load_full(centers, (entries[i, orders[w, b]], 0))
                    store_full(
                        precedes,
                        (a, b, 0),
                        select_if_less(load_full(centers, (item, 0)), other, precision_vector, 1.0 - precision_vector),
                    )
            if is_complete and not has_presentation:
                value += _sum_complete_ranking(precedes, sums, passes)
            else:
                value += _sum_weak_order(precedes, codes[w], arrivals)
        store_full(out, (i, 0), value if has_presentation else value / n_arrival_orders)
    return out
