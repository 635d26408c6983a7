"""The division of a mixture's blocks into those that are invariant and those whose parameters differ by group."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

from mixzoo.core.arrays import Array
from mixzoo.core.errors import MixzooError
from mixzoo.core.formatting import format_values
from mixzoo.core.messages import Argument
from mixzoo.models.blocks import IndependentBlocks
from mixzoo.models.families.exponential.categorical import Categorical
from mixzoo.models.families.exponential.family import ExponentialFamily
from mixzoo.models.families.exponential.negative_binomial import NegativeBinomial
from mixzoo.models.families.gaussian.covariance_types import ALIASES
from mixzoo.models.families.gaussian.gaussian import Gaussian
from mixzoo.models.families.lognormal import LogNormal
from mixzoo.models.families.ordinal.cub import CUB
from mixzoo.models.families.ordinal.family import OrdinalFamily
from mixzoo.models.families.zero_inflated.family import ZeroInflated
from mixzoo.models.family import Family
from mixzoo.models.groups.arguments import Invariance
from mixzoo.models.mixture import Mixture

SEPARABLE_COVARIANCE_TYPES = ("VVI", "EEI")  # the diagonal types in which no parameter spans several columns


def bind_with_invariance(
    mixture: Mixture, data: Any, weights: Array, invariant: Invariance
) -> tuple[IndependentBlocks, list[bool]]:
    """The blocks of `mixture`, split where `invariant` names part of one, and whether each is invariant."""
    blocks = mixture.bind(data, weights)
    if isinstance(invariant, bool):
        return blocks, [invariant] * len(blocks.models)
    keys = blocks.block_names or [None]
    if unknown_names := [name for name in invariant if name not in (*blocks.columns, *(blocks.block_names or ()))]:
        raise MixzooError(
            t"{Argument('invariant')} names {format_values(unknown_names)}, but the model's columns are"
            t" {format_values(blocks.columns)}.",
            value=unknown_names[0],
        )
    families: dict[Hashable, Any] = {}
    is_invariant = []
    for key, model in zip(keys, blocks.models, strict=True):
        family: Any = mixture.family[key] if isinstance(mixture.family, Mapping) else mixture.family
        named = tuple(name for name in model.encoder.variables if name in invariant or key in invariant)
        others = tuple(name for name in model.encoder.variables if name not in named)
        if not (named and others):
            families[key] = family
            is_invariant.append(bool(named))
            continue
        for columns in (named, others):
            if (restricted := restrict_family(family, model, columns)) is None:
                raise MixzooError(
                    t"{Argument('invariant')} names {format_values(named)} but not {format_values(others)}."
                    t" Under {family.name} these are dependent within a cluster or share parameters, so name all or"
                    t" none of them, or use a family with independent columns.",
                    parameter="invariant",
                )
            families[columns if len(columns) > 1 else columns[0]] = restricted
        is_invariant += [True, False]
    if len(is_invariant) > len(keys):
        blocks = replace(mixture, family=families).bind(data, weights)
    return blocks, is_invariant


def restrict_family(family: Family, model: Any, columns: tuple[Hashable, ...]) -> Family | None:
    """The family of `columns` alone, or None if the likelihood of `model`, which `family` bound, does not factorize."""
    match family:
        case Categorical(joint=True):
            return None
        case Categorical(levels=None) | ExponentialFamily() | NegativeBinomial():
            return family
        case CUB(shelter=Mapping() as shelters) if shelters.keys() - columns:
            subset = {name: level for name, level in shelters.items() if name in columns}
            return restrict_family(replace(family, shelter=subset), model, columns)
        case Categorical() | OrdinalFamily():
            levels = dict(zip(model.columns, model.levels, strict=True))
            return replace(family, levels={name: list(levels[name]) for name in columns})
        case ZeroInflated():
            restricted = restrict_family(family.family, None, columns)
            return restricted and replace(family, family=restricted)
        case Gaussian() | LogNormal() if (
            ALIASES.get(family.covariance, family.covariance) in SEPARABLE_COVARIANCE_TYPES
        ):
            if isinstance(family, Gaussian) or family.log_columns is None:
                return family
            log_columns = [name for name in family.log_columns if name in columns]
            return (
                replace(family, log_columns=log_columns) if log_columns else Gaussian(family.covariance, family.ridge)
            )
    return None
