"""The encoding and scaling of a table as numeric features. Both are fixed at fit time."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mixzoo.core.arrays import Array
from mixzoo.core.errors import DataError
from mixzoo.core.formatting import to_python_scalar
from mixzoo.core.serialization import Saveable
from mixzoo.datasets.tables.numbers import Support, as_numbers
from mixzoo.models.divergences import Divergence
from mixzoo.models.families.numeric import compute_location_and_scale

MAX_LEVELS = 50  # of a text column; rarer levels, like unknown ones, have no indicator
MAX_FEATURES = 1000


def is_text_column(column: pd.Series) -> bool:
    # A numeric column has dtype object if its missing values are None or pandas.NA.
    kind = column.dropna().infer_objects().dtype.kind if column.dtype == object else column.dtype.kind
    return kind not in "biuf"


@dataclass(frozen=True, eq=False)
class FeatureEncoder(Saveable, tag="aggregation.encoder"):
    """The features are the mean-imputed numeric columns, missing-value indicators, then one-hot text columns."""

    columns: tuple[Hashable, ...]
    levels: dict[Hashable, tuple[Hashable, ...]]
    imputed_values: Array
    missing_indicator_columns: Array  # indices into `numeric_columns`

    @classmethod
    def fit(cls, frame: pd.DataFrame, weights: Array) -> FeatureEncoder:
        levels = {}
        for name, column in frame.items():
            if column.dtype.kind in "mMc":
                label = to_python_scalar(name)
                message = f"Column {label!r} has dtype {column.dtype}. Convert it to numbers, or remove it."
                raise DataError(message, column=label)
            if is_text_column(column):
                counts = pd.Series(weights).groupby(column.to_numpy(object), sort=False).sum()
                repeated_levels = counts[counts > 1].sort_values(ascending=False, kind="stable").index
                levels[name] = tuple(map(to_python_scalar, repeated_levels[:MAX_LEVELS]))
        columns = tuple(frame.columns)
        values = cls(columns, levels, np.empty(0), np.empty(0))._read_numeric_columns(frame)
        has_missing = np.isnan(values).any(axis=0)
        feature_count = values.shape[1] + has_missing.sum() + sum(map(len, levels.values()))
        if not 0 < feature_count <= MAX_FEATURES:
            raise DataError(f"The inputs encode to {feature_count:,} features; KFC takes 1 to {MAX_FEATURES:,}.")
        return cls(columns, levels, compute_location_and_scale(values, weights)[0], np.flatnonzero(has_missing))

    @property
    def numeric_columns(self) -> list[Hashable]:
        return [name for name in self.columns if name not in self.levels]

    @property
    def feature_names(self) -> list[Hashable]:
        missing_names = [f"{self.numeric_columns[j]} is missing" for j in self.missing_indicator_columns]
        level_names = [f"{name}={level}" for name, levels in self.levels.items() for level in levels]
        return [*self.numeric_columns, *missing_names, *level_names]

    def transform(self, frame: pd.DataFrame) -> Array:
        values = self._read_numeric_columns(frame)
        is_missing = np.isnan(values)
        blocks = [np.where(is_missing, self.imputed_values, values), is_missing[:, self.missing_indicator_columns]]
        for name, levels in self.levels.items():
            codes = pd.Index(levels, dtype=object).get_indexer(frame[name].astype(object))
            blocks.append(np.c_[codes] == np.arange(len(levels)))
        return np.ascontiguousarray(np.hstack(blocks))

    def _read_numeric_columns(self, frame: pd.DataFrame) -> Array:
        return as_numbers(frame[self.numeric_columns] if self.levels else frame, Support(), "KFC")


@dataclass(frozen=True, eq=False)
class Scaling(Saveable, tag="aggregation.scaling"):
    """(x - `location`) / `scale`, clipped to [`lower_bound`, `upper_bound`]."""

    location: Array
    scale: Array
    lower_bound: float = -np.inf
    upper_bound: float = np.inf

    @classmethod
    def fit_standard(cls, values: Array, weights: Array) -> Scaling:
        location, scale = compute_location_and_scale(values, weights)
        return cls(location, np.where(scale > 1e-12 * abs(location), scale, 1))

    @classmethod
    def fit_to_domain(cls, divergence: Divergence, values: Array, weights: Array, rescale: bool) -> Scaling:
        """Map `values` into the domain of `divergence`. Without `rescale`, columns inside it are unchanged."""
        standard, minima, maxima = cls.fit_standard(values, weights), values.min(axis=0), values.max(axis=0)
        low, high = getattr(divergence, "low", -np.inf), getattr(divergence, "high", np.inf)
        scale = standard.scale if rescale else np.ones_like(minima)
        if np.isinf(low) and np.isinf(high):
            return cls(standard.location * rescale, scale)
        is_inside = divergence.allows(minima) & divergence.allows(maxima)
        if np.isfinite(low) and np.isfinite(high):
            scale = np.where(maxima > minima, maxima - minima, 1) / (0.98 * (high - low))
            margin, is_unchanged = 0.01 * (high - low), is_inside & (not rescale)
            location = np.where(is_unchanged, 0, minima - (low + margin) * scale)
            return cls(location, np.where(is_unchanged, 1, scale), low + 1e-6 * margin, high - 1e-6 * margin)
        margins, is_unshifted = 0.1 * standard.scale / scale, is_inside & (not rescale or 0 in (low, high))
        location = minima - (low + margins) * scale if np.isfinite(low) else maxima - (high - margins) * scale
        lower_bound = low + 1e-12 * (1 + abs(low)) if np.isfinite(low) else low
        return cls(np.where(is_unshifted, 0, location), scale, lower_bound, high - 1e-12)

    def transform(self, values: Array) -> Array:
        return np.asarray(((values - self.location) / self.scale).clip(self.lower_bound, self.upper_bound))

    def inverse_transform(self, values: Array) -> Array:
        return np.asarray(values * self.scale + self.location)
