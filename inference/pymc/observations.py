"""The value of a mixture's observed variable: a matrix (row, variable), and its mapping to encoded rows."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from mixzoo.core.arrays import Array
from mixzoo.core.errors import DataError
from mixzoo.inference.bayes.arviz_data import select_observations
from mixzoo.inference.encoded_data import EncodedData
from mixzoo.inference.weighted_data import WeightedData
from mixzoo.models.blocks import BlockRows
from mixzoo.models.encoders.base import DataKind, Encoder
from mixzoo.models.encoders.levels import LevelEncoder
from mixzoo.models.groups.encoder import strip_groups
from mixzoo.models.groups.model import GroupedModel, get_inner_model

# Their encoded rows are not a column per variable.
KINDS_WITHOUT_COLUMNS = (DataKind.CURVES, DataKind.SEQUENCES, DataKind.REGRESSION)


@dataclass(frozen=True, eq=False)
class Observations:
    """The observed rows of `training_data`, in which a row of integer weight w is repeated w times.

    The matrix holds numbers as they are, levels by their position from 1, with NaN for missing values, and rankings as
    `Rankings.codes`. It omits what the model is conditional on, such as exposures, groups and covariates.
    """

    training_data: EncodedData
    n_clusters: int

    @classmethod
    def from_training_data(cls, training_data: EncodedData, n_clusters: int) -> Observations:
        indices, row_labels = select_observations(training_data)
        labels = training_data.labels
        selected = replace(
            training_data,
            rows=tuple(block[indices] for block in training_data.rows),
            index=row_labels,
            weights=training_data.weights[indices] / np.bincount(indices)[indices],
            labels=None if labels is None else labels.iloc[indices].set_axis(row_labels),
            unit_counts=None
            if training_data.unit_counts is None
            else training_data.unit_counts[indices] / np.bincount(indices)[indices],
        )
        return cls(selected, n_clusters)

    @cached_property
    def _encoders(self) -> list[Encoder]:
        return [get_inner_model(model).encoder for model in self.training_data.blocks.without_covariates.models]

    @cached_property
    def _block_columns(self) -> list[list[Hashable]]:
        """For each block of responses, the names of the leading columns of its encoded rows that the matrix holds."""
        return [
            list(range(self._get_inner_rows(self.training_data.rows, index).shape[1]))
            if encoder.data_kind in KINDS_WITHOUT_COLUMNS
            else list(encoder.variables)
            for index, encoder in enumerate(self._encoders)
        ]

    def _get_inner_rows(self, rows: BlockRows, index: int) -> Array:
        is_grouped = isinstance(self.training_data.blocks.models[index], GroupedModel)
        return strip_groups(rows[index]) if is_grouped else rows[index]

    @property
    def variables(self) -> list[Hashable]:
        """The label of each column of the matrix."""
        return list(self.training_data.blocks.merge_by_variable([dict.fromkeys(c) for c in self._block_columns]))

    @cached_property
    def matrix(self) -> Array:
        """The training rows. They are integers, by which ArviZ detects discrete data, unless a value is missing."""
        matrix = self.to_matrix(self.training_data.rows)
        is_integer = all(encoder.is_discrete for encoder in self._encoders) and (matrix == np.rint(matrix)).all()
        return matrix.astype(np.int64) if is_integer else matrix

    def replicate_to_matrix(self, rows: BlockRows) -> Array:
        """`to_matrix` for simulated `rows`, which must have the shape of the training rows."""
        if any(block.shape != training.shape for block, training in zip(rows, self.training_data.rows, strict=True)):
            raise DataError(
                "Replicated sequences in continuous time have other lengths than the observed variable. Use"
                " mz.sample(..., posterior_predictive=True)."
            )
        return self.to_matrix(rows)

    def to_matrix(self, rows: BlockRows) -> Array:
        parts = []
        for encoder, columns, block in zip(self._encoders, self._block_columns, rows, strict=False):
            values = block[:, : len(columns)].astype(float)
            parts.append(np.where(values < 0, np.nan, values + 1) if isinstance(encoder, LevelEncoder) else values)
        return np.hstack(parts)

    def with_matrix(self, matrix: Array) -> Observations:
        """These observations with the values of `matrix`, validated."""
        if matrix.shape != self.matrix.shape:
            raise DataError(
                f"The observed variable must keep the shape {self.matrix.shape}, not {matrix.shape}."
                " For other rows, call to_pymc on them."
            )
        if np.array_equal(matrix, self.matrix, equal_nan=True):
            return self
        rows = [block.copy() for block in self.training_data.rows]
        parts = np.hsplit(matrix, np.cumsum([len(columns) for columns in self._block_columns])[:-1])
        for index, (encoder, values) in enumerate(zip(self._encoders, parts, strict=True)):
            if isinstance(encoder, LevelEncoder):
                positions = tuple(tuple(range(1, len(levels) + 1)) for levels in encoder.levels)
                strict = replace(encoder, levels=positions, allows_unknown_values=(False,) * len(positions))
                values = strict.encode(pd.DataFrame(values, columns=pd.Index(encoder.columns, tupleize_cols=False)))
            elif encoder.data_kind not in KINDS_WITHOUT_COLUMNS:
                values = _validate_values(encoder, values, self._get_inner_rows(tuple(rows), index))
            rows[index][:, : values.shape[1]] = values
        return replace(self, training_data=replace(self.training_data, rows=tuple(rows)))

    @cached_property
    def weighted_data(self) -> WeightedData:
        """Every row, with its weight and label constraint."""
        data = self.training_data
        constraints = data.get_label_constraints(self.n_clusters)
        return WeightedData(data.blocks, data.rows, data.weights, self.n_clusters, constraints)

    @cached_property
    def unique_data(self) -> WeightedData:
        unique_rows = self.training_data.unique_rows
        return self.weighted_data.take(unique_rows.unique_indices, unique_rows.counts)


def _validate_values(encoder: Encoder, values: Array, template: Array) -> Array:
    """`values` as `encoder` encodes them, given the columns of `template` that they are conditional on."""
    if encoder.data_kind is DataKind.RANKING:
        data = encoder.decode(validate_ranks(values))
    else:
        table = np.hstack([values, template[:, values.shape[1] : len(encoder.inputs)]])
        data = pd.DataFrame(table, columns=pd.Index(encoder.inputs, tupleize_cols=False))
    return encoder.encode(data)[:, : values.shape[1]]


def validate_ranks(codes: Array) -> Array:
    """`codes` (row, item), provided that they are integers from -1 to the number of items."""
    if (is_invalid := ~np.isin(codes, np.arange(-1, codes.shape[1] + 1))).any():
        row, column = np.argwhere(is_invalid)[0]
        raise DataError(
            f"The observed ranks have {codes[row, column]} in row {row}; give them as Rankings.codes.",
            row=int(row),
            value=codes[row, column],
        )
    return codes
