"""Reads a table of ordinal answers, whose order --levels gives."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from mixzoo.cli.options.families import check_family_options, create_families
from mixzoo.cli.options.levels import resolve_levels
from mixzoo.cli.readers.base import TrainingData
from mixzoo.cli.readers.columns import NON_NUMERIC_HINT, read_columns, read_new_data
from mixzoo.cli.readers.tables import open_table, read_weights, select_columns, warn_empty_rows
from mixzoo.cli.source import RANKING_OPTIONS, Source
from mixzoo.core.errors import DataError
from mixzoo.core.formatting import format_values
from mixzoo.datasets.tables.levels import match_levels
from mixzoo.models.family import Family

__all__ = ["read_new_data", "read_training_data"]

_HINT = f"List text levels from lowest to highest, as in --levels low,mid,high. {NON_NUMERIC_HINT}"


def read_training_data(source: Source, family_classes: Sequence[type[Family]]) -> TrainingData:
    source.reject_options("ordinal answers", *RANKING_OPTIONS, "families")
    check_family_options(source, family_classes)
    table = open_table(source)
    columns = select_columns(table, source)
    if source.levels:
        levels = resolve_levels(table, columns, source.levels)
        answers = read_columns(table, source, columns, levels=levels)
        _reject_unmatched_columns(answers, levels)
    else:
        levels = None
        answers = table.numbers(
            columns, missing=source.missing, decimal=source.decimal, hint=_HINT, allow_zero_padded=True
        )
    warn_empty_rows(table, answers)
    families = [family for cls in family_classes for family in create_families(cls, source, levels=levels)]
    return TrainingData(families, answers, read_weights(table, source))


def _reject_unmatched_columns(answers: pd.DataFrame, levels: Mapping[str, Sequence[Any]]) -> None:
    """Reject a column in which no value is a level. It is usually an identifier, so --missing would not help."""
    for name, column in answers.items():
        values = pd.Series(column.dropna().unique())
        if len(values) and (match_levels(values, tuple(levels[name])) < 0).all():
            raise DataError(
                f"Column {name!r} holds {format_values(values)}, and none of the levels {format_values(levels[name])}. "
                "Name it with --id, leave it out of --columns, or give it a separate --levels.",
                column=name,
            )
