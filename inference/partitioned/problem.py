"""Partitions as the input of EM: each is encoded on a worker, and only sums come back."""

import sys
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mixzoo.core.arrays import Array, add_tuples, stack_padded
from mixzoo.core.errors import DataError
from mixzoo.datasets.tables.blocks import align_blocks, align_to_rows, validate_weights
from mixzoo.datasets.tables.partitions import map_tasks, reduce_tasks
from mixzoo.datasets.tables.units import collect_units
from mixzoo.inference.parallel import numeric_context
from mixzoo.inference.partitioned.source import PartitionedSource
from mixzoo.inference.partitioned.subsample import MAX_DISTINCT_VALUES
from mixzoo.inference.weighted_data import WeightedData
from mixzoo.models.blocks import BlockRows, IndependentBlocks
from mixzoo.models.distribution import create_label_constraints, is_unlabelled
from mixzoo.models.e_steps.scoring import LabelConstraints

MAX_MEMORY_FRACTION = 0.6  # of a worker's limit, up to which it keeps partitions; there Dask starts to spill
PREPARED_SIZE_FACTOR = 4  # the most that rows and their prepared data take, relative to the rows


class WeightTotals(NamedTuple):
    """Sums over the observations that have a positive weight and an observed value or a label."""

    observation_count: int
    weight: float
    squared_weight: float


class EncodedPartition(NamedTuple):
    """Every observation of a partition, in order. An empty one has weight 0."""

    rows: BlockRows
    row_index: pd.Index
    weights: Array
    constraints: LabelConstraints | None
    init: pd.Series | None


def encode_partition(
    blocks: IndependentBlocks, label_names: tuple[Hashable, ...], data: pd.DataFrame, **arguments: Any
) -> EncodedPartition:
    """`label_names` name the clusters as known labels do. `arguments` are those of a `PartitionedTable`."""
    data, arguments = collect_units(data, blocks.unit_column, **arguments)
    data, index = align_blocks(data)
    rows = blocks.encode(data, arguments.get("covariates"), arguments.get("groups"))
    is_empty, constraints = blocks.find_empty_rows(rows), None
    if (labels := arguments.get("labels")) is not None:
        constraints = create_label_constraints(align_to_rows("labels", labels, index), label_names)
        is_empty &= is_unlabelled(labels)
    weights = validate_weights(arguments.get("sample_weight"), index) * ~is_empty
    return EncodedPartition(rows, index, weights, constraints, arguments.get("init"))


@dataclass(frozen=True, eq=False)
class PartitionEncoder:
    """Converts a partition to `WeightedData`.

    Attributes
    ----------
    blocks, fitted_blocks
        Those that encode the rows, and those of the result, which may have another model of the mixing weights.
    weight_scale
        The factor that normalizes sampling weights; None for frequencies.
    support
        If the statistics have an entry for each distinct value, rows that have all the values. Every partition gets
        them with weight 0, so that its statistics have the same entries, with `statistic_shapes`.
    """

    blocks: IndependentBlocks
    fitted_blocks: IndependentBlocks
    label_names: tuple[Hashable, ...]
    weight_scale: float | None
    support: WeightedData | None = None
    statistic_shapes: list[tuple[int, ...]] | None = None

    def __call__(self, data: pd.DataFrame, **arguments: Any) -> WeightedData | None:
        return self.convert(encode_partition(self.blocks, self.label_names, data, **arguments))

    def convert(self, partition: EncodedPartition) -> WeightedData | None:
        """None if no row has a positive weight."""
        rows, _, weights, constraints, _ = partition
        counts = weights * (self.weight_scale or 1)
        problem = WeightedData(self.fitted_blocks, rows, counts, len(self.label_names), constraints)
        if not len(indices := np.flatnonzero(weights)):
            return None
        if len(indices) < len(problem):
            problem = problem.take(indices, problem.counts[indices])
        if problem.is_discrete and self.weight_scale is None:  # the squares of sampling weights do not add up
            problem = problem.merge_duplicate_rows()
        return problem if self.support is None else self._add_support(problem, self.support)

    def _add_support(self, problem: WeightedData, support: WeightedData) -> WeightedData:
        rows = tuple(stack_padded(pair) for pair in zip(support.rows, problem.rows, strict=True))
        if (constraints := problem.label_constraints) is not None:
            constraints = constraints._replace(classes=np.r_[np.full(len(support), -1), constraints.classes])
        counts = np.r_[np.zeros(len(support)), problem.counts]
        problem = replace(problem, rows=rows, counts=counts, label_constraints=constraints)
        if list_statistic_shapes(problem) != self.statistic_shapes:
            raise DataError(
                f"This model tabulates the distinct counts of each column. On partitions it takes up to"
                f" {MAX_DISTINCT_VALUES:,} of them, and no parameters by group. Use LogNormal, or fit in memory."
            )
        return problem


def list_statistic_shapes(problem: WeightedData) -> list[tuple[int, ...]]:
    """The shape of each block's statistics for one cluster."""
    with numeric_context():
        e_steps = problem.blocks.create_e_steps(problem.prepared_data, problem.blocks.get_default_params(1, 1))
        for e_step in e_steps:
            e_step.accumulate_statistics(slice(0, 1), np.zeros_like(e_step.compute_log_density(slice(0, 1))))
        return [e_step.get_statistics().shape for e_step in e_steps]


@dataclass(frozen=True, eq=False, kw_only=True)
class PartitionedData(WeightedData):
    """Its own rows are the subsample, which the M step may inspect. Sums are over the delayed `partitions`."""

    partitions: Sequence[Any] = field(repr=False)
    observed_weight: float
    has_sampling_weights: bool
    is_partitioned = True

    @classmethod
    def from_sample(
        cls, sample: WeightedData, source: PartitionedSource, encoder: PartitionEncoder, observed_weight: float
    ) -> PartitionedData:
        """As many encoded partitions as fit stay in the workers' memory while the result exists; others are reread."""
        partitions = source.table.map(encoder)
        row_bytes = PREPARED_SIZE_FACTOR * sum(rows.nbytes for rows in sample.rows) / len(sample)
        return cls(
            sample.blocks,
            sample.rows,
            sample.counts,
            sample.n_clusters,
            sample.label_constraints,
            rejects_tiny_clusters=sample.rejects_tiny_clusters,
            partitions=_persist_partitions(partitions, row_bytes * np.array(source.observation_counts)),
            observed_weight=observed_weight,
            has_sampling_weights=source.has_sampling_weights,
        )

    @property
    def total_weight(self) -> float:
        return self.observed_weight

    def sum_partitions[Sums: tuple[Any, ...]](self, function: Callable[[WeightedData], Sums]) -> Sums:
        return sum_tasks(map_tasks(partial(_apply_to_rows, function), self.partitions))


def sum_tasks(tasks: Sequence[Any]) -> Any:
    """The sum of the tuples that `tasks` return. A task without rows returns None."""
    return reduce_tasks(_add_results, tasks)


def _add_results(*results: tuple[Any, ...] | None) -> tuple[Any, ...] | None:
    sums = [result for result in results if result is not None]
    return reduce(add_tuples, sums) if sums else None


def _apply_to_rows(function: Callable[[WeightedData], Any], problem: WeightedData | None) -> Any:
    with numeric_context():
        return None if problem is None else function(problem)


def _persist_partitions(partitions: list[Any], sizes: Array) -> list[Any]:
    """Without a distributed client, the only memory is the caller's, and nothing is kept."""
    import dask.base

    client = getattr(dask.base.get_scheduler(), "__self__", None)
    if "distributed" not in sys.modules or not isinstance(client, sys.modules["distributed"].Client):
        return partitions
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    budget = sum(
        max(MAX_MEMORY_FRACTION * (worker["memory_limit"] or 0) - worker["metrics"]["memory"], 0) for worker in workers
    )
    count = int(np.searchsorted(sizes.cumsum(), budget))
    return [*client.persist(partitions[:count], optimize_graph=False), *partitions[count:]] if count else partitions


def sum_weights(
    source: PartitionedSource, blocks: IndependentBlocks, label_names: tuple[Hashable, ...]
) -> WeightTotals:
    """One pass, which also validates every row."""
    return WeightTotals(*sum_tasks(source.table.map(partial(_sum_partition_weights, blocks, label_names))))


def _sum_partition_weights(
    blocks: IndependentBlocks, label_names: tuple[Hashable, ...], data: pd.DataFrame, **arguments: Any
) -> tuple[int, float, float]:
    weights = encode_partition(blocks, label_names, data, **arguments).weights
    return int(np.count_nonzero(weights)), float(weights.sum()), float(weights @ weights)
