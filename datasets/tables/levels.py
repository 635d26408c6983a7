"""Declaration, inference and encoding of the levels of discrete columns."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mixzoo.core.errors import DataError
from mixzoo.core.formatting import format_values, to_python_scalar
from mixzoo.core.messages import Advice, Argument, Message
from mixzoo.datasets.tables.frames import create_cell_error, format_missing_code_advice
from mixzoo.datasets.tables.spelling import get_match_key

MAX_LEVELS = 101
Levels = tuple[Hashable, ...]

_DECLARATION_ADVICE = Message(
    "Declare the levels from lowest to highest, as in ", Advice("levels=[1, 2, 3, 4, 5]", "--levels 1:5"), "."
)
_LEVELS = Argument("levels")


def match_levels(column: pd.Series, levels: Levels) -> NDArray[np.int32]:
    """Each cell's index in `levels`: -1 for a missing value, -2 for a value that is not a level."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        value_indices, values = column.cat.codes.to_numpy(), column.cat.categories
    else:
        value_indices, values = pd.factorize(column)
    exact = {level: code for code, level in enumerate(levels)}
    if any(value not in exact for value in values):
        normalized: dict[Hashable, int] = {"": -1}
        for level, code in exact.items():
            normalized[get_match_key(level)] = -2 if get_match_key(level) in normalized else code
        exact |= {value: normalized.get(get_match_key(value), -2) for value in values if value not in exact}
    return np.array([*(exact[value] for value in values), -1], np.int32)[value_indices]


def encode_levels(column: pd.Series, levels: Levels) -> NDArray[np.int32]:
    codes = match_levels(column, levels)
    if (is_invalid := codes == -2).any():
        hint = format_missing_code_advice(column.iloc[is_invalid.argmax()])
        raise create_cell_error(column, is_invalid, t"is not one of the levels {format_values(levels, 12)}. {hint}")
    return codes


def parse_declared_levels(
    levels: Any, columns: Sequence[Hashable], max_count: int = MAX_LEVELS
) -> dict[Hashable, Levels]:
    """Read `levels=`: one list, a list per column, or a mapping from columns to lists."""
    if levels is None:
        return {}
    if not isinstance(levels, Mapping):
        if isinstance(levels, str | set | frozenset) or not np.iterable(levels):
            raise DataError(t"{_LEVELS} must be a list, not {levels!r}. {_DECLARATION_ADVICE}")
        levels = list(levels)
        if not (levels and all(pd.api.types.is_list_like(entry) for entry in levels)):
            levels = [levels] * len(columns)
        if len(levels) != len(columns):
            raise DataError(t"{_LEVELS} holds {len(levels)} lists for {len(columns)} columns.")
        levels = dict(zip(columns, levels, strict=True))
    if unknown_columns := [name for name in levels if name not in columns]:
        raise DataError(
            t"{_LEVELS} names {format_values(unknown_columns)}, but the columns are {format_values(columns)}."
        )
    return {name: _validate_levels(name, values, max_count) for name, values in levels.items()}


def _validate_levels(name: Hashable, values: Any, max_count: int = MAX_LEVELS) -> Levels:
    if isinstance(values, str | set | frozenset) or not hasattr(values, "__len__"):
        raise DataError(t"The levels of column {name!r}, {values!r}, are not a list. {_DECLARATION_ADVICE}")
    if not 2 <= len(values) <= max_count:
        raise DataError(
            t"Column {name!r} has {len(values)} level(s); the limits are 2 and {max_count}. {_DECLARATION_ADVICE}"
        )
    levels = tuple(to_python_scalar(value) for value in values)
    if len(set(levels)) < len(levels) or any(pd.isna(level) for level in levels):
        raise DataError(
            f"The levels of column {name!r} repeat or include a missing value: {format_values(levels, 12)}."
        )
    return levels


def find_levels(frame: pd.DataFrame, levels: Any) -> tuple[Levels, ...]:
    """The levels of each column: declared, else those of an ordered categorical, else integers."""
    levels_by_column = parse_declared_levels(levels, list(frame.columns))
    observed = {}
    for name, column in frame.items():
        if name in levels_by_column:
            continue
        if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered:
            levels_by_column[name] = _validate_levels(name, column.cat.categories)
        elif pd.api.types.is_bool_dtype(column):
            levels_by_column[name] = (False, True)
        else:
            observed[name] = _get_integer_values(column)
    if observed:
        levels_by_column |= dict.fromkeys(observed, _get_common_range(frame, observed))
    return tuple(levels_by_column[name] for name in frame.columns)


def _get_integer_values(column: pd.Series) -> list[int]:
    values = pd.Series(np.asarray(column.dropna().unique())).infer_objects()
    if not pd.api.types.is_numeric_dtype(values):
        name = to_python_scalar(column.name)
        raise DataError(
            t"Column {name!r} holds {format_values(values)} in no stated order. Give the order from lowest to highest"
            t" with {Advice('levels=, or pass an ordered categorical', '--levels')}.",
            column=name,
        )
    if len(fractional := values[~np.isfinite(values) | (values != values.round())]):
        raise create_cell_error(column, column.isin(fractional), t"is not a whole number. {_DECLARATION_ADVICE}")
    return sorted(int(value) for value in values)


def _find_missing_code(values: list[int]) -> int | None:
    """A value that is isolated from the scale, like the missing-value codes -9, 9 or 99."""
    for i in range(1, len(values)):
        below, above = values[i - 1], values[i]
        unused = above - below - 1
        if unused == 0:
            continue
        if below < 0 <= above and i <= 3 and values[-1] + values[0] != 0:
            return below
        if len(values) - i <= 3 and above >= 9 and unused > below - values[0] + 1 and i > 1:
            return above
        if i == len(values) - 1 and i > 1 and set(str(above)) == {"9"}:
            return above
    return None


def _get_common_range(frame: pd.DataFrame, observed: dict[Hashable, list[int]]) -> Levels:
    missing_code = _find_missing_code(sorted(set().union(*observed.values())))
    if missing_code is not None:
        column = frame[next(name for name, values in observed.items() if missing_code in values)]
        advice = format_missing_code_advice(missing_code)
        problem = t"stands apart from the other values. {advice} Otherwise: {_DECLARATION_ADVICE}"
        raise create_cell_error(column, column.isin([missing_code]), problem)
    ranges: dict[tuple[int, int], list[Hashable]] = {}
    for name, values in observed.items():
        ranges.setdefault((values[0], values[-1]), []).append(name)
    if len(ranges) > 1:
        descriptions = [f"{low} to {high} in {format_values(names, 4)}" for (low, high), names in ranges.items()]
        per_column = Advice("levels={column: list}", "--levels COLUMN=1:7")
        raise DataError(
            t"The columns span different ranges ({'; '.join(descriptions[:12])}), and the distribution depends on the"
            t" number of levels. {_DECLARATION_ADVICE} Use {per_column} for scales that differ."
        )
    (low, high), names = ranges.popitem()
    return _validate_levels(names[0], range(low, min(high, low + 10**9) + 1))
