"""Newton's method for one parameter, and its update rule for a precision.

The functions that take functions as arguments must stay `inline`: Numba cannot cache a kernel that passes a function
at run time.
"""

from collections.abc import Callable
from typing import Any

from mixzoo.core.jit import inline

Derivatives = Callable[[float, Any], tuple[float, float]]


@inline
def run_scalar_newton(
    compute_derivatives: Derivatives, data: Any, update: Callable[..., Any], state: Any, point: float, max_steps: int
) -> float:
    """The root of a score, starting from `point`.

    Parameters
    ----------
    compute_derivatives
        Maps (point, data) to the score and its derivative.
    update
        Maps (point, score, derivative, state) to the next point, the next state and whether the iteration has
        converged. It chooses the scale and the bounds of `take_newton_step`.
    """
    for _ in range(max_steps):
        score, derivative = compute_derivatives(point, data)
        point, state, has_converged = update(point, score, derivative, state)
        if has_converged:
            break
    return point


@inline
def maximize_precision(compute_derivatives: Derivatives, data: Any, start: float, min_precision: float) -> float:
    """The optimal π in [min_precision, 1], for a likelihood that is a product of polynomials in π and 1 - π."""
    return run_scalar_newton(compute_derivatives, data, _update_precision, (min_precision, -1.0, 1.0), start, 60)


@inline
def _update_precision(precision: float, score: float, hessian: float, state: Any) -> tuple[float, Any, bool]:
    """A step towards the root of (1 - π) times the score, or bisection if it leaves the bracket (low, high).

    The factor 1 - π removes the pole at π = 1, which is close to many optima.
    """
    min_precision, low, high = state
    complement = 1.0 - precision
    if score > 0:
        low = precision
    else:
        high = precision
    derivative = complement * hessian - score
    proposal = take_newton_step(precision, complement * score, derivative, min_precision, 1.0)
    has_converged = high == min_precision
    if has_converged:
        proposal = min_precision
    elif proposal > 1 - 1e-13 and high == 1:
        proposal = 1 - complement * (1e-3 if derivative < 0 else 0.5)
    elif not low <= proposal <= high:
        proposal = (max(low, min_precision) + high) / 2
    else:
        has_converged = abs(proposal - precision) < 1e-3 * complement
    return proposal, (min_precision, low, high), has_converged or proposal > 1 - 1e-15


@inline
def take_newton_step(point: float, value: float, derivative: float, lower: float, upper: float) -> float:
    """The next point in [lower, upper], towards the root of a function that is positive below the root.

    `value` and `derivative` are those of the function at `point`. Unless `derivative` is negative, Newton's step
    leads away from the root, and the bound on the side of the root is returned.
    """
    if derivative < 0:
        return min(max(point - value / derivative, lower), upper)
    return upper if value > 0 else lower
