"""Saves the read options in fit.nc, so that `predict` reads a new file as the training file was read."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import typer

from mixzoo.cli.options.syntax import join_list
from mixzoo.cli.readers.tables import find_columns, open_table, select_columns
from mixzoo.cli.source import SEQUENCE_OPTIONS, Source
from mixzoo.core.serialization import load_read_options, save_read_options

# `Source` field -> saved key. The keys are part of the file format: keep them when a field is renamed.
# The separator, encoding and sheet are specific to one file, so they are not saved.
COPIED_OPTION_KEYS = {
    "id_column": "id_column",
    "weights": "weight_column",
    "missing": "missing_codes",
    "ranks": "ranks",
    "orderings": "orderings",
    "omitted": "omitted",
    "ties": "ties",
    "clean_ballots": "clean_ballots",
    "time": "time_column",
    "wide": "wide",
    "state": "state_column",
    "timing": "timing",
    "step": "step",
    "end": "end",
}
OPTION_KEYS = COPIED_OPTION_KEYS | {
    "rankings": "ranking_blocks",
    "columns": "columns",
    "has_explicit_columns": "has_explicit_columns",
}
_LAYOUT_OPTIONS = ("ranks", "orderings", "time", "wide")


def save_source_options(source: Source, fit_path: Path) -> None:
    options: dict[str, Any] = {name: getattr(source, name) for name in COPIED_OPTION_KEYS}
    options |= {"rankings": [], "columns": [], "has_explicit_columns": bool(source.columns)}
    # A range such as a:c is expanded, since another file may have its columns in a different order.
    for value in source.rankings:
        name, _, columns = value.partition("=")
        options["rankings"].append(f"{name}={join_list(find_columns(source.table, columns.strip()))}")
    if not (source.is_preflib or source.rankings) and (source.orderings or (source.wide and source.columns)):
        options["columns"] = select_columns(open_table(source), source)
    save_read_options(fit_path, {OPTION_KEYS[name]: value for name, value in options.items()})


def apply_saved_options(source: Source, fit_path: Path) -> Source:
    """`source` with the fit's saved options as defaults. The saved and the given missing codes both apply."""
    values_by_key = load_read_options(fit_path)
    saved = {name: values_by_key[key] for name, key in OPTION_KEYS.items() if key in values_by_key}
    if not saved:
        return source
    if source.is_preflib:
        return source.with_options(omitted=source.omitted or saved["omitted"])
    source = source.with_options(missing=[*saved["missing"], *source.missing])
    defaults = _select_applicable_options(source, saved)
    if saved["missing"]:
        typer.echo(f"Reading {', '.join(saved['missing'])} as missing, as the fit did.", err=True)
    return source.with_options(**{name: value for name, value in defaults.items() if not getattr(source, name)})


def _select_applicable_options(source: Source, saved: Mapping[str, Any]) -> dict[str, Any]:
    """The `saved` options that suit the columns of the new file and the layout that the user gave for it."""
    has_column = source.table.has
    options = {name: saved[name] for name in ("id_column", "weights") if saved[name] and has_column(saved[name])}
    given_layout, saved_layout = _get_layout(vars(source)), _get_layout(saved)
    if given_layout in (None, saved_layout):
        options |= {name: saved[name] for name in (*_LAYOUT_OPTIONS, "omitted", "ties")}
        options |= {name: saved.get(name) for name in SEQUENCE_OPTIONS}
        if not (source.columns or source.rankings):
            options["rankings"] = saved["rankings"]
            keeps_columns = saved["has_explicit_columns"] or all(map(has_column, saved["columns"]))
            options["columns"] = saved["columns"] if keeps_columns else []
        if saved_layout == "time":
            options["id_column"] = saved["id_column"]
    elif given_layout == "orderings":
        options["omitted"] = saved["omitted"]
    if source.orderings or options.get("orderings"):
        options["clean_ballots"] = saved.get("clean_ballots", False)
    return options


def _get_layout(options: Mapping[str, Any]) -> str | None:
    return next((name for name in _LAYOUT_OPTIONS if options[name]), None)
