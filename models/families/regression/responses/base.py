"""What the E and M steps of a regression need from the distribution of its response.

Linear predictors are shaped (run, cluster, predictor, observation), and the response's own parameters (run, cluster).
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from mixzoo.core.arrays import Array, Params
from mixzoo.core.serialization import Saveable
from mixzoo.datasets.tables.numbers import Support, as_numbers
from mixzoo.models.parameters.specs import ParameterSpecs
from mixzoo.models.predictive_mixture import PredictiveMixture


class Outcomes(NamedTuple):
    """Observations along the last axis."""

    values: Array  # (response column, observation)
    trials: Array
    offsets: Array
    constants: Array  # the part of the log-density that depends on no parameter


class Derivatives(NamedTuple):
    """Derivatives in the linear predictors, divided by `Response.get_precisions`. They may need broadcasting."""

    scores: Array  # (run, cluster, predictor, observation)
    curvatures: Array  # (run, cluster, predictor, predictor, observation), negated
    terms: Sequence[Array] = ()  # (run, cluster, observation), whose weighted sums `update_params` takes


class TermSums(NamedTuple):
    """Sums over the observations, weighted by their memberships, each shaped (run, cluster)."""

    sizes: Array
    terms: Array  # (term, run, cluster)
    quadratic: Array  # b'Hb - 2b'r at the coefficients b, for the normal equations Hb = r


class Response(Saveable, ABC):
    """Subclasses are frozen dataclasses."""

    title: ClassVar[str]
    support: ClassVar[Support] = Support()
    is_scaled: ClassVar[bool] = False  # whether the response is standardized, as its link is the identity
    term_count: ClassVar[int] = 0  # of `Derivatives.terms`
    slope_sign: ClassVar[float] = 1.0  # of the slopes and offsets in the linear predictors
    # A bound on |third derivative / second derivative| of the log-density, which limits a Newton step.
    curvature_rate: ClassVar[float] = 1.0
    parameter_specs: ClassVar[ParameterSpecs] = {}
    default_params: ClassVar[dict[str, float]] = {}

    @classmethod
    def from_frame(cls, frame: pd.DataFrame) -> Response:
        """The response with any levels or items of the training columns `frame`."""
        return cls()

    @property
    def is_discrete(self) -> bool:
        return self.support.whole

    @property
    def levels(self) -> tuple[Hashable, ...] | None:
        return None

    @property
    def predictor_count(self) -> int:
        return 1

    def encode(self, frame: pd.DataFrame) -> Array:
        """The values (row, response column), with NaN where missing."""
        return as_numbers(frame, self.support, f"a {self.title} response")

    def decode(self, values: Array) -> list[Any]:
        return list(values.T)

    def compute_constants(self, values: Array, trials: Array) -> Array:
        return np.zeros(len(trials))

    def compute_start_predictors(self, outcomes: Outcomes) -> Array | None:
        """Linear predictors (observation) that nearly reproduce each response, from which a first M step starts."""
        return None

    @abstractmethod
    def evaluate(
        self, outcomes: Outcomes, predictors: Array, params: Params
    ) -> tuple[Array, Callable[[], Derivatives]]:
        """The log-densities (run, cluster, observation) without `constants`, and a function for their derivatives."""

    def get_precisions(self, params: Params) -> Array | None:
        """The factor (run, cluster) that `Derivatives` leave out, if any."""
        return None

    def update_params(self, sums: TermSums, previous: Params, is_first: Array) -> Params:
        """The M step of the response's own parameters. `is_first` (run, cluster) marks starts."""
        return {}

    def compute_score(self, sums: TermSums, params: Params) -> Params:
        return {}

    def get_variances(self, params: Params) -> Array | None:
        """For a density, a variance (run, cluster) that goes to 0 if a cluster collapses."""
        return None

    def report_params(self, params: Params, scale: float) -> Params:
        """The response's own parameters (cluster) for a response that was divided by `scale`."""
        return {name: params[name] for name in self.parameter_specs}

    @abstractmethod
    def sample(self, predictors: Array, trials: Array, params: Params, rng: np.random.Generator) -> Array:
        """Values (observation, column) for `predictors` (observation, predictor) and `params` (observation)."""

    @abstractmethod
    def predict(self, predictors: Array, trials: Array, params: Params) -> PredictiveMixture:
        """Atoms (observation, cluster, atom) for `predictors` (observation, cluster, predictor), `params` (cluster)."""


def as_derivatives(scores: Array, curvatures: Array, *terms: Array) -> Derivatives:
    """For a response with one linear predictor, from arrays (run, cluster, observation)."""
    return Derivatives(scores[..., np.newaxis, :], curvatures[..., np.newaxis, np.newaxis, :], terms)


def list_newton_terms(values: Array, gradients: Array, curvatures: Array) -> tuple[Array, ...]:
    """The terms of `take_newton_step` for positive `values`, from the first two derivatives of the log-density."""
    return np.log(values), values * gradients, -values * (values * curvatures + gradients)


def take_newton_step(sizes: Array, terms: Array, low: float, high: float) -> Array:
    """A positive parameter after a Newton step of at most 1 in its logarithm."""
    log_sums, gradients, curvatures = terms
    steps = gradients / np.maximum(np.maximum(curvatures, abs(gradients)), 1e-300)
    return np.asarray(np.exp(log_sums / sizes + steps).clip(low, high))
