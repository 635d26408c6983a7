"""The values of --model: the tag of every registered family, and "mixed"."""

import re
from collections.abc import Collection, Sequence

import typer

from mixzoo.cli.options.families import get_family_flags, has_field
from mixzoo.cli.options.zero_inflated import create_zero_inflated_classes
from mixzoo.cli.source import CURVE_OPTIONS, RANKING_OPTIONS, REGRESSION_OPTIONS, SEQUENCE_OPTIONS, Source
from mixzoo.models.encoders.base import DataKind
from mixzoo.models.families.zero_inflated.family import ZeroInflated
from mixzoo.models.family import Family
from mixzoo.models.registry import get_families

MIXED = "mixed"
DEFAULT_TAGS = {DataKind.ORDINAL: "dso", DataKind.RANKING: "isr", DataKind.CURVES: "funhddc"}


def get_family_classes(data_kinds: Collection[DataKind] = DataKind) -> dict[str, type[Family]]:
    """The registered families of these `data_kinds` by tag, sorted by kind and then by tag."""
    families = sorted((get_families() | create_zero_inflated_classes()).items())
    families = [(tag, cls) for tag, cls in families if cls is not ZeroInflated]
    return {tag: cls for kind in data_kinds for tag, cls in families if cls.data_kind is kind}


def describe_models() -> dict[str, str]:
    """Model name -> its line in the help: the family's description, and the options that its fields accept."""
    descriptions = {MIXED: "a family for each column, inferred from its values"}
    for tag, family_class in get_family_classes().items():
        flags = get_family_flags(family_class)
        descriptions[tag] = family_class.description + (f" ({', '.join(flags)})" if flags else "")
    return descriptions


def match_model_name(name: str, choices: Collection[str], flag: str) -> str:
    """The one of `choices` that equals `name`, ignoring letter case, hyphens, underscores and spaces."""

    def normalize_name(text: str) -> str:
        return re.sub(r"[-_\s]", "", text.lower())

    if name in choices:
        return name
    for choice in choices:
        if normalize_name(choice) == normalize_name(name):
            return choice
    raise typer.BadParameter(f"{name!r} is not one of {', '.join(choices)}.", param_hint=flag)


def select_family_classes(names: Sequence[str], source: Source) -> list[type[Family]]:
    """The families that --model names or that the other options imply; an empty list for the mixed model.

    The `data_kind` of the first one selects the reader.
    """
    names = names or [_infer_model_name(source)]
    registered = {} if list(names) == [MIXED] else get_family_classes()
    tags = list(dict.fromkeys(match_model_name(name, [MIXED, *registered], "--model") for name in names))
    family_classes = [registered[tag] for tag in tags if tag != MIXED]
    data_kinds = {cls.data_kind for cls in family_classes}
    if DataKind.SEQUENCES not in data_kinds:
        source.reject_options("a model that is not for sequences", *SEQUENCE_OPTIONS)
    if data_kinds.isdisjoint({DataKind.CURVES, DataKind.SEQUENCES}):
        source.reject_options("a model that is not for curves", *CURVE_OPTIONS)
    if DataKind.REGRESSION not in data_kinds:
        source.reject_options("a --model other than regression", *REGRESSION_OPTIONS)
    if tags == [MIXED]:
        return []
    if MIXED not in tags:
        if len(data_kinds) == 1 or data_kinds == {DataKind.NUMERIC, DataKind.CATEGORICAL}:
            return family_classes
        # Ordinal answers can also be fitted as unordered categories, to test whether their order improves the fit.
        if all(has_field(cls, "levels") for cls in family_classes):
            return sorted(family_classes, key=lambda cls: cls.data_kind is not DataKind.ORDINAL)
    message = f"{', '.join(names)} read the file in different ways, so cannot be compared. Fit them separately."
    raise typer.BadParameter(message, param_hint="--model")


def _infer_model_name(source: Source) -> str:
    if any(getattr(source, name) for name in REGRESSION_OPTIONS):
        return "regression"
    if source.is_preflib or any(getattr(source, name) for name in RANKING_OPTIONS):
        return DEFAULT_TAGS[DataKind.RANKING]
    if any(getattr(source, name) for name in SEQUENCE_OPTIONS):
        return "markov-chain"
    if any(getattr(source, name) for name in CURVE_OPTIONS):
        return "funpca" if source.components or source.covariances else DEFAULT_TAGS[DataKind.CURVES]
    # A --levels list without column names makes every column ordinal.
    has_default_levels = any(not re.match(r"[^=]*[^=<>]=", value) for value in source.levels)
    return DEFAULT_TAGS[DataKind.ORDINAL] if has_default_levels and not source.families else MIXED
