"""The component model of `DSO` with `max_steps` or `precision_trend`."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from scipy.special import expit

from mixzoo.core.arrays import Array, Params
from mixzoo.core.simd import SIMD_WIDTH
from mixzoo.models.capabilities import EStepResult
from mixzoo.models.component import ComponentModel, MStepOptions
from mixzoo.models.families.ordinal.dso_model import DSOModel
from mixzoo.models.families.ordinal.dso_variant_kernels import compute_level_probabilities, maximize_params
from mixzoo.models.families.ordinal.dso_variant_prior import DSOTrendPrior, DSOVariantPrior
from mixzoo.models.families.precision_trend import MAX_TREND, MaskedInterval, differentiate_params
from mixzoo.models.identification import Parameterization
from mixzoo.models.parameters.constraints import MIN_POSITIVE
from mixzoo.models.parameters.specs import ParameterSpec, ParameterSpecs
from mixzoo.models.priors import Prior
from mixzoo.models.solvers.trend_newton import get_relative_tolerance

# Two levels take one step. Three levels with the middle one as the mode have one free probability, by symmetry.
MIN_TREND_LEVELS = 4
THOROUGH_START_COUNT = 12  # of a column, whose likelihood can have several maxima even for one mode
GRID_LOGITS = (-4, -2, -1, -0.3, 0.3, 1, 2, 4)
GRID_TRENDS = (0, -0.7, 0.7, -2, 2, -MAX_TREND, MAX_TREND)


@lru_cache(maxsize=32)
def _tabulate_grid(n_levels: int, n_steps: int, has_trend: bool) -> tuple[Array, Array]:
    """The starts (point, logit and trend) of the M step, and their log-probabilities (mode, level, point)."""
    logits = GRID_LOGITS if has_trend else np.linspace(-4, 4, 2 * SIMD_WIDTH)
    grid = np.array([(logit, trend) for trend in (GRID_TRENDS if has_trend else [0]) for logit in logits], float)
    modes, points = np.arange(float(n_levels)).repeat(len(grid)), np.tile(grid, (n_levels, 1))
    values = compute_level_probabilities(modes, expit(points[:, 0]), np.exp(points[:, 1]), n_levels, n_steps)
    return grid, np.log(np.maximum(values, MIN_POSITIVE)).reshape(n_levels, -1, n_levels).transpose(0, 2, 1).copy()


@dataclass(frozen=True, eq=False)
class DSOVariantModel(DSOModel, tag="dso-variant.model"):
    """The precision of step t, from 0, has the logit of `precision` plus t times `trend`."""

    max_steps: int | None = None
    precision_trend: bool = False

    def count_steps(self, n_levels: int) -> int:
        """The number of steps in the longest search on `n_levels` levels."""
        return min(n_levels - 1, self.max_steps or n_levels)

    @cached_property
    def has_free_trend(self) -> Array:
        """For each column, whether its trend is estimated. The others keep a trend of 0."""
        return np.asarray(self.precision_trend & (self.n_levels >= MIN_TREND_LEVELS))

    @cached_property
    def parameter_specs(self) -> ParameterSpecs:
        constraint = MaskedInterval(-MAX_TREND, MAX_TREND, tuple(self.has_free_trend.tolist()))
        trend_specs = {"trend": ParameterSpec(("column",), constraint)} if self.precision_trend else {}
        return {**super().parameter_specs, **trend_specs}

    def _add_zero_trend(self, params: Params) -> Params:
        return {"trend": np.zeros(params["precision"].shape)} | params

    def _select_params(self, params: Params) -> Params:
        return {name: self._add_zero_trend(params)[name] for name in self.parameter_specs}

    def get_default_params(self) -> Params:
        return self._select_params(super().get_default_params())

    def compute_probabilities(self, params: Params) -> Array:
        params, batch_shape = self._add_zero_trend(params), params["mode"].shape[:-1]
        arrays = params["mode"].astype(float), params["precision"], np.exp(params["trend"])
        out = np.empty((*batch_shape, self.spans[-1].stop))
        for n_levels, columns, cells in self.column_groups:
            arguments = (array[..., columns].flatten() for array in arrays)
            values = compute_level_probabilities(*arguments, n_levels, self.count_steps(n_levels))
            out[..., cells] = values.reshape(*batch_shape, -1)
        return out

    def run_m_step(
        self, prepared_data: Any, statistics: Array, sizes: Array, previous: Params, options: MStepOptions
    ) -> Params:
        params = {name: array.copy() for name, array in self._add_zero_trend(previous).items()}
        is_thorough, names = options.search_level > 1 or sizes.shape[1] == 1, ("mode", "precision", "trend")
        n_candidates = options.search_level and (THOROUGH_START_COUNT if is_thorough else 1)
        for n_levels, columns, cells in self.column_groups:
            counts = np.maximum(statistics[..., cells], 0, order="C").reshape(-1, n_levels)
            arrays = [params[name][..., columns].flatten() for name in names]
            n_steps, has_trend = self.count_steps(n_levels), bool(self.has_free_trend[columns][0])
            settings = n_steps, MAX_TREND * has_trend, n_candidates, get_relative_tolerance(is_thorough)
            maximize_params(counts, *arrays, *settings, *_tabulate_grid(n_levels, n_steps, has_trend))
            for name, array in zip(names, arrays, strict=True):
                params[name][..., columns] = array.reshape(*sizes.shape, -1)
        return self._select_params(params)

    def compute_score(self, e_step: EStepResult) -> Params:
        ratios = e_step.statistics / np.maximum(self.compute_probabilities(e_step.params), MIN_POSITIVE)
        return differentiate_params(
            lambda params: self.sum_by_column(ratios * self.compute_probabilities(params)), e_step.params
        )

    def convert_nested_params(self, model: ComponentModel, params: Params) -> Params | None:
        if not isinstance(model, DSOModel) or (model.columns, model.levels) != (self.columns, self.levels):
            return None
        n_levels = int(self.n_levels.max())
        n_steps = model.count_steps(n_levels) if isinstance(model, DSOVariantModel) else n_levels - 1
        is_nested = n_steps == self.count_steps(n_levels) and (self.precision_trend or "trend" not in params)
        return self._select_params(params) if is_nested else None

    def get_parameterization(self, params: Params) -> Parameterization:
        n_columns = len(self.columns)

        def to_params(coordinates: Array) -> Params:
            precisions = 0.5 + coordinates[..., :n_columns] / 5
            trends = np.zeros(precisions.shape)
            trends[..., self.has_free_trend] = coordinates[..., n_columns:] / 4
            modes = np.broadcast_to(params["mode"], precisions.shape)
            return self._select_params({"mode": modes, "precision": precisions, "trend": trends})

        return Parameterization(n_columns + int(self.has_free_trend.sum()), to_params)

    def create_prior(self, rows: Array, counts: Array, fitted: Params, weights: Array) -> Prior:
        return DSOTrendPrior(self) if self.precision_trend else DSOVariantPrior(self)

    def label_reported_params(self, params: Params) -> dict[Hashable, Any]:
        trend = {"trend": (("cluster", "column"), params["trend"])} if self.precision_trend else {}
        return super().label_reported_params(params) | trend

    def format_summary(self, params: Params) -> dict[Hashable, list[str]]:
        rows = {}
        for j, (heading, texts) in enumerate(super().format_summary(params).items()):
            rows[heading] = texts
            if self.precision_trend:
                rows[f"{self.columns[j]}: trend"] = [
                    f"{trend:+.2f}" if self.has_free_trend[j] or trend else "not identified"
                    for trend in params["trend"][:, j]
                ]
        return rows
