"""Compiled log-probabilities and shape estimation for the negative binomial distribution.

A case is one cluster of one run. The cells of column j hold its distinct counts, in increasing order, from
`values[starts[j]]` on. Consecutive counts use the recurrence Γ(x + 1) = x Γ(x).
"""

import math

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.jit import inline, kernel
from mixzoo.models.component import LOG_ZERO
from mixzoo.models.families.exponential.polygamma import compute_polygammas
from mixzoo.models.solvers.scalar_newton import run_scalar_newton, take_newton_step

MIN_SHAPE = 1e-6
MAX_SHAPE = 1e6  # practically a Poisson distribution


@inline
def _compute_stirling_error(x: float) -> float:
    """ln Γ(x) minus Stirling's approximation, for x ≥ 15."""
    z = 1 / (x * x)
    return (1 / 12 - z * (1 / 360 - z * (1 / 1260 - z * (1 / 1680 - z / 1188)))) / x


@kernel
def compute_log_masses(values: Array, log_factorials: Array, starts: Array, means: Array, shapes: Array) -> Array:
    """The log-probabilities (case, cell) under `means` and `shapes` (case, column)."""
    out = np.empty((len(means), len(values)))
    for i in range(len(means)):
        for j in range(len(starts)):
            mean, shape = means[i, j], shapes[i, j]
            log_zero_mass = -shape * math.log1p(mean / shape)
            natural = math.log(mean / (mean + shape)) if mean > 0 else LOG_ZERO
            log_rising, previous = 0.0, 0.0  # the log rising factorial, ln Γ(shape + value) - ln Γ(shape)
            for cell in range(starts[j], starts[j + 1] if j + 1 < len(starts) else len(values)):
                value = values[cell]
                if value == previous + 1:
                    log_rising += math.log(shape + previous)
                elif value and shape < 15:
                    log_rising = math.lgamma(shape + value) - math.lgamma(shape)
                elif value:  # the difference of two large values of lgamma would lose precision
                    log_rising = (shape - 0.5) * math.log1p(value / shape) + value * (math.log(shape + value) - 1)
                    log_rising += _compute_stirling_error(shape + value) - _compute_stirling_error(shape)
                out[i, cell] = max(log_zero_mass + log_rising - log_factorials[cell] + value * natural, LOG_ZERO)
                previous = value
    return out


@inline
def _compute_shape_derivatives(
    shape: float, data: tuple[Array, Array, int, range, float, float]
) -> tuple[float, float]:
    values, counts, i, cells, size, mean = data
    score, hessian = -size * math.log1p(mean / shape), size * mean / (shape * (shape + mean))
    digamma, trigamma = compute_polygammas(shape)
    first, second, previous = 0.0, 0.0, 0.0  # the derivatives of the log rising factorial
    for cell in cells:
        if values[cell] == previous + 1:
            first, second = first + 1 / (shape + previous), second - 1 / (shape + previous) ** 2
        elif values[cell]:
            first, second = compute_polygammas(shape + values[cell])
            first, second = first - digamma, second - trigamma
        score += counts[i, cell] * first
        hessian += counts[i, cell] * second
        previous = values[cell]
    return score, hessian


@inline
def _update_shape(shape: float, score: float, hessian: float, state: None) -> tuple[float, None, bool]:
    """A step of at most 1 in ln `shape`. A small step, a small Newton decrement or `MAX_SHAPE` ends the iteration."""
    log_step = take_newton_step(0.0, score, score + shape * hessian, -1.0, 1.0)
    proposal = min(max(shape * math.exp(log_step), MIN_SHAPE), MAX_SHAPE)
    is_improving = abs(log_step) > 1e-4 and abs(log_step * score * proposal) > 1e-9 and proposal < MAX_SHAPE
    return proposal, state, not is_improving


@kernel
def fit_shapes(values: Array, starts: Array, counts: Array, means: Array, shapes: Array, warm_start: bool) -> None:
    """Maximize over `shapes` (case, column) in place, for `counts` (case, cell), by Newton's method on ln shape.

    The iteration starts from the moment estimate, or from `shapes` if `warm_start`.
    """
    for i in range(len(means)):
        for j in range(len(starts)):
            cells, mean = range(starts[j], starts[j + 1] if j + 1 < len(starts) else len(values)), means[i, j]
            size, sum_of_squares = 0.0, 0.0
            for cell in cells:
                size += counts[i, cell]
                sum_of_squares += counts[i, cell] * (values[cell] - mean) ** 2
            # The maximum is finite, and unique, exactly when the counts are overdispersed.
            excess_variance = sum_of_squares / size - mean
            if not (excess_variance > mean**2 / MAX_SHAPE and mean > 0):
                shapes[i, j] = MAX_SHAPE
                continue
            shape = shapes[i, j] if warm_start and shapes[i, j] < 1e4 else mean**2 / excess_variance
            shape = min(max(shape, MIN_SHAPE), MAX_SHAPE)
            data = values, counts, i, cells, size, mean
            shapes[i, j] = run_scalar_newton(_compute_shape_derivatives, data, _update_shape, None, shape, max_steps=30)
