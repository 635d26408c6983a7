"""The prior of a block whose parameters differ by group, in PyMC."""

from dataclasses import replace
from itertools import batched
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from mixzoo.core.arrays import Array, Params
from mixzoo.inference.pymc.block import PyMCBlock, Scope, build_block
from mixzoo.models.capabilities import EStepResult
from mixzoo.models.groups.params import select_group, stack_groups
from mixzoo.models.groups.prior import GroupedPrior


@build_block.register
def build_grouped_block(prior: GroupedPrior, scope: Scope) -> PyMCBlock:
    """Each group has the variables of the inner prior, with the group as a suffix. They share the hyperparameters."""
    model, pymc_model = prior.model, pm.modelcontext(None)
    scopes = [
        replace(scope, suffix=f"_{group}", fitted_params=params)
        for group, params in zip(model.groups, model.split_params(scope.fitted_params, 1), strict=True)
    ]
    blocks = [build_block(prior.inner, group_scope) for group_scope in scopes]
    input_count = len(blocks[0].inputs)
    for name, variable in prior.inner.get_variables(scopes[0].fitted_params).items():
        stacked = pt.stack([pymc_model[group_scope.qualify_name(name)] for group_scope in scopes], axis=1)
        scope.add_deterministic(name, stacked, "group", *variable.dims)

    def to_params(*arrays: Array) -> Params:
        pairs = zip(blocks, batched(arrays, input_count, strict=True), strict=True)
        return stack_groups([block.to_params(*values) for block, values in pairs])

    def compute_gradients(e_step: EStepResult, *arrays: Array) -> list[Array]:
        group_arrays = list(batched(arrays, input_count, strict=True))
        gradients = [[np.zeros_like(x) for x in values if x.dtype.kind == "f"] for values in group_arrays]
        for part, values in model.split_statistics(e_step.prepared_data, e_step.statistics, e_step.params):
            index, memberships = part.group_index, e_step.memberships.take(part.row_indices, axis=2)
            params = select_group(e_step.params, index)
            result = EStepResult(part.prepared_data, params, values[..., 1:], values[..., 0], memberships)
            gradients[index] = list(blocks[index].compute_gradients(result, *group_arrays[index]))
        return [gradient for group_gradients in gradients for gradient in group_gradients]

    def to_variable_values(params: Params) -> dict[Any, Array]:
        pairs = zip(blocks, model.split_params(params, 1), strict=True)
        return {key: value for block, values in pairs for key, value in block.to_random_variables(values).items()}

    return PyMCBlock([x for block in blocks for x in block.inputs], to_params, compute_gradients, to_variable_values)
