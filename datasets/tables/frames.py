"""Conversion of arrays, series and data frames of any library to pandas, and errors that name a cell."""

from collections.abc import Hashable, Iterable, Sequence
from string.templatelib import Template
from typing import Any

import numpy as np
import pandas as pd

from mixzoo.core.errors import DataError
from mixzoo.core.formatting import format_values, to_python_scalar
from mixzoo.core.messages import Advice, Message
from mixzoo.core.sparse import SparseRows
from mixzoo.datasets.tables.interchange import to_pandas
from mixzoo.datasets.tables.sparse import MAX_SPARSE_COLUMNS, is_sparse_frame, wrap_sparse_matrix

MAX_COLUMNS = 100_000


def create_cell_error(column: pd.Series, is_invalid: Any, problem: str | Template) -> DataError:
    """An error that names the first cell at which the mask `is_invalid` is set."""
    indices = np.flatnonzero(is_invalid)
    row, value = to_python_scalar(column.index[indices[0]]), to_python_scalar(column.iloc[indices[0]])
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        value = int(value)
    others = f" (and {len(indices) - 1} more)" if len(indices) > 1 else ""
    name = to_python_scalar(column.name)
    return DataError(t"Column {name!r}, row {row!r}{others}: {value!r} {problem}", column=name, row=row, value=value)


def format_missing_code_advice(*codes: Any) -> Message:
    """A sentence on how to declare `codes` as missing values."""
    values = [to_python_scalar(code) for code in codes]
    option = "--missing " + ",".join(f"{value:.15g}" if isinstance(value, float) else str(value) for value in values)
    call = f"data.replace({values[0] if len(values) == 1 else values!r}, numpy.nan)"
    advice = Advice(f"make it missing: {call}, or {option}", f"declare it with {option}")
    return Message(t"If it means no answer, {advice}.")


def as_frame(data: Any, columns: Sequence[Hashable] | None = None) -> pd.DataFrame:
    """The data as a DataFrame; with `columns`, just those, by name or else by position.

    A sparse matrix becomes dense, unless it is too large.
    """
    data = to_pandas(wrap_sparse_matrix(data))
    data = np.asarray(data) if isinstance(data, SparseRows) else data
    is_named = isinstance(data, pd.DataFrame) or (isinstance(data, pd.Series) and data.name is not None)
    if isinstance(data, np.ma.MaskedArray):
        data = np.ma.filled(data.astype(object if data.dtype.kind in "OUS" else float), np.nan)
    if not isinstance(data, pd.DataFrame | pd.Series | list | tuple) and np.ndim(data) not in (1, 2):
        raise DataError(
            f"This family takes a DataFrame or an array of rows, not {type(data).__name__}"
            f" of {np.ndim(data)} dimensions."
        )
    frame = data if isinstance(data, pd.DataFrame) else pd.DataFrame(data, copy=False)
    if frame.shape[1] > max(MAX_COLUMNS, 0 if columns is None else len(columns)):
        limit = MAX_SPARSE_COLUMNS if is_sparse_frame(frame) else MAX_COLUMNS
        if frame.shape[1] > limit:
            raise DataError(f"There are {frame.shape[1]:,} columns; the limit is {limit:,}. Are the rows in columns?")
    if frame.columns.has_duplicates:
        repeated = frame.columns[frame.columns.duplicated()].unique()
        raise DataError(f"More than one column is called {format_values(repeated)}; rename them.")
    if columns is None:
        if frame.shape[1] == 0:
            raise DataError("The data have no columns.")
        return frame
    if frame.columns.tolist() == list(columns):
        return frame
    absent = [name for name in columns if name not in frame.columns]
    is_positional = not is_named or (absent and list(columns) == list(range(len(columns))))
    if is_positional and frame.shape[1] == len(columns):
        return frame.set_axis(pd.Index(columns, tupleize_cols=False), axis=1)
    require_columns(frame, columns)
    return frame[list(columns)]


def require_columns(frame: pd.DataFrame, names: Iterable[Hashable]) -> None:
    if absent := [name for name in names if name not in frame.columns]:
        raise DataError(f"The data lack the column {format_values(absent)}; they have {format_values(frame.columns)}.")


def reject_empty_columns(frame: pd.DataFrame, weights: Any) -> None:
    is_counted = weights > 0
    empty = [name for name, column in frame.items() if not (column.notna().to_numpy() & is_counted).any()]
    if empty:
        raise DataError(f"Column {format_values(empty)} is wholly empty; leave it out.")


def fill_missing_values(data: Any, values: pd.DataFrame) -> Any:
    """A copy of a table whose missing values are taken from `values`, by position."""
    frame = as_frame(data).copy()
    names = values.columns if set(values.columns) <= set(frame.columns) else frame.columns
    for name, (_, imputed_column) in zip(names, values.items(), strict=True):
        column, is_missing = frame[name], frame[name].isna().to_numpy()
        if not is_missing.any():
            continue
        imputed = np.asarray(imputed_column)[is_missing]
        if isinstance(column.dtype, pd.CategoricalDtype):
            column = column.cat.add_categories(
                [value for value in pd.unique(imputed) if value not in column.cat.categories]
            )
        if imputed.dtype.kind == "f" and column.dtype.kind == "b" and np.isin(imputed, (0, 1)).all():
            imputed = imputed.astype(bool)
        column = column.copy()
        try:
            column.iloc[np.flatnonzero(is_missing)] = imputed
        except TypeError:  # such as text into a column that was all NaN
            column = column.astype(float if imputed.dtype.kind == "f" and column.dtype.kind in "biuf" else object)
            column.iloc[np.flatnonzero(is_missing)] = imputed
        frame[name] = column
    if isinstance(data, pd.Series):
        return frame.iloc[:, 0].rename(data.name)
    return frame if isinstance(data, pd.DataFrame) else frame.to_numpy().reshape(np.shape(data))
