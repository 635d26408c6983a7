"""Responses with several linear predictors: multinomial, cumulative and rank-ordered logit."""

from abc import abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, log_expit, softmax

from mixzoo.core.arrays import Array, Params
from mixzoo.core.errors import DataError, MixzooError
from mixzoo.core.formatting import to_python_scalar
from mixzoo.datasets.tables.frames import create_cell_error
from mixzoo.datasets.tables.levels import Levels, encode_levels, find_levels
from mixzoo.datasets.tables.numbers import Support, as_numbers
from mixzoo.models.families.regression.responses.base import Derivatives, Outcomes, Response
from mixzoo.models.predictive_mixture import PredictiveMixture

MAX_RESPONSE_LEVELS = 50

Evaluation = tuple[Array, Callable[[], Derivatives]]


@dataclass(frozen=True)
class LevelResponse(Response):
    """A value is the index of one of the `classes`."""

    classes: Levels

    support, curvature_rate = Support(0, whole=True), 2.0

    def __post_init__(self) -> None:
        if not 2 <= len(self.classes) <= MAX_RESPONSE_LEVELS:
            raise DataError(
                f"A {self.title} response needs 2 to {MAX_RESPONSE_LEVELS} levels or items, not {len(self.classes):,}.",
                parameter="distribution",
            )

    @property
    def levels(self) -> tuple[Hashable, ...] | None:
        return self.classes

    @property
    def predictor_count(self) -> int:
        return len(self.classes) - 1

    def encode(self, frame: pd.DataFrame) -> Array:
        codes = encode_levels(frame.iloc[:, 0], self.classes)[:, np.newaxis]
        return np.where(codes < 0, np.nan, codes)

    def decode(self, values: Array) -> list[Any]:
        codes = np.nan_to_num(values[:, 0], nan=-1).astype(int)
        return [pd.Categorical.from_codes(codes, self.classes, isinstance(self, OrdinalResponse))]

    @abstractmethod
    def compute_probabilities(self, predictors: Array) -> Array:
        """The probabilities (..., level) for `predictors` (..., predictor)."""

    def sample(self, predictors: Array, trials: Array, params: Params, rng: np.random.Generator) -> Array:
        cumulative = self.compute_probabilities(predictors).cumsum(axis=1)[:, :-1]
        return (rng.random((len(trials), 1)) >= cumulative).sum(axis=1, keepdims=True, dtype=float)

    def predict(self, predictors: Array, trials: Array, params: Params) -> PredictiveMixture:
        return PredictiveMixture(np.arange(len(self.classes), dtype=float), self.compute_probabilities(predictors))


@dataclass(frozen=True)
class MultinomialResponse(LevelResponse, tag="regression.multinomial"):
    """The predictors are the log-odds of each level against the first."""

    title = "multinomial"

    @classmethod
    def from_frame(cls, frame: pd.DataFrame) -> MultinomialResponse:
        return cls(tuple(map(to_python_scalar, pd.factorize(frame.iloc[:, 0], sort=True)[1])))

    def list_choices(self, values: Array) -> tuple[Array, Array]:
        """Which levels were chosen (level, observation), and which were available (choice, level, observation)."""
        is_chosen = values[0] == np.c_[: len(self.classes)]
        return is_chosen, np.ones((1, *is_chosen.shape), bool)

    def evaluate(self, outcomes: Outcomes, predictors: Array, params: Params) -> Evaluation:
        is_chosen, is_available = self.list_choices(outcomes.values)
        utilities = np.insert(predictors, 0, 0, axis=2)
        utilities -= utilities.max(axis=2, keepdims=True)
        worths = np.exp(np.maximum(utilities, -600, out=utilities))[:, :, np.newaxis] * is_available
        totals = worths.sum(axis=3) + ~is_available.any(axis=1)  # 1 for a choice that was not made

        def differentiate() -> Derivatives:
            probabilities = worths[..., 1:, :] / totals[..., np.newaxis, :]
            expected, diagonal = probabilities.sum(axis=2), np.arange(self.predictor_count)
            curvatures = -np.einsum("rksan,rksbn->rkabn", probabilities, probabilities)
            curvatures[:, :, diagonal, diagonal] += expected
            return Derivatives(is_chosen[1:] - expected, curvatures)

        return (utilities * is_chosen).sum(axis=2) - np.log(totals).sum(axis=2), differentiate

    def compute_probabilities(self, predictors: Array) -> Array:
        return np.asarray(softmax(np.insert(predictors, 0, 0, axis=-1), axis=-1))


@dataclass(frozen=True)
class RankingResponse(MultinomialResponse, tag="regression.ranking"):
    """A ranking is a sequence of choices among the remaining items. The values are ranks from 1, or NaN."""

    title = "ranking"

    @classmethod
    def from_frame(cls, frame: pd.DataFrame) -> RankingResponse:
        return cls(tuple(frame.columns))

    @property
    def levels(self) -> None:
        return None

    def encode(self, frame: pd.DataFrame) -> Array:
        ranks = as_numbers(frame, Support(1, len(self.classes), whole=True), "a rank")
        order = ranks.argsort(axis=1)
        is_invalid = abs(np.take_along_axis(ranks, order, 1) - np.arange(1, len(self.classes) + 1)) > 0
        if is_invalid.any():
            row = is_invalid.any(axis=1).argmax()
            column = frame.iloc[:, order[row, is_invalid[row].argmax()]]
            problem = "is tied or skips a rank. A row needs the ranks 1 to k, with its other items left empty."
            raise create_cell_error(column, np.arange(len(frame)) == row, problem)
        return ranks

    def decode(self, values: Array) -> list[Any]:
        return list(values.T)

    def list_choices(self, values: Array) -> tuple[Array, Array]:
        ranks = np.arange(1, len(self.classes))[:, np.newaxis, np.newaxis]  # the last item is no choice
        return values < len(self.classes), ~(values < ranks) & (np.fmax.reduce(values) >= ranks)

    def sample(self, predictors: Array, trials: Array, params: Params, rng: np.random.Generator) -> Array:
        utilities = np.insert(predictors, 0, 0, axis=1) + rng.gumbel(size=(len(trials), len(self.classes)))
        return np.asarray((-utilities).argsort().argsort() + 1.0)

    def predict(self, predictors: Array, trials: Array, params: Params) -> PredictiveMixture:
        raise MixzooError("A ranking has no predictive distribution of one column; use simulate with covariates.")


@dataclass(frozen=True)
class OrdinalResponse(LevelResponse, tag="regression.ordinal"):
    """The predictors are the cumulative logits: a threshold minus the slopes' term."""

    title, slope_sign = "ordinal", -1.0

    @classmethod
    def from_frame(cls, frame: pd.DataFrame) -> OrdinalResponse:
        """Levels that no row has are left out, since their thresholds would coincide."""
        (levels,) = find_levels(frame, None)
        codes = np.unique(encode_levels(frame.iloc[:, 0], levels))
        return cls(tuple(levels[code] for code in codes[codes >= 0]))

    def evaluate(self, outcomes: Outcomes, predictors: Array, params: Params) -> Evaluation:
        codes, positions = outcomes.values[0].astype(np.intp), np.arange(outcomes.values.shape[1])
        has_lower, has_upper = codes > 0, codes < self.predictor_count
        lower_indices, upper_indices = codes - has_lower, codes - ~has_upper
        lower = np.where(has_lower, predictors[:, :, lower_indices, positions], -np.inf)
        upper = np.where(has_upper, predictors[:, :, upper_indices, positions], np.inf)
        remainders = -np.expm1(lower - upper)

        def differentiate() -> Derivatives:
            below, above, ratios = expit(lower), expit(-upper), 1 / remainders - 1
            scores, coupling = np.zeros(predictors.shape), ratios / remainders
            curvatures = np.zeros((*predictors.shape[:3], *predictors.shape[2:]))
            curvatures[:, :, lower_indices, upper_indices, positions] = -coupling
            curvatures[:, :, upper_indices, lower_indices, positions] = -coupling
            for indices, tail, sign in ((lower_indices, below, -1), (upper_indices, above, 1)):
                scores[:, :, indices, positions] += sign * (tail + ratios)
                curvatures[:, :, indices, indices, positions] += tail * (1 - tail) + coupling
            return Derivatives(scores, curvatures)

        return log_expit(upper) + log_expit(-lower) + np.log(remainders), differentiate

    def compute_probabilities(self, predictors: Array) -> Array:
        return np.asarray(np.diff(expit(predictors), prepend=0, append=1))
