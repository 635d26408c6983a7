"""The option --join, which makes blocks of categorical columns dependent within a cluster."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import typer

import mixzoo as mz
from mixzoo.cli.options.syntax import split_list
from mixzoo.datasets import Table


def join_columns(family: Any, data: Any, blocks: Sequence[str], table: Table) -> dict[Hashable, mz.Categorical]:
    """`family` with a joint block for each of `blocks`, which are comma-separated lists of columns."""
    if not isinstance(family, mz.Categorical):
        raise typer.BadParameter("it needs --model categorical.", param_hint="--join")
    keys = [tuple(table.find(name) for name in split_list(block)) for block in blocks]
    families: dict[Hashable, mz.Categorical] = {key: replace(_restrict_levels(family, key), joint=True) for key in keys}
    if others := tuple(name for name in data.columns if not any(name in key for key in keys)):
        families[others] = _restrict_levels(family, others)
    return families


def _restrict_levels(family: mz.Categorical, columns: Sequence[Hashable]) -> mz.Categorical:
    """`family` with only the levels that --levels declares for `columns`."""
    declared: Any = family.levels or {}
    return replace(family, levels={name: declared[name] for name in columns if name in declared} or None)
