"""Plackett-Luce on a lattice: an edge's probability is its item's worth over the total worth of the remaining items."""

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.jit import inline, kernel
from mixzoo.core.simd import SIMD_WIDTH, aligned_zeros, broadcast, load_full, store_full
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


@inline
def _compute_edge_factors(edges: Array, remaining: Array, worth: Array, totals: Array, factors: Array) -> None:
    """From each entry's `worth`, fill in the remaining worth `totals` (state) and the probability `factors` (edge)."""
    for state in range(get_first_terminal(edges), len(remaining)):
        total = 0.0
        for entry in range(len(worth)):
            total += worth[entry] * remaining[state, entry]
        totals[state] = total
    for e in range(len(edges) - 1, -1, -1):
        totals[edges[e, 0]] = totals[edges[e, 1]] + worth[edges[e, 2]]
        factors[e] = worth[edges[e, 2]] / totals[edges[e, 0]]


@kernel
def _sum_branching(lattice: Lattice, rows: Array, worths: Array, weights: Array, logp: Array, gradient: Array) -> None:
    """The scalar counterpart of `compute_logp_and_gradient`, for the `rows` that are not single paths."""
    order, n_items = lattice.order, worths.shape[1]
    worth, factors = np.empty(n_items), np.empty(lattice.max_edge_count)
    totals, forward, backward, expected_times = np.empty((4, lattice.max_state_count))
    for i in rows:
        edges, remaining = get_row_graph(lattice, i)
        for c in range(len(worths)):
            weight = weights[c, i] if len(weights) else -1.0
            if weight == 0:
                continue
            for entry in range(n_items):
                worth[entry] = worths[c, order[i, entry]]
            _compute_edge_factors(edges, remaining, worth, totals, factors)
            logp[c, i] = run_forward_pass(edges, len(remaining), factors, forward)
            if weight < 0:
                continue
            run_backward_pass(edges, len(remaining), factors, backward)
            expected_times[: len(remaining)] = 0.0
            for e in range(len(edges)):
                source, target, entry = edges[e, 0], edges[e, 1], edges[e, 2]
                flow = weight * forward[source] * factors[e]
                time = expected_times[source] * factors[e] + flow / totals[source]
                expected_times[target] += time
                gradient[c, order[i, entry]] += (flow - worth[entry] * time) * backward[target]
            for state in range(get_first_terminal(edges), len(remaining)):
                for entry in range(n_items):
                    if remaining[state, entry]:
                        gradient[c, order[i, entry]] -= worth[entry] * expected_times[state]


@kernel
def compute_logp_and_gradient(
    lattice: Lattice, paths: Paths, worths: Array, weights: Array
) -> tuple[Array, Array, Array]:
    """See `ContinuousModel`. A log-probability is `logp` + ln `residual`: NumPy takes logs faster than a kernel.

    The derivative in an item's log-worth is its wins minus its worth times its time at risk.
    """
    (n_rows, n_items), (rows, items, lengths, branching) = lattice.order.shape, paths
    logp, residual, gradient = np.zeros((len(worths), n_rows)), np.ones((len(worths), n_rows)), np.zeros(worths.shape)
    mean_waits = aligned_zeros(n_items)
    for first in range(0, len(worths), SIMD_WIDTH):
        worth, packed_weights, packed_gradient = (
            pack_cases(worths, first),
            pack_cases(weights, first),
            aligned_zeros(n_items),
        )
        worth[:, len(worths) - first :] = 1.0
        for r in range(len(rows)):
            n_selected, count = lengths[r, 0], lengths[r, 1]
            remaining_worth, product = broadcast(0.0), broadcast(1.0)
            for position in range(count - 1, -1, -1):
                item_worth = load_full(worth, (items[r, position], 0))
                remaining_worth += item_worth
                if position < n_selected:
                    wait = 1.0 / remaining_worth
                    store_full(mean_waits, (position, 0), wait)
                    if is_near_underflow(product):
                        product = flush_product(product, logp, first, rows[r])
                    product *= item_worth * wait
            unpack_cases(product, residual, first, rows[r])
            time = broadcast(0.0)
            for position in range(count if len(weights) else 0):
                index, weight = (items[r, position], 0), load_full(packed_weights, (rows[r], 0))
                derivative = load_full(packed_gradient, index)
                if position < n_selected:
                    derivative, time = derivative + weight, time + weight * load_full(mean_waits, (position, 0))
                store_full(packed_gradient, index, derivative - load_full(worth, index) * time)
        for item in range(n_items):
            unpack_cases(load_full(packed_gradient, (item, 0)), gradient, first, item)
    _sum_branching(lattice, branching, worths, weights, logp, gradient)
    return logp, residual, gradient


@kernel
def sample_latent_times(
    lattice: Lattice, worths: Array, counts: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Sample each row's path and waiting times. Return each item's wins and its time at risk, shaped (case, item)."""
    order, n_items = lattice.order, worths.shape[1]
    wins, exposure = np.zeros(worths.shape), np.zeros(worths.shape)
    worth, factors = np.empty(n_items), np.empty(lattice.max_edge_count)
    totals, forward, backward, state_counts = np.empty((4, lattice.max_state_count))
    for i in range(len(order)):
        edges, remaining = get_row_graph(lattice, i)
        for c in range(len(worths) if len(edges) else 0):
            if counts[c, i] <= 0:
                continue
            for entry in range(n_items):
                worth[entry] = worths[c, order[i, entry]]
            _compute_edge_factors(edges, remaining, worth, totals, factors)
            run_forward_pass(edges, len(remaining), factors, forward)
            run_backward_pass(edges, len(remaining), factors, backward)
            state_counts[: len(remaining)] = 0.0
            state_counts[0], remaining_mass = counts[c, i], 0.0
            for e in range(len(edges)):
                source, target = edges[e, 0], edges[e, 1]
                if state_counts[source] <= 0:
                    continue
                if e == 0 or edges[e - 1, 0] != source:
                    time, remaining_mass = rng.standard_gamma(state_counts[source]) / totals[source], backward[source]
                    for entry in range(n_items):
                        exposure[c, order[i, entry]] += time * remaining[source, entry]
                edge_count, mass = state_counts[source], factors[e] * backward[target]
                if e + 1 < len(edges) and edges[e + 1, 0] == source:
                    edge_count = 0.0
                    for unit in range(int(np.ceil(state_counts[source]))):
                        edge_count += min(state_counts[source] - unit, 1.0) * (rng.random() * remaining_mass < mass)
                wins[c, order[i, edges[e, 2]]] += edge_count
                state_counts[source], state_counts[target] = (
                    state_counts[source] - edge_count,
                    state_counts[target] + edge_count,
                )
                remaining_mass -= mass
    return wins, exposure
