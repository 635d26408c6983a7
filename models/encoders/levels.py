"""The encoder of categorical and ordinal columns."""

import warnings
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mixzoo.core.arrays import Array
from mixzoo.core.errors import DataWarning
from mixzoo.datasets.tables.frames import as_frame, create_cell_error
from mixzoo.datasets.tables.levels import Levels, encode_levels, match_levels
from mixzoo.models.encoders.base import DataKind, Encoder
from mixzoo.models.encoders.numeric import warn_constant_columns
from mixzoo.models.encoders.statistics import SummaryStatistics


@dataclass(frozen=True, eq=False)
class LevelEncoder(Encoder):
    """An encoded row holds the index of each value among its column's `levels`, or -1 for a missing value.

    Attributes
    ----------
    is_ordered
        Whether the levels are an ordinal scale, lowest first.
    allows_unknown_values
        For each column, whether a value outside its levels is treated as missing, with a warning, and not rejected.
    """

    columns: tuple[Hashable, ...]
    levels: tuple[Levels, ...]
    is_ordered: bool
    allows_unknown_values: tuple[bool, ...]

    @property
    def data_kind(self) -> DataKind:
        return DataKind.ORDINAL if self.is_ordered else DataKind.CATEGORICAL

    @property
    def is_discrete(self) -> bool:
        return True

    @property
    def variables(self) -> tuple[Hashable, ...]:
        return self.columns

    def get_levels(self, index: int) -> Levels:
        return self.levels[index]

    def compute_bounds(self, rows: Array) -> tuple[Array, Array]:
        return np.zeros(len(self.levels)), np.array([len(levels) - 1.0 for levels in self.levels])

    def encode(self, data: Any) -> Array:
        frame = as_frame(data, self.columns)
        rows = np.empty(frame.shape, np.int8 if max(map(len, self.levels)) < 127 else np.int16)
        for j, (_, column) in enumerate(frame.items()):
            encode_column = _encode_known_levels if self.allows_unknown_values[j] else encode_levels
            rows[:, j] = encode_column(column, self.levels[j])
        return rows

    def decode(self, rows: Array) -> pd.DataFrame:
        columns = zip(self.columns, rows.T, self.levels, strict=True)
        return pd.DataFrame(
            {name: pd.Categorical.from_codes(codes, levels, ordered=self.is_ordered) for name, codes, levels in columns}
        )

    def check_training_data(self, rows: Array) -> None:
        warn_constant_columns(np.where(rows < 0, rows.max(axis=0), rows), self.columns)

    def to_numeric_columns(self, rows: Array) -> dict[Hashable, Array]:
        """The position of each value among its column's levels, from 1."""
        return dict(zip(self.columns, np.where(rows < 0, np.nan, rows + 1.0).T, strict=True))

    def compute_summary_statistics(self, rows: Array, counts: Array) -> SummaryStatistics:
        statistics: SummaryStatistics = {}
        for name, levels, codes in zip(self.columns, self.levels, rows.T, strict=True):
            level_counts = np.bincount(codes + 1, counts, len(levels) + 1)[1:]
            for level, proportion in zip(levels, level_counts / level_counts.sum(), strict=True):
                statistics[f"share of {level}", name] = proportion
        return statistics


def _encode_known_levels(column: pd.Series, levels: Levels) -> Array:
    codes = match_levels(column, levels)
    if (is_unknown := codes == -2).any():
        error = create_cell_error(column, is_unknown, "was not seen in training, so it is treated as missing.")
        warnings.warn(DataWarning(error.message, column=error.column, row=error.row, value=error.value), stacklevel=6)
    return np.maximum(codes, -1)
