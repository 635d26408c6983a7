"""Kemeny rank aggregation: orderings that maximize the agreement with pairwise margins."""

from typing import Any

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.jit import kernel


@kernel
def create_identity_order(n_items: int) -> Array:
    """`np.arange`, which takes several times as long to compile."""
    order = np.empty(n_items, np.int64)
    for item in range(n_items):
        order[item] = item
    return order


@kernel
def argsort_scores(scores: Array) -> Array:
    """The indices that sort `scores`. Insertion sort suffices for so few items."""
    order = create_identity_order(len(scores))
    for i in range(1, len(scores)):
        while i > 0 and scores[order[i - 1]] > scores[order[i]]:
            order[i - 1], order[i] = order[i], order[i - 1]
            i -= 1
    return order


@kernel
def move_item(order: Array, source: int, target: int) -> None:
    """Move the item at position `source` of `order` to position `target`, in place."""
    step = 1 if target > source else -1
    for i in range(source, target, step):
        order[i], order[i + step] = order[i + step], order[i]


def apply_move(centers: Array, source: Any, target: Any) -> Array:
    """The `centers` after the item at position `source` moves to `target`. The arguments broadcast."""
    shifted = centers - (centers > source)
    return np.where(centers == source, target, shifted + (shifted >= target))


@kernel
def compute_insertion_gains(margins: Array, order: Array) -> Array:
    """The change in `compute_agreement` that `move_item` would make, shaped (source, target)."""
    gains = np.zeros(margins.shape)
    for source in range(len(order)):
        for target in range(source + 1, len(order)):
            gains[source, target] = gains[source, target - 1] + 2 * margins[order[target], order[source]]
        for target in range(source - 1, -1, -1):
            gains[source, target] = gains[source, target + 1] + 2 * margins[order[source], order[target]]
    return gains


@kernel
def compute_agreement(margins: Array, order: Array) -> float:
    """The sum of `margins[a, b]` over the pairs with a before b."""
    total = 0.0
    for i in range(len(order)):
        for j in range(i + 1, len(order)):
            total += margins[order[i], order[j]]
    return total


@kernel
def search_kemeny_centers(margins: Array, centers: Array) -> tuple[Array, Array]:
    """Centers that no move of one item improves, and their agreements with `margins` (case, item, item).

    `margins` are antisymmetric. The local search starts from the better of `centers` and the Borda ordering.
    """
    n_cases, n_items = centers.shape
    best_centers, agreements = np.empty_like(centers), np.empty(n_cases)
    losses = np.empty(n_items)
    for c in range(n_cases):
        for a in range(n_items):
            losses[a] = -margins[c, a].sum()
        order, borda = argsort_scores(centers[c]), argsort_scores(losses)
        if compute_agreement(margins[c], borda) > compute_agreement(margins[c], order):
            order = borda
        for _ in range(n_items**2):
            gains = compute_insertion_gains(margins[c], order)
            source, target = divmod(gains.argmax(), n_items)
            if not gains[source, target] > 1e-9:
                break
            move_item(order, source, target)
        for position in range(n_items):
            best_centers[c, order[position]] = position
        agreements[c] = compute_agreement(margins[c], order)
    return best_centers, agreements


def expand_margins(upper: Array, n_items: int) -> Array:
    """Antisymmetric margins (case, item, item) from their `upper` triangle (..., pair)."""
    margins = np.zeros((upper[..., 0].size, n_items, n_items))
    margins[:, *np.triu_indices(n_items, 1)] = upper.reshape(len(margins), -1)
    return margins - margins.transpose(0, 2, 1)


@kernel
def solve_kemeny_centers(margins: Array) -> Array:
    """The globally optimal centers, by dynamic programming over the subsets of items that come last."""
    n_cases, n_items = margins.shape[:2]
    best_centers = np.empty((n_cases, n_items), np.int64)
    best_sums, heads = np.zeros(1 << n_items), np.zeros(1 << n_items, np.int64)
    for c in range(n_cases):
        for subset in range(1, 1 << n_items):
            best_sums[subset] = -np.inf
            for a in range(n_items):
                if subset >> a & 1:
                    value = best_sums[subset ^ 1 << a]
                    for b in range(n_items):
                        value += margins[c, a, b] * (subset >> b & 1)
                    if value > best_sums[subset]:
                        best_sums[subset], heads[subset] = value, a
        subset = (1 << n_items) - 1
        for position in range(n_items):
            best_centers[c, heads[subset]] = position
            subset ^= 1 << heads[subset]
    return best_centers


def count_wins(positions: Array, weights: Array) -> Array:
    """The sum (case, a, b) of `weights` (case, row) over the rows that rank a before b. NaN `positions` are skipped."""
    if len(weights) < positions.shape[1]:  # the longer axis goes innermost
        return _count_wins_by_case(positions, weights)
    return np.ascontiguousarray(_count_wins_by_row(positions, np.ascontiguousarray(weights.T)).transpose(2, 0, 1))


@kernel
def _count_wins_by_row(positions: Array, weights: Array) -> Array:
    """The wins (a, b, case) under `weights` (row, case)."""
    (n_rows, n_items), n_cases = positions.shape, weights.shape[1]
    out = np.zeros((n_items, n_items, n_cases))
    for i in range(n_rows):
        for a in range(n_items):
            for b in range(n_items):
                if positions[i, a] < positions[i, b]:
                    for c in range(n_cases):
                        out[a, b, c] += weights[i, c]
    return out


@kernel
def _count_wins_by_case(positions: Array, weights: Array) -> Array:
    n_rows, n_items = positions.shape
    out = np.zeros((len(weights), n_items, n_items))
    for c in range(len(weights)):
        for i in range(n_rows):
            weight = weights[c, i]
            if weight > 0:
                for a in range(n_items):
                    position = positions[i, a]
                    for b in range(n_items):
                        out[c, a, b] += weight if position < positions[i, b] else 0.0
    return out
