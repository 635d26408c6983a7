"""A regression block's observations, and its predictions along one predictor."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from mixzoo.core.arrays import Array
from mixzoo.core.errors import DataError
from mixzoo.models.families.regression.encoder import Fields, RegressionEncoder
from mixzoo.models.families.regression.responses.counts import BinomialResponse
from mixzoo.models.families.regression.responses.levels import MultinomialResponse, RankingResponse
from mixzoo.models.predictive_mixture import PredictiveMixture
from mixzoo.plots import layout
from mixzoo.plots.data import BlockData, Estimate
from mixzoo.plots.labels import truncate_label

GRID_SIZE = 80
MAX_LEVEL_TICKS = 12


class Observations(NamedTuple):
    """Those that have a response and a positive weight, unit after unit."""

    fields: Fields
    unit_indices: Array
    memberships: Array  # (observation, component) of their units, multiplied by the weights

    def take(self, indices: Array) -> Observations:
        fields = Fields(*(field[indices] for field in self.fields))
        return Observations(fields, self.unit_indices[indices], self.memberships[indices])


@dataclass(frozen=True)
class RegressionData:
    block: BlockData

    @property
    def encoder(self) -> RegressionEncoder:
        encoder: RegressionEncoder = self.block.model.encoder
        return encoder

    @property
    def is_nominal(self) -> bool:
        """Whether the response is an unordered level or a ranking."""
        return isinstance(self.encoder.response, MultinomialResponse)

    @property
    def is_binomial(self) -> bool:
        return isinstance(self.encoder.response, BinomialResponse)

    @property
    def is_binary(self) -> bool:
        return self.is_binomial and self.encoder.trials == 1

    @property
    def has_random_effects(self) -> bool:
        return bool(self.encoder.random_design.names)

    @property
    def response_label(self) -> str:
        name = str(self.encoder.variables[0])
        return f"{name} / {self.encoder.trials}" if self.is_binomial and not self.is_binary else name

    @property
    def outcome_names(self) -> list[str]:
        """The events whose probabilities describe the response; empty if its mean does."""
        response, name = self.encoder.response, self.encoder.variables[0]
        if isinstance(response, RankingResponse):
            return [f"{item} first" for item in response.classes]
        levels = (response.levels or (0, 1))[1:] if self.is_binary else response.levels or ()
        return [f"{name} = {level}" for level in levels]

    @property
    def shown_columns(self) -> list[int]:
        """The indices of the predictors that are in a term, unlike an offset or the trials."""
        names = {*self.encoder.design.columns, *self.encoder.random_design.columns}
        return [index for index, name in enumerate(self.encoder.predictors.columns) if name in names]

    def get_levels(self, column: int) -> tuple[Any, ...] | None:
        return self.encoder.predictors.levels.get(self.encoder.predictors.columns[column])

    @cached_property
    def observations(self) -> Observations:
        fields, sizes = self.block.model.split_observed(self.block.rows)
        unit_indices = np.arange(len(sizes)).repeat(sizes)
        observations = Observations(fields, unit_indices, self.block.component_memberships[unit_indices])
        is_used = observations.memberships.any(axis=1) & (fields.trials > 0)
        return observations if is_used.all() else observations.take(is_used)

    @property
    def has_observations(self) -> bool:
        return self.block.rows is not None and len(self.observations.unit_indices) > 0

    @cached_property
    def typical_codes(self) -> Array:
        """Each predictor's median or most frequent level; without rows, its midrange or first level."""
        predictors = self.encoder.predictors
        is_categorical = np.array([name in predictors.levels for name in predictors.columns], bool)
        if not self.has_observations:
            middle = predictors.ranges.mean(axis=0)
            return np.where(is_categorical, 0, np.where(predictors.is_whole, np.floor(middle), middle))
        weights = self.observations.memberships.sum(axis=1)
        return np.array(
            [
                np.bincount(codes.astype(int), weights).argmax()
                if has_levels
                else np.quantile(codes, 0.5, weights=weights, method="inverted_cdf")
                for codes, has_levels in zip(self.observations.fields.predictors.T, is_categorical, strict=True)
            ],
            float,
        )

    def describe_typical_values(self, varied_columns: list[int]) -> str:
        """A sentence on the predictors that are held fixed in some panel, if each panel varies one of these."""
        texts = [
            f"{name} = {f'{code:.4g}' if (levels := self.get_levels(index)) is None else levels[int(code)]}"
            for index, (name, code) in enumerate(zip(self.encoder.predictors.columns, self.typical_codes, strict=True))
            if [index] != varied_columns and name != self.encoder.trials
        ]
        listed = ", ".join(truncate_label(text, 2.4) for text in texts[:8]) + ", ..." * (len(texts) > 8)
        return f"Other predictors are held at {listed}. " if texts else ""

    def create_fields(self, column: int | None = None, values: Any = (0,)) -> Fields:
        """Observations whose predictor `column` has `values`, and whose others are typical."""
        codes = np.tile(self.typical_codes, (len(values), 1))
        if column is not None:
            codes[:, column] = values
        return self.encoder.split_fields(self.encoder.encode_predictors(codes, pd.RangeIndex(len(codes))))

    def create_grid(self, column: int) -> tuple[Array, Fields]:
        """Values over the training range of the predictor `column`, and the observations that have them."""
        predictors = self.encoder.predictors
        low, high = predictors.ranges[:, column]
        is_discrete = self.get_levels(column) is not None or (predictors.is_whole[column] and high - low < GRID_SIZE)
        values = np.arange(low, high + 1) if is_discrete else np.linspace(low, high, GRID_SIZE)
        try:
            return values, self.create_fields(column, values)
        except DataError:  # a term such as I(1 / x) is undefined inside the range
            values = np.array([low, high])
            if self.has_observations:
                codes = self.observations.fields.predictors[:, column]
                values = np.unique(np.quantile(codes, np.linspace(0, 1, GRID_SIZE), method="nearest"))
            return values, self.create_fields(column, values)

    def find_supported_values(self, column: int, values: Array) -> Array:
        """A mask (value, cluster) of the `values` that lie within the range of each cluster's observations."""
        is_supported = np.ones((len(values), self.block.n_clusters), bool)
        if self.has_observations and self.get_levels(column) is None:
            labels, codes = self.observations.memberships.argmax(axis=1), self.observations.fields.predictors[:, column]
            for k in np.intersect1d(labels, range(self.block.n_clusters)):
                first = max(values.searchsorted(codes[labels == k].min(), "right") - 1, 0)
                last = values.searchsorted(codes[labels == k].max())
                is_supported[:first, k] = is_supported[last + 1 :, k] = False
        return is_supported

    def estimate(self, predict: Callable[[RegressionData, Fields], Array], fields: Fields) -> Estimate:
        """The result of the method `predict`, summarized over any posterior draws."""
        return self.block.estimate(lambda draw: predict(RegressionData(draw), fields))

    def predict_atoms(self, fields: Fields) -> PredictiveMixture:
        """Atoms (observation, cluster, atom) in the user's units. A level is its index."""
        model = self.block.model
        values, weights, scales = model.predict_by_cluster(fields, self.block.params)
        return PredictiveMixture(
            model.response_scale * values, weights, model.response_scale * scales
        ).broadcast_fields()

    def predict_means(self, fields: Fields) -> Array:
        """The means (observation, cluster); for a binomial, per trial."""
        if self.is_binomial:
            fields = fields._replace(trials=np.ones(len(fields.trials)))
        return self.predict_atoms(fields).mean

    def predict_probabilities(self, fields: Fields) -> Array:
        """The probabilities (observation, cluster, outcome) of `outcome_names`."""
        if self.is_binary:
            return self.predict_means(fields)[..., np.newaxis]
        response: Any = self.encoder.response
        return np.asarray(
            response.compute_probabilities(self.block.model.compute_predictors(fields, self.block.params))
        )

    def indicate_outcomes(self, fields: Fields) -> Array:
        """Whether each of `outcome_names` occurred (observation, outcome)."""
        is_ranking = isinstance(self.encoder.response, RankingResponse)
        return np.asarray(fields.responses == (1 if is_ranking or self.is_binary else range(len(self.outcome_names))))

    def compute_shown_responses(self, fields: Fields, column: int) -> Array:
        """The responses on the scale of `predict_means`: per trial, or at the typical offset."""
        values, response = fields.responses[:, 0] / fields.trials, self.encoder.response
        if not self.adjusts_offsets:
            return np.asarray(values)
        shifts = self.create_fields(column, fields.predictors[:, column]).offsets - fields.offsets
        return np.asarray(values + shifts if response.is_scaled else values * np.exp(shifts))

    @property
    def adjusts_offsets(self) -> bool:
        """An offset can be removed from a response under the identity and log links."""
        return bool(self.encoder.offset_design.names) and not self.is_binomial and self.encoder.response.levels is None

    def label_predictor_axis(self, axes: Axes, column: int, panel_width: float) -> None:
        axes.set_xlabel(truncate_label(self.encoder.predictors.columns[column], panel_width))
        if (levels := self.get_levels(column)) is not None:
            stride = -(-len(levels) // MAX_LEVEL_TICKS)
            layout.set_x_labels(
                axes, range(0, len(levels), stride), levels[::stride], panel_width * stride / len(levels)
            )
            axes.set_xlim(-0.5, len(levels) - 0.5)
        elif self.encoder.predictors.is_whole[column]:
            axes.locator_params(axis="x", integer=True)

    def measure_axis_height(self, columns: list[int], panel_width: float) -> float:
        """The margin that `label_predictor_axis` needs below the panels."""
        heights = [0.25]
        for levels in filter(None, map(self.get_levels, columns)):
            stride = -(-len(levels) // MAX_LEVEL_TICKS)
            heights.append(layout.measure_x_label_height(levels[::stride], panel_width * stride / len(levels)))
        return max(heights) + 0.3


def create_plot_rng() -> np.random.Generator:
    """A fixed stream other than that of seed 0, which would correlate with data that were simulated from that seed."""
    return np.random.Generator(np.random.PCG64(0).jumped())


def assign_bins(values: Array, bin_count: int) -> Array:
    """The index of each value's quantile bin. A variable with few distinct values has a bin for each."""
    distinct, indices = np.unique(values, return_inverse=True)
    if len(distinct) <= bin_count:
        return indices
    return np.asarray(np.quantile(values, np.arange(1, bin_count) / bin_count).searchsorted(values))
