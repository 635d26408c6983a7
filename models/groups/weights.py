"""Mixing weights by group."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from mixzoo.core.arrays import Array, Params
from mixzoo.core.formatting import format_values
from mixzoo.datasets.tables.frames import create_cell_error
from mixzoo.models.component import MStepOptions
from mixzoo.models.mixing_weights import MultinomialLogitWeights, UniqueDesign
from mixzoo.models.parameters.constraints import Range
from mixzoo.models.parameters.labels import create_index

MIN_GROUP_WEIGHT = 1e-14  # keeps the log-odds of a cluster that is absent from a group finite


@dataclass(frozen=True, eq=False)
class GroupWeights(MultinomialLogitWeights, tag="group-weights.model"):
    """A multinomial logit whose first column is the group. The groups share the slopes of any further columns."""

    @property
    def group_column(self) -> Hashable:
        return self.columns[0]

    @property
    def groups(self) -> tuple[Hashable, ...]:
        return self.levels[self.group_column]

    @property
    def has_covariates(self) -> bool:
        return len(self.columns) > 1

    @property
    def group_proportions(self) -> Array:
        """The weighted proportion of the training rows in each group."""
        means = self.location[: len(self.groups) - 1]
        return np.append(1 - means.sum(), means)

    def encode_groups(self, groups: pd.Series) -> Array:
        """The index of each value among the training groups."""
        codes = pd.Index(self.groups, dtype=object).get_indexer(groups.astype(object))
        if (codes < 0).any():
            raise create_cell_error(groups, codes < 0, f"is none of the fitted groups {format_values(self.groups)}.")
        return codes

    def decode_groups(self, rows: Array) -> Array:
        """The group index of each of the encoded `rows`."""
        count = len(self.groups) - 1
        indicators = rows[:, 1 : 1 + count] * self.scale[:count] + self.location[:count]
        return np.asarray(np.rint(indicators @ np.arange(1, count + 1)), np.intp)

    def create_group_design(self) -> Array:
        """An encoded row for each group, with any covariates at their means."""
        count = len(self.groups) - 1
        rows = np.zeros((count + 1, 1 + len(self.location)))
        rows[:, 0], rows[:, 1 : 1 + count] = 1, (np.eye(count + 1)[:, 1:] - self.location[:count]) / self.scale[:count]
        return rows

    def compute_group_weights(self, params: Params) -> Array:
        """The mixing weights (..., cluster, group), with any covariates at their means."""
        log_factors = self.compute_log_factors(self.create_group_design().T, params)
        return np.asarray(params["weights"][..., np.newaxis] * np.exp(log_factors))

    def create_params(self, group_weights: Array, weights: Array) -> Params:
        """Without covariates, the parameters that give `group_weights` (..., cluster, group) and overall `weights`."""
        logits = np.log(np.maximum(group_weights, MIN_GROUP_WEIGHT))
        slopes = logits[..., 1:] - logits[..., :1]
        intercepts = logits[..., 0] + slopes @ self.location - np.log(weights)
        coefficients = np.concatenate([intercepts[..., np.newaxis], slopes * self.scale], axis=-1)
        return {"coefficients": coefficients, "weights": weights}

    def estimate_iteration_cost(self, prepared_data: UniqueDesign) -> float:
        return super().estimate_iteration_cost(prepared_data) if self.has_covariates else 2.0 * len(self.groups)

    def run_m_step(
        self, prepared_data: UniqueDesign, statistics: Array, sizes: Array, previous: Params, options: MStepOptions
    ) -> Params:
        """Without covariates the logit is saturated, so its maximum is the clusters' proportions in each group."""
        if self.has_covariates:
            return super().run_m_step(prepared_data, statistics, sizes, previous, options)
        codes, totals = self.decode_groups(prepared_data.design.T), statistics.sum(axis=1, keepdims=True)
        group_weights = self.compute_group_weights(previous)
        # An extrapolated count can be negative. It is not clipped, because a weight of 0 is a fixed point of EM.
        proportions = np.where(statistics < 0, 0.1 * group_weights[..., codes], statistics / (totals + 1e-300))
        group_weights[..., codes] = proportions
        return self.create_params(group_weights, sizes / sizes.sum(axis=1, keepdims=True))

    def get_reported_ranges(self) -> dict[str, Range]:
        return {"group_weight": (0.0, 1.0)}

    def params_to_dataset(self, params: Params) -> xr.Dataset:
        variables = {"group_weight": (("cluster", "group"), self.compute_group_weights(params))}
        return xr.Dataset(variables, {"group": create_index(self.groups)}).merge(super().params_to_dataset(params))

    def format_summary(self, params: Params) -> dict[Hashable, list[str]]:
        suffix = ", at mean covariates" * self.has_covariates
        rows: dict[Hashable, list[str]] = {
            f"weight, {self.group_column}={group}{suffix}": [f"{weight:.3f}" for weight in weights]
            for group, weights in zip(self.groups, self.compute_group_weights(params).T, strict=True)
        }
        return rows | super().format_summary(params) if self.has_covariates else rows
