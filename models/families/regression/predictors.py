"""The columns that a regression is conditional on: their validation, codes and ranges."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mixzoo.core.arrays import Array
from mixzoo.core.errors import DataError
from mixzoo.core.formatting import format_values, to_python_scalar
from mixzoo.core.serialization import Saveable
from mixzoo.datasets.tables.frames import create_cell_error
from mixzoo.datasets.tables.levels import Levels, match_levels
from mixzoo.datasets.tables.numbers import Support, as_numbers

MAX_TERMS = 200


@dataclass(frozen=True, eq=False)
class Predictors(Saveable, tag="regression.predictors"):
    """A code is a number, the index of a level, or NaN.

    Attributes
    ----------
    levels
        For the categorical columns; the first is the reference.
    ranges
        The lowest and highest training code (2, column).
    """

    columns: tuple[str, ...]
    levels: dict[str, Levels]
    ranges: Array
    is_whole: Array

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, categorical_columns: set[str]) -> Predictors:
        levels = {
            str(name): tuple(map(to_python_scalar, pd.factorize(column, sort=True)[1]))
            for name, column in frame.items()
            if name in categorical_columns or column.infer_objects().dtype.kind not in "biuf"
        }
        for name, values in levels.items():
            _check_levels(frame[name], values, name in categorical_columns)
        codes = cls(tuple(frame.columns), levels, np.empty(0), np.empty(0)).encode(frame)
        ranges = np.array([np.fmin.reduce(codes), np.fmax.reduce(codes)])
        return cls(tuple(frame.columns), levels, ranges, ~(codes % 1 > 0).any(axis=0))

    def encode(self, frame: pd.DataFrame) -> Array:
        codes = np.empty((len(frame), len(self.columns)))
        for index, name in enumerate(self.columns):
            if name not in self.levels:
                codes[:, index] = as_numbers(frame[name].to_frame(), Support(), "a predictor")[:, 0]
                continue
            indices = match_levels(frame[name], self.levels[name])
            if (indices == -2).any():
                problem = f"is none of the training levels {format_values(self.levels[name])}."
                raise create_cell_error(frame[name], indices == -2, problem)
            codes[:, index] = np.where(indices < 0, np.nan, indices)
        return codes

    def decode(self, codes: Array, index: pd.Index | None = None) -> pd.DataFrame:
        """Levels that are numbers become numbers, so that a formula can use such a column in both ways."""
        columns: dict[Hashable, object] = {}
        for name, values in zip(self.columns, codes.T, strict=True):
            columns[name] = values
            if name in self.levels:
                categorical = pd.Categorical.from_codes(np.nan_to_num(values, nan=-1).astype(int), self.levels[name])
                columns[name] = np.asarray(categorical) if categorical.categories.dtype.kind in "iuf" else categorical
        return pd.DataFrame(columns, pd.RangeIndex(len(codes)) if index is None else index)

    def sample_codes(self, row_count: int, rng: np.random.Generator) -> Array:
        """Independent uniform values over the training ranges."""
        values = rng.uniform(self.ranges[0], self.ranges[1] + self.is_whole, (row_count, len(self.columns)))
        return np.where(self.is_whole, np.floor(values), values)


def _check_levels(column: pd.Series, levels: Levels, is_declared: bool) -> None:
    if not is_declared and not isinstance(column.dtype, pd.CategoricalDtype):
        is_text = pd.to_numeric(pd.Series(levels, dtype=object), errors="coerce").isna()
        if column.dtype.kind in "Mm" or (len(levels) > 10 and is_text.mean() < 0.5):
            is_invalid = column.isin([level for level, flag in zip(levels, is_text, strict=True) if flag])
            raise create_cell_error(
                column,
                is_invalid if is_invalid.any() else column.notna(),
                f"is not a number. Convert the column to numbers, or write C({column.name}) if it holds categories.",
            )
    if len(levels) > MAX_TERMS:
        raise DataError(
            f"The predictor {column.name!r} has {len(levels):,} levels; the limit is {MAX_TERMS}. Is it an identifier?",
            column=column.name,
        )
