"""Reads a table with columns of several kinds, and assigns a family to each."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd
import typer

from mixzoo.cli.catalog import DEFAULT_TAGS, get_family_classes, match_model_name
from mixzoo.cli.options.families import check_family_options, create_families, find_extra_columns, has_field
from mixzoo.cli.options.levels import parse_level_options
from mixzoo.cli.readers.base import TrainingData
from mixzoo.cli.readers.columns import NON_NUMERIC_HINT, find_text_columns, read_columns
from mixzoo.cli.readers.tables import find_columns, open_table, read_weights, select_columns, warn_empty_rows
from mixzoo.cli.source import RANKING_OPTIONS, Source
from mixzoo.core.arrays import Array
from mixzoo.datasets import Table
from mixzoo.datasets.weights import classify_weights, read_row_weights
from mixzoo.inference.column_types.search import infer_table_readings
from mixzoo.models.encoders.base import DataKind
from mixzoo.models.family import Family

Blocks = dict[tuple[str, ...], type[Family]]  # the columns of a block -> its family

_COLUMN_KINDS = (DataKind.NUMERIC, DataKind.CATEGORICAL, DataKind.ORDINAL)
_HINT = f"If the column holds categories, declare that with --family COLUMN=categorical. {NON_NUMERIC_HINT}"


class MixedTable(NamedTuple):
    """The values of a mixed table, and what the options declare about its columns."""

    frame: pd.DataFrame
    weights: Array | None
    declared_blocks: Blocks
    undeclared_columns: list[str]  # their families are inferred
    levels: dict[str, list[Any]]
    extra_columns: dict[str, str]


def read_training_data(source: Source, cluster_counts: Sequence[int], is_bayesian: bool) -> TrainingData:
    """The table and its candidate models. The inferred families depend on `cluster_counts`."""
    table = read_mixed_table(source)
    readings = _infer_readings(source, table, cluster_counts, is_bayesian)
    candidates = _create_candidates(source, table, readings[0])
    _print_families(candidates[0])
    if source.covariances or is_bayesian:
        return TrainingData(candidates, table.frame, table.weights)
    candidates += [_create_candidates(source, table, reading)[0] for reading in readings[1:]]
    return TrainingData(candidates, table.frame, table.weights, candidates[0].keys() - readings[0].keys())


def read_mixed_table(source: Source) -> MixedTable:
    source.reject_options("a mixed table", *RANKING_OPTIONS, "submodels", "thresholds", "dimensions")
    table = open_table(source)
    extra_columns = find_extra_columns(table, source)
    columns = select_columns(table, source, extra_columns.values())
    blocks, levels = _parse_declarations(table, source, columns)
    class_by_column = _index_by_column(blocks)
    undeclared_columns = [name for name in columns if name not in class_by_column]
    level_columns = [name for name, cls in class_by_column.items() if cls.data_kind is not DataKind.NUMERIC]
    text_columns = find_text_columns(table, source, undeclared_columns)
    text_columns += find_text_columns(table, source, level_columns, any_text=True)
    inputs = list(dict.fromkeys([*columns, *extra_columns.values()]))
    frame = read_columns(table, source, inputs, text_columns=text_columns, levels=levels, hint=_HINT)
    warn_empty_rows(table, frame[columns])
    return MixedTable(frame, read_weights(table, source), blocks, undeclared_columns, levels, extra_columns)


def _infer_readings(
    source: Source, table: MixedTable, cluster_counts: Sequence[int], is_bayesian: bool
) -> list[dict[Hashable, Family]]:
    frame = table.frame
    weights = classify_weights(frame, read_row_weights(frame, table.weights, frame.index), source.sampling_weights)
    effective_weights = weights.normalize().compute_effective_weights()
    if not table.undeclared_columns:
        return [{}]
    return infer_table_readings(frame[table.undeclared_columns], effective_weights, cluster_counts, None, is_bayesian)


def _create_candidates(
    source: Source, table: MixedTable, inferred: Mapping[Hashable, Family]
) -> list[dict[Hashable, Family]]:
    """One mapping from blocks to families for each value of --covariance."""
    # --covariance is the only option that applies to an inferred family.
    covariance_classes = {
        key: type(family) for key, family in inferred.items() if has_field(type(family), "covariance")
    }
    check_family_options(source, {*table.declared_blocks.values(), *covariance_classes.values()})
    alternatives = {key: [family] for key, family in inferred.items()}
    if source.covariances:
        alternatives |= {key: create_families(cls, source) for key, cls in covariance_classes.items()}
    for columns, family_class in table.declared_blocks.items():
        levels = {name: table.levels[name] for name in columns if name in table.levels}
        key = columns if len(columns) > 1 else columns[0]
        alternatives[key] = create_families(family_class, source, levels=levels, **table.extra_columns)
    # All the blocks that have a covariance use the same value of it in one candidate.
    candidate_count = max(map(len, alternatives.values()))
    return [
        {key: families[index % len(families)] for key, families in alternatives.items()}
        for index in range(candidate_count)
    ]


def _parse_declarations(table: Table, source: Source, columns: list[str]) -> tuple[Blocks, dict[str, list[Any]]]:
    """The blocks that --family and --levels declare among `columns`, and the declared levels by column."""
    blocks = _parse_family_options(table, source.families)
    class_by_column = _index_by_column(blocks)
    declared_levels = parse_level_options(table, source.levels)
    levels = {name: values for name, values in declared_levels.items() if name is not None}
    if None in declared_levels:
        ordinal_columns = [name for name, cls in class_by_column.items() if cls.data_kind is DataKind.ORDINAL]
        if not ordinal_columns:
            raise typer.BadParameter("in a mixed table, name the columns, as in pain=0:10.", param_hint="--levels")
        levels = dict.fromkeys(ordinal_columns, declared_levels[None]) | levels
    for flag, declared_columns in (("--family", class_by_column), ("--levels", levels)):
        for name in declared_columns:
            if name not in columns:
                raise typer.BadParameter(f"{name!r} is not among the columns to cluster on.", param_hint=flag)
    for name in levels:
        if name in class_by_column and not has_field(class_by_column[name], "levels"):
            raise typer.BadParameter(f"the --family of {name!r} has no levels.", param_hint="--levels")
    # Columns with --levels and no --family form one ordinal block.
    if ordinal_block := tuple(name for name in levels if name not in class_by_column):
        blocks[ordinal_block] = get_family_classes()[DEFAULT_TAGS[DataKind.ORDINAL]]
    return blocks, levels


def _parse_family_options(table: Table, values: Sequence[str]) -> Blocks:
    blocks: Blocks = {}
    for value in values:
        columns_text, _, model_name = value.rpartition("=")
        if not columns_text:
            raise typer.BadParameter(f"{value!r} is not COLUMNS=NAME, such as visits=poisson.", param_hint="--family")
        choices = get_family_classes(_COLUMN_KINDS)
        family_class = choices[match_model_name(model_name, choices, "--family")]
        columns = tuple(dict.fromkeys(find_columns(table, columns_text)))
        declared_columns = _index_by_column(blocks)
        if repeated := [name for name in columns if name in declared_columns]:
            raise typer.BadParameter(f"it is given twice for {repeated[0]!r}.", param_hint="--family")
        blocks[columns] = family_class
    return blocks


def _index_by_column(blocks: Blocks) -> dict[str, type[Family]]:
    return {name: family_class for columns, family_class in blocks.items() for name in columns}


def _print_families(families: Mapping[Hashable, Family]) -> None:
    """Print the families before the fit starts, so that the user can interrupt a wrong choice."""
    typer.echo("Families (change one with --family COLUMNS=NAME):", err=True)
    for key, family in families.items():
        columns = key if isinstance(key, tuple) else (key,)
        typer.echo(f"  {type(family).__name__}: {', '.join(map(str, columns))}", err=True)
