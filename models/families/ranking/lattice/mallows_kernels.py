"""Kendall distances to a center: counted for weak orders, and summed over a lattice for other partial rankings."""

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.jit import kernel
from mixzoo.models.families.ranking.lattice.graph import Lattice, get_row_graph, run_backward_pass, run_forward_pass


@kernel
def count_discordances(codes: Array, centers: Array) -> Array:
    """The number (case, row) of pairs that `codes` (item, row) order against the center."""
    n_items, n_rows = codes.shape
    out, counts = np.empty((len(centers), n_rows)), np.empty(n_rows, np.int32)
    for c in range(len(centers)):
        counts[:] = 0
        for a in range(n_items):
            for b in range(n_items):
                if centers[c, a] < centers[c, b]:
                    for i in range(n_rows):
                        counts[i] += codes[a, i] > codes[b, i]
        for i in range(n_rows):
            out[c, i] = counts[i]
    return out


@kernel
def sum_completions(lattice: Lattice, centers: Array, thetas: Array, weights: Array) -> tuple[Array, Array]:
    """ln Σ over each row's paths of exp(-θ distance), and the weighted sum of their mean distances.

    Pairs within a terminal state are excluded. `weights` are as in `ContinuousModel.compute_logp_and_gradient`.
    """
    order, n_items = lattice.order, centers.shape[1]
    log_sums, distances = np.zeros((len(centers), len(order))), np.zeros(len(centers))
    factors, edge_distances = np.empty((2, lattice.max_edge_count))
    forward, backward = np.empty((2, lattice.max_state_count))
    positions = np.empty(n_items, np.int16)
    for c in range(len(centers)):
        powers = np.exp(np.maximum(-thetas[c] * np.arange(n_items), -600.0))
        for i in range(len(order)):
            weight = weights[c, i] if len(weights) else -1.0
            if weight == 0:
                continue
            edges, remaining = get_row_graph(lattice, i)
            for entry in range(n_items):
                positions[entry] = centers[c, order[i, entry]]
            for e in range(len(edges)):
                count, position, target = 0, positions[edges[e, 2]], edges[e, 1]
                for entry in range(n_items):
                    count += remaining[target, entry] & (positions[entry] < position)
                edge_distances[e], factors[e] = count, powers[count]
            log_sums[c, i] = run_forward_pass(edges, len(remaining), factors, forward)
            if weight > 0:
                run_backward_pass(edges, len(remaining), factors, backward)
                for e in range(len(edges)):
                    distances[c] += (
                        weight * edge_distances[e] * forward[edges[e, 0]] * factors[e] * backward[edges[e, 1]]
                    )
    return log_sums, distances


@kernel
def compute_stage_moments(thetas: Array, n_items: int) -> Array:
    """For selecting the first of j + 1 items: the log-normalizer, and the mean and variance of the added distance.

    Shaped (3, case, j). The normalizer of g items is the product over the first g stages.
    """
    out = np.empty((3, len(thetas), n_items))
    for c in range(len(thetas)):
        ratio, power, tail_sum, first_moment, second_moment = np.exp(-thetas[c]), 1.0, -1.0, 0.0, 0.0
        for j in range(n_items):
            tail_sum += power
            first_moment += j * power
            second_moment += j * j * power
            mean, power = first_moment / (1 + tail_sum), power * ratio if power > 1e-200 else 0.0
            out[0, c, j], out[1, c, j] = np.log1p(tail_sum), mean
            out[2, c, j] = second_moment / (1 + tail_sum) - mean**2
    return out
