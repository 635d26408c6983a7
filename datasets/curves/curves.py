"""Curves: one or several channels, observed on a common grid or on a grid each."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import pandas as pd

from mixzoo.core.errors import DataError
from mixzoo.core.formatting import format_values, to_python_scalar
from mixzoo.core.messages import Advice, Argument
from mixzoo.datasets.curves.sources import CurveFields, copy_as_floats, extract_fields, extract_long_fields
from mixzoo.datasets.curves.times import Floats, as_times, from_times
from mixzoo.datasets.tables.blocks import parse_row_subscript
from mixzoo.datasets.tables.numbers import MAX_MAGNITUDE

if TYPE_CHECKING:
    import xarray as xr

__all__ = ["Curves", "as_times", "from_times"]
MAX_POINTS = 1_000_000


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Curves:
    """A curve for each row. The values are copied once, validated, and read-only from then on.

    Parameters
    ----------
    values
        An array (curve, time) or (curve, time, channel) with NaN for missing values; a list of curves of different
        lengths; a DataFrame whose column labels are times; an xarray DataArray or Dataset; or scikit-fda's FDataGrid.
    grid
        Numbers or dates, in any order: one list for all curves, or one for each. By default, the times that
        `values` carries, or else 0, 1, 2, ...
    channels, index
        The names of the channels and the labels of the curves.
    dated
        Whether a grid of numbers counts days since 1970-01-01 UTC.

    Attributes
    ----------
    values : float array, shape (curve, time, channel)
    times : float array, shape (time,) or (curve, time)
        Increasing. A grid per curve is padded at its end with NaN. Dates are days since 1970-01-01 UTC.

    Examples
    --------
    ``Curves([[81.3, 96.4, 101.1], [76.2, 85.7, 96.0]], grid=[1, 2, 3], channels=["height"])``
    """

    values: Floats
    times: Floats
    channels: tuple[Hashable, ...]
    index: pd.Index
    dated: bool

    def __init__(
        self, values: Any, grid: Any = None, *, channels: Any = None, index: Any = None, dated: bool = False
    ) -> None:
        if isinstance(values, Curves):
            times = values.times if grid is None else grid
            fields = CurveFields(values.values, times, values.channels, values.index, grid is None and values.dated)
        else:
            fields = extract_fields(values, grid)
        overrides = {name: value for name, value in (("channels", channels), ("labels", index)) if value is not None}
        self._set_fields(*_validate_fields(fields._replace(dated=dated or fields.dated, **overrides)))

    def _set_fields(
        self, values: Floats, times: Floats, channels: tuple[Hashable, ...], index: pd.Index, dated: bool
    ) -> None:
        values.flags.writeable = times.flags.writeable = False
        self.__dict__.update(values=values, times=times, channels=channels, index=index, dated=dated)

    @classmethod
    def _from_validated(cls, *fields: Any) -> Curves:
        """Curves from fields that are already validated, without a copy."""
        curves = object.__new__(cls)
        curves._set_fields(*fields)
        return curves

    @classmethod
    def from_long(cls, frame: Any, *, id: Hashable, time: Hashable, values: Any = None) -> Curves:
        """Curves, in order of first appearance, from a table with a row per curve and time.

        They have a common grid, with missing values, if that is at most twice as long as the longest curve.

        Parameters
        ----------
        id, time
            The columns, or index levels, that name the curve and give the time.
        values
            The column of each channel. By default, all the others.
        """
        return cls._from_validated(*_validate_fields(extract_long_fields(frame, id, time, values)))

    def __len__(self) -> int:
        return len(self.values)

    @property
    def shape(self) -> tuple[int]:
        """(curves,): a curve is one observation, which scikit-learn's splitters keep whole."""
        return (len(self),)

    def take(self, positions: Any) -> Curves:
        """The curves at these positions, with their labels."""
        return self[positions]

    def __getitem__(self, rows: Any) -> Curves:
        """Curves by position: a number, a slice, a list or a mask. A mask that is a Series is matched by label."""
        rows = parse_row_subscript(rows, self.index, "Curves", "For times or channels, use to_xarray().")
        times = self.times if self.times.ndim == 1 else np.ascontiguousarray(self.times[rows])
        return self._from_validated(
            np.ascontiguousarray(self.values[rows]), times, self.channels, self.index[rows], self.dated
        )

    def with_values(self, values: Any) -> Curves:
        """The same curves and times with new values. Those on the padding of a grid per curve are dropped."""
        array = copy_as_floats(values)
        array = array[..., None] if array.ndim == 2 else array
        if array.shape != self.values.shape:
            raise DataError(
                f"The new values need the shape {self.values.shape}, not {np.shape(values)}.", parameter="values"
            )
        if self.times.ndim == 2:
            array[np.isnan(self.times)] = np.nan
        return self._from_validated(
            *_validate_fields(CurveFields(array, self.times, self.channels, self.index, self.dated))
        )

    def to_long(self) -> pd.DataFrame:
        """A row for each curve and time with a value: the label ("id" if the index has no name), "time", channels."""
        curve, point = np.nonzero(~np.isnan(self.values).all(axis=2))
        times = self.times[point] if self.times.ndim == 1 else self.times[curve, point]
        frame = pd.DataFrame(self.values[curve, point], columns=pd.Index(self.channels, tupleize_cols=False))
        frame.insert(0, "time", from_times(times, self.dated), allow_duplicates=True)
        name = "id" if self.index.name is None else self.index.name
        frame.insert(0, name, self.index.to_flat_index()[curve], allow_duplicates=True)
        return frame

    def to_xarray(self) -> "xr.DataArray":  # noqa: UP037
        """Dimensions (curve, time, channel); for a grid per curve, (curve, point, channel) with a 2-D time."""
        import xarray as xr

        time_dims = ("time",) if self.times.ndim == 1 else ("curve", "point")
        coords = {
            "curve": self.index.to_flat_index().rename("curve"),
            "time": (time_dims, from_times(self.times, self.dated)),
            "channel": pd.Index(self.channels, tupleize_cols=False),
        }
        return xr.DataArray(self.values, coords, ("curve", time_dims[-1], "channel"))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Curves):
            return NotImplemented
        pairs = (self.times, other.times), (self.values, other.values)
        has_equal_labels = self.channels == other.channels and self.index.equals(other.index)
        return (
            has_equal_labels
            and self.dated == other.dated
            and all(np.array_equal(a, b, equal_nan=True) for a, b in pairs)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        # So that a copy is read-only too.
        return Curves._from_validated, (self.values, self.times, self.channels, self.index, self.dated)

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        raise DataError(
            t"Curves are not a table. Use a family for curves, such as "
            t"{Advice('FunPCA, or take .values', '--model funpca')}."
        )

    def __repr__(self) -> str:
        curve_count, point_count = len(self), self.times.shape[-1]
        grid = f"{point_count:,} common times" if self.times.ndim == 1 else f"up to {point_count:,} times each"
        if np.isfinite(self.times).any():
            first, last = (_format_time(reduce(self.times), self.dated) for reduce in (np.nanmin, np.nanmax))
            grid += f" from {first} to {last}"
        padding_count = np.isnan(self.times).sum() * len(self.channels)
        missing_count = np.isnan(self.values).sum() - padding_count
        text = f"Curves: {curve_count:,} of {format_values(self.channels)}, at {grid}"
        return text + (f"; {missing_count:,} missing" if missing_count else "")


def _format_time(time: float, dated: bool) -> str:
    return str(pd.Timestamp(from_times(time, True)[()])).removesuffix(" 00:00:00") if dated else f"{time:.10g}"


def _validate_fields(fields: CurveFields) -> tuple[Floats, Floats, tuple[Hashable, ...], pd.Index, bool]:
    values = fields.values[..., None] if fields.values.ndim == 2 else fields.values
    if values.ndim != 3 or 0 in values.shape[1:]:
        raise DataError(
            f"Curves need values shaped (curve, time) or (curve, time, channel), not {fields.values.shape}."
            " Put a single curve in a list."
        )
    curve_count, point_count, channel_count = values.shape
    if point_count > MAX_POINTS:
        raise DataError(
            f"The curves have {point_count:,} points; the limit is {MAX_POINTS:,}. Average over spans of time."
        )
    channels = _validate_channels(fields.channels, channel_count)
    labels = pd.RangeIndex(curve_count) if fields.labels is None else fields.labels
    index = labels if isinstance(labels, pd.Index) else pd.Index(labels)
    if len(index) != curve_count:
        raise DataError(t"{Argument('index')} has {len(index)} labels for {curve_count} curves.")
    times, dated = as_times(np.arange(point_count) if fields.grid is None else fields.grid)
    dated = bool(dated or fields.dated)
    if times.shape not in ((point_count,), (curve_count, point_count)):
        raise DataError(
            f"The grid has the shape {times.shape}, but {curve_count} curves of {point_count} points need"
            f" ({point_count},) or ({curve_count}, {point_count}). If the curves are in columns, transpose the values.",
            parameter="grid",
        )
    values, times = _sort_by_time(values, times, index, dated)
    # Reductions, since a mask of a large array would be a further copy.
    if (
        np.fmax.reduce(values, None, initial=0) > MAX_MAGNITUDE
        or np.fmin.reduce(values, None, initial=0) < -MAX_MAGNITUDE
    ):
        curve, point, channel = np.argwhere(abs(values) > MAX_MAGNITUDE)[0]
        time = _format_time(np.broadcast_to(times, (curve_count, point_count))[curve, point], dated)
        label, value = to_python_scalar(index[curve]), float(values[curve, point, channel])
        raise DataError(
            t"Curve {label!r}, time {time}, channel {channels[channel]!r}: {value} exceeds {MAX_MAGNITUDE:g} in "
            t"magnitude. Correct it, or {Advice('make it NaN', 'declare it with --missing')}.",
            row=label,
            column=channels[channel],
            value=value,
        )
    return np.ascontiguousarray(values), np.ascontiguousarray(times), channels, index, dated


def _validate_channels(names: Any, channel_count: int) -> tuple[Hashable, ...]:
    if names is None:
        return ("value",) if channel_count == 1 else tuple(range(channel_count))
    names = tuple(map(to_python_scalar, names)) if pd.api.types.is_list_like(names) else (names,)
    if len(names) != channel_count or len(set(names)) != channel_count:
        raise DataError(
            t"{Argument('channels')} needs a different name for each of the {channel_count} channels, "
            t"not {format_values(names)}."
        )
    return names


def _sort_by_time(values: Floats, times: Floats, index: pd.Index, dated: bool) -> tuple[Floats, Floats]:
    """The points sorted by time, which must be finite and distinct."""
    is_common_grid = times.ndim == 1

    def create_error(curve: int, problem: str) -> DataError:
        if is_common_grid:
            return DataError(f"The grid {problem}", parameter="grid")
        label = to_python_scalar(index[curve])
        return DataError(f"Curve {label!r} {problem}", row=label)

    grids = np.atleast_2d(times)
    is_missing = np.isnan(grids)
    is_invalid = np.isinf(grids) | (is_missing if is_common_grid else is_missing & ~np.isnan(values).all(axis=2))
    if is_invalid.any():
        curve, point = np.argwhere(is_invalid)[0]
        raise create_error(
            curve, f"has the time {grids[curve, point]} at position {point}. Correct it, or drop the point."
        )
    if not ((grids[:, 1:] >= grids[:, :-1]) | is_missing[:, 1:]).all():
        order = np.argsort(grids, axis=1)
        grids, values = np.take_along_axis(grids, order, 1), np.take_along_axis(values, order[..., None], 1)
    if (is_repeated := grids[:, 1:] == grids[:, :-1]).any():
        curve, point = np.argwhere(is_repeated)[0]
        time = _format_time(grids[curve, point], dated)
        raise create_error(curve, f"has the time {time} twice. Keep one of the points, or average them.")
    return values, grids[0] if is_common_grid else grids
