"""The rows of the new population, encoded as the source's were."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.errors import DataError
from mixzoo.inference.adaptation.blocks import LinkedBlocks
from mixzoo.inference.encoded_data import EncodedData
from mixzoo.inference.inputs import Inputs
from mixzoo.inference.weighted_data import WeightedData
from mixzoo.models.distribution import create_label_constraints
from mixzoo.models.e_steps.scoring import LabelConstraints
from mixzoo.models.mixture import Mixture


class OrderedConstraints(LabelConstraints):
    """Constraints under which no two clusters are exchangeable, so that a fit keeps their order."""

    def group_clusters(self) -> Array:
        return np.arange(self.allowed.shape[1])


@dataclass(frozen=True, eq=False)
class LinkedProblem(WeightedData):
    @cached_property
    def min_cluster_size(self) -> float:
        """Just below 0: the source defines every cluster, so one may have no new rows."""
        return -np.finfo(float).tiny.item()


@dataclass(frozen=True, eq=False, kw_only=True)
class AdaptationData(EncodedData):
    clusters: tuple[Hashable, ...]
    cluster_labels: tuple[Hashable, ...]  # the value in `labels` that allows each cluster: its name or its class

    @classmethod
    def from_source(
        cls,
        mixture: Mixture,
        blocks: LinkedBlocks,
        inputs: Inputs,
        clusters: tuple[Hashable, ...],
        cluster_labels: tuple[Hashable, ...],
    ) -> AdaptationData:
        weights, unit_counts, structure = inputs.row_weights
        rows = blocks.encode(inputs.data)
        if blocks.find_empty_rows(rows)[weights > 0].all():
            raise DataError("No new row has an observed value and a positive weight.", parameter="new_data")
        data = cls(
            mixture,
            blocks,
            rows,
            inputs.row_index,
            weights,
            inputs.labels,
            has_sample_weight=inputs.has_sample_weight,
            unit_counts=unit_counts,
            has_design=inputs.has_design,
            structure=structure,
            clusters=clusters,
            cluster_labels=cluster_labels,
        )
        return data.exclude_empty_rows()  # type: ignore[return-value]

    def get_cluster_names(self, n_clusters: int) -> tuple[Hashable, ...]:
        return self.clusters

    def get_label_constraints(self, n_clusters: int) -> LabelConstraints | None:
        if self.labels is None:
            return None
        names = tuple(dict.fromkeys(self.cluster_labels))
        classes, allowed = create_label_constraints(self.labels, names)
        return LabelConstraints(classes, allowed.take([names.index(label) for label in self.cluster_labels], axis=1))

    def get_ordered_constraints(self) -> OrderedConstraints:
        unconstrained = np.full(len(self.weights), -1), np.ones((1, len(self.clusters)), bool)
        return OrderedConstraints(*self.get_label_constraints(len(self.clusters)) or unconstrained)

    def to_weighted_data(self, n_clusters: int, constraints: LabelConstraints | None) -> WeightedData:
        rows, counts, indices, _ = self.unique_rows
        constraints = constraints and constraints.take(indices)
        return LinkedProblem(self.blocks, rows, counts, n_clusters, constraints, self.sampling_units)
