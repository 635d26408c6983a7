"""Reads delimited text with Arrow's CSV parser."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from mixzoo.core.errors import DataError
from mixzoo.core.messages import Argument
from mixzoo.datasets.readers.column import Column
from mixzoo.datasets.readers.header import (
    NO_HEADER_HINT,
    SAMPLE_SIZE,
    Header,
    Record,
    build_table,
    create_width_error,
    find_header,
)
from mixzoo.datasets.readers.table import Table
from mixzoo.datasets.readers.text import format_excerpt, read_text
from mixzoo.datasets.tables.spelling import is_number

SEPARATORS = (",", ";", "\t", "|")
WHITESPACE = "whitespace"
_QUOTED_CELL = r'"[^"]*(?:""[^"]*)*"'
_MIN_BLOCK_SIZE = 1 << 20
_BLOCK_SIZE_PER_COLUMN = 1 << 12  # a block must hold a whole row, and each block creates an array per column


def read_delimited(
    path: Path, separator: str | None, encoding: str, header_line: int | None, header_rows: int | None
) -> Table:
    text = read_text(path, encoding)
    start_line = header_line or 1
    sample = list(islice(filter(str.strip, _iterate_lines(text, start_line)), SAMPLE_SIZE))
    if not sample:
        raise DataError("the file is empty." if header_line is None else f"line {header_line} holds no header.")
    separator = separator or _find_separator(sample)
    text = _remove_padding(text, separator)
    separator = " " if separator == WHITESPACE else separator
    records = list(islice(_iterate_records(text, separator, start_line), SAMPLE_SIZE + (header_rows or 0)))
    header = find_header(records, header_line, header_rows)
    widths = Counter(len(record.cells) for record in records if record.first_line >= header.data_line)
    # Rows may end with separators that the header lacks.
    width = max(len(header.names), min(widths, key=lambda width: (-widths[width], width)))
    return build_table(path, separator, header, *_parse_rows(text, separator, header, width))


def _iterate_lines(text: str, start_line: int) -> Iterator[str]:
    return (match[0] for match in islice(re.finditer(r".*\n|.+", text), start_line - 1, None))


def _iterate_records(text: str, separator: str, start_line: int) -> Iterator[Record]:
    reader = csv.reader(_iterate_lines(text, start_line), delimiter=separator, skipinitialspace=True)
    first_line = start_line
    try:
        for cells in reader:
            next_line = start_line + reader.line_num
            if any(map(str.strip, cells)):
                yield Record(first_line, next_line - 1, cells)
            first_line = next_line
    except csv.Error:
        raise _create_quote_error(text, first_line) from None


def _find_separator(sample: list[str]) -> str:
    """The separator that splits the most lines into the same number of cells."""
    line_counts = {}
    for separator in SEPARATORS:
        widths = Counter(len(record.cells) for record in _iterate_records("".join(sample), separator, 1))
        line_counts[separator] = max((count for width, count in widths.items() if width > 1), default=0)
    best, second = sorted(line_counts, key=lambda separator: -line_counts[separator])[:2]
    if 2 * line_counts[best] < len(sample):
        _reject_whitespace_separated(sample)
    if line_counts[best] == line_counts[second] > 0:
        raise DataError(
            t"both {best!r} and {second!r} could separate the cells of {format_excerpt(sample[-1].rstrip())}. "
            t"Specify {Argument('separator')}."
        )
    return best


def _reject_whitespace_separated(sample: list[str]) -> None:
    """Reject lines that hold equally many fields between spaces: several numbers, aligned text, or named numbers."""
    rows = [line.split() for line in sample]
    width = Counter(map(len, rows)).most_common(1)[0][0]
    matching_lines = [
        line.strip()
        for line, fields in zip(sample, rows, strict=True)
        if len(fields) == width > 1
        and not is_number(line.strip())
        and (sum(map(is_number, fields)) >= (1 if len(rows[0]) == width else 2) or "  " in line.strip())
    ]
    if 2 * len(matching_lines) > len(sample):
        header_hint = t" and {NO_HEADER_HINT}" if any(map(is_number, rows[0])) else ""
        raise DataError(
            t"its lines, such as {format_excerpt(matching_lines[0])}, seem to hold {width} cells separated by spaces. "
            t"Read it with {Argument('separator', WHITESPACE)}{header_hint}; "
            t"if each line is one cell, use {Argument('separator', ',')}."
        )


def _remove_padding(text: str, separator: str) -> str:
    """Collapse runs of separating whitespace, or remove spaces before opening quotes: Arrow does neither."""
    if separator in (" ", WHITESPACE):
        run = r"[ \t]+" if separator == WHITESPACE else " +"
        pieces = re.split(rf"((?<!\S){_QUOTED_CELL})", text) if '"' in text else [text]
        pieces[::2] = [re.sub(run, " ", piece).replace(" \n", "\n").replace("\n ", "\n") for piece in pieces[::2]]
        return "".join(pieces).strip(" ")
    if '"' in text and (f"{separator} " in text or "\n " in text) and ' "' in text:
        return re.sub(rf"(?<![^\n{re.escape(separator)}]) *({_QUOTED_CELL})", r"\1", text)
    return text


def _parse_rows(text: str, separator: str, header: Header, width: int) -> tuple[list[Column], NDArray[np.int64]]:
    """The columns of the rows that are not blank, and each row's first line."""
    long_rows: list[int] = []

    def handle_long_row(row: pyarrow.csv.InvalidRow) -> str:
        long_rows.append(row.number - 1)
        return "error" if row.text.replace(separator, "").replace('""', "").strip() else "skip"

    preamble = "".join(islice(_iterate_lines(text, 1), header.data_line - 1))
    offset = len(preamble.encode())
    content, has_quotes = text.encode(), text.find('"', len(preamble)) >= 0
    if has_quotes:
        # A sentinel row of one empty cell, which an unclosed quote would absorb.
        content += b'""\n' if text.endswith("\n") else b'\n""\n'
    names = list(map(str, range(width)))
    try:
        parsed = pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(content).slice(offset)),
            pyarrow.csv.ReadOptions(
                use_threads=False, column_names=names, block_size=_MIN_BLOCK_SIZE + _BLOCK_SIZE_PER_COLUMN * width
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=has_quotes,
                ignore_empty_lines=False,
                pad_short_rows=True,
                invalid_row_handler=handle_long_row,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
    except pa.ArrowInvalid:
        raise _find_row_error(text, separator, header, width) from None
    if has_quotes:
        if any(column[-1].as_py() for column in parsed.columns):
            raise _find_row_error(text, separator, header, width)
        parsed = parsed.slice(0, len(parsed) - 1)
    lines = header.data_line + np.delete(np.arange(len(parsed) + len(long_rows)), long_rows)
    if has_quotes and content.count(b"\n", offset) > len(parsed) + len(long_rows) + 1:
        line_breaks = sum(pc.count_substring(column, "\n").fill_null(0).to_numpy() for column in parsed.columns)
        lines += np.cumsum(line_breaks) - line_breaks
    # Arrow pads a short row with nulls.
    row_widths = width - sum(
        array.is_null().to_numpy().astype(np.int32) for array in parsed.columns if array.null_count
    )
    arrays = parsed.columns
    # Each array is released once it is converted, so that the next one reuses its memory.
    del content, parsed
    columns = [Column.from_strings(arrays.pop(0)) for _ in range(width)]
    is_filled = ~_find_blank_rows(columns)
    # Accepting a short row could leave its cells in the wrong columns.
    if (is_filled & (row_widths != width) & (row_widths != len(header.names))).any():
        raise _find_row_error(text, separator, header, width)
    if is_filled.all():
        return columns, lines
    return [column.select_rows(is_filled) for column in columns], lines[is_filled]


def _find_blank_rows(columns: list[Column]) -> NDArray[np.bool_]:
    is_blank = np.ones(len(columns[0].codes), bool)
    for column in columns:
        if not is_blank.any():
            break
        is_blank &= column.is_empty[column.codes]
    return is_blank


def _find_row_error(text: str, separator: str, header: Header, width: int) -> DataError:
    """Locate the row that could not be parsed: Arrow's errors have no line numbers."""
    last_row_line = header.data_line
    for record in _iterate_records(text, separator, header.data_line):
        last_row_line = record.first_line
        if len(record.cells) not in (width, len(header.names)):
            if record.last_line > record.first_line:
                return _create_quote_error(text, record.first_line)
            return create_width_error(header, record.first_line, record.cells, separator)
    # Every row has the right width, which leaves a quote that runs to the end of the file.
    return _create_quote_error(text, last_row_line)


def _create_quote_error(text: str, line: int) -> DataError:
    content = format_excerpt(next(_iterate_lines(text, line)).rstrip())
    return DataError(
        f"line {line} opens a double quote that it does not close: {content}. Close it or remove it.", row=line
    )
