"""The encoder of a block whose parameters differ by group."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from mixzoo.core.arrays import Array
from mixzoo.models.encoders.base import DataKind, Encoder
from mixzoo.models.encoders.statistics import SummaryStatistics

NO_GROUP = -1


def append_groups(rows: Array, codes: Array | int) -> Array:
    """`rows` with the group indices `codes` as a last column."""
    return np.column_stack([rows, np.broadcast_to(codes, len(rows)).astype(rows.dtype)])


def strip_groups(rows: Array) -> Array:
    return np.ascontiguousarray(rows[:, :-1])


@dataclass(frozen=True, eq=False)
class GroupedEncoder(Encoder):
    """An encoded row is that of `inner`, then a group index. `BlocksWithGroups` sets the index."""

    inner: Encoder

    @property
    def data_kind(self) -> DataKind:
        return self.inner.data_kind

    @property
    def has_masses(self) -> bool:
        return self.inner.has_masses

    @property
    def is_discrete(self) -> bool:
        return self.inner.is_discrete

    @property
    def variables(self) -> tuple[Hashable, ...]:
        return self.inner.variables

    @property
    def point_masses(self) -> tuple[float, ...]:
        return self.inner.point_masses

    @property
    def inputs(self) -> tuple[Hashable, ...]:
        return self.inner.inputs

    def get_sample_space(self) -> set[Hashable]:
        return self.inner.get_sample_space()

    def get_levels(self, index: int) -> tuple[Hashable, ...] | None:
        return self.inner.get_levels(index)

    def compute_bounds(self, rows: Array) -> tuple[Array, Array] | None:
        return self.inner.compute_bounds(strip_groups(rows))

    def encode(self, data: Any) -> Array:
        return append_groups(self.inner.encode(data), NO_GROUP)

    def decode(self, rows: Array) -> Any:
        return self.inner.decode(strip_groups(rows))

    def check_training_data(self, rows: Array) -> None:
        self.inner.check_training_data(strip_groups(rows))

    def to_numeric_columns(self, rows: Array) -> dict[Hashable, Array]:
        return self.inner.to_numeric_columns(strip_groups(rows))

    def to_observed_data(self, rows: Array) -> dict[Hashable, xr.DataArray]:
        return self.inner.to_observed_data(strip_groups(rows))

    def compute_summary_statistics(self, rows: Array, counts: Array) -> SummaryStatistics:
        return self.inner.compute_summary_statistics(strip_groups(rows), counts)
