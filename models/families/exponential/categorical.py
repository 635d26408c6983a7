"""Unordered categories: the latent class model."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mixzoo.core.arrays import Array, Params
from mixzoo.core.errors import DataError, MixzooError
from mixzoo.core.formatting import format_values, to_python_scalar
from mixzoo.core.messages import Advice, Argument
from mixzoo.datasets.tables.frames import as_frame, create_cell_error, reject_empty_columns
from mixzoo.datasets.tables.levels import Levels, parse_declared_levels
from mixzoo.models.capabilities import EStepResult
from mixzoo.models.component import ComponentModel, MStepOptions
from mixzoo.models.encoders.base import DataKind
from mixzoo.models.encoders.levels import LevelEncoder
from mixzoo.models.families.exponential.dirichlet import CategoricalPrior
from mixzoo.models.families.exponential.joint_categorical import JOINT, JointCategoricalModel
from mixzoo.models.families.levels import LevelModel
from mixzoo.models.family import Family
from mixzoo.models.identification import Parameterization
from mixzoo.models.parameters.constraints import MIN_POSITIVE, Simplex
from mixzoo.models.parameters.labels import validate_parameter
from mixzoo.models.parameters.specs import ParameterSpec, ParameterSpecs
from mixzoo.models.priors import Prior

MAX_CATEGORIES = 2000
MAX_INDICATORS = 16  # initialization features per column; further levels reuse them cyclically


@dataclass(frozen=True, repr=False)
class Categorical(Family, tag="categorical"):
    """Each column has a free `probability` for each of its levels, independently within a cluster.

    Parameters
    ----------
    levels
        One list, a list per column, or a mapping from columns to lists. By default, the categories
        of a pandas categorical, or else the values that occur.
    joint
        Whether the columns are dependent, with a free `joint_probability` for each combination of their levels.
    """

    levels: Any = None
    joint: bool = False

    data_kind = DataKind.CATEGORICAL
    description = "unordered categories"

    @property
    def name(self) -> str:
        return "Categorical(joint=True)" if self.joint else "Categorical"

    def bind(self, data: Any, weights: Array) -> ComponentModel:
        frame = as_frame(data)
        reject_empty_columns(frame, weights)
        declared_levels = parse_declared_levels(self.levels, list(frame.columns), MAX_CATEGORIES)
        levels = tuple(declared_levels.get(name) or _infer_levels(column, weights) for name, column in frame.items())
        if self.joint:
            if (count := math.prod(map(len, levels))) > MAX_CATEGORIES:
                raise DataError(
                    f"The joint columns {format_values(frame.columns)} have {count:,} combinations of levels; the limit"
                    f" is {MAX_CATEGORIES:,}. Join a few columns in each block."
                )
            return JointCategoricalModel(tuple(frame.columns), levels)
        return CategoricalModel(tuple(frame.columns), levels, tuple(name in declared_levels for name in frame.columns))

    def declare(  # type: ignore[override]
        self, *, probability: Any, columns: Sequence[Hashable] | None = None
    ) -> tuple[ComponentModel, Params]:
        """`probability` is shaped (cluster, column, level), with NaN after a column's last level.

        If `joint`, it has an axis for each column after that of the clusters.
        """
        padded = np.asarray(probability, float)
        if self.joint:
            return self._declare_joint(padded, columns)
        padded = padded[:, np.newaxis] if padded.ndim == 2 else padded
        names = tuple(range(padded.shape[1]) if columns is None else columns)
        declared_levels = parse_declared_levels(self.levels, names, MAX_CATEGORIES)
        is_level = ~np.isnan(padded[0])
        sizes = is_level.sum(axis=1)
        levels = tuple(declared_levels.get(name, tuple(range(size))) for name, size in zip(names, sizes, strict=True))
        if list(map(len, levels)) != list(sizes) or not np.allclose(np.nansum(padded, axis=2), 1):
            raise MixzooError(
                t"{Argument('probability')} needs a value for each level, and must sum to 1 in each column."
            )
        model, cell_values = CategoricalModel(names, levels, (True,) * len(names)), padded[:, is_level]
        return model, {"probability": validate_parameter("probability", cell_values, cell_values.shape, 0, 1)}

    def _declare_joint(self, table: Array, columns: Sequence[Hashable] | None) -> tuple[ComponentModel, Params]:
        names = tuple(range(table.ndim - 1) if columns is None else columns)
        declared_levels = parse_declared_levels(self.levels, names, MAX_CATEGORIES)
        pairs = zip(names, table.shape[1:], strict=False)
        levels = tuple(declared_levels.get(name, tuple(range(size))) for name, size in pairs)
        values = validate_parameter("probability", table, table.shape, 0, 1).reshape(len(table), -1)
        if (
            len(names) != table.ndim - 1
            or tuple(map(len, levels)) != table.shape[1:]
            or not np.allclose(values.sum(axis=1), 1)
        ):
            raise MixzooError(
                t"{Argument('probability')} needs an axis for each column, and must sum to 1 in each cluster."
            )
        return JointCategoricalModel(names, levels), {JOINT: values / values.sum(axis=1, keepdims=True)}


def _infer_levels(column: pd.Series, weights: Array) -> Levels:
    if isinstance(column.dtype, pd.CategoricalDtype):
        levels = list(column.cat.categories)
    else:
        if column.dtype.kind == "f" and np.isinf(column).any():
            problem = "is not a valid category. Replace it with a missing value."
            raise create_cell_error(column, np.isinf(column).fillna(False), problem)
        levels = list(pd.factorize(column[weights > 0], sort=True)[1])
    is_nearly_unique = len(levels) > 20 and len(levels) > 0.9 * (weights @ column.notna().to_numpy())
    if len(levels) > MAX_CATEGORIES or is_nearly_unique:
        name, remedy = to_python_scalar(column.name), Advice("make it the index", "name it with --id")
        raise DataError(
            t"Column {name!r} has {len(levels):,} distinct values in {len(column):,} rows, like an identifier or a"
            t" measurement (the limit is {MAX_CATEGORIES:,}). Leave it out, or {remedy}.",
            column=name,
        )
    return tuple(int(x) if isinstance(x, float) and x.is_integer() else to_python_scalar(x) for x in levels)


@dataclass(frozen=True, eq=False)
class CategoricalModel(LevelModel, tag="categorical.model"):
    has_declared_levels: tuple[bool, ...]  # by column; if not, an unknown value is treated as missing

    is_ordered = False

    @cached_property
    def encoder(self) -> LevelEncoder:
        allows_unknown_values = tuple(not is_declared for is_declared in self.has_declared_levels)
        return LevelEncoder(self.columns, self.levels, self.is_ordered, allows_unknown_values)

    @cached_property
    def parameter_specs(self) -> ParameterSpecs:
        return {"probability": ParameterSpec(("cell",), Simplex(tuple(map(len, self.levels))))}

    def compute_initialization_features(self, rows: Array) -> Array:
        widths = np.minimum(self.n_levels, MAX_INDICATORS)
        indicators = [rows[:, [j]] % MAX_INDICATORS == np.arange(width) for j, width in enumerate(widths)]
        return np.where(np.repeat(rows < 0, widths, axis=1), np.nan, 1.3 * np.hstack(indicators))

    def get_default_params(self) -> Params:
        return {"probability": np.repeat(1 / self.n_levels, self.n_levels)}

    def compute_probabilities(self, params: Params) -> Array:
        return params["probability"]

    def convert_nested_params(self, model: ComponentModel, params: Params) -> Params | None:
        if not isinstance(model, LevelModel) or (model.columns, model.levels) != (self.columns, self.levels):
            return None
        return {"probability": model.compute_probabilities(params)} if model.has_independent_columns else None

    def normalize_counts(self, counts: Array) -> Array:
        """`counts` (..., cell) divided by their sum in each column."""
        return np.asarray(counts / np.repeat(self.sum_by_column(counts), self.n_levels, axis=-1))

    def run_m_step(
        self, prepared_data: Any, statistics: Array, sizes: Array, previous: Params, options: MStepOptions
    ) -> Params:
        # An extrapolated count can be negative. It is not clipped, because a probability of 0 is a fixed point of EM.
        counts = np.where(statistics < 0, 0.1 * previous["probability"] * sizes[..., np.newaxis], statistics)
        proportions = self.normalize_counts(counts)
        return {"probability": np.where(np.isnan(proportions), previous["probability"], proportions)}

    def compute_score(self, e_step: EStepResult) -> Params:
        return {"probability": e_step.statistics / np.maximum(e_step.params["probability"], MIN_POSITIVE)}

    def create_prior(self, rows: Array, counts: Array, fitted: Params, weights: Array) -> Prior:
        return CategoricalPrior(self)

    def is_fitted_statistic(self, statistic: str, variable: Hashable) -> bool:
        return True

    def get_parameterization(self, params: Params) -> Parameterization:
        def to_params(coordinates: Array) -> Params:
            return {"probability": self.normalize_counts(np.exp(coordinates / 2))}

        return Parameterization(int(self.n_levels.sum()), to_params)
