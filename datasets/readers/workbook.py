"""Reads a worksheet with calamine."""

import datetime
import math
import re
import warnings
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from python_calamine import CalamineSheet, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from mixzoo.core.errors import DataError, DataWarning
from mixzoo.core.formatting import format_values
from mixzoo.core.messages import Argument
from mixzoo.datasets.curves.times import format_duration
from mixzoo.datasets.readers.column import Column
from mixzoo.datasets.readers.header import SAMPLE_SIZE, Record, build_table, find_header
from mixzoo.datasets.readers.table import Table
from mixzoo.datasets.readers.text import translate_read_errors
from mixzoo.datasets.readers.xlsx_metadata import SheetMetadata, read_sheet_metadata
from mixzoo.datasets.tables.spelling import UNCALCULATED

_FORMAT_TOKEN = re.compile(r'"[^"]*"|\\.|.')


def read_workbook(path: Path, sheet_name: str | None, header_line: int | None, header_rows: int | None) -> Table:
    suffix = path.suffix.lower()
    with translate_read_errors(path, f"an {suffix[1:]} workbook"), CalamineWorkbook.from_path(path) as workbook:
        sheet = _select_sheet(workbook, sheet_name, load_merged_cells=suffix != ".ods")
        grid: list[list[Any]] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
        merged_ranges = [] if suffix == ".ods" else sheet.merged_cell_ranges
        metadata = read_sheet_metadata(path, sheet.name) if suffix in (".xlsx", ".xlsm") else SheetMetadata()
    _apply_metadata(path, grid, metadata)
    # A cell merged downwards holds for each of its rows; one merged across is a title.
    for (first_row, column), (last_row, _) in merged_ranges:
        for row in grid[first_row + 1 : last_row + 1]:
            row[column : column + 1] = grid[first_row][column : column + 1]

    texts = [list(map(_format_cell, row)) for row in grid]
    column_indices = [index for index, column in enumerate(zip(*texts, strict=True)) if any(column)]
    lines = [line for line, row in enumerate(texts, 1) if any(row) and line >= (header_line or 1)]
    records = (Record(line, line, [texts[line - 1][index] for index in column_indices]) for line in lines)
    header = find_header(list(islice(records, SAMPLE_SIZE + (header_rows or 0))), header_line, header_rows)
    if hidden_lines := [line for line in lines if line - 1 in metadata.hidden_rows]:
        message = (
            t"{path}: hidden or filtered rows are read too ({format_values(hidden_lines)}). "
            t"Delete them to exclude them."
        )
        warnings.warn(DataWarning(message, row=hidden_lines[0]), stacklevel=3)

    rows = [line - 1 for line in lines if line >= header.data_line]
    columns = [
        Column(
            np.arange(len(rows)),
            pa.array([texts[row][index] for row in rows], pa.string()),
            np.array([_get_stored_number(grid[row][index]) for row in rows]),
        )
        for index in column_indices
    ]
    header_cells = (cell for row in grid[header.line - 1 : header.data_line - 1] for cell in row)
    numeric_names = frozenset(_format_cell(cell) for cell in header_cells if type(cell) in (int, float))
    hidden_indices = {position for position, index in enumerate(column_indices) if index in metadata.hidden_columns}
    return build_table(path, None, header, columns, np.array(rows) + 1, hidden_indices, numeric_names)


def _select_sheet(workbook: CalamineWorkbook, name: str | None, load_merged_cells: bool) -> CalamineSheet:
    """The sheet called `name`, or else the only visible one that is not empty."""
    load_sheet = partial(workbook.get_sheet_by_name, load_merged_cells=load_merged_cells)
    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if name is not None:
        for sheet in sheets:
            if sheet.name.strip().casefold() == name.strip().casefold():
                return load_sheet(sheet.name)
        names = format_values((sheet.name for sheet in sheets), 30)
        raise DataError(f"it has no sheet {name!r}. Its sheets are {names}.", parameter="sheet", value=name)
    visible = (load_sheet(sheet.name) for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible)
    nonempty_sheets = [
        sheet
        for sheet in visible
        if sheet.start and any(any(map(_format_cell, row)) for row in sheet.iter_rows(preserve_errors=True))
    ]
    if not nonempty_sheets:
        raise DataError("the workbook is empty, or its sheets are hidden.")
    if len(nonempty_sheets) > 1:
        names = format_values((sheet.name for sheet in nonempty_sheets), 30)
        raise DataError(t"the sheets {names} all contain data. Specify {Argument('sheet')}.")
    return nonempty_sheets[0]


def _apply_metadata(path: Path, grid: list[list[Any]], metadata: SheetMetadata) -> None:
    """Mark uncalculated formulas, and replace formatted identifiers by their text, in place."""
    for row, column in metadata.uncalculated_cells:
        grid.extend([] for _ in range(row + 1 - len(grid)))
        grid[row].extend([""] * (column + 1 - len(grid[row])))
        grid[row][column] = UNCALCULATED
    width = max(map(len, grid), default=0)
    for cells in grid:
        cells.extend([""] * (width - len(cells)))
    for (row, column), number_format in metadata.identifier_formats.items():
        grid[row][column] = _format_identifier(grid[row][column], number_format)
    if len(metadata.formula_results) > 1 and set(metadata.formula_results) == {"0"}:
        message = (
            t"{path}: every formula's saved result is 0, as some programs write without calculating. "
            t"If that is wrong, recalculate the workbook in a spreadsheet and save it."
        )
        warnings.warn(DataWarning(message), stacklevel=4)


def _format_identifier(value: Any, number_format: str) -> Any:
    """A non-negative integer as a format such as 000 or "P-"00-00 shows it. Other values are unchanged."""
    if type(value) not in (int, float) or value < 0 or value % 1:
        return value
    tokens = _FORMAT_TOKEN.findall(number_format.split(";")[0])
    digit_count = tokens.count("0")
    digits = str(int(value)).zfill(digit_count)
    # The first placeholder takes any extra digits.
    split = len(digits) - digit_count + 1
    groups = iter([digits[:split], *digits[split:]])
    return "".join(next(groups) if token == "0" else token.strip('"').removeprefix("\\") for token in tokens)


def _get_stored_number(value: Any) -> float:
    if type(value) not in (int, float):
        return math.nan
    # A spreadsheet keeps 15 digits, which hides the rounding error in a sum such as 0.1 + 0.2.
    rounded = float(f"{value:.15g}")
    return rounded if rounded == float(f"{value:.12g}") else float(value)


def _format_cell(value: Any) -> str:
    match value:
        case str():
            return " ".join(value.splitlines()).strip()
        case bool():
            return str(value).upper()
        case int() | float():
            return repr(_get_stored_number(value)).removesuffix(".0")
        case CellError():
            return value.value
        case datetime.datetime():
            return value.isoformat(" ").removesuffix(" 00:00:00")
        case datetime.timedelta():
            return format_duration(value)
    return str(value)
