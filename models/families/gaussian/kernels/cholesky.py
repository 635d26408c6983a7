"""Inverse Cholesky factors: of a batch of covariances, and inside other kernels of one small matrix or one per lane."""

import math
from typing import Any

import numpy as np
from numba.extending import overload

from mixzoo.core.arrays import Array
from mixzoo.core.jit import inline, kernel
from mixzoo.core.simd import SIMD_WIDTH, load, load_full, store, store_full

TILE_SIZE = 4  # inverse factors are padded with zeros to a multiple of it


def _get_entry(matrix: Array, a: int, b: int) -> Any:
    """A number, or a SIMD vector if `matrix` has a third axis."""


def _set_entry(matrix: Array, a: int, b: int, value: Any) -> None:
    """The counterpart of `_get_entry`."""


@overload(_get_entry)
def _compile_get_entry(matrix, a, b):  # type: ignore[no-untyped-def]
    if matrix.ndim == 2:
        return lambda matrix, a, b: matrix[a, b]
    return lambda matrix, a, b: load_full(matrix, (a, b, 0))


@overload(_set_entry)
def _compile_set_entry(matrix, a, b, value):  # type: ignore[no-untyped-def]
    def set_scalar(matrix, a, b, value):  # type: ignore[no-untyped-def]
        matrix[a, b] = value

    return set_scalar if matrix.ndim == 2 else (lambda matrix, a, b, value: store_full(matrix, (a, b, 0), value))


@inline
def invert_cholesky_factor(matrix: Array, size: int, out: Array, zero: Any) -> Any:
    """Write the inverse Cholesky factor of the leading `size` rows and columns, and return its log-determinant.

    That is NaN unless they are positive definite. `zero` has the type of an entry.
    """
    log_determinant = zero
    for a in range(size):
        for b in range(a + 1):
            _set_entry(out, a, b, zero)
        pivot = _get_entry(matrix, a, a)
        for b in range(a):
            entry = zero
            for j in range(b + 1):
                entry += _get_entry(out, b, j) * _get_entry(matrix, a, j)
            pivot -= entry * entry
            for j in range(b + 1):
                _set_entry(out, a, j, _get_entry(out, a, j) - entry * _get_entry(out, b, j))
        scale = 1 / math.sqrt(pivot)
        for j in range(a):
            _set_entry(out, a, j, _get_entry(out, a, j) * scale)
        _set_entry(out, a, a, scale)
        log_determinant += math.log(scale)
    return log_determinant


def compute_inverse_factors(covariances: Array) -> tuple[Array, Array, Array]:
    """For `covariances` (component, column, column): the inverse factors, ln det W, and the conditional variances.

    An inverse factor W is lower triangular and padded, and W'W is the precision. The results are NaN unless a matrix
    is positive definite. The variance of a column given the others is also NaN unless well above rounding error.
    """
    n_components, n_columns, _ = covariances.shape
    n_padded = n_columns + -n_columns % TILE_SIZE
    factors, log_determinants = np.zeros((n_components, n_padded, n_padded)), np.empty(n_components)
    conditional_variances = np.empty((n_components, n_columns))
    factorize_covariances(covariances, factors, log_determinants, conditional_variances)
    return factors, log_determinants, conditional_variances


@kernel
def factorize_covariances(covariances: Array, factors: Array, log_determinants: Array, variances: Array) -> None:
    """Write the results of `compute_inverse_factors`, by an elimination that is vectorized along the rows.

    Before pivot `a`, the rows from `a` on hold part of W in the columns before `a`, and the Schur complement after.
    """
    n_components, n_columns = variances.shape
    pivot_row = np.empty(n_columns)
    for c in range(n_components):
        for a in range(n_columns):
            for j in range(a + 1):
                factors[c, a, j] = covariances[c, a, j]
        log_determinants[c] = 0.0
        for a in range(n_columns):
            scale = 1 / math.sqrt(factors[c, a, a])
            log_determinants[c] += math.log(scale)
            factors[c, a, a], variances[c, a] = 1.0, 0.0
            for j in range(n_columns):
                if j <= a:
                    factors[c, a, j] = pivot_row[j] = factors[c, a, j] * scale
                    variances[c, j] += pivot_row[j] * pivot_row[j]  # the diagonal of the precision, until inverted
                else:
                    pivot_row[j] = factors[c, j, a] * scale
                    factors[c, j, a] = factors[c, a, j] = 0.0
            for i in range(a + 1, n_columns):
                multiplier = pivot_row[np.uint64(i)]
                for j in range(0, i + 1, SIMD_WIDTH):
                    store(factors, (c, i, j), load(factors, (c, i, j)) - load(pivot_row, (j,)) * multiplier)
        for j in range(n_columns):
            variances[c, j] = 1 / variances[c, j] if variances[c, j] * covariances[c, j, j] < 1e11 else np.nan
