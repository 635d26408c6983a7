"""Compiled probabilities and M step of the DSO distribution.

A case is one column of one cluster of one run. The polynomial arguments are the arrays of `PolynomialTable`.
"""

import math
from typing import Any

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.jit import inline, kernel
from mixzoo.core.simd import (
    SIMD_WIDTH,
    broadcast,
    load,
    load_full,
    maximum,
    reduce_max,
    reduce_sum,
    select_if_less,
    store,
)
from mixzoo.models.families.ordinal.dso_table import PRECISION_GRID
from mixzoo.models.solvers.scalar_newton import maximize_precision


@inline
def _evaluate_levels(polynomial: Array, mode: int, level: int, precision: float) -> Any:
    """The values at `SIMD_WIDTH` consecutive levels from `level`, by Horner's method."""
    value, power = broadcast(0.0), 1.0
    for a in range(polynomial.shape[1]):
        value = value * (1.0 - precision) + load(polynomial, (mode, a, level)) * power
        power *= precision
    return value


@kernel
def evaluate_polynomials(polynomial: Array, modes: Array, precisions: Array) -> Array:
    """The values of `polynomial` at `modes` and `precisions` (case,), shaped (case, level)."""
    out = np.empty((len(modes), len(polynomial)))
    for i in range(len(modes)):
        for level in range(0, len(polynomial), SIMD_WIDTH):
            store(out, (i, level), _evaluate_levels(polynomial, modes[i], level, precisions[i]))
    return out


@inline
def fill_masses(out: Array, polynomial: Array, mode: int, precision: float) -> None:
    for level in range(0, len(out), SIMD_WIDTH):
        store(out, (level,), maximum(_evaluate_levels(polynomial, mode, level, precision), 1e-300))


@kernel
def compute_loglik(counts: Array, i: int, mode: int, precision: float, polynomial: Array) -> float:
    """Σ count ln p for case `i` of `counts` (case, level)."""
    terms = broadcast(0.0)
    for level in range(0, len(polynomial), SIMD_WIDTH):
        masses = maximum(_evaluate_levels(polynomial, mode, level, precision), 1e-300)
        terms += load(counts, (i, level)) * math.log(masses)
    return reduce_sum(terms)


@inline
def _compute_precision_derivatives(
    precision: float, data: tuple[Array, int, int, Array, Array, Array]
) -> tuple[float, float]:
    """The score and the Hessian of case `i` at a fixed `mode`."""
    counts, i, mode, value, first_derivative, second_derivative = data
    scores, hessians = broadcast(0.0), broadcast(0.0)
    for level in range(0, len(value), SIMD_WIDTH):
        inverse = 1.0 / maximum(_evaluate_levels(value, mode, level, precision), 1e-100)
        ratio = _evaluate_levels(first_derivative, mode, level, precision) * inverse
        count = load(counts, (i, level))
        scores += count * ratio
        curvature = _evaluate_levels(second_derivative, mode, level, precision)
        hessians += count * (curvature * inverse - ratio * ratio)
    return reduce_sum(scores), reduce_sum(hessians)


@kernel
def maximize_params(
    counts: Array,
    modes: Array,
    precisions: Array,
    searches_modes: bool,
    value: Array,
    first_derivative: Array,
    second_derivative: Array,
    grid_log_probability: Array,
    grid_score: Array,
) -> None:
    """Maximize Σ count ln p for `counts` (case, level) in place: over `precisions`, and `modes` if `searches_modes`.

    ln p is concave in π, so its tangents on a coarse grid bound each mode from above, and
    Newton's method runs only for the modes whose bound reaches the best value on the grid.
    """
    n_cases, n_levels = counts.shape
    upper_bounds, grid_logliks = np.zeros(n_levels), np.empty((n_levels, SIMD_WIDTH))
    grid = load_full(PRECISION_GRID, (0,))
    for i in range(n_cases):
        previous_mode, previous_precision = modes[i], min(precisions[i], 1 - 1e-9)
        first_mode, last_mode = (0, n_levels - 1) if searches_modes else (previous_mode, previous_mode)
        size, modal_level = 0.0, first_mode
        for level in range(n_levels):
            size += counts[i, level]
            modal_level = level if searches_modes and counts[i, level] > counts[i, modal_level] else modal_level
        if size - counts[i, modal_level] <= 1e-14 * size:  # a point mass, or no observed value
            modes[i], precisions[i] = modal_level, 1.0 if size > 0 else 0.0
            continue
        lower_bound, n_candidates = -np.inf, 0
        if searches_modes:
            grid_maxima = broadcast(-np.inf)
            for mode in range(n_levels):
                logliks, scores = broadcast(0.0), broadcast(0.0)
                for level in range(n_levels):
                    logliks += load_full(grid_log_probability, (mode, level, 0)) * counts[i, level]
                    scores += load_full(grid_score, (mode, level, 0)) * counts[i, level]
                store(grid_logliks, (mode, 0), logliks)
                grid_maxima = maximum(grid_maxima, logliks)
                upper_bounds[mode] = reduce_max(logliks + maximum(scores, 0.0 - scores) * (0.5 / SIMD_WIDTH))
            lower_bound = reduce_max(grid_maxima)
            for mode in range(n_levels):
                n_candidates += upper_bounds[mode] >= lower_bound
        best_loglik = -np.inf
        for mode in range(first_mode, last_mode + 1):
            if upper_bounds[mode] < max(lower_bound, best_loglik):
                continue
            start = previous_precision
            if searches_modes:
                logliks = load_full(grid_logliks, (mode, 0))
                grid_start = reduce_max(select_if_less(logliks, reduce_max(logliks), 0.0, grid))
                start = start if mode == previous_mode and abs(start - grid_start) < 1 / SIMD_WIDTH else grid_start
            data = counts, i, mode, value, first_derivative, second_derivative
            precision = maximize_precision(_compute_precision_derivatives, data, start, 0.0)
            loglik = compute_loglik(counts, i, mode, precision, value) if n_candidates > 1 else 0.0
            if loglik > best_loglik:
                best_loglik, modes[i], precisions[i] = loglik, mode, precision
            if n_candidates <= 1:
                break
