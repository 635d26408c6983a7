"""A mixture as an ordinary PyMC model."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

import numpy as np
import pymc as pm

from mixzoo.core.arrays import Array
from mixzoo.core.errors import MixzooError
from mixzoo.core.formatting import format_values
from mixzoo.datasets.weights import SurveyDesign
from mixzoo.inference.bayes.setup import SamplingSetup
from mixzoo.inference.fitter import order_clusters_by_weight
from mixzoo.inference.pymc import centered, exponential, gaussian, generic, grouped, luce, ordinal  # noqa: F401  (they register with `build_block`)
from mixzoo.inference.pymc.block import PyMCBlock, Scope, build_block
from mixzoo.inference.pymc.hyperpriors import evaluate_tensors, is_tensor, select_block_tensors, stack_tensors
from mixzoo.inference.pymc.likelihood import Likelihood
from mixzoo.inference.pymc.observations import Observations
from mixzoo.inference.pymc.observed_variable import MixtureInfo, add_observed_variable
from mixzoo.inference.pymc.support_points import set_support_point
from mixzoo.inference.pymc.weights import build_slope_block, build_weights
from mixzoo.models.mixture import Mixture
from mixzoo.models.parameters.batch import ParameterBatch
from mixzoo.models.weights_prior import SlopePrior


def to_pymc(
    model: Mixture,
    data: Any,
    *,
    priors: Mapping[Any, Any] | None = None,
    concentration: Any = 1.0,
    sample_weight: Any = None,
    labels: Any = None,
    design: SurveyDesign | None = None,
    covariates: Any = None,
    groups: Any = None,
    invariant: Any = True,
) -> pm.Model:
    """The mixture as a PyMC model, with the priors of `sample`, starting at the best optimum.

    Inside a ``with pm.Model()`` block it adds to that model and returns it. The variables have the names and
    coordinates of `sample`'s posterior. The observed variable ``likelihood`` marginalizes the labels.

    The arguments are those of `sample`, but `concentration` and the values in `priors` may also be tensors.
    """
    pymc_model = pm.Model.get_context(error_if_none=False) or pm.Model()
    priors, concentration = stack_tensors(priors), stack_tensors(concentration)
    setup = SamplingSetup.from_data(
        model,
        data,
        evaluate_tensors(priors, pymc_model, "priors"),
        evaluate_tensors(concentration, pymc_model, "concentration"),
        sample_weight,
        labels,
        design,
        covariates,
        groups,
        invariant,
    )
    return ModelTranslation.from_setup(_sort_clusters(setup), pymc_model, priors, concentration).model


def _sort_clusters(setup: SamplingSetup) -> SamplingSetup:
    """`setup` with its best optimum only, whose clusters come largest first unless their priors differ."""
    optimum = setup.optima.take([0])
    if setup.weights_prior.is_exchangeable and all(prior.is_exchangeable for prior in setup.priors):
        order = order_clusters_by_weight(optimum.weights[0], setup.weighted_data.label_constraints)
        optimum = optimum.reorder(order[np.newaxis])
    return replace(setup, optima=optimum)


@dataclass(frozen=True, eq=False)
class ModelTranslation:
    """A PyMC model, and the mapping between its random variables and the mixture's parameters."""

    model: pm.Model
    likelihood: Likelihood
    inputs: list[Any]  # the tensors that `likelihood` takes
    to_weight_variables: Callable[[ParameterBatch], dict[Any, Array]]

    @classmethod
    def from_setup(
        cls,
        setup: SamplingSetup,
        model: pm.Model | None = None,
        priors: Mapping[Any, Any] | None = None,
        concentration: Any = None,
    ) -> ModelTranslation:
        """Add the mixture to `model`, by default a new one. Tensors in the last two arguments override `setup`."""
        n_clusters, model = setup.weighted_data.n_clusters, model or pm.Model(model=None)
        observations = Observations.from_training_data(setup.training_data, n_clusters)
        with model:
            _add_coords(model, {"cluster": setup.training_data.get_cluster_names(n_clusters)})
            has_tensor = is_tensor(concentration)
            weight, to_weight_variables = build_weights(setup, concentration if has_tensor else setup.concentration)
            blocks, tensors = _build_blocks(setup, weight, priors or {})
            likelihood = Likelihood(observations, blocks)
            inputs = [weight, *(tensor for block in blocks for tensor in block.inputs)]
            dims = model.name_for("row"), model.name_for("variable")
            _add_coords(model, dict(zip(dims, (observations.training_data.index, observations.variables), strict=True)))
            add_observed_variable(MixtureInfo(setup, likelihood, has_tensor or bool(tensors)), inputs, dims)
        translation = cls(model, likelihood, inputs, to_weight_variables)
        for name, value in translation.to_point(setup.optima.take(0)).items():
            set_support_point(model.named_vars[name], value)
        return translation

    def to_point(self, param_batch: ParameterBatch) -> dict[str, Array]:
        """The untransformed value of each of the mixture's free random variables, from parameters with no run axis."""
        values = self.to_weight_variables(param_batch)
        for block, params in zip(self.likelihood.blocks, param_batch.block_params, strict=True):
            values |= block.to_random_variables(params)
        return {variable.name: value for variable, value in values.items()}


def _build_blocks(setup: SamplingSetup, weight: Any, priors: Mapping[Any, Any]) -> tuple[list[PyMCBlock], list[Any]]:
    """Add each block's variables to the current model. Also returns the tensors of `priors` that they depend on."""
    data, model, blocks, tensors = setup.weighted_data, pm.modelcontext(None), [], list[Any]()
    scopes = []
    for prior, params, block_name, prefix in zip_longest(
        setup.priors, setup.optima.take(0).block_params, data.blocks.block_names or [], data.blocks.get_prefixes()
    ):
        block_tensors = select_block_tensors(priors, block_name, prior.hyperparameters)
        scopes.append(scope := Scope(prefix or "", data.n_clusters, params, block_tensors, data.blocks.shared_dims))
        _add_coords(model, {scope.qualify_dims(dim)[1]: labels for dim, labels in prior.get_coords().items()})
    for prior, scope in zip(setup.priors, scopes, strict=True):
        if isinstance(prior, SlopePrior):
            blocks.append(build_slope_block(prior, scope, weight, data.rows[-1], data.counts))
        else:
            blocks.append(build_block(prior, scope))
        if unused_names := scope.tensors.keys() - scope.used_names:
            raise MixzooError(
                f"The prior's {format_values(sorted(unused_names))} must be numbers, not a tensor.", parameter="priors"
            )
        tensors += scope.tensors.values()
    return blocks, tensors


def _add_coords(model: pm.Model, coords: Mapping[str, Iterable[Any]]) -> None:
    """Tuples become strings, since ArviZ would read a tuple as a second dimension."""
    for dim, values in coords.items():
        labels = [str(label) if isinstance(label, tuple) else label for label in values]
        if dim in model.coords and list(model.coords[dim] or ()) != labels:
            raise MixzooError(
                f"The model already has a dimension {dim!r}, but the mixture needs it with the labels"
                f" {format_values(labels)}. Rename that dimension, or give it these labels."
            )
        model.add_coord(dim, labels)
