"""What zero-inflated counts and hurdles have in common: all but the E and M steps."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from mixzoo.core.arrays import Array, Params
from mixzoo.models.capabilities import PriorHint
from mixzoo.models.families.numeric import NumericModel
from mixzoo.models.generic_prior import get_prior_hints
from mixzoo.models.parameters.constraints import PROBABILITY, Range
from mixzoo.models.parameters.specs import ParameterSpec, ParameterSpecs
from mixzoo.models.predictive_mixture import PredictiveMixture

ZERO_PROBABILITY = "zero_probability"


def get_inner_params(params: Params) -> Params:
    return {name: values for name, values in params.items() if name != ZERO_PROBABILITY}


@dataclass(frozen=True, eq=False)
class ZeroMassModel(NumericModel):
    """Each value is 0 with its column's `zero_probability`, and otherwise follows `inner`."""

    inner: Any  # a NumericModel of the same columns, which are independent within a cluster

    @cached_property
    def parameter_specs(self) -> ParameterSpecs:
        return {**self.inner.parameter_specs, ZERO_PROBABILITY: ParameterSpec(("column",), PROBABILITY)}

    def mask_zeros(self, rows: Array) -> Array:
        """`rows` with NaN for the zeros among the variables."""
        return np.where((rows == 0) & (np.arange(rows.shape[1]) < len(self.columns)), np.nan, rows)

    def compute_initialization_features(self, rows: Array) -> Array:
        # The indicators are not standardized, or the initial partitions would only separate patterns of zeros.
        values = rows[:, : len(self.columns)]
        indicators = abs(np.sign(values))[:, (values == 0).any(axis=0)]
        return np.hstack([self.inner.compute_initialization_features(self.mask_zeros(rows)), indicators])

    def get_default_params(self) -> Params:
        return {**self.inner.get_default_params(), ZERO_PROBABILITY: np.full(len(self.columns), 0.5)}

    def is_degenerate(self, params: Params) -> Any:
        return self.inner.is_degenerate(params)

    def count_params(self, params: Params) -> Any:
        return self.inner.count_params(params) + params[ZERO_PROBABILITY][0].size

    def is_fitted_statistic(self, statistic: str, variable: Hashable) -> bool:
        return statistic == "share of zeros" or self.inner.is_fitted_statistic(statistic, variable)

    def sample_observations(self, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        rows = self.inner.sample_observations(get_inner_params(params), labels, rng)
        return self._insert_zeros(rows, params[ZERO_PROBABILITY][labels], rng)

    def sample_replicate(self, rows: Array, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        replicate = self.inner.sample_replicate(rows, get_inner_params(params), labels, rng)
        return self._insert_zeros(replicate, params[ZERO_PROBABILITY][labels], rng)

    def _insert_zeros(self, rows: Array, probabilities: Array, rng: np.random.Generator) -> Array:
        rows = rows.astype(float)
        values = rows[:, : len(self.columns)]
        values[(rng.random(values.shape) < probabilities) & ~np.isnan(values)] = 0
        return rows

    def compute_imputed_values(self, rows: Array, params: Params, memberships: Array) -> Array:
        inner_rows, imputed = self.mask_zeros(rows), np.zeros((len(rows), len(self.columns)))
        for cluster, probabilities in enumerate(params[ZERO_PROBABILITY]):
            cluster_params = {name: values[[cluster]] for name, values in get_inner_params(params).items()}
            means = self.inner.compute_imputed_values(inner_rows, cluster_params, np.ones((len(rows), 1)))
            imputed += memberships[:, [cluster]] * (1 - probabilities) * means
        return imputed

    def predict_conditional(self, rows: Array, params: Params, memberships: Array, column: int) -> PredictiveMixture:
        probabilities = params[ZERO_PROBABILITY][:, column]
        values, weights, scales = self.inner.predict_conditional(
            self.mask_zeros(rows), get_inner_params(params), memberships * (1 - probabilities), column
        ).broadcast_fields()
        zeros = np.zeros(len(rows))
        return PredictiveMixture(
            np.c_[zeros, values], np.c_[memberships @ probabilities, weights], np.c_[zeros, scales]
        )

    def get_prior_hints(self) -> dict[str, PriorHint]:
        return get_prior_hints(self.inner) | {ZERO_PROBABILITY: PriorHint(f"logit_{ZERO_PROBABILITY}")}

    def get_reported_ranges(self) -> dict[str, Range]:
        return self.inner.get_reported_ranges() | {ZERO_PROBABILITY: (0, 1)}

    def params_to_dataset(self, params: Params) -> xr.Dataset:
        dataset: xr.Dataset = self.inner.params_to_dataset(get_inner_params(params))
        return dataset.assign({ZERO_PROBABILITY: (("cluster", "column"), params[ZERO_PROBABILITY])})

    def format_summary(self, params: Params) -> dict[Hashable, list[str]]:
        zero_rows = self.format_column_summary({"zero probability": params[ZERO_PROBABILITY].round(4)}).items()
        pairs = zip(self.inner.format_summary(get_inner_params(params)).items(), zero_rows, strict=True)
        return dict(row for pair in pairs for row in pair)
