"""Kernels compiled by mixzoo's pipeline against the same functions run by Python."""

import gc
import itertools
import math
import sys

import numpy as np
import pytest
from numba.core.runtime import _nrt_python, rtsys
from numpy.testing import assert_allclose, assert_array_equal

from mixzoo.core.jit import inline, kernel
from mixzoo.core.simd import SIMD_WIDTH, aligned_zeros, load, store


@kernel
def hash_ranges(start, stop, step):
    result = last = 0
    for i in range(stop):
        result = (31 * result + i) % 10007
    for last in range(start, stop):
        for j in range(last, stop, 3):
            if j == 4:
                continue
            if j == 6:
                break
            result = (31 * result + j) % 10007
    for i in range(stop, start, -2):
        result = (31 * result + i) % 10007
    for index, i in enumerate(range(start, stop, step)):
        result = (31 * result + i * index) % 10007
    return result, last


def test_range_loops_match_python():
    for arguments in itertools.product(range(-4, 9), range(-4, 9), (-3, -1, 1, 2, 8)):
        assert hash_ranges(*arguments) == hash_ranges.py_func(*arguments)
    with pytest.raises(ValueError, match="must not be zero"):
        hash_ranges(0, 1, 0)


@kernel
def copy_elements(source, rows, out, is_positive):
    for i in range(len(rows)):
        for j in range(-source.shape[1], 0):
            out[i, j] = source[rows[i], j] + source[-1, np.uint8(1)] + source[0][j]
            is_positive[i, j] = source[rows[i], j] > 0


@pytest.mark.parametrize("get_view", [np.ascontiguousarray, np.asfortranarray, lambda array: array[::-2, 1:]])
def test_element_access_matches_python(get_view):
    source, rows = get_view(np.random.default_rng(0).normal(0, 9, (7, 5))), np.array([2, -1, 0, -4], np.int16)
    actual, expected = ([np.zeros((4, source.shape[1]), dtype) for dtype in (np.int32, bool)] for _ in range(2))
    copy_elements(source, rows, *actual)
    copy_elements.py_func(source, rows, *expected)
    assert_array_equal(actual, expected)


@kernel
def create_arrays(n):
    return (
        np.zeros((2, n)),
        np.zeros(n, dtype=np.int16),
        np.ones(n, np.bool_),
        np.ones((n, 1, 2)),
        np.full(n, -1, np.int32),
        np.full((n, 2), 0.5),
        np.full(n, 7),
        np.empty((0, n), np.uint8),
    )


def test_constructors_match_numpy():
    for n in (0, 3):
        for actual, expected in zip(create_arrays(n), create_arrays.py_func(n), strict=True):
            assert_array_equal(actual, expected, strict=True)
    for n in (-1, 2**62):
        with pytest.raises(ValueError, match="negative or too large"):
            create_arrays(n)


def test_vectors_are_aligned_to_cache_lines():
    for count in range(1, 20):
        vectors = aligned_zeros(count)
        assert_array_equal(vectors, np.zeros((count, SIMD_WIDTH)), strict=True)
        assert vectors.ctypes.data % 64 == 0


@kernel
def get_tail(values):
    return values[1:]


@inline
def apply_twice(function, values):
    values = function(values)
    return function(values)


@kernel
def sum_tails(values, rng):
    return apply_twice(get_tail, values)[0] + apply_twice(get_tail, np.ones(5))[0] + 0 * rng.random()


@kernel
def get_last(values):
    return get_tail(values)[-1]


def test_calls_release_every_reference_and_views_keep_their_base():
    values, rng = np.arange(5.0), np.random.default_rng(0)

    def call_kernels():
        assert (sum_tails(values, rng), get_last(values), get_tail(values)[0]) == (3, 4, 1)
        gc.collect(0)
        statistics = rtsys.get_allocation_stats()
        return sys.getrefcount(values), sys.getrefcount(rng), statistics.alloc - statistics.free

    _nrt_python.memsys_enable_stats()
    try:
        call_kernels()
        assert call_kernels() == call_kernels()
    finally:
        _nrt_python.memsys_disable_stats()
    tail = get_tail(np.arange(1e6))
    assert_array_equal(tail, np.arange(1, 1e6))


@kernel
def compute_logs(values, out):
    for i in range(0, len(values), SIMD_WIDTH):
        store(out, (i,), 2 * math.log(math.sqrt(load(values, (i,)))))


def test_vector_logarithm_matches_numpy():
    values, out = np.geomspace(1e-300, 1e300, 1001), np.zeros(1002)
    compute_logs(values, out[:-1])
    assert_allclose(out, [*np.log(values), 0], rtol=1e-14, atol=1e-15)
