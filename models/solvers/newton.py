"""Newton's method for any smooth log-likelihood, with a ridge penalty on the coefficients.

`run_newton` takes functions as arguments, so it must stay `inline`: Numba cannot cache a kernel that passes a function
at run time.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.jit import inline, kernel


class Ridge(NamedTuple):
    """A quadratic penalty on coefficients - `prior`. The penalty of the slopes is separate: a step may estimate it."""

    prior: Array  # (coefficient,)
    is_slope: Array  # (coefficient,)
    intercept_penalty: float


class StepControl(NamedTuple):
    """The safeguards and the stopping rule. The function that solves for a step defines its size and its error."""

    max_step_size: float
    tolerance: float  # the iteration stops after a step whose error is at most this
    uses_line_search: bool
    min_improvement: float = 1e-11  # predicted for the objective; the line search tries no shorter step


@inline
def run_newton(
    evaluate: Callable[..., tuple[float, Any]],
    differentiate: Callable[..., tuple[Array, Array]],
    data: Any,
    solve_step: Callable[..., tuple[Array, float, float, float]],
    step_options: Any,
    coefficients: Array,
    ridge: Ridge,
    penalty: float,
    control: StepControl,
    max_steps: int,
) -> float:
    """Increase the penalized log-likelihood, in place on `coefficients` (coefficient,). Returns the final `penalty`.

    Parameters
    ----------
    evaluate
        Maps (data, coefficients) to the log-likelihood and the terms of the rows.
    differentiate
        Maps (data, row terms) to the gradient and the information, without the penalty.
    solve_step
        Maps (log-likelihood, gradient, information, coefficients, ridge, penalty, step_options) to the Newton step,
        its size, its error and the next penalty. It may overwrite the information.
    """
    loglik, row_terms = evaluate(data, coefficients)
    proposal = np.empty(len(coefficients))
    for step_index in range(max_steps):
        if step_index > 0 and not control.uses_line_search:
            loglik, row_terms = evaluate(data, coefficients)
        gradient, information = differentiate(data, row_terms)
        step, size, error, penalty = solve_step(
            loglik, gradient, information, coefficients, ridge, penalty, step_options
        )
        step_length = min(1.0, control.max_step_size / (size + 1e-300))
        if control.uses_line_search:
            objective = loglik - _compute_ridge_term(coefficients, ridge, penalty)
            decrement = 0.0
            for j in range(len(step)):
                decrement += step[j] * _penalize_derivative(gradient, coefficients, ridge, penalty, j)
            while step_length * decrement > control.min_improvement:
                for j in range(len(step)):
                    proposal[j] = coefficients[j] + step_length * step[j]
                new_loglik, new_row_terms = evaluate(data, proposal)
                if new_loglik - _compute_ridge_term(proposal, ridge, penalty) >= objective:
                    _add_step(coefficients, step, step_length)
                    loglik, row_terms = new_loglik, new_row_terms
                    break
                step_length /= 4
            else:
                break
        else:
            _add_step(coefficients, step, step_length)
        if not error > control.tolerance:
            break
    return penalty


@kernel
def solve_fixed_ridge_step(
    loglik: float, gradient: Array, information: Array, coefficients: Array, ridge: Ridge, penalty: float, jitter: float
) -> tuple[Array, float, float, float]:
    """A `solve_step` for any information matrix, to whose diagonal it adds `jitter`, relative and absolute.

    The size is the largest change of a coefficient, and the error is the squared Newton decrement.
    """
    gradient = gradient.copy()
    for j in range(len(gradient)):
        gradient[j] = _penalize_derivative(gradient, coefficients, ridge, penalty, j)
        information[j, j] += _get_penalty(ridge, penalty, j)
        information[j, j] += jitter * (1 + information[j, j])
    step = np.linalg.solve(information, gradient) if np.isfinite(loglik) else gradient
    return step, np.abs(step).max(), compute_dot(step, gradient), penalty


@inline
def _get_penalty(ridge: Ridge, penalty: float, index: int) -> float:
    return penalty if ridge.is_slope[index] else ridge.intercept_penalty


@kernel
def _compute_ridge_term(coefficients: Array, ridge: Ridge, penalty: float) -> float:
    total = 0.0
    for j in range(len(coefficients)):
        total += _get_penalty(ridge, penalty, j) * (coefficients[j] - ridge.prior[j]) ** 2
    return total / 2


@inline
def _penalize_derivative(gradient: Array, coefficients: Array, ridge: Ridge, penalty: float, index: int) -> Any:
    return gradient[index] - _get_penalty(ridge, penalty, index) * (coefficients[index] - ridge.prior[index])


@kernel
def _add_step(coefficients: Array, step: Array, step_length: float) -> None:
    for j in range(len(step)):
        coefficients[j] += step_length * step[j]


@kernel
def compute_dot(a: Array, b: Array) -> float:
    """For short vectors this is faster than a BLAS call."""
    total = 0.0
    for j in range(len(a)):
        total += a[j] * b[j]
    return total
