"""Rankings whose graph is a single path, such as complete and top-k ones, evaluated for eight cases at once."""

from typing import Any, NamedTuple

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.jit import inline, kernel
from mixzoo.core.simd import SIMD_WIDTH, aligned_zeros, broadcast, extract_element, reduce_max
from mixzoo.models.families.ranking.lattice.graph import Lattice, get_first_terminal, get_row_graph


class Paths(NamedTuple):
    """The rows of a lattice, partitioned into single paths and branching graphs."""

    rows: Array  # those of the lattice that are single paths
    items: Array  # (path, position): the selected items in order, then the remaining ones
    lengths: Array  # (path, 2): the number of selected items, and of all items
    branching: Array  # the other rows, except uninformative ones


@kernel
def extract_paths(lattice: Lattice) -> Paths:
    n_rows, n_items = lattice.order.shape
    rows, branching = np.empty(n_rows, np.uint32), np.empty(n_rows, np.uint32)
    items, lengths = np.zeros((n_rows, n_items), np.uint16), np.empty((n_rows, 2), np.int64)
    n_paths = n_branching = 0
    for i in range(n_rows):
        edges, remaining = get_row_graph(lattice, i)
        if len(edges) == 0:
            continue
        if get_first_terminal(edges) < len(edges):
            branching[n_branching], n_branching = i, n_branching + 1
            continue
        count = len(edges)
        for e in range(len(edges)):
            items[n_paths, e] = lattice.order[i, edges[e, 2]]
        for entry in range(n_items):
            if remaining[-1, entry]:
                items[n_paths, count], count = lattice.order[i, entry], count + 1
        rows[n_paths], lengths[n_paths, 0], lengths[n_paths, 1] = i, len(edges), count
        n_paths += 1
    return Paths(rows[:n_paths], items[:n_paths], lengths[:n_paths], branching[:n_branching])


@kernel
def pack_cases(values: Array, first: int) -> Array:
    """The eight cases from `first` on of `values` (case, n), as SIMD vectors (n, case), padded with 0."""
    out = aligned_zeros(values.shape[1])
    for c in range(min(SIMD_WIDTH, len(values) - first)):
        for i in range(values.shape[1]):
            out[i, c] = values[first + c, i]
    return out


@inline
def unpack_cases(value: Any, out: Array, first: int, i: int) -> None:
    """Write the SIMD vector `value` to column `i` of `out`, for the cases from `first` on."""
    for c in range(min(SIMD_WIDTH, len(out) - first)):
        out[first + c, i] = extract_element(value, c)


@inline
def is_near_underflow(product: Any) -> bool:
    return bool(reduce_max(0.0 - product) > -1e-40)


@kernel
def flush_product(product: Any, logp: Array, first: int, i: int) -> Any:
    """Add ln `product` to column `i` of `logp`, for the cases from `first` on, and return the reset product, 1."""
    for c in range(min(SIMD_WIDTH, len(logp) - first)):
        logp[first + c, i] += np.log(extract_element(product, c))
    return broadcast(1.0)
