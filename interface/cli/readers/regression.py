"""Reads the columns that the formulas of a regression use."""

import re
import warnings
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, cast

import numpy as np
import pandas as pd
import typer

from mixzoo.cli.catalog import match_model_name
from mixzoo.cli.messages import format_message, get_option_flag
from mixzoo.cli.options.families import find_extra_columns
from mixzoo.cli.options.levels import parse_level_options
from mixzoo.cli.readers.base import TrainingData
from mixzoo.cli.readers.columns import find_text_columns, read_columns
from mixzoo.cli.readers.tables import open_table, read_unit_labels, read_weights, reduce_rows
from mixzoo.cli.source import FAMILY_OPTIONS, RANKING_OPTIONS, Source
from mixzoo.core.errors import DataError, DataWarning, MixzooError
from mixzoo.datasets import Table
from mixzoo.datasets.tables.frames import create_cell_error
from mixzoo.datasets.tables.levels import encode_levels
from mixzoo.models.blocks import IndependentBlocks
from mixzoo.models.families.regression.encoder import RegressionEncoder
from mixzoo.models.families.regression.family import DISTRIBUTIONS, Regression
from mixzoo.models.families.regression.formula import find_inputs, list_columns
from mixzoo.models.family import Family
from mixzoo.models.groups.model import get_inner_model

_HINT = (
    "If it is a missing value, declare it with --missing. For categories, write C(COLUMN) for a predictor,"
    " or choose the --distribution of a response."
)
_LEVEL_DISTRIBUTIONS = ("binomial", "multinomial", "ordinal")
_UNSUPPORTED_OPTIONS = ("columns", *RANKING_OPTIONS, *(name for name in FAMILY_OPTIONS if name != "trials"))


def read_training_data(source: Source, family_classes: Sequence[type[Family]]) -> TrainingData:
    if source.formula is None:
        raise typer.BadParameter("a regression requires it, as in --formula 'y ~ x'.", param_hint="--formula")
    source.reject_options("a regression, whose --formula gives its columns and any offset", *_UNSUPPORTED_OPTIONS)
    table, family = source.table, _create_family(source)
    specification = family.specify()
    responses, predictors = list(list_columns(specification.responses)), list(specification.list_predictors())
    factors = [factor for term in specification.terms + specification.random_terms for factor in term]
    level_columns = [name for factor in factors for name in find_inputs(factor).categorical_columns]
    level_columns += responses * (family.distribution in _LEVEL_DISTRIBUTIONS and family.trials == 1)
    text_columns = find_text_columns(table, source, predictors)
    text_columns += find_text_columns(table, source, level_columns, any_text=True)
    levels = _resolve_levels(source, family, responses, predictors)
    frame = _read_frame(source, [*responses, *predictors], text_columns, levels)
    for name, values in levels.items():
        frame[name] = pd.Categorical.from_codes(encode_levels(frame[name], values), values, ordered=True)
    if family.distribution == "binomial" and not specification.responses[0][0][1]:
        _check_successes(frame, responses[0], family.trials)
    weights = read_weights(table, source)
    if family.group is not None:
        _add_unit_column(frame, family.group, source)
        if weights is not None:
            weights = reduce_rows(source, pd.DataFrame({source.weights: weights})).to_numpy()[:, 0]
    elif frame.index.has_duplicates:
        message = (
            f"--id {source.id_column} repeats, but only labels the rows. To give its rows one cluster, use --unit."
        )
        warnings.warn(DataWarning(message), stacklevel=2)
    return TrainingData([family], frame, weights)


def read_new_data(source: Source, blocks: IndependentBlocks) -> pd.DataFrame:
    """The long table. Without the response's columns it is missing, and without `source.unit` each row is a unit."""
    source.reject_options("a regression, which stores its columns", "columns", *RANKING_OPTIONS)
    encoder = get_regression_encoder(blocks)
    responses, levels = list(list_columns(encoder.response_terms)), dict(encoder.predictors.levels)
    if encoder.response.levels is not None and responses == list(encoder.variables):
        levels[responses[0]] = encoder.response.levels
    absent_columns = [] if any(map(source.table.has, responses)) else responses
    columns = [name for name in (*responses, *encoder.predictors.columns) if name not in absent_columns]
    frame = _read_frame(source, columns, [], levels).assign(**dict.fromkeys(absent_columns, np.nan))
    if encoder.group is not None:
        _add_unit_column(frame, encoder.group, source)
    return frame


def get_regression_encoder(blocks: IndependentBlocks) -> RegressionEncoder:
    return cast(RegressionEncoder, get_inner_model(blocks.models[0]).encoder)


def _check_successes(frame: pd.DataFrame, response: str, trials: str | int) -> None:
    totals = frame[trials] if isinstance(trials, str) else pd.Series(float(trials), frame.index)
    if frame[response].dtype.kind == totals.dtype.kind == "f" and (is_excess := frame[response] > totals).any():
        problem = f"exceeds the number of trials, {trials!r}. Give that number, or its column, with --trials."
        raise create_cell_error(frame[response], is_excess, problem)


def _add_unit_column(frame: pd.DataFrame, name: Hashable, source: Source) -> None:
    if name not in frame.columns:  # otherwise it is also a predictor
        frame[name] = source.table.lines if source.unit is None else read_unit_labels(source).to_numpy()


def _read_frame(
    source: Source, columns: list[str], text_columns: list[str], levels: Mapping[str, Sequence[Any]]
) -> pd.DataFrame:
    """The `columns` under the formula's spelling of their names. One of them may also be the --id."""
    frame = read_columns(source.table, source, columns, text_columns=text_columns, levels=levels, hint=_HINT)
    return frame.set_axis(open_table(source).index)


def _resolve_levels(
    source: Source, family: Regression, responses: list[str], predictors: list[str]
) -> dict[str, tuple[Any, ...]]:
    """The --levels by column. A list without a column name is that of the response."""
    names: dict[str | None, str] = {source.table.find(name): name for name in predictors}
    if family.distribution in _LEVEL_DISTRIBUTIONS:
        names |= dict.fromkeys([None, source.table.find(responses[0])], responses[0])
    levels = parse_level_options(source.table, source.levels)
    for column, values in levels.items():
        if column not in names:
            subject = "the response" if column is None else repr(column)
            message = f"{subject} is neither a predictor nor a response with levels. Check --distribution."
            raise typer.BadParameter(message, param_hint="--levels")
        if len(set(values)) < len(values):
            raise typer.BadParameter("give each level once.", param_hint="--levels")
    return {names[column]: tuple(values) for column, values in levels.items()}


def _create_family(source: Source) -> Regression:
    table = source.table
    distribution = match_model_name(source.distribution or "gaussian", DISTRIBUTIONS, "--distribution")
    trials = find_extra_columns(table, source).get("trials") or int(source.trials or 1)
    shared, random = (
        None if text is None else _quote_column_names(text if "~" in text else f"~ {text}", table)
        for text in (source.shared, source.random)
    )
    try:
        return Regression(
            _quote_column_names(source.formula or "", table),
            distribution,
            shared=shared,
            group=None if source.unit is None else table.find(source.unit),
            random=random,
            separate_variances=source.separate_variances,
            trials=trials,
            penalty=source.penalty or 0.0,
        )
    except DataError:
        raise
    except MixzooError as error:
        # The formula parser's advice is unstructured text.
        text = re.sub(
            r"\b(group|random|trials)=(?=[ .])", lambda match: get_option_flag(match[1]), format_message(error)
        )
        raise typer.BadParameter(text, param_hint=get_option_flag(error.parameter or "formula")) from None


def _quote_column_names(formula: str, table: Table) -> str:
    """Put backticks around the column names that contain spaces or dots. Names with operators would be ambiguous."""
    names = [name for name in table.data if re.fullmatch(r"[^\W\d]\w*([ .]+\w*)+", name)]
    if not re.search(r"[({]", formula):  # only inside an expression is a dot an operator
        names = [name for name in names if " " in name]
    if not names:
        return formula
    alternatives = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    pattern = rf"""`[^`]*`|"[^"]*"|'[^']*'|(?<![\w.])({alternatives})(?![\w.(])"""
    return re.sub(pattern, lambda match: f"`{match[1]}`" if match[1] else match[0], formula, flags=re.IGNORECASE)
