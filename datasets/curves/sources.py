"""The extraction of values, times and labels from each supported container of curves."""

import sys
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mixzoo.core.errors import DataError, prefix_data_errors
from mixzoo.core.formatting import format_values, to_python_scalar
from mixzoo.core.messages import Advice, Argument
from mixzoo.datasets.curves.times import Floats, as_times
from mixzoo.datasets.tables.frames import as_frame, create_cell_error, require_columns
from mixzoo.datasets.tables.interchange import to_pandas
from mixzoo.datasets.tables.numbers import Support, as_numbers

# A common grid is smoothed faster, so it is used unless it needs more than this many times the cells.
_MAX_COMMON_GRID_RATIO = 2


class CurveFields(NamedTuple):
    """The arguments of `Curves`, not yet validated. `values` is a copy of the input."""

    values: Floats
    grid: Any = None
    channels: Any = None
    labels: Any = None
    dated: bool = False


def extract_fields(data: Any, grid: Any) -> CurveFields:
    """`grid`, unless it is None, replaces the times in `data`."""
    data, xarray = to_pandas(data), sys.modules.get("xarray")
    if isinstance(data, pd.DataFrame):
        return _extract_wide_fields(data, grid)
    if xarray and isinstance(data, xarray.DataArray | xarray.Dataset):
        fields = _extract_xarray_fields(data.to_dataarray("channel") if isinstance(data, xarray.Dataset) else data)
    elif hasattr(data, "data_matrix") and hasattr(data, "grid_points"):
        fields = _extract_fdatagrid_fields(data)
    elif _is_ragged(data) or _is_ragged(grid):
        return _extract_ragged_fields(data, grid)
    else:
        fields = CurveFields(copy_as_floats(data))
    return fields if grid is None else fields._replace(grid=grid)


def copy_as_floats(values: Any) -> Floats:
    """A new array, with NaN for missing values."""
    try:
        if np.asarray(values).dtype.kind in "cmM":
            raise TypeError("they are dates or complex")
        array = np.array(values, float, order="C")
    except (TypeError, ValueError) as error:
        raise DataError(f"The values of curves must be real numbers, with NaN for missing values ({error}).") from None
    if isinstance(values, np.ma.MaskedArray):
        array[np.ma.getmaskarray(values)] = np.nan
    return array


def extract_long_fields(data: Any, id: Hashable, time: Hashable, values: Any) -> CurveFields:
    frame = as_frame(data)
    if any(name not in frame.columns and name in frame.index.names for name in (id, time)):
        frame = frame.reset_index()
    if values is None:
        values = [name for name in frame.columns if name not in (id, time)]
    channels = list(values) if pd.api.types.is_list_like(values) else [values]
    names = [id, time, *channels]
    if not channels or len(set(names)) < len(names):
        raise DataError(
            t"{Argument('id')}, {Argument('time')} and {Advice('values', '--columns')} need different columns, "
            t"not {format_values(names)}."
        )
    require_columns(frame, names)
    curve_indices, labels = pd.factorize(frame[id])
    if (curve_indices < 0).any():
        raise create_cell_error(frame[id], curve_indices < 0, "does not identify a curve. Fill it in, or drop the row.")
    with prefix_data_errors(f"Column {to_python_scalar(time)!r}"):
        times, dated = as_times(frame[time])
    if not np.isfinite(times).all():
        raise create_cell_error(frame[time], ~np.isfinite(times), "is not a time. Fill it in, or drop the row.")
    numbers = as_numbers(frame[channels], Support(), "a curve")
    point_indices, grid = pd.factorize(times, sort=True)
    cell_indices = curve_indices * len(grid) + point_indices
    order = np.argsort(cell_indices, kind="stable")
    if (repeats := np.flatnonzero(np.diff(cell_indices[order]) == 0)).size:
        first, second = order[repeats[0] : repeats[0] + 2]
        label, value = to_python_scalar(labels[curve_indices[first]]), frame[time].iloc[first]
        raise DataError(
            f"Curve {label!r} has the time {value} twice, in rows {format_values(frame.index[[first, second]])}."
            " Keep one, or average them.",
            column=time,
            row=to_python_scalar(frame.index[second]),
            value=to_python_scalar(value),
        )
    counts = np.bincount(curve_indices)
    if len(grid) > _MAX_COMMON_GRID_RATIO * (max_length := counts.max(initial=0)):
        point_indices[order] = np.arange(len(order)) - np.repeat(np.cumsum(counts) - counts, counts)
        grid = np.full((len(labels), max_length), np.nan)
        grid[curve_indices, point_indices] = times
    array = np.full((len(labels), grid.shape[-1], len(channels)), np.nan)
    array[curve_indices, point_indices] = numbers
    return CurveFields(array, grid, channels, labels.rename(id), dated)


def _extract_wide_fields(frame: pd.DataFrame, grid: Any) -> CurveFields:
    dated = False
    if grid is None:
        try:
            grid, dated = as_times(frame.columns)
        except DataError as error:
            advice = Advice(
                "Move other columns into the index, give the times as grid=, or use Curves.from_long for a row per"
                " point.",
                "Select the columns of times with --columns, or use --id and --time for a row per point.",
            )
            raise DataError(
                t"The column labels of a wide table are its times, but {error.message} {advice}", value=error.value
            ) from None
    is_numeric = all(isinstance(kind, np.dtype) and kind.kind in "biuf" for kind in frame.dtypes)
    values = copy_as_floats(frame) if is_numeric else as_numbers(frame, Support(), "a curve")
    return CurveFields(values, grid, None, frame.index, dated)


def _extract_xarray_fields(array: Any) -> CurveFields:
    """Dimensions are identified by name, or else by the order curve, time, channel."""
    aliases = {"curve": ["curve"], "time": ["time", "point", "t"], "channel": ["channel", "variable"]}
    aliases["time"] += [dim for dim in array.dims if array[dim].dtype.kind in "mM"]
    if array.ndim == 2:
        del aliases["channel"]
    matched_dims = [next((name for name in names if name in array.dims), None) for names in aliases.values()]
    other_dims = [dim for dim in array.dims if dim not in matched_dims]
    if (
        array.ndim not in (2, 3)
        or len(other_dims) != matched_dims.count(None)
        or (array.ndim == 2 and "channel" in other_dims)
    ):
        raise DataError(f"Curves need the dimensions curve, time and perhaps channel, not {format_values(array.dims)}.")
    dims = [other_dims.pop(0) if name is None else name for name in matched_dims]
    array = array.transpose(*dims)
    time_name = "time" if "time" in array.coords and dims[1] in array["time"].dims else dims[1]
    default_channels = None if array.name is None else [array.name]
    channels = array.indexes.get(dims[2]) if array.ndim == 3 else default_channels
    return CurveFields(copy_as_floats(array.values), array[time_name].values, channels, array.indexes.get(dims[0]))


def _extract_fdatagrid_fields(data: Any) -> CurveFields:
    if len(data.grid_points) != 1:
        raise DataError(f"Curves have one argument, time, but this FDataGrid has {len(data.grid_points)}.")
    name_lists = (list(getattr(data, name, None) or [None]) for name in ("coordinate_names", "sample_names"))
    channels, labels = (None if None in names else names for names in name_lists)
    return CurveFields(copy_as_floats(data.data_matrix), data.grid_points[0], channels, labels)


def _is_ragged(rows: Any) -> bool:
    if not isinstance(rows, list | tuple) and not (isinstance(rows, np.ndarray | pd.Series) and rows.dtype == object):
        return False
    return all(map(pd.api.types.is_list_like, rows)) and len(set(map(len, rows))) > 1


def _extract_ragged_fields(data: Sequence[Any], grid: Any) -> CurveFields:
    if grid is None or len(grid) != len(data) or not all(map(pd.api.types.is_list_like, grid)):
        raise DataError(
            t"Curves of different lengths need a grid each: {Argument('grid')} must be a list of times for every curve."
        )
    rows, grids = [copy_as_floats(row) for row in data], [np.asarray(row_times) for row_times in grid]
    for position, (row, row_times) in enumerate(zip(rows, grids, strict=True)):
        if row.shape[:1] != row_times.shape:
            raise DataError(
                f"The curve at position {position} has values of shape {row.shape} but {row_times.size} times.",
                row=position,
            )
    if len({row.shape[1:] for row in rows if len(row)}) > 1:
        raise DataError("The curves differ in their numbers of channels. Fill an absent channel with NaN.")
    lengths = np.array([len(row) for row in rows])
    is_filled = np.arange(lengths.max()) < lengths[:, None]
    points = np.concatenate([row for row in rows if len(row)])
    values, times = np.full(is_filled.shape + points.shape[1:], np.nan), np.full(is_filled.shape, np.nan)
    dtype_kinds = {row_times.dtype.kind for row_times in grids if len(row_times)}
    if len({"f" if kind in "iu" else kind for kind in dtype_kinds}) != 1:
        raise DataError("The grids differ in kind. Give every curve numbers as times, or every curve dates.")
    values[is_filled] = points
    times[is_filled], dated = as_times(np.concatenate([row_times for row_times in grids if len(row_times)]))
    return CurveFields(values, times, dated=dated)
