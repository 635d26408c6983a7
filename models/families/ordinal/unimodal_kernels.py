"""The maximum-likelihood unimodal distribution, by isotonic regression of every prefix and suffix (Stout 2008)."""

import math

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.jit import inline, kernel


@inline
def _pool_adjacent_violators(
    proportions: Array, first: int, step: int, m: int, loglik: Array, total: Array, start: Array
) -> None:
    """Pool adjacent violators along m cells, from `first` by `step`.

    The increasing fit to the first n cells has log-likelihood `loglik[n]`. Its last block begins at `start[n]` and has
    probability `total[n]`.
    """
    loglik[0] = 0.0
    for n in range(1, m + 1):
        mass, begin = proportions[first + step * (n - 1)], n - 1
        while begin > 0 and total[begin] * (n - begin) > mass * (begin - start[begin]):
            mass, begin = mass + total[begin], start[begin]
        total[n], start[n] = mass, begin
        loglik[n] = loglik[begin] + (mass * math.log(mass / (n - begin) + 1e-300))


@inline
def _write_fit(proportions: Array, first: int, step: int, n: int, total: Array, start: Array) -> None:
    """Overwrite the first `n` cells with their fit from `_pool_adjacent_violators`."""
    while n > 0:
        for x in range(start[n], n):
            proportions[first + step * x] = total[n] / (n - start[n])
        n = start[n]


@kernel
def fit_unimodal(proportions: Array, n_levels: Array) -> None:
    """Replace each column's observed `proportions` (case, cell) by their unimodal fit, in place."""
    size = n_levels.max() + 1
    prefix_loglik, suffix_loglik = np.empty(size), np.empty(size)
    prefix_total, suffix_total = np.empty(size), np.empty(size)
    prefix_start, suffix_start = np.empty(size, np.int64), np.empty(size, np.int64)
    for cells in proportions:
        first = 0
        for m in n_levels:
            last = first + m - 1
            _pool_adjacent_violators(cells, first, 1, m, prefix_loglik, prefix_total, prefix_start)
            _pool_adjacent_violators(cells, last, -1, m, suffix_loglik, suffix_total, suffix_start)
            # An increasing prefix followed by a decreasing suffix is unimodal, so the splits cover every mode.
            split = 0
            for n in range(1, m):
                if prefix_loglik[n] + suffix_loglik[m - n] > prefix_loglik[split] + suffix_loglik[m - split]:
                    split = n
            _write_fit(cells, first, 1, split, prefix_total, prefix_start)
            _write_fit(cells, last, -1, m - split, suffix_total, suffix_start)
            first += m
