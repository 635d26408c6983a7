"""Compiled derivatives of ln Γ, and the likelihood equation for the shape of a gamma distribution."""

import math

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.jit import inline, kernel
from mixzoo.models.solvers.scalar_newton import run_scalar_newton, take_newton_step


@inline
def compute_polygammas(x: float) -> tuple[float, float]:
    """ψ(x) and ψ'(x), by recurrence up to x = 8 and then the asymptotic series."""
    digamma, trigamma = 0.0, 0.0
    while x < 8:
        digamma, trigamma, x = digamma - 1 / x, trigamma + 1 / (x * x), x + 1
    y = 1 / x
    z = y * y
    digamma += math.log(x) - y / 2 - z * (1 / 12 - z * (1 / 120 - z * (1 / 252 - z * (1 / 240 - z / 132))))
    return digamma, trigamma + y + z * (0.5 + y * (1 / 6 - z * (1 / 30 - z * (1 / 42 - z / 30))))


@inline
def _compute_shape_derivatives(shape: float, log_mean_ratio: float) -> tuple[float, float]:
    """The residual of the likelihood equation, and its derivative in 1 / `shape`."""
    digamma, trigamma = compute_polygammas(shape)
    return log_mean_ratio - (math.log(shape) - digamma), shape - shape**2 * trigamma


@inline
def _update_shape(shape: float, residual: float, derivative: float, state: None) -> tuple[float, None, bool]:
    return 1 / take_newton_step(1 / shape, residual, derivative, 0.5 / shape, 2 / shape), state, False


@kernel
def solve_gamma_shapes(log_mean_ratios: Array) -> Array:
    """For each s = ln E[x] - E[ln x], the root a of ln a - ψ(a) = s; NaN unless 1e-10 < s < 1e4.

    The method is Newton's on 1 / a, from Minka's approximation. Finite floats cannot give a larger s.
    """
    shapes = np.full(len(log_mean_ratios), np.nan)
    for i, s in enumerate(log_mean_ratios):
        if 1e-10 < s < 1e4:
            start = (3 - s + math.sqrt((s - 3) ** 2 + 24 * s)) / (12 * s)
            shapes[i] = run_scalar_newton(_compute_shape_derivatives, s, _update_shape, None, start, max_steps=4)
    return shapes
