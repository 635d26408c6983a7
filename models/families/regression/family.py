"""The `Regression` family."""

import numbers
from collections.abc import Hashable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.errors import MixzooError
from mixzoo.core.formatting import format_values
from mixzoo.core.messages import Argument
from mixzoo.core.validation import validate_choice, validate_integer
from mixzoo.models.component import ComponentModel
from mixzoo.models.encoders.base import DataKind
from mixzoo.models.families.regression.binding import Specification, bind_regression
from mixzoo.models.families.regression.formula import INTERCEPT, ParsedFormula, list_columns, parse_formula
from mixzoo.models.families.regression.growth.binding import bind_growth_model
from mixzoo.models.families.regression.model import RegressionModel
from mixzoo.models.families.regression.responses import continuous, counts, levels
from mixzoo.models.families.regression.responses.base import Response
from mixzoo.models.family import Family

DISTRIBUTIONS: dict[str, type[Response]] = {
    "gaussian": continuous.GaussianResponse,
    "student-t": continuous.StudentTResponse,
    "gamma": continuous.GammaResponse,
    "poisson": counts.PoissonResponse,
    "negative-binomial": counts.NegativeBinomialResponse,
    "binomial": counts.BinomialResponse,
    "multinomial": levels.MultinomialResponse,
    "ordinal": levels.OrdinalResponse,
    "ranking": levels.RankingResponse,
}


@dataclass(frozen=True, repr=False)
class Regression(Family, tag="regression"):
    """A generalized linear model in each cluster. The predictors are conditioned on, and not modelled.

    Parameters
    ----------
    formula
        Such as ``"y ~ x + I(x**2) + offset(log(t))"``. Its terms have coefficients by cluster. The response of a
        ranking is its columns of ranks: ``"tea + coffee + juice ~ age"``.
    distribution
        ``"gaussian"`` or ``"student-t"``; ``"gamma"``, ``"poisson"`` or ``"negative-binomial"``, with the log link;
        ``"binomial"``, ``"multinomial"``, ``"ordinal"`` (cumulative) or ``"ranking"`` (rank-ordered), with the logit.
    shared
        Further terms, such as ``"~ z"``, whose coefficients are the same in all clusters. The intercept is shared if
        `formula` has none and this has one.
    group
        The column that identifies units, such as people, whose rows all belong to one cluster. Labels, weights,
        `logp` and BIC's sample size are then by unit.
    random
        With `group` and a Gaussian response, the terms that have random effects, such as ``"~ 1 + t"``.
    separate_variances
        With `random`, whether each cluster has its own random-effect covariance and residual variance.
    trials
        For a binomial response, the column of totals or their common number.
    penalty
        A ridge penalty: half of this times the sum of the squared slopes, for standardized terms and response.
    """

    formula: str
    distribution: str = "gaussian"
    _: KW_ONLY
    shared: str | None = None
    group: Hashable | None = None
    random: str | None = None
    separate_variances: bool = False
    trials: str | int = 1
    penalty: float = 0.0

    data_kind = DataKind.REGRESSION
    description = "a response that depends on predictors differently in each cluster"

    def __post_init__(self) -> None:
        if isinstance(self.distribution, str):
            object.__setattr__(self, "distribution", self.distribution.lower().replace("_", "-").replace(" ", "-"))
        validate_choice("distribution", self.distribution, DISTRIBUTIONS)
        if not isinstance(self.penalty, numbers.Real) or not 0 <= self.penalty < np.inf:
            raise MixzooError(t"{Argument('penalty')} must be a number, 0 or more, not {self.penalty!r}.")
        if not isinstance(self.trials, str):
            validate_integer("trials", self.trials, 1)
        if self.trials != 1 and self.distribution != "binomial":
            raise MixzooError(t"{Argument('trials')} needs {Argument('distribution', 'binomial')}.")
        if self.random is not None and (self.group is None or self.distribution != "gaussian"):
            raise MixzooError(t"{Argument('random')} needs {Argument('group')} and a Gaussian response.")
        if not isinstance(self.separate_variances, bool | np.bool_):
            raise MixzooError(
                t"{Argument('separate_variances')} must be True or False, not {self.separate_variances!r}."
            )
        if self.separate_variances and self.random is None:
            raise MixzooError(
                t"{Argument('separate_variances')} needs {Argument('random')}; without random effects, each cluster"
                t" already has its own variance."
            )
        self.specify()

    def _parse(self, parameter: str) -> ParsedFormula:
        text = getattr(self, parameter)
        if text is None and parameter != "formula":
            return ParsedFormula((), (), ())
        if not isinstance(text, str):
            raise MixzooError(t"{Argument(parameter)} must be text such as 'y ~ x', not {text!r}.", value=text)
        parsed = parse_formula(text, parameter)
        if bool(parsed.responses) != (parameter == "formula"):
            example = "y ~ x" if parameter == "formula" else "~ x"
            raise MixzooError(t"{Argument(parameter)} must have the form {example!r}, not {text!r}.", value=text)
        return parsed

    def specify(self) -> Specification:
        """The validated terms of all the formulas."""
        main, shared, random = map(self._parse, ("formula", "shared", "random"))
        shared_terms = tuple(term for term in shared.terms if term != INTERCEPT or INTERCEPT not in main.terms)
        terms, offsets = main.terms + shared_terms, main.offsets + shared.offsets
        is_ranking, has_expression = self.distribution == "ranking", any(term[0][1] for term in main.responses if term)
        responses_as_predictors = set(list_columns(main.responses)) & set(list_columns(terms + offsets + random.terms))
        problems = {
            "it has no term": not terms,
            "a term is also in shared; give it in only one of them": len(set(map(frozenset, terms))) < len(terms),
            "the response must be one column, or for a ranking several": is_ranking != (len(main.responses) > 1)
            or any(len(term) != 1 for term in main.responses)
            or (is_ranking and has_expression),
            f"{format_values(responses_as_predictors)} is both response and predictor": responses_as_predictors,
            "an ordinal response needs the intercept, which stands for its thresholds": self.distribution == "ordinal"
            and INTERCEPT not in terms,
            "an offset must be a term of its own, for a response with one linear predictor": random.offsets
            or any(len(term) > 1 or self.distribution in ("multinomial", "ranking") for term in offsets),
            "random has no term": self.random is not None and not random.terms,
        }
        for problem, applies in problems.items():
            if applies:
                raise MixzooError(t"{Argument('formula')} {self.formula!r} cannot be fitted: {problem}.")
        terms = tuple(sorted(terms, key=lambda term: term != INTERCEPT))
        response_class = DISTRIBUTIONS[self.distribution]
        return Specification(
            response_class,
            main.responses,
            terms,
            shared_terms,
            offsets,
            random.terms,
            self.trials,
            self.group,
            self.penalty,
        )

    @property
    def extra_columns(self) -> tuple[Hashable, ...]:
        return (*self.specify().list_predictors(), *[self.group] * (self.group is not None))

    @property
    def unit_column(self) -> Hashable | None:
        return self.group

    def bind(self, data: Any, weights: Array) -> ComponentModel:
        binding = bind_regression(self.specify(), data, weights)
        if self.random is None:
            return RegressionModel(*binding)
        return bind_growth_model(binding, data, weights, bool(self.separate_variances))

    def __repr__(self) -> str:
        return super().__repr__().replace("formula=", "", 1)
