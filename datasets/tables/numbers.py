"""Validation of numeric columns."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mixzoo.core.errors import DataError
from mixzoo.core.formatting import format_values
from mixzoo.core.sparse import SparseRows, must_stay_sparse
from mixzoo.datasets.tables.frames import as_frame, create_cell_error
from mixzoo.datasets.tables.sparse import check_sparse_columns, find_invalid_column, read_sparse_rows

MAX_MAGNITUDE = 1e150  # its square is still a float
MAX_COUNT = 1e10  # beyond, rounding would show in the log-probabilities


class Support(NamedTuple):
    """The values that a variable can take."""

    low: float = -np.inf
    high: float = np.inf
    whole: bool = False
    closed: bool = True  # whether the ends themselves are allowed

    def excludes(self, values: Any) -> Any:
        is_outside = (
            (values < self.low) | (values > self.high) | (abs(values) > (MAX_COUNT if self.whole else MAX_MAGNITUDE))
        )
        if not self.closed:
            is_outside |= (values == self.low) | (values == self.high)
        return is_outside | (abs(values - np.rint(values)) > 0) if self.whole else is_outside

    def __str__(self) -> str:
        kind = "whole number" if self.whole else "number"
        if np.isinf(self.high):
            kind += f" of size below {MAX_COUNT if self.whole else MAX_MAGNITUDE:g}"
        if np.isfinite(self.high):
            return f"{kind} {'from' if self.closed else 'strictly from'} {self.low:g} to {self.high:g}"
        if np.isfinite(self.low):
            return f"{kind}, {self.low:g} or more" if self.closed else f"{kind}, above {self.low:g}"
        return kind


def as_numbers(frame: pd.DataFrame, support: Support, family_name: str) -> NDArray[np.float64]:
    """A new array of the cells, NaN where missing. The error for a value outside `support` names `family_name`."""
    if all(isinstance(kind, np.dtype) and kind.kind in "biuf" for kind in frame.dtypes):
        values = frame.to_numpy(float) + 0.0  # adding 0 also turns -0.0 into 0.0
    else:
        check_sparse_columns(frame)
        values = np.column_stack([_convert_column(column, family_name) for _, column in frame.items()])
    extremes = np.array(
        [np.fmin.reduce(values, axis=None, initial=np.nan), np.fmax.reduce(values, axis=None, initial=np.nan)]
    )
    with np.errstate(invalid="ignore"):
        may_have_fractions = support.whole and not all(kind.kind in "biu" for kind in frame.dtypes)
        if (may_have_fractions or support.excludes(extremes).any()) and (is_invalid := support.excludes(values)).any():
            index = is_invalid.any(axis=0).argmax()
            raise create_cell_error(frame.iloc[:, index], is_invalid[:, index], _describe_support(support, family_name))
    return values


def as_sparse_numbers(
    data: Any, columns: Sequence[Hashable] | None, support: Support, family_name: str
) -> SparseRows | None:
    """The validated `columns` of sparse `data`, by default all. `support` must include 0.

    None if the data must be read as a dense table: if they are not sparse, or have a missing value.
    """
    if isinstance(data, pd.DataFrame):
        data = as_frame(data, columns)
    if (rows := read_sparse_rows(data)) is None:
        return None
    if columns is not None and rows.shape[1] != len(columns):
        raise DataError(f"The sparse matrix has {rows.shape[1]:,} columns, but the model has {len(columns):,}.")
    with np.errstate(invalid="ignore"):
        if invalid := find_invalid_column(rows, support.excludes, data):
            raise create_cell_error(*invalid, _describe_support(support, family_name))
    if (missing := find_invalid_column(rows, np.isnan, data)) and must_stay_sparse(rows):
        raise create_cell_error(*missing, "is missing, which only dense data may be. Fill it in, or remove the row.")
    return None if missing else rows


def _describe_support(support: Support, family_name: str) -> str:
    return f"is not a {support}, as {family_name} needs. Correct it, make it missing, or choose another family."


def _convert_column(column: pd.Series, family_name: str) -> NDArray[np.float64]:
    cells = column if column.dtype.kind in "biuf" else column.astype(object)
    values = pd.to_numeric(cells, errors="coerce")
    is_invalid = (values.isna() | (values.dtype.kind == "c")) & column.notna()
    if is_invalid.any():
        raise create_cell_error(
            column, is_invalid, f"is not a number, as {family_name} needs. Correct it, or choose another family."
        )
    return np.asarray(values.to_numpy(float, na_value=np.nan) + 0.0)


def format_constant_columns(values: NDArray[Any], columns: Sequence[Hashable]) -> str:
    """The names of the columns that hold one value only, or nothing if there are none."""
    constant = np.fmin.reduce(values, axis=0) == np.fmax.reduce(values, axis=0)
    return format_values(name for name, is_constant in zip(columns, constant, strict=True) if is_constant)


def reject_constant_columns(values: NDArray[Any], columns: Sequence[Hashable]) -> None:
    if names := format_constant_columns(values, columns):
        raise DataError(f"Column {names} is constant, so its variance would be 0; leave it out.")
