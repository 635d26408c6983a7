"""Reads the columns of a survey design, of groups and of a three-step analysis, by row, curve or unit."""

from collections.abc import Hashable, Sequence
from typing import Any

import pandas as pd

from mixzoo.cli.options.syntax import split_list
from mixzoo.cli.readers.columns import find_text_columns, read_columns
from mixzoo.cli.readers.tables import (
    find_columns,
    open_table,
    reduce_rows,
    reject_invalid_cells,
    resolve_column_option,
)
from mixzoo.cli.source import Source
from mixzoo.core.formatting import format_values
from mixzoo.datasets.tables.levels import match_levels
from mixzoo.datasets.weights import SurveyDesign

_HINT = "The column holds numbers or text, not both. If the cell is a missing value, declare it with --missing."


def read_weight_arguments(source: Source, weights: Any) -> dict[str, Any]:
    """`design` or `sample_weight`. With strata or primary sampling units, `weights` are sampling weights."""
    if not (source.sampling_weights or source.strata or source.psu):
        return {"sample_weight": weights}
    strata = _read_identifiers(source, source.strata, "--strata")
    return {"design": SurveyDesign(weights, strata, _read_identifiers(source, source.psu, "--psu"))}


def _read_identifiers(source: Source, name: str | None, flag: str) -> Any:
    """Missing codes do not apply, since 99 is a valid identifier."""
    if name is None:
        return None
    table = source.table
    column = table.find(name)
    frame = read_columns(table, source.with_options(missing=()), [column], text_columns=[column])
    reject_invalid_cells(table, column, frame[column].isna().to_numpy(), "is missing", flag)
    return reduce_rows(source, frame)[column].to_numpy()


def read_groups(source: Source, fitted_groups: tuple[Hashable, ...] | None = None) -> pd.Series:
    """The --groups column. In a new file, each value must match one of `fitted_groups`."""
    table = open_table(source)
    column = table.find(source.groups or "")
    levels = {} if fitted_groups is None else {column: fitted_groups}
    text_columns = find_text_columns(table, source, [column], any_text=True)
    frame = read_columns(table, source, [column], text_columns=text_columns, levels=levels, hint=_HINT)
    reject_invalid_cells(table, column, frame[column].isna().to_numpy(), "is missing", "--groups")
    if fitted_groups is not None:
        codes = match_levels(frame[column], fitted_groups)
        problem = f"is none of the fit's groups {format_values(fitted_groups)}"
        reject_invalid_cells(table, column, codes < 0, problem, "--groups")
        frame[column] = pd.Categorical.from_codes(codes, fitted_groups)
    return reduce_rows(source, frame)[column]


def read_three_step_arguments(source: Source) -> dict[str, Any]:
    """The arguments of `fit_three_step` that --outcomes and --predictors give. Their values may be missing."""
    arguments: dict[str, Any] = {}
    if source.outcomes:
        outcomes = source.parse_outcomes()
        types = {name: kind for text, kind in outcomes for name in find_columns(source.table, text)}
        level_columns = [name for name, kind in types.items() if kind in ("binary", "categorical")]
        arguments["outcome"] = _read_variables(source, list(types), level_columns)
        arguments["outcome_type"] = {name: kind for name, kind in types.items() if kind}
    if source.predictors:
        arguments["covariates"] = _read_variables(source, resolve_column_option(source.table, source.predictors))
    return arguments


def read_invariant(source: Source, values: Sequence[str]) -> bool | list[str]:
    """The argument `invariant` for the `values` of --invariant: all, none, columns, or the names of rankings."""
    keywords = [value.lower() for value in values]
    if keywords in ([], ["all"], ["none"]):
        return keywords != ["none"]
    if source.rankings:
        return [name for value in values for name in split_list(value)]
    return resolve_column_option(source.table, values)


def _read_variables(source: Source, columns: list[str], level_columns: Sequence[str] = ()) -> pd.DataFrame:
    table = open_table(source)
    text_columns = find_text_columns(table, source, columns)
    text_columns += find_text_columns(table, source, level_columns, any_text=True)
    return reduce_rows(source, read_columns(table, source, columns, text_columns=text_columns, hint=_HINT))
