"""The result of a fit to partitions."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from mixzoo.core.arrays import Array
from mixzoo.core.errors import DataError, MixzooError
from mixzoo.core.messages import Argument
from mixzoo.datasets.tables.interchange import is_partitioned
from mixzoo.datasets.weights import SurveyDesign
from mixzoo.inference.classification import MembershipSums
from mixzoo.inference.cluster_names import apply_cluster_order
from mixzoo.inference.clustered import label_rows, tabulate_memberships
from mixzoo.inference.em.steps import compute_loglik
from mixzoo.inference.encoded_data import EncodedData
from mixzoo.inference.partitioned.problem import PartitionedData, PartitionEncoder, encode_partition
from mixzoo.inference.partitioned.source import PartitionedSource
from mixzoo.inference.results import Fit
from mixzoo.models.distribution import Distribution

UNSAVED = {"saved": False}


def _evaluate_partition(
    distribution: Distribution, label_names: tuple[Hashable, ...], data: pd.DataFrame, **arguments: Any
) -> pd.DataFrame:
    rows, index, _, constraints, _ = encode_partition(distribution.blocks, label_names, data, **arguments)
    return pd.DataFrame(distribution.evaluate(rows, constraints)[1], index, copy=False)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PartitionedFit(Fit, tag="partitioned-fit"):
    """A fit to a Dask DataFrame or array. It holds nothing for each row, and neither does its file.

    `memberships`, `labels`, `index`, `sample_weight` and `to_frame()` are lazy Dask collections. The criteria,
    the classification table and the standard errors are those of all rows; plots show the subsample.
    """

    stored_membership_sums: MembershipSums
    label_names: tuple[Hashable, ...]  # of the clusters as they were fitted, to which known labels refer
    weight_scale: float | None = None  # as in `PartitionEncoder`
    source: PartitionedSource | None = field(default=None, metadata=UNSAVED)
    # These fields of `Fit` are properties here.
    memberships: Any = field(init=False, default=property(lambda f: f._map_memberships(np.asarray)), metadata=UNSAVED)
    index: Any = field(init=False, default=property(lambda fit: fit.to_frame().index), metadata=UNSAVED)
    sample_weight: Any = field(init=False, default=property(lambda fit: fit._map_weights()), metadata=UNSAVED)

    is_partitioned = True

    def __post_init__(self) -> None:
        Distribution.__post_init__(self)

    @property
    def membership_sums(self) -> MembershipSums:
        return self.stored_membership_sums

    @property
    def total_weight(self) -> float:
        return float(self.count_rows().sum().round(0))

    @property
    def has_data(self) -> bool:
        return self.source is not None

    def _get_source(self) -> PartitionedSource:
        if self.source is None:
            raise MixzooError(
                "The file of a fit to partitions holds nothing for each row. Attach them with fit.with_data(data).",
                parameter="fit",
            )
        return self.source

    @property
    def _ordered_label_names(self) -> tuple[Hashable, ...]:
        return tuple(self.label_names[index] for index in self.cluster_order or range(self.n_clusters))

    @property
    def _evaluate(self) -> Callable[..., pd.DataFrame]:
        return partial(_evaluate_partition, self.to_distribution(), self._ordered_label_names)

    def _map_memberships(self, convert: Callable[[Array], Array]) -> Any:
        source, evaluate = self._get_source(), self._evaluate
        return source.table.map_to_array(
            lambda data, **arguments: convert(evaluate(data, **arguments).to_numpy()),
            convert(np.empty((0, self.component_count))),
            source.observation_counts,
        )

    def _map_weights(self) -> Any:
        source, scale = self._get_source(), self.weight_scale or 1
        encode = partial(encode_partition, self.blocks, self.label_names)
        return source.table.map_to_array(
            lambda data, **arguments: scale * encode(data, **arguments).weights, np.empty(0), source.observation_counts
        )

    @property
    def labels(self) -> Any:
        """The most probable cluster of each training row, or -1 for noise, as a Dask array."""
        return self._map_memberships(partial(label_rows, self.clusters))

    def to_frame(self, data: Any = None, *, covariates: Any = None, groups: Any = None) -> Any:
        """The cluster and memberships of the training rows as a Dask DataFrame, or those of new data."""
        if data is not None:
            return super().to_frame(data, covariates=covariates, groups=groups)
        table, evaluate, clusters = self._get_source().table, self._evaluate, self.clusters

        def tabulate_partition(data: pd.DataFrame, **arguments: Any) -> pd.DataFrame:
            memberships = evaluate(data, **arguments)
            return tabulate_memberships(clusters, memberships.to_numpy(), memberships.index)

        return table.map_to_frame(tabulate_partition, self._create_empty_frame(table.template))

    def permute_rows(self, components: list[int]) -> dict[str, Any]:
        return {"stored_membership_sums": self.stored_membership_sums.take(components)}

    @cached_property
    def subsample_fit(self) -> Fit | None:
        """These parameters with the subsample as their data, weighted to stand for all rows; None without a source."""
        if self.source is None:
            return None
        sample = self.source.sample
        weights = sample.row_weights.values * (self.total_weight / sample.row_weights.values.sum())
        rows = self.blocks.encode(sample.data, sample.covariates, sample.groups)
        data = EncodedData(self.model, self.blocks, rows, sample.row_index, weights, sample.labels)
        data = apply_cluster_order(data.exclude_empty_rows(), self.cluster_order)
        values = {item.name: getattr(self, item.name) for item in fields(Fit) if item.name in vars(self)}
        values |= {"training_data": data, "index": data.index, "sample_weight": data.weights}
        return Fit(**values, memberships=self.evaluate(rows, data.get_label_constraints(self.n_clusters))[1])

    def open_partitions(self) -> PartitionedData:
        source, fit = self._get_source(), self.subsample_fit
        assert fit is not None and fit.training_data is not None  # noqa: PT018
        data = fit.training_data
        sample = data.to_weighted_data(self.n_clusters, data.get_label_constraints(self.n_clusters))
        encoder = PartitionEncoder(self.blocks, self.blocks, self._ordered_label_names, self.weight_scale)
        return PartitionedData.from_sample(sample, source, encoder, self.total_weight)

    def with_data(
        self, data: Any, *, labels: Any = None, covariates: Any = None, groups: Any = None, sample_weight: Any = None
    ) -> PartitionedFit:
        """A copy of a loaded fit with its Dask data attached. The file holds no weights, so pass those too."""
        if not is_partitioned(data):
            raise DataError(t"This is a fit to partitions, so {Argument('data')} must be a Dask DataFrame or array.")
        weights = {"design": SurveyDesign(sample_weight)} if self.weight_scale else {"sample_weight": sample_weight}
        arguments = {"labels": labels, "covariates": covariates, "groups": groups, **weights}
        fit = replace(self, source=PartitionedSource.read(data, [self.model], self.random_state, **arguments))
        loglik = compute_loglik(fit.open_partitions(), self.param_batch)[0]
        if not np.isclose(loglik, self.loglik, 1e-9):
            raise DataError(
                f"These are not the rows that were fitted: their log-likelihood is {loglik:.3f}, not {self.loglik:.3f}."
                " Pass the training rows, with the same labels and weights.",
                parameter="data",
            )
        return fit
