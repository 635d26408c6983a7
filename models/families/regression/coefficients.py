"""The free coefficients of a regression, and their relation to its linear predictors and to the user's units."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mixzoo.core.arrays import Array, Params
from mixzoo.core.serialization import Saveable
from mixzoo.models.parameters.constraints import MIN_POSITIVE, Constraint
from mixzoo.models.parameters.specs import ParameterSpec, ParameterSpecs


@dataclass(frozen=True)
class LeadingIncreasing(Constraint):
    """The first `count` entries of the last axis increase, and the others are any numbers."""

    count: int

    def count_free(self, shape: tuple[int, ...]) -> int:
        return int(np.prod(shape))

    def to_unconstrained(self, values: Array, reference: Array) -> Array:
        vector = values.copy()
        vector[..., 1 : self.count] = np.log(np.maximum(np.diff(values[..., : self.count]), MIN_POSITIVE))
        return vector.reshape(len(values), reference.size)

    def from_unconstrained(self, vector: Array, reference: Array) -> Array:
        values = vector.reshape(len(vector), *reference.shape).copy()
        values[..., 1 : self.count] = values[..., :1] + np.exp(values[..., 1 : self.count]).cumsum(axis=-1)
        return values


@dataclass(frozen=True, eq=False)
class CoefficientLayout(Saveable, tag="regression.layout"):
    """A cluster's free coefficients are its `separate` ones, then the `shared` ones.

    They multiply the standardized terms (design - `location`) / `scale`. A slope has a coefficient for each linear
    predictor, or with `has_thresholds` one that all predictors subtract. An intercept always has one for each.
    """

    is_shared: Array  # (term,)
    is_intercept: Array  # (term,); only the first term can be
    location: Array
    scale: Array
    predictor_count: int = 1
    has_thresholds: bool = False

    @cached_property
    def term_indices(self) -> Array:
        """The term of each free coefficient."""
        order = np.argsort(self.is_shared, kind="stable")
        return order.repeat(np.where(self.is_intercept | (not self.has_thresholds), self.predictor_count, 1)[order])

    @cached_property
    def separate_count(self) -> int:
        return int((~self.is_shared[self.term_indices]).sum())

    @cached_property
    def is_slope(self) -> Array:
        return np.asarray(~self.is_intercept[self.term_indices])

    @cached_property
    def threshold_indices(self) -> Array:
        return np.flatnonzero(~self.is_slope & self.has_thresholds)

    @cached_property
    def expansion(self) -> Array:
        """The matrix from free coefficients to those of each (predictor, term), flattened."""
        expansion = np.zeros((len(self.term_indices), self.predictor_count, len(self.scale)))
        for term in range(len(self.scale)):
            indices = np.flatnonzero(self.term_indices == term)
            is_tied = self.has_thresholds and not self.is_intercept[term]
            expansion[indices, np.arange(self.predictor_count), term] = -1 if is_tied else 1
        return expansion.reshape(len(expansion), -1)

    @cached_property
    def parameter_specs(self) -> ParameterSpecs:
        counts = np.bincount(self.is_shared[self.term_indices[self.threshold_indices]], minlength=2).tolist()
        return {
            "separate": ParameterSpec(("coefficient",), LeadingIncreasing(counts[0])),
            "shared": ParameterSpec(("shared_coefficient",), LeadingIncreasing(counts[1]), is_shared=True),
        }

    def get_default_params(self) -> Params:
        coefficients, levels = np.zeros(len(self.term_indices)), np.arange(1, len(self.threshold_indices) + 1)
        coefficients[self.threshold_indices] = np.log(levels / levels[::-1])
        return self.split_coefficients(coefficients)

    def split_coefficients(self, coefficients: Array) -> Params:
        count = self.separate_count
        return {"separate": coefficients[..., :count].copy(), "shared": coefficients[..., count:].copy()}

    def join_coefficients(self, params: Params) -> Array:
        return np.concatenate([params["separate"], params["shared"]], axis=-1)

    def expand_coefficients(self, coefficients: Array) -> Array:
        """The coefficients (..., predictor, term) of the free `coefficients`."""
        return (coefficients @ self.expansion).reshape(*coefficients.shape[:-1], self.predictor_count, len(self.scale))

    def standardize_design(self, design: Array) -> Array:
        return np.asarray((design - self.location) / self.scale)

    def restore_units(self, params: Params) -> Array:
        """The coefficients (..., predictor, term) of the terms as they are in the design."""
        coefficients = self.expand_coefficients(self.join_coefficients(params)) / self.scale
        return np.asarray(coefficients - (coefficients @ self.location)[..., np.newaxis] * self.is_intercept)
