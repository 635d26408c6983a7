"""What results with memberships have in common."""

from collections.abc import Hashable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mixzoo.core.arrays import Array
from mixzoo.datasets.tables.interchange import is_partitioned
from mixzoo.datasets.tables.partitions import PartitionedTable
from mixzoo.inference.classification import MembershipSums
from mixzoo.models.blocks import IndependentBlocks
from mixzoo.models.distribution import Distribution, get_component_labels


class Clustered:
    """A result that has memberships for its training rows."""

    if TYPE_CHECKING:
        blocks: IndependentBlocks
        clusters: tuple[Hashable, ...]
        index: pd.Index
        memberships: Array
        sample_weight: Array

        def predict_proba(self, data: Any, *, covariates: Any = None, groups: Any = None) -> Array: ...

    @property
    def total_weight(self) -> float:
        return float(self.sample_weight.sum())

    @cached_property
    def membership_sums(self) -> MembershipSums:
        return MembershipSums.from_rows(self.memberships, self.sample_weight)

    @property
    def labels(self) -> Array:
        """The most probable cluster of each training row, or -1 for noise."""
        return label_rows(self.clusters, self.memberships)

    def to_frame(self, data: Any = None, *, covariates: Any = None, groups: Any = None) -> pd.DataFrame:
        """The cluster and memberships of the training rows, or of new data, under their row labels.

        The result for Dask data is a lazy Dask DataFrame.
        """
        if data is None:
            return tabulate_memberships(self.clusters, self.memberships, self.index)
        if is_partitioned(data) and isinstance(self, Distribution):
            table = PartitionedTable.read(data, self.blocks.unit_column, covariates=covariates, groups=groups)
            tabulate = partial(_tabulate_new_rows, self.to_distribution())
            return table.map_to_frame(tabulate, self._create_empty_frame(table.template))
        return _tabulate_new_rows(self, data, covariates=covariates, groups=groups)

    def _create_empty_frame(self, template: pd.DataFrame) -> pd.DataFrame:
        """The result of `to_frame` for the table `template`, which has no rows."""
        unit_column = self.blocks.unit_column
        index = pd.Index(template[unit_column]) if unit_column in template.columns else template.index
        component_count = len(self.clusters) + (self.blocks.noise is not None)
        return tabulate_memberships(self.clusters, np.empty((0, component_count)), index)


def label_rows(clusters: tuple[Hashable, ...], memberships: Array) -> Array:
    has_noise = memberships.shape[1] > len(clusters)
    return np.asarray(get_component_labels(clusters, has_noise)[memberships.argmax(axis=1)])


def tabulate_memberships(clusters: tuple[Hashable, ...], memberships: Array, index: pd.Index) -> pd.DataFrame:
    names = (*clusters, "noise")[: memberships.shape[1]]
    frame = pd.DataFrame(memberships, index, [f"p_{name}" for name in names], copy=True)
    frame.insert(0, "cluster", label_rows(clusters, memberships))
    return frame


def _tabulate_new_rows(result: Clustered | Distribution, data: Any, **arguments: Any) -> pd.DataFrame:
    return tabulate_memberships(result.clusters, result.predict_proba(data, **arguments), result.blocks.align(data)[1])
