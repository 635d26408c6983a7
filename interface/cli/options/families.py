"""Creates families from options. An option applies to every family that has a dataclass field of its name."""

import dataclasses
import re
from collections.abc import Callable, Collection
from typing import Any

import typer

import mixzoo as mz
from mixzoo.cli.messages import format_message, get_option_flag
from mixzoo.cli.options.latent_trait import parse_column_types
from mixzoo.cli.source import REGRESSION_OPTIONS, Source, get_flag
from mixzoo.datasets import Table
from mixzoo.models.families.gaussian.covariance_types import COVARIANCE_TYPES
from mixzoo.models.families.gaussian.subspace.submodels import SUBMODELS
from mixzoo.models.family import Family

# Field of a family -> the field of `Source` that holds its values.
_SOURCE_FIELDS = {
    "covariance": "covariances",
    "df": "df",
    "exposure": "exposure",
    "trials": "trials",
    "basis": "bases",
    "n_components": "components",
    "n_factors": "factors",
    "loadings": "loadings",
    "types": "types",
    "n_nodes": "nodes",
    "submodel": "submodels",
    "threshold": "thresholds",
    "dimension": "dimensions",
    "max_steps": "max_steps",
    "precision_trend": "precision_trend",
}


def has_field(family_class: type[Family], name: str) -> bool:
    return any(field.name == name for field in dataclasses.fields(family_class))


def get_family_flags(family_class: type[Family]) -> list[str]:
    """The options that set a field of `family_class`."""
    source_fields = _SOURCE_FIELDS | {name: name for name in ("levels", *REGRESSION_OPTIONS)} | {"group": "unit"}
    names = (field.name for field in dataclasses.fields(family_class))
    return [get_flag(source_fields[name]) for name in names if name in source_fields]


def check_family_options(source: Source, family_classes: Collection[type[Family]]) -> None:
    """Reject an option that none of `family_classes` has a field for, and require --trials if one has that field."""
    subject = " or ".join(sorted({cls.__name__ for cls in family_classes})) or "these columns"
    for family_field, source_field in _SOURCE_FIELDS.items():
        if not any(has_field(cls, family_field) for cls in family_classes):
            source.reject_options(subject, source_field)
    if source.trials is None and any(has_field(cls, "trials") for cls in family_classes):
        raise typer.BadParameter("a binomial requires it: give a number or a column.", param_hint="--trials")


def find_extra_columns(table: Table, source: Source) -> dict[str, str]:
    """Family field -> column, for the columns of exposures and trials. They are not clustered."""
    columns = {}
    if source.exposure is not None:
        columns["exposure"] = table.find(source.exposure)
    if source.trials is not None and not source.trials.strip().isdecimal():
        columns["trials"] = table.find(source.trials)
    return columns


def create_families(family_class: type[Family], source: Source, **fixed_fields: Any) -> list[Family]:
    """A family for every combination of the option values. `fixed_fields` holds its levels and extra columns."""
    all_values = _parse_field_values(source) | {name: [value] for name, value in fixed_fields.items() if value}
    grid = {name: values for name, values in all_values.items() if values and has_field(family_class, name)}
    try:
        return family_class.grid(**grid)
    except mz.MixzooError as error:
        raise typer.BadParameter(format_message(error), param_hint=", ".join(map(get_option_flag, grid))) from None


def _parse_field_values(source: Source) -> dict[str, list[Any]]:
    """Family field -> the distinct values of its option."""

    def parse_option(
        field: str, parse_value: Callable[[str], Any], all_choices: Collection[str] = ("all",)
    ) -> list[Any]:
        texts: list[str] = []
        for text in getattr(source, _SOURCE_FIELDS[field]):
            texts += all_choices if text.lower() == "all" else [text]
        try:
            return [parse_value(text) for text in dict.fromkeys(map(str.lower, texts))]
        except mz.MixzooError as error:
            raise typer.BadParameter(format_message(error), param_hint=get_flag(_SOURCE_FIELDS[field])) from None

    return {
        "covariance": parse_option("covariance", _parse_covariance, COVARIANCE_TYPES),
        "df": parse_option("df", _parse_df),
        "trials": [int(source.trials)] if source.trials and source.trials.strip().isdecimal() else [],
        "basis": parse_option("basis", _parse_basis),
        "n_components": parse_option("n_components", _parse_component_count),
        "n_factors": parse_option("n_factors", _parse_component_count),
        "loadings": parse_option("loadings", str, ("cluster", "shared")),
        "types": [parse_column_types(source)] if source.types else [],
        "n_nodes": [source.nodes] if source.nodes else [],
        "submodel": parse_option("submodel", _parse_submodel, SUBMODELS),
        "threshold": parse_option("threshold", _parse_threshold),
        "dimension": parse_option("dimension", _parse_dimension),
        "max_steps": parse_option("max_steps", _parse_step_limit),
        "precision_trend": parse_option("precision_trend", _parse_boolean, ("no", "yes")),
    }


def _parse_covariance(text: str) -> str:
    # mclust's three-letter names are uppercase; aliases such as diag are lowercase.
    return text.upper() if len(text) == 3 else text


def _parse_df(text: str) -> float | str | None:
    if re.fullmatch(r"\d+(\.\d+)?", text):
        return float(text)
    if text not in ("shared", "cluster"):
        raise mz.MixzooError(f"{text!r} is not shared, cluster or a number such as 4.")
    return None if text == "shared" else text


def _parse_basis(text: str) -> Any:
    if not (match := re.fullmatch(r"(b-?spline|fourier)\s*:\s*(\d{1,9})", text)):
        raise mz.MixzooError(f"{text!r} is not a basis and its size, such as bspline:20 or fourier:15.")
    basis_class = mz.FourierBasis if match[1] == "fourier" else mz.BSplineBasis
    return basis_class(int(match[2]))


def _parse_component_count(text: str) -> int:
    if not re.fullmatch(r"[1-9]\d{0,8}", text):
        raise mz.MixzooError(f"{text!r} is not a positive integer, such as 3.")
    return int(text)


def _parse_step_limit(text: str) -> int | None:
    return None if text == "none" else _parse_component_count(text)


def _parse_boolean(text: str) -> bool:
    if text not in ("yes", "no"):
        raise mz.MixzooError(f"{text!r} is not yes or no.")
    return text == "yes"


def _parse_submodel(text: str) -> str:
    for name in SUBMODELS:
        if name.lower() == text:
            return name
    raise mz.MixzooError(f"{text!r} is not one of {', '.join(SUBMODELS)} or all.")


def _parse_threshold(text: str) -> float:
    if not re.fullmatch(r"0?\.\d+|\d(\.\d+)?e-\d+", text):
        raise mz.MixzooError(f"{text!r} is not a number between 0 and 1, written with a point, such as 0.2.")
    return float(text)


def _parse_dimension(text: str) -> int | str:
    return int(text) if text.isdecimal() else text
