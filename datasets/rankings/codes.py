"""The conversion of a table of ranks to the codes of `Rankings`, and the validation common to all constructors."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mixzoo.core.errors import DataError
from mixzoo.core.formatting import format_values, to_python_scalar
from mixzoo.core.messages import Advice, Argument, Message
from mixzoo.core.validation import validate_choice
from mixzoo.datasets.rankings.kernels import convert_ranks_to_codes
from mixzoo.datasets.tables.blocks import align_to_rows
from mixzoo.datasets.tables.frames import as_frame, create_cell_error

MAX_ITEMS = 200
Codes = NDArray[np.int16]
Items = tuple[Hashable, ...]

ITEMS_ARGUMENT = Advice("items=", "--items")  # without the equals sign it would read as the noun
_ORDERINGS_HINT = Message(t"If the cells name items, best first, use {Advice('from_orderings', '--orderings')}.")


def validate_item_count(n_items: int) -> None:
    if n_items > MAX_ITEMS:
        raise DataError(f"There are {n_items:,} items; the limit is {MAX_ITEMS}. Keep the items that matter most.")
    if n_items < 2:
        raise DataError(f"A ranking needs at least 2 items, not {n_items}.")


def validate_items(items: Any) -> Items:
    if isinstance(items, set | frozenset | Mapping) or not pd.api.types.is_list_like(items):
        raise DataError(t"{ITEMS_ARGUMENT} must be a list of names, not {type(items).__name__}.", parameter="items")
    items = items if hasattr(items, "__len__") else list(items)
    validate_item_count(len(items))
    names = tuple(to_python_scalar(name) for name in items)
    for index, name in enumerate(names):
        if not pd.api.types.is_hashable(name) or pd.isna(name):
            raise DataError(f"{name!r} cannot name an item. Use text or numbers.", value=name)
        if name in names[:index]:
            raise DataError(f"More than one item is called {name!r}; rename them.", value=name)
    return names


def validate_counts(counts: Any, index: pd.Index) -> NDArray[np.float64] | None:
    if counts is None:
        return None
    column = align_to_rows("counts", counts, index)
    values = _parse_numbers(column)
    if (is_invalid := ~(np.isfinite(values) & (values >= 0))).any():
        raise create_cell_error(column, is_invalid, "is not a count. Give each row a number of 0 or more.")
    return values.copy()


def select_rank_columns(table: Any, items: Any) -> tuple[pd.DataFrame, Items]:
    """A column per item, and the items. `items` selects columns by name, or else names all of them in order."""
    if isinstance(table, list | tuple) and all(map(pd.api.types.is_list_like, table[:1])):
        _reject_ragged_rows(table)
    elif getattr(table, "ndim", None) != 2:
        raise DataError("Ranks must be a table with a row per ranking and a column per item, such as [[2, 3, 1]].")
    frame = as_frame(table)
    names = validate_items(frame.columns if items is None else items)
    can_select = items is not None and not isinstance(frame.columns, pd.RangeIndex)
    if can_select and any(name in frame.columns for name in names):
        if absent := [name for name in names if name not in frame.columns]:
            raise DataError(
                t"{ITEMS_ARGUMENT} names {format_values(absent)}, but the columns are {format_values(frame.columns)}.",
                parameter="items",
                value=absent[0],
            )
        return frame[list(names)], names
    if len(names) != frame.shape[1]:
        raise DataError(
            t"{ITEMS_ARGUMENT} has {len(names)} names for the columns {format_values(frame.columns)}. "
            t"Give one for each.",
            parameter="items",
        )
    return frame, names


def _reject_ragged_rows(rows: Any) -> None:
    for index, row in enumerate(rows):
        if not hasattr(row, "__len__") or isinstance(row, str | set | frozenset):
            raise DataError(f"Row {index}: {row!r} is not a list of ranks.", row=index, value=row)
        if not isinstance(row, Mapping) and len(row) != len(rows[0]):
            raise DataError(
                t"Row {index} has {len(row)} ranks, and row 0 has {len(rows[0])}. "
                t"Give each item a cell, with 0 for no rank. {_ORDERINGS_HINT}",
                row=index,
            )


def _parse_numbers(column: pd.Series) -> NDArray[np.float64]:
    """Floats, with NaN for an empty cell and infinity for a non-numeric one."""
    if column.dtype.kind in "iuf":
        return column.to_numpy(float, na_value=np.nan)
    try:
        indices, values = pd.factorize(column)
    except TypeError:
        return np.array([_parse_number(value) for value in column])
    return np.array([*map(_parse_number, values), np.nan])[indices]


def _parse_number(value: Any) -> float:
    if value is None or value is pd.NA or (isinstance(value, str) and not value.strip()):
        return np.nan
    try:
        return np.inf if isinstance(to_python_scalar(value), bool | complex) else float(value)
    except TypeError, ValueError, OverflowError:
        return np.inf


def encode_ranks(frame: pd.DataFrame, items: Items, ties: str | None) -> Codes:
    conventions = ["min", "average"] if ties is None else [validate_choice("ties", ties, ["min", "average", "dense"])]
    doubled_ranks = np.empty(frame.shape, np.int16)  # doubling makes average ranks integers
    for j, (_, column) in enumerate(frame.items()):
        values = np.nan_to_num(_parse_numbers(column), nan=0, posinf=-1, neginf=-1).clip(-1, len(items) + 1) * 2
        is_invalid = (values != values.round()) | (values > 2 * len(items)) | ((values < 2) & (values != 0))
        if is_invalid.any():
            raise create_cell_error(
                column.rename(items[j]),
                is_invalid,
                t"is not a position from 1 to {len(items)}. For no rank, use "
                t"{Advice('0 or an empty cell', '0, an empty cell or --missing')}. {_ORDERINGS_HINT}",
            )
        doubled_ranks[:, j] = values
    if ties == "dense":
        doubled_ranks = _convert_dense_ranks(doubled_ranks, frame.index)
    results = [convert_ranks_to_codes(doubled_ranks, convention == "average") for convention in conventions]
    valid_codes = [codes for codes, invalid_items in results if (invalid_items < 0).all()]
    if not valid_codes:
        raise _create_rank_error(frame.index, items, doubled_ranks, [invalid for _, invalid in results], ties)
    if len(valid_codes) == 2 and not np.array_equal(valid_codes[0], valid_codes[1]):
        row = (valid_codes[0] != valid_codes[1]).any(axis=1).argmax()
        raise DataError(
            t"Row {_format_row(frame.index, doubled_ranks, row)} has a tie that may be at its lowest position or at "
            t"its average, and no row shows which. Say {Argument('ties', 'min')} or {Argument('ties', 'average')}.",
            row=to_python_scalar(frame.index[row]),
        )
    return valid_codes[0]


def _convert_dense_ranks(doubled_ranks: Codes, index: pd.Index) -> Codes:
    """Doubled dense ranks (1, 1, 2) as doubled minimum ranks (1, 1, 3). Unranked items stay 0."""
    ranks = pd.DataFrame(np.where(doubled_ranks > 0, doubled_ranks, np.nan))
    is_invalid = (2 * ranks.rank(axis=1, method="dense").fillna(0).to_numpy() != doubled_ranks).any(axis=1)
    if is_invalid.any():
        row = is_invalid.argmax()
        raise DataError(
            t"Row {_format_row(index, doubled_ranks, row)} does not hold dense ranks, which are consecutive "
            t"integers from 1, such as 1, 1, 2. Correct the row, or omit {Argument('ties', 'dense')}.",
            row=to_python_scalar(index[row]),
        )
    return np.asarray(2 * ranks.rank(axis=1, method="min").fillna(0), np.int16)


def _format_row(index: pd.Index, doubled_ranks: Codes, row: Any) -> str:
    """The row's label, then its ranks in parentheses."""
    ranks = (value / 2 if value % 2 else value // 2 for value in doubled_ranks[row].tolist())
    return f"{to_python_scalar(index[row])!r} ({format_values(ranks, 15)})"


def _create_rank_error(
    index: pd.Index, items: Items, doubled_ranks: Codes, invalid_items: list[Codes], ties: str | None
) -> DataError:
    """`invalid_items` holds the second result of `convert_ranks_to_codes` under each tie convention tried."""
    is_invalid = np.array(invalid_items) >= 0  # (convention, row)
    invalid_rows = np.flatnonzero(is_invalid.all(axis=0))
    if not invalid_rows.size:
        average_row, minimum_row = is_invalid.argmax(axis=1)
        return DataError(
            f"Row {_format_row(index, doubled_ranks, minimum_row)} gives tied items their lowest position, but row "
            f"{_format_row(index, doubled_ranks, average_row)} gives them their average. "
            "Use one convention throughout.",
            row=to_python_scalar(index[minimum_row]),
        )
    row = invalid_rows[0]
    item = invalid_items[0][row]
    rank = float(doubled_ranks[row, item] / 2)
    examples = {
        None: "1, 1, 3 or 1.5, 1.5, 3",
        "min": t"1, 1, 3 under {Argument('ties', 'min')}",
        "average": "1.5, 1.5, 3",
    }
    advice = t"Correct the row; a tie takes a position for each of its items, as in {examples[ties]}."
    distinct_ranks = np.unique(doubled_ranks[row][doubled_ranks[row] > 0])
    if np.array_equal(distinct_ranks, 2 * np.arange(1, len(distinct_ranks) + 1)):
        advice += t" If these are dense ranks such as 1, 1, 2, read them with {Argument('ties', 'dense')}."
    others = f" (and {invalid_rows.size - 1} more)" if invalid_rows.size > 1 else ""
    return DataError(
        t"Row {_format_row(index, doubled_ranks, row)}{others} is not a ranking: the rank {rank:g} of "
        t"{items[item]!r} is inconsistent with the others. {advice}",
        row=to_python_scalar(index[row]),
        column=items[item],
        value=rank,
    )
