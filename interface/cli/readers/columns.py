"""Reads the columns of a table as numbers or as categories."""

import re
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mixzoo.cli.readers.tables import open_table
from mixzoo.cli.source import RANKING_OPTIONS, Source
from mixzoo.datasets import Table
from mixzoo.datasets.tables.spelling import get_match_key, is_number
from mixzoo.models.blocks import IndependentBlocks

NON_NUMERIC_HINT = (
    "If it is a missing value, declare it with --missing. "
    "If the column should not be clustered, name it with --id or leave it out of --columns."
)
_UNIT_SYMBOLS = "%$€£¥ \N{NO-BREAK SPACE}"
_NUMBER_WITH_SUFFIX = re.compile(r"[+-]?\d[\d.,]*\s*(\D*)")


def read_columns(
    table: Table,
    source: Source,
    columns: Sequence[str],
    *,
    text_columns: Collection[str] = (),
    levels: Mapping[str, Sequence[Any]] | None = None,
    hint: str = NON_NUMERIC_HINT,
) -> pd.DataFrame:
    """Read `text_columns` and the columns with text `levels` as categories, and the other `columns` as numbers.

    `hint` ends the error for a cell that is not a number.
    """
    levels = levels or {}
    declared_text = [name for name in columns if name in levels and not _are_numeric_levels(levels[name])]
    undeclared_text = [name for name in columns if name in text_columns and name not in levels]
    numeric = [name for name in columns if name not in declared_text and name not in undeclared_text]
    # A zero-padded code matches a numeric level, but is never a quantity.
    table.reject_zero_padded([name for name in numeric if name not in levels], source.missing)
    numbers = table.numbers(numeric, missing=source.missing, decimal=source.decimal, hint=hint, allow_zero_padded=True)
    texts = table.text(declared_text + undeclared_text, missing=source.missing, keep=levels)
    arrays = {name: column.array for frame in (numbers, texts) for name, column in frame.items()}
    for name in undeclared_text:
        if not table.data[table.find(name)].is_categorical:
            arrays[name] = _merge_spellings(texts[name])
    return pd.DataFrame({name: arrays[name] for name in columns}, index=table.index, copy=False)


def read_new_data(source: Source, blocks: IndependentBlocks) -> pd.DataFrame:
    """The input columns of the fitted `blocks`, each read with the levels of its encoder."""
    source.reject_options("a fit to a table, which stores its columns", "columns", *RANKING_OPTIONS)
    encoders = [model.encoder for model in blocks.models]
    inputs = list(dict.fromkeys(name for encoder in encoders for name in encoder.inputs))
    levels_by_column = {
        str(name): levels
        for encoder in encoders
        for index, name in enumerate(encoder.variables)
        if (levels := encoder.get_levels(index)) is not None
    }
    frame = read_columns(open_table(source), source, [str(name) for name in inputs], levels=levels_by_column)
    # A fit made in Python may have column names that are not strings.
    return frame.set_axis(inputs, axis="columns")


def _are_numeric_levels(levels: Sequence[Any]) -> bool:
    # KFC stores no levels for a text column whose values are all distinct.
    return len(levels) > 0 and not any(isinstance(level, str | bool) for level in levels)


def find_text_columns(table: Table, source: Source, columns: Sequence[str], *, any_text: bool = False) -> list[str]:
    """The `columns` of value labels, zero-padded codes or mostly text; with `any_text`, one text cell is enough."""
    return [name for name in columns if _is_text_column(table, name, source.missing, any_text)]


def _is_text_column(table: Table, name: str, missing: Collection[str], any_text: bool) -> bool:
    column = table.data[table.find(name)]
    is_observed = ~column.find_missing(missing)
    if column.is_categorical or (column.is_zero_padded & is_observed).any():
        return bool(is_observed.any())
    if not (np.isnan(column.simple_values) & is_observed).any():
        return False
    counts = table.text([name], missing=missing)[name].value_counts()
    if any_text:
        return not all(map(is_number, counts.index))
    # 12% and $5 count as numbers, so that they raise an error that names the cell instead of becoming categories.
    is_text = np.array([not is_number(text.strip(_UNIT_SYMBOLS)) for text in counts.index], bool)
    # Counting distinct values as well as cells keeps measurements with a frequent "unknown" numeric.
    is_mainly_text = 2 * counts[is_text].sum() > counts.sum() and 2 * is_text.sum() >= len(is_text)
    return bool(is_mainly_text and not _has_common_unit(counts.index))


def _has_common_unit(texts: Collection[str]) -> bool:
    """Whether `texts` are numbers with one suffix, like 39.1 mm and 40 mm but unlike 1st and 2nd."""
    suffixes = {match and match[1] for match in map(_NUMBER_WITH_SUFFIX.fullmatch, texts)}
    return len(texts) > 2 and None not in suffixes and len(suffixes - {""}) == 1


def find_canonical_spellings(counts: Mapping[str, int]) -> dict[Hashable, str]:
    """Normalized key -> its most frequent spelling in `counts`. Ties go to the first in alphabetical order."""
    by_preference = sorted(counts, key=lambda text: (-counts[text], text))
    return {get_match_key(text): text for text in reversed(by_preference)}


def _merge_spellings(column: pd.Series) -> pd.Categorical:
    """Replace each category by its canonical spelling."""
    spellings = find_canonical_spellings(column.value_counts().to_dict())
    categories = pd.Index(sorted(spellings.values()))
    codes = categories.get_indexer([spellings[get_match_key(text)] for text in column.cat.categories])
    return pd.Categorical.from_codes(np.append(codes, -1)[column.cat.codes], categories)
