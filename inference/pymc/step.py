"""A PyMC step method for discrete parameters, such as modes and central orderings."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pymc.step_methods.compound import BlockedStep

from mixzoo.core.arrays import Array
from mixzoo.inference.bayes.gibbs import GibbsChains
from mixzoo.inference.bayes.setup import SamplingSetup
from mixzoo.inference.pymc.model import ModelTranslation
from mixzoo.inference.pymc.numpy_op import create_interpreted_function


class DiscreteGibbsStep(BlockedStep):
    """One Gibbs iteration, whose update is kept only for the blocks that have discrete parameters.

    The blocks are independent given the labels, so this leaves the posterior invariant. The continuous parameters
    of those blocks are updated too, since a mode seldom changes while its precision is fixed.
    """

    name = "discrete_moves"

    def __init__(self, vars: Sequence[Any], translation: ModelTranslation, setup: SamplingSetup) -> None:
        model, optimum = translation.model, setup.optima.take(0)
        self.vars, self.var_names = list(vars), tuple(variable.name for variable in vars)
        self.setup, self.likelihood, self.rng = setup, translation.likelihood, np.random.default_rng(0)
        self.value_names = [variable.name for variable in model.value_vars]
        self.compute_inputs = create_interpreted_function(
            model.value_vars, model.replace_rvs_by_values(translation.inputs)
        )
        self.updated_blocks = []
        for index, block in enumerate(self.likelihood.blocks):
            variables = list(block.to_random_variables(optimum.block_params[index]))
            names = [model.rvs_to_values[variable].name for variable in variables]
            if set(names) & set(self.var_names):
                transformed = [_apply_transform(variable, model.rvs_to_transforms[variable]) for variable in variables]
                self.updated_blocks.append((index, names, create_interpreted_function(variables, transformed)))
        self.reset_tuning()

    def reset_tuning(self) -> None:
        self.tune = True
        self.adaptation_states: tuple[dict[str, Any], ...] = ()

    def step(self, point: dict[str, Array]) -> tuple[dict[str, Array], list[dict[str, Any]]]:
        setup, point = self.setup, dict(point)
        with np.errstate(all="ignore"):
            inputs = self.compute_inputs(*(point[name] for name in self.value_names))
            param_batch = self.likelihood.to_param_batch([array[np.newaxis] for array in inputs])
            chains = GibbsChains(
                setup.priors, setup.concentration, param_batch, self.rng, self.adaptation_states, swaps_labels=False
            )
            chains, _ = chains.sample_trace(setup.weighted_data, n_draws=1, thin=1, is_tuning=self.tune)
        self.adaptation_states = chains.adaptation_states
        block_params = chains.param_batch.take(0).block_params
        for index, names, transform_values in self.updated_blocks:
            block = self.likelihood.blocks[index]
            point.update(
                zip(names, transform_values(*block.to_random_variables(block_params[index]).values()), strict=True)
            )
        return point, [{}]


def _apply_transform(variable: Any, transform: Any) -> Any:
    """A new tensor with the value of `variable` on the sampler's scale."""
    return transform.forward(variable, *variable.owner.inputs) if transform else variable + 0
