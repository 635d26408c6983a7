"""Rankings as sums of terms whose probabilities `trend_kernels` computes."""

import itertools
import math
from functools import cache
from typing import NamedTuple

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.errors import DataError
from mixzoo.core.messages import Argument
from mixzoo.models.families.ranking.completions import count_completions, count_weak_orders, enumerate_completions
from mixzoo.models.families.ranking.isr.likelihood import MAX_EXACT_ITEMS, DirectLikelihood, get_weak_orders
from mixzoo.models.families.ranking.isr.lookup_table import MAX_TABULATED_ITEMS, compute_keys


class Terms(NamedTuple):
    """Row i is the sum of the terms from ``row_starts[i]`` to ``row_starts[i + 1]``; with none, its probability is 1.

    The arrays of the method that is not used are empty. Tabulated rankings are in lexicographic order of their ranks.
    """

    row_starts: Array
    n_states: int  # of the recursion
    cost: float  # the steps of one evaluation of all rows
    # Weak orders, shaped (term, position):
    orders: Array  # the items
    codes: Array  # their sorted codes
    arrivals: Array  # (term, step): the position of the item presented, or -1
    # Tabulated completions:
    completions: Array  # the index of each term's ranking
    transitions: Array  # [j, ranking]: the ranking once items j and j + 1 exchange their ranks
    parents: Array  # [state, item]: the state before the item arrives last
    factor_indices: Array  # [state, item]: that insertion's concordant comparisons * n_items + its discordant ones


@cache
def _tabulate_recursion(n_items: int) -> tuple[Array, Array, Array, Array]:
    """The sorted keys of the complete rankings, then the last three arrays of `Terms`."""
    parents, factor_indices = np.zeros((2, sum(map(math.factorial, range(1, n_items + 1))), n_items), np.uint16)
    keys, start, ranks = compute_keys(np.zeros((1, 1), int)), 1, np.zeros((1, 1), int)
    for size in range(2, n_items + 1):
        ranks = np.array(list(itertools.permutations(range(size))))
        span = slice(start, start + len(ranks))
        for item in range(size):
            rank, others = ranks[:, [item]], np.delete(ranks, item, axis=1)
            parents[span, item] = start - len(keys) + np.searchsorted(keys, compute_keys(others - (others > rank)))
            discordant = (others[:, item:] < rank).sum(axis=1) + (others[:, :item] == rank + 1).sum(axis=1)
            factor_indices[span, item] = (np.minimum(rank[:, 0] + 1, size - 1) - discordant) * n_items + discordant
        keys, start = compute_keys(ranks), span.stop
    swapped = [ranks[:, np.r_[:j, j + 1, j, j + 2 : n_items]] for j in range(n_items - 1)]
    transitions = np.array([np.searchsorted(keys, compute_keys(array)) for array in swapped], np.uint32)
    return keys, transitions, parents, factor_indices


def create_terms(likelihood: DirectLikelihood) -> Terms:
    """The terms of the rows of `likelihood`, by whichever method takes fewer steps."""
    n_rows, n_items = likelihood.codes.shape
    groups = [group for group in likelihood.groups if group.cost > 0]
    if n_items > MAX_EXACT_ITEMS or not all(group.is_exact for group in groups):
        raise DataError(
            t"{Argument('precision_trend')} needs an exact likelihood, which would take too long on these rankings of"
            t" {n_items} items. Omit it, or rank fewer items.",
            parameter="precision_trend",
        )
    table_cost = math.inf
    if n_items <= MAX_TABULATED_ITEMS and not any(group.has_presentation for group in groups):
        table_cost = math.factorial(n_items + 1) + sum(len(g.rows) * count_completions(g.shape) for g in groups)
    # `likelihood.cost` discounts complete rankings by 4 for an unrolled kernel, which has no version with a trend.
    direct_cost = likelihood.cost + 3 * sum(
        len(g.rows) * g.cost for g in groups if len(count_weak_orders(g.shape)[1]) == n_items and not g.has_presentation
    )
    is_tabulated = table_cost <= direct_cost
    term_counts, n_states = np.zeros(n_rows, np.int64), 1
    for group in groups:
        count, sizes = count_weak_orders(group.shape)
        term_counts[group.rows] = count_completions(group.shape) if is_tabulated else count
        n_states = max(n_states, (n_items + 1 if group.has_presentation else 2**n_items) * math.prod(sizes[1:]))
    row_starts = np.r_[0, term_counts.cumsum()]
    orders, codes, arrivals = np.full((3, 0 if is_tabulated else row_starts[-1], n_items), -1, np.int8)
    completions = np.zeros(row_starts[-1] if is_tabulated else 0, np.uint32)
    tables = [np.zeros((0, 0), dtype) for dtype in (np.uint32, np.uint16, np.uint16)]
    if is_tabulated:
        keys, *tables = _tabulate_recursion(n_items)
    for group in groups:
        indices = row_starts[group.rows, np.newaxis] + np.arange(term_counts[group.rows[0]])
        entries = likelihood.entries[group.rows]
        if is_tabulated:
            ranks = enumerate_completions(group.shape)[:, np.argsort(entries)].reshape(-1, n_items) - 1
            completions[indices.T.ravel()] = np.searchsorted(keys, compute_keys(ranks))
            continue
        entry_orders, codes[indices] = get_weak_orders(group.shape)
        orders[indices] = entries[:, entry_orders]
        if group.has_presentation:
            steps = np.take_along_axis(likelihood.presentation[group.rows, np.newaxis], orders[indices], axis=2)
            arrivals[indices] = np.argsort(steps)
    n_states, cost = (len(tables[1]), table_cost) if is_tabulated else (n_states, direct_cost)
    return Terms(row_starts, n_states, float(cost), orders, codes, arrivals, completions, *tables)
