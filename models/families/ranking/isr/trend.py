"""The component model of `ISR` with `precision_trend`."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from scipy.special import expit, logit

from mixzoo.core.arrays import Array, Params
from mixzoo.models.capabilities import EStepResult
from mixzoo.models.component import ComponentModel, MStepOptions
from mixzoo.models.e_steps.tabulated import TabulatedEStep
from mixzoo.models.families.precision_trend import TREND_RANGE, differentiate_params
from mixzoo.models.families.ranking.isr.model import ISRData, ISRModel
from mixzoo.models.families.ranking.isr.trend_kernels import compute_trend_logp, maximize_trends
from mixzoo.models.families.ranking.isr.trend_prior import ISRTrendPrior
from mixzoo.models.families.ranking.isr.trend_terms import create_terms
from mixzoo.models.identification import DiscreteStructure, Parameterization
from mixzoo.models.parameters.specs import ParameterSpec, ParameterSpecs
from mixzoo.models.priors import Prior
from mixzoo.models.solvers.trend_newton import get_relative_tolerance

if TYPE_CHECKING:
    from mixzoo.models.families.ranking.isr.family import ISR

MIN_TREND_ITEMS = 3  # two items take one insertion


class ISRTrendData(ISRData):
    def __init__(self, rows: Array, n_items: int, family: ISR) -> None:
        super().__init__(rows, n_items, family)
        self.terms = create_terms(self.likelihood)


@dataclass(frozen=True, eq=False)
class ISRTrendModel(ISRModel, tag="isr-trend.model"):
    """The logit of the precision is that of `precision` at the middle insertion, and changes by `trend` with each."""

    # The likelihood is always exact.
    get_screening_model = None  # type: ignore[assignment]
    get_augmented_model = None  # type: ignore[assignment]

    @cached_property
    def parameter_specs(self) -> ParameterSpecs:
        return {**super().parameter_specs, "trend": ParameterSpec((), TREND_RANGE)}

    def get_default_params(self) -> Params:
        return super().get_default_params() | {"trend": np.array(0.0)}

    def prepare_data(self, rows: Array) -> ISRTrendData:
        return ISRTrendData(rows, len(self.items), self.family)

    def estimate_iteration_cost(self, prepared_data: Any) -> float:
        return float(len(prepared_data.inverse_indices) + 5 * len(prepared_data.codes) + prepared_data.terms.cost / 10)

    def get_surrogate_model(self) -> ComponentModel:
        return ISRModel(self.items, replace(self.family, precision_trend=False))

    def _compute_logp(self, prepared_data: ISRTrendData, params: Params) -> Array:
        """The log-probabilities (case, unique row)."""
        return np.asarray(
            compute_trend_logp(prepared_data.terms, *self.flatten_params(params), params["trend"].flatten())
        )

    def create_e_step(self, prepared_data: Any, params: Params) -> TabulatedEStep:
        shape = (*params["precision"].shape, len(prepared_data.codes))
        return TabulatedEStep(
            prepared_data.inverse_indices, shape, lambda: (self._compute_logp(prepared_data, params), None)
        )

    def run_m_step(
        self, prepared_data: Any, statistics: Array, sizes: Array, previous: Params, options: MStepOptions
    ) -> Params:
        """Newton's method at the previous center, and at the one that the M step without a trend selects.

        A thorough step then swaps adjacent items of the center while that increases the likelihood.
        """
        is_thorough = options.search_level > 1 or sizes.shape[1] == 1
        weights, tolerance = np.maximum(statistics.reshape(sizes.size, -1), 0), get_relative_tolerance(is_thorough)
        centers, precisions = self.flatten_params(previous)
        trends, logliks = previous["trend"].flatten(), np.full(sizes.size, -np.inf)

        def try_starts(cases: Array, *start: Array) -> Array:
            """Optimize `cases` from the centers, precisions and trends in `start`. Returns those that improve."""
            values = maximize_trends(prepared_data.terms, weights[cases], *start, tolerance, logliks[cases])
            is_better = values > logliks[cases] + 1e-9
            for array, new_values in zip((centers, precisions, trends, logliks), (*start, values), strict=True):
                array[cases[is_better]] = new_values[is_better]
            return cases[is_better]

        cases = try_starts(np.arange(sizes.size), centers.copy(), precisions.copy(), trends.copy())
        if options.search_level:
            plain = super().run_m_step(prepared_data, statistics, sizes, previous, options)
            new_centers, new_precisions = self.flatten_params(plain)
            # The gradient vanishes near a precision of 1, so Newton's method cannot leave it.
            is_new = (new_centers != centers).any(axis=1) | (precisions > 1 - 1e-6) | is_thorough
            try_starts(cases[is_new], new_centers[is_new], new_precisions[is_new], np.zeros(is_new.sum()))
            precisions[is_point_mass := new_precisions == 1], trends[is_point_mass] = 1.0, 0.0
            centers[is_point_mass], cases = new_centers[is_point_mass], cases[~is_point_mass]
        while options.search_level and is_thorough and len(cases):
            improved = []
            for position in range(len(self.items) - 1):
                swapped = centers[cases] + (centers[cases] == position) - (centers[cases] == position + 1)
                improved.append(try_starts(cases, swapped, precisions[cases], trends[cases]))
            cases = np.unique(np.concatenate(improved))
        return self.unflatten_params(centers, precisions, sizes.shape) | {"trend": trends.reshape(sizes.shape)}

    def compute_score(self, e_step: EStepResult) -> Params:
        def compute_loglik(params: Params) -> Array:
            logp = self._compute_logp(e_step.prepared_data, params).reshape(e_step.statistics.shape)
            return np.asarray((logp * e_step.statistics).sum(axis=2))

        return differentiate_params(compute_loglik, e_step.params)

    def convert_nested_params(self, model: ComponentModel, params: Params) -> Params | None:
        if not isinstance(model, ISRModel) or model.items != self.items:
            return None
        return params | {"trend": params.get("trend", np.zeros(params["precision"].shape))}

    def get_discrete_structure(self, rows: Array, params: Params) -> DiscreteStructure:
        def to_params(coordinates: Array) -> Params:
            centers = np.broadcast_to(params["center"], (len(coordinates), *params["center"].shape))
            trends = coordinates[..., 1] / len(self.items)
            return {"center": centers, "precision": 0.75 + coordinates[..., 0] / 9, "trend": trends}

        return super().get_discrete_structure(rows, params)._replace(parameterization=Parameterization(2, to_params))

    def compute_step_precisions(self, params: Params) -> Array:
        steps = np.arange(len(self.items)) - len(self.items) / 2
        return np.asarray(expit(logit(params["precision"])[:, np.newaxis] + params["trend"][:, np.newaxis] * steps))

    def create_prior(self, rows: Array, counts: Array, fitted: Params, weights: Array) -> Prior:
        return ISRTrendPrior(self)

    def params_to_dataset(self, params: Params) -> xr.Dataset:
        return super().params_to_dataset(params).assign(trend=("cluster", params["trend"]))

    def format_summary(self, params: Params) -> dict[Hashable, list[str]]:
        rows = super().format_summary(params)
        return {"precision": rows["precision"], "trend": [f"{value:+.3f}" for value in params["trend"]], **rows}
