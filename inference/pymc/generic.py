"""`GenericPrior` in PyMC, for every family that has no prior of its own."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from mixzoo.core.arrays import Array, Params
from mixzoo.inference.pymc.block import PyMCBlock, Scope, build_block
from mixzoo.inference.pymc.numpy_op import NumPyOp
from mixzoo.models.capabilities import EStepResult
from mixzoo.models.generic_kernel import ConditionalPosterior
from mixzoo.models.generic_prior import GenericPrior


@build_block.register
def build_generic_block(prior: GenericPrior, scope: Scope) -> PyMCBlock:
    """The free variable is the unconstrained vector. The reported parameters have no gradient."""
    location, scale = pt.as_tensor(prior.location), pt.as_tensor(prior.scale)
    for name, (indices, hint) in prior._named_coordinates.items():
        if f"{name}_location" in scope.tensors:
            values = scope.get_hyperparameter(prior, f"{name}_location")
            location = location[indices].set((values - hint.offset) / hint.factor)
        if f"{name}_scale" in scope.tensors:
            scale = scale[indices].set(scope.get_hyperparameter(prior, f"{name}_scale") / hint.factor)
    vector = pm.Normal(scope.qualify_name("unconstrained"), location, scale, shape=prior.location.shape)

    def report_params(values: Array) -> list[Array]:
        with np.errstate(all="ignore"):
            return [x.values[0] for x in prior.get_variables(prior.to_params(values[np.newaxis].copy())).values()]

    variables = prior.get_variables(scope.fitted_params)
    output_types = [pt.TensorType("float64", variable.values.shape) for variable in variables.values()]
    outputs = NumPyOp(report_params, output_types).make_node(vector).outputs
    for (name, variable), output in zip(variables.items(), outputs, strict=True):
        scope.add_deterministic(name, output, *variable.dims)

    def compute_gradients(e_step: EStepResult, vectors: Array) -> list[Array]:
        conditional = ConditionalPosterior(prior, e_step.prepared_data, np.ascontiguousarray(e_step.memberships))
        return [conditional.compute_loglik_and_gradient(vectors)[1]]

    def to_variable_values(params: Params) -> dict[Any, Array]:
        return {vector: prior.to_vector({name: values[np.newaxis] for name, values in params.items()})[0]}

    return PyMCBlock([vector], prior.to_params, compute_gradients, to_variable_values)
