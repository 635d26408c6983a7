"""The probabilities of the DSO distribution, as polynomials in its precision π."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.simd import SIMD_WIDTH

PRECISION_GRID = (np.arange(SIMD_WIDTH) + 0.5) / SIMD_WIDTH


class PolynomialTable(NamedTuple):
    """For m levels. In the first three arrays, entry [mode, a, level] multiplies π^a (1 - π)^(degree - a)."""

    value: Array  # the probability p, of degree m - 1
    first_derivative: Array  # in π, of degree m - 2
    second_derivative: Array
    grid_log_probability: Array  # ln p on PRECISION_GRID, shaped (mode, level, grid point)
    grid_score: Array  # the derivative of ln p, with the same shape


def _compute_coefficients(n_levels: int) -> Array:
    """Sum over all searches by recursion on the length of the interval. All terms are non-negative."""
    by_length = {1: np.ones((1, 1, 1))}
    for length in range(2, n_levels + 1):
        levels = np.arange(length)
        polynomials = np.zeros((length, 2, length))
        polynomials[levels, 1, levels] = 1.0  # the cut point itself is kept
        polynomials[:, 0] = 1 / length
        for size in range(1, length):
            if size > 1:
                polynomials = _elevate_degree(polynomials)
            subinterval = by_length[size][np.minimum(levels, size - 1)]
            below = np.zeros((length, size + 1, size))
            below[:, :-1] = subinterval * (size / length)
            below[:size, 1:] += subinterval[:size]
            polynomials[:, :, :size] += below
            polynomials[:, :, -size:] += below[::-1, :, ::-1]  # the part above the cut point, by symmetry
        by_length[length] = polynomials / length
    return by_length[n_levels]


def _elevate_degree(polynomials: Array) -> Array:
    """Multiply by π + (1 - π)."""
    result = np.pad(polynomials, [(0, 0), (0, 1), (0, 0)])
    result[:, 1:] += polynomials
    return result


def _differentiate_polynomials(polynomials: Array) -> Array:
    powers = np.arange(1, polynomials.shape[1])[:, None]
    return np.ascontiguousarray(polynomials[:, 1:] * powers - polynomials[:, :-1] * powers[::-1])


def _evaluate_on_grid(polynomials: Array) -> Array:
    powers = np.arange(polynomials.shape[1])[:, None]
    basis = PRECISION_GRID**powers * (1 - PRECISION_GRID) ** powers[::-1]
    return np.ascontiguousarray(polynomials.transpose(0, 2, 1) @ basis)


@lru_cache(maxsize=32)
def get_polynomial_table(n_levels: int) -> PolynomialTable:
    value = np.ascontiguousarray(_compute_coefficients(n_levels))
    first_derivative = _differentiate_polynomials(value)
    second_derivative = _differentiate_polynomials(first_derivative)
    grid_probability = _evaluate_on_grid(value)
    grid_score = _evaluate_on_grid(first_derivative) / grid_probability
    return PolynomialTable(value, first_derivative, second_derivative, np.log(grid_probability), grid_score)
