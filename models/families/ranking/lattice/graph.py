"""The completions of a partial ranking as the paths of a directed acyclic graph, summed without enumeration.

Items are selected from the first position on. A state is the subset of remaining items, and an edge selects an item
that the ranking allows next. A state is terminal if the remaining items may come in any order. A complete or top-k
ranking is a single path; a tie of g items above the last position has 2^g states.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.jit import inline, kernel
from mixzoo.models.families.ranking.completions import Shape, get_position_codes, group_by_shape


class Graph(NamedTuple):
    """The graph of one shape. An entry is an index into the shape; states and edges are sorted by depth."""

    edges: Array  # (edge, 4): source, target, entry, depth
    remaining: Array  # (state, entry)


class Lattice(NamedTuple):
    """The graphs of many rows. Rows of one shape share their span of `edges` and `remaining`."""

    order: Array  # (row, entry): the item
    spans: Array  # (row, 4): first and end edge, first and end state
    edges: Array
    remaining: Array
    max_edge_count: int
    max_state_count: int


@lru_cache(maxsize=512)
def build_graph(shape: Shape, drops_unobserved: bool, state_limit: int) -> Graph | None:
    """None beyond `state_limit` states. With `drops_unobserved`, unobserved items are omitted from the graph."""
    codes, n_unobserved = get_position_codes(shape), shape.count(-1)
    n_floating = 0 if drops_unobserved or not codes else n_unobserved
    depth = len(codes) + n_floating
    while not n_floating and depth and codes[depth - 1] == codes[-1]:
        depth -= 1
    entries = {code: [e for e, entry_code in enumerate(shape) if entry_code == code] for code in set(codes)}
    start = (1 << len(shape)) - (1 if n_floating else 1 << n_unobserved)
    state_indices, level, edges = {start: 0}, [start], []
    for step in range(depth):
        next_level = []
        for state in level:
            n_placed = len(codes) - (state >> n_unobserved).bit_count()
            for entry in [*range(n_floating), *(entries[codes[n_placed]] if n_placed < len(codes) else ())]:
                if state >> entry & 1:
                    if (target := state ^ 1 << entry) not in state_indices:
                        state_indices[target] = len(state_indices)
                        next_level.append(target)
                    edges.append((state_indices[state], state_indices[target], entry, step))
            if len(state_indices) > state_limit:
                return None
        level = next_level
    packed = np.frombuffer(b"".join(state.to_bytes(len(shape) // 8 + 1, "little") for state in state_indices), np.uint8)
    remaining = np.unpackbits(packed.reshape(len(state_indices), -1), axis=1, count=len(shape), bitorder="little")
    return Graph(np.array(edges, np.uint32).reshape(-1, 4), remaining)


def build_lattice(codes: Array, drops_unobserved: bool, state_limit: int) -> Lattice:
    """The lattice of `codes` (row, item), whose graphs must all be within `state_limit`."""
    spans, n_edges, n_states = np.zeros((len(codes), 4), np.int64), 0, 0
    graphs = [Graph(np.zeros((0, 4), np.uint32), np.zeros((0, codes.shape[1]), np.uint8))]
    for shape, rows in group_by_shape(codes) if len(codes) else ():
        graph = build_graph(shape, drops_unobserved, state_limit)
        assert graph is not None
        spans[rows] = n_edges, n_edges + len(graph.edges), n_states, n_states + len(graph.remaining)
        n_edges, n_states = n_edges + len(graph.edges), n_states + len(graph.remaining)
        graphs.append(graph)
    edges, remaining = zip(*graphs, strict=True)
    order = np.argsort(codes, axis=1, kind="stable").astype(np.uint16, order="C")
    return Lattice(order, spans, np.vstack(edges), np.vstack(remaining), max(map(len, edges)), max(map(len, remaining)))


@inline
def get_row_graph(lattice: Lattice, row: int) -> tuple[Array, Array]:
    """The `edges` and `remaining` of one row."""
    spans = lattice.spans
    return lattice.edges[spans[row, 0] : spans[row, 1]], lattice.remaining[spans[row, 2] : spans[row, 3]]


@inline
def get_first_terminal(edges: Array) -> int:
    """The index of the first terminal state; all later states are terminal too."""
    return np.int64(edges[-1, 0]) + 1  # type: ignore[return-value]


@kernel
def run_forward_pass(edges: Array, n_states: int, factors: Array, forward: Array) -> float:
    """ln Σ over paths of Π `factors`, which are rescaled in place so that `forward` sums to 1 at each depth."""
    forward[:n_states] = 0.0
    forward[0], logp, product, start = 1.0, 0.0, 1.0, 0
    while start < len(edges):
        end, total = start, 1e-280
        while end < len(edges) and edges[end, 3] == edges[start, 3]:
            total += forward[edges[end, 0]] * factors[end]
            end += 1
        scale = 1 / total
        for e in range(start, end):
            factors[e] *= scale
            forward[edges[e, 1]] += forward[edges[e, 0]] * factors[e]
        start, product = end, product * total
        if not 1e-20 < product < 1e20:
            logp, product = logp + np.log(product), 1.0
    return logp + np.log(product)


@kernel
def run_backward_pass(edges: Array, n_states: int, factors: Array, backward: Array) -> None:
    """After `run_forward_pass`: an edge's posterior probability is forward[source] factor backward[target]."""
    backward[:n_states] = 1.0
    backward[: get_first_terminal(edges)] = 0.0
    for e in range(len(edges) - 1, -1, -1):
        backward[edges[e, 0]] = min(backward[edges[e, 0]] + factors[e] * backward[edges[e, 1]], 1e300)
