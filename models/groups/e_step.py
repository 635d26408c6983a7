"""The E step of a block whose parameters differ by group."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.models.component import EStep
from mixzoo.models.e_steps.scoring import split_rows


class GroupData(NamedTuple):
    group_index: int
    row_indices: Array
    prepared_data: Any


@dataclass(eq=False)
class GroupedData:
    """The prepared data of each group that has rows."""

    parts: list[GroupData]
    row_count: int
    statistic_counts: list[int] | None = None  # of each part; they can depend on its rows, so an E step sets them


class GroupedEStep(EStep):
    """Runs one of `e_steps` on the rows of each part of `data`, for parameters of `batch_shape` (run, cluster).

    The statistics are, for each part in turn, the clusters' sizes and then the statistics of its E step.
    An E step takes only the slices of `split_rows`, and the groups' rows interleave, so values are buffered by row.
    """

    def __init__(self, data: GroupedData, e_steps: Sequence[EStep], batch_shape: tuple[int, ...]) -> None:
        self.data, self.e_steps, self.shape = data, e_steps, (*batch_shape, data.row_count)
        self.sizes = np.zeros((len(e_steps), *batch_shape))
        self.pending_memberships: Array | None = None

    def _iterate_spans(self) -> Iterator[tuple[int, slice, Array]]:
        """The index of a part, a slice of its rows, and their indices among all rows."""
        for index, part in enumerate(self.data.parts):
            for span in split_rows(len(part.row_indices), self.shape[0] * self.shape[1]):
                yield index, span, part.row_indices[span]

    @cached_property
    def log_densities(self) -> Array:
        values = np.empty(self.shape)
        for index, span, row_indices in self._iterate_spans():
            values[..., row_indices] = self.e_steps[index].compute_log_density(span)
        return values

    @cached_property
    def variances(self) -> Array | None:
        values = None
        for index, span, row_indices in self._iterate_spans():
            if (variance := self.e_steps[index].compute_variance(span)) is not None:
                values = np.zeros(self.shape) if values is None else values
                values[..., row_indices] = variance
        return values

    def compute_log_density(self, span: slice) -> Array:
        return self.log_densities[..., span].copy()

    def compute_variance(self, span: slice) -> Array | None:
        return None if self.variances is None else self.variances[..., span]

    def accumulate_statistics(self, span: slice, memberships: Array) -> None:
        if self.pending_memberships is None:
            self.pending_memberships = np.zeros(self.shape)
        self.pending_memberships[..., span] += memberships

    def get_statistics(self) -> Array:
        if self.pending_memberships is not None:
            for index, span, row_indices in self._iterate_spans():
                memberships = self.pending_memberships.take(row_indices, axis=2)
                self.e_steps[index].accumulate_statistics(span, memberships)
                self.sizes[index] += memberships.sum(axis=2)
            self.pending_memberships = None
        statistics = [e_step.get_statistics() for e_step in self.e_steps]
        self.data.statistic_counts = [values.shape[2] for values in statistics]
        return np.dstack([array for pair in zip(self.sizes, statistics, strict=True) for array in pair])
