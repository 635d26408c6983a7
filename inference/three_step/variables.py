"""Outcomes and covariates, matched to the rows of a fit."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from mixzoo.core.errors import DataError, MixzooError
from mixzoo.core.formatting import format_values
from mixzoo.core.messages import Argument
from mixzoo.core.validation import validate_choice
from mixzoo.datasets.tables.blocks import match_row_labels
from mixzoo.datasets.tables.frames import as_frame

OUTCOME_TYPES = ("continuous", "binary", "categorical", "count")
MAX_INFERRED_CODE = 10  # integers from 1 to at most this are read as the codes of levels


def read_variables(parameter: str, values: Any, index: pd.Index) -> pd.DataFrame:
    """The argument `parameter` as a frame with the rows `index`: by label for pandas objects, otherwise by position."""
    is_names = isinstance(values, list | tuple) and len(values) != len(index) and all(type(v) is str for v in values)
    if np.isscalar(values) or is_names:
        raise DataError(t"{Argument(parameter)} takes values, such as data['age'], not {values!r}.")
    if isinstance(values, Mapping):
        columns = {name: read_variables(parameter, column, index).iloc[:, 0].array for name, column in values.items()}
        return as_frame(pd.DataFrame(columns, index))
    frame = as_frame(values)
    if frame.columns.tolist() == [0] and not isinstance(values, pd.DataFrame):
        frame = frame.set_axis([parameter.removesuffix("s")], axis=1)
    if not isinstance(values, pd.Series | pd.DataFrame):
        if len(frame) != len(index):
            raise DataError(t"{Argument(parameter)} has {len(frame):,} rows, but the fit has {len(index):,}.")
        return frame.set_axis(index)
    if frame.index.equals(index):
        return frame
    if _is_labelled_subset(index, frame.index) or _is_labelled_subset(frame.index, index):
        return frame.reindex(index)
    return frame.take(match_row_labels(parameter, frame.index, index))


def _is_labelled_subset(subset: pd.Index, labels: pd.Index) -> bool:
    """The labels 0, 1, ... do not count: they usually mean that rows were dropped and the rest renumbered."""
    is_renumbered = subset.equals(pd.RangeIndex(len(subset)))
    return subset.is_unique and labels.is_unique and not is_renumbered and bool(subset.isin(labels).all())


def read_outcome_types(outcome_type: Any, names: pd.Index) -> dict[Hashable, str]:
    """The declared type of each outcome that has one."""
    if outcome_type is None:
        return {}
    types = outcome_type if isinstance(outcome_type, Mapping) else dict.fromkeys(names, outcome_type)
    if unknown_names := [name for name in types if name not in names]:
        raise MixzooError(
            t"{Argument('outcome_type')} names {format_values(unknown_names)}; the outcomes are {format_values(names)}."
        )
    return {name: validate_choice("outcome_type", value, OUTCOME_TYPES) for name, value in types.items()}


def infer_outcome_type(column: pd.Series) -> str:
    """One of `OUTCOME_TYPES`, for a `column` without missing values."""
    if column.dtype.kind not in "biuf":
        return "binary" if column.nunique() == 2 else "categorical"
    values = column.to_numpy(float)
    if (values != np.rint(values)).any():
        return "continuous"
    if values.min() == 0:
        return "binary" if values.max() == 1 else "count"
    return "categorical" if values.min() == 1 and values.max() <= MAX_INFERRED_CODE else "continuous"
