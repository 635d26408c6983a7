"""The priors of DSO and unimodal multinomial clusters, in PyMC."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import simplex
from scipy.special import binom

from mixzoo.core.arrays import Array, Params
from mixzoo.inference.pymc.block import PyMCBlock, Scope, build_block
from mixzoo.inference.pymc.precision_trend import add_trend
from mixzoo.models.capabilities import EStepResult
from mixzoo.models.families.ordinal.dso_prior import DSOPrior
from mixzoo.models.families.ordinal.dso_variant_prior import DSOTrendPrior, DSOVariantPrior
from mixzoo.models.families.ordinal.mode_prior import ModePrior
from mixzoo.models.families.ordinal.unimodal_prior import UnimodalPrior

BOUNDARY_MARGIN = 1e-12  # keeps the logit of a precision and the logarithm of a spacing finite


def _get_mode_probabilities(prior: ModePrior, scope: Scope) -> Any:
    """Shaped (cluster, column, level), with 0 after a column's last level."""
    n_levels = prior.model.n_levels
    is_level = np.tile(np.arange(n_levels.max()) < n_levels[:, np.newaxis], (scope.n_clusters, 1, 1))
    weights = scope.get_hyperparameter(prior, "mode_probability") * is_level
    return weights / weights.sum(axis=2, keepdims=True)


@build_block.register
def build_dso_block(prior: DSOPrior | DSOVariantPrior, scope: Scope) -> PyMCBlock:
    model, dims, probabilities = prior.model, scope.qualify_dims("column"), _get_mode_probabilities(prior, scope)
    if "mode_probability" in scope.tensors or np.ptp(prior.mode_probability):
        # Modes count from 1, so the category 0 has probability 0.
        padded = pt.concatenate([pt.zeros_like(probabilities[..., :1]), probabilities], axis=2)
        mode = pm.Categorical(scope.qualify_name("mode"), padded, dims=dims)
    else:
        mode = pm.DiscreteUniform(scope.qualify_name("mode"), 1, model.n_levels, dims=dims)
    a, b = (scope.get_by_cluster(prior, name) for name in ("precision_a", "precision_b"))
    precision = pm.Beta(scope.qualify_name("precision"), a, b, dims=dims)

    def to_params(modes: Array, precisions: Array) -> Params:
        return {"mode": modes, "precision": precisions}

    def compute_gradients(e_step: EStepResult, modes: Array, precisions: Array) -> list[Array]:
        return [model.compute_score(e_step)["precision"]]

    def to_variable_values(params: Params) -> dict[Any, Array]:
        return {mode: params["mode"] + 1, precision: np.clip(params["precision"], BOUNDARY_MARGIN, 1 - BOUNDARY_MARGIN)}

    mode_index = pt.clip(mode, 1, model.n_levels) - 1  # Metropolis also evaluates proposals outside the scale
    return PyMCBlock([mode_index, precision], to_params, compute_gradients, to_variable_values)


@build_block.register
def build_dso_trend_block(prior: DSOTrendPrior, scope: Scope) -> PyMCBlock:
    return add_trend(build_dso_block(prior, scope), prior, scope, prior.model.has_free_trend)


@build_block.register
def build_unimodal_block(prior: UnimodalPrior, scope: Scope) -> PyMCBlock:
    """A column's probabilities are sorted values, and for each but the largest, whether it is left of the mode.

    One pair of variables holds all columns that have the same number of levels.
    """
    model, mode_probabilities = prior.model, _get_mode_probabilities(prior, scope)
    shape = scope.n_clusters, len(model.n_levels)
    concentrations = scope.get_by_cluster(prior, "concentration") * np.ones(shape)
    cell_indices, column_indices, variables = np.arange(model.n_levels.sum()), np.arange(len(model.n_levels)), []
    probability, mode = pt.ones((scope.n_clusters, len(cell_indices))), pt.ones(shape, "int64")
    for n_levels, group_columns, group_cells in model.column_groups:
        columns, cells = column_indices[group_columns], cell_indices[group_cells].reshape(-1, n_levels)
        spacings = _create_spacings(
            scope.qualify_name(f"spacings_of_{n_levels}"),
            concentrations[:, columns, np.newaxis] * np.ones(n_levels),
            n_levels,
        )
        is_left = _create_sides(
            scope.qualify_name(f"is_left_of_{n_levels}"), mode_probabilities[:, columns, :n_levels], n_levels
        )
        sides = pt.concatenate([pt.zeros_like(is_left[..., :1]), 1 - 2 * pt.clip(is_left, 0, 1)], axis=2)
        values = pt.take_along_axis(_sum_spacings(spacings, n_levels), pt.argsort(sides * np.arange(n_levels)), axis=2)
        probability, mode = probability[:, cells].set(values), mode[:, columns].inc(is_left.sum(axis=2))
        variables.append((spacings, is_left, cells))
    scope.add_deterministic("mode", mode, "column")

    def compute_gradients(e_step: EStepResult, values: Array) -> list[Array]:
        return [model.compute_score(e_step)["probability"]]

    def to_variable_values(params: Params) -> dict[Any, Array]:
        values = {}
        for spacings, is_left, cells in variables:
            order = np.argsort(-params["probability"][:, cells], kind="stable")
            differences = -np.diff(np.take_along_axis(params["probability"][:, cells], order, 2), append=0)
            scaled = np.maximum(differences * np.arange(1, cells.shape[1] + 1), BOUNDARY_MARGIN)
            values[spacings] = scaled / scaled.sum(axis=2, keepdims=True)
            values[is_left] = (order[..., 1:] < order[..., :1]).astype(np.int64)
        return values

    inputs = [scope.add_deterministic("probability", probability, "cell")]
    return PyMCBlock(inputs, lambda values: {"probability": values}, compute_gradients, to_variable_values)


def _sum_spacings(spacings: Any, n_levels: int) -> Any:
    """The descending probabilities whose j-th difference, times j, is the j-th of `spacings`."""
    return pt.cumsum((spacings / np.arange(1, n_levels + 1))[..., ::-1], axis=-1)[..., ::-1]


def _create_spacings(name: str, concentrations: Any, n_levels: int) -> Any:
    """The spacings of a sorted symmetric Dirichlet draw. They sum to 1, and the Jacobian cancels the m! orders."""

    def dist(concentrations: Any, size: Any) -> Any:
        values = -pt.sort(-pm.Dirichlet.dist(concentrations, size=size))
        return pt.inc_subtensor(values[..., :-1], -values[..., 1:]) * np.arange(1, n_levels + 1)

    def logp(spacings: Any, concentrations: Any) -> Any:
        return pm.logp(pm.Dirichlet.dist(concentrations), _sum_spacings(spacings, n_levels), warn_rvs=False)

    return pm.CustomDist(name, concentrations, dist=dist, logp=logp, signature="(m)->(m)", default_transform=simplex)


def _create_sides(name: str, mode_probabilities: Any, n_levels: int) -> Any:
    """Indicators whose sum is the index of the mode, and which are exchangeable given that sum."""

    def dist(probabilities: Any, size: Any) -> Any:
        modes = pm.Categorical.dist(probabilities, size=size)
        keys = pm.Uniform.dist(shape=(*probabilities.shape[:-1], n_levels - 1))
        return (pt.argsort(keys) < modes[..., np.newaxis]).astype("int64")

    def logp(is_left: Any, probabilities: Any) -> Any:
        is_mode = pt.eq(is_left.sum(axis=-1, keepdims=True), np.arange(n_levels))
        mass = (is_mode * probabilities / binom(n_levels - 1, np.arange(n_levels))).sum(axis=-1)
        return pt.switch(((is_left >= 0) & (is_left <= 1)).all(axis=-1), pt.log(mass), -np.inf)

    return pm.CustomDist(name, mode_probabilities, dist=dist, logp=logp, signature="(m)->(n)", dtype="int64")
