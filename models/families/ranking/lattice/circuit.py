"""The lattice of many rankings as one arithmetic circuit, with common subexpressions shared between rankings.

Each graph is cut at half its depth. A state above the cut represents the items selected so far, and one below it
the remaining items. Rankings with a common prefix share upper nodes, and those with a common suffix lower ones.
"""

from typing import NamedTuple

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.jit import kernel
from mixzoo.models.families.ranking.lattice.graph import Lattice, get_first_terminal, get_row_graph

# The kinds of node. Each is a function of a utility t, for items that are in an allowed order.
ABOVE = 0  # the probability that they are all above t
AT = 1  # the density of the lowest being at t
BELOW = 2  # the probability that they are all below t
UNORDERED = 3  # the same for items that may come in any order

MAX_BATCH_COST = 30_000  # nodes, times the square of the number of items


class Circuit(NamedTuple):
    """Rows are grouped in batches that fit the CPU cache. A slot indexes a batch's nodes; slot 0 is the constant."""

    batches: Array  # (batch + 1, 2): first node, first row
    nodes: Array  # (node + 1, 2): kind, first term
    terms: Array  # (term, 2): the slot of an earlier node, and the item that is added to it
    rows: Array  # (row + 1, 2): the row of the lattice, first join
    joins: Array  # (join, 2): the slots of the two halves that meet at a state of the cut
    max_node_count: int  # in a batch
    max_sum_count: int  # nodes of several terms in a batch


def build_circuit(lattice: Lattice, rows: Array) -> Circuit:
    """The circuit of the informative `rows`. Sorting them by `lattice.order` maximizes the sharing of nodes."""
    rows = rows[lattice.spans[rows, 1] > lattice.spans[rows, 0]]
    batches, nodes, terms, row_table, joins = _build_nodes(lattice, rows, MAX_BATCH_COST // lattice.order.shape[1] ** 2)
    sum_counts = np.append(0, np.cumsum(np.diff(nodes[:, 1]) > 1))
    max_node_count, max_sum_count = np.diff([batches[:, 0], sum_counts[batches[:, 0]]]).max(axis=1).tolist()
    return Circuit(batches, nodes, terms, row_table, joins, max_node_count, max_sum_count)


@kernel
def _build_nodes(lattice: Lattice, rows: Array, batch_size: int) -> tuple[Array, Array, Array, Array, Array]:
    n_items, max_node_count, max_term_count = lattice.order.shape[1], 1, 0
    for i in rows:
        edges, remaining = get_row_graph(lattice, i)
        max_node_count += 2 * len(remaining)
        max_term_count += len(edges) + (len(remaining) - get_first_terminal(edges)) * n_items
    batches, row_table = np.zeros((len(rows) + 2, 2), np.int64), np.zeros((len(rows) + 1, 2), np.int64)
    nodes, joins = np.empty((max_node_count, 2), np.int32), np.empty((max_node_count, 2), np.int32)
    terms = np.empty((max_term_count, 2), np.int32)
    # By half (upper, lower) and state: its slot, and the last of the chain of edges that it sums over.
    slots, last_edge = (
        np.zeros((2, lattice.max_state_count), np.int64),
        np.empty((2, lattice.max_state_count), np.int64),
    )
    previous_edge, slot_by_key = np.empty(lattice.max_edge_count, np.int64), {-1: 0}
    batch = n_nodes = n_terms = n_joins = 0
    for r, i in enumerate(rows):
        if n_nodes - batches[batch, 0] > batch_size:
            batch += 1
            batches[batch, 0], batches[batch, 1] = n_nodes, r
            slot_by_key.clear()
        edges, remaining = get_row_graph(lattice, i)
        depth = min(np.int64(edges[-1, 3]) + 1, (np.int64(remaining[0].sum()) + 1) // 2)
        last_edge[:, : len(remaining)] = -1
        cut_start = cut_end = 0
        for e in range(len(edges)):
            half = int(edges[e, 3] >= depth)
            previous_edge[e], last_edge[half, edges[e, 1 - half]] = last_edge[half, edges[e, 1 - half]], e
            if half == 0:
                cut_start, cut_end = edges[e, 0] + 1, max(cut_end, edges[e, 1] + 1)
        for step in range(1, cut_end + len(remaining) - cut_start):  # down to the cut, then up to it
            half, end, key = int(step >= cut_end), n_terms, 0
            state = len(remaining) - 1 - (step - cut_end) if half else step
            kind = (
                (BELOW if state < get_first_terminal(edges) else UNORDERED)
                if half
                else (ABOVE if state < cut_start else AT)
            )
            for entry in range(n_items if kind == UNORDERED else 0):
                if remaining[state, entry]:
                    terms[end, 0], terms[end, 1] = 0, lattice.order[i, entry]
                    end, key = end + 1, key | 1 << min(terms[end, 1], 60)
            e = last_edge[half, state]
            while e >= 0:
                terms[end, 0], terms[end, 1] = slots[half, edges[e, half]], lattice.order[i, edges[e, 2]]
                end, key, e = end + 1, terms[end, 0] * n_items + terms[end, 1], previous_edge[e]
            is_shareable = (
                n_items <= 60 if kind == UNORDERED else end == n_terms + 1
            )  # where the key identifies the node
            key, new_slot = 4 * key + kind, n_nodes - batches[batch, 0] + 1
            slots[half, state] = slot_by_key.setdefault(key, new_slot) if is_shareable else new_slot
            if slots[half, state] == new_slot:
                nodes[n_nodes, 0], nodes[n_nodes, 1] = kind, n_terms
                n_nodes, n_terms = n_nodes + 1, end
        for state in range(cut_start, cut_end):
            joins[n_joins, 0], joins[n_joins, 1] = slots[0, state], slots[1, state]
            n_joins += 1
        row_table[r, 0], row_table[r + 1, 1] = i, n_joins
    batches[batch + 1, 0], batches[batch + 1, 1], nodes[n_nodes, 1] = n_nodes, len(rows), n_terms
    return batches[: batch + 2], nodes[: n_nodes + 1].copy(), terms[:n_terms].copy(), row_table, joins[:n_joins].copy()
