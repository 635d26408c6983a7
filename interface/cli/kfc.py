"""Reads a table with a target column for KFC, and applies a fitted KFC estimator."""

from typing import Any

import pandas as pd
import typer

import mixzoo as mz
from mixzoo.cli.readers.columns import find_text_columns, read_columns
from mixzoo.cli.readers.tables import open_table, read_weights, select_columns
from mixzoo.cli.source import (
    AUXILIARY_OPTIONS,
    CURVE_OPTIONS,
    FAMILY_OPTIONS,
    RANKING_OPTIONS,
    REGRESSION_OPTIONS,
    Source,
)
from mixzoo.datasets.tables.levels import match_levels

_UNSUPPORTED_OPTIONS = (
    "levels",
    *AUXILIARY_OPTIONS,
    *CURVE_OPTIONS,
    *FAMILY_OPTIONS,
    *RANKING_OPTIONS,
    *REGRESSION_OPTIONS,
)


def read_training_data(source: Source, target: str, task: str | None) -> tuple[Any, pd.DataFrame, Any, Any]:
    """The estimator class, inputs, responses and weights.

    Without a `task`, a target that is text or has two distinct values means classification.
    """
    source.reject_options("KFC", *_UNSUPPORTED_OPTIONS)
    table = open_table(source)
    target = table.find(target)
    columns = select_columns(table, source, [target])
    text_columns = find_text_columns(table, source, columns)
    text_columns += find_text_columns(table, source, [target], any_text=task == "classification")
    frame = read_columns(table, source, [*columns, target], text_columns=text_columns)
    y = frame.pop(target)
    if y.isna().any():
        line = int(table.lines[y.isna().argmax()])
        message = f"{source.path}: line {line} has no {target!r}. Fill it in or delete the line."
        raise mz.DataError(message, column=target, row=line)
    is_text = target in text_columns
    is_classification = task == "classification" or (task is None and (is_text or y.nunique() == 2))
    if is_classification and not is_text:
        y = y.astype(int) if (y % 1 == 0).all() else y.astype(str)
    target_type = "a class" if is_classification else "a number"
    typer.echo(f"Predicting {target} as {target_type} (change this with --task).", err=True)
    estimator_class = mz.KFCClassifier if is_classification else mz.KFCRegressor
    return estimator_class, frame, y.to_numpy(), read_weights(table, source)


def predict_target(source: Source, estimator: Any, level: float) -> pd.DataFrame:
    """The prediction for each row of `source`, with intervals of coverage `level`."""
    source.reject_options("a KFC model, which stores its columns", "columns", *_UNSUPPORTED_OPTIONS)
    encoder = estimator.model_.encoder
    levels_by_column = {str(name): levels for name, levels in encoder.levels.items()}
    frame = read_columns(open_table(source), source, [str(name) for name in encoder.columns], levels=levels_by_column)
    frame = frame.set_axis(encoder.columns, axis="columns")
    for name, levels in encoder.levels.items():
        # A level that the training data lacked becomes a missing value.
        frame[name] = pd.Categorical.from_codes(match_levels(frame[name], levels).clip(-1), levels)
    return estimator.predictive(frame).to_frame(level)
