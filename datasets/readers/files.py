"""The entry point for reading tables. The file's suffix selects its reader."""

import os
from numbers import Integral
from pathlib import Path

from mixzoo.core.errors import DataError, prefix_data_errors
from mixzoo.core.messages import Advice, Argument
from mixzoo.datasets.readers.delimited import WHITESPACE, read_delimited
from mixzoo.datasets.readers.header import check_extra_header_rows
from mixzoo.datasets.readers.table import Table
from mixzoo.datasets.readers.typed import READSTAT_FORMATS, read_parquet, read_statistical_file

_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_PARQUET_SUFFIXES = (".parquet", ".pq")
_UNSUPPORTED_SUFFIXES = (".fods", ".numbers")


def has_header_rows(path: Path) -> bool:
    """Whether the format keeps its column names among its rows, as text files and workbooks do."""
    return path.suffix.lower() not in (*_PARQUET_SUFFIXES, *READSTAT_FORMATS)


def read_table(
    path: str | os.PathLike[str],
    *,
    sheet: str | None = None,
    separator: str | None = None,
    encoding: str = "utf-8",
    header_line: int | None = None,
    header_rows: int | None = None,
) -> Table:
    """Read delimited text (also compressed), a workbook, or a Parquet, SPSS, Stata or SAS file, by its suffix.

    Parameters
    ----------
    sheet
        The name of a workbook's sheet. By default, the only one that is not empty.
    separator
        One character, or "whitespace" for runs of spaces and tabs. By default a comma, semicolon, tab or bar,
        whichever the file uses.
    header_line
        The line of the column names, from 1. By default, titles above it are skipped with a warning.
    header_rows
        The number of header rows. With 0, the columns are named column1, column2 and so on. By default there is one,
        and a file that seems to have more or none is rejected.

    Examples
    --------
    ``read_table("survey.csv").with_id("person").numbers(["q1", "q2"], missing=[99])``
    """
    path = Path(path)
    table = load_table(path, sheet, separator, encoding, header_line, header_rows)
    if header_rows is None and has_header_rows(path):
        check_extra_header_rows(table)
    return table


def load_table(
    path: Path,
    sheet: str | None,
    separator: str | None,
    encoding: str,
    header_line: int | None,
    header_rows: int | None,
) -> Table:
    """`read_table` without the check for extra header rows, for callers that know the missing codes."""
    if (
        separator is not None
        and separator != WHITESPACE
        and (len(separator) != 1 or not separator.isascii() or separator in '"\r\n')
    ):
        raise DataError(
            t"{Argument('separator')} must be one character such as ',' or ';', or 'whitespace', not {separator!r}.",
            value=separator,
        )
    if header_rows is not None and (not isinstance(header_rows, Integral) or header_rows < 0):
        raise DataError(
            t"{Argument('header_rows')} must be an integer of 0 or more, not {header_rows!r}.", value=header_rows
        )
    suffix = path.suffix.lower()
    is_workbook = suffix in _WORKBOOK_SUFFIXES
    with prefix_data_errors(path):
        if header_line is not None and header_line < 1:
            raise DataError(
                f"line {header_line} holds no header. Lines count from 1.", parameter="header_line", value=header_line
            )
        if suffix in _UNSUPPORTED_SUFFIXES:
            raise DataError(f"workbooks in the {suffix} format are not read. Save it as xlsx or as CSV.")
        if separator is not None and (is_workbook or not has_header_rows(path)):
            raise DataError(t"a {suffix} file has no separator. Omit {Argument('separator')}.", value=separator)
        if sheet is not None and not is_workbook:
            raise DataError(t"only a workbook has sheets. Omit {Argument('sheet')}.", value=sheet)
        if is_workbook:
            from mixzoo.datasets.readers.workbook import read_workbook

            return read_workbook(path, sheet, header_line, header_rows)
        if has_header_rows(path):
            return read_delimited(path, separator, encoding, header_line, header_rows)
        if header_line is not None or header_rows is not None:
            raise DataError(
                t"a {suffix} file stores its column names. "
                t"Omit {Argument('header_line')}{Advice('', ', --no-header')} and {Argument('header_rows')}."
            )
        return read_parquet(path) if suffix in _PARQUET_SUFFIXES else read_statistical_file(path, encoding)
