"""Reads the columns that --covariates names."""

from collections.abc import Hashable

import pandas as pd

from mixzoo.cli.readers.columns import find_text_columns, read_columns
from mixzoo.cli.readers.tables import open_table, reduce_rows, reject_invalid_cells, resolve_column_option
from mixzoo.cli.source import Source
from mixzoo.core.errors import DataError
from mixzoo.core.formatting import format_values
from mixzoo.datasets.tables.levels import match_levels
from mixzoo.models.groups.weights import GroupWeights
from mixzoo.models.mixing_weights import MultinomialLogitWeights

_HINT = "A covariate holds numbers or text, not both, and has no missing values."


def read_covariates(source: Source, weight_model: MultinomialLogitWeights | None = None) -> pd.DataFrame:
    """The covariates of each row, curve or unit. With a fitted `weight_model`, they take its names and levels."""
    if source.is_preflib:
        raise DataError(f"{source.path} is a PrefLib file, which has no covariates. Give a table.")
    table = open_table(source)
    if source.id_column in source.covariates:
        message = f"{source.id_column!r} labels the rows (--id), so it cannot also be a covariate."
        raise DataError(message, parameter="covariates", column=source.id_column)
    columns = resolve_column_option(table, source.covariates)
    if weight_model is None:
        fitted_names, levels = {}, {}
        text_columns = find_text_columns(table, source, columns)
    else:
        fitted_names, text_columns = _match_fitted_names(columns, get_covariate_names(weight_model)), []
        levels = {
            column: weight_model.levels[name] for column, name in fitted_names.items() if name in weight_model.levels
        }
    frame = read_columns(table, source, columns, text_columns=text_columns, levels=levels, hint=_HINT)
    for column in columns:
        if column in levels:
            codes = match_levels(frame[column], levels[column])
            problem = f"is none of the levels {format_values(levels[column])}"
            reject_invalid_cells(table, column, codes < 0, problem, "A covariate")
            frame[column] = pd.Categorical.from_codes(codes, levels[column])
        else:
            reject_invalid_cells(table, column, frame[column].isna().to_numpy(), "is missing", "A covariate")
    return reduce_rows(source, frame).rename(columns=fitted_names)


def get_covariate_names(weight_model: MultinomialLogitWeights | None) -> tuple[Hashable, ...]:
    """The fitted covariates, which exclude the column of any groups."""
    return () if weight_model is None else tuple(weight_model.columns[isinstance(weight_model, GroupWeights) :])


def _match_fitted_names(columns: list[str], expected: tuple[Hashable, ...]) -> dict[str, Hashable]:
    """Column -> fitted covariate, matched by name where possible and otherwise by position."""
    by_name = {str(name).casefold(): name for name in expected}
    names = {column: by_name.get(column.casefold(), name) for column, name in zip(columns, expected, strict=False)}
    if not len(columns) == len(set(names.values())) == len(expected):
        message = f"Give --covariates a column for each of the fit's, in order: {format_values(expected, 30)}."
        raise DataError(message, parameter="covariates")
    return names
