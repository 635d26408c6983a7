"""Data in several blocks that describe the same rows."""

import os
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mixzoo.core.errors import DataError
from mixzoo.core.formatting import format_values
from mixzoo.datasets.tables.frames import as_frame, create_cell_error, require_columns
from mixzoo.datasets.tables.interchange import to_pandas
from mixzoo.datasets.tables.sparse import wrap_sparse_matrix


def get_row_labels(block: Any) -> pd.Index | None:
    index = getattr(block, "index", None)
    return index if isinstance(index, pd.Index) else None


def _count_rows(name: Hashable, block: Any) -> int:
    if isinstance(block, str | os.PathLike) or not hasattr(block, "__len__"):
        raise DataError(f"{name} must hold a row per observation, not {block!r}.")
    return len(block)


def match_row_labels(name: Hashable, labels: pd.Index, expected: pd.Index) -> NDArray[np.intp]:
    """The index in `labels` of each `expected` row label."""
    if labels.has_duplicates or expected.has_duplicates:
        raise DataError(f"The row labels of {name!r} differ from the data's and repeat, so cannot be matched.")
    if len(unmatched := labels.symmetric_difference(expected, sort=False)):
        raise DataError(
            f"{name!r} and the rest of the data do not label the same rows: only one has {format_values(unmatched)}."
            " Reindex them alike; absent rows may be left empty."
        )
    return labels.get_indexer(expected)


def align_blocks(data: Any) -> tuple[Any, pd.Index]:
    """The data with all its blocks in one row order, and the labels of those rows.

    Frames of other libraries become pandas frames. They have no row labels, so as blocks they are matched by position.
    So are sparse matrices, which become `SparseRows`.
    """
    data = wrap_sparse_matrix(data)  # first, since a DOK matrix is a mapping
    if not isinstance(data, Mapping):
        data = to_pandas(data)
        index = get_row_labels(data)
        return data, pd.RangeIndex(_count_rows("The data", data)) if index is None else index
    if not data:
        raise DataError("The mapping of data is empty.")
    data = {name: wrap_sparse_matrix(block) for name, block in data.items()}
    labelled = {name: index for name, block in data.items() if (index := get_row_labels(block)) is not None}
    converted = {name: table for name, block in data.items() if (table := to_pandas(block)) is not block}
    data = {**data, **converted}
    index = next(iter(labelled.values())) if labelled else align_blocks(next(iter(data.values())))[1]
    reordered = {
        name: data[name].take(match_row_labels(name, labels, index))
        for name, labels in labelled.items()
        if not labels.equals(index)
    }
    for name in data.keys() - labelled.keys():
        if reordered:
            raise DataError(f"{name!r} has no row labels and the other blocks differ in order; label it.")
        if _count_rows(repr(name), data[name]) != len(index):
            raise DataError(f"{name!r} has {len(data[name])} rows, but the other data have {len(index)}.")
    return {**data, **reordered, **{name: table.set_axis(index) for name, table in converted.items()}}, index


def select_block(data: Any, key: Hashable, extra: Sequence[Hashable] = ()) -> Any:
    """The block that a key names: an entry of a mapping, a column, or a tuple of columns; plus `extra` columns."""
    if extra:
        block = as_frame(select_block(data, key)).copy(deep=False)
        for name in extra:
            if name not in block.columns:
                block[name] = as_frame(select_block(data, name)).iloc[:, 0].array
        return block
    if not isinstance(data, Mapping):
        frame = as_frame(data)
        names = list(key) if isinstance(key, tuple) and key not in frame.columns else [key]
        require_columns(frame, names)
        return frame[names]
    if key in data:
        block = data[key]
        is_vector = isinstance(block, pd.Series | np.ndarray | list) and np.ndim(block) == 1
        return pd.Series(block, name=key).to_frame() if is_vector else block
    if isinstance(key, tuple):
        index = align_blocks(data)[1]
        return pd.concat([as_frame(select_block(data, name)).set_axis(index) for name in key], axis=1)
    tables = [block for block in data.values() if isinstance(block, pd.DataFrame) and key in block.columns]
    if len(tables) != 1:
        location = "in several tables of" if tables else "no entry or column of"
        raise DataError(f"{key!r} is {location} the data, whose entries are {format_values(data)}.")
    return tables[0][[key]]


def align_to_rows(name: str, values: Any, index: pd.Index) -> pd.Series:
    """An argument with a value for each row: a Series is matched by label, anything else by position."""
    if isinstance(values, pd.Series):
        if not values.index.equals(index):
            values = values.take(match_row_labels(name, values.index, index))
        return values.rename(name)
    values = to_pandas(values)
    if np.ndim(values) != 1 or len(values) != len(index):
        raise DataError(f"{name} needs one value for each of the {len(index)} rows, not {np.shape(values)}.")
    return pd.Series(values, name=name).set_axis(index)


def parse_row_subscript(rows: Any, index: pd.Index, owner: str, hint: str) -> Any:
    """The subscript of `data[rows]` or `data[rows, ...]`, as a slice, a mask or an array of indices."""
    if isinstance(rows, tuple) and len(rows) == 2 and rows[1] is Ellipsis:
        rows = rows[0]
    if isinstance(rows, slice):
        return rows
    if isinstance(rows, pd.Series) and rows.dtype.kind == "b":
        return align_to_rows("The mask", rows, index).to_numpy(bool, na_value=False)
    indices = None if isinstance(rows, tuple) else np.atleast_1d(rows)
    if indices is None or indices.ndim > 1 or (indices.size and indices.dtype.kind not in "biu"):
        raise TypeError(f"{owner} take row positions or a mask, not {rows!r}. {hint}")
    return indices if indices.size else indices.astype(np.intp)


def validate_weights(sample_weight: Any, index: pd.Index) -> NDArray[np.float64]:
    """A validated weight for each row; ones by default."""
    if sample_weight is None:
        return np.ones(len(index))
    series = align_to_rows("sample_weight", sample_weight, index)
    weights = pd.to_numeric(series, errors="coerce").to_numpy(float, copy=True, na_value=np.nan)
    if (is_invalid := ~(np.isfinite(weights) & (weights >= 0))).any():
        raise create_cell_error(series, is_invalid, "is not a valid weight. Weights are finite, and 0 or more.")
    return np.asarray(weights)
