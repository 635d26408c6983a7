"""The prior of Plackett-Luce clusters, in PyMC."""

import numpy as np
import pymc as pm

from mixzoo.core.arrays import Array, Params
from mixzoo.inference.pymc.block import PyMCBlock, Scope, build_block
from mixzoo.models.capabilities import EStepResult
from mixzoo.models.families.ranking.luce import WorthPrior


@build_block.register
def build_worth_block(prior: WorthPrior, scope: Scope) -> PyMCBlock:
    model = prior.model
    concentration = scope.get_by_cluster(prior, "worth_concentration") * np.ones(len(model.items))
    worth = pm.Dirichlet(scope.qualify_name("worth"), concentration, dims=scope.qualify_dims("item"))

    def compute_gradient(e_step: EStepResult, worths: Array) -> list[Array]:
        return [model.compute_score(e_step)["score"] / worths]  # the model's parameter is ln(worth)

    def to_variable_values(params: Params) -> dict[object, Array]:
        worths = np.exp(np.maximum(params["score"], -28))  # in the interior of the simplex
        return {worth: worths / worths.sum(axis=1, keepdims=True)}

    return PyMCBlock([worth], model.worths_to_params, compute_gradient, to_variable_values)
