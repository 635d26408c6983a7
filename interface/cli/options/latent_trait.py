"""Parses the options of --model latent-trait."""

import typer

from mixzoo.cli.readers.tables import find_columns
from mixzoo.cli.source import Source
from mixzoo.models.families.latent_trait.columns import COLUMN_TYPES


def parse_column_types(source: Source) -> str | dict[str, str]:
    """The `types` of a `LatentTrait`, from one value TYPE or from values COLUMNS=TYPE."""
    types: dict[str, str] = {}
    for value in source.types:
        columns_text, _, kind = value.rpartition("=")
        if (kind := kind.strip().lower()) not in COLUMN_TYPES:
            raise typer.BadParameter(f"{kind!r} is not one of {', '.join(COLUMN_TYPES)}.", param_hint="--types")
        if not columns_text:
            if len(source.types) > 1:
                raise typer.BadParameter(f"name the columns of {value!r}, as in COLUMNS={kind}.", param_hint="--types")
            return kind
        for name in find_columns(source.table, columns_text):
            if types.setdefault(name, kind) != kind:
                raise typer.BadParameter(f"it is given twice for {name!r}.", param_hint="--types")
    return types
