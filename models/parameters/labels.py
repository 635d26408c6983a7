"""Labels of parameters, and validation of those that a user gives."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mixzoo.core.arrays import Array
from mixzoo.core.errors import MixzooError

# Attributes of a labelled parameter: its last axis is one ordering; it only restates another parameter.
ORDERING, DERIVED = "ordering", "derived"


def create_index(names: Iterable[Hashable]) -> pd.Index:
    """Coordinates for xarray that keep the user's names as they are."""
    index = pd.Index(list(names), tupleize_cols=False)
    return index if index.dtype.kind in "iuf" else index.astype(object)


def resolve_column_names(values: Any, columns: Sequence[Hashable] | None) -> tuple[Hashable, ...]:
    """The given columns, else those of a DataFrame (cluster, column), else 0, 1, ..."""
    return tuple(pd.DataFrame(values).columns if columns is None else columns)


def validate_parameter(
    name: str, values: Any, shape: tuple[int, ...], low: float = -np.inf, high: float = np.inf
) -> Array:
    """The `values` of the parameter `name`, validated and broadcast to `shape` from the first axis."""
    try:
        array = np.asarray(values, float)
        array = np.broadcast_to(array.reshape(array.shape + (1,) * (len(shape) - array.ndim)), shape)
    except ValueError as error:
        raise MixzooError(f"{name} must be numbers shaped {shape}, clusters first.", parameter=name) from error
    if not (np.isfinite(array) & (array >= low) & (array <= high)).all():
        raise MixzooError(f"{name} must be finite and lie between {low:g} and {high:g}.", parameter=name)
    return array.copy()
