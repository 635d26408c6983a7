"""The cells of a file, and their conversion to text or to numbers."""

import difflib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from string.templatelib import Template

import numpy as np
import pandas as pd

from mixzoo.core.errors import DataError
from mixzoo.core.formatting import to_python_scalar
from mixzoo.core.messages import Argument, Message
from mixzoo.datasets.readers.column import Column
from mixzoo.datasets.readers.strings import Mask
from mixzoo.datasets.readers.text import format_excerpt
from mixzoo.datasets.tables.spelling import (
    SPREADSHEET_ERRORS,
    UNCALCULATED,
    detect_decimal_mark,
    normalize_text,
    parse_number,
)

_NON_NUMERIC_HINT = Message(t"Correct it, or declare it with {Argument('missing')}.")


@dataclass(frozen=True, eq=False)
class Table:
    """The cells of a file: text without surrounding spaces, or numbers where the file stores numbers.

    Attributes
    ----------
    lines : Index, shape (rows,)
        Each row's line number; in an SPSS, Stata, SAS or Parquet file, its row number from 1.
    index : Index, shape (rows,)
        The row labels of the frames that `text` and `numbers` return.
    separator
        The separator of a text file; None for other formats.
    hidden
        A workbook's hidden columns. They are not among `columns`, and are read only when named.
    """

    path: Path
    separator: str | None
    data: Mapping[str, Column] = field(repr=False)
    lines: pd.Index
    index: pd.Index
    hidden: frozenset[str] = frozenset()
    numeric_names: frozenset[str] = frozenset()  # column names that a workbook stores as numbers
    column_errors: Mapping[str, Message] = field(default_factory=dict)  # raised only if the column is used

    @property
    def columns(self) -> list[str]:
        return [name for name in self.data if name not in self.hidden]

    @cached_property
    def cells(self) -> pd.DataFrame:
        """Every cell as categoricals of text, indexed by line number. An empty cell is ""."""
        return pd.DataFrame({name: column.to_categorical() for name, column in self.data.items()}, index=self.lines)

    @cached_property
    def stored(self) -> frozenset[str]:
        """The texts that stand for numbers that the file stores."""
        columns = (column for column in self.data.values() if not column.is_categorical)
        return self.numeric_names.union(*(column.texts.filter(column.is_stored).to_pylist() for column in columns))

    def has(self, name: str) -> bool:
        """Whether `find` would find the column."""
        matches = self._match_name(name)
        return len(matches) == 1 and matches[0] not in self.column_errors

    def _match_name(self, name: str) -> list[str]:
        if name in self.data:
            return [name]
        return [
            key
            for key in dict.fromkeys([*self.data, *self.column_errors])
            if normalize_text(key) == normalize_text(name)
        ]

    def find(self, name: str) -> str:
        """The column called `name`: exactly, or else ignoring letter case and extra spaces."""
        matches = self._match_name(name)
        if len(matches) == 1 and matches[0] in self.column_errors:
            raise DataError(t"{self.path}: {self.column_errors[matches[0]]}", column=name)
        if len(matches) == 1:
            return matches[0]
        suggestions = matches or difflib.get_close_matches(name, self.columns, n=1)
        hint = t" Did you mean {' or '.join(map(repr, suggestions))}?" if suggestions else t""
        if len(self.columns) == 1 and self.separator:
            hint += t" If the file has more columns, specify {Argument('separator')}."
        names = ", ".join(map(format_excerpt, self.columns[:30])) + (", ..." if len(self.columns) > 30 else "")
        raise DataError(t"{self.path} has no column {name!r}. Its columns are {names}.{hint}", column=name)

    def _get_column(self, name: str) -> Column:
        return self.data[self.find(name)]

    def get_cells(self, name: str) -> pd.Series:
        """One column of `cells`."""
        return pd.Series(self._get_column(name).to_categorical(), self.lines, name=name)

    def with_id(self, name: str) -> Table:
        """The table with this column as its row labels, kept as typed (007 stays 007, NA stays NA)."""
        name = self.find(name)
        self._reject_uncalculated(name)
        labels = pd.Index(self.data[name].texts.take(self.data[name].codes), dtype="str", name=name)
        return replace(self, data={key: column for key, column in self.data.items() if key != name}, index=labels)

    def text(
        self,
        columns: Sequence[str] | None = None,
        *,
        missing: Collection[object] = (),
        keep: Mapping[str, Collection[object]] | None = None,
    ) -> pd.DataFrame:
        """Columns as categoricals of text, with NaN for missing values. Value labels come in the order of their codes.

        Parameters
        ----------
        missing
            Missing-value codes, besides empty cells and the usual spellings of NA.
        keep
            For each column, values that are observed although they look missing, such as a level "-".
        """
        result = {}
        for name in self.columns if columns is None else columns:
            is_missing = self._find_missing(name, missing, (keep or {}).get(name, ()))
            result[name] = self._get_column(name).to_categorical(is_missing)
        return pd.DataFrame(result, index=self.index)

    def numbers(
        self,
        columns: Sequence[str] | None = None,
        *,
        missing: Collection[object] = (),
        decimal: str | None = None,
        hint: str = _NON_NUMERIC_HINT,
        allow_zero_padded: bool = False,
    ) -> pd.DataFrame:
        """Columns as floats, with NaN for missing values. A column with value labels gives its codes.

        Parameters
        ----------
        decimal
            "." or ",". By default, the mark is inferred from the values of these columns.
        hint
            The advice that ends the error for a cell that is not a number.
        allow_zero_padded
            Read 007 as 7. By default it is a code, and raises an error.
        """
        if decimal not in (None, ".", ","):
            raise DataError(t"{Argument('decimal')} must be '.' or ',', not {decimal!r}.", value=decimal)
        columns = self.columns if columns is None else columns
        if not allow_zero_padded:
            self.reject_zero_padded(columns, missing)
        missing_masks = {name: self._find_missing(name, missing) for name in columns}
        decimal = decimal or self._find_decimal(missing_masks)
        result = {}
        for name, is_missing in missing_masks.items():
            column = self._get_column(name)
            values = column.parse_numbers(decimal)
            if (is_invalid := ~np.isfinite(values) & ~is_missing).any():
                if detect_decimal_mark(column.get_text(int(is_invalid[column.codes].argmax()))):
                    hint = f"Other cells are read with the decimal mark {decimal!r}: use one mark throughout."
                raise self._create_cell_error(name, is_invalid, t"is not a number. {hint}")
            values[is_missing] = np.nan
            result[name] = column.expand_to_rows(values)
        return pd.DataFrame(result, index=self.index, copy=False)

    def reject_zero_padded(self, columns: Iterable[str], missing: Collection[object] = ()) -> None:
        """Raise a `DataError` if one of these columns holds a code such as 007 that is not a `missing` code."""
        for name in columns:
            column = self._get_column(name)
            if column.is_zero_padded.any() and (is_code := column.is_zero_padded & ~column.find_missing(missing)).any():
                raise self._create_cell_error(
                    name,
                    is_code,
                    "is a zero-padded code, not a number. Read the column as categories, leave it out, "
                    "or remove the leading zeros if it holds quantities.",
                )

    def number(self, text: str, decimal: str) -> float:
        """The number in a cell, or NaN. `decimal` applies to typed text, not to the numbers that a workbook stores."""
        return parse_number(text, "." if text in self.stored else decimal)

    def proven_mark(self, texts: Iterable[str]) -> str | None:
        """The decimal mark of the first of these cells that can have only one."""
        return next(filter(None, (detect_decimal_mark(text) for text in texts if text not in self.stored)), None)

    def _find_missing(self, name: str, codes: Collection[object], keep: Collection[object] = ()) -> Mask:
        """The mask of a column's missing entries. Raises an error for a spreadsheet error that is not among them."""
        column = self._get_column(name)
        is_missing = column.find_missing(codes, keep)
        self._reject_uncalculated(name, is_missing)
        if (is_error := column.match_nonnumeric_texts(SPREADSHEET_ERRORS) & ~is_missing).any():
            raise self._create_cell_error(
                name,
                is_error,
                t"is a spreadsheet error. Correct its formula, or declare it with {Argument('missing')}.",
            )
        return is_missing

    def _reject_uncalculated(self, name: str, is_missing: Mask | np.bool_ = np.False_) -> None:
        if (is_uncalculated := self._get_column(name).match_nonnumeric_texts([UNCALCULATED]) & ~is_missing).any():
            raise self._create_cell_error(
                name,
                is_uncalculated,
                "marks a formula with no saved result. Open the workbook in a spreadsheet and save it.",
            )

    def _find_decimal(self, missing_masks: Mapping[str, Mask]) -> str:
        columns = {name: self._get_column(name) for name in missing_masks}
        # Where commas separate the cells, a point is a decimal point.
        if self.separator == "," and not any(column.has_comma.any() for column in columns.values()):
            return "."
        for name, column in columns.items():
            if mark := column.find_decimal_mark(missing_masks[name]):
                return mark
        for name, column in columns.items():
            has_mark = column.has_comma if self.separator == "," else column.has_comma | column.has_point
            if (is_ambiguous := column.find_ambiguous(has_mark & ~missing_masks[name])).any():
                raise self._create_cell_error(
                    name,
                    is_ambiguous,
                    t"could hold decimals or thousands. Specify the decimal mark with {Argument('decimal')}.",
                )
        return "."

    def _create_cell_error(self, name: str, entry_mask: Mask, problem: str | Template) -> DataError:
        """The error for the first cell of column `name` whose entry is in `entry_mask`."""
        column = self._get_column(name)
        row = int(entry_mask[column.codes].argmax())
        cell = column.get_text(row)
        return DataError(
            t"{self.path}: {self.lines.name} {self.lines[row]}, column {name!r}: {format_excerpt(cell)} {problem}",
            column=name,
            row=to_python_scalar(self.index[row]),
            value=cell,
        )
