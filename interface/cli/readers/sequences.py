"""Reads state sequences from a long table, with a row per time, or a wide one, with a row per sequence."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd
import typer

from mixzoo.cli.options.families import check_family_options, create_families
from mixzoo.cli.readers.base import TrainingData
from mixzoo.cli.readers.curves import open_curve_table, read_header_times, read_long_keys
from mixzoo.cli.readers.tables import read_weights, reduce_to_curves, select_columns
from mixzoo.cli.source import Source
from mixzoo.core.errors import DataError, prefix_data_errors
from mixzoo.datasets import StateSequences, Table
from mixzoo.datasets.curves.times import from_times
from mixzoo.models.blocks import IndependentBlocks
from mixzoo.models.family import Family


def read_training_data(source: Source, family_classes: Sequence[type[Family]]) -> TrainingData:
    check_family_options(source, family_classes)
    families = [family for cls in family_classes for family in create_families(cls, source)]
    table = open_curve_table(source)
    sequences, weights = _read_sequences(table, source), read_weights(table, source)
    if weights is not None and not source.wide:
        weights = reduce_to_curves(source, pd.DataFrame({"weight": weights}))["weight"].to_numpy()
    return TrainingData(families, sequences, weights)


def read_new_data(source: Source, blocks: IndependentBlocks) -> Any:
    sequences = _read_sequences(open_curve_table(source), source)
    # A fit made in Python can have states that are not text.
    states_by_text = {str(state): state for state in blocks.models[0].encoder.states}  # type: ignore[attr-defined]
    return replace(sequences, states=tuple(states_by_text.get(str(state), state) for state in sequences.states))


def _read_sequences(table: Table, source: Source) -> StateSequences:
    source.reject_options("sequences", "bases")
    options: dict[str, Any] = {"timing": source.timing, "step": source.step}
    if source.wide:
        source.reject_options("a --wide file", "state", "end")
        columns = select_columns(table, source)
        times, frame = (
            from_times(*read_header_times(table, columns, source)),
            table.text(columns, missing=source.missing),
        )
        with prefix_data_errors(table.path):
            return StateSequences.from_wide(frame, times=times, **options)
    if source.state is None:
        raise typer.BadParameter("with --time, name the column of states.", param_hint="--state")
    source.reject_options("a file with --state", "columns")
    id_column, time_column, state_column = (table.find(n or "") for n in (source.id_column, source.time, source.state))
    if state_column in (id_column, time_column):
        raise DataError("--id, --time and --state need different columns.", column=state_column)
    frame = table.text([state_column], missing=source.missing)
    frame[id_column], frame[time_column], _ = read_long_keys(table, source, [])
    if (end := source.end) is not None and table.has(end) and (end := table.find(end)) not in frame.columns:
        frame[end] = read_long_keys(table, source.with_options(time=end), [])[1]
    with prefix_data_errors(f"{table.path} (rows are numbered by line)"):
        return StateSequences.from_long(frame, id=id_column, time=time_column, state=state_column, end=end, **options)
