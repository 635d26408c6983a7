"""Lays out a table so that all of it is visible on a printed page. Widths are in characters."""

from typing import Any, NamedTuple

import pandas as pd

from mixzoo.reporting.elements import Element, format_number

PAGE_WIDTH = 104  # of an A4 page, in the font of tables
MAX_ROWS = 20_000  # which a browser still renders in seconds
CELL_PADDING = 2.5
MAX_UNWRAPPED_WIDTH, WRAPPED_WIDTH = 24, 14  # a longer cell wraps, down to the second width


class Cell(NamedTuple):
    text: str
    style: str  # CSS classes


class _Column(NamedTuple):
    header: Cell
    cells: list[Cell]
    width: float  # the minimum


def create_table(frame: pd.DataFrame, label_column_count: int = 0) -> Element:
    """Columns of `frame` that exceed the page continue in a further table, which repeats the row labels.

    The labels are the index, unless that is a range, and the first `label_column_count` columns.
    """
    note = f"These are the first {MAX_ROWS:,} of {len(frame):,} rows." * (len(frame) > MAX_ROWS)
    frame = frame.head(MAX_ROWS)
    index = frame.index
    levels = [] if isinstance(index, pd.RangeIndex) else [index.get_level_values(j) for j in range(index.nlevels)]
    labels = [_create_column(level.name, list(map(str, level)), True) for level in levels]
    columns = [
        _create_column(name, list(map(format_number, values)), j < label_column_count)
        for j, (name, values) in enumerate(frame.items())
    ]
    labels, columns = labels + columns[:label_column_count], columns[label_column_count:]
    parts: list[list[_Column]] = [[]]
    for column in columns:
        if parts[-1] and sum(entry.width for entry in (*labels, *parts[-1], column)) > PAGE_WIDTH:
            parts.append([])
        parts[-1].append(column)
    tables = [[*labels, *part] for part in parts]
    contents = [
        ([column.header for column in table], list(zip(*(column.cells for column in table), strict=True)))
        for table in tables
    ]
    return Element("table", (contents, note))


def _create_column(name: Any, texts: list[str], is_label: bool) -> _Column:
    heading = " ".join(map(str, name)) if isinstance(name, tuple) else "" if name is None else str(name)
    text_width = max(map(len, texts), default=0)
    word_width = max(map(len, heading.split()), default=0)  # a heading wraps between words
    is_long = max(text_width, word_width) > MAX_UNWRAPPED_WIDTH
    style = "text long" if is_long else "text" if is_label else ""
    width = WRAPPED_WIDTH if is_long else max(text_width, word_width)
    return _Column(Cell(heading, style), [Cell(text, style) for text in texts], width + CELL_PADDING)
