"""The encoder of numeric columns."""

import warnings
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from mixzoo.core.arrays import Array
from mixzoo.core.errors import DataWarning
from mixzoo.core.sparse import SparseRows, is_high_dimensional
from mixzoo.datasets.tables.frames import as_frame
from mixzoo.datasets.tables.numbers import Support, as_numbers, as_sparse_numbers, format_constant_columns
from mixzoo.models.encoders.base import DataKind, Encoder
from mixzoo.models.encoders.statistics import SummaryStatistics, compute_proportion


def warn_constant_columns(values: Array, columns: tuple[Hashable, ...]) -> None:
    if names := format_constant_columns(values, columns):
        warnings.warn(f"Column {names} is constant, so it separates no clusters.", DataWarning, stacklevel=6)


@dataclass(frozen=True, eq=False)
class NumericEncoder(Encoder):
    """An encoded row holds the values of `columns`, then those of `extra_columns`, with NaN for missing values.

    Attributes
    ----------
    support
        The values that the columns may hold.
    family_name
        The family to name in the error for a value outside `support`.
    extra_columns
        Columns that the distribution is conditional on, such as an exposure.
    """

    columns: tuple[Hashable, ...]
    support: Support = field(default_factory=Support)
    family_name: str = "the family"
    extra_columns: tuple[Hashable, ...] = ()

    @property
    def data_kind(self) -> DataKind:
        return DataKind.NUMERIC

    @property
    def is_discrete(self) -> bool:
        return self.support.whole

    @property
    def variables(self) -> tuple[Hashable, ...]:
        return self.columns

    @property
    def inputs(self) -> tuple[Hashable, ...]:
        return self.columns + self.extra_columns

    def compute_bounds(self, rows: Array) -> tuple[Array, Array] | None:
        if self.get_sample_space() != Encoder.get_sample_space(self):  # not a plain density or mass in each column
            return None
        values = rows[:, : len(self.columns)]
        return np.fmin.reduce(values), np.fmax.reduce(values)

    def encode(self, data: Any) -> Array:
        frame = as_frame(data, self.inputs)
        if not self.extra_columns:
            return as_numbers(frame, self.support, self.family_name)
        responses, extras = frame.iloc[:, : len(self.columns)], frame.iloc[:, len(self.columns) :]
        return np.hstack(
            [as_numbers(responses, self.support, self.family_name), as_numbers(extras, Support(), self.family_name)]
        )

    def encode_sparse(self, data: Any) -> Any:
        rows = as_sparse_numbers(data, self.columns, self.support, self.family_name)
        return self.encode(data) if rows is None else rows

    def decode(self, rows: Array) -> pd.DataFrame:
        values, names = rows[:, : len(self.columns)], pd.Index(self.columns, tupleize_cols=False)
        is_integer = self.is_discrete and (abs(values) < 2**53).all()
        frame = pd.DataFrame(values.astype(np.int64 if is_integer else float), columns=names, copy=False)
        for name, column in zip(self.extra_columns, rows.T[len(self.columns) :], strict=True):
            frame[name] = column
        return frame

    def check_training_data(self, rows: Array) -> None:
        if self.is_discrete and is_high_dimensional(rows):  # a vocabulary may have terms that no training row has
            return
        if isinstance(rows, SparseRows):
            rows = np.vstack([rows.matrix.min(axis=0).toarray(), rows.matrix.max(axis=0).toarray()])
        warn_constant_columns(rows[:, : len(self.columns)], self.columns)

    def to_numeric_columns(self, rows: Array) -> dict[Hashable, Array]:
        return dict(zip(self.columns, np.asarray(rows).T, strict=False))

    def compute_summary_statistics(self, rows: Array, counts: Array) -> SummaryStatistics:
        statistics = super().compute_summary_statistics(rows, counts)
        if self.is_discrete:
            for name, values in self.to_numeric_columns(rows).items():
                statistics["share of zeros", name] = compute_proportion(values == 0, values >= 0, counts)
        return statistics
