"""What DSO and ISR share when the logit of the precision is linear in the step: the range, score and prior."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from mixzoo.core.arrays import Array, Params
from mixzoo.core.errors import MixzooError
from mixzoo.core.messages import Argument
from mixzoo.models.parameters.constraints import Interval
from mixzoo.models.parameters.labels import validate_parameter
from mixzoo.models.priors import compute_normal_log_density

# The likelihood can increase without a maximum as the precision becomes a step function, so the trend is bounded.
MAX_TREND = 5.0
TREND_RANGE = Interval(-MAX_TREND, MAX_TREND)
DIFFERENCE_STEP = 1e-5


@dataclass(frozen=True)
class MaskedInterval(Interval):
    """An `Interval` in which only the entries of the last axis where `is_free` is true are parameters."""

    is_free: tuple[bool, ...] = ()

    def count_free(self, shape: tuple[int, ...]) -> int:
        return super().count_free((*shape[:-1], sum(self.is_free)))

    def to_unconstrained(self, values: Array, reference: Array) -> Array:
        return super().to_unconstrained(values[..., np.array(self.is_free)], reference)

    def from_unconstrained(self, vector: Array, reference: Array) -> Array:
        values, mask = np.repeat(reference[np.newaxis], len(vector), axis=0), np.array(self.is_free)
        values[..., mask] = super().from_unconstrained(vector, reference[..., mask])
        return values


def validate_trend_option(precision_trend: Any) -> bool:
    if not isinstance(precision_trend, bool | np.bool_):
        message = t"{Argument('precision_trend')} must be True or False, not {precision_trend!r}."
        raise MixzooError(message, value=precision_trend)
    return bool(precision_trend)


def parse_trend(trend: Any, precision_trend: bool, shape: tuple[int, ...]) -> Params:
    """The `trend` given to `with_params`, validated; no parameter unless `precision_trend` is true."""
    if precision_trend != (trend is not None):
        raise MixzooError("Give trend if the family has precision_trend=True, and only then.", parameter="trend")
    return {"trend": validate_parameter("trend", trend, shape, -MAX_TREND, MAX_TREND)} if precision_trend else {}


def differentiate_params(evaluate: Callable[[Params], Array], params: Params) -> Params:
    """The derivatives of `evaluate` in `precision` and any `trend`, by central differences.

    `evaluate` returns an array of their shape, whose entries each depend on the corresponding parameters only.
    """
    precision = params["precision"]
    step = np.maximum(DIFFERENCE_STEP * np.minimum(precision, 1 - precision), DIFFERENCE_STEP**2)
    endpoints = {"precision": (np.maximum(precision - step, 0), np.minimum(precision + step, 1))}
    if "trend" in params:
        endpoints["trend"] = params["trend"] - DIFFERENCE_STEP, params["trend"] + DIFFERENCE_STEP
    return {
        name: (evaluate(params | {name: high}) - evaluate(params | {name: low})) / (high - low)
        for name, (low, high) in endpoints.items()
    }


def _compute_bound_probabilities(location: Any, scale: Any) -> tuple[Array, Array]:
    return ndtr((-MAX_TREND - location) / scale), ndtr((MAX_TREND - location) / scale)


def validate_trend_location(location: Any) -> None:
    if np.any(np.abs(location) > MAX_TREND):
        message = f"The prior's trend_location must lie between {-MAX_TREND:g} and {MAX_TREND:g}, not {location}."
        raise MixzooError(message, parameter="priors")


def sample_trends(location: Any, scale: Any, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Draws from the normal distribution truncated to `TREND_RANGE`."""
    return np.asarray(location + scale * ndtri(rng.uniform(*_compute_bound_probabilities(location, scale), shape)))


def compute_trend_log_prior(trends: Array, location: Any, scale: Any) -> Array:
    """The log-density of the distribution of `sample_trends`."""
    low, high = _compute_bound_probabilities(location, scale)
    log_density = compute_normal_log_density(trends, location, scale) - np.log(high - low)
    return np.where(abs(trends) <= MAX_TREND, log_density, -np.inf)
