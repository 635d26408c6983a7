"""SciPy sparse matrices and pandas frames of sparse columns, as `SparseRows`."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csc_array, csr_array, issparse

from mixzoo.core.arrays import Array
from mixzoo.core.errors import DataError
from mixzoo.core.formatting import to_python_scalar
from mixzoo.core.sparse import MAX_NARROW_COLUMNS, SparseRows, check_dense_size

MAX_SPARSE_COLUMNS = 2_000_000


def wrap_sparse_matrix(data: Any) -> Any:
    """A SciPy sparse matrix as `SparseRows`; it is never modified. Any other object is returned unchanged."""
    if not issparse(data):
        return data
    if data.ndim != 2 or data.dtype.kind not in "biuf":
        raise DataError(
            f"A sparse matrix must have rows and columns of real numbers, not the shape {data.shape} and {data.dtype}."
        )
    if not 0 < data.shape[1] <= MAX_SPARSE_COLUMNS:
        raise DataError(f"The sparse matrix has {data.shape[1]:,} columns; it needs from 1 to {MAX_SPARSE_COLUMNS:,}.")
    # Duplicates are summed as floats, which cannot overflow. Those of booleans combine by `or`, as in `toarray`.
    matrix = csr_array(data if data.dtype.kind == "b" else data.astype(float, copy=False), copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return SparseRows(matrix.astype(float, copy=False))


def is_sparse_frame(data: Any) -> bool:
    """Whether `data` is a DataFrame with a sparse numeric column whose unstored cells are 0, and only numbers."""
    if not isinstance(data, pd.DataFrame):
        return False
    dtypes = data.dtypes.tolist()
    return any(map(_stores_nonzeros, dtypes)) and all(dtype.kind in "biuf" for dtype in dtypes)


def _stores_nonzeros(dtype: Any) -> bool:
    return isinstance(dtype, pd.SparseDtype) and not pd.isna(dtype.fill_value) and dtype.fill_value == 0


def read_sparse_rows(data: Any) -> SparseRows | None:
    """The cells of a sparse matrix or frame, or None for other data."""
    if is_sparse_frame(data):
        columns = [_list_stored_cells(column.array) for _, column in data.items()]
        offsets = np.cumsum([0, *(len(indices) for indices, _ in columns)], dtype=np.int64)
        indices, values = (np.concatenate(parts) for parts in zip(*columns, strict=True))
        offsets = offsets.astype(np.int32) if offsets[-1] < 2**31 else offsets
        data = csc_array((values.astype(float, copy=False), indices, offsets), shape=data.shape)
    data = wrap_sparse_matrix(data)
    return data if isinstance(data, SparseRows) else None


def _list_stored_cells(column: Any) -> tuple[Array, Array]:
    if _stores_nonzeros(column.dtype):
        return column.sp_index.indices, column.sp_values
    values = column.to_numpy(float, na_value=np.nan)
    indices = np.flatnonzero(values)
    return indices.astype(np.int32), values[indices]


def check_sparse_columns(frame: pd.DataFrame) -> None:
    """Raise `DataError` if `frame` has sparse columns that must not be converted to a dense array."""
    dtypes = [dtype for dtype in frame.dtypes if isinstance(dtype, pd.SparseDtype)]
    if len(dtypes) <= MAX_NARROW_COLUMNS:
        return
    columns = [column for _, column in frame.items() if isinstance(column.dtype, pd.SparseDtype)]
    # NaN is the default fill value of a sparse column of floats.
    if all(pd.isna(column.dtype.fill_value) and column.array.sp_values.all() for column in columns):
        name = to_python_scalar(columns[0].name)
        raise DataError(
            f"The unstored cells of the sparse columns, such as {name!r}, are NaN, and no cell is 0. If they are zeros,"
            " pass data.fillna(0); if they are missing, pass data.sparse.to_dense().",
            column=name,
        )
    check_dense_size((len(frame), len(columns)), sum(column.array.npoints for column in columns))


def get_column_names(data: Any) -> Sequence[Hashable]:
    return data.columns if isinstance(data, pd.DataFrame) else range(data.shape[1])


def find_invalid_column(
    rows: SparseRows, is_invalid: Callable[[Array], Array], source: Any
) -> tuple[pd.Series, Array] | None:
    """The first column with an invalid nonzero value, under the labels of a DataFrame `source`, and its mask."""
    matrix = rows.matrix
    if not (mask := is_invalid(matrix.data)).any():
        return None
    column = int(matrix.indices[mask].min())
    values = matrix[:, [column]].toarray()[:, 0]
    index, name = (source.index, source.columns[column]) if isinstance(source, pd.DataFrame) else (None, column)
    return pd.Series(values, index, name=name), is_invalid(values) & (values != 0)
