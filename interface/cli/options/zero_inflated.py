"""The model names zero-inflated-poisson, zero-inflated-lognormal and so on."""

from functools import cache
from typing import Any

from mixzoo.models.families.gaussian.gaussian import Gaussian
from mixzoo.models.families.zero_inflated.family import CONTINUOUS_FAMILIES, COUNT_FAMILIES, ZeroInflated
from mixzoo.models.family import Family


@cache
def create_zero_inflated_classes() -> dict[str, type[Family]]:
    """A class by model name for each family that `ZeroInflated` takes."""
    return {f"{ZeroInflated.tag}-{cls.tag}": _create_adapter(cls) for cls in COUNT_FAMILIES + CONTINUOUS_FAMILIES}


def _create_adapter(inner_class: Any) -> type[Family]:
    """A class with the fields of `inner_class`, and so its options, whose `grid` returns `ZeroInflated` families."""
    defaults = {"covariance": ["VVI"]} if inner_class is Gaussian else {}

    class Adapter(inner_class):
        description = f"{inner_class.description}, with excess zeros"

        @classmethod
        def grid(cls, **options: Any) -> list[Family]:
            return [ZeroInflated(family) for family in inner_class.grid(**defaults | options)]

    Adapter.__name__ = f"ZeroInflated({inner_class.__name__})"
    return Adapter
