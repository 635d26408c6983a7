"""The conversion between orderings, which list items best first, and the codes of `Rankings`."""

from collections.abc import Hashable, Mapping
from itertools import chain
from string.templatelib import Template
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mixzoo.core.errors import DataError, prefix_data_errors
from mixzoo.core.formatting import format_values, to_python_scalar
from mixzoo.core.messages import Advice, Argument, Message
from mixzoo.core.validation import validate_choice
from mixzoo.datasets.rankings.ballots import CLEANING_HINT, clean_grid, reject_unknown_marks
from mixzoo.datasets.rankings.codes import ITEMS_ARGUMENT, MAX_ITEMS, Codes, Items, validate_items
from mixzoo.datasets.rankings.kernels import convert_ranks_to_codes
from mixzoo.datasets.tables.blocks import get_row_labels, match_row_labels

OMITTED_HINT = Message(
    t"Say what that means with {Advice('omitted=', '--omitted')}: "
    t'"last" if omitted items are worse than the listed ones, "unknown" if they could be anywhere.'
)
_ROW_TYPES = (list, tuple, np.ndarray, range, pd.Series, pd.Index)
_TIE_TYPES = (list, tuple, set, frozenset, np.ndarray)


class _OrderingGrid(NamedTuple):
    """Orderings with one cell for each position."""

    cells: NDArray[np.integer]  # (row, position): an index into `values`, or -1 for an empty position
    values: list[Hashable]
    tie_starts: NDArray[np.integer] | None  # (row, position): the first position, from 1, of the cell's tie
    index: pd.Index


def _create_row_error(index: pd.Index, row: Any, problem: str | Template, **fields: Any) -> DataError:
    """An error for the row at position `row`. `problem` directly follows its label."""
    label = to_python_scalar(index[row])
    return DataError(t"Row {label!r}{problem}", row=label, **fields)


def _is_missing(value: Any) -> bool:
    return not value.strip() if isinstance(value, str) else pd.api.types.is_scalar(value) and bool(pd.isna(value))


def _normalize_item(value: Any) -> Hashable:
    # A missing value turns a column of integers into floats.
    value = to_python_scalar(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _flatten_rows(lists: Any) -> tuple[NDArray[Any], NDArray[np.intp], pd.Index]:
    """Every entry in row-major order, the number of entries in each row, and the row labels."""
    index = get_row_labels(lists)
    if isinstance(lists, np.ma.MaskedArray):
        lists = np.where(np.ma.getmaskarray(lists), np.array(None), lists.data.astype(object))
    if isinstance(lists, pd.DataFrame | np.ndarray) and lists.ndim == 2:
        array = np.asarray(lists)
        return array.ravel(), np.full(len(array), array.shape[1]), pd.RangeIndex(len(array)) if index is None else index
    if isinstance(lists, Mapping | set | frozenset) or not pd.api.types.is_list_like(lists):
        raise DataError(f"Orderings must be a list of lists, an array or a DataFrame, not {type(lists).__name__}.")
    rows = list(lists)
    index = pd.RangeIndex(len(rows)) if index is None else index
    if not set(map(type, rows)) <= {list, tuple}:
        for i, row in enumerate(rows):
            if _is_missing(row):
                rows[i] = ()
            elif not isinstance(row, _ROW_TYPES) or not pd.api.types.is_list_like(row):
                advice = "Give a list for each row, best first, as in [['b', 'c', 'a']]."
                raise _create_row_error(index, i, f": {row!r} is not a list of items. {advice}", value=row)
    lengths = np.fromiter(map(len, rows), np.intp, len(rows))
    return np.fromiter(chain.from_iterable(rows), object, lengths.sum()), lengths, index


def _expand_ties(entries: NDArray[Any], lengths: NDArray[np.intp], index: pd.Index) -> tuple[Any, Any, Any]:
    """The entries with each tie replaced by its items, the new row lengths, and each entry's tie start."""
    expanded, tie_starts, widths = [], [], []
    for row, (end, length) in enumerate(zip(np.cumsum(lengths).tolist(), lengths.tolist(), strict=True)):
        width = 0
        for entry in entries[end - length : end]:
            is_tie = isinstance(entry, _TIE_TYPES) and pd.api.types.is_list_like(entry)
            members = list(entry) if is_tie else [entry]
            if (is_tie or not isinstance(entry, str | int)) and not all(
                pd.api.types.is_hashable(name)
                and not isinstance(name, _TIE_TYPES)
                and not (is_tie and _is_missing(name))
                for name in members
            ):
                problem = f": {entry!r} is neither an item nor a flat list of tied items."
                raise _create_row_error(index, row, problem, value=entry)
            expanded += members
            tie_starts += [width + 1] * len(members)
            width += len(members)
        widths.append(width)
    return np.fromiter(expanded, object, len(expanded)), np.array(widths, np.intp), np.array(tie_starts, np.int32)


def _build_grid(lists: Any) -> _OrderingGrid:
    entries, lengths, index = _flatten_rows(lists)
    tie_starts = None
    try:
        value_indices, values = pd.factorize(entries)
        has_ties = values.dtype == object and any(isinstance(value, _TIE_TYPES) for value in values)
    except TypeError:  # lists and sets are not hashable
        has_ties = True
    if has_ties:
        entries, lengths, tie_starts = _expand_ties(entries, lengths, index)
        value_indices, values = pd.factorize(entries)
    if (width := lengths.max(initial=0)) > MAX_ITEMS:
        raise _create_row_error(index, lengths.argmax(), f" lists {width:,} items; the limit is {MAX_ITEMS}.")
    if len(values) > 2 * MAX_ITEMS:
        raise DataError(
            f"The orderings name {len(values):,} different items, such as {format_values(values[-3:])}; the limit is "
            f"{MAX_ITEMS}. Leave out any column that holds no item, such as row labels."
        )
    is_missing = np.array([_is_missing(value) for value in values], bool)
    renumbered = np.append(np.where(is_missing, -1, np.cumsum(~is_missing) - 1), -1).astype(np.int16)
    is_filled = np.arange(width) < lengths[:, None]
    cells = np.full(is_filled.shape, -1, np.int16)
    cells[is_filled] = renumbered[value_indices]
    if tie_starts is not None:
        flat_starts, tie_starts = tie_starts, np.zeros(is_filled.shape, np.int16)
        tie_starts[is_filled] = flat_starts
    return _OrderingGrid(cells, [_normalize_item(value) for value in values[~is_missing]], tie_starts, index)


def _compute_ranks(grid: _OrderingGrid, items: Items, hint: str = "") -> tuple[Codes, NDArray[np.intp]]:
    """Each item's position (row, item), 0 where it is not listed, and each row's last filled position."""
    item_indices = {name: j for j, name in enumerate(items)}
    n_rows, width = grid.cells.shape
    for cell, value in enumerate(grid.values):
        if value not in item_indices:
            raise _create_row_error(
                grid.index,
                (grid.cells == cell).any(axis=1).argmax(),
                t": {value!r} is not one of the items {format_values(items, 12)}. "
                t"Correct it, or add it to {ITEMS_ARGUMENT}.",
                value=value,
            )
    # Empty positions are written to an extra last column, which avoids masking them.
    columns = np.array([*(item_indices[value] for value in grid.values), len(items)], np.int16)[grid.cells]
    ranks = np.zeros((n_rows, len(items) + 1), np.int16)
    cell_positions = np.arange(1, width + 1, dtype=np.int16)
    np.put_along_axis(ranks, columns, cell_positions if grid.tie_starts is None else grid.tie_starts, axis=1)
    ranks, is_filled = np.ascontiguousarray(ranks[:, :-1]), grid.cells >= 0
    if (has_repeat := np.count_nonzero(ranks, axis=1) < np.count_nonzero(is_filled, axis=1)).any():
        row = has_repeat.argmax()
        name = items[np.bincount(columns[row][is_filled[row]]).argmax()]
        raise _create_row_error(
            grid.index,
            row,
            t" lists {name!r} more than once. List each item once, and leave a position without an item empty. "
            t"If the cells are the positions of the columns' items, use {Advice('from_ranks', '--ranks')}.{hint}",
            value=name,
        )
    last_positions = (cell_positions * is_filled).max(axis=1, initial=0).astype(np.intp)
    if (is_too_long := last_positions > len(items)).any():
        row = is_too_long.argmax()
        raise _create_row_error(
            grid.index,
            row,
            t" fills position {last_positions[row]}, but there are only {len(items)} items. "
            t"Remove an empty position, or name all the items with {ITEMS_ARGUMENT}.{hint}",
        )
    return ranks, last_positions


def _infer_items(values: list[Any]) -> Items:
    """`values` sorted, so that the items do not depend on the order of the rows."""
    try:
        return validate_items(sorted(values))
    except TypeError:
        return validate_items(sorted(values, key=repr))


def check_ballot_marks(lists: Any) -> None:
    """Reject a value that seems to mark skipped positions, before the items are inferred from the values."""
    grid = _build_grid(lists)
    reject_unknown_marks(grid.cells, grid.values)


def encode_orderings(
    lists: Any, items: Any, omitted: str | None, clean_ballots: bool = False
) -> tuple[Codes, Items, pd.Index]:
    if omitted is not None:
        validate_choice("omitted", omitted, ["last", "unknown"])
    names = None if items is None else validate_items(items)
    grid = _build_grid(lists)
    if clean_ballots:
        grid = _OrderingGrid(*clean_grid(grid.cells, grid.values, grid.tie_starts, grid.index, names), grid.index)
    names = names or _infer_items(grid.values)
    ranks, last_positions = _compute_ranks(grid, names, Message(" ", CLEANING_HINT))
    is_partial = (last_positions > 0) & (last_positions < len(names))
    if omitted is None and is_partial.any():
        row = is_partial.argmax()
        absent = format_values(names[j] for j in np.flatnonzero(ranks[row] == 0))
        raise _create_row_error(grid.index, row, t" omits {absent}. {OMITTED_HINT}", parameter="omitted")
    codes = convert_ranks_to_codes(2 * ranks, False)[0]
    if omitted == "unknown":
        if (has_empty_position := is_partial & (np.count_nonzero(ranks, axis=1) < last_positions)).any():
            raise _create_row_error(
                grid.index,
                has_empty_position.argmax(),
                t" has an empty position before its last item, but {Argument('omitted', 'unknown')} keeps only the "
                t"order of the listed items. Remove the empty position, or use {Argument('omitted', 'last')}. "
                t"{CLEANING_HINT}",
            )
        codes[is_partial[:, None] & (ranks == 0)] = -1
    return codes, names, grid.index


def encode_presentation(presentation: Any, items: Items, index: pd.Index) -> Codes | None:
    """The step at which each item was presented (row, item), from one ordering or one for each row."""
    if presentation is None:
        return None
    if not isinstance(presentation, (*_ROW_TYPES, pd.DataFrame)) or not pd.api.types.is_list_like(presentation):
        raise DataError(
            t"{Argument('presentation')} must list the items in the order they were shown, not {presentation!r}.",
            value=presentation,
        )
    is_common = not isinstance(presentation, pd.DataFrame) and not (
        any(map(pd.api.types.is_list_like, presentation)) or all(map(_is_missing, presentation))
    )
    with prefix_data_errors(Message(t"In {Argument('presentation')}")):
        grid = _build_grid([presentation] if is_common else presentation)
        if not is_common and len(grid.index) != len(index):
            raise DataError(
                f"There are {len(grid.index)} orders for {len(index)} rows. Give one, or one for each.",
                parameter="presentation",
            )
        has_labels = not is_common and get_row_labels(presentation) is not None
        if not (is_common or has_labels):
            grid = grid._replace(index=index)
        steps, last_positions = _compute_ranks(grid, items)
        is_permutation = (np.sort(steps, axis=1) == np.arange(1, len(items) + 1)).all(axis=1)
        if (is_invalid := (last_positions > 0) & ~is_permutation).any():
            raise _create_row_error(
                grid.index,
                is_invalid.argmax(),
                f" must list each of {format_values(items, 12)} once, without ties. "
                "Give None for a row whose order is unknown.",
                parameter="presentation",
            )
    if has_labels and not grid.index.equals(index):
        steps = steps[match_row_labels("presentation", grid.index, index)]
    return np.repeat(steps - 1, len(index), axis=0) if is_common else steps - 1


def decode_ordering(codes: list[int], items: Items) -> list[Any]:
    """One row best first: a tuple for a tie, None for a position whose item is unknown."""
    groups: dict[int, list[Hashable]] = {}
    for code, name in zip(codes, items, strict=True):
        if code > 0:
            groups.setdefault(code, []).append(name)
    ordering: list[Any] = []
    position = 1
    for start, names in sorted(groups.items()):
        ordering += [None] * (start - position)
        ordering.append(names[0] if len(names) == 1 else tuple(names))
        position = start + len(names)
    return ordering
