"""From the trace of a PyMC model back to the draws of its mixture."""

from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph import clone_replace
from pytensor.graph.traversal import ancestors

from mixzoo.core.errors import MixzooError
from mixzoo.core.formatting import format_values
from mixzoo.core.messages import Argument
from mixzoo.inference.bayes.draws import Draws
from mixzoo.inference.bayes.relabel import relabel_draws
from mixzoo.inference.parallel import numeric_context
from mixzoo.inference.pymc.numpy_op import INTERPRETED_MODE, create_interpreted_function
from mixzoo.inference.pymc.observed_variable import get_inputs, get_mixture_info

SAMPLE_DIMS = ("chain", "draw")
# The statistics of NUTS, and nutpie's name for each.
NUTS_STATISTICS = {
    "diverging": "diverging",
    "energy": "energy",
    "tree_depth": "depth",
    "n_steps": "n_steps",
    "step_size": "step_size",
    "acceptance_rate": "mean_tree_accept",
}


def import_trace(trace: Any, model: pm.Model, name: str | None, relabel: bool) -> Draws:
    """The draws for `Posterior.from_pymc`."""
    draws = read_trace(trace, model, {"engine": "pymc", "seed": 0}, name)
    with numeric_context():
        return relabel_draws(draws) if relabel else draws


def read_trace(trace: Any, model: pm.Model, settings: dict[str, Any], name: str | None = None) -> Draws:
    """The draws, not relabelled, of the mixture in `model` whose observed variable is `name`, or of the only one."""
    variable, posterior = _find_observed_variable(model, name), getattr(trace, "posterior", None)
    if posterior is None or not set(SAMPLE_DIMS) <= set(posterior.dims):
        raise MixzooError(
            t"{Argument('trace')} must be the result of pm.sample or nutpie.sample, with its chain and draw dimensions."
        )
    setup, likelihood, has_hyperpriors = get_mixture_info(variable)
    observations = likelihood.observations.with_matrix(
        np.asarray(model.rvs_to_values[variable].eval(mode=INTERPRETED_MODE))
    )
    if observations is not likelihood.observations:  # `pm.observe` replaced the data
        setup = replace(setup, training_data=observations.training_data, weighted_data=observations.unique_data)
    with numeric_context():
        param_batch = likelihood.to_param_batch(_evaluate_draws(model, get_inputs(variable), posterior))
    settings = settings | ({"has_hyperpriors": 1} if has_hyperpriors else {})
    return setup.create_draws(param_batch, posterior.sizes["chain"], _read_sample_stats(trace), settings)


def _find_observed_variable(model: pm.Model, name: str | None) -> Any:
    if not isinstance(model, pm.Model):
        raise MixzooError(t"{Argument('pymc_model')} must be the pm.Model that was sampled, not {model!r}.")
    variables = {x.name: x for x in model.observed_RVs if get_mixture_info(x) is not None}
    if not variables:
        raise MixzooError(t"{Argument('pymc_model')} has no observed mixture; add one with mz.to_pymc.")
    if name is None and len(variables) == 1:
        (name,) = variables
    if name not in variables:
        raise MixzooError(t"{Argument('name')} must be one of {format_values(variables)}, not {name!r}.", value=name)
    return variables[name]


def _evaluate_draws(model: pm.Model, tensors: list[Any], posterior: xr.DataTree) -> list[np.ndarray]:
    """The values (run, ...) of `tensors` at each draw of the free variables, and at the data of the observed ones."""
    used_variables = set(ancestors(tensors, blockers=model.basic_RVs))
    variables = [x for x in model.free_RVs if x in used_variables]
    if missing_names := [x.name for x in variables if x.name not in posterior.data_vars]:
        raise MixzooError(
            t"{Argument('trace')} lacks {format_values(missing_names)}. Pass the model that was sampled, and keep its"
            t" free variables in var_names."
        )
    placeholders = [x.type() for x in variables]
    replacements = dict(zip(variables, placeholders, strict=True)) | {
        x: model.rvs_to_values[x] for x in model.observed_RVs if x in used_variables
    }
    function = create_interpreted_function(placeholders, clone_replace(tensors, replacements))
    traces = [posterior[x.name].transpose(*SAMPLE_DIMS, ...).to_numpy().astype(x.dtype) for x in variables]
    for variable, values in zip(variables, traces, strict=True):
        if not variable.type.is_valid_value(np.asarray(values[0, 0])):
            raise MixzooError(
                t"{Argument('trace')} has {variable.name!r} with the shape {values.shape[2:]}, but the model has"
                t" {variable.type.shape}. Pass the model that was sampled."
            )
    indices = np.ndindex(*(posterior.sizes[dim] for dim in SAMPLE_DIMS))
    results = [function(*(values[index] for values in traces)) for index in indices]
    return [np.array(values) for values in zip(*results, strict=True)]


def _read_sample_stats(trace: Any) -> dict[str, np.ndarray]:
    """The statistics of NUTS that `trace` has, with one value for each draw."""
    statistics, results = getattr(trace, "sample_stats", {}), {}
    for name, nutpie_name in NUTS_STATISTICS.items():
        values = statistics.get(name, statistics.get(nutpie_name))
        if values is not None and set(values.dims) == set(SAMPLE_DIMS):
            results[name] = values.transpose(*SAMPLE_DIMS).to_numpy().ravel()
    return results
