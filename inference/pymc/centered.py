"""The prior of a central ordering and a precision, in PyMC."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from mixzoo.core.arrays import Array, Params
from mixzoo.inference.pymc.block import PyMCBlock, Scope, build_block
from mixzoo.inference.pymc.numpy_op import NumPyOp
from mixzoo.inference.pymc.precision_trend import add_trend
from mixzoo.models.capabilities import EStepResult
from mixzoo.models.families.ranking.centered_prior import CenteredPrior
from mixzoo.models.families.ranking.isr.trend_prior import ISRTrendPrior

BOUNDARY_MARGIN = 1e-12  # keeps the logit of a precision finite


@build_block.register
def build_isr_trend_block(prior: ISRTrendPrior, scope: Scope) -> PyMCBlock:
    return add_trend(build_centered_block(prior, scope), prior, scope)


@build_block.register
def build_centered_block(prior: CenteredPrior, scope: Scope) -> PyMCBlock:
    """A center is represented by its inversion counts (Lehmer code) relative to a reference ordering.

    Those counts are independent: uniform relative to any ordering, for which the best optimum's center is used, and
    truncated geometric relative to the center of a Mallows prior. So PyMC's discrete step methods can update them.
    """
    model, reference = prior.model, scope.fitted_params["center"]
    n_clusters, n_items = reference.shape
    max_inversions, name = np.arange(1, n_items), scope.qualify_name("center_inversions")
    if np.any(prior.center_concentration):
        reference, counts = np.broadcast_to(prior.center_positions, reference.shape), np.arange(n_items)
        masses = pt.exp(-scope.get_by_cluster(prior, "center_concentration") * counts)[:, np.newaxis]
        masses *= counts <= max_inversions[:, np.newaxis]
        inversions = pm.Categorical(name, masses / masses.sum(axis=2, keepdims=True), shape=(n_clusters, n_items - 1))
    else:
        inversions = pm.DiscreteUniform(name, 0, max_inversions, shape=(n_clusters, n_items - 1))
    a, b = (scope.get_hyperparameter(prior, name) for name in ("precision_a", "precision_b"))
    excess = pm.Beta(scope.qualify_name("excess_precision"), a, b, dims=scope.qualify_dims())

    def decode_inversions(counts: Array) -> list[Array]:
        positions = np.zeros(reference.shape, np.int64)
        positions[:, 1:] = max_inversions - np.clip(counts, 0, max_inversions)
        for j in range(1, n_items):
            positions[:, :j] += positions[:, :j] >= positions[:, [j]]
        return [np.take_along_axis(positions, reference, axis=1)]

    def to_params(centers: Array, precisions: Array) -> Params:
        return {"center": centers, "precision": precisions}

    def compute_gradient(e_step: EStepResult, centers: Array, precisions: Array) -> list[Array]:
        return [model.compute_score(e_step)["precision"]]

    def to_variable_values(params: Params) -> dict[Any, Array]:
        positions = np.take_along_axis(params["center"], reference.argsort(axis=1), axis=1)
        counts = np.tril(positions[..., np.newaxis] < positions[:, np.newaxis]).sum(axis=2)
        excess_values = np.clip(2 * params["precision"] - 1, BOUNDARY_MARGIN, 1 - BOUNDARY_MARGIN)
        return {inversions: counts[:, 1:], excess: excess_values}

    center: Any = NumPyOp(decode_inversions, [pt.TensorType("int64", reference.shape)])(inversions)
    scope.add_deterministic("center_rank", center + 1, "item")
    precision = scope.add_deterministic("precision", (1 + excess) / 2)
    return PyMCBlock([center, precision], to_params, compute_gradient, to_variable_values)
