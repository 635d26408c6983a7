"""Gamma, beta and Dirichlet priors, in PyMC."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.special import zeta

from mixzoo.core.arrays import Array, Params
from mixzoo.inference.pymc.block import PyMCBlock, Scope, build_block
from mixzoo.models.capabilities import EStepResult
from mixzoo.models.families.exponential.dirichlet import CategoricalPrior, MultinomialPrior
from mixzoo.models.families.exponential.priors import ExponentialPrior, GammaPrior, Marginal, MarginalPrior

CENTRAL_DIFFERENCE_STEPS = np.array([-1e-5, 1e-5]).reshape(2, 1, 1)  # on the log or logit scale
BOUNDARY_MARGIN = 1e-6  # the minimum distance of an initial probability from 0 and 1

# From the model's score and the values of the marginals' variables, to the gradient in those variables.
ChainRule = Callable[[Params, Params], Params]


def _build_marginals(
    prior: MarginalPrior, scope: Scope, apply_chain_rule: ChainRule
) -> tuple[PyMCBlock, dict[str, Any]]:
    """The block, and its random variables by parameter name."""
    distributions: dict[str, Any] = {"gamma": pm.Gamma, "beta": pm.Beta}
    variables = {
        name: distributions[marginal.kind](
            scope.qualify_name(name),
            alpha=scope.get_by_cluster(prior, f"{name}_a"),
            beta=scope.get_by_cluster(prior, f"{name}_b"),
            dims=scope.qualify_dims("column"),
        )
        for name, marginal in prior.marginals.items()
    }
    model: Any = prior.model

    def to_params(*arrays: Array) -> Params:
        return prior.from_marginal_values(dict(zip(variables, arrays, strict=True)))

    def compute_gradients(e_step: EStepResult, *arrays: Array) -> list[Array]:
        gradients = apply_chain_rule(model.compute_score(e_step), dict(zip(variables, arrays, strict=True)))
        return [gradients[name] for name in variables]

    def to_variable_values(params: Params) -> dict[Any, Array]:
        values = prior.to_marginal_values(params)
        return {variables[name]: _clip_to_prior(values[name], marginal) for name, marginal in prior.marginals.items()}

    return PyMCBlock(list(variables.values()), to_params, compute_gradients, to_variable_values), variables


def _clip_to_prior(values: Array, marginal: Marginal) -> Array:
    """A maximum-likelihood estimate can lie on the boundary, or in the far tail of the prior."""
    if marginal.kind == "beta":
        return np.clip(values, BOUNDARY_MARGIN, 1 - BOUNDARY_MARGIN)
    return np.clip(values, BOUNDARY_MARGIN * marginal.a / marginal.b, 1e3 * marginal.a / marginal.b)


@build_block.register
def build_marginal_block(prior: MarginalPrior, scope: Scope) -> PyMCBlock:
    """For marginals on the model's stored parameters."""
    return _build_marginals(prior, scope, lambda score, values: score)[0]


@build_block.register
def build_exponential_block(prior: ExponentialPrior, scope: Scope) -> PyMCBlock:
    def apply_chain_rule(score: Params, values: Params) -> Params:
        # `ExponentialFamily.means` has no derivative, but it is elementwise: one central difference serves all entries.
        gradients = {}
        for name, marginal in prior.marginals.items():
            endpoints = marginal.from_unconstrained(marginal.to_unconstrained(values[name]) + CENTRAL_DIFFERENCE_STEPS)
            perturbed = {key: array.repeat(2, axis=0) for key, array in values.items()} | {name: endpoints}
            means = prior.from_marginal_values(perturbed)["mean"]
            gradients[name] = np.vecdot(score["mean"], means[1] - means[0]) / (endpoints[1] - endpoints[0])
        return gradients

    return _build_marginals(prior, scope, apply_chain_rule)[0]


@build_block.register
def build_gamma_block(prior: GammaPrior, scope: Scope) -> PyMCBlock:
    def apply_chain_rule(score: Params, values: Params) -> Params:
        # E[x] = mean, and E[ln x] = ψ(shape) - ln shape + ln mean.
        mean_score, log_score, shape = score["mean"][..., 0], score["mean"][..., 1], values["shape"]
        return {"shape": log_score * (zeta(2, shape) - 1 / shape), "mean": mean_score + log_score / values["mean"]}

    block, variables = _build_marginals(prior, scope, apply_chain_rule)
    scope.add_deterministic("rate", variables["shape"] / variables["mean"], "column")
    return block


def _build_simplex_block(prior: CategoricalPrior, probability: Any, cells: dict[Any, Array]) -> PyMCBlock:
    """`cells` maps each Dirichlet variable to the indices of its entries in `probability`."""

    def compute_gradients(e_step: EStepResult, values: Array) -> list[Array]:
        return [prior.model.compute_score(e_step)["probability"]]

    def to_variable_values(params: Params) -> dict[Any, Array]:
        interior = prior.model.normalize_counts(np.maximum(params["probability"], BOUNDARY_MARGIN))
        return {variable: interior[:, indices] for variable, indices in cells.items()}

    return PyMCBlock([probability], lambda values: {"probability": values}, compute_gradients, to_variable_values)


@build_block.register
def build_multinomial_block(prior: MultinomialPrior, scope: Scope) -> PyMCBlock:
    size = len(prior.model.columns)
    probability = pm.Dirichlet(
        scope.qualify_name("probability"),
        scope.get_by_cluster(prior, "concentration") * np.ones(size),
        dims=scope.qualify_dims("column"),
    )
    return _build_simplex_block(prior, probability, {probability: np.arange(size)})


@build_block.register
def build_categorical_block(prior: CategoricalPrior, scope: Scope) -> PyMCBlock:
    """One variable holds all columns that have the same number of levels. A single level has probability 1."""
    cell_indices, cells = np.arange(prior.model.n_levels.sum()), {}
    probability = pt.ones((scope.n_clusters, len(cell_indices)))
    concentration = scope.get_by_cluster(prior, "concentration") * probability
    for n_levels, _, group_cells in prior.model.column_groups:
        if n_levels > 1:
            indices = cell_indices[group_cells].reshape(-1, n_levels)
            variable = pm.Dirichlet(scope.qualify_name(f"simplex_of_{n_levels}"), concentration[:, indices])
            probability = pt.set_subtensor(probability[:, indices], variable)
            cells[variable] = indices
    return _build_simplex_block(prior, scope.add_deterministic("probability", probability, "cell"), cells)
