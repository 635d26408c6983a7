"""Newton's method for the logit of a precision and its trend, with derivatives from one SIMD evaluation."""

import math
from typing import Any

import numpy as np

from mixzoo.core.jit import inline, kernel
from mixzoo.core.simd import extract_element, load_full

MAX_LOGIT = 25.0
MAX_STEP = 2.0  # in either coordinate
MAX_ITERATIONS = 100
PRUNING_RATIO = 0.01
MIN_GAIN = 1e-10  # of the log-likelihood
STENCIL_STEP = 1e-3
# The factors of the odds and of the odds ratio at each point of the central-difference stencil.
ODDS_STENCIL = np.exp(STENCIL_STEP * np.array([0.0, 1, -1, 0, 0, 1, -1, 0]))
RATIO_STENCIL = np.exp(STENCIL_STEP * np.array([0.0, 0, 0, 1, -1, 1, -1, 0]))


@kernel
def to_logit(precision: float) -> float:
    return min(max(np.log(precision / (1 - precision)), -MAX_LOGIT), MAX_LOGIT)


@kernel
def _compute_step(values: Any, logit: float, trend: float, max_trend: float) -> tuple[float, float, float]:
    """An ascent step from the `values` on the stencil, and its predicted gain. Coordinates at a bound are fixed."""
    center = extract_element(values, 0)
    logit_up, logit_down = extract_element(values, 1) - center, extract_element(values, 2) - center
    trend_up, trend_down = extract_element(values, 3) - center, extract_element(values, 4) - center
    diagonal = (extract_element(values, 5) - center) + (extract_element(values, 6) - center)
    logit_score = (logit_up - logit_down) / (2 * STENCIL_STEP)
    trend_score = (trend_up - trend_down) / (2 * STENCIL_STEP)
    a, c = (logit_up + logit_down) / STENCIL_STEP**2, (trend_up + trend_down) / STENCIL_STEP**2
    b = (diagonal / STENCIL_STEP**2 - a - c) / 2
    if abs(logit) >= MAX_LOGIT and logit * logit_score >= 0:
        logit_score = b = 0.0
    if abs(trend) >= max_trend and trend * trend_score >= 0:
        trend_score = b = 0.0
    # The Hessian [[a, b], [b, c]] with absolute eigenvalues, no smaller than its rounding error, gives an ascent.
    radius, floor = math.sqrt((a - c) ** 2 / 4 + b * b), 1e-15 * abs(center) / STENCIL_STEP**2 + 1e-100
    first, second = 1 / max(abs((a + c) / 2 + radius), floor), 1 / max(abs((a + c) / 2 - radius), floor)
    mean, slope = (first + second) / 2, (first - second) / (2 * radius) if radius > 0 else 0.0
    logit_step = (mean + slope * (a - c) / 2) * logit_score + slope * b * trend_score
    trend_step = (mean - slope * (a - c) / 2) * trend_score + slope * b * logit_score
    if abs(trend) >= max_trend and trend * trend_step > 0:
        logit_step, trend_step = logit_score / max(abs(a), floor), 0.0
    scale = MAX_STEP / max(abs(logit_step), abs(trend_step), MAX_STEP)
    return scale * logit_step, scale * trend_step, scale * (logit_step * logit_score + trend_step * trend_score) / 2


@inline
def maximize_trend(
    compute_loglik: Any,
    data: Any,
    logit: float,
    trend: float,
    max_trend: float,
    relative_tolerance: float,
    incumbent: float,
) -> tuple[float, float, float]:
    """A local maximum (logit, trend, log-likelihood) with |trend| <= `max_trend`, from the given start.

    ``compute_loglik(odds, odds_ratio, data)`` takes and returns SIMD vectors. Iteration stops when the predicted gain
    is below `relative_tolerance` times the gain so far, or `PRUNING_RATIO` times the deficit to
    `incumbent`, the best log-likelihood of other starts.
    """
    loglik, start_loglik, logit_step, trend_step, gain = -np.inf, 0.0, 0.0, 0.0, 0.0
    for iteration in range(MAX_ITERATIONS):
        new_logit = min(max(logit + logit_step, -MAX_LOGIT), MAX_LOGIT)
        new_trend = min(max(trend + trend_step, -max_trend), max_trend)
        odds = load_full(ODDS_STENCIL, (0,)) * math.exp(new_logit)
        values = compute_loglik(odds, load_full(RATIO_STENCIL, (0,)) * math.exp(new_trend), data)
        if extract_element(values, 0) > loglik:
            logit, trend, loglik = new_logit, new_trend, extract_element(values, 0)
            start_loglik = start_loglik if iteration else loglik
            logit_step, trend_step, gain = _compute_step(values, logit, trend, max_trend)
        else:
            logit_step, trend_step, gain = logit_step / 4, trend_step / 4, gain / 4
        if not gain > max(MIN_GAIN, relative_tolerance * (loglik - start_loglik), PRUNING_RATIO * (incumbent - loglik)):
            break
    return logit, trend, loglik


def get_relative_tolerance(is_thorough: bool) -> float:
    """EM needs only most of each M step's gain, since its next iteration continues from the result."""
    return 0.0 if is_thorough else 0.1
