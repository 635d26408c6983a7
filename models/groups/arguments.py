"""The validation of the `groups` and `invariant` arguments."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from mixzoo.core.arrays import Array
from mixzoo.core.errors import DataError, MixzooError
from mixzoo.core.formatting import format_values, to_python_scalar
from mixzoo.core.messages import Argument
from mixzoo.datasets.tables.blocks import align_to_rows
from mixzoo.datasets.tables.frames import create_cell_error
from mixzoo.datasets.weights import split_column

DEFAULT_GROUP_COLUMN = "group"  # the name of groups that are given as an array
MAX_GROUPS = 100  # a group index must fit in the int8 rows of a table of levels
MIN_GROUP_ROWS = 5  # in each group; for each cluster, if some parameters differ by group

Invariance = bool | tuple[Hashable, ...]


def has_column(data: Any, name: Hashable) -> bool:
    """Whether `name` is a column of `data`, an entry of it, or a column of one of its entries."""
    if isinstance(data, Mapping):
        return name in data or any(has_column(block, name) for block in data.values())
    return isinstance(data, pd.DataFrame) and name in data.columns


def read_groups(data: Any, index: pd.Index, groups: Any) -> pd.Series:
    """The group of each row of aligned `data`, under the name of its column. No value may be missing."""
    if np.isscalar(groups):
        values = split_column(data, groups, index, "groups")[1].rename(groups)
    else:
        name = groups.name if isinstance(groups, pd.Series) else None
        values = align_to_rows("groups", groups, index).rename(DEFAULT_GROUP_COLUMN if name is None else name)
    if (is_missing := values.isna()).any():
        problem = "is missing. Every row needs a group; remove such rows, or give them a group of their own."
        raise create_cell_error(values, is_missing, problem)
    return values


def categorize_groups(groups: pd.Series) -> pd.Series:
    """`groups` as a categorical of the values that occur, of which there must be from 2 to `MAX_GROUPS`."""
    codes, values = pd.factorize(groups, sort=True)
    levels = [int(x) if isinstance(x, float) and x.is_integer() else x for x in map(to_python_scalar, values)]
    if not 2 <= len(levels) <= MAX_GROUPS:
        advice = t"Leave out {Argument('groups')}." if len(levels) < 2 else t"Merge groups, or use it as a covariate."
        raise DataError(
            t"Column {groups.name!r} has {len(levels):,} group{'s' * (len(levels) != 1)} ({format_values(levels)});"
            t" from 2 to {MAX_GROUPS} are supported. " + advice,
            parameter="groups",
            column=groups.name,
        )
    return pd.Series(pd.Categorical.from_codes(codes, pd.Index(levels, dtype=object)), groups.index, name=groups.name)


def check_group_sizes(groups: pd.Series, row_counts: Array) -> None:
    """Raise `DataError` if a category of `groups` has under `MIN_GROUP_ROWS` of the `row_counts` (row)."""
    sizes = np.bincount(groups.cat.codes, row_counts)
    if (is_small := sizes < MIN_GROUP_ROWS).any():
        raise DataError(
            f"Column {groups.name!r}: each group needs {MIN_GROUP_ROWS} rows that have a positive weight and an"
            f" observed value, but group {format_values(groups.cat.categories[is_small])} has"
            f" {format_values(sizes[is_small].astype(int))}. Merge or remove such groups.",
            parameter="groups",
            column=groups.name,
        )


def validate_invariant(invariant: Any, has_groups: bool) -> Invariance:
    """`invariant` as a bool or a tuple of names."""
    if isinstance(invariant, bool | np.bool_):
        invariant = bool(invariant)
    elif isinstance(invariant, str):
        invariant = (invariant,)
    elif np.iterable(invariant) and all(isinstance(name, Hashable) for name in invariant):
        invariant = tuple(map(to_python_scalar, invariant))
    else:
        raise MixzooError(
            t"{Argument('invariant')} must be True, False or a list of columns, not {invariant!r}.", value=invariant
        )
    if invariant is not True and not has_groups:
        raise MixzooError(t"{Argument('invariant')} applies only to a fit with {Argument('groups')}.")
    return invariant
