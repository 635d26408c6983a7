"""The base of component models on numeric columns."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy.special import softmax

from mixzoo.core.arrays import Array, Params
from mixzoo.core.sparse import SparseRows
from mixzoo.datasets.tables.frames import as_frame, fill_missing_values, reject_empty_columns
from mixzoo.datasets.tables.numbers import Support, as_numbers, as_sparse_numbers
from mixzoo.datasets.tables.sparse import get_column_names
from mixzoo.models.component import ComponentModel
from mixzoo.models.encoders.base import Encoder
from mixzoo.models.encoders.numeric import NumericEncoder
from mixzoo.models.predictive_mixture import PredictiveMixture


def read_training_numbers(
    data: Any, weights: Array, support: Support, family_name: str
) -> tuple[tuple[Hashable, ...], Array, Array]:
    """The columns of `data`, then the validated values and the weights of the rows whose weight is positive."""
    frame = as_frame(data)
    values = as_numbers(frame, support, family_name)
    if not weights.all():
        values, frame, weights = values[weights > 0], frame[weights > 0], weights[weights > 0]
    if np.isnan(values[0]).any():
        reject_empty_columns(frame, weights)
    return tuple(frame.columns), values, weights


def read_training_counts(
    data: Any, weights: Array, support: Support, family_name: str
) -> tuple[tuple[Hashable, ...], Any, Array]:
    """Like `read_training_numbers`, but the values of sparse data are `SparseRows`."""
    if (rows := as_sparse_numbers(data, None, support, family_name)) is None:
        return read_training_numbers(data, weights, support, family_name)
    return tuple(get_column_names(data)), rows if weights.all() else rows[weights > 0], weights[weights > 0]


def compute_weighted_mean(values: Array, weights: Array) -> Array:
    """The mean of each column of `values` (row, column) over its observed cells."""
    means = weights @ values / weights.sum()
    if np.isnan(means).any():
        is_missing = np.isnan(values)
        means = weights @ np.where(is_missing, 0, values) / np.maximum(weights @ ~is_missing, 1e-300)
    return np.asarray(means)


def compute_location_and_scale(values: Array, weights: Array) -> tuple[Array, Array]:
    """The weighted mean and standard deviation of each column."""
    location = compute_weighted_mean(values, weights)
    deviations = values - location
    return location, np.sqrt(compute_weighted_mean(np.square(deviations, out=deviations), weights))


def standardize(values: Array) -> Array:
    location, scale = compute_location_and_scale(values, np.ones(len(values)))
    return np.asarray((values - location) / (scale + 1e-150))


@dataclass(frozen=True, eq=False)
class NumericModel(ComponentModel):
    """A component model on numeric `columns`, with defaults for columns that are independent within a cluster."""

    columns: tuple[Hashable, ...]

    support: ClassVar[Support] = Support()

    @cached_property
    def encoder(self) -> Encoder:
        return NumericEncoder(self.columns, self.support)

    def compute_initialization_features(self, rows: Array) -> Array:
        return standardize(rows[:, : len(self.columns)])

    def compute_imputed_values(self, rows: Array, params: Params, memberships: Array) -> Array:
        """The conditional mean (row, column) of each missing value. Observed cells are ignored."""
        columns = range(len(self.columns))
        return np.column_stack([self.predict_conditional(rows, params, memberships, column).mean for column in columns])

    def impute(self, data: Any, rows: Array, params: Params, memberships: Array) -> Any:
        if isinstance(rows, SparseRows):  # no value is missing
            return data.copy() if isinstance(data, pd.DataFrame) else rows.matrix.copy()
        imputed, n_columns = rows.copy(), len(self.columns)
        is_incomplete = np.isnan(rows[:, :n_columns]).any(axis=1)
        if is_incomplete.any():
            values = self.compute_imputed_values(rows[is_incomplete], params, memberships[is_incomplete])
            imputed[is_incomplete, :n_columns] = np.rint(values) if self.encoder.is_discrete else values
        names = pd.Index(self.encoder.inputs, tupleize_cols=False)
        return fill_missing_values(data, pd.DataFrame(imputed, columns=names))

    def predict_conditional(self, rows: Array, params: Params, memberships: Array, column: int) -> PredictiveMixture:
        """The distribution on a grid, which for small counts holds every value."""
        extras, inverse_indices = np.unique(np.nan_to_num(rows[:, len(self.columns) :]), axis=0, return_inverse=True)
        grids = [self._discretize_column(extra, params, memberships.shape[1], column) for extra in extras]
        values, weights = np.zeros((2, len(rows), max(len(grid) for grid, _ in grids)))
        for index, (grid, masses) in enumerate(grids):
            is_selected = inverse_indices.ravel() == index
            values[is_selected, : len(grid)] = grid
            weights[is_selected, : len(grid)] = memberships[is_selected] @ masses
        return PredictiveMixture(values, weights)

    def _discretize_column(self, extra: Array, params: Params, n_clusters: int, column: int) -> tuple[Array, Array]:
        """A grid over simulated values of `column` given the `extra` columns, and its masses (cluster, point)."""
        labels, n_columns = np.arange(max(2000, 20 * n_clusters)) % n_clusters, len(self.columns)
        template = np.tile(np.r_[np.zeros(n_columns), extra], (len(labels), 1))
        draws = self.sample_replicate(template, params, labels, np.random.default_rng(0))[:, column]
        edges = np.r_[np.quantile(draws, np.linspace(0, 1, 200)), np.linspace(draws.min(), draws.max(), 200)]
        if self.encoder.is_discrete:
            edges = np.rint(np.r_[edges, np.linspace(0, 2 * draws.max() + 10, 400)]) - 0.5
        edges = np.unique(edges)
        midpoints = (edges[1:] + edges[:-1]) / 2
        grid_rows = np.tile(np.r_[np.full(n_columns, np.nan), extra], (len(midpoints), 1))
        grid_rows[:, column] = np.rint(midpoints) if self.encoder.is_discrete else midpoints
        batch = {name: array[np.newaxis] for name, array in params.items()}
        e_step = self.create_e_step(self.prepare_data(grid_rows), batch)
        log_densities = np.nan_to_num(e_step.compute_log_density(slice(0, len(grid_rows)))[0], nan=-np.inf)
        return grid_rows[:, column], softmax(log_densities + np.log(np.diff(edges)), axis=1)

    def format_summary(self, params: Params) -> dict[Hashable, list[str]]:
        by_column = {name: params[name] for name, spec in self.parameter_specs.items() if spec.dims == ("column",)}
        return self.format_column_summary(dict(list(by_column.items())[:2])) if by_column else {}

    def format_column_summary(self, params: Params) -> dict[Hashable, list[str]]:
        """A summary row for each column, from one or two `params` (cluster, column). The second is in parentheses."""
        heading, cell = ("{}", "{:.4g}") if len(params) == 1 else ("{} ({})", "{:.4g} ({:.3g})")
        table = np.stack([values.T for values in params.values()], axis=-1)
        return {
            f"{name}: {heading.format(*params)}": [cell.format(*values) for values in clusters]
            for name, clusters in zip(self.columns, table, strict=False)
        }
