"""The families that the automatic comparison tries in place of an inferred one."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from mixzoo.models.families.exponential.categorical import Categorical
from mixzoo.models.families.exponential.counts import Poisson
from mixzoo.models.families.exponential.negative_binomial import NegativeBinomial
from mixzoo.models.families.gaussian.gaussian import Gaussian
from mixzoo.models.families.gaussian.student.family import StudentT
from mixzoo.models.families.lognormal import LogNormal
from mixzoo.models.families.ordinal.cub import CUB
from mixzoo.models.families.ordinal.dso import DSO
from mixzoo.models.families.ordinal.latent import LatentGaussian
from mixzoo.models.families.ordinal.unimodal import UnimodalMultinomial
from mixzoo.models.families.ranking.isr import ISR
from mixzoo.models.families.ranking.luce import PlackettLuce
from mixzoo.models.families.ranking.mallows import Mallows
from mixzoo.models.families.ranking.paired import PairedComparison
from mixzoo.models.families.ranking.thurstone import Thurstone
from mixzoo.models.family import Family

# These do not depend on the columns' units. EVI and EVV, which also do not, are seldom the best.
COVARIANCE_TYPES = ("EEI", "VEI", "VVI", "EEE", "VEE", "VVV")


class Alternative(NamedTuple):
    convert: Callable[[Any], Family]  # from the inferred family
    noise: bool = False


def _replace_by(family: Family, noise: bool = False) -> Alternative:
    return Alternative(lambda _: family, noise)


def _with_covariance(covariance: str) -> Alternative:
    return Alternative(lambda family: replace(family, covariance=covariance))


def _on_same_levels(family_class: Any) -> Alternative:
    return Alternative(lambda family: family_class(family.levels))


def simplify_for_one_column(family: Family) -> Family:
    """With one column only the volume matters, so the covariance types reduce to E and V."""
    if isinstance(family, Gaussian | StudentT | LogNormal):
        return replace(family, covariance=family.covariance[0])
    return family


# By the classes of the inferred families that they replace.
ALTERNATIVES: dict[tuple[type[Family], ...], list[Alternative]] = {
    (LogNormal,): [_with_covariance(covariance) for covariance in COVARIANCE_TYPES],
    (Gaussian, LogNormal): [
        *(_replace_by(cls(covariance)) for cls in (Gaussian, StudentT) for covariance in COVARIANCE_TYPES),
        *(_replace_by(Gaussian(covariance), noise=True) for covariance in ("VVI", "EEE", "VVV")),
    ],
    (Poisson, NegativeBinomial): [Alternative(lambda family: family, noise=True)],
    (DSO,): [_on_same_levels(cls) for cls in (CUB, LatentGaussian, UnimodalMultinomial, Categorical)],
    (ISR,): [_replace_by(cls()) for cls in (Mallows, PlackettLuce, Thurstone, PairedComparison)],
}
