"""Reads rankings from a PrefLib file, or from a table with --ranks or --orderings."""

import warnings
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import typer

from mixzoo.cli.options.families import check_family_options, create_families
from mixzoo.cli.options.syntax import expand_ranges
from mixzoo.cli.readers.base import TrainingData
from mixzoo.cli.readers.columns import find_canonical_spellings
from mixzoo.cli.readers.tables import open_table, read_weights, select_columns, warn_empty_rows
from mixzoo.cli.source import AUXILIARY_OPTIONS, Source
from mixzoo.core.errors import DataError, DataWarning, prefix_data_errors
from mixzoo.core.formatting import format_values
from mixzoo.datasets import Rankings, Table, read_preflib
from mixzoo.datasets.rankings.ballots import SKIP_MARKS
from mixzoo.datasets.rankings.codes import Items, validate_item_count
from mixzoo.datasets.rankings.orderings import check_ballot_marks
from mixzoo.datasets.tables.levels import match_levels
from mixzoo.datasets.tables.spelling import get_match_key, normalize_text
from mixzoo.models.blocks import IndependentBlocks
from mixzoo.models.family import Family

RankingKey = Hashable  # the name given by --ranking, or None if a row holds one ranking
RankingColumns = dict[RankingKey, dict[str, str]]  # ranking -> column -> the item that it holds under --ranks

_COLUMN_HINT = "If the column is not part of the ranking, name it with --id or --weights, or leave it out of --columns."
_RANK_HINT = f"If cells name items, use --orderings; if it is a missing rank, declare it with --missing. {_COLUMN_HINT}"
_MIN_ROWS_FOR_RARE_ITEM_WARNING = 10


def read_training_data(source: Source, family_classes: Sequence[type[Family]]) -> TrainingData:
    source.reject_options("rankings", "levels", "families")
    check_family_options(source, family_classes)
    families = [family for cls in family_classes for family in create_families(cls, source)]
    if source.is_preflib:
        return TrainingData(families, _read_preflib(source), None)
    table = _open_ranking_table(source)
    columns = _select_ranking_columns(table, source)
    rankings = _read_rankings(table, source, columns, _parse_item_options(source, columns))
    return TrainingData(families, rankings, read_weights(table, source))


def read_new_data(source: Source, blocks: IndependentBlocks) -> Any:
    items = {
        key: model.encoder.variables for key, model in zip(blocks.block_names or [None], blocks.models, strict=True)
    }
    if source.is_preflib:
        if len(items) > 1:
            raise DataError(
                f"The fit has the rankings {format_values(items)}, but a PrefLib file holds one. Give a table."
            )
        return _unwrap_single_ranking(dict.fromkeys(items, _read_preflib(source)))
    table = _open_ranking_table(source)
    if source.ranks and len(items) == 1 and not (source.columns or source.rankings):
        # Select the items' columns by name, so that the file may have others.
        (fitted_items,) = items.values()
        column_names = pd.Series(list(table.data))
        is_item = match_levels(column_names, fitted_items) >= 0
        if is_item.sum() == len(fitted_items):
            source = source.with_options(columns=list(column_names[is_item]))
    columns = _select_ranking_columns(table, source)
    if len(columns) == len(items) == 1:
        return _read_rankings(table, source, dict(zip(items, columns.values(), strict=True)), items)
    if set(columns) != set(map(str, items)):
        expected = "one ranking a row" if len(items) == 1 else f"the rankings {format_values(items, 20)}"
        raise DataError(f"The fit has {expected}. Give one --ranking NAME=COLUMNS for each ranking.")
    return _read_rankings(table, source, {key: columns[str(key)] for key in items}, items)


def _read_preflib(source: Source) -> Rankings:
    source.reject_options(
        "a PrefLib file", "id_column", "columns", "missing", "weights", "clean_ballots", *AUXILIARY_OPTIONS
    )
    source.reject_options("a PrefLib file", "sheet", "separator", "decimal", "header_line", "header_rows", "no_header")
    source.reject_options("a PrefLib file, which holds orderings of named items", "ranks", "rankings", "items", "ties")
    return read_preflib(source.path, source.omitted, encoding=source.encoding)


def _open_ranking_table(source: Source) -> Table:
    if source.ranks == source.orderings:
        raise typer.BadParameter(
            "give exactly one: --ranks if each column is an item and its cells are positions, or --orderings if "
            "the cells name items, best first. (A PrefLib file needs neither, but must end in .soc, .soi, .toc "
            "or .toi.)",
            param_hint="--ranks, --orderings",
        )
    if source.ranks:
        subject = "--ranks, where an empty cell takes one of the unused positions"
        source.reject_options(subject, "omitted", "items", "clean_ballots")
    else:
        source.reject_options("--orderings", "ties")
    return open_table(source)


def _select_ranking_columns(table: Table, source: Source) -> RankingColumns:
    if not source.rankings:
        return {None: {column: column for column in select_columns(table, source)}}
    source.reject_options("a command with --ranking, which names the columns itself", "columns")
    result: RankingColumns = {}
    for value in source.rankings:
        name, _, columns_text = (part.strip() for part in value.partition("="))
        if not (name and columns_text) or name in result:
            message = f"{value!r} is not NAME=COLUMNS with a unique name, such as taste=t1:t5."
            raise typer.BadParameter(message, param_hint="--ranking")
        columns = select_columns(table, source.with_options(columns=[columns_text]))
        for column in columns:
            if any(column in other_columns for other_columns in result.values()):
                raise typer.BadParameter(f"{column!r} is in two rankings.", param_hint="--ranking")
        result[name] = dict(zip(columns, _remove_ranking_name(columns, name), strict=True))
    return result


def _remove_ranking_name(columns: list[str], name: str) -> list[str]:
    """Remove `name` if it is a prefix or suffix of all `columns`: 2007.France and France_2007 give France."""
    for separator in "._- ":
        without_prefix = [column.removeprefix(name + separator) for column in columns]
        without_suffix = [column.removesuffix(separator + name) for column in columns]
        for items in (without_prefix, without_suffix):
            if all(item and item != column for item, column in zip(items, columns, strict=True)):
                return items
    return columns


def _parse_item_options(source: Source, columns: RankingColumns) -> dict[RankingKey, Items | None]:
    """The items that --items declares for each ranking, or None."""
    items: dict[RankingKey, Items] = {}
    for value in source.items:
        name, equals, list_text = value.partition("=")
        key, list_text = (name, list_text) if equals and name in columns else (None, value)
        if key in items:
            raise typer.BadParameter("it is given twice. Write one list, such as a,b,c.", param_hint="--items")
        items[key] = tuple(expand_ranges(list_text, "--items"))
    return {key: items.get(key, items.get(None)) for key in columns}


def _read_rankings(
    table: Table, source: Source, columns: RankingColumns, items: Mapping[RankingKey, Items | None]
) -> Any:
    cells = {key: _read_cells(table, source, list(columns[key]), items[key]) for key in columns}
    row_note = "" if source.id_column else " (rows are numbered by line)"
    rankings = {}
    for key, frame in cells.items():
        ranking_note = "" if key is None else f", ranking {key!r}"
        with prefix_data_errors(f"{table.path}{ranking_note}{row_note}"):
            if source.ranks:
                names = _match_items(list(columns[key].values()), items[key])
                rankings[key] = Rankings.from_ranks(frame.set_axis(names, axis="columns"), ties=source.ties)
            else:
                rankings[key] = _convert_orderings(frame, source, items[key])
    warn_empty_rows(table, pd.concat([frame.reset_index(drop=True) for frame in cells.values()], axis=1))
    return _unwrap_single_ranking(rankings)


def _convert_orderings(frame: pd.DataFrame, source: Source, declared_items: Items | None) -> Rankings:
    items = declared_items or _infer_items(frame)
    orderings = _normalize_spellings(frame, items)
    if source.clean_ballots and not declared_items:
        check_ballot_marks(orderings)
    return Rankings.from_orderings(orderings, items, source.omitted, clean_ballots=source.clean_ballots)


def _unwrap_single_ranking(rankings: dict[RankingKey, Rankings]) -> Rankings | dict[RankingKey, Rankings]:
    return rankings.get(None, rankings)


def _read_cells(table: Table, source: Source, columns: list[str], items: Items | None) -> pd.DataFrame:
    if source.orderings:
        skip_marks = set(SKIP_MARKS) - set(map(normalize_text, items or ())) if source.clean_ballots else ()
        return table.text(columns, missing=[*source.missing, *skip_marks], keep=dict.fromkeys(columns, items or ()))
    return table.numbers(
        columns, missing=source.missing, decimal=source.decimal, hint=_RANK_HINT, allow_zero_padded=True
    )


def _match_items(names: list[str], items: Items | None) -> list[Hashable]:
    """The fitted item for each of `names`. An item may differ in letter case, or not be a string."""
    if items is None:
        return list(names)
    codes = match_levels(pd.Series(names), items)
    if sorted(codes) != list(range(len(items))):
        raise DataError(
            f"The columns are {format_values(names, 12)}, but the fit's items are {format_values(items, 12)}. "
            "Choose a column for each item with --columns or --ranking."
        )
    return [items[code] for code in codes]


def _infer_items(frame: pd.DataFrame) -> Items:
    """The items that occur in the orderings of `frame`, in their canonical spellings."""
    keys_by_column = {name: set(map(get_match_key, column.cat.categories)) for name, column in frame.items()}
    column_counts = Counter(key for keys in keys_by_column.values() for key in keys)
    exclusive_columns = {
        name: keys for name, keys in keys_by_column.items() if all(column_counts[key] == 1 for key in keys)
    }
    for name, keys in exclusive_columns.items():
        if len(frame) > 2 and len(keys_by_column) > 1 and len(keys) > 1:
            raise DataError(
                f"Column {name!r} holds {format_values(frame[name].cat.categories, 4)}, which no other column does. "
                f"{_COLUMN_HINT} If they are items, list all the items with --items.",
                column=name,
            )
    validate_item_count(len(column_counts))
    spelling_counts: Counter[str] = Counter()
    for _, column in frame.items():
        spelling_counts.update(column.value_counts().to_dict())
    spellings = find_canonical_spellings(spelling_counts)
    item_counts: Counter[Hashable] = Counter()
    for text, count in spelling_counts.items():
        item_counts[get_match_key(text)] += count
    constant_keys = {key for keys in exclusive_columns.values() if len(keys) == 1 for key in keys}
    suspect_items = [spellings[key] for key, count in item_counts.items() if count == 1 or key in constant_keys]
    if suspect_items and len(frame) >= _MIN_ROWS_FOR_RARE_ITEM_WARNING:
        message = (
            f"{format_values(suspect_items)} counted among the items, but may be a typo or a note: each occurs once, "
            "or is the only value of its column. Correct the file or --columns, or confirm the items with --items."
        )
        warnings.warn(DataWarning(message, value=suspect_items[0]), stacklevel=2)
    return tuple(spellings[key] for key in sorted(spellings, key=lambda key: (isinstance(key, str), key)))


def _normalize_spellings(frame: pd.DataFrame, items: Items) -> pd.DataFrame:
    """Replace each cell by the item that it matches. An unmatched cell is kept, so that the error can name it."""
    item_by_code = np.fromiter([*items, None, None], object)  # the codes -2 (unmatched) and -1 (missing) give None
    columns = {}
    for name, column in frame.items():
        codes = match_levels(column, items)
        columns[name] = np.where(codes == -2, column.to_numpy(object), item_by_code[codes])
    return pd.DataFrame(columns, frame.index, dtype=object)
