"""The observed variable of a mixture, whose labels are marginalized."""

from typing import Any, NamedTuple

import pymc as pm
import pytensor.tensor as pt

from mixzoo.inference.bayes.setup import SamplingSetup
from mixzoo.inference.pymc.likelihood import Likelihood
from mixzoo.inference.pymc.numpy_op import NumPyOp, create_seed

OBSERVED_NAME = "likelihood"


class MixtureInfo(NamedTuple):
    """What an observed variable carries, so that a trace can be read even after `pm.do` or `pm.observe`."""

    setup: SamplingSetup
    likelihood: Likelihood
    has_hyperpriors: bool


def get_mixture_info(variable: Any) -> Any:
    """The `MixtureInfo` of a random variable, or None if it is not a mixture's observed variable."""
    return getattr(variable.owner.op, "mixture_info", None)


def get_inputs(variable: Any) -> list[Any]:
    """The tensors that the likelihood of the observed `variable` takes."""
    input_count = 1 + sum(len(block.inputs) for block in get_mixture_info(variable).likelihood.blocks)
    return list(variable.owner.inputs[1 : 1 + input_count])  # they follow `size`


def add_observed_variable(info: MixtureInfo, inputs: list[Any], dims: tuple[str, ...]) -> None:
    """Add the matrix of observations to the current model. Its log-probability has an entry for each row."""
    likelihood, matrix = info.likelihood, info.likelihood.observations.matrix
    matrix_type = pt.TensorType(matrix.dtype.name, matrix.shape)
    logp_op = NumPyOp(
        likelihood.compute_logp, [pt.TensorType("float64", matrix.shape[:1])], likelihood.compute_gradients, 1
    )

    def dist(*arguments: Any) -> Any:
        return NumPyOp(likelihood.sample_matrix, [matrix_type])(create_seed(), *arguments[:-1])  # the last is `size`

    input_dims = [",".join(f"d{index}_{axis}" for axis in range(x.ndim)) for index, x in enumerate(inputs)]
    variable = pm.CustomDist(
        OBSERVED_NAME,
        *inputs,
        dist=dist,
        logp=lambda value, *arguments: logp_op(value, *arguments),
        support_point=lambda variable, *arguments: pt.constant(matrix),
        signature=f"({'),('.join(input_dims)})->(row,variable)",
        dtype=matrix.dtype.name,
        class_name="Mixture",
        # As a tensor, NaN is not a value for PyMC to impute.
        observed=pt.constant(matrix),
        dims=dims,
    )
    type(variable.owner.op).mixture_info = info  # `CustomDist` creates a type for each variable
