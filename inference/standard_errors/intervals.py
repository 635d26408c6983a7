"""Wald intervals on the scale on which a parameter's range is the whole line."""

from typing import Any

import numpy as np
from scipy.special import expit, ndtri, stdtrit

from mixzoo.core.arrays import Array


def compute_link_derivatives(estimates: Array, low: Any, high: Any) -> Array:
    """The derivative of the logit for a bounded range, of the logarithm for a half-line, and otherwise 1."""
    with np.errstate(divide="ignore", invalid="ignore"):
        derivatives = 1 / (estimates - low) + 1 / (high - estimates)
    return np.where(np.isinf(low) & np.isinf(high), 1.0, derivatives)


def compute_intervals(
    estimates: Array, errors: Array, low: Any, high: Any, level: float, degrees_of_freedom: float = np.inf
) -> tuple[Array, Array]:
    """The limits of the intervals of `estimates` that lie between `low` and `high`, given their standard `errors`."""
    probability = (1 + level) / 2
    quantile = ndtri(probability) if np.isinf(degrees_of_freedom) else stdtrit(degrees_of_freedom, probability)
    with np.errstate(all="ignore"):
        offsets = np.multiply.outer([-quantile, quantile], errors * compute_link_derivatives(estimates, low, high))
        above, below = estimates - low, high - estimates
        limits = np.select(
            [errors == 0, np.isfinite(above + below), np.isfinite(above), np.isfinite(below)],
            [
                estimates,
                low + (above + below) * expit(np.log(above / below) + offsets),
                low + above * np.exp(offsets),
                high - below * np.exp(-offsets),
            ],
            estimates + offsets,
        )
    return limits[0], limits[1]
