"""Poisson and negative binomial responses with the log link, and binomial responses with the logit link."""

from abc import abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy.special import betaln, digamma, expit, gammaln, zeta

from mixzoo.core.arrays import Array, Params
from mixzoo.core.formatting import to_python_scalar
from mixzoo.datasets.tables.levels import Levels, encode_levels
from mixzoo.datasets.tables.numbers import Support
from mixzoo.models.families.regression.responses.base import (
    Derivatives,
    Outcomes,
    Response,
    TermSums,
    as_derivatives,
    list_newton_terms,
    take_newton_step,
)
from mixzoo.models.parameters.constraints import POSITIVE
from mixzoo.models.parameters.specs import ParameterSpec, ParameterSpecs
from mixzoo.models.predictive_mixture import PredictiveMixture

MAX_ATOMS = 512  # of a predicted count; a wider distribution is evaluated on a grid
MIN_SHAPE, MAX_SHAPE = 1e-6, 1e6  # above, a negative binomial is a Poisson to rounding error

Evaluation = tuple[Array, Callable[[], Derivatives]]


class CountResponse(Response):
    support = Support(0, whole=True)

    @abstractmethod
    def create_distribution(self, predictors: Array, trials: Array, params: Params) -> Any:
        """SciPy's distribution, for arguments that broadcast together."""

    def compute_constants(self, values: Array, trials: Array) -> Array:
        return np.asarray(-gammaln(values[0] + 1))

    def compute_start_predictors(self, outcomes: Outcomes) -> Array:
        return np.asarray(np.log(outcomes.values[0] + 0.5))

    def sample(self, predictors: Array, trials: Array, params: Params, rng: np.random.Generator) -> Array:
        distribution = self.create_distribution(predictors[:, 0], trials, params)
        return np.asarray(distribution.rvs(len(trials), rng), float)[:, np.newaxis]

    def predict(self, predictors: Array, trials: Array, params: Params) -> PredictiveMixture:
        columns = {name: params[name][:, np.newaxis] for name in self.parameter_specs}
        distribution = self.create_distribution(predictors, trials[:, np.newaxis, np.newaxis], columns)
        low, high = distribution.ppf(1e-10), distribution.isf(1e-10)
        atom_count = int(min((high - low).max() + 1, MAX_ATOMS))
        strides = np.ceil((high - low + 1) / atom_count)
        edges = low - 1 + strides * np.arange(atom_count + 1)
        masses = np.diff(distribution.cdf(edges))
        return PredictiveMixture(edges[..., 1:] - (strides - 1) / 2, masses / masses.sum(axis=-1, keepdims=True))


@dataclass(frozen=True)
class PoissonResponse(CountResponse, tag="regression.poisson"):
    title = "Poisson"

    def evaluate(self, outcomes: Outcomes, predictors: Array, params: Params) -> Evaluation:
        counts, means = outcomes.values[0], np.exp(predictors[:, :, 0])
        return counts * predictors[:, :, 0] - means, lambda: as_derivatives(counts - means, means)

    def create_distribution(self, predictors: Array, trials: Array, params: Params) -> Any:
        from scipy import stats

        return stats.poisson(np.exp(predictors))


@dataclass(frozen=True)
class NegativeBinomialResponse(CountResponse, tag="regression.negative-binomial"):
    """The variance is mean + mean² / `shape`."""

    title, term_count = "negative binomial", 3
    parameter_specs: ClassVar[ParameterSpecs] = {"shape": ParameterSpec((), POSITIVE)}
    default_params: ClassVar[dict[str, float]] = {"shape": 3.0}

    def evaluate(self, outcomes: Outcomes, predictors: Array, params: Params) -> Evaluation:
        counts, shapes = outcomes.values[0], params["shape"][..., np.newaxis]
        distinct, indices = np.unique(counts, return_inverse=True)
        ratios = np.exp(predictors[:, :, 0]) / shapes
        logs = np.log1p(ratios)
        # ln Γ(count + shape) - ln Γ(shape), in a form that is accurate for a large shape.
        log_rising = np.where(
            distinct > 0, gammaln(np.maximum(distinct, 1)) - betaln(np.maximum(distinct, 1), shapes), 0
        )

        def differentiate() -> Derivatives:
            reciprocals = 1 / (1 + ratios)
            scores, fractions = (counts - shapes * ratios) * reciprocals, ratios * reciprocals
            gradients = (digamma(distinct + shapes) - digamma(shapes))[..., indices] - logs - scores / shapes
            curvatures = (zeta(2, distinct + shapes) - zeta(2, shapes))[..., indices]
            curvatures += (fractions + scores * reciprocals / shapes) / shapes
            newton_terms = list_newton_terms(shapes, gradients, curvatures)
            return as_derivatives(scores, (counts + shapes) * fractions * reciprocals, *newton_terms)

        log_density = (log_rising - distinct * np.log(shapes))[..., indices] + counts * predictors[:, :, 0]
        return log_density - (counts + shapes) * logs, differentiate

    def update_params(self, sums: TermSums, previous: Params, is_first: Array) -> Params:
        shapes = take_newton_step(sums.sizes, sums.terms, MIN_SHAPE, MAX_SHAPE)
        return {"shape": np.where(is_first, previous["shape"], shapes)}

    def compute_score(self, sums: TermSums, params: Params) -> Params:
        return {"shape": sums.terms[1] / params["shape"]}

    def create_distribution(self, predictors: Array, trials: Array, params: Params) -> Any:
        from scipy import stats

        return stats.nbinom(params["shape"], expit(np.log(params["shape"]) - predictors))


@dataclass(frozen=True)
class BinomialResponse(CountResponse, tag="regression.binomial"):
    """Successes among the trials. If the response has two named `classes`, the second is a success."""

    classes: Levels | None = None

    title = "binomial"

    @classmethod
    def from_frame(cls, frame: pd.DataFrame) -> BinomialResponse:
        column = frame.iloc[:, 0].dropna().infer_objects()
        if column.dtype.kind in "iuf":
            return cls()
        classes = tuple(map(to_python_scalar, pd.factorize(column, sort=True)[1]))
        return cls(classes if len(classes) == 2 else None)

    @property
    def levels(self) -> tuple[Hashable, ...] | None:
        return self.classes

    def encode(self, frame: pd.DataFrame) -> Array:
        if self.classes is None:
            return super().encode(frame)
        codes = encode_levels(frame.iloc[:, 0], self.classes)[:, np.newaxis]
        return np.where(codes < 0, np.nan, codes)

    def decode(self, values: Array) -> list[Any]:
        if self.classes is None:
            return super().decode(values)
        return [pd.Categorical.from_codes(np.nan_to_num(values[:, 0], nan=-1).astype(int), self.classes)]

    def compute_constants(self, values: Array, trials: Array) -> Array:
        return np.asarray(-betaln(values[0] + 1, trials - values[0] + 1) - np.log1p(trials))

    def compute_start_predictors(self, outcomes: Outcomes) -> Array:
        return np.asarray(np.log((outcomes.values[0] + 0.5) / (outcomes.trials - outcomes.values[0] + 0.5)))

    def evaluate(self, outcomes: Outcomes, predictors: Array, params: Params) -> Evaluation:
        successes, trials, log_odds = outcomes.values[0], outcomes.trials, predictors[:, :, 0]
        odds = np.exp(-abs(log_odds))  # of the less likely outcome

        def differentiate() -> Derivatives:
            larger = 1 / (1 + odds)
            smaller = odds * larger
            return as_derivatives(
                successes - trials * np.where(log_odds > 0, larger, smaller), trials * larger * smaller
            )

        return successes * log_odds - trials * (np.maximum(log_odds, 0) + np.log1p(odds)), differentiate

    def create_distribution(self, predictors: Array, trials: Array, params: Params) -> Any:
        from scipy import stats

        return stats.binom(trials.astype(np.int64), expit(predictors))

    def predict(self, predictors: Array, trials: Array, params: Params) -> PredictiveMixture:
        if self.classes is None:
            return super().predict(predictors, trials, params)
        return PredictiveMixture(np.arange(2.0), expit(predictors * [-1, 1]))
