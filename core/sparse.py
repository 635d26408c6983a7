"""Rows stored as a sparse matrix, and their conversion to dense arrays."""

import hashlib
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from mixzoo.core.arrays import Array
from mixzoo.core.errors import DataError

MAX_NARROW_COLUMNS = 100  # up to which a row is cheap to store densely, and each column can be shown
MAX_DENSITY = 0.25  # the proportion of nonzero cells from which data count as dense
MAX_DENSE_CELLS = 10_000_000  # up to which any sparse matrix may be converted
DENSE_ADVICE = (
    "Only fitting and prediction with Multinomial, Bernoulli, Poisson and BregmanKMeans keep data sparse. Use those,"
    " keep fewer columns, or convert the data yourself with .toarray() or .sparse.to_dense()."
)


class SparseRows:
    """A canonical CSR `matrix` of floats, with the length and row indexing of an array.

    NumPy functions and any other indexing convert it to a dense array, which raises `DataError` if it is too large.
    """

    ndim = 2

    def __init__(self, matrix: csr_array) -> None:
        self.matrix = matrix

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape[0], self.matrix.shape[1]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        return np.asarray(self)[key] if isinstance(key, tuple) else SparseRows(self.matrix[key])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        check_dense_size(self.shape, self.matrix.nnz)
        return np.asarray(self.matrix.toarray(), dtype)

    @cached_property
    def digests(self) -> Array:
        """A 128-bit hash (row, 2) of each row, which stands for the row in comparisons."""
        indices, values = self.matrix.indices, self.matrix.data
        digests = bytearray()
        for start, stop in pairwise(self.matrix.indptr.tolist()):
            row_bytes = indices[start:stop].astype(np.int32, copy=False).tobytes() + values[start:stop].tobytes()
            digests += hashlib.blake2b(row_bytes, digest_size=16).digest()
        return np.frombuffer(digests, np.uint64).reshape(-1, 2)


def can_convert_to_dense(shape: tuple[int, ...], nonzero_count: int) -> bool:
    """Whether the dense array is small, narrow, or not much larger than the sparse one."""
    # The factor of 2 admits any sample of data that count as dense.
    max_cells = max(MAX_DENSE_CELLS, 2 * nonzero_count / MAX_DENSITY)
    return shape[1] <= MAX_NARROW_COLUMNS or shape[0] * shape[1] <= max_cells


def check_dense_size(shape: tuple[int, ...], nonzero_count: int) -> None:
    if not can_convert_to_dense(shape, nonzero_count):
        raise DataError(
            f"This needs dense data, but the sparse data have {shape[0]:,} rows and {shape[1]:,} columns, which would"
            f" take {8e-9 * shape[0] * shape[1]:,.2f} GB; the limit for converting them is {MAX_DENSE_CELLS:,} cells."
            f" {DENSE_ADVICE}"
        )


def must_stay_sparse(rows: Any) -> bool:
    return isinstance(rows, SparseRows) and not can_convert_to_dense(rows.shape, rows.matrix.nnz)


def to_csr(rows: Array | SparseRows) -> csr_array:
    """Dense or sparse `rows` as a CSR matrix. Missing values become 0."""
    return rows.matrix if isinstance(rows, SparseRows) else csr_array(np.nan_to_num(rows))


def with_values(matrix: csr_array, values: Array) -> csr_array:
    """A matrix that shares the indices of `matrix`, and has `values` at its stored cells."""
    return csr_array((values, matrix.indices, matrix.indptr), shape=matrix.shape)


def find_used_columns(matrix: csr_array) -> Array:
    """The mask of the columns that have a nonzero value."""
    is_used = np.zeros(matrix.shape[1], bool)
    is_used[matrix.indices] = True
    return is_used


def drop_empty_columns(matrix: csr_array) -> csr_array:
    is_used = find_used_columns(matrix)
    return matrix if is_used.all() else matrix[:, np.flatnonzero(is_used)]


def is_high_dimensional(rows: Array | SparseRows) -> bool:
    """Whether `rows` resemble a document-term matrix: many columns, and mostly zeros. The storage does not matter."""
    if rows.shape[1] <= MAX_NARROW_COLUMNS:
        return False
    nonzero_count = rows.matrix.nnz if isinstance(rows, SparseRows) else np.count_nonzero(rows)
    return bool(nonzero_count < MAX_DENSITY * rows.shape[0] * rows.shape[1])
