"""The types of the columns of a `LatentTrait`, and their encoder."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import gammaln

from mixzoo.core.arrays import Array
from mixzoo.core.errors import DataError
from mixzoo.core.formatting import format_values
from mixzoo.core.messages import Argument
from mixzoo.datasets.tables.column_checks import check_integer_column, check_missing_codes
from mixzoo.datasets.tables.frames import as_frame
from mixzoo.datasets.tables.levels import Levels, encode_levels, find_levels, parse_declared_levels
from mixzoo.datasets.tables.numbers import Support, as_numbers
from mixzoo.models.encoders.numeric import NumericEncoder

COLUMN_TYPES = CONTINUOUS, BINARY, ORDINAL, COUNT = "continuous", "binary", "ordinal", "count"
MAX_RATING_LEVELS = 11  # a 0 to 10 scale
MAX_COUNT_DISPERSION = 20  # variance / mean, above which Poisson noise is a negligible part of a column's variance


@dataclass(frozen=True, eq=False)
class TraitEncoder(NumericEncoder):
    """An encoded row holds numbers, or indices into a column's `levels`, with NaN for missing values."""

    types: tuple[str, ...] = ()
    levels: tuple[Levels, ...] = ()  # empty for a continuous or count column

    @property
    def is_discrete(self) -> bool:
        return CONTINUOUS not in self.types

    def get_sample_space(self) -> set[Hashable]:
        return {(name, kind != CONTINUOUS) for name, kind in zip(self.columns, self.types, strict=True)}

    def get_levels(self, index: int) -> Levels | None:
        return self.levels[index] or None

    def encode(self, data: Any) -> Array:
        frame = as_frame(data, self.columns)
        rows = np.empty(frame.shape)
        for j, (kind, levels) in enumerate(zip(self.types, self.levels, strict=True)):
            if levels:
                codes = encode_levels(frame.iloc[:, j], levels)
                rows[:, j] = np.where(codes < 0, np.nan, codes)
            else:
                support = Support(low=0, whole=True) if kind == COUNT else Support()
                rows[:, j] = as_numbers(frame.iloc[:, [j]], support, f"a {kind} column")[:, 0]
        return rows

    def decode(self, rows: Array) -> pd.DataFrame:
        columns: dict[Hashable, Any] = {}
        for name, kind, levels, values in zip(self.columns, self.types, self.levels, rows.T, strict=True):
            if levels:
                columns[name] = pd.Categorical.from_codes(np.nan_to_num(values, nan=-1).astype(int), levels, True)
            else:
                columns[name] = values.astype(np.int64) if kind == COUNT and (values < 2**53).all() else values
        return pd.DataFrame(columns)

    def to_numeric_columns(self, rows: Array) -> dict[Hashable, Array]:
        """A level is given as its position, from 1."""
        return super().to_numeric_columns(rows + [bool(levels) for levels in self.levels])


def resolve_columns(
    frame: pd.DataFrame, weights: Array, types: Any, levels: Any
) -> tuple[tuple[str, ...], tuple[Levels, ...]]:
    """The type and the levels of each column, from the declared `types` and `levels` or else from its values."""
    declared_types = types if isinstance(types, Mapping) else dict.fromkeys(frame.columns, types)
    if unknown := [name for name in declared_types if name not in frame.columns]:
        raise DataError(
            t"{Argument('types')} names {format_values(unknown)}, but the columns are {format_values(frame.columns)}."
        )
    declared_levels = parse_declared_levels(levels, list(frame.columns))
    resolved = [
        _resolve_column(column, weights, declared_types.get(name), declared_levels.get(name))
        for name, column in frame.items()
    ]
    return tuple(kind for kind, _ in resolved), tuple(column_levels for _, column_levels in resolved)


def _resolve_column(column: pd.Series, weights: Array, kind: str | None, levels: Levels | None) -> tuple[str, Levels]:
    name, is_ordered = column.name, isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered
    kind = kind or (ORDINAL if levels or is_ordered else _infer_type(column, weights))
    if kind in (CONTINUOUS, COUNT):
        if levels:
            raise DataError(t"Column {name!r} is {kind}, so leave it out of {Argument('levels')}.", column=name)
        return kind, ()
    if not levels and not is_ordered and column.nunique() == 2:
        values = column.dropna().drop_duplicates().tolist()
        levels = tuple(sorted(values, key=str if any(isinstance(value, str) for value in values) else None))
    levels = levels or find_levels(column.to_frame(), None)[0]
    if kind == BINARY and len(levels) > 2:
        raise DataError(
            f"Column {name!r} is declared binary, but has the levels {format_values(levels)}. Declare it ordinal.",
            column=name,
        )
    return BINARY if len(levels) == 2 else ORDINAL, levels


def _infer_type(column: pd.Series, weights: Array) -> str:
    if column.dtype.kind in "mMc":
        name = column.name
        raise DataError(f"Column {name!r} holds {column.dtype}. Convert it to numbers, or leave it out.", column=name)
    if column.nunique() == 2:
        return BINARY
    if column.dropna().infer_objects().dtype.kind not in "biuf":
        return ORDINAL  # whose error asks for the order of the levels
    codes, values = pd.factorize(column.to_numpy(float, na_value=np.nan), sort=True)
    if len(values) == 1 or not np.isfinite(values).all():
        return CONTINUOUS  # whose errors name a constant column or an infinite cell
    counts = np.bincount(codes + 1, weights)[1:]
    check_missing_codes(column, values, counts)
    if (values != np.rint(values)).any():
        return CONTINUOUS
    check_integer_column(column, values, False)
    if np.ptp(values) < MAX_RATING_LEVELS:
        return ORDINAL
    return COUNT if values[0] >= 0 and _is_count(values, counts / counts.sum()) else CONTINUOUS


def _is_count(values: Array, proportions: Array) -> bool:
    """Whether a negative binomial with the moments of `values` has a higher likelihood than the normal."""
    mean = proportions @ values
    variance = proportions @ (values - mean) ** 2
    if variance > MAX_COUNT_DISPERSION * mean:
        return False
    size = mean / max(variance / mean - 1, 1e-6)
    log_masses = gammaln(values + size) - gammaln(size) - gammaln(values + 1)
    log_masses -= size * np.log1p(mean / size) + values * np.log1p(size / mean)
    return bool(proportions @ log_masses > -(1 + np.log(2 * np.pi * variance)) / 2)
