"""The family that adds a point mass at 0 to another."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from mixzoo.core.arrays import Array, Params
from mixzoo.core.errors import DataError, MixzooError
from mixzoo.core.messages import Argument
from mixzoo.datasets.tables.frames import as_frame
from mixzoo.datasets.tables.numbers import Support, as_numbers
from mixzoo.models.component import ComponentModel
from mixzoo.models.families.exponential.counts import Binomial, Geometric, Poisson
from mixzoo.models.families.exponential.family import ExponentialFamily
from mixzoo.models.families.exponential.negative_binomial import NegativeBinomial
from mixzoo.models.families.exponential.positive import Exponential, Gamma
from mixzoo.models.families.gaussian.gaussian import Gaussian
from mixzoo.models.families.lognormal import LogNormal
from mixzoo.models.families.zero_inflated.base import ZERO_PROBABILITY
from mixzoo.models.families.zero_inflated.counts import InflatedCountModel
from mixzoo.models.families.zero_inflated.hurdle import HurdleModel
from mixzoo.models.family import Family
from mixzoo.models.parameters.labels import validate_parameter

COUNT_FAMILIES = (Poisson, NegativeBinomial, Geometric, Binomial)
CONTINUOUS_FAMILIES = (LogNormal, Gamma, Exponential, Gaussian)


@dataclass(frozen=True, repr=False)
class ZeroInflated(Family, tag="zero-inflated"):
    """In each column and cluster, a value is 0 with `zero_probability` π, and otherwise drawn from `family`.

    For counts, p(0) = π + (1 - π) f(0) and p(x) = (1 - π) f(x), so the likelihood is comparable with that of `family`.
    For a continuous family it is a hurdle model, p(0) = π, whose likelihood is comparable only with other hurdles'.

    Parameters
    ----------
    family
        `Poisson`, `NegativeBinomial`, `Geometric` or `Binomial`; or `Gamma`, `Exponential`, or a `LogNormal` or
        `Gaussian` with a diagonal covariance.
    """

    family: Family

    description = "excess zeros"

    def __post_init__(self) -> None:
        if not isinstance(self.family, COUNT_FAMILIES + CONTINUOUS_FAMILIES):
            names = ", ".join(f"{cls.__name__}()" for cls in COUNT_FAMILIES + CONTINUOUS_FAMILIES)
            raise MixzooError(f"ZeroInflated takes one of {names}, not {self.family!r}.", parameter="family")
        if isinstance(self.family, Binomial) and self.family.trials == 1:
            raise MixzooError(
                t"With {Argument('trials', 1)}, structural zeros cannot be distinguished from failures. Use Bernoulli.",
                parameter="trials",
                value=1,
            )

    @property
    def name(self) -> str:
        return f"ZeroInflated({self.family.name})"

    @property
    def extra_columns(self) -> tuple[Hashable, ...]:
        return self.family.extra_columns

    def describe_assumptions(self) -> str:
        return self.description

    def regularized(self) -> Family:
        return replace(self, family=self.family.regularized())

    def bind(self, data: Any, weights: Array) -> ComponentModel:
        if isinstance(self.family, COUNT_FAMILIES):
            # The general binding of an exponential family sets no floor on the means.
            bind = (
                partial(ExponentialFamily.bind, self.family)
                if isinstance(self.family, ExponentialFamily)
                else self.family.bind
            )
            return self._wrap_model(bind(data, weights))
        frame = as_frame(data)
        values = as_numbers(frame, Support(), self.name)
        nonzero_values = np.where(values == 0, np.nan, values)[weights > 0]
        has_spread = np.fmin.reduce(nonzero_values) < np.fmax.reduce(nonzero_values)
        if (is_invalid := ~has_spread & (values[weights > 0] == 0).any(axis=0)).any():
            name = tuple(frame.columns)[is_invalid.argmax()]
            raise DataError(
                f"Column {name!r} is constant apart from its zeros, but {self.name} needs 2 distinct nonzero values."
                " Leave it out, or use Categorical.",
                column=name,
            )
        return self._wrap_model(self.family.bind(frame.mask(values == 0), weights))

    def declare(  # type: ignore[override]
        self, *, zero_probability: Any, columns: Sequence[Hashable] | None = None, **params: Any
    ) -> tuple[ComponentModel, Params]:
        """Give `zero_probability` (cluster, column), and the parameters of `family`."""
        inner, inner_params = self.family.declare_for(None, {**params, "columns": columns})
        probabilities = validate_parameter(ZERO_PROBABILITY, zero_probability, inner_params["mean"].shape[:2], 0, 1)
        return self._wrap_model(inner), inner_params | {ZERO_PROBABILITY: probabilities}

    def _wrap_model(self, inner: Any) -> ComponentModel:
        if isinstance(self.family, COUNT_FAMILIES):
            return InflatedCountModel(inner.columns, inner)
        model = HurdleModel(inner.columns, inner)
        if model.normal_model is not None and not model.normal_model.is_diagonal:
            raise MixzooError(
                t"ZeroInflated needs independent columns, but those of {self.family.name} are correlated."
                t" Use {Argument('covariance', 'diag')}.",
                parameter="covariance",
            )
        return model
