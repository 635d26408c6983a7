"""The base of the component models in which each column takes one of a list of levels."""

import math
from abc import abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
import xarray as xr

from mixzoo.core.arrays import Array, Params
from mixzoo.datasets.tables.frames import fill_missing_values
from mixzoo.datasets.tables.levels import Levels
from mixzoo.models.component import ComponentModel
from mixzoo.models.e_steps.lookup import LevelCombinations, LookupEStep, compute_safe_log
from mixzoo.models.encoders.levels import LevelEncoder
from mixzoo.models.identification import DiscreteStructure, Parameterization
from mixzoo.models.parameters.constraints import Range
from mixzoo.models.parameters.labels import create_index
from mixzoo.models.predictive_mixture import PredictiveMixture


class ColumnGroup(NamedTuple):
    """The columns that have `n_levels` levels, and their cells."""

    n_levels: int
    columns: Array | slice
    cells: Array | slice


@dataclass(frozen=True, eq=False)
class LevelModel(ComponentModel):
    """Columns that are independent within a cluster, each with a list of levels.

    A cell is one level of one column. Cells are numbered through the levels of the first column, then of the second,
    and so on. A subclass computes their probabilities, and runs the M step on their weighted counts.
    """

    columns: tuple[Hashable, ...]
    levels: tuple[Levels, ...]

    is_ordered: ClassVar[bool] = True
    has_independent_columns: ClassVar[bool] = True  # if not, the probabilities of the cells are only margins

    @abstractmethod
    def compute_probabilities(self, params: Params) -> Array:
        """The probability of each cell, shaped (..., cluster, cell)."""

    @cached_property
    def encoder(self) -> LevelEncoder:
        return LevelEncoder(self.columns, self.levels, self.is_ordered, (False,) * len(self.columns))

    @cached_property
    def n_levels(self) -> Array:
        return np.array([len(levels) for levels in self.levels])

    @cached_property
    def spans(self) -> list[slice]:
        """The cells of each column."""
        ends = np.cumsum(self.n_levels)
        return [slice(end - size, end) for end, size in zip(ends, self.n_levels, strict=True)]

    @cached_property
    def column_groups(self) -> list[ColumnGroup]:
        sizes = np.unique(self.n_levels)
        if len(sizes) == 1:
            return [ColumnGroup(int(sizes[0]), slice(None), slice(None))]
        sizes_by_cell = np.repeat(self.n_levels, self.n_levels)
        return [
            ColumnGroup(int(size), np.flatnonzero(self.n_levels == size), np.flatnonzero(sizes_by_cell == size))
            for size in sizes
        ]

    def sum_by_column(self, cell_values: Array) -> Array:
        """The sums (..., column) of `cell_values` (..., cell)."""
        return np.add.reduceat(cell_values, [span.start for span in self.spans], axis=-1)

    def prepare_data(self, rows: Array) -> LevelCombinations:
        return LevelCombinations.from_codes(rows, self.n_levels)

    def compute_initialization_features(self, rows: Array) -> Array:
        return np.where(rows < 0, np.nan, rows / (self.n_levels - 1) * 3.5)

    def create_e_step(self, prepared_data: LevelCombinations, params: Params) -> LookupEStep:
        return LookupEStep(prepared_data, compute_safe_log(self.compute_probabilities(params)))

    def sample_observations(self, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        probabilities = self.compute_probabilities(params)
        rows = np.zeros((len(labels), len(self.columns)), np.int16, order="F")
        for j, span in enumerate(self.spans):
            uniform = rng.random(len(labels))
            for threshold in probabilities[:, span].cumsum(axis=1).T[:-1]:
                rows[:, j] += uniform >= threshold[labels]
        return rows

    def sample_replicate(self, rows: Array, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        return np.where(rows < 0, rows, self.sample_observations(params, labels, rng).astype(rows.dtype))

    def is_fitted_statistic(self, statistic: str, variable: Hashable) -> bool:
        return len(self.levels[self.columns.index(variable)]) <= 2

    def get_parameterization(self, params: Params) -> Parameterization | None:
        """Coordinates for the Jacobian. Without them, identification is checked by the degrees of freedom only."""
        return None

    def get_discrete_structure(self, rows: Array, params: Params) -> DiscreteStructure:
        parameterization = self.get_parameterization(params)
        informative_mask = (rows >= 0) & (self.n_levels > 1) if parameterization else None
        return DiscreteStructure(math.prod(map(float, self.n_levels)), parameterization, informative_mask)

    def impute(self, data: Any, rows: Array, params: Params, memberships: Array) -> Any:
        probabilities = self.compute_probabilities(params)
        imputed_rows = rows.copy()
        for j, span in enumerate(self.spans):
            is_missing = rows[:, j] < 0
            imputed_rows[is_missing, j] = (memberships[is_missing] @ probabilities[:, span]).argmax(axis=1)
        return fill_missing_values(data, self.encoder.decode(imputed_rows))

    def predict_conditional(self, rows: Array, params: Params, memberships: Array, column: int) -> PredictiveMixture:
        probabilities = self.compute_probabilities(params)[:, self.spans[column]]
        return PredictiveMixture(np.arange(self.n_levels[column]), memberships @ probabilities)

    def get_level_names(self, codes: Array) -> Array:
        """The levels at `codes` (cluster, column). The dtype is object unless all have one scalar type."""
        names = np.array([[None] * len(self.columns)] * len(codes))
        for (k, j), code in np.ndenumerate(codes):
            names[k, j] = self.levels[j][code]
        types = {type(name) for name in names.flat}
        return np.array(names.tolist()) if len(types) == 1 and types <= {int, float, str, bool} else names

    def label_cells(self, cell_values: Array) -> xr.DataArray:
        """`cell_values` (cluster, cell) as an array (cluster, column, level), NaN where a column lacks a level."""
        longest_first = sorted(self.levels, key=len)[::-1]
        names = list(dict.fromkeys(level for levels in longest_first for level in levels))
        level_indices = {level: index for index, level in enumerate(names)}
        values = np.full((len(cell_values), len(self.columns), len(names)), np.nan)
        for j, (span, levels) in enumerate(zip(self.spans, self.levels, strict=True)):
            values[:, j, [level_indices[level] for level in levels]] = cell_values[:, span]
        coords = {"column": create_index(self.columns), "level": create_index(names)}
        return xr.DataArray(values, coords, ("cluster", "column", "level"))

    def label_reported_params(self, params: Params) -> dict[Hashable, Any]:
        """The variables that `params_to_dataset` lists before the probability of each level."""
        return {}

    def get_reported_ranges(self) -> dict[str, Range]:
        return super().get_reported_ranges() | {"probability": (0, 1)}

    def params_to_dataset(self, params: Params) -> xr.Dataset:
        return xr.Dataset(
            self.label_reported_params(params) | {"probability": self.label_cells(self.compute_probabilities(params))}
        )

    def format_summary(self, params: Params) -> dict[Hashable, list[str]]:
        probabilities = self.compute_probabilities(params)
        return {
            f"{name}: mode (probability)": [
                f"{levels[distribution.argmax()]} ({distribution.max():.2f})" for distribution in probabilities[:, span]
            ]
            for name, levels, span in zip(self.columns, self.levels, self.spans, strict=True)
        }
