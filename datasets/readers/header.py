"""Locates the header of a text file or worksheet, and names its columns."""

import warnings
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mixzoo.core.errors import DataError, DataWarning
from mixzoo.core.formatting import format_values
from mixzoo.core.messages import Advice, Argument, Message
from mixzoo.datasets.readers.column import Column
from mixzoo.datasets.readers.table import Table
from mixzoo.datasets.readers.text import format_excerpt
from mixzoo.datasets.tables.spelling import find_missing, is_number

SAMPLE_SIZE = 200  # records from which the layout is inferred
HEADER_HINT = Message(t"give the header's line number as {Argument('header_line')}")
NO_HEADER_HINT = Advice("header_rows=0", "--no-header")
_NO_DATA = "the file has no rows of data. It needs a line of column names, then the rows."


class Record(NamedTuple):
    """A row that is not blank. Lines count from 1, and a quoted cell may span several."""

    first_line: int
    last_line: int
    cells: list[str]

    @property
    def filled_width(self) -> int:
        """The position of the last filled cell. Spreadsheets pad titles with empty cells."""
        return max(position for position, cell in enumerate(self.cells, 1) if cell.strip())


@dataclass(frozen=True)
class Header:
    line: int
    data_line: int  # the line of the first row of data
    names: list[str]
    row_count: int
    title: str | None  # the first skipped line above the header
    is_confirmed: bool  # whether the user stated where the header is


def find_header(records: Sequence[Record], header_line: int | None, header_rows: int | None) -> Header:
    """The header among the leading `records`, which start at `header_line` if that is given."""
    if not records:
        raise DataError(_NO_DATA if header_line is None else f"line {header_line} holds no header.")
    if header_rows == 0:
        width = Counter(len(record.cells) for record in records).most_common(1)[0][0]
        return Header(records[0].first_line, records[0].first_line, [""] * width, 0, None, True)
    row_count = header_rows or 1
    start = 0 if header_line else _find_header_start(records, header_rows)
    if len(records) <= start + row_count:
        raise DataError(_NO_DATA)
    rows = [
        [" ".join(cell.split()) for cell in record.cells[: record.filled_width]]
        for record in records[start:][:row_count]
    ]
    title = " ".join(filter(None, map(str.strip, records[0].cells))) if start else None
    data_line = records[start + row_count].first_line
    is_confirmed = header_line is not None or header_rows is not None
    return Header(records[start].first_line, data_line, _merge_header_rows(rows), row_count, title, is_confirmed)


def _find_header_start(records: Sequence[Record], header_rows: int | None) -> int:
    """The index of the first record that is about as wide as the table, or of the group names directly above it."""
    counts = Counter(record.filled_width for record in records)
    usual_width = max(counts, key=lambda width: (counts[width], width))
    # A header that lacks one name is reported as such, rather than skipped as a title.
    min_width = usual_width if usual_width <= 2 else usual_width - 1
    start = next(index for index, record in enumerate(records) if record.filled_width >= min_width)
    for _ in range(1 if header_rows is None else header_rows - 1):
        upper, lower = records[start - 1], records[start]
        if start == 0 or upper.last_line + 1 != lower.first_line or upper.filled_width == 1:
            break
        if header_rows is not None:
            start -= 1
            continue
        names = [cell.strip() for cell in lower.cells[: lower.filled_width]]
        supplies_name = any(above.strip() and not name for above, name in zip(upper.cells, names, strict=False))
        if supplies_name or len(set(names) - {""}) < sum(map(bool, names)):
            raise DataError(
                t"lines {upper.first_line} and {lower.first_line} look like two header rows. Read them with "
                t"{Argument('header_rows', 2)}; if line {upper.first_line} is a title, {HEADER_HINT}.",
                row=upper.first_line,
            )
    return start


def _merge_header_rows(rows: list[list[str]]) -> list[str]:
    """One name per column: the top row's, or the next row's where the top name spans several columns."""
    names = rows[0]
    for row in rows[1:]:
        pairs = list(zip_longest(names, row, fillvalue=""))
        groups: list[str] = []
        for upper, lower in pairs:
            groups.append(upper or (groups[-1] if groups and lower else ""))
        group_sizes = Counter(groups)
        names = [
            lower if lower and (not group or group_sizes[group] > 1) else upper
            for group, (upper, lower) in zip(groups, pairs, strict=True)
        ]
        name_counts = Counter(names)
        qualified = {group for group, name in zip(groups, names, strict=True) if name and name_counts[name] > 1}
        names = [
            f"{group}.{name}" if group and group in qualified and name != group else name
            for group, name in zip(groups, names, strict=True)
        ]
    return names


def create_width_error(header: Header, line: int, cells: Sequence[str], separator: str) -> DataError:
    """The error for a row whose cells do not match the header's names."""
    remedy = (
        "Add a separator for each empty cell, or delete the line if it is a note"
        if len(cells) < len(header.names)
        else "Name every column, and put double quotes around cells that hold the separator"
    )
    problem = f"line {line} has {len(cells)} cell{'s' * (len(cells) != 1)}"
    row = format_excerpt(separator.join(cells))
    if header.row_count == 0:
        return DataError(
            f"{problem}, but most lines have {len(header.names)}: {row}. Correct or delete the line.", row=line
        )
    return DataError(
        t"{problem}, but the header on line {header.line} names {len(header.names)}: {row}. {remedy}. If that is not "
        t"the header, {HEADER_HINT}; if the header has several rows, give their number as {Argument('header_rows')}.",
        row=line,
    )


def build_table(
    path: Path,
    separator: str | None,
    header: Header,
    columns: Sequence[Column],
    lines: NDArray[np.integer],
    hidden_indices: Collection[int] = (),
    numeric_names: frozenset[str] = frozenset(),
) -> Table:
    """Name the `columns`, which hold the rows on `lines`, and drop the empty unnamed ones."""
    data, hidden = {}, []
    column_errors: dict[str, Message] = {}
    visible_counts = Counter(name for index, name in enumerate(header.names) if index not in hidden_indices)
    all_counts = Counter(header.names)
    names_by_key = {}
    for index, (column, name) in enumerate(zip_longest(columns, header.names[: len(columns)])):
        if not name and column.is_empty.all():
            continue
        if index in hidden_indices:
            if not name or all_counts[name] > 1:  # it cannot be selected by name
                continue
            hidden.append(name)
        if name is None:
            row = int(column.is_empty[column.codes].argmin())
            cells = [other.get_text(row) for other in columns]
            raise create_width_error(header, int(lines[row]), cells, separator or ",")
        # R and pandas leave the column of row labels unnamed.
        key = name or f"column{index + 1}"
        if (name and visible_counts[name] > 1) or (not name and key in all_counts):
            message = Message(
                t"line {header.line} names two columns {format_excerpt(key)}. Rename one of them, or select others "
                t"with {Argument('columns')}; if that line is data, use {NO_HEADER_HINT}."
            )
            if name:
                column_errors[name] = message
            key = f"{key} (column {index + 1})"
            column_errors[key] = message
        data[key], names_by_key[key] = column, name
    index = pd.Index(lines, dtype=np.int64, name="line")
    table = Table(path, separator, data, index, index, frozenset(hidden), numeric_names, column_errors)
    if not header.is_confirmed:
        _check_header(table, header, names_by_key)
    if header.title:
        title = format_excerpt(header.title)
        warnings.warn(
            DataWarning(t"{path}: the header is on line {header.line}; skipped {title} above it."), stacklevel=4
        )
    if hidden:
        warning = DataWarning(t"{path}: hidden columns are left out unless you name them ({format_values(hidden)}).")
        warnings.warn(warning, stacklevel=4)
    return table


def _check_header(table: Table, header: Header, names_by_key: dict[str, str]) -> None:
    """Reject a header that may be a row of data, or that is repeated among the rows."""
    subject = f"line {header.line}, {format_excerpt((table.separator or ',').join(header.names))},"
    is_numeric = all(is_number(name) for name in header.names if name)
    matches = [table.data[key].match_text(name) if name else np.zeros(1, bool) for key, name in names_by_key.items()]
    recurring_count = sum(bool(mask.any()) for mask in matches)
    if not is_numeric and recurring_count == len(matches):
        row_masks = [mask[column.codes] for mask, column in zip(matches, table.data.values(), strict=True)]
        if (is_repeat := np.logical_and.reduce(row_masks)).any():
            line = int(table.lines[is_repeat.argmax()])
            raise DataError(
                t"{subject} is repeated on line {line}. Delete that line if it is the header; "
                t"if it is data, use {NO_HEADER_HINT}.",
                row=line,
            )
    if is_numeric or 2 * recurring_count > len(matches):
        raise DataError(
            t"{subject} looks like data rather than column names. If the file has no header, use {NO_HEADER_HINT}; "
            t"otherwise {HEADER_HINT}.",
            row=header.line,
        )


def check_extra_header_rows(table: Table, missing: Collection[object] = ()) -> None:
    """Reject leading rows that hold question texts or units, as survey platforms export them."""
    samples = [(table.data[name], table.data[name].get_texts(slice(SAMPLE_SIZE))) for name in table.columns]
    row_count = 0
    while row_count < len(table.lines) - 2 and _is_header_row(samples, row_count, missing):
        row_count += 1
    if row_count:
        texts = [texts[0] for _, texts in samples if texts[0]]
        line, header_rows = int(table.lines[0]), row_count + 1
        raise DataError(
            t"{table.path}: line {line} looks like a row of units or a further header row ({format_values(texts, 4)}). "
            t"Read the {header_rows} header rows with {Argument('header_rows', header_rows)}; "
            t"if the line is data, use {Argument('header_rows', 1)}.",
            row=line,
        )


def _is_header_row(samples: list[tuple[Column, list[str]]], row: int, missing: Collection[object]) -> bool:
    """Whether the row has only texts that occur once, and two or more of them head numbers or repeated categories."""
    if any(is_number(texts[row]) for _, texts in samples):
        return False
    is_missing = find_missing([texts[row] for _, texts in samples], missing, ())
    filled = [sample for sample, flag in zip(samples, is_missing, strict=True) if not flag]
    numeric_count = categorical_count = 0
    for column, texts in filled:
        if column.count_text(texts[row]) > 1:
            return False
        below = texts[row + 1 :]
        counts = Counter(text for text, flag in zip(below, find_missing(below, missing, ()), strict=True) if not flag)
        if 2 * sum(count for text, count in counts.items() if is_number(text)) > counts.total():
            numeric_count += 1
        # The proportion of singletons estimates the probability that a row of data holds a new value.
        elif counts.total() >= 10 and 5 * sum(count == 1 for count in counts.values()) <= counts.total():
            categorical_count += 1
    # One word across numeric columns, such as "refused", is a missing code.
    is_missing_code = len({texts[row] for _, texts in filled}) == 1 and not categorical_count
    return numeric_count + categorical_count >= 2 and not is_missing_code
