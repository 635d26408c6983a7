"""Cleaning of ranked ballots: the first mention of an item is kept, and skipped positions are removed."""

import warnings
from collections.abc import Collection, Hashable, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mixzoo.core.errors import DataError, DataWarning
from mixzoo.core.formatting import to_python_scalar
from mixzoo.core.messages import Advice, Argument, Message
from mixzoo.datasets.rankings.codes import ITEMS_ARGUMENT
from mixzoo.datasets.tables.spelling import normalize_text

# What cast vote records hold in a position without a candidate.
SKIP_MARKS = ("undervote", "skipped")
CLEANING_HINT = Message(
    t"For ballots, use {Argument('clean_ballots', True)}: it keeps the first mention of an item "
    t"and removes skipped positions."
)
_MIN_BALLOT_COUNT = 10  # with fewer, a candidate could be repeated on most ballots at random

Grid = NDArray[np.integer]


def _find_repeats(cells: Grid, value_count: int) -> NDArray[np.bool_]:
    """Which cells, indices of values or -1, repeat an earlier cell of their row."""
    rows = np.arange(len(cells))
    is_listed, is_repeat = np.zeros((len(cells), value_count + 1), bool), np.zeros(cells.shape, bool)
    for position, column in enumerate(cells.T):
        is_repeat[:, position] = is_listed[rows, column] & (column >= 0)
        is_listed[rows, column] = True
    return is_repeat


def reject_unknown_marks(cells: Grid, values: Sequence[Hashable]) -> None:
    """Reject a value that is probably not a candidate, since cleaning would keep its first mention."""
    is_repeat = _find_repeats(cells, len(values))
    for index, value in enumerate(values):
        is_value = cells == index
        ballot_count, repeat_count = is_value.any(axis=1).sum(), (is_value & is_repeat).any(axis=1).sum()
        is_filler = ballot_count >= _MIN_BALLOT_COUNT and 2 * repeat_count > ballot_count
        if normalize_text(value) == "overvote" or (is_filler and normalize_text(value) not in SKIP_MARKS):
            raise DataError(
                t"{value!r}, on {ballot_count} of the ballots, looks like a mark for a position without a valid vote. "
                t"To skip such positions, {Advice('replace it with a missing value', 'declare it with --missing')}; "
                t"if it is a candidate, list all the candidates with {ITEMS_ARGUMENT}.",
                value=value,
            )


def clean_grid(
    cells: Grid, values: list[Hashable], tie_starts: Grid | None, index: pd.Index, items: Collection[Hashable] | None
) -> tuple[Grid, list[Hashable], Grid | None]:
    """The cleaned cells, their values and their ties' start positions. Warns with the number of changed ballots."""
    if items is None:
        reject_unknown_marks(cells, values)
    is_item = np.array([normalize_text(value) not in SKIP_MARKS or value in (items or ()) for value in values], bool)
    values = [value for value, flag in zip(values, is_item, strict=True) if flag]
    cells = np.append(np.where(is_item, np.cumsum(is_item) - 1, -1), -1).astype(np.int16)[cells]
    is_repeat = _find_repeats(cells, len(values))
    is_kept = (cells >= 0) & ~is_repeat
    has_repeat = is_repeat.any(axis=1)
    has_skip = (is_kept & np.logical_or.accumulate(cells < 0, axis=1)).any(axis=1)
    if (is_changed := has_repeat | has_skip).any():
        label = to_python_scalar(index[is_changed.argmax()])
        message = (
            t"Cleaned {is_changed.sum():,} of {len(cells):,} ballots, first row {label!r}: "
            t"{has_repeat.sum():,} with a repeated item and {has_skip.sum():,} with a skipped position."
        )
        warnings.warn(DataWarning(message, row=label), stacklevel=4)
    order = np.argsort(~is_kept, axis=1, kind="stable")
    if tie_starts is not None:
        preceding_counts = np.cumsum(is_kept, axis=1) - is_kept
        tie_starts = np.take_along_axis(preceding_counts, tie_starts - 1, axis=1) + 1
        tie_starts = np.take_along_axis(tie_starts, order, axis=1)
    return np.take_along_axis(np.where(is_kept, cells, -1), order, axis=1), values, tie_starts
