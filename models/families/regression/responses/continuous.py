"""Gaussian and Student t responses with the identity link, and gamma responses with the log link."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import digamma, gammainc, gammaincinv, gammaln, zeta

from mixzoo.core.arrays import Array, Params
from mixzoo.datasets.tables.numbers import Support
from mixzoo.models.families.gaussian.student.kernels import MAX_DF, MIN_DF
from mixzoo.models.families.regression.responses.base import (
    Derivatives,
    Outcomes,
    Response,
    TermSums,
    as_derivatives,
    list_newton_terms,
    take_newton_step,
)
from mixzoo.models.parameters.constraints import POSITIVE, Interval
from mixzoo.models.parameters.specs import ParameterSpec, ParameterSpecs
from mixzoo.models.predictive_mixture import PredictiveMixture

Evaluation = tuple[Array, Callable[[], Derivatives]]


@dataclass(frozen=True)
class GaussianResponse(Response, tag="regression.gaussian"):
    title, is_scaled, term_count, curvature_rate = "Gaussian", True, 1, 0.0
    parameter_specs: ClassVar[ParameterSpecs] = {"variance": ParameterSpec((), POSITIVE)}
    default_params: ClassVar[dict[str, float]] = {"variance": 1.0}

    def compute_start_predictors(self, outcomes: Outcomes) -> Array:
        return outcomes.values[0]

    def evaluate(self, outcomes: Outcomes, predictors: Array, params: Params) -> Evaluation:
        residuals, variances = outcomes.values[0] - predictors[:, :, 0], params["variance"][..., np.newaxis]
        log_density = np.square(residuals)
        log_density *= -0.5 / variances
        log_density -= np.log(2 * np.pi * variances) / 2
        return log_density, lambda: as_derivatives(residuals, np.ones(1), (outcomes.values[0] - outcomes.offsets) ** 2)

    def get_precisions(self, params: Params) -> Array:
        return 1 / params["variance"]

    def update_params(self, sums: TermSums, previous: Params, is_first: Array) -> Params:
        return {"variance": (sums.terms[0] + sums.quadratic) / sums.sizes}

    def compute_score(self, sums: TermSums, params: Params) -> Params:
        variances = params["variance"]
        return {"variance": ((sums.terms[0] + sums.quadratic) / variances - sums.sizes) / (2 * variances)}

    def get_variances(self, params: Params) -> Array:
        return params["variance"]

    def report_params(self, params: Params, scale: float) -> Params:
        return {"sd": scale * np.sqrt(params["variance"])}

    def sample(self, predictors: Array, trials: Array, params: Params, rng: np.random.Generator) -> Array:
        return rng.normal(predictors, np.sqrt(params["variance"])[:, np.newaxis])

    def predict(self, predictors: Array, trials: Array, params: Params) -> PredictiveMixture:
        return PredictiveMixture(predictors, np.ones(1), np.sqrt(params["variance"])[:, np.newaxis])


@dataclass(frozen=True)
class StudentTResponse(GaussianResponse, tag="regression.student-t"):
    """`variance` is the squared scale. A residual has the expected precision weight (df + 1) / (df + its square)."""

    title, term_count = "Student t", 5
    parameter_specs: ClassVar[ParameterSpecs] = {
        "variance": ParameterSpec((), POSITIVE),
        "df": ParameterSpec((), Interval(MIN_DF, MAX_DF)),
    }
    default_params: ClassVar[dict[str, float]] = {"variance": 1.0, "df": 8.0}

    def evaluate(self, outcomes: Outcomes, predictors: Array, params: Params) -> Evaluation:
        variances, df = params["variance"][..., np.newaxis], params["df"][..., np.newaxis]
        residuals = outcomes.values[0] - predictors[:, :, 0]
        ratios = np.square(residuals) / (variances * df)
        logs, half = np.log1p(ratios), (df + 1) / 2

        def differentiate() -> Derivatives:
            reciprocals = 1 / (df * (1 + ratios))
            weights = (df + 1) * reciprocals
            gradients = (digamma(half) - digamma(df / 2) + 1 - logs - weights) / 2
            curvatures = ((zeta(2, half) - zeta(2, df / 2)) / 2 + 1 / df + (weights - 2) * reciprocals) / 2
            squares = weights * (outcomes.values[0] - outcomes.offsets) ** 2
            newton_terms = list_newton_terms(df, gradients, curvatures)
            return as_derivatives(weights * residuals, weights, squares, weights, *newton_terms)

        return gammaln(half) - gammaln(df / 2) - np.log(np.pi * df * variances) / 2 - half * logs, differentiate

    def update_params(self, sums: TermSums, previous: Params, is_first: Array) -> Params:
        """Dividing by the sum of the weights is parameter-expanded EM (Liu, Rubin and Wu 1998)."""
        df = np.where(is_first, previous["df"], take_newton_step(sums.sizes, sums.terms[2:], MIN_DF, MAX_DF))
        return {"variance": (sums.terms[0] + sums.quadratic) / sums.terms[1], "df": df}

    def compute_score(self, sums: TermSums, params: Params) -> Params:
        return super().compute_score(sums, params) | {"df": sums.terms[3] / params["df"]}

    def report_params(self, params: Params, scale: float) -> Params:
        return {"scale": scale * np.sqrt(params["variance"]), "df": params["df"]}

    def sample(self, predictors: Array, trials: Array, params: Params, rng: np.random.Generator) -> Array:
        return predictors + (np.sqrt(params["variance"]) * rng.standard_t(params["df"]))[:, np.newaxis]

    def predict(self, predictors: Array, trials: Array, params: Params) -> PredictiveMixture:
        precisions, masses = _discretize_gamma(params["df"] / 2, 64)
        return PredictiveMixture(predictors, masses, np.sqrt(params["variance"][:, np.newaxis] / precisions))


@dataclass(frozen=True)
class GammaResponse(Response, tag="regression.gamma"):
    title, support, term_count = "gamma", Support(0, closed=False), 2
    parameter_specs: ClassVar[ParameterSpecs] = {"shape": ParameterSpec((), POSITIVE)}
    default_params: ClassVar[dict[str, float]] = {"shape": 1.0}

    def compute_constants(self, values: Array, trials: Array) -> Array:
        return -np.log(values[0])

    def compute_start_predictors(self, outcomes: Outcomes) -> Array:
        return -outcomes.constants

    def evaluate(self, outcomes: Outcomes, predictors: Array, params: Params) -> Evaluation:
        log_values, shapes = -outcomes.constants, params["shape"][..., np.newaxis]
        log_ratios = log_values - predictors[:, :, 0]
        excesses = np.expm1(log_ratios)
        deviances = excesses - log_ratios
        log_density = shapes * (np.log(shapes) - 1) - gammaln(shapes) - shapes * deviances
        return log_density, lambda: as_derivatives(
            excesses, excesses + 1, deviances, (log_values - outcomes.offsets) ** 2
        )

    def get_precisions(self, params: Params) -> Array:
        return params["shape"]

    def update_params(self, sums: TermSums, previous: Params, is_first: Array) -> Params:
        """Solves ln(shape) - ψ(shape) = the mean deviance, which a start approximates from the log-residuals."""
        deviances = np.where(is_first, (sums.terms[1] + sums.quadratic) / 2, sums.terms[0]) / sums.sizes
        shapes = (3 - deviances + np.sqrt((deviances - 3) ** 2 + 24 * deviances)) / (12 * deviances)  # Minka 2002
        for _ in range(3):
            shapes = shapes * np.exp((np.log(shapes) - digamma(shapes) - deviances) / (shapes * zeta(2, shapes) - 1))
        return {"shape": shapes}

    def compute_score(self, sums: TermSums, params: Params) -> Params:
        return {"shape": sums.sizes * (np.log(params["shape"]) - digamma(params["shape"])) - sums.terms[0]}

    def get_variances(self, params: Params) -> Array:
        return 1 / params["shape"]

    def sample(self, predictors: Array, trials: Array, params: Params, rng: np.random.Generator) -> Array:
        return np.exp(predictors) * rng.gamma(params["shape"], 1 / params["shape"])[:, np.newaxis]

    def predict(self, predictors: Array, trials: Array, params: Params) -> PredictiveMixture:
        values, masses = _discretize_gamma(params["shape"], 400)
        return PredictiveMixture(np.exp(predictors) * values, masses)


def _discretize_gamma(shapes: Array, count: int) -> tuple[Array, Array]:
    """The means (cluster, bin) and masses of `count` bins of gamma variables of mean 1. The tails get small bins."""
    levels = (1 - np.cos(np.linspace(0, np.pi, count + 1))) / 2
    edges = gammaincinv(shapes[:, np.newaxis], levels)
    return np.diff(gammainc(shapes[:, np.newaxis] + 1, edges)) / np.diff(levels), np.diff(levels)
