"""The encoders of curves: as coordinates in a basis, or as their raw observations."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from mixzoo.core.arrays import Array
from mixzoo.datasets.curves.curves import Curves, as_times, from_times
from mixzoo.models.encoders.base import DataKind, Encoder
from mixzoo.models.families.functional.imputation import broadcast_times
from mixzoo.models.families.functional.smoothing import Smoother
from mixzoo.models.families.functional.training import get_coordinates
from mixzoo.models.parameters.labels import create_index

N_SUMMARY_TIMES = 6


@dataclass(frozen=True, eq=False)
class CurveEncoder(Encoder):
    """The variables are the channels of `smoother`."""

    smoother: Smoother

    @property
    def data_kind(self) -> DataKind:
        return DataKind.CURVES

    @property
    def is_discrete(self) -> bool:
        return False

    @property
    def variables(self) -> tuple[Hashable, ...]:
        return self.smoother.channels

    def resolve_times(self, times: Any) -> Array:
        """The user's `times` as a vector of numbers; the smoother's grid if they are None."""
        return self.smoother.grid if times is None else np.atleast_1d(as_times(times)[0])

    def create_coords(self, times: Array) -> dict[str, Any]:
        return {"time": from_times(times, self.smoother.has_dates), "channel": create_index(self.variables)}

    def functions_to_dataset(self, means: Array, eigenfunctions: Array, times: Array) -> xr.Dataset:
        variables = {
            "mean": (("cluster", "time", "channel"), means),
            "eigenfunction": (("cluster", "component", "time", "channel"), eigenfunctions),
        }
        components = np.arange(1, eigenfunctions.shape[1] + 1)
        return xr.Dataset(variables, self.create_coords(times) | {"component": components})

    def _select_summary_times(self) -> tuple[Array, list[str]]:
        """The midpoints of N_SUMMARY_TIMES equal intervals, and a column name for each (time, channel)."""
        grid, has_dates = self.smoother.grid, self.smoother.has_dates
        times = np.linspace(grid[0], grid[-1], 2 * N_SUMMARY_TIMES + 1)[1::2]
        labels = [f"{time}"[:16] if has_dates else f"{time:.4g}" for time in from_times(times, has_dates)]
        if len(set(labels)) < len(labels):
            labels = [str(time) for time in from_times(times, has_dates)]
        return times, [f"{channel} near {label}" for label in labels for channel in self.variables]


@dataclass(frozen=True, eq=False)
class CoordinateEncoder(CurveEncoder):
    """An encoded row holds a curve's coordinates in the smoother's bases."""

    is_pseudo_density: bool = False  # such a score is not comparable with a density of the same coordinates

    def get_sample_space(self) -> set[Hashable]:
        key = self.smoother.get_coordinate_key()
        return {("pseudo-density", key) if self.is_pseudo_density else key}

    def encode(self, data: Any) -> Array:
        return get_coordinates(self.smoother, data)

    def decode(self, rows: Array) -> Curves:
        smoother = self.smoother
        return Curves(smoother.evaluate(rows), smoother.grid, channels=smoother.channels, dated=smoother.has_dates)

    def to_numeric_columns(self, rows: Array) -> dict[Hashable, Array]:
        """The smoothed curves at the summary times."""
        times, names = self._select_summary_times()
        return dict(zip(names, self.smoother.evaluate(rows, times).reshape(len(rows), -1).T, strict=True))

    def to_observed_data(self, rows: Array) -> dict[Hashable, xr.DataArray]:
        values = self.smoother.evaluate(rows)
        coords = {"time": from_times(self.smoother.grid, self.smoother.has_dates)}
        return {name: xr.DataArray(values[..., c], coords, ("row", "time")) for c, name in enumerate(self.variables)}


class ObservationEncoder(CurveEncoder):
    """An encoded row holds a curve's observed times and then each channel's values, each padded with NaN."""

    def get_sample_space(self) -> set[Hashable]:
        return {("observations", channel) for channel in self.variables}

    def encode(self, data: Any) -> Array:
        curves = self.smoother.align_curves(data)
        is_observed = ~np.isnan(curves.values).all(axis=2)
        point_counts = is_observed.sum(axis=1)
        rows = np.full((len(point_counts), 1 + len(self.variables), point_counts.max(initial=1)), np.nan)
        is_used = np.arange(rows.shape[2]) < point_counts[:, np.newaxis]
        for index, values in enumerate([broadcast_times(curves), *np.moveaxis(curves.values, 2, 0)]):
            rows[:, index][is_used] = values[is_observed]
        return rows.reshape(len(rows), rows.shape[1] * rows.shape[2])

    def split_rows(self, rows: Array) -> tuple[Array, Array]:
        """The times (curve, point) and the values (curve, channel, point) in `rows`."""
        series = rows.reshape(len(rows), 1 + len(self.variables), -1)
        return series[:, 0], series[:, 1:]

    def decode(self, rows: Array) -> Curves:
        times, values = self.split_rows(rows)
        times = times[0] if (times == times[0]).all() else times
        return Curves(values.mT, times, channels=self.variables, dated=self.smoother.has_dates)

    def to_numeric_columns(self, rows: Array) -> dict[Hashable, Array]:
        """For each summary time, the mean of a curve's values whose nearest summary time it is."""
        summary_times, names = self._select_summary_times()
        times, values = self.split_rows(rows)
        nearest = abs(times[..., np.newaxis] - summary_times).argmin(axis=2)
        indicators = (nearest[:, np.newaxis] == np.arange(len(summary_times))[:, np.newaxis]).astype(float)
        totals, counts = indicators @ np.nan_to_num(values.mT), indicators @ ~np.isnan(values.mT)
        means = totals / np.where(counts > 0, counts, np.nan)
        return dict(zip(names, means.reshape(len(rows), -1).T, strict=True))
