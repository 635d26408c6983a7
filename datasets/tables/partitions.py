"""A Dask DataFrame or array as a list of pandas frames that stay on the workers. Dask is imported on first use."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate, batched, pairwise
from typing import Any

import numpy as np
import pandas as pd

from mixzoo.core.arrays import Array
from mixzoo.core.errors import DataError, prefix_data_errors
from mixzoo.core.formatting import format_values
from mixzoo.core.messages import Argument
from mixzoo.datasets.tables.frames import require_columns
from mixzoo.datasets.tables.interchange import is_partitioned, to_pandas

REDUCTION_WIDTH = 8  # results that one task combines
TABLE_ARGUMENTS = ("covariates",)  # the others are vectors


def compute_tasks(tasks: Sequence[Any]) -> list[Any]:
    """The values of delayed `tasks`, from the active Dask client or else from local threads."""
    import dask

    return list(dask.compute(*tasks, optimize_graph=False))


def delay_call(function: Callable[..., Any], *arguments: Any) -> Any:
    """A task that calls `function`. Dask would search a plain function's arguments for tasks, and copy them."""
    import dask

    return dask.delayed(_call, pure=False)(_wrap_value(function), *map(_wrap_value, arguments))


def _wrap_value(value: Any) -> Any:
    import dask

    return value if dask.is_dask_collection(value) else dask.delayed(value, traverse=False, pure=False)


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


def map_tasks(function: Callable[..., Any], *argument_lists: Sequence[Any]) -> list[Any]:
    """A task for each set of arguments. `function` is stored once in the graph."""
    function = _wrap_value(function)
    return [delay_call(function, *arguments) for arguments in zip(*argument_lists, strict=True)]


def reduce_tasks(combine: Callable[..., Any], tasks: Sequence[Any]) -> Any:
    """The result of a tree of calls of `combine` on the values of consecutive `tasks`. Its shape is fixed."""
    combine = _wrap_value(combine)
    while len(tasks) > 1:
        tasks = [delay_call(combine, *batch) for batch in batched(tasks, REDUCTION_WIDTH, strict=False)]
    return compute_tasks(tasks)[0]


@dataclass(frozen=True, eq=False)
class RowArguments:
    """The columns of a partition that hold arguments with a value for each row, such as weights.

    `keys` maps each argument to its columns in the partition, and those to the names that the argument gave them.
    """

    keys: Mapping[str, Mapping[Hashable, Hashable]] = field(default_factory=dict)
    excluded_columns: tuple[Hashable, ...] = ()  # those that are not data

    def split(self, frame: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, Any]]:
        """The data of a partition, and its arguments."""
        arguments = {name: frame[list(keys)].rename(columns=keys) for name, keys in self.keys.items()}
        arguments = {name: t if name in TABLE_ARGUMENTS else t.iloc[:, 0] for name, t in arguments.items()}
        return frame.drop(columns=list(self.excluded_columns)) if self.excluded_columns else frame, arguments


@dataclass(frozen=True, eq=False)
class PartitionedTable:
    """`frames` are delayed DataFrames like the empty `template`. They include the columns of `arguments`."""

    frames: Sequence[Any]
    template: pd.DataFrame
    row_counts: tuple[int, ...] | None = None  # None until they are known
    arguments: RowArguments = field(default_factory=RowArguments)

    @classmethod
    def read(cls, data: Any, unit_column: Hashable | None = None, **arguments: Any) -> PartitionedTable:
        """From a Dask collection. Each of `arguments` is None, column names, a Dask collection, or an array."""
        is_frame = not hasattr(data, "chunks")
        if data.ndim not in (1, 2):
            raise DataError(f"This family takes a DataFrame or an array of rows, not {data.ndim} dimensions.")
        if data.ndim == 1:
            data = data.to_frame() if is_frame else data[:, np.newaxis]
        keys, excluded_columns, arrays = {}, list[Hashable](), {}
        for name, values in arguments.items():
            if isinstance(values, str) or (isinstance(values, list | tuple) and name in TABLE_ARGUMENTS):
                columns = [values] if isinstance(values, str) else values
                require_columns(data._meta if is_frame else pd.DataFrame(), columns)
                keys[name] = dict(zip(columns, columns, strict=True))
                excluded_columns += [] if name in TABLE_ARGUMENTS else columns  # a covariate may also be a predictor
            elif values is not None:
                values = _convert_values(values, is_frame)
                keys[name] = {f"{name}:{column}": column for column in _list_columns(name, values)}
                excluded_columns += keys[name]
                if is_partitioned(values) and not hasattr(values, "chunks"):
                    data = data.assign(**{k: values[c] if values.ndim == 2 else values for k, c in keys[name].items()})
                else:
                    arrays[name] = values
        table = cls(data.to_delayed(), data._meta) if is_frame else cls._from_array(data)
        for name, values in arrays.items():
            row_counts = table.count_rows()
            parts, join = _split_values(name, values, row_counts), partial(_join_argument, name, list(keys[name]))
            table = cls(map_tasks(join, table.frames, parts), table.template, row_counts)
        if unit_column is not None:
            table._check_units(unit_column)
        return replace(table, arguments=RowArguments(keys, tuple(excluded_columns)))

    @classmethod
    def _from_array(cls, array: Any) -> PartitionedTable:
        array = _with_known_shape(array)
        row_counts, blocks = array.chunks[0], array.rechunk({1: -1}).to_delayed().ravel()
        frames = map_tasks(_convert_block, blocks, list(accumulate(row_counts[:-1], initial=0)))
        return cls(frames, pd.DataFrame(np.empty((0, array.shape[1]), array.dtype)), row_counts)

    def count_rows(self) -> tuple[int, ...]:
        """The length of each partition, which takes a pass unless it is known."""
        return self.row_counts or tuple(compute_tasks(map_tasks(len, self.frames)))

    def _check_units(self, unit_column: Hashable) -> None:
        """Raise `DataError` unless each unit of several rows lies in one partition. It takes a pass."""
        require_columns(self.template, [unit_column])
        units = self.map_to_frame(lambda data, **_: data[unit_column].drop_duplicates(), self.template[unit_column])
        partition_counts = units.value_counts(split_out=units.npartitions)
        examples = partition_counts[partition_counts > 1].map_partitions(lambda counts: counts.head(1)).compute()
        if len(examples):
            raise DataError(
                f"The rows of {unit_column!r} {format_values(examples.index, 3)} are in several partitions. Put each"
                f" unit in one, as data.shuffle({unit_column!r}).to_parquet(path) does.",
                column=unit_column,
            )

    def map(self, function: Callable[..., Any], empty_result: Any = None) -> list[Any]:
        """A task for each partition, which calls ``function(data, **arguments)``, unless the partition is empty."""
        return map_tasks(
            partial(_apply_to_partition, function, self.arguments, empty_result), self.frames, range(len(self.frames))
        )

    def map_to_array(self, function: Callable[..., Array], template: Array, lengths: Sequence[int] | None) -> Any:
        """The results of `function`, as in `map`, as one Dask array. `template` is an empty result."""
        import dask.array as da

        sizes: Sequence[float] = lengths if lengths is not None else [np.nan] * len(self.frames)
        pairs = zip(self.map(function, template), sizes, strict=True)
        arrays = [da.from_delayed(task, (length, *template.shape[1:]), meta=template) for task, length in pairs]
        return da.concatenate(arrays, allow_unknown_chunksizes=True)

    def map_to_frame(self, function: Callable[..., Any], template: pd.DataFrame | pd.Series) -> Any:
        """The results of `function`, as in `map`, as one Dask DataFrame or Series."""
        import dask.dataframe as dd

        return dd.from_delayed(self.map(function, template), template, verify_meta=False)


def _convert_block(block: Array, start: int) -> pd.DataFrame:
    return pd.DataFrame(block, pd.RangeIndex(start, start + len(block)), copy=False)


def _with_known_shape(array: Any) -> Any:
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array


def _convert_values(values: Any, allows_dask_frame: bool) -> Any:
    """An argument as a pandas or Dask frame or series, or as an array whose shape is known."""
    if not is_partitioned(values):
        values = to_pandas(values)
        dtype = object if isinstance(values, list | tuple) else None
        return values if isinstance(values, pd.Series | pd.DataFrame) else np.asarray(values, dtype)
    if hasattr(values, "chunks"):
        return _with_known_shape(values)
    return values if allows_dask_frame else values.to_dask_array(lengths=True)


def _list_columns(name: str, values: Any) -> list[Hashable]:
    if values.ndim == 1:
        return [values.name if hasattr(values, "to_frame") else None]
    if values.ndim != 2 or name not in TABLE_ARGUMENTS:
        raise DataError(t"{Argument(name)} needs one value for each row, not {values.ndim} dimensions.")
    return list(values.columns if hasattr(values, "columns") else range(values.shape[1]))


def _split_values(name: str, values: Any, row_counts: tuple[int, ...]) -> Sequence[Any]:
    """The part of an array or a pandas table for each partition."""
    if len(values) != sum(row_counts):
        raise DataError(t"{Argument(name)} needs one value for each of the {sum(row_counts)} rows, not {len(values)}.")
    if is_partitioned(values):
        return list(values.rechunk((row_counts, *values.shape[1:])).to_delayed().ravel())
    rows = getattr(values, "iloc", values)
    return [rows[start:stop] for start, stop in pairwise(accumulate(row_counts, initial=0))]


def _join_argument(name: str, keys: list[str], frame: pd.DataFrame, values: Any) -> pd.DataFrame:
    is_labelled = isinstance(values, pd.Series | pd.DataFrame) and not values.index.equals(frame.index)
    # Files without row labels each count their rows from 0, so default labels are matched by position.
    if len(values) != len(frame) or (
        is_labelled and not all(isinstance(t.index, pd.RangeIndex) for t in (values, frame))
    ):
        raise DataError(
            t"{Argument(name)} does not have the rows of the data's partitions, in their order."
            t" Make it a column of the data, and pass that column's name."
        )
    table = pd.DataFrame(values).infer_objects().set_axis(keys, axis=1).set_axis(frame.index)
    return pd.concat([frame, table], axis=1)


def _apply_to_partition(
    function: Callable[..., Any], arguments: RowArguments, empty_result: Any, frame: pd.DataFrame, index: int
) -> Any:
    if frame.empty:
        return empty_result
    data, values = arguments.split(frame)
    with prefix_data_errors(f"Partition {index}"):
        return function(data, **values)
