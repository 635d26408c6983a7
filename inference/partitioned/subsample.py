"""A weighted subsample of all partitions, which has every level and the range of every column.

It joins a simple random sample to the support rows: those with a column's extremes, or the first occurrence of one of
its values. Those are included with probability 1, so their weight is the sampling fraction, and the others' is 1.
"""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from mixzoo.core.arrays import Array
from mixzoo.core.errors import DataError
from mixzoo.datasets.tables.partitions import PartitionedTable, compute_tasks, map_tasks, reduce_tasks

MAX_SAMPLE_ROWS, MIN_SAMPLE_ROWS = 100_000, 10_000
MAX_SAMPLE_CELLS = 10_000_000  # which lowers the size of a wide table's sample, down to `MIN_SAMPLE_ROWS`
MAX_DISTINCT_VALUES = 20_000  # of a column of integers or text, up to which each has a support row
MAX_DISTINCT_FRACTIONS = 1000  # likewise for other numbers


class Subsample(NamedTuple):
    """An observation is a row, or a unit of several rows. Those of the support come first."""

    frame: pd.DataFrame
    weights: Array  # of each observation
    support_count: int  # of observations
    observation_counts: tuple[int, ...]  # of each partition


class _Scan(NamedTuple):
    """The support of some consecutive partitions. The index of `rows` is (partition, observation)."""

    rows: pd.DataFrame
    row_counts: tuple[int, ...]
    observation_counts: tuple[int, ...]


def draw_subsample(
    table: PartitionedTable, unit_column: Hashable | None, weight_column: Hashable | None, rng: np.random.Generator
) -> Subsample:
    """Two passes over `table`. The support ignores rows whose value in `weight_column` is 0."""
    scans = map_tasks(partial(_scan_partition, unit_column, weight_column), table.frames, range(len(table.frames)))
    support, row_counts, counts = reduce_tasks(_merge_scans, scans)
    if not sum(counts):
        raise DataError("The data have no rows.")
    sample_rows = np.clip(MAX_SAMPLE_CELLS // max(support.shape[1], 1), MIN_SAMPLE_ROWS, MAX_SAMPLE_ROWS)
    starts = np.cumsum([0, *counts])
    size = min(starts[-1], -(-int(sample_rows) * int(starts[-1]) // sum(row_counts)))
    support_positions = np.unique([starts[partition] + position for partition, position in support.index]).astype(int)
    positions = np.union1d(rng.choice(starts[-1], size, replace=False), support_positions)
    selections = np.split(positions, np.searchsorted(positions, starts[1:-1]))
    selections = [selection - start for selection, start in zip(selections, starts, strict=False)]
    parts = compute_tasks(map_tasks(partial(_take_observations, unit_column), table.frames, selections))
    frame = _concatenate([part for part in parts if len(part)])
    is_support = np.isin(positions, support_positions)
    frame = frame.take(np.argsort(~is_support[_index_observations(frame, unit_column)], kind="stable"))
    weights = np.where(np.arange(len(positions)) < len(support_positions), size / starts[-1], 1.0)
    return Subsample(frame, weights, len(support_positions), counts)


def _index_observations(frame: pd.DataFrame, unit_column: Hashable | None) -> Array:
    if unit_column is None:
        return np.arange(len(frame))
    return np.asarray(pd.factorize(frame[unit_column], use_na_sentinel=False)[0])


def _take_observations(unit_column: Hashable | None, frame: pd.DataFrame, positions: Array) -> pd.DataFrame:
    """The rows of the observations at the increasing `positions`."""
    if unit_column is None:
        return frame.take(positions)
    return frame[np.isin(_index_observations(frame, unit_column), positions)]


def _concatenate(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Like `pd.concat`, which would drop the order of categories that differ between the frames."""
    frame = pd.concat(frames)
    for name, dtype in frames[0].dtypes.items():
        is_ordered = isinstance(dtype, pd.CategoricalDtype) and dtype.ordered
        if is_ordered and not isinstance(frame[name].dtype, pd.CategoricalDtype):
            raise DataError(
                f"Column {name!r} has different ordered categories in different partitions. Give it one"
                " CategoricalDtype with astype.",
                column=name,
            )
        if isinstance(dtype, pd.CategoricalDtype):
            frame[name] = frame[name].astype("category")
    return frame


def _scan_partition(
    unit_column: Hashable | None, weight_column: Hashable | None, frame: pd.DataFrame, partition_index: int
) -> _Scan:
    indices = _index_observations(frame, unit_column)
    row_count, observation_count = len(frame), int(indices.max(initial=-1)) + 1
    if weight_column is not None:
        is_included = frame[weight_column].ne(0).to_numpy(bool, na_value=True)
        frame, indices = frame[is_included], indices[is_included]
    frame = frame if unit_column is None else frame.drop(columns=[unit_column])
    positions = _find_support(frame)
    index = pd.MultiIndex.from_arrays([np.full(len(positions), partition_index), indices[positions]])
    return _Scan(frame.take(positions).set_axis(index), (row_count,), (observation_count,))


def _merge_scans(*scans: _Scan) -> _Scan:
    rows = _concatenate([scan.rows for scan in scans if len(scan.rows)] or [scans[0].rows])
    _, row_counts, observation_counts = zip(*scans, strict=True)
    return _Scan(rows.take(_find_support(rows)), sum(row_counts, ()), sum(observation_counts, ()))


def _find_support(frame: pd.DataFrame) -> Array:
    """The positions of the support rows. Complete rows are preferred, since a model may skip the others."""
    if frame.empty:
        return np.arange(0)
    missing_counts = frame.isna().to_numpy().sum(axis=1)
    order = np.argsort(missing_counts, kind="stable") if missing_counts.any() else None
    columns = (column if order is None else column.take(order) for _, column in frame.items())
    positions = np.unique(np.concatenate([_find_column_support(column) for column in columns]))
    return positions if order is None else np.sort(order[positions])


def _find_column_support(column: pd.Series) -> Array:
    positions, max_count = [], MAX_DISTINCT_VALUES
    if pd.api.types.is_numeric_dtype(column):
        values = column.to_numpy(float, na_value=np.nan)
        is_missing, is_fraction = np.isnan(values), np.floor(values) < values
        positions += [is_missing.argmax(), is_fraction.argmax(), (values == 0).argmax()]
        positions += [(values == extremum.reduce(values)).argmax() for extremum in (np.fmin, np.fmax)]
        max_count = MAX_DISTINCT_FRACTIONS if is_fraction.any() else max_count
    if column.iloc[: 2 * max_count].nunique() <= max_count:
        first_positions = np.flatnonzero(~column.duplicated().to_numpy())
        positions += first_positions.tolist() if len(first_positions) <= max_count else []
    return np.array(positions, int)
