"""The prior of ISR clusters with a precision trend."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, logit

from mixzoo.core.arrays import Array, Params
from mixzoo.models.families.precision_trend import compute_trend_log_prior, sample_trends, validate_trend_location
from mixzoo.models.families.ranking.centered_prior import CenteredPrior
from mixzoo.models.priors import GibbsContext, Variable

LINE_PROPOSAL_RATE = 0.4  # the share of updates that move the trend
LINE_POINT_COUNT = 8


@dataclass(frozen=True, eq=False)
class ISRTrendPrior(CenteredPrior, tag="isr-trend.prior"):
    """A `CenteredPrior` in which trends are Normal(`trend_location`, `trend_scale`), truncated to their range."""

    trend_location: Any = 0.0
    trend_scale: Any = 1.0

    def __post_init__(self) -> None:
        validate_trend_location(self.trend_location)

    def sample_params(self, shape: tuple[int, int], rng: np.random.Generator) -> Params:
        trends = sample_trends(self.trend_location, self.trend_scale, shape, rng)
        return super().sample_params(shape, rng) | {"trend": trends}

    def compute_log_prior(self, params: Params) -> Array:
        trend_terms = compute_trend_log_prior(params["trend"], self.trend_location, self.trend_scale)
        return np.asarray(super().compute_log_prior(params) + trend_terms.sum(axis=1))

    def project_to_support(self, params: Params) -> Params:
        """If the precision is lowered, a negative trend rises so that the last insertion keeps its precision."""
        projected, trends = super().project_to_support(params), params["trend"]
        excess = np.maximum(logit(params["precision"]) - logit(projected["precision"]), 0)
        raised = np.minimum(trends + excess / (len(self.model.items) / 2 - 1), 0)
        return projected | {"trend": np.where(trends < 0, raised, trends)}

    def _propose_candidates(self, context: GibbsContext, current: Params) -> tuple[Params, Array, int]:
        """Adds a grid on a random line through the current logit of the precision and trend."""
        rng, n_runs = context.rng, len(current["trend"])
        if rng.random() >= LINE_PROPOSAL_RATE:
            return super()._propose_candidates(context, current)
        index = int(rng.integers(LINE_POINT_COUNT))
        offsets = (np.arange(LINE_POINT_COUNT) - index) * np.exp(rng.uniform(-1, 1.5)) / np.sqrt(context.counts.sum())
        precisions = expit(logit(current["precision"])[:, np.newaxis] + rng.normal(0, 1, (n_runs, 1)) * offsets)
        trends = current["trend"][:, np.newaxis] + rng.normal(0, 1, (n_runs, 1)) * offsets
        log_prior = compute_trend_log_prior(trends, self.trend_location, self.trend_scale)
        is_valid = (precisions > 0.5) & (precisions < 1) & np.isfinite(log_prior)
        candidates = {
            "center": np.repeat(current["center"][:, np.newaxis], LINE_POINT_COUNT, axis=1),
            "precision": np.where(is_valid, precisions, 0.75),
            "trend": np.where(is_valid, trends, 0.0),
        }
        log_prior += self._compute_precision_log_kernel(candidates["precision"])
        log_prior += np.log(candidates["precision"] * (1 - candidates["precision"]))  # the Jacobian of the logit
        return candidates, np.where(is_valid, log_prior, -np.inf), index

    def get_variables(self, params: Params) -> dict[str, Variable]:
        return super().get_variables(params) | {"trend": Variable((), params["trend"])}
