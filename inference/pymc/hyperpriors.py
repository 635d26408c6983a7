"""Hyperparameters that are PyTensor tensors, such as the random variables of the enclosing model."""

from collections.abc import Mapping
from typing import Any

import pymc as pm
import pytensor
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors

from mixzoo.core.errors import MixzooError
from mixzoo.core.messages import Argument
from mixzoo.inference.pymc.numpy_op import INTERPRETED_MODE


def is_tensor(value: Any) -> bool:
    return isinstance(value, Variable)


def stack_tensors(value: Any) -> Any:
    """`value` with each list that contains a tensor as one tensor, also within mappings."""
    if isinstance(value, Mapping):
        return {key: stack_tensors(item) for key, item in value.items()}
    if isinstance(value, list | tuple) and any(map(is_tensor, items := list(map(stack_tensors, value)))):
        return pytensor.tensor.stack(items)
    return value


def evaluate_tensors(value: Any, model: pm.Model, name: str) -> Any:
    """The argument `name` with each tensor replaced by its value at the initial point of `model`.

    `SamplingSetup` validates those values, and chooses the start with them.
    """
    if isinstance(value, Mapping):
        return {key: evaluate_tensors(item, model, name) for key, item in value.items()}
    if not is_tensor(value):
        return value
    (tensor,) = model.replace_rvs_by_values([value])
    if any(isinstance(variable.type, pytensor.tensor.random.type.RandomType) for variable in ancestors([tensor])):
        raise MixzooError(
            t"{Argument(name)} has a random variable that is not in the current model. Create it with a name, and call"
            t" to_pymc, inside the same `with pm.Model():` block.",
            parameter=name,
        )
    with pytensor.config.change_flags(mode=INTERPRETED_MODE):
        point = model.initial_point(random_seed=0) if model.free_RVs else {}
        return tensor.eval({x: point[x.name] for x in model.value_vars}, on_unused_input="ignore")


def select_block_tensors(priors: Mapping[Any, Any], block_name: Any, names: Any) -> dict[str, Any]:
    """The tensors in `priors` for the block's hyperparameters `names`. A mapping under `block_name` has precedence."""
    values = {name: priors[name] for name in names if name in priors}
    if isinstance(overrides := priors.get(block_name), Mapping):
        values |= overrides
    return {name: value for name, value in values.items() if is_tensor(value)}
