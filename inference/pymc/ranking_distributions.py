"""The ranking families as PyMC distributions, for users' models."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import pytensor.tensor as pt

from mixzoo.datasets.rankings.rankings import Rankings
from mixzoo.inference.pymc.component_distribution import ComponentDistribution
from mixzoo.models.families.ranking.isr.family import ISR
from mixzoo.models.families.ranking.luce import PlackettLuce
from mixzoo.models.families.ranking.mallows import Mallows
from mixzoo.models.families.ranking.paired import MAX_LOG_ODDS, PairedComparison
from mixzoo.models.families.ranking.thurstone import MAX_ITEMS, MAX_MEAN_DIFFERENCE, Thurstone
from mixzoo.models.family import Family

MAX_MEAN_RANGE = MAX_MEAN_DIFFERENCE * MAX_ITEMS  # of Thurstone's means


def _bind_items(family: Family) -> Callable[[int], Any]:
    """`ComponentDistribution.create_model` for `family`."""

    @cache
    def create_model(n_items: int) -> Any:
        return family.bind(
            Rankings(np.arange(1, n_items + 1, dtype=np.int16)[np.newaxis], tuple(range(n_items))), np.ones(1)
        )

    return create_model


def _define_centered(name: str, family: Family) -> ComponentDistribution:
    def to_params(center_rank: Any, precision: Any) -> dict[str, Any]:
        """A precision π below 1/2 is equivalent to 1 - π with the reversed center."""
        center, is_reversed = center_rank.astype("int64") - 1, precision < 0.5
        return {
            "center": pt.switch(is_reversed[:, np.newaxis], center.shape[1] - 1 - center, center),
            "precision": pt.switch(is_reversed, 1 - precision.astype("float64"), precision),
        }

    def is_valid(center_rank: Any, precision: Any) -> Any:
        is_ordering = pt.eq(pt.sort(center_rank), pt.arange(center_rank.shape[1]) + 1).all(axis=1)
        return is_ordering & (precision >= 0) & (precision <= 1)

    requirement = "a center_rank that holds each position from 1 once, and a precision from 0 to 1"
    return ComponentDistribution(
        name, "(m),()->(m)", _bind_items(family), to_params, is_valid, requirement, None, lambda center, _: center
    )


def _rank_descending(values: Any) -> Any:
    return pt.argsort(pt.argsort(-values, axis=-1), axis=-1) + 1


def _to_log_odds(preference: Any) -> dict[str, Any]:
    first, second = pt.triu_indices(preference.shape[1], 1)
    log_odds = pt.log(preference[:, first, second]) - pt.log(preference[:, second, first])
    return {"score": pt.clip(log_odds.astype("float64"), -MAX_LOG_ODDS, MAX_LOG_ODDS)}


def _is_preference(preference: Any) -> Any:
    is_diagonal = pt.eye(preference.shape[1], dtype="bool")
    return (is_diagonal | ((preference >= 0) & pt.isclose(preference + preference.mT, 1))).all(axis=(1, 2))


ISR_DISTRIBUTION = _define_centered("ISR", ISR(exact=True))
MALLOWS_DISTRIBUTION = _define_centered("Mallows", Mallows())
PLACKETT_LUCE_DISTRIBUTION = ComponentDistribution(
    "PlackettLuce",
    "(m)->(m)",
    _bind_items(PlackettLuce()),
    lambda worth: {"score": pt.special.log_softmax(pt.log(worth.astype("float64")), axis=1)},
    lambda worth: ((worth > 0) & (worth < np.inf)).all(axis=1),
    "a worth that is positive and finite",
    get_support_point=_rank_descending,
)
THURSTONE_DISTRIBUTION = ComponentDistribution(
    "Thurstone",
    "(m)->(m)",
    _bind_items(Thurstone()),
    lambda mean: {"score": mean - mean.astype("float64").mean(axis=1, keepdims=True)},
    lambda mean: pt.ptp(mean, axis=1) <= MAX_MEAN_RANGE,
    f"means that lie within {MAX_MEAN_RANGE:g} of each other",
    get_support_point=_rank_descending,
)
PAIRED_COMPARISON_DISTRIBUTION = ComponentDistribution(
    "PairedComparison",
    "(m,m)->(m)",
    _bind_items(PairedComparison()),
    _to_log_odds,
    _is_preference,
    "a preference whose entries [a, b] and [b, a] are probabilities that sum to 1",
)


class ISRDistribution:
    """A ranking with the `ISR` distribution: along the last axis, the position of each item, from 1.

    Parameters
    ----------
    center_rank
        The position of each item in the central ordering. It and `precision`, from 0 to 1, may be
        tensors, and broadcast over the leading axes.
    options
        Those of any PyMC distribution. ``observed`` may be `Rankings`; partial ones are marginalized.
    """

    def __new__(cls, name: str, center_rank: Any, precision: Any, **options: Any) -> Any:
        return ISR_DISTRIBUTION.create_variable(name, center_rank, precision, **options)

    @staticmethod
    def dist(center_rank: Any, precision: Any, **options: Any) -> Any:
        """The unnamed distribution, for ``pm.logp``, ``pm.draw`` and ``pm.Mixture``."""
        return ISR_DISTRIBUTION.create_dist(center_rank, precision, **options)


class MallowsDistribution:
    """A ranking with the `Mallows` distribution: along the last axis, the position of each item, from 1.

    Parameters
    ----------
    center_rank
        The position of each item in the central ordering. It and `precision`, from 0 to 1, may be
        tensors, and broadcast over the leading axes. The precision is 1 / (1 + exp(-θ)).
    options
        Those of any PyMC distribution. ``observed`` may be `Rankings`; partial ones are marginalized.
    """

    def __new__(cls, name: str, center_rank: Any, precision: Any, **options: Any) -> Any:
        return MALLOWS_DISTRIBUTION.create_variable(name, center_rank, precision, **options)

    @staticmethod
    def dist(center_rank: Any, precision: Any, **options: Any) -> Any:
        """The unnamed distribution, for ``pm.logp``, ``pm.draw`` and ``pm.Mixture``."""
        return MALLOWS_DISTRIBUTION.create_dist(center_rank, precision, **options)


class PlackettLuceDistribution:
    """A ranking with the `PlackettLuce` distribution: along the last axis, the position of each item, from 1.

    Parameters
    ----------
    worth
        Of each item, on the last axis: positive, on any scale. It may be a tensor, and broadcasts.
    options
        Those of any PyMC distribution. ``observed`` may be `Rankings`; partial ones are marginalized.
    """

    def __new__(cls, name: str, worth: Any, **options: Any) -> Any:
        return PLACKETT_LUCE_DISTRIBUTION.create_variable(name, worth, **options)

    @staticmethod
    def dist(worth: Any, **options: Any) -> Any:
        """The unnamed distribution, for ``pm.logp``, ``pm.draw`` and ``pm.Mixture``."""
        return PLACKETT_LUCE_DISTRIBUTION.create_dist(worth, **options)


class ThurstoneDistribution:
    """A ranking with the `Thurstone` distribution: along the last axis, the position of each item, from 1.

    Parameters
    ----------
    mean
        Of each item's utility, on the last axis. It may be a tensor, and broadcasts.
    options
        Those of any PyMC distribution. ``observed`` may be `Rankings`; partial ones are marginalized.
    """

    def __new__(cls, name: str, mean: Any, **options: Any) -> Any:
        return THURSTONE_DISTRIBUTION.create_variable(name, mean, **options)

    @staticmethod
    def dist(mean: Any, **options: Any) -> Any:
        """The unnamed distribution, for ``pm.logp``, ``pm.draw`` and ``pm.Mixture``."""
        return THURSTONE_DISTRIBUTION.create_dist(mean, **options)


class PairedComparisonDistribution:
    """A ranking with the `PairedComparison` distribution: along the last axis, the position of each item, from 1.

    Parameters
    ----------
    preference
        On the last two axes, the probability that item a is preferred to item b. The diagonal is ignored.
    options
        Those of any PyMC distribution. ``observed`` may be `Rankings`; partial ones are marginalized.
    """

    def __new__(cls, name: str, preference: Any, **options: Any) -> Any:
        return PAIRED_COMPARISON_DISTRIBUTION.create_variable(name, preference, **options)

    @staticmethod
    def dist(preference: Any, **options: Any) -> Any:
        """The unnamed distribution, for ``pm.logp``, ``pm.draw`` and ``pm.Mixture``."""
        return PAIRED_COMPARISON_DISTRIBUTION.create_dist(preference, **options)
