"""Parses the values of --levels, each of the form LIST or COLUMNS=LIST."""

import math
from collections.abc import Sequence
from typing import Any

import typer

from mixzoo.cli.options.syntax import expand_ranges, split_list
from mixzoo.cli.readers.tables import find_columns
from mixzoo.core.errors import DataError
from mixzoo.datasets import Table
from mixzoo.datasets.tables.spelling import parse_number


def parse_level_options(table: Table, values: Sequence[str]) -> dict[str | None, list[Any]]:
    """Column -> levels. The key None holds the default levels, from a list without column names."""
    levels: dict[str | None, list[Any]] = {}
    for value in values:
        columns, list_text = _split_value(table, value)
        keys: Sequence[str | None] = [*columns] if columns else [None]
        for key in keys:
            if key in levels:
                subject = "all columns" if key is None else repr(key)
                message = f"it is given twice for {subject}. Write one list, such as low,mid,high."
                raise typer.BadParameter(message, param_hint="--levels")
            levels[key] = _parse_level_list(list_text)
    return levels


def resolve_levels(table: Table, columns: list[str], values: Sequence[str]) -> dict[str, list[Any]]:
    """The levels of each of `columns`: those given for it, or else the default levels."""
    levels = parse_level_options(table, values)
    undeclared = [name for name in columns if name not in levels]
    if undeclared and None not in levels:
        raise DataError(
            f"No levels are given for {', '.join(map(repr, undeclared))}. Add a --levels without a column name "
            "for all remaining columns, or leave them out of --columns.",
            parameter="levels",
            column=undeclared[0],
        )
    return {name: levels[name if name in levels else None] for name in columns}


def _split_value(table: Table, value: str) -> tuple[list[str], str]:
    """The columns and the list in COLUMNS=LIST. A bare LIST has no columns."""
    columns_text, equals, list_text = value.partition("=")
    if not equals or not columns_text:
        return [], value
    try:
        return find_columns(table, columns_text), list_text
    except DataError:
        # Levels may contain an equals sign, as in <=5,6-9,>=10 or 1=poor,2=good.
        items = split_list(value)
        if columns_text.endswith(("<", ">")) or (len(items) > 1 and all("=" in item for item in items)):
            return [], value
        raise


def _parse_level_list(text: str) -> list[Any]:
    items = expand_ranges(text, "--levels")
    if len(items) < 2:
        message = f"{text!r} is not a list of two levels or more, such as low,mid,high or 1:5."
        raise typer.BadParameter(message, param_hint="--levels")
    numbers = [parse_number(item) for item in items]
    if not all(map(math.isfinite, numbers)):
        return list(items)
    return [int(number) for number in numbers] if all(map(float.is_integer, numbers)) else list(numbers)
