"""Applies the options common to all tables: --id, --columns and --weights."""

import warnings
from collections.abc import Collection, Iterable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mixzoo.cli.options.syntax import split_list
from mixzoo.cli.source import Source
from mixzoo.core.arrays import Array
from mixzoo.core.errors import DataError, DataWarning
from mixzoo.datasets import Table


def open_table(source: Source) -> Table:
    """The file's table, indexed by the --id column or else by line number."""
    return source.table if source.id_column is None else source.table.with_id(source.id_column)


def resolve_column_option(table: Table, values: Iterable[str]) -> list[str]:
    """The distinct columns that the `values` of a repeatable option name."""
    return list(dict.fromkeys(name for value in values for name in find_columns(table, value)))


def select_columns(table: Table, source: Source, reserved: Collection[str] = ()) -> list[str]:
    """The columns to cluster on, which exclude the weights, the auxiliary and the `reserved` columns."""
    weight_column = None if source.weights is None else table.find(source.weights)
    excluded = {weight_column, *reserved, *resolve_column_option(table, source.auxiliary_columns)}
    requested = resolve_column_option(table, source.columns) if source.columns else table.columns
    columns = [name for name in requested if name not in excluded]
    if not columns:
        raise DataError(f"{source.path} has no column left to cluster on. Check --columns and --id.")
    return columns


def find_columns(table: Table, text: str) -> list[str]:
    """The columns in a list of names and FIRST:LAST ranges. A column name may itself contain , or :."""
    if table.has(text):
        return [table.find(text)]
    return [name for item in split_list(text) for name in _expand_column_range(table, item)]


def _expand_column_range(table: Table, item: str) -> list[str]:
    if item.count(":") != 1 or table.has(item):
        return [table.find(item)]
    endpoints = [table.find(name) for name in item.split(":")]
    all_columns = list(table.data)
    first, last = sorted(map(all_columns.index, endpoints))
    return [name for name in all_columns[first : last + 1] if name in endpoints or name not in table.hidden]


def warn_empty_rows(table: Table, values: pd.DataFrame) -> None:
    """Warn of rows whose `values` are all missing: they may be notes or units rather than observations."""
    lines = table.lines[values.isna().to_numpy().all(axis=1)]
    if len(lines):
        others = f" and {len(lines) - 1} more" if len(lines) > 1 else ""
        message = (
            f"{table.path}: no values on {lines.name} {lines[0]}{others}. Such a row stays in the output, but "
            "does not count as an observation."
        )
        warnings.warn(DataWarning(message, row=int(lines[0])), stacklevel=2)


def reject_invalid_cells(table: Table, column: str, is_invalid: Array, problem: str, subject: str) -> None:
    """Raise an error for the first invalid cell of a `column` that must be complete. `subject` names its role."""
    if is_invalid.any():
        line = int(table.lines[is_invalid.argmax()])
        cell = table.get_cells(column)[line]
        raise DataError(
            f"{table.path}: line {line}, column {column!r}: {cell!r} {problem}. "
            f"{subject} needs a value in every row: correct it or delete the line.",
            column=column,
            row=line,
            value=cell,
        )


def read_weights(table: Table, source: Source) -> NDArray[np.float64] | None:
    """The --weights column. Missing codes do not apply to it, since 99 is a valid weight."""
    if source.weights is None:
        return None
    name = table.find(source.weights)
    hint = "Give each row a weight of 0 or more."
    weights = table.numbers([name], decimal=source.decimal, hint=hint, allow_zero_padded=True)[name].to_numpy()
    invalid_rows = np.flatnonzero(~(weights >= 0))
    if invalid_rows.size:
        line, cell = int(table.lines[invalid_rows[0]]), table.data[name].get_text(invalid_rows[0])
        message = f"{source.path}: line {line}, column {name!r}: {cell!r} is not a weight. {hint}"
        raise DataError(message, column=name, row=line, value=cell)
    return weights


def read_unit_labels(source: Source) -> pd.Series:
    """The --unit column as typed, by line. Missing codes do not apply to it, since 99 is a valid identifier."""
    name = source.table.find(source.unit or "")
    labels = source.table.text([name])[name]
    reject_invalid_cells(source.table, name, labels.isna().to_numpy(), "is missing", "--unit")
    return labels


def reduce_rows(source: Source, values: pd.DataFrame) -> pd.DataFrame:
    """A row of `values` for each observation: each unit under --unit, each curve under --time, otherwise each row."""
    if source.unit is not None:
        labels = read_unit_labels(source)
        return _reduce_to_units(source, values.set_axis(pd.Index(labels.to_numpy(), name=labels.name)), labels, "unit")
    return values if source.time is None else reduce_to_curves(source, values)


def reduce_to_curves(source: Source, values: pd.DataFrame) -> pd.DataFrame:
    """One row of `values` per curve of a long file."""
    return _reduce_to_units(source, values, source.table.get_cells(source.id_column or ""), "curve")


def _reduce_to_units(source: Source, values: pd.DataFrame, unit_ids: pd.Series, noun: str) -> pd.DataFrame:
    """The first row of `values` for each of `unit_ids`. All the rows of a unit must be equal."""
    unit_indices = pd.factorize(unit_ids)[0]
    first_indices = np.unique(unit_indices, return_index=True)[1]
    for name, column in values.items():
        codes = pd.factorize(column)[0]  # missing values are equal
        conflicting_rows = np.flatnonzero(codes != codes[first_indices][unit_indices])
        if conflicting_rows.size:
            line, unit_id = int(unit_ids.index[conflicting_rows[0]]), unit_ids.iloc[conflicting_rows[0]]
            raise DataError(
                f"{source.path}: line {line} gives the {noun} {unit_id!r} a second {name}. "
                f"Repeat one value on all the rows of a {noun}.",
                column=name,
                row=line,
            )
    return values.iloc[first_indices]
