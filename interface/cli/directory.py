"""A directory of Parquet files as the input. The options apply to a subsample, and then to each Dask partition."""

import importlib.util
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, batched, compress
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd
import pyarrow as pa

from mixzoo.cli.outputs import write_csv
from mixzoo.cli.readers.columns import read_columns
from mixzoo.cli.readers.tables import open_table, read_unit_labels, read_weights
from mixzoo.cli.source import DESIGN_OPTIONS, THREE_STEP_OPTIONS, Source
from mixzoo.core.errors import DataError, MixzooError
from mixzoo.datasets.readers.typed import build_table
from mixzoo.datasets.tables.levels import encode_levels
from mixzoo.datasets.tables.partitions import PartitionedTable, compute_tasks, map_tasks
from mixzoo.datasets.weights import SurveyDesign
from mixzoo.inference.partitioned.subsample import draw_subsample

PARTITION_SIZE = "64MiB"  # above which a file is split at its row groups
PARTITIONS_PER_WRITE = 8  # that are computed together, and so held in memory
INDEX_PREFIXES = ("__index_level_", "__null_dask_index__")  # under which pandas and Dask save an unnamed index


@dataclass(frozen=True, eq=False)
class Directory:
    """`frames` are the delayed partitions, whose rows are numbered from 1. The table of `source` is the subsample."""

    source: Source
    frames: list[Any]

    def map(self, function: Callable[[Source], pd.DataFrame], source: Source) -> list[Any]:
        """A task for each partition, which calls `function` on `source` with that partition as its table."""
        return map_tasks(partial(_apply_to_frame, function, replace(source)), self.frames)

    def read_arguments(self, data: pd.DataFrame, arguments: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        """The Dask version of the subsample's `data`, and `arguments` of `mz.select` as names of its columns."""
        import dask.dataframe as dd

        source, covariates, groups = self.source, arguments["covariates"], arguments["groups"]
        tables = [
            table for table in (covariates, None if groups is None else groups.to_frame(), data) if table is not None
        ]
        dtypes = {name: _get_dtype(column) for table in tables for name, column in table.items()}
        read_frame = partial(_read_frame, dtypes)
        frame = dd.from_delayed(self.map(read_frame, source), read_frame(source).iloc[:0], verify_meta=False)
        weight_column = source.weights and source.table.find(source.weights)
        weights = (
            {"design": SurveyDesign(weight_column)} if source.sampling_weights else {"sample_weight": weight_column}
        )
        names = {
            "covariates": None if covariates is None else list(covariates),
            "groups": getattr(groups, "name", None),
        }
        return frame, {**weights, **names, "invariant": arguments["invariant"]}


@contextmanager
def open_directory(source: Source, unit: Hashable | None) -> Iterator[Directory]:
    """Connect to any scheduler, and read the subsample. It has whole units, if there is a column `unit`."""
    if importlib.util.find_spec("distributed") is None:
        raise MixzooError(f"{source.path} is a directory, which needs Dask. Install mixzoo with its extra [dask].")
    import dask.dataframe as dd
    from distributed import Client

    source.reject_options("a directory", *DESIGN_OPTIONS, *THREE_STEP_OPTIONS, "sheet", "separator", "header_line")
    with Client(source.scheduler) if source.scheduler else nullcontext():
        try:
            data = dd.read_parquet(source.path.absolute(), index=False, blocksize=PARTITION_SIZE)
        except ValueError as error:
            reason = error.__cause__ or error  # Dask wraps the reader's error
            raise DataError(f"{source.path} is not a directory of Parquet files. {reason}") from None
        columns = [name for name in data.columns if not name.startswith(INDEX_PREFIXES)]
        unit_column = next((name for name in columns if unit and name.casefold() == str(unit).casefold()), None)
        table = PartitionedTable.read(data[columns], unit_column)
        if not sum(row_counts := table.count_rows()):
            raise DataError(f"{source.path} has no rows of data.")
        frames = map_tasks(_number_rows, table.frames, list(accumulate(row_counts[:-1], initial=1)))
        frames = list(compress(frames, row_counts))
        subsample = draw_subsample(replace(table, frames=frames), unit_column, None, np.random.default_rng(0))
        yield Directory(_with_rows(source, subsample.frame.sort_index()), frames)


def _number_rows(frame: pd.DataFrame, start: int) -> pd.DataFrame:
    return frame.set_axis(pd.RangeIndex(start, start + len(frame), name="row"))


def _with_rows(source: Source, frame: pd.DataFrame) -> Source:
    table = build_table(source.path, pa.Table.from_pandas(frame, preserve_index=False, nthreads=1), {})
    vars(source := replace(source))["table"] = replace(table, lines=frame.index, index=frame.index)
    return source


def _apply_to_frame(function: Callable[[Source], pd.DataFrame], source: Source, frame: pd.DataFrame) -> pd.DataFrame:
    return function(_with_rows(source, frame))


def _get_dtype(column: pd.Series) -> pd.CategoricalDtype | None:
    return column.dtype if isinstance(column.dtype, pd.CategoricalDtype) else None


def _read_frame(dtypes: Mapping[Hashable, pd.CategoricalDtype | None], source: Source) -> pd.DataFrame:
    """Columns with the subsample's categories where they have `dtypes`, and as numbers otherwise; then the weights."""
    table, unit_column = source.table, source.unit and source.table.find(source.unit)
    levels = {str(name): tuple(dtype.categories) for name, dtype in dtypes.items() if dtype and name != unit_column}
    frame = read_columns(table, source, [str(name) for name in dtypes if name != unit_column], levels=levels)
    for name, values in levels.items():
        frame[name] = pd.Categorical.from_codes(encode_levels(frame[name], values), dtype=dtypes[name])
    if unit_column:
        frame[unit_column] = read_unit_labels(source).astype(str).to_numpy()
    if source.weights is not None:
        frame[table.find(source.weights)] = read_weights(table, source)
    return frame.set_axis(open_table(source).index)


def write_partitions(tasks: list[Any], template: pd.DataFrame, destination: Path | TextIO) -> None:
    """Write the frames of `tasks` as one Parquet file if `destination` has that suffix, and otherwise as CSV."""
    batches = batched(tasks, PARTITIONS_PER_WRITE, strict=False)
    frames = (_match_columns(frame, template) for batch in batches for frame in compute_tasks(batch))
    if not isinstance(destination, Path):
        write_csv(template.iloc[:0], destination)
        for frame in frames:
            write_csv(frame, destination, has_header=False)
    elif destination.suffix.lower() == ".parquet":
        from pyarrow import parquet

        schema = pa.Schema.from_pandas(template.reset_index(), preserve_index=False)
        with parquet.ParquetWriter(destination, schema) as writer:
            for frame in frames:
                writer.write_table(pa.Table.from_pandas(frame.reset_index(), schema, preserve_index=False))
    else:
        with destination.open("w", encoding="utf-8", newline="") as stream:
            write_partitions(tasks, template, stream)


def _match_columns(frame: pd.DataFrame, template: pd.DataFrame) -> pd.DataFrame:
    """A partition in which nothing is predicted lacks those columns."""
    if len(extra_columns := frame.columns.difference(template.columns)):
        raise DataError(f"Only a few rows have the result {extra_columns[0]!r}. Predict them in a file of their own.")
    return frame.reindex(columns=template.columns)
