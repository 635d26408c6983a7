"""The distribution of a group of columns of one type, given the factors z.

Each is an exponential family. Up to terms without the intercepts and loadings, the log-density of a value is

    (features · intercepts + value (loadings · z)) / variance - log-normalizer(z).

The leading axes of the arrays are run and cluster, and `coordinates` are the factors (factor, node) at the nodes.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.special import softmax

from mixzoo.core.arrays import Array
from mixzoo.models.families.latent_trait.kernels.ordinal import differentiate_log_normalizers, fill_log_normalizers
from mixzoo.models.predictive_mixture import PredictiveMixture

MAX_LOG_RATE = 40.0  # keeps a Poisson rate finite at the outermost nodes
MAX_PREDICTIVE_VALUES = 2000


class ResponseParams(NamedTuple):
    intercepts: Array  # (..., column, intercept)
    loadings: Array  # (..., column, factor)
    variances: Array  # (..., column, 1); 1 for discrete columns

    @property
    def coefficients(self) -> Array:
        return np.ascontiguousarray(np.concatenate([self.intercepts, self.loadings], axis=-1))

    def compute_linear_predictor(self, coordinates: Array) -> Array:
        """Shaped (..., column, node), for columns with one intercept."""
        return np.asarray(self.intercepts + self.loadings @ coordinates)


class Derivatives(NamedTuple):
    """The sum of the log-normalizers times the nodes' masses, and its derivatives in `ResponseParams.coefficients`."""

    value: Array  # (..., column)
    gradient: Array  # (..., column, coefficient)
    hessian: Array  # (..., column, coefficient, coefficient)

    @classmethod
    def from_linear_predictor(cls, terms: Array, first: Array, second: Array, coordinates: Array) -> Derivatives:
        """From the `terms` (..., column, node) of the sum, and their derivatives in the linear predictor."""
        design = np.vstack([np.ones(coordinates.shape[1]), coordinates])
        hessian = second @ (design[:, np.newaxis] * design).reshape(-1, design.shape[1]).T
        return cls(terms.sum(axis=-1), first @ design.T, hessian.reshape(*terms.shape[:-1], len(design), -1))


@dataclass(frozen=True, eq=False)
class Response(ABC):
    columns: Array  # indices of the model's columns
    intercept_indices: Array  # (column, intercept)

    def compute_features(self, values: Array) -> Array:
        """The features (row, column, intercept) of standardized `values` (row, column), which are 0 if missing."""
        return values[..., np.newaxis]

    @abstractmethod
    def compute_log_normalizers(self, params: ResponseParams, coordinates: Array) -> Array:
        """Shaped (..., column, node)."""

    @abstractmethod
    def compute_derivatives(self, params: ResponseParams, coordinates: Array, masses: Array) -> Derivatives:
        """`masses` (..., column, node) are the expected numbers of observed values at each node."""

    @abstractmethod
    def sample_values(self, params: ResponseParams, factors: Array, rng: np.random.Generator) -> Array:
        """Standardized values (row, column), for `params` with a leading row axis and `factors` (row, factor, 1)."""

    @abstractmethod
    def predict(self, params: ResponseParams, coordinates: Array, weights: Array) -> PredictiveMixture:
        """The mixture, with `weights` (row, cluster x node), for the `params` (cluster, ...) of one column."""


class OrdinalResponse(Response):
    """Adjacent-category logits: P(level c) is proportional to exp(intercept[c] + c effect), with intercept[0] = 0."""

    @property
    def scores(self) -> Array:
        return np.arange(self.intercept_indices.shape[1] + 1.0)

    def compute_features(self, values: Array) -> Array:
        return np.asarray(values[..., np.newaxis] == self.scores[1:], float)

    def compute_log_normalizers(self, params: ResponseParams, coordinates: Array) -> Array:
        coefficients = params.coefficients
        result = np.empty((*coefficients.shape[:-1], coordinates.shape[1]))
        fill_log_normalizers(
            coefficients.reshape(-1, coefficients.shape[-1]), coordinates, result.reshape(-1, result.shape[-1])
        )
        return result

    def compute_derivatives(self, params: ResponseParams, coordinates: Array, masses: Array) -> Derivatives:
        coefficients = params.coefficients
        shape, size = coefficients.shape, coefficients.shape[-1]
        result = Derivatives(np.empty(shape[:-1]), np.empty(shape), np.empty((*shape, size)))
        differentiate_log_normalizers(
            coefficients.reshape(-1, size),
            coordinates,
            np.ascontiguousarray(masses).reshape(-1, masses.shape[-1]),
            result.value.reshape(-1),
            result.gradient.reshape(-1, size),
            result.hessian.reshape(-1, size, size),
        )
        return result

    def _compute_probabilities(self, params: ResponseParams, coordinates: Array) -> Array:
        """Shaped (..., column, node, level)."""
        logits = (params.loadings @ coordinates)[..., np.newaxis] * self.scores
        logits[..., 1:] += params.intercepts[..., np.newaxis, :]
        return np.asarray(softmax(logits, axis=-1))

    def sample_values(self, params: ResponseParams, factors: Array, rng: np.random.Generator) -> Array:
        cumulative = self._compute_probabilities(params, factors)[..., 0, :-1].cumsum(axis=-1)
        return np.asarray((rng.random((*cumulative.shape[:-1], 1)) >= cumulative).sum(axis=-1))

    def predict(self, params: ResponseParams, coordinates: Array, weights: Array) -> PredictiveMixture:
        probabilities = self._compute_probabilities(params, coordinates).reshape(weights.shape[1], -1)
        return PredictiveMixture(np.arange(len(self.scores)), weights @ probabilities)


class CountResponse(Response):
    """Poisson, with the linear predictor as its log-rate. The log-normalizer is the rate."""

    def compute_log_normalizers(self, params: ResponseParams, coordinates: Array) -> Array:
        return np.asarray(np.exp(np.minimum(params.compute_linear_predictor(coordinates), MAX_LOG_RATE)))

    def compute_derivatives(self, params: ResponseParams, coordinates: Array, masses: Array) -> Derivatives:
        expected = masses * self.compute_log_normalizers(params, coordinates)
        return Derivatives.from_linear_predictor(expected, expected, expected, coordinates)

    def sample_values(self, params: ResponseParams, factors: Array, rng: np.random.Generator) -> Array:
        return np.asarray(rng.poisson(self.compute_log_normalizers(params, factors)[..., 0]))

    def predict(self, params: ResponseParams, coordinates: Array, weights: Array) -> PredictiveMixture:
        rates = self.compute_log_normalizers(params, coordinates).ravel()
        max_rate = rates[weights.max(axis=0) > 1e-9].max()
        values = np.arange(max_rate + 8 * np.sqrt(max_rate) + 10) if max_rate < MAX_PREDICTIVE_VALUES else None
        if values is None:  # the rounded rates stand in for a support that is too large to enumerate
            return PredictiveMixture(np.rint(rates), weights)
        masses = weights @ stats.poisson.pmf(values, rates[:, np.newaxis])
        return PredictiveMixture(values, masses / masses.sum(axis=1, keepdims=True))


class ContinuousResponse(Response):
    """Normal, with the linear predictor as its mean. The log-density also has the term -value² / (2 variance)."""

    def compute_log_normalizers(self, params: ResponseParams, coordinates: Array) -> Array:
        means = params.compute_linear_predictor(coordinates)
        return np.asarray((means**2 / params.variances + np.log(2 * np.pi * params.variances)) / 2)

    def compute_derivatives(self, params: ResponseParams, coordinates: Array, masses: Array) -> Derivatives:
        terms, second = masses * self.compute_log_normalizers(params, coordinates), masses / params.variances
        first = second * params.compute_linear_predictor(coordinates)
        return Derivatives.from_linear_predictor(terms, first, second, coordinates)

    def sample_values(self, params: ResponseParams, factors: Array, rng: np.random.Generator) -> Array:
        return np.asarray(rng.normal(params.compute_linear_predictor(factors), np.sqrt(params.variances)))[..., 0]

    def predict(self, params: ResponseParams, coordinates: Array, weights: Array) -> PredictiveMixture:
        means, variances = np.broadcast_arrays(params.compute_linear_predictor(coordinates), params.variances)
        return PredictiveMixture(means.ravel(), weights, np.sqrt(variances).ravel())
