"""The completions of a partial ranking: the complete rankings that are consistent with it.

Rankings are coded as in `Rankings.codes`: a position from 1, 0 for an unranked item, which takes one of the unassigned
positions, and -1 for an unobserved item. A row's shape is its sorted codes, and an entry is an index into the shape.
Rows of one shape differ only by a permutation of the items.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterator

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.unique_rows import find_unique_rows

Shape = tuple[int, ...]


def group_by_shape(codes: Array) -> Iterator[tuple[Shape, Array]]:
    """Each shape in `codes` (row, item), and the indices of its rows."""
    sorted_codes = np.sort(codes, axis=1)
    unique_indices, inverse_indices = find_unique_rows([sorted_codes])
    groups = np.split(np.argsort(inverse_indices, kind="stable"), np.cumsum(np.bincount(inverse_indices))[:-1])
    return zip(map(tuple, sorted_codes[unique_indices].tolist()), groups, strict=False)


def get_position_codes(shape: Shape) -> list[int]:
    """The code of the item at each position, among the observed items."""
    codes = [0] * (len(shape) - shape.count(-1))
    for code, size in Counter(code for code in shape if code > 0).items():
        codes[code - 1 : code - 1 + size] = [code] * size
    return codes


def generate_layouts(shape: Shape) -> Iterator[Array]:
    """Each assignment of the codes to all positions. There are several if items are unobserved."""
    observed_codes = get_position_codes(shape)
    for positions in itertools.combinations(range(len(shape)), len(observed_codes)):
        layout = np.full(len(shape), -1)
        layout[list(positions)] = observed_codes
        yield layout


def count_orderings(item_count: int) -> float:
    """The factorial of `item_count`; infinite if it overflows a float."""
    return math.prod(map(float, range(1, item_count + 1)))


def count_completions(shape: Shape) -> int:
    return math.comb(len(shape), shape.count(-1)) * math.prod(map(math.factorial, Counter(shape).values()))


def enumerate_completions(shape: Shape) -> Array:
    """The position, from 1, of each entry of the shape in each completion (completion, entry)."""
    rows = []
    for layout in generate_layouts(shape):
        groups = [itertools.permutations(np.flatnonzero(layout == code).tolist()) for code in sorted(set(shape))]
        rows += [sum(choice, ()) for choice in itertools.product(*groups)]
    return np.array(rows, np.int16) + 1


def find_unassigned_runs(shape: Shape) -> list[int]:
    """For each unassigned position, the first position of its run of consecutive unassigned positions."""
    runs: list[int] = []
    codes = get_position_codes(shape)
    for position in np.flatnonzero(np.array(codes) == 0):
        runs.append(runs[-1] if runs and codes[position - 1] == 0 else int(position) + 1)
    return runs


def count_weak_orders(shape: Shape) -> tuple[int, list[int]]:
    """The number of rows of `enumerate_weak_orders`, and the sizes of the tied groups in each."""
    if -1 in shape:
        return count_completions(shape), [1] * len(shape)
    runs = Counter(find_unassigned_runs(shape))
    count = math.factorial(runs.total()) // math.prod(map(math.factorial, runs.values()))
    return count, [size for _, size in sorted((runs + Counter(code for code in shape if code > 0)).items())]


def enumerate_weak_orders(shape: Shape) -> Array:
    """Weak orders (rankings with ties only) that partition the completions, as codes (weak order, entry)."""
    if -1 in shape:
        return enumerate_completions(shape)
    rows = [list(shape)]
    for run, size in Counter(find_unassigned_runs(shape)).items():
        rows = [
            [run if entry in chosen else code for entry, code in enumerate(row)]
            for row in rows
            for chosen in itertools.combinations([entry for entry, code in enumerate(row) if code == 0], size)
        ]
    return np.array(rows, np.int16)


def compute_mean_positions(codes: Array) -> Array:
    """Each item's mean position (row, item) over the completions; NaN for an unobserved item."""
    out = np.empty(codes.shape)
    n_items = codes.shape[1]
    for shape, rows in group_by_shape(codes):
        observed_codes = np.array(get_position_codes(shape), int)
        expected_positions = np.arange(1, len(observed_codes) + 1) * (n_items + 1) / (len(observed_codes) + 1)
        means = np.bincount(observed_codes, expected_positions, n_items + 2) / np.maximum(
            np.bincount(observed_codes, minlength=n_items + 2), 1
        )
        means[-1] = np.nan
        out[rows] = means[codes[rows]]
    return out


def find_nearest_completion(codes: Array, center: Array) -> Array:
    """The positions, from 1, in a completion of one row's `codes` that resolves unknown orders as `center` does."""
    order = np.lexsort((center, codes))
    n_unobserved = int((codes == -1).sum())
    positions_by_code = np.argsort(get_position_codes(tuple(codes[order].tolist())), kind="stable")
    ordering = order[n_unobserved:][np.argsort(positions_by_code)].tolist()
    for item in order[:n_unobserved]:
        disagreements = np.cumsum([0, *np.sign(center[ordering] - center[item])])
        ordering.insert(len(ordering) - int(disagreements[::-1].argmin()), item)
    return np.argsort(ordering).astype(np.int16) + 1


def censor_ranks(ranks: Array, codes: Array) -> Array:
    """Complete `ranks` (row, item), reduced to the pattern of unobserved, unranked and tied items in `codes`."""
    ranks, out = np.where(codes < 0, codes.shape[1] + 1, ranks).argsort(axis=1).argsort(axis=1), codes.copy()
    for shape, rows in group_by_shape(codes):
        out[rows] = np.array(get_position_codes(shape) + [-1] * shape.count(-1))[ranks[rows]]
    return out
