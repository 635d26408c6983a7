"""The prior of the mixing weights in PyMC: a Dirichlet, and the logit slopes of any covariates or groups."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.linalg import helmert

from mixzoo.core.arrays import Array, Params
from mixzoo.inference.bayes.setup import SamplingSetup
from mixzoo.inference.pymc.block import PyMCBlock, Scope
from mixzoo.models.capabilities import EStepResult
from mixzoo.models.parameters.batch import ParameterBatch
from mixzoo.models.weights_prior import NOISE_CONCENTRATION, SlopePrior

MIN_INITIAL_WEIGHT = 1e-12


def build_weights(setup: SamplingSetup, concentration: Any) -> tuple[Any, Callable[[ParameterBatch], dict[Any, Array]]]:
    """The clusters' weights at the mean covariates, and a function from one run's parameters to variables' values."""
    prior, n_clusters = setup.weights_prior, setup.weighted_data.n_clusters
    name = "weight" if prior.slope_prior is None else "baseline_weight"
    concentrations = concentration * np.ones(n_clusters)
    if prior.has_noise:
        simplex = pm.Dirichlet("component_weight", pt.concatenate([concentrations, [NOISE_CONCENTRATION]]))
        weight = pm.Deterministic(name, simplex[:-1], dims="cluster")
        pm.Deterministic("noise_weight", simplex[-1])
    elif n_clusters > 1:
        weight = simplex = pm.Dirichlet(name, concentrations, dims="cluster")
    else:
        return pm.Deterministic(name, pt.ones(1), dims="cluster"), lambda param_batch: {}

    def to_variable_values(param_batch: ParameterBatch) -> dict[Any, Array]:
        baseline = prior.compute_baseline_weights(param_batch.map(lambda array: array[np.newaxis]))[0]
        weights = np.maximum(setup.weighted_data.blocks.get_component_weights(baseline), MIN_INITIAL_WEIGHT)
        return {simplex: weights / weights.sum()}

    return weight, to_variable_values


def build_slope_block(prior: SlopePrior, scope: Scope, weight: Any, design: Array, counts: Array) -> PyMCBlock:
    """The slopes on `design` (row, 1 + term), whose rows have `counts`, given the baseline `weight`.

    Only the slopes' differences between clusters matter, so the free variables are orthonormal contrasts. They are
    divided by `slope_scale`, which avoids a funnel if that is a random variable.
    """
    model, basis = prior.model, helmert(scope.n_clusters).reshape(-1, scope.n_clusters)
    scale, shape = scope.get_hyperparameter(prior, "slope_scale"), (len(basis), len(model.location))
    contrasts = pm.Normal("standard_slope", shape=shape) if len(basis) else pt.zeros(shape)
    slopes = (basis[..., np.newaxis] * (contrasts * scale)[:, np.newaxis]).sum(axis=0)

    def compute_weights(rows: Array) -> Any:
        logits = pt.log(weight)[:, np.newaxis] + (slopes[:, np.newaxis] * rows[:, 1:]).sum(axis=2)
        return weight.sum() * pt.special.softmax(logits, axis=0)

    scope.add_deterministic("weight", (compute_weights(design) * counts).sum(axis=1) / counts.sum())
    if "group" in prior.get_coords():
        scope.add_deterministic("group_weight", compute_weights(model.create_group_design()), "group")
    intercepts = pt.log(weight) - (slopes * model.location / model.scale).sum(axis=1)
    coefficients = pt.concatenate([intercepts[:, np.newaxis], slopes / model.scale], axis=1)
    scope.add_deterministic("coefficient", coefficients - coefficients[0], "covariate")

    def to_params(slope_values: Array, weights: Array) -> Params:
        return {"coefficients": np.dstack([np.zeros(weights.shape), slope_values]), "weights": weights}

    def compute_gradients(e_step: EStepResult, slope_values: Array, weights: Array) -> list[Array]:
        """The block's density is P(cluster | row) / weight, so it also contributes to the gradient in `weights`."""
        unique_design, total = e_step.prepared_data.design, weights.sum(axis=1, keepdims=True)
        factors = np.exp(model.compute_log_factors(unique_design, e_step.params))
        expected = factors * (weights / total)[..., np.newaxis] * e_step.statistics.sum(axis=1, keepdims=True)
        weight_gradient = e_step.sizes.sum(axis=1, keepdims=True) / total - expected.sum(axis=2) / weights
        return [(e_step.statistics - expected) @ unique_design[1:].T, weight_gradient]

    def to_variable_values(params: Params) -> dict[Any, Array]:
        return {contrasts: basis @ params["coefficients"][:, 1:] / prior.slope_scale} if len(basis) else {}

    return PyMCBlock([slopes, weight], to_params, compute_gradients, to_variable_values)
