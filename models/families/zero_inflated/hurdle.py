"""Hurdle models: a point mass at 0, and a continuous distribution for the other values.

The inner model sees the zeros as missing values. Its statistics are restricted to the nonzero values, so that one
M step reaches the maximum however many zeros there are.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mixzoo.core.arrays import Array, Params
from mixzoo.datasets.tables.frames import as_frame
from mixzoo.datasets.tables.numbers import Support, as_numbers
from mixzoo.models.capabilities import EStepResult, HasIterationCost, HasNestedModels
from mixzoo.models.component import ComponentModel, EStep, MStepOptions
from mixzoo.models.e_steps.linear import FeatureCache, LinearEStep
from mixzoo.models.e_steps.lookup import compute_safe_log
from mixzoo.models.e_steps.spurious import MIN_VARIANCE_RATIO
from mixzoo.models.encoders.base import Encoder
from mixzoo.models.encoders.numeric import NumericEncoder
from mixzoo.models.encoders.statistics import SummaryStatistics, compute_proportion
from mixzoo.models.families.exponential.positive import Gamma
from mixzoo.models.families.gaussian.model import GaussianModel
from mixzoo.models.families.lognormal import LogNormalModel
from mixzoo.models.families.zero_inflated.base import ZERO_PROBABILITY, ZeroMassModel, get_inner_params
from mixzoo.models.parameters.constraints import MIN_POSITIVE

MIN_NONZERO_FRACTION = 1e-6  # of a cluster; below this, a column's statistics are mostly rounding error
# Numbers of nonzero values, and for each the least spread as a fraction of the clusters' pooled one.
SPREAD_BOUND_KNOTS = (1, 2, 5, 10), (1, MIN_VARIANCE_RATIO, MIN_VARIANCE_RATIO, 0)


@dataclass(frozen=True, eq=False)
class HurdleEncoder(NumericEncoder):
    """Accepts 0 and whatever `inner` accepts."""

    inner: Encoder = field(kw_only=True)

    @property
    def point_masses(self) -> tuple[float, ...]:
        return (0.0,)

    def get_sample_space(self) -> set[Hashable]:
        return {(name, "density with a point mass at 0") for name in self.columns}

    def encode(self, data: Any) -> Array:
        frame = as_frame(data, self.columns)
        rows = as_numbers(frame, self.support, self.family_name)
        self.inner.encode(frame.mask(rows == 0))
        return rows

    def compute_summary_statistics(self, rows: Array, counts: Array) -> SummaryStatistics:
        return super().compute_summary_statistics(rows, counts) | {
            ("share of zeros", name): compute_proportion(values == 0, ~np.isnan(values), counts)
            for name, values in self.to_numeric_columns(rows).items()
        }


class HurdleData(NamedTuple):
    inner: Any  # the inner model's prepared data, with the zeros missing
    indicators: FeatureCache  # for each column whether the value is 0, then for each whether it is observed and nonzero


class HurdleStatistics(NamedTuple):
    """The parts of the statistics. All but the first are shaped (run, cluster, column)."""

    inner: Array
    zero_counts: Array
    nonzero_counts: Array

    @classmethod
    def from_array(cls, statistics: Array, n_columns: int) -> HurdleStatistics:
        counts = np.maximum(statistics[..., -2 * n_columns :], 0)
        return cls(statistics[..., : -2 * n_columns].copy(), counts[..., :n_columns], counts[..., n_columns:])


def _add_normal_moments(statistics: Array, counts: Array, means: Array, variances: Array) -> None:
    """Add `counts` (run, cluster, column) expected values to the `statistics` of a diagonal Gaussian, in place."""
    n_columns = means.shape[2]
    statistics[..., :n_columns] += counts * means
    statistics[..., n_columns:-1] += counts * (variances + means * means)


class HurdleEStep(EStep):
    is_divisible = True

    def __init__(self, model: HurdleModel, data: HurdleData, params: Params) -> None:
        probabilities = params[ZERO_PROBABILITY]
        self.params, self.is_normal = params, model.normal_model is not None
        self.inner: EStep = model.inner.create_e_step(data.inner, params)
        log_probabilities = compute_safe_log(np.concatenate([probabilities, 1 - probabilities], axis=2))
        self.indicators = LinearEStep(data.indicators, log_probabilities)
        self.sizes = np.zeros(probabilities.shape[:2])

    def compute_log_density(self, span: slice) -> Array:
        log_density = self.inner.compute_log_density(span)
        log_density += self.indicators.compute_log_density(span)
        return log_density

    def accumulate_statistics(self, span: slice, memberships: Array) -> None:
        self.inner.accumulate_statistics(span, memberships)
        self.indicators.accumulate_statistics(span, memberships)
        if self.is_normal:
            self.sizes += memberships.sum(axis=2)

    def get_statistics(self) -> Array:
        inner_statistics, counts = self.inner.get_statistics(), self.indicators.get_statistics()
        if self.is_normal:  # a Gaussian E step has imputed the zeros and the missing values
            imputed_counts = self.sizes[..., np.newaxis] - counts[..., counts.shape[2] // 2 :]
            _add_normal_moments(inner_statistics, -imputed_counts, self.params["mean"], self.params["variance"])
        return np.concatenate([inner_statistics, counts], axis=2)


@dataclass(frozen=True, eq=False)
class HurdleModel(ZeroMassModel, tag="zero-inflated.hurdle"):
    """`inner` is a diagonal `GaussianModel` or `LogNormalModel`, or a continuous `ExponentialModel`.

    A cluster may have almost no nonzero values in a column, and the likelihood is unbounded in their spread.
    The M step therefore applies the lower bound of `_bound_spreads`.
    """

    @cached_property
    def normal_model(self) -> GaussianModel | None:
        """The Gaussian model whose statistics `inner` uses, if any."""
        model = self.inner.normal_model if isinstance(self.inner, LogNormalModel) else self.inner
        return model if isinstance(model, GaussianModel) else None

    @cached_property
    def encoder(self) -> HurdleEncoder:
        inner = self.inner.encoder
        return HurdleEncoder(self.columns, Support(inner.support.low), inner.family_name, inner=inner)

    def prepare_data(self, rows: Array) -> HurdleData:
        indicators = FeatureCache(rows, _compute_indicators, 2 * len(self.columns))
        return HurdleData(self.inner.prepare_data(self.mask_zeros(rows)), indicators)

    def estimate_iteration_cost(self, prepared_data: HurdleData) -> float:
        if isinstance(self.inner, HasIterationCost):
            return 2 * self.inner.estimate_iteration_cost(prepared_data.inner)
        return 2 * len(prepared_data.indicators.rows)

    def create_e_step(self, prepared_data: HurdleData, params: Params) -> HurdleEStep:
        return HurdleEStep(self, prepared_data, params)

    def run_m_step(
        self, prepared_data: HurdleData, statistics: Array, sizes: Array, previous: Params, options: MStepOptions
    ) -> Params:
        parts = HurdleStatistics.from_array(statistics, len(self.columns))
        if self.normal_model is None:
            self._bound_exponential_statistics(parts, sizes, previous, options)
        else:
            self._complete_normal_statistics(self.normal_model, parts, sizes, previous, options)
        params: Params = self.inner.run_m_step(prepared_data.inner, parts.inner, sizes, previous, options)
        totals = parts.zero_counts + parts.nonzero_counts
        probabilities = np.divide(parts.zero_counts, totals, out=previous[ZERO_PROBABILITY].copy(), where=totals > 0)
        return params | {ZERO_PROBABILITY: probabilities}

    def _bound_exponential_statistics(
        self, parts: HurdleStatistics, sizes: Array, previous: Params, options: MStepOptions
    ) -> None:
        """Clear the statistics of columns without data, and bound a gamma's spread, ln E[x] - E[ln x], in place."""
        totals, counts = self.inner.split_sums(parts.inner), parts.nonzero_counts
        has_data = counts > MIN_NONZERO_FRACTION * sizes[..., np.newaxis]
        if isinstance(self.inner.family, Gamma):
            with np.errstate(all="ignore"):
                log_means = np.log(totals[0] / totals[2])
                spreads = np.where(has_data, log_means - totals[1] / totals[2], 0)
                previous_spreads = np.log(previous["mean"][..., 0]) - previous["mean"][..., 1]
                totals[1] = totals[2] * (log_means - _bound_spreads(spreads, previous_spreads, counts, sizes, options))
        totals[:, ~has_data] = 0

    def _complete_normal_statistics(
        self, model: GaussianModel, parts: HurdleStatistics, sizes: Array, previous: Params, options: MStepOptions
    ) -> None:
        """Impute the zeros from the moments of the nonzero values, in place.

        Variances that are constrained across columns or clusters have no closed form, and get one EM step.
        """
        n_columns, counts, variances = len(self.columns), parts.nonzero_counts, previous["variance"]
        has_data, divisors = counts > MIN_NONZERO_FRACTION * sizes[..., np.newaxis], np.maximum(counts, 1e-100)
        means = np.where(has_data, parts.inner[..., :n_columns] / divisors, previous["mean"])
        if model.covariance_type == ("VVI" if n_columns > 1 else "VII"):
            estimates = np.where(has_data, parts.inner[..., n_columns:-1] / divisors - means * means, 0)
            variances, counts = _bound_spreads(estimates, variances, counts, sizes, options), np.zeros_like(counts)
            parts.inner[..., :-1] = 0
        _add_normal_moments(parts.inner, sizes[..., np.newaxis] - counts, means, variances)

    def compute_score(self, e_step: EStepResult) -> Params:
        parts, params = HurdleStatistics.from_array(e_step.statistics, len(self.columns)), e_step.params
        if self.normal_model is not None:
            imputed_counts = e_step.sizes[..., np.newaxis] - parts.nonzero_counts
            _add_normal_moments(parts.inner, imputed_counts, params["mean"], params["variance"])
        score: Params = self.inner.compute_score(
            EStepResult(e_step.prepared_data.inner, get_inner_params(params), parts.inner, *e_step[3:])
        )
        zero_terms = parts.zero_counts / np.maximum(params[ZERO_PROBABILITY], MIN_POSITIVE)
        nonzero_terms = parts.nonzero_counts / np.maximum(1 - params[ZERO_PROBABILITY], MIN_POSITIVE)
        return score | {ZERO_PROBABILITY: zero_terms - nonzero_terms}

    def convert_nested_params(self, model: ComponentModel, params: Params) -> Params | None:
        if not (isinstance(model, HurdleModel) and isinstance(self.inner, HasNestedModels)):
            return None
        converted = self.inner.convert_nested_params(model.inner, get_inner_params(params))
        return converted and converted | {ZERO_PROBABILITY: params[ZERO_PROBABILITY]}


def _compute_indicators(rows: Array) -> Array:
    return np.hstack([rows == 0, abs(rows) > 0], dtype=float)


def _bound_spreads(spreads: Array, previous: Array, counts: Array, sizes: Array, options: MStepOptions) -> Array:
    """`spreads` (run, cluster, column), raised where they are estimated from small `counts` of nonzero values.

    The bound applies in full if half of the cluster's values are zero or missing, and vanishes if none is: the inner
    model then rejects a run that collapses. It depends on the memberships, so raising a spread above its `previous`
    value can lower the likelihood and make EM cycle. That is done only while `options.select_dimension` allows it.
    """
    spreads = np.fmax(spreads, 0)
    pooled = (counts * spreads).sum(axis=1, keepdims=True) / np.maximum(counts.sum(axis=1, keepdims=True), 1e-100)
    sparsity = np.minimum(2 - 2 * counts / sizes[..., np.newaxis], 1)
    bounds = sparsity * np.interp(counts, *SPREAD_BOUND_KNOTS) * pooled
    return np.asarray(np.maximum(spreads, bounds if options.select_dimension else np.minimum(bounds, previous)))
