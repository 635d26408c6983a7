"""Reads curves from a long table, with a row per point, or a wide one, with a row per curve."""

import math
import re
import warnings
from collections.abc import Sequence
from typing import Any

import pandas as pd
import typer

from mixzoo.cli.options.families import check_family_options, create_families
from mixzoo.cli.readers.base import TrainingData
from mixzoo.cli.readers.tables import open_table, read_weights, reduce_to_curves, select_columns, warn_empty_rows
from mixzoo.cli.source import RANKING_OPTIONS, Source
from mixzoo.core.errors import DataError, DataWarning, prefix_data_errors
from mixzoo.core.formatting import format_values
from mixzoo.datasets import Curves, Table
from mixzoo.datasets.curves.times import as_times
from mixzoo.datasets.tables.spelling import detect_decimal_mark, is_ambiguous, is_number, normalize_word, parse_number
from mixzoo.models.blocks import IndependentBlocks
from mixzoo.models.family import Family

_CHANNEL_HINT = (
    "If it is a missing value, declare it with --missing. If the column is not a channel, leave it out of --columns."
)
_COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])")


def read_training_data(source: Source, family_classes: Sequence[type[Family]]) -> TrainingData:
    check_family_options(source, family_classes)
    families = [family for cls in family_classes for family in create_families(cls, source)]
    table = open_curve_table(source)
    curves = _read_wide_curves(table, source) if source.wide else _read_long_curves(table, source)
    weights = read_weights(table, source)
    if weights is not None and not source.wide:
        weights = reduce_to_curves(source, pd.DataFrame({"weight": weights}))["weight"].to_numpy()
    return TrainingData(families, curves, weights)


def read_new_data(source: Source, blocks: IndependentBlocks) -> Any:
    if len(blocks.models) > 1:
        raise DataError("The command line reads one set of curves, but the fit has several. Use mixzoo.load in Python.")
    channels = blocks.models[0].encoder.variables
    table = open_curve_table(source)
    if source.wide:
        curves = _read_wide_curves(table, source)
    else:
        columns = None if source.columns else [table.find(str(name)) for name in channels]
        curves = _read_long_curves(table, source, columns)
    if len(curves.channels) != len(channels):
        raise DataError(
            f"The fit has the channels {format_values(channels)}, but {table.path} gives {len(curves.channels)}."
            " Give a long file, with --time and a column for each channel."
        )
    # Columns are matched to the fit's channels by name where possible, and otherwise by position.
    by_name = {str(name).casefold(): name for name in channels}
    pairs = zip(curves.channels, channels, strict=True)
    names = [by_name.get(str(column).casefold(), channel) for column, channel in pairs]
    if len(set(names)) < len(names):
        raise DataError(f"Give --columns in the order of the fit's channels: {format_values(channels)}.")
    curves = Curves(curves, channels=names)
    return dict.fromkeys(blocks.block_names, curves) if blocks.block_names else curves


def open_curve_table(source: Source) -> Table:
    source.reject_options("curves", "levels", *RANKING_OPTIONS, "families")
    if source.wide == (source.time is not None):
        raise typer.BadParameter(
            "give exactly one: --time COLUMN, with --id, if a row is one point of a curve; or --wide if a row is a "
            "curve and the column names are its times.",
            param_hint="--time, --wide",
        )
    if source.wide:
        return open_table(source)
    if source.id_column is None:
        raise typer.BadParameter("with --time, name the column that identifies each row's curve.", param_hint="--id")
    return source.table


def _read_long_curves(table: Table, source: Source, channels: list[str] | None = None) -> Curves:
    id_column, time_column = table.find(source.id_column or ""), table.find(source.time or "")
    channels = channels or select_columns(table, source, (id_column, time_column))
    curve_ids, times, decimal = read_long_keys(table, source, channels)
    frame = table.numbers(channels, missing=source.missing, decimal=decimal, hint=_CHANNEL_HINT)
    frame[time_column], frame[id_column] = times, curve_ids
    with prefix_data_errors(f"{table.path} (rows are numbered by line)"):
        return Curves.from_long(frame, id=id_column, time=time_column, values=channels)


def read_long_keys(table: Table, source: Source, channels: list[str]) -> tuple[pd.Series, pd.Series, str | None]:
    """The --id and --time columns, and the decimal mark of the times and the numeric `channels`."""
    id_column, time_column = table.find(source.id_column or ""), table.find(source.time or "")
    _reject_misspelled_ids(table, id_column, time_column)
    # Missing codes do not apply to times, since -9 and 99 are valid ones.
    times = table.text([time_column])[time_column]
    decimal: str | None = source.decimal
    _warn_compact_dates(table, times.cat.categories)
    if _are_numeric_times(times.cat.categories):
        marks = (table.data[name].find_decimal_mark() for name in (*channels, time_column))
        decimal = decimal or next(filter(None, marks), None)
        hint = "Times are all numbers or all dates."
        times = table.numbers([time_column], decimal=decimal, hint=hint, allow_zero_padded=True)[time_column]
    curve_ids = table.get_cells(id_column)
    return curve_ids.astype(object).where(curve_ids != ""), times, decimal


def _read_wide_curves(table: Table, source: Source) -> Curves:
    columns = select_columns(table, source)
    times, is_dated = read_header_times(table, columns, source)
    frame = table.numbers(columns, missing=source.missing, decimal=source.decimal)
    warn_empty_rows(table, frame)
    with prefix_data_errors(table.path):
        return Curves(frame, times, dated=is_dated)


def read_header_times(table: Table, columns: list[str], source: Source) -> tuple[Any, bool]:
    """The times that the names of `columns` give, and whether they are dates."""
    _warn_compact_dates(table, columns)
    try:
        return as_times(_parse_header_times(table, columns, source) if _are_numeric_times(columns) else columns)
    except DataError as error:
        raise DataError(
            t"{table.path}: with --wide the column names are times, but {error.message} "
            t"Name a column of labels with --id, and leave others out of --columns."
        ) from None


def _parse_header_times(table: Table, names: list[str], source: Source) -> list[float]:
    text_names = [name for name in names if name not in table.numeric_names]
    decimal: str | None = source.decimal or next(filter(None, map(detect_decimal_mark, text_names)), None)
    if decimal is None and (ambiguous := list(filter(is_ambiguous, text_names))):
        raise DataError(f"{ambiguous[0]!r} could hold decimals or thousands. Specify the decimal mark with --decimal.")
    times = [parse_number(name, "." if name in table.numeric_names else decimal or ".") for name in names]
    if invalid_names := [name for name, time in zip(names, times, strict=True) if not math.isfinite(time)]:
        raise DataError(f"{format_values(invalid_names, 3)} is not a number.")
    return times


def _are_numeric_times(texts: Sequence[str]) -> bool:
    """Whether the majority of `texts` are numbers, so that an error names one of the minority."""
    return 2 * sum(map(is_number, texts)) > len(texts)


def _warn_compact_dates(table: Table, texts: Sequence[str]) -> None:
    if len(texts) and all(map(_COMPACT_DATE.fullmatch, texts)):
        message = f"{table.path}: times such as {texts[0]} are read as numbers. If they are dates, write 2024-03-31."
        warnings.warn(DataWarning(message, value=texts[0]), stacklevel=2)


def _reject_misspelled_ids(table: Table, id_column: str, time_column: str) -> None:
    """Reject two identifiers that are equal after normalization, unless a common time proves them distinct curves."""
    curve_ids, times = table.get_cells(id_column), table.get_cells(time_column)
    first_spellings: dict[str, str] = {}
    for curve_id in curve_ids.cat.categories:
        first_id = first_spellings.setdefault(normalize_word(curve_id), curve_id)
        if first_id != curve_id and set(times[curve_ids == curve_id]).isdisjoint(times[curve_ids == first_id]):
            line = int((curve_ids == curve_id).idxmax())
            raise DataError(
                f"{table.path}: line {line}, column {id_column!r}: {curve_id!r} may be a misspelling of {first_id!r}. "
                "Spell them identically if they are one curve; if not, rename one of them.",
                column=id_column,
                row=line,
                value=curve_id,
            )
