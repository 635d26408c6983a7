"""Values so far from the rest of their column that they would dominate its mean and standard deviation.

This test only scales the data and initializes runs. The fitted model decides which rows are outliers.
"""

from typing import Any

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.errors import DataError
from mixzoo.core.messages import Advice
from mixzoo.datasets.tables.frames import as_frame, create_cell_error
from mixzoo.datasets.tables.numbers import Support, as_numbers

FENCE_WIDTH = 6  # interquartile ranges beyond a quartile: about 9 standard deviations of a normal distribution
MIN_QUARTILE_ROWS, MAX_QUARTILE_ROWS = 12, 20_000
ROBUST_MODELS = Advice("StudentT() or noise=True", "--model student-t or --noise")


def clip_to_fences(values: Array) -> Array:
    """`values` (row, column) clipped to Tukey's fences. NaN stays NaN.

    The quartiles are those of each column's distinct values, so ties cannot make their range 0.
    """
    lower, upper = np.full(values.shape[1], -np.inf), np.full(values.shape[1], np.inf)
    for index, column in enumerate(values[:: 1 + len(values) // MAX_QUARTILE_ROWS].T):
        distinct = np.unique(observed := column[~np.isnan(column)])
        if (rank := len(distinct) // 4) and len(observed) >= MIN_QUARTILE_ROWS:
            first, third = distinct[rank], distinct[-1 - rank]
            lower[index], upper[index] = first - FENCE_WIDTH * (third - first), third + FENCE_WIDTH * (third - first)
    return np.asarray(np.clip(values, lower, upper))


def exclude_gross_outliers(data: Any, weights: Array, family_name: str) -> Array:
    """`weights` with 0 for each row of the numeric table `data` that has a value beyond the fences.

    They are returned unchanged if that would exclude most rows, or all the variation in a column.
    """
    indices = np.flatnonzero(weights > 0)
    values = as_numbers(as_frame(data), Support(), family_name)[indices]
    is_outlier = (abs(values - clip_to_fences(values)) > 0).any(axis=1)
    if not 0 < is_outlier.sum() < len(values) / 2:
        return weights
    if (_find_varying_columns(values[~is_outlier]) != _find_varying_columns(values)).any():
        return weights
    weights = weights.copy()
    weights[indices[is_outlier]] = 0
    return weights


def create_outlier_error(data: Any, weights: Array, consequence: str) -> DataError:
    """An error that names the value of the numeric table `data` that is farthest beyond its column's fences."""
    frame = as_frame(data)[weights > 0]
    values = as_numbers(frame, Support(), "")
    clipped = clip_to_fences(values)
    ranges = np.fmax.reduce(clipped) - np.fmin.reduce(clipped)
    excess = np.nan_to_num(abs(values - clipped) / (ranges + 1e-300))
    row, column = np.unravel_index(excess.argmax(), excess.shape)
    return create_cell_error(
        frame.iloc[:, int(column)],
        np.arange(len(frame)) == row,
        t"is so far from the other values that {consequence}. Correct it, or allow for outliers with {ROBUST_MODELS}.",
    )


def _find_varying_columns(values: Array) -> Array:
    return np.asarray(np.fmax.reduce(values) > np.fmin.reduce(values))
