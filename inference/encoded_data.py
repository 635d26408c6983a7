"""Training data, validated and encoded once for any number of clusters."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mixzoo.core.arrays import Array
from mixzoo.core.errors import FitError
from mixzoo.core.formatting import format_values, to_python_scalar
from mixzoo.core.serialization import Saveable
from mixzoo.core.sparse import SparseRows
from mixzoo.core.unique_rows import find_unique_rows
from mixzoo.datasets.survey import SampleStructure
from mixzoo.datasets.tables.numbers import Support
from mixzoo.datasets.weights import RowWeights, SurveyDesign, describe_weights
from mixzoo.inference.inputs import Inputs
from mixzoo.inference.parallel import numeric_context
from mixzoo.inference.weighted_data import SamplingUnits, WeightedData
from mixzoo.models.blocks import BlockRows, IndependentBlocks
from mixzoo.models.covariates import BlocksWithCovariates
from mixzoo.models.distribution import create_label_constraints, is_unlabelled
from mixzoo.models.e_steps.scoring import LabelConstraints
from mixzoo.models.encoders.base import Encoder
from mixzoo.models.groups.arguments import check_group_sizes
from mixzoo.models.groups.blocks import BlocksWithGroups
from mixzoo.models.groups.splitting import bind_with_invariance
from mixzoo.models.mixing_weights import MultinomialLogitWeights
from mixzoo.models.mixture import Mixture

MAX_SPARSE_PARAMS = 25_000_000  # clusters times sparse columns
MAX_SHARED_ROWS = 10_000  # up to which the prepared data are retained for other numbers of clusters


class UniqueRows(NamedTuple):
    """The unique rows among those of positive weight, and their total weights."""

    rows: BlockRows
    counts: Array
    unique_indices: Array  # the first occurrence of each in the data
    inverse_indices: Array  # the unique row of each row of positive weight


@dataclass(frozen=True, eq=False)
class EncodedData(Saveable, tag="training-data"):
    """Every input row in its original order, encoded for one family and any number of clusters."""

    mixture: Mixture
    blocks: IndependentBlocks
    rows: BlockRows
    index: pd.Index
    weights: Array
    labels: pd.Series | None = None
    component_counts: Sequence[int] | None = None  # the number of clusters in each class, if `labels` are class indices
    has_sample_weight: bool = False  # given by the caller, as opposed to counts stored in the data
    unit_counts: Array | None = None  # as in `RowWeights`: None unless `weights` are sampling weights
    has_design: bool = False  # whether the weights came from a `SurveyDesign`
    structure: SampleStructure | None = None  # the strata and primary sampling units of that design
    rejects_tiny_clusters: bool = field(default=False, metadata={"saved": False})  # as in `WeightedData`

    @classmethod
    def read(
        cls,
        mixture: Mixture,
        data: Any,
        sample_weight: Any = None,
        labels: Any = None,
        component_counts: Sequence[int] | None = None,
        covariates: Any = None,
        design: SurveyDesign | None = None,
    ) -> EncodedData:
        """Validate and encode the arguments of `fit`, for a `mixture` whose family is not None."""
        inputs = Inputs.read(data, sample_weight, labels, covariates, design, mixtures=[mixture])
        return cls.from_inputs(mixture, inputs, component_counts)

    @classmethod
    def from_inputs(
        cls,
        mixture: Mixture,
        inputs: Inputs,
        component_counts: Sequence[int] | None = None,
        previous: EncodedData | None = None,
    ) -> EncodedData:
        """Bind `mixture` and encode `inputs`, unless `previous` has them under equal encoders."""
        weights, unit_counts, structure = inputs.row_weights
        blocks, is_invariant = bind_with_invariance(mixture, inputs.data, weights, inputs.invariant)
        if inputs.groups is not None:
            _check_groups(inputs, inputs.row_weights)
            blocks = BlocksWithGroups.from_groups(blocks, is_invariant, inputs.groups, inputs.covariates, weights)
        elif inputs.covariates is not None:
            weight_model = MultinomialLogitWeights.from_frame(inputs.covariates, weights)
            blocks = BlocksWithCovariates.from_blocks(blocks, weight_model)
        if previous is not None and _list_encoders(previous.blocks) == _list_encoders(blocks):
            return previous.with_same_rows(mixture=mixture, blocks=blocks)
        training_data = cls(
            mixture,
            blocks,
            blocks.encode(inputs.data, inputs.covariates, inputs.groups),
            inputs.row_index,
            weights,
            inputs.labels,
            component_counts,
            has_sample_weight=inputs.has_sample_weight,
            unit_counts=unit_counts,
            has_design=inputs.has_design,
            structure=structure,
        ).exclude_empty_rows()
        for model, rows in zip(blocks.models, training_data.unique_rows.rows, strict=True):
            model.encoder.check_training_data(rows)
        if isinstance(blocks, BlocksWithGroups):  # empty rows now have weight 0
            _check_groups(inputs, training_data.row_weights)
            blocks.check_observed_columns(training_data.unique_rows.rows)
        return training_data

    def with_same_rows(self, **changes: Any) -> EncodedData:
        """A copy with `changes` to fields on which the unique rows do not depend."""
        training_data = replace(self, **changes)
        vars(training_data)["unique_rows"] = self.unique_rows
        return training_data

    def with_dense_rows(self) -> EncodedData:
        """As for `WeightedData`."""
        if not any(isinstance(block, SparseRows) for block in self.rows):
            return self
        return replace(self, rows=tuple(np.asarray(block) for block in self.rows))

    def exclude_empty_rows(self) -> EncodedData:
        """Give weight 0 to each row that has no observed value and no known label."""
        is_empty = self.blocks.find_empty_rows(self.unique_rows.rows)
        if self.labels is not None:
            is_empty &= is_unlabelled(self.labels)[self.unique_rows.unique_indices]
        if not is_empty.any():
            return self
        weights = self.weights.copy()
        weights[weights > 0] *= ~is_empty[self.unique_rows.inverse_indices]
        weights, unit_counts, _ = RowWeights(weights, self.unit_counts).normalize()
        return replace(self, weights=weights, unit_counts=unit_counts)

    @property
    def weight_kind(self) -> str | None:
        """``"sampling"``, ``"frequency"``, or None if no weights were given."""
        if self.unit_counts is not None:
            return "sampling"
        return "frequency" if self.has_sample_weight else None

    @property
    def row_weights(self) -> RowWeights:
        return RowWeights(self.weights, self.unit_counts, self.structure)

    @cached_property
    def design_effect(self) -> float:
        return self.row_weights.compute_design_effect()

    def describe_weights(self) -> str:
        """A sentence on how the weights were interpreted; empty if there are none."""
        return describe_weights(self.weight_kind, float(self.weights.sum()), self.design_effect, self.structure)

    @cached_property
    def sampling_units(self) -> SamplingUnits | None:
        """Under sampling weights, the units of each row of positive weight, indexed into the unique rows."""
        if self.unit_counts is None:
            return None
        counts = self.unit_counts[self.weights > 0]
        return SamplingUnits(self.unique_rows.inverse_indices, self.weights[self.weights > 0] / counts, counts)

    def sum_squared_weights(self) -> Array:
        """For each unique row, the sum of w² over its units. Under frequencies every w is 1."""
        if (units := self.sampling_units) is None:
            return self.unique_rows.counts
        return np.bincount(units.row_indices, units.counts * units.weights**2)

    @cached_property
    def unique_rows(self) -> UniqueRows:
        keys = [*self.rows] if self.labels is None else [*self.rows, pd.factorize(self.labels)[0]]
        positive_indices = np.flatnonzero(self.weights > 0)
        if len(positive_indices) < len(self.weights):
            keys = [key[positive_indices] for key in keys]
        indices, inverse_indices = find_unique_rows(keys)
        indices = positive_indices[indices]
        rows = self.rows if len(indices) == len(self.weights) else tuple(block[indices] for block in self.rows)
        return UniqueRows(rows, np.bincount(inverse_indices, self.weights[positive_indices]), indices, inverse_indices)

    def get_given_arguments(self) -> dict[str, Any]:
        """True for each optional array argument of `fit` that was given, and `invariant` unless it is True."""
        arguments = {
            "design" if self.has_design else "sample_weight": self.has_sample_weight,
            "labels": self.labels is not None,
            "covariates": self.blocks.weight_model is not None,
        }
        options: dict[str, Any] = {}
        if isinstance(self.blocks, BlocksWithGroups):
            arguments |= {"covariates": self.blocks.weight_model.has_covariates, "groups": True}
            options = {} if self.blocks.invariant is True else {"invariant": self.blocks.invariant}
        return {name: True for name, is_given in arguments.items() if is_given} | options

    def get_cluster_names(self, n_clusters: int) -> tuple[Hashable, ...]:
        """0, 1, ..., unless the known labels have other values."""
        if self.labels is None or self.component_counts is not None:
            return tuple(range(n_clusters))
        known_labels = self.labels[~is_unlabelled(self.labels)]
        names = [to_python_scalar(name) for name in pd.factorize(known_labels, sort=True)[1]]
        if len(names) > n_clusters:
            raise FitError(
                f"The labels name {len(names)} clusters ({format_values(names)}), more than {n_clusters}.",
                parameter="labels",
            )
        unnamed_count = n_clusters - len(names)
        if not all(type(name) in (int, float) and float(name).is_integer() for name in names):
            return (*names, *(f"unnamed {index + 1}" for index in range(unnamed_count)))
        names = [int(name) for name in names]
        if set(names) <= set(range(n_clusters)):
            return tuple(range(n_clusters))
        return (*names, *range(names[-1] + 1, names[-1] + 1 + unnamed_count))

    def get_label_constraints(self, n_clusters: int) -> LabelConstraints | None:
        if self.labels is None:
            return None
        if self.component_counts is None:
            return create_label_constraints(self.labels, self.get_cluster_names(n_clusters))
        is_in_class = np.repeat(np.eye(len(self.component_counts), dtype=bool), self.component_counts, axis=1)
        return LabelConstraints(self.labels.to_numpy(int), np.vstack([is_in_class, np.ones(n_clusters, bool)]))

    def to_weighted_data(self, n_clusters: int, constraints: LabelConstraints | None) -> WeightedData:
        """The unique rows, for fitting `n_clusters`. `constraints` has an entry for every input row."""
        _, counts, indices, _ = self.unique_rows
        if n_clusters > len(counts):
            raise FitError(
                f"{n_clusters} clusters need as many distinct rows; the data have {len(counts)}.",
                parameter="n_clusters",
                value=n_clusters,
            )
        column_count = sum(block.shape[1] for block in self.rows if isinstance(block, SparseRows))
        if n_clusters * column_count > MAX_SPARSE_PARAMS:
            raise FitError(
                f"{n_clusters} clusters times {column_count:,} sparse columns exceed the limit of"
                f" {MAX_SPARSE_PARAMS:,}. Use fewer clusters, or remove the rarest columns.",
                parameter="n_clusters",
                value=n_clusters,
            )
        constraints = constraints and constraints.take(indices)
        if len(counts) > MAX_SHARED_ROWS:
            return replace(self._pooled_problem, n_clusters=n_clusters, label_constraints=constraints)
        with numeric_context():
            return self._pooled_problem.with_cluster_count(n_clusters, constraints)

    @cached_property
    def _pooled_problem(self) -> WeightedData:
        rows, counts, _, _ = self.unique_rows
        return WeightedData(self.blocks, rows, counts, 1, None, self.sampling_units, self.rejects_tiny_clusters)


def _check_groups(inputs: Inputs, weights: RowWeights) -> None:
    if not inputs.is_subsample:
        check_group_sizes(inputs.groups, weights.values if weights.unit_counts is None else weights.unit_counts)


def _list_encoders(blocks: IndependentBlocks) -> list[Any]:
    """Values that are equal only if the blocks encode the data alike. An encoder with arrays equals only itself."""
    encoders = [model.encoder for model in blocks.models]
    keeps_sparse = [model.accepts_sparse_rows and blocks.noise is None for model in blocks.models]
    return [blocks.block_names, keeps_sparse, *((type(e), vars(e)) if _is_plain(e) else id(e) for e in encoders)]


def _is_plain(encoder: Encoder) -> bool:
    return all(isinstance(value, str | bool | tuple | Support) for value in vars(encoder).values())
