"""Reads a table for a family whose columns have different types, so that only some have levels."""

from collections.abc import Sequence

from mixzoo.cli.options.families import check_family_options, create_families
from mixzoo.cli.options.levels import parse_level_options, resolve_levels
from mixzoo.cli.readers.base import TrainingData
from mixzoo.cli.readers.columns import find_text_columns, read_columns
from mixzoo.cli.readers.tables import open_table, read_weights, select_columns, warn_empty_rows
from mixzoo.cli.source import RANKING_OPTIONS, Source
from mixzoo.models.family import Family


def read_training_data(source: Source, family_classes: Sequence[type[Family]]) -> TrainingData:
    source.reject_options("a latent trait model", *RANKING_OPTIONS, "families", "exposure", "trials")
    check_family_options(source, family_classes)
    table = open_table(source)
    columns, declared = select_columns(table, source), parse_level_options(table, source.levels)
    level_columns = columns if None in declared else [name for name in columns if name in declared]
    levels = resolve_levels(table, level_columns, source.levels)
    frame = read_columns(table, source, columns, text_columns=find_text_columns(table, source, columns), levels=levels)
    warn_empty_rows(table, frame)
    families = [family for cls in family_classes for family in create_families(cls, source, levels=levels)]
    return TrainingData(families, frame, read_weights(table, source))
