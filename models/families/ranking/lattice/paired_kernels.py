"""Babington Smith's model as a sequence of choices: the first item of each subset of remaining items (a bit mask).

A SIMD vector holds eight cases. A sum over the members of a subset is split into two small tables, one for each half
of the mask.
"""

from typing import Any

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.jit import inline, kernel
from mixzoo.core.simd import SIMD_WIDTH, aligned_zeros, broadcast, exp_negative, load_full, maximum, store_full
from mixzoo.models.families.ranking.lattice.graph import (
    Lattice,
    get_first_terminal,
    get_row_graph,
    run_backward_pass,
    run_forward_pass,
)
from mixzoo.models.families.ranking.lattice.paths import (
    Paths,
    flush_product,
    is_near_underflow,
    pack_cases,
    unpack_cases,
)
from mixzoo.models.families.ranking.masks import find_lowest_bit


@inline
def _get_pair_index(a: int, b: int, n_items: int) -> int:
    """The index of the pair a < b in the upper triangle."""
    return a * (2 * n_items - a - 3) // 2 + b - 1


@kernel
def _allocate_half_tables(n_items: int) -> tuple[Array, int]:
    """Zeros (half, item, half mask, case), and the number of bits in the low half."""
    bits = (n_items + 1) // 2
    return aligned_zeros((2, n_items, 1 << bits)), bits


@inline
def _add_choice_count(choice_counts: Array, bits: int, item: int, subset: int, flow: Any) -> None:
    """Add `flow` to the count of choices of `item` from `subset`."""
    low, high = (0, item, subset & (1 << bits) - 1, 0), (1, item, subset >> bits, 0)
    store_full(choice_counts, low, load_full(choice_counts, low) + flow)
    store_full(choice_counts, high, load_full(choice_counts, high) + flow)


@kernel
def fill_choice_table(log_odds: Array, first: int, table: Array) -> None:
    """Fill `table` (subset, item, case) with the probability that the item is first, for the cases from `first` on."""
    n_items, pairs = table.shape[1], pack_cases(log_odds, first)
    half_sums, bits = _allocate_half_tables(n_items)  # the log-odds of an item against the later items of a set
    for a in range(n_items):
        for b in range(n_items):
            term = load_full(pairs, (_get_pair_index(a, b, n_items), 0)) if b > a else broadcast(0.0)
            half, bit = b // bits, 1 << b % bits
            for part in range(bit):
                store_full(half_sums, (half, a, part | bit, 0), load_full(half_sums, (half, a, part, 0)) + term)
    # A subset's normalizer is exp(log_scale) times its sum; log_scale is that of its modal ordering.
    log_scales, sums = aligned_zeros(len(table)), aligned_zeros(len(table))
    sums[0] = 1.0
    for subset in range(1, len(table)):
        log_scale, total = broadcast(-np.inf), broadcast(0.0)
        for a in range(n_items):
            if subset >> a & 1:
                term = load_full(half_sums, (0, a, subset & (1 << bits) - 1, 0))
                term += load_full(half_sums, (1, a, subset >> bits, 0))
                term += load_full(log_scales, (subset ^ 1 << a, 0))
                store_full(table, (subset, a, 0), term)
                log_scale = maximum(log_scale, term)
        for a in range(n_items):
            if subset >> a & 1:
                term = exp_negative(maximum(load_full(table, (subset, a, 0)) - log_scale, -300.0))
                term *= load_full(sums, (subset ^ 1 << a, 0))
                store_full(table, (subset, a, 0), term)
                total += term
        store_full(log_scales, (subset, 0), log_scale)
        store_full(sums, (subset, 0), total)
        scale = 1.0 / total
        for a in range(n_items):
            if subset >> a & 1:
                store_full(table, (subset, a, 0), load_full(table, (subset, a, 0)) * scale)


@kernel
def allocate_choice_table(n_items: int) -> Array:
    """Zeros (subset, item, case) for `fill_choice_table`."""
    return aligned_zeros((1 << n_items, n_items))


@kernel
def _count_expected_wins(table: Array, subset_weights: Array, choice_counts: Array, excluded: int) -> Array:
    """The wins (pair, case) of a over b in `choice_counts`, which is cleared, plus those of the remaining choices.

    The latter are expectations under the model, starting from each subset disjoint from `excluded` with its weight in
    `subset_weights`. Those weights are propagated in place to the smaller subsets.
    """
    n_items, bits = table.shape[1], (table.shape[1] + 1) // 2
    for subset in range(len(table) - 1, 0, -1):
        members, weight = 0 if subset & excluded else subset, load_full(subset_weights, (subset, 0))
        while members:
            a, members = find_lowest_bit(members), members & members - 1
            flow = weight * load_full(table, (subset, a, 0))
            store_full(subset_weights, (subset ^ 1 << a, 0), load_full(subset_weights, (subset ^ 1 << a, 0)) + flow)
            _add_choice_count(choice_counts, bits, a, subset, flow)
    wins = aligned_zeros(n_items * (n_items - 1) // 2)
    for a in range(n_items):
        for b in range(a + 1, n_items):
            count, half, bit = broadcast(0.0), b // bits, 1 << b % bits
            part = bit
            while part < 1 << bits:
                count, part = count + load_full(choice_counts, (half, a, part, 0)), part + 1 | bit
            store_full(wins, (_get_pair_index(a, b, n_items), 0), count)
    choice_counts[:] = 0.0
    return wins


@kernel
def _sum_branching(
    lattice: Lattice,
    rows: Array,
    table: Array,
    first: int,
    weights: Array,
    logp: Array,
    choice_counts: Array,
    subset_weights: Array,
) -> None:
    """The scalar counterpart of `compute_logp_and_gradient`, for the `rows` that are not single paths."""
    order, bits = lattice.order, (table.shape[1] + 1) // 2
    factors, subsets = np.empty(lattice.max_edge_count), np.empty(lattice.max_state_count, np.int64)
    forward, backward = np.empty(lattice.max_state_count), np.empty(lattice.max_state_count)
    subsets[0] = len(table) - 1
    for i in rows:
        edges, remaining = get_row_graph(lattice, i)
        for c in range(min(SIMD_WIDTH, len(logp) - first)):
            weight = weights[first + c, i] if len(weights) else -1.0
            if weight == 0:
                continue
            for e in range(len(edges)):
                subset, item = subsets[edges[e, 0]], np.int64(order[i, edges[e, 2]])
                subsets[edges[e, 1]], factors[e] = subset ^ 1 << item, table[subset, item, c]
            logp[first + c, i] = run_forward_pass(edges, len(remaining), factors, forward)
            if weight > 0:
                run_backward_pass(edges, len(remaining), factors, backward)
                for e in range(len(edges)):
                    subset, item = subsets[edges[e, 0]], order[i, edges[e, 2]]
                    flow = weight * forward[edges[e, 0]] * factors[e] * backward[edges[e, 1]]
                    choice_counts[0, item, subset & (1 << bits) - 1, c] += flow
                    choice_counts[1, item, subset >> bits, c] += flow
                for state in range(get_first_terminal(edges), len(remaining)):
                    subset_weights[subsets[state], c] += weight * forward[state]
                subset_weights[-1, c] -= weight


@kernel
def compute_logp_and_gradient(
    lattice: Lattice, paths: Paths, log_odds: Array, weights: Array
) -> tuple[Array, Array, Array]:
    """As in `luce_kernels`. A pair's derivative is its expected wins given the rows, minus those under the model."""
    (n_rows, n_items), (rows, items, lengths, branching) = lattice.order.shape, paths
    logp, residual = np.zeros((len(log_odds), n_rows)), np.ones((len(log_odds), n_rows))
    gradient = np.zeros(log_odds.shape)
    table, full_set = allocate_choice_table(n_items), (1 << n_items) - 1
    for first in range(0, len(log_odds), SIMD_WIDTH):
        fill_choice_table(log_odds, first, table)
        choice_counts, bits = _allocate_half_tables(n_items)
        subset_weights, packed_weights = aligned_zeros(len(table)), pack_cases(weights, first)
        for r in range(len(rows)):
            subset, product = full_set, broadcast(1.0)
            weight = load_full(packed_weights, (rows[r], 0)) if len(weights) else broadcast(0.0)
            for position in range(lengths[r, 0]):
                item = np.int64(items[r, position])
                if is_near_underflow(product):
                    product = flush_product(product, logp, first, rows[r])
                product *= load_full(table, (subset, item, 0))
                _add_choice_count(choice_counts, bits, item, subset, weight)
                subset ^= 1 << item
            unpack_cases(product, residual, first, rows[r])
            store_full(subset_weights, (subset, 0), load_full(subset_weights, (subset, 0)) + weight)
            store_full(subset_weights, (full_set, 0), load_full(subset_weights, (full_set, 0)) - weight)
        _sum_branching(lattice, branching, table, first, weights, logp, choice_counts, subset_weights)
        if len(weights):
            # Terminal states contribute their expected wins; the full set contributes them with a minus sign.
            wins = _count_expected_wins(table, subset_weights, choice_counts, 0)
            for pair in range(len(wins)):
                unpack_cases(load_full(wins, (pair, 0)), gradient, first, pair)
    return logp, residual, gradient


@kernel
def compute_pair_covariances(log_odds: Array, n_items: int) -> Array:
    """The covariance (case, pair, pair) of the indicators that a comes before b.

    The pair a < b is a win when a is chosen with b remaining. Each pass counts the wins after that choice, and half of
    those in the same choice.
    """
    n_cases, n_pairs = log_odds.shape
    out, table = np.empty((n_cases, n_pairs, n_pairs)), allocate_choice_table(n_items)
    visit_probabilities, subset_weights = aligned_zeros(len(table)), aligned_zeros(len(table))
    choice_counts, bits = _allocate_half_tables(n_items)
    joint = np.empty((n_pairs, n_pairs, SIMD_WIDTH))
    for first in range(0, n_cases, SIMD_WIDTH):
        fill_choice_table(log_odds, first, table)
        visit_probabilities[:], visit_probabilities[-1] = 0.0, 1.0
        means = _count_expected_wins(table, visit_probabilities, choice_counts, 0)
        for a in range(n_items):
            for b in range(a + 1, n_items):
                for subset in range(len(table)):
                    if subset >> a & 1:
                        flow = (
                            load_full(visit_probabilities, (subset, 0))
                            * load_full(table, (subset, a, 0))
                            * (subset >> b & 1)
                        )
                        store_full(subset_weights, (subset ^ 1 << a, 0), flow)
                        _add_choice_count(choice_counts, bits, a, subset, flow * 0.5)
                wins = _count_expected_wins(table, subset_weights, choice_counts, 1 << a)
                for q in range(n_pairs):
                    store_full(joint, (_get_pair_index(a, b, n_items), q, 0), load_full(wins, (q, 0)))
        for c in range(min(SIMD_WIDTH, n_cases - first)):
            for p in range(n_pairs):
                for q in range(n_pairs):
                    out[first + c, p, q] = joint[p, q, c] + joint[q, p, c] - means[p, c] * means[q, c]
    return out
