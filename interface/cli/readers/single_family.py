"""Reads a table whose columns all follow one numeric or categorical family."""

from collections.abc import Sequence
from typing import Any

from mixzoo.cli.options.families import check_family_options, create_families, find_extra_columns, has_field
from mixzoo.cli.options.levels import resolve_levels
from mixzoo.cli.readers.base import TrainingData
from mixzoo.cli.readers.columns import NON_NUMERIC_HINT, find_text_columns, read_columns, read_new_data
from mixzoo.cli.readers.tables import open_table, read_weights, select_columns, warn_empty_rows
from mixzoo.cli.source import RANKING_OPTIONS, Source
from mixzoo.models.encoders.base import DataKind
from mixzoo.models.family import Family

__all__ = ["read_new_data", "read_training_data"]

_HINT = f"{NON_NUMERIC_HINT} For a table that also holds categories, use --model mixed."


def read_training_data(source: Source, family_classes: Sequence[type[Family]]) -> TrainingData:
    source.reject_options("a table of numbers or categories", *RANKING_OPTIONS)
    source.reject_options("any model but mixed", "families")
    if not any(has_field(cls, "levels") for cls in family_classes):
        source.reject_options("numbers or counts", "levels")
    check_family_options(source, family_classes)
    table = open_table(source)
    extra_columns = find_extra_columns(table, source)
    columns = select_columns(table, source, extra_columns.values())
    levels = resolve_levels(table, columns, source.levels) if source.levels else {}
    is_categorical = all(cls.data_kind is DataKind.CATEGORICAL for cls in family_classes)
    text_columns = find_text_columns(table, source, columns, any_text=True) if is_categorical else []
    inputs = list(dict.fromkeys([*columns, *extra_columns.values()]))
    frame = read_columns(table, source, inputs, text_columns=text_columns, levels=levels, hint=_HINT)
    warn_empty_rows(table, frame[columns])
    candidates: list[Any] = []
    for family_class in family_classes:
        families = create_families(family_class, source, levels=levels, **extra_columns)
        if all(has_field(family_class, name) for name in extra_columns):
            candidates += families
        else:
            # Restrict the family to `columns`, or it would model another candidate's exposures or trials.
            candidates += [{tuple(columns): family} for family in families]
    return TrainingData(candidates, frame, read_weights(table, source))
