"""Tables as an Excel workbook, with a worksheet for each."""

import io
import math
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any

import xlsxwriter

from mixzoo.core.errors import MixzooError
from mixzoo.exporting.table import NumberFormat, Table, is_missing, is_number

HEADER_ROW = 2  # below the title and an empty row
MAX_COLUMN_WIDTH = 50  # characters
MAX_EXACT_INTEGER = 10**15  # a cell keeps 15 digits, so a longer label is written as text
_EXCEL_FORMATS = {
    "": "General",
    ".0f": "0",
    ".1f": "0.0",
    ".2f": "0.00",
    ".3f": "0.000",
    ".4f": "0.0000",
    ".2e": "0.00E+00",
}


def render_xlsx(tables: Sequence[Table]) -> bytes:
    buffer, name_counts = io.BytesIO(), Counter[str]()
    with xlsxwriter.Workbook(buffer, {"in_memory": True}) as workbook:
        get_style = cache(lambda **properties: workbook.add_format(properties))
        for table in tables:
            name_counts[table.name] += 1
            suffix = f" {name_counts[table.name]}" * (name_counts[table.name] > 1)
            _write_table(workbook.add_worksheet(table.name + suffix), table, get_style)
    return buffer.getvalue()


def _write_table(sheet: Any, table: Table, get_style: Any) -> None:
    _write_text(sheet, 0, 0, table.title, get_style(bold=True))
    columns = zip(table.headings, table.column_formats, table.list_columns(), table.format_columns(), strict=True)
    for column, (heading, number_format, values, texts) in enumerate(columns):
        is_label = number_format is NumberFormat.LABEL
        alignment = "right" if not is_label and any(map(is_number, values)) else "left"
        _write_text(sheet, HEADER_ROW, column, heading, get_style(bold=True, bottom=1, align=alignment))
        sheet.set_column(column, column, min(max(map(len, [heading, *texts])) + 3, MAX_COLUMN_WIDTH))
        for row, (value, text) in enumerate(zip(values, texts, strict=True), HEADER_ROW + 1):
            if is_number(value) and abs(value) < (MAX_EXACT_INTEGER if is_label else math.inf):
                excel_format = _EXCEL_FORMATS[number_format.get_specification(value)]
                style = get_style(num_format=excel_format, align=alignment)
                _check_status(sheet.write_number(row, column, value, style), sheet, row)
            elif not is_missing(value):
                _write_text(sheet, row, column, text, get_style(num_format="@", align=alignment))
    for row, note in enumerate(table.notes, HEADER_ROW + len(table.frame) + 2):
        _write_text(sheet, row, 0, note, get_style(italic=True))
    sheet.freeze_panes(HEADER_ROW + 1, 0)


def _write_text(sheet: Any, row: int, column: int, text: str, style: Any) -> None:
    if text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter would copy this into the file as markup
        _check_status(sheet.write_rich_string(row, column, text[0], text[1], text[2:], style), sheet, row)
    else:
        _check_status(sheet.write_string(row, column, text, style), sheet, row)


def _check_status(status: int, sheet: Any, row: int) -> None:
    if status:
        raise MixzooError(
            f"Row {row + 1:,} of the table {sheet.name!r} exceeds Excel's limits of 1,048,576 rows, 16,384 columns"
            " and 32,767 characters in a cell. Export to a .tex file instead.",
            parameter="path",
        )
