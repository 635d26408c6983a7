"""Mixing weights that depend on covariates (a concomitant-variable model)."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import log_softmax

from mixzoo.core.arrays import Array, Params
from mixzoo.core.unique_rows import find_unique_rows
from mixzoo.models.component import ComponentModel, MStepOptions
from mixzoo.models.e_steps.tabulated import TabulatedEStep
from mixzoo.models.encoders.design_matrix import DesignMatrixEncoder
from mixzoo.models.parameters.constraints import FIXED, Constraint
from mixzoo.models.parameters.labels import create_index
from mixzoo.models.parameters.specs import ParameterSpec, ParameterSpecs
from mixzoo.models.priors import Prior
from mixzoo.models.solvers.glm import fit_multinomial_logit
from mixzoo.models.weights_prior import SlopePrior

MAX_NEWTON_STEPS = 4  # in one M step
DEFAULT_SLOPE_SCALE = 2.0  # the prior standard deviation of a cluster's slope on a standardized term


@dataclass(frozen=True)
class SlopeContrasts(Constraint):
    """Logit coefficients (cluster, 1 + term), whose free parameters are the slopes minus those of the first cluster.

    The intercepts keep their reference values: the mixing weights already parameterize them.
    """

    def count_free(self, shape: tuple[int, ...]) -> int:
        return (shape[0] - 1) * (shape[1] - 1)

    def to_unconstrained(self, values: Array, reference: Array) -> Array:
        return (values[:, 1:, 1:] - values[:, :1, 1:]).reshape(len(values), -1)

    def from_unconstrained(self, vector: Array, reference: Array) -> Array:
        values = np.repeat(reference[np.newaxis], len(vector), axis=0)
        values[:, 1:, 1:] = reference[0, 1:] + vector.reshape(values[:, 1:, 1:].shape)
        return values


class UniqueDesign(NamedTuple):
    design: Array  # (1 + term, unique row)
    inverse_indices: Array  # (row,)


@dataclass(frozen=True, eq=False)
class MultinomialLogitWeights(ComponentModel, tag="multinomial-logit.model"):
    """A row with covariates z belongs to cluster k with probability P(k | z) ∝ w_k exp(a_k + b_k z).

    As a block of a mixture, its density is the factor P(k | z) / w_k. The parameters are the `coefficients` (a_k, b_k)
    and a copy of the mixing `weights` w_k, which `BlocksWithCovariates` keeps current.
    The first four fields are those of `DesignMatrixEncoder`.
    """

    columns: tuple[Hashable, ...]
    levels: dict[Hashable, tuple[Hashable, ...]]
    location: Array
    scale: Array
    draw_count: int = 1  # of posterior draws whose clusters are pooled; P(k | z) is normalized within each

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, weights: Array) -> MultinomialLogitWeights:
        encoder = DesignMatrixEncoder.from_frame(frame, weights)
        return cls(encoder.columns, encoder.levels, encoder.location, encoder.scale)

    @cached_property
    def encoder(self) -> DesignMatrixEncoder:
        return DesignMatrixEncoder(self.columns, self.levels, self.location, self.scale)

    @cached_property
    def parameter_specs(self) -> ParameterSpecs:
        return {"coefficients": ParameterSpec(("covariate",), SlopeContrasts()), "weights": ParameterSpec((), FIXED)}

    def prepare_data(self, rows: Array) -> UniqueDesign:
        unique_indices, inverse_indices = find_unique_rows([rows])
        return UniqueDesign(np.ascontiguousarray(rows[unique_indices].T), inverse_indices)

    def estimate_iteration_cost(self, prepared_data: UniqueDesign) -> float:
        return prepared_data.design.size * 2.0

    def compute_initialization_features(self, rows: Array) -> Array:
        return rows[:, :0]

    def get_default_params(self) -> Params:
        return {"coefficients": np.zeros(1 + len(self.location)), "weights": np.array(1.0)}

    def compute_log_factors(self, design: Array, params: Params) -> Array:
        """ln P(k | z) - ln w_k, shaped (..., cluster, row), for a `design` (1 + term, row)."""
        shape = params["weights"].shape
        weights = params["weights"].reshape(*shape[:-1], self.draw_count, -1, 1)
        log_weights = np.log(weights + 1e-300)
        log_total = np.log(weights.sum(axis=-2, keepdims=True))  # below 0 if there is noise
        logits = (params["coefficients"] @ design).reshape(*weights.shape[:-1], design.shape[1]) + log_weights
        return np.asarray(log_softmax(logits, axis=-2) - (log_weights - log_total)).reshape(*shape, design.shape[1])

    def create_e_step(self, prepared_data: UniqueDesign, params: Params) -> TabulatedEStep:
        design, inverse_indices = prepared_data
        shape = (*params["weights"].shape, design.shape[1])
        return TabulatedEStep(inverse_indices, shape, lambda: (self.compute_log_factors(design, params), None))

    def run_m_step(
        self, prepared_data: UniqueDesign, statistics: Array, sizes: Array, previous: Params, options: MStepOptions
    ) -> Params:
        coefficients, weights = previous["coefficients"].copy(), sizes / sizes.sum(axis=1, keepdims=True)
        coefficients[..., 0] += np.log(previous["weights"])
        counts = np.maximum(statistics, 0, order="C")
        fit_multinomial_logit(prepared_data.design, counts, coefficients, penalty=0.0, max_steps=MAX_NEWTON_STEPS)
        coefficients[..., 0] -= np.log(weights)
        return {"coefficients": coefficients, "weights": weights}

    def convert_nested_params(self, model: ComponentModel, params: Params) -> Params:
        return params

    def sample_observations(self, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        """Placeholder rows: the covariates have no distribution."""
        return np.zeros((len(labels), 1 + len(self.location)))

    def sample_replicate(self, rows: Array, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        return rows

    def impute(self, data: Any, rows: Array, params: Params, memberships: Array) -> None:
        """Covariates have no missing values."""

    def create_prior(self, rows: Array, counts: Array, fitted: Params, weights: Array) -> Prior:
        return SlopePrior(self, np.full(len(self.location), DEFAULT_SLOPE_SCALE))

    def compute_log_odds(self, params: Params) -> Array:
        """The coefficients (..., cluster, 1 + term) of the log-odds against the first cluster, in the data's units."""
        slopes = params["coefficients"][..., 1:] / self.scale
        intercepts = params["coefficients"][..., 0] + np.log(params["weights"]) - slopes @ self.location
        coefficients = np.concatenate([intercepts[..., np.newaxis], slopes], axis=-1)
        return np.asarray(coefficients - coefficients[..., :1, :])

    def params_to_dataset(self, params: Params) -> xr.Dataset:
        coords = {"covariate": create_index(["intercept", *self.encoder.terms])}
        return xr.Dataset({"coefficient": (("cluster", "covariate"), self.compute_log_odds(params))}, coords)

    def format_summary(self, params: Params) -> dict[Hashable, list[str]]:
        pairs = zip(["intercept", *self.encoder.terms], self.compute_log_odds(params).T, strict=True)
        return {f"log-odds, {term}": [f"{value:.3g}" for value in values] for term, values in pairs}
