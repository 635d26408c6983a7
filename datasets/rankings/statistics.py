"""Descriptive statistics of coded rankings.

The statistic of a partial ranking is the mean over its completions, the complete rankings consistent with it.
"""

from collections.abc import Callable, Iterator

import numpy as np
import scipy  # its submodules load on first use, which keeps the command line's startup fast
from numpy.typing import NDArray

from mixzoo.core.errors import DataError
from mixzoo.datasets.rankings.codes import Codes

Floats = NDArray[np.float64]
MAX_DISTANCES = 10**8
_MAX_BLOCK_CELLS = 2**20


def _split_rows(codes: Codes) -> Iterator[slice]:
    size = max(1, _MAX_BLOCK_CELLS // codes.shape[1] ** 2)
    return (slice(start, start + size) for start in range(0, len(codes), size))


def _compute_precedence(codes: Codes) -> Floats:
    """The proportion of each row's completions that put one item before another: (row, item, item), diagonal 1/2."""
    first, second = codes[:, :, None], codes[:, None, :]
    precedence = 0.5 + 0.5 * np.sign(second - first)
    is_partial = (codes <= 0).any(axis=1)
    if not is_partial.any():
        return precedence
    codes = codes[is_partial]
    is_ranked = codes > 0
    ranked_count = is_ranked.sum(axis=1, keepdims=True)
    preceding_counts = (is_ranked[:, None, :] & (codes[:, None, :] < codes[:, :, None])).sum(axis=2)
    average_ranks = codes + ((codes[:, None, :] == codes[:, :, None]).sum(axis=2) - 1) / 2
    # The probability that an item without a position precedes each ranked item. An unobserved item (-1) is uniform
    # on the intervals between ranked items, and an unranked item (0) on the unoccupied positions.
    preceded = np.where(
        (codes < 0).any(axis=1, keepdims=True),
        average_ranks / (ranked_count + 1),
        (codes - 1 - preceding_counts) / (codes.shape[1] - ranked_count),
    )
    preceded = np.where(is_ranked, preceded, 0.5)
    partial_precedence = np.where(is_ranked[:, :, None], 1 - preceded[:, :, None], preceded[:, None, :])
    precedence[is_partial] = np.where(
        is_ranked[:, :, None] & is_ranked[:, None, :], precedence[is_partial], partial_precedence
    )
    return precedence


def _compute_mean_positions(codes: Codes) -> Floats:
    return _compute_precedence(codes).sum(axis=1) + 0.5


def _compute_pair_features(codes: Codes) -> Floats:
    first, second = np.triu_indices(codes.shape[1], 1)
    return _compute_precedence(codes)[:, first, second]


def _divide_or_nan(totals: Floats, weights: Floats) -> Floats:
    return np.divide(totals, weights, out=np.full_like(totals, np.nan), where=weights > 0)


def compute_mean_ranks(codes: Codes, counts: Floats) -> Floats:
    totals, weights = np.zeros((2, codes.shape[1]))
    for rows in _split_rows(codes):
        observed_counts = (codes[rows] >= 0) * counts[rows, None]
        totals += (observed_counts * _compute_mean_positions(codes[rows])).sum(axis=0)
        weights += observed_counts.sum(axis=0)
    return _divide_or_nan(totals, weights)


def compute_pairwise_proportions(codes: Codes, counts: Floats) -> Floats:
    totals, weights = np.zeros((2, codes.shape[1], codes.shape[1]))
    for rows in _split_rows(codes):
        is_observed = codes[rows] >= 0
        is_pair_observed = is_observed[:, :, None] & is_observed[:, None, :]
        totals += np.tensordot(counts[rows], _compute_precedence(codes[rows]) * is_pair_observed, 1)
        weights += (is_observed.T * counts[rows]) @ is_observed
    np.fill_diagonal(weights, 0)
    return _divide_or_nan(totals, weights)


def _compute_distances(left: Codes, right: Codes, compute_features: Callable[[Codes], Floats], metric: str) -> Floats:
    if len(left) * len(right) > MAX_DISTANCES:
        raise DataError(
            f"{len(left):,} by {len(right):,} distances are too many; the limit is {MAX_DISTANCES:,}. "
            "Take fewer rows, or measure them against one ordering."
        )
    result = np.empty((len(left), len(right)))
    for columns in _split_rows(right):
        targets = compute_features(right[columns])
        for rows in _split_rows(left):
            result[rows, columns] = scipy.spatial.distance.cdist(compute_features(left[rows]), targets, metric)
    result[(left < 0).all(axis=1)] = np.nan
    result[:, (right < 0).all(axis=1)] = np.nan
    return result


def compute_kendall_distances(left: Codes, right: Codes) -> Floats:
    return _compute_distances(left, right, _compute_pair_features, "cityblock")


def compute_spearman_distances(left: Codes, right: Codes) -> Floats:
    return _compute_distances(left, right, _compute_mean_positions, "sqeuclidean")
