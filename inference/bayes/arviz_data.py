"""Conversion between `Draws` and ArviZ's `DataTree`."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from mixzoo.core.arrays import Array, stack_padded
from mixzoo.core.errors import DataWarning, MixzooError
from mixzoo.core.formatting import format_values
from mixzoo.core.messages import Advice, Argument
from mixzoo.core.serialization import from_arrays, to_arrays
from mixzoo.core.serialization.data_tree import STATE_GROUP
from mixzoo.inference.bayes.draws import Draws
from mixzoo.inference.bayes.marginal_likelihood import compute_marginal_likelihood
from mixzoo.inference.encoded_data import EncodedData
from mixzoo.inference.parallel import numeric_context
from mixzoo.inference.weighted_data import WeightedData
from mixzoo.models.parameters.batch import ParameterBatch

# Limits on the number of values in a group that is indexed by draw and row.
MAX_DEFAULT_VALUES = 5e7
MAX_REQUESTED_VALUES = 1e9
MAX_EXPANDED_ROWS = 1e6  # frequency weights are expanded into at most this many observations
SAMPLE_DIMS = ("chain", "draw")
RENAMED_DIMENSIONS = {"column": "feature", "column2": "feature2"}  # ArviZ lays out its panels along `column`
RESERVED_NAMES = {"chain", "draw", "sample", "column", "plot_axis"}  # dimensions that ArviZ creates


def to_arviz(
    draws: Draws, log_likelihood: bool | None, predictive: bool, rng: np.random.Generator, group: str = "posterior"
) -> xr.DataTree:
    """The ArviZ groups of `draws`, with the parameters in `group`: "posterior" or "prior"."""
    row_indices, row_labels = select_observations(draws.training_data)
    weighted_data = draws.create_weighted_data().take(row_indices, np.ones(len(row_indices)))
    observations, integer_names = _name_observations(weighted_data)
    row_coords = {"row": _to_netcdf_labels(row_labels)}
    sample_stats = {name: (SAMPLE_DIMS, _split_chains(draws, values)) for name, values in draws.sample_stats.items()}
    hyperparameters = {f"prior_{name}": value for name, value in draws.get_hyperparameters().items()}
    groups = {
        group: _create_parameter_group(draws),
        "sample_stats_prior" if group == "prior" else "sample_stats": _create_dataset(
            sample_stats, _create_sample_coords(draws)
        ),
        "observed_data": xr.Dataset(observations, row_coords),
        "constant_data": _create_unlabelled_dataset(hyperparameters),
    }
    if group == "posterior" and (log_priors := _compute_log_priors(draws)):
        variables = {name: (SAMPLE_DIMS, _split_chains(draws, values)) for name, values in log_priors.items()}
        groups["log_prior"] = _create_dataset(variables, _create_sample_coords(draws))
    if _should_store_log_likelihood(log_likelihood, draws, len(row_indices)):
        groups["log_likelihood"] = _create_log_likelihood_group(draws, row_indices, row_coords)
    if predictive:
        groups[f"{group}_predictive"] = _create_predictive_group(draws, weighted_data, groups["observed_data"], rng)
    data_groups = {name: groups[name] for name in ("observed_data", f"{group}_predictive") if name in groups}
    groups |= {name: _escape_slashes(table) for name, table in _cast_to_integers(data_groups, integer_names).items()}
    if predictive and "log_likelihood" in groups:
        groups["log_likelihood"] = _add_variable_aliases(groups["log_likelihood"], groups["observed_data"])
    groups[STATE_GROUP] = _create_state_group(draws)
    return xr.DataTree.from_dict(groups)


def select_variable(tree: xr.DataTree, name: Any) -> xr.DataTree:
    """`tree`, which has replicates, with `name` as the only variable of its data groups and of its log-likelihood."""
    names = list(tree["observed_data"].data_vars)
    if name not in names:
        raise MixzooError(t"{Argument('variable')} must be one of {format_values(names)}, not {name!r}.", value=name)
    groups = {group: node.to_dataset() for group, node in tree.children.items()}
    for group in ("observed_data", "posterior_predictive"):
        groups[group] = groups[group][[name]]
    if "log_likelihood" in groups:
        row_values = groups["log_likelihood"]["rows"].reset_coords(drop=True)
        groups["log_likelihood"] = _select_observed_rows(row_values, groups["observed_data"][name]).to_dataset(
            name=name
        )
    return xr.DataTree.from_dict(groups)


def from_arviz(data: Any) -> Draws:
    """The draws stored in the result of `sample`, or in a selection of its chains and draws."""
    group = getattr(data, STATE_GROUP, None)
    if not isinstance(group, xr.DataTree) or not set(SAMPLE_DIMS) <= set(group.dims):
        raise MixzooError("Posterior takes the result of mz.sample, with its chain and draw dimensions.")
    # The tree may have been transposed. The other dimensions are named `{variable}_dim_{axis}`, so they sort by axis.
    state = group.to_dataset()
    state = state.transpose(*SAMPLE_DIMS, *sorted(set(state.dims) - set(SAMPLE_DIMS), key=str))

    def merge_chains(name: str) -> Array:
        return np.ascontiguousarray(
            state[name].to_numpy().reshape(state.sizes["chain"] * state.sizes["draw"], *state[name].shape[2:])
        )

    draws = from_arrays({str(name): array.to_numpy() for name, array in state.items() if "chain" not in array.dims})
    block_params = tuple(
        {name: merge_chains(f"part{block_index}_{name}") for name in params}
        for block_index, params in enumerate(draws.param_batch.block_params)
    )
    param_batch = ParameterBatch(merge_chains("weights"), block_params)
    sample_stats = {name: merge_chains(f"stat_{name}") for name in draws.sample_stats}
    return replace(draws, n_chains=state.sizes["chain"], param_batch=param_batch, sample_stats=sample_stats)


def _split_chains(draws: Draws, array: Array) -> Array:
    return array.reshape(draws.n_chains, len(array) // draws.n_chains, *array.shape[1:])


def _create_sample_coords(draws: Draws) -> dict[str, Array]:
    return {"chain": np.arange(draws.n_chains), "draw": np.arange(len(draws.param_batch) // draws.n_chains)}


def _create_parameter_group(draws: Draws) -> xr.Dataset:
    coords = _create_sample_coords(draws) | {
        dim: _to_netcdf_labels(labels) for dim, labels in draws.get_coords().items()
    }
    variables = {
        name: ((*SAMPLE_DIMS, "cluster", *variable.dims), variable.values)
        for name, variable in draws.get_variables().items()
    }
    settings = {name: value for name, value in draws.settings.items() if name != "options"}
    return _rename_dimensions(_create_dataset(variables, coords)).assign_attrs(settings, inference_library="mixzoo")


def _create_log_likelihood_group(draws: Draws, row_indices: Array, row_coords: dict[str, Array]) -> xr.Dataset:
    training_data, unique_data = draws.training_data, draws.create_unique_data()
    indices_among_weighted = np.cumsum(training_data.weights > 0)[row_indices] - 1
    unique_indices = training_data.unique_rows.inverse_indices[indices_among_weighted]
    values = np.empty((len(draws.param_batch), len(row_indices)))
    with numeric_context():
        compute_marginal_likelihood(unique_data, draws.param_batch, values[:, : len(unique_data)])
    for draw_values in values:  # expanded in place, since a second array of this size costs as much as the likelihood
        draw_values[:] = draw_values.take(unique_indices)
    variables = {"rows": ((*SAMPLE_DIMS, "row"), _split_chains(draws, values))}
    return _create_dataset(variables, _create_sample_coords(draws) | row_coords)


def _add_variable_aliases(log_likelihood: xr.Dataset, observed_data: xr.Dataset) -> xr.Dataset:
    """Add a view of `rows` under the name and dimensions of each observed variable, where LOO-PIT looks for it.

    They are coordinates: `az.loo` needs a single data variable, and `az.psense` sums over all data variables.
    """
    aliases = {}
    for name, observed in observed_data.drop_vars("rows", errors="ignore").items():
        row_values = _select_observed_rows(log_likelihood["rows"], observed).variable
        sizes = dict(row_values.sizes) | dict(observed.sizes)
        aliases[name] = row_values if observed.ndim == 1 else row_values.set_dims(sizes)
    return log_likelihood.assign_coords(dict(observed_data.coords) | aliases)


def _select_observed_rows(row_values: xr.DataArray, observed: xr.DataArray) -> xr.DataArray:
    """`row_values` along the row dimension of `observed`, which may omit the rows where that variable is missing."""
    dimension = observed.dims[0]
    if dimension == "row":
        return row_values
    return row_values.sel(row=observed[dimension].to_numpy()).rename(row=dimension)


def _compute_log_priors(draws: Draws) -> dict[str, Array]:
    """The terms (draw,) of the log prior density by name; empty if a user's prior does not define its density."""
    if draws.settings.get("has_hyperpriors"):  # `draws.priors` hold only the initial values of the hyperparameters
        return {}
    log_priors, names = {"weight": draws.weights_prior.compute_log_prior(draws.param_batch)}, {"weight"}
    for prefix, prior, params in zip(draws.prefixes, draws.priors, draws.param_batch.block_params, strict=True):
        name = "coefficient" if prior is draws.weights_prior.slope_prior else f"{prefix}parameters"
        try:
            with numeric_context():
                log_priors[_reserve_name(name, names)] = prior.compute_log_prior(params)
        except NotImplementedError:
            return {}
    return log_priors


def _create_predictive_group(
    draws: Draws, weighted_data: WeightedData, observed_data: xr.Dataset, rng: np.random.Generator
) -> xr.Dataset:
    """One replicate of `weighted_data` for each draw, under the names of `observed_data`."""
    draw_count = len(draws.param_batch)
    _validate_group_size("Replicated data", draw_count * observed_data.nbytes / 8)
    replicates = [
        weighted_data.simulate_replicate(draws.param_batch.take(draw), rng).rows for draw in range(draw_count)
    ]
    stacked_rows = tuple(map(stack_padded, zip(*replicates, strict=True)))
    arrays, _ = _name_observations(replace(weighted_data, rows=stacked_rows))
    shape = (draws.n_chains, -1, len(weighted_data))
    variables = {
        name: ((*SAMPLE_DIMS, *array.dims), array.values.reshape(*shape, *array.shape[1:]))
        for name, array in arrays.items()
    }
    return xr.Dataset(variables, _create_sample_coords(draws) | dict(observed_data.coords))


def _create_state_group(draws: Draws) -> xr.Dataset:
    """`draws` serialized with a single draw, beside its arrays by chain and draw, which users can then subset."""
    arrays = {"weights": draws.param_batch.weights} | {
        f"stat_{name}": values for name, values in draws.sample_stats.items()
    }
    for block_index, params in enumerate(draws.param_batch.block_params):
        arrays |= {f"part{block_index}_{name}": values for name, values in params.items()}
    arrays_by_chain = {name: _split_chains(draws, values) for name, values in arrays.items()}
    template = replace(
        draws, param_batch=draws.param_batch.take([0]), sample_stats=dict.fromkeys(draws.sample_stats, np.zeros(1))
    )
    header = _create_unlabelled_dataset(to_arrays(template))
    state = header.assign(_create_unlabelled_dataset(arrays_by_chain, SAMPLE_DIMS))
    return state.assign_coords(_create_sample_coords(draws))


def select_observations(training_data: EncodedData) -> tuple[Array, pd.Index]:
    """The index of each observation's training row, and its label. A row of weight 3 is three observations."""
    weights = training_data.weights
    if weights.max() > 1 and not (weights % 1).any() and weights.sum() <= MAX_EXPANDED_ROWS:
        return np.repeat(np.arange(len(weights)), weights.astype(int)), pd.RangeIndex(int(weights.sum()))
    labels = training_data.index[weights > 0]
    return np.flatnonzero(weights), labels if labels.is_unique else pd.RangeIndex(len(labels))


def _should_store_log_likelihood(is_requested: bool | None, draws: Draws, row_count: int) -> bool:
    """Resolve the `log_likelihood` option. None means yes if possible, and otherwise a warning."""
    weights, value_count = draws.training_data.weights, row_count * len(draws.param_batch)
    has_unit_weights = row_count == weights.sum() and not (weights % 1).any()  # after expansion
    if is_requested and not has_unit_weights:
        raise MixzooError(
            t"{Argument('log_likelihood', True)} needs integer weights that sum to at most {MAX_EXPANDED_ROWS:,.0f}."
        )
    if is_requested:
        _validate_group_size("The log-likelihood", value_count)
    elif is_requested is None and (value_count > MAX_DEFAULT_VALUES or not has_unit_weights):
        reason = f"would take {value_count * 8e-9:.1f} GB" if has_unit_weights else "cannot represent these weights"
        advice = Advice(" mz.Posterior(result).loo() does not need it.", "")
        warnings.warn(DataWarning(t"The pointwise log-likelihood {reason}, so it is left out.{advice}"), stacklevel=4)
        return False
    return is_requested is not False


def _validate_group_size(description: str, value_count: float) -> None:
    if value_count > MAX_REQUESTED_VALUES:
        raise MixzooError(
            t"{description} would hold {value_count:,.0f} values; the limit is {MAX_REQUESTED_VALUES:,.0f}."
            t" Reduce {Argument('draws')}."
        )


def _name_observations(weighted_data: WeightedData) -> tuple[dict[str, xr.DataArray], list[str]]:
    """The observed variables under distinct names, and the names of those that follow a discrete distribution."""
    blocks, block_variables = weighted_data.blocks, []
    for prefix, model, rows in zip(blocks.get_prefixes(), blocks.models, weighted_data.rows, strict=False):
        block_variables.append(
            {
                name: (array.rename({dim: f"{prefix}{dim}" for dim in array.dims[1:]}), model.encoder.is_discrete)
                for name, array in model.encoder.to_observed_data(rows).items()
            }
        )
    merged = blocks.merge_by_variable(block_variables)
    reserved_names = RESERVED_NAMES | {dim for array, _ in merged.values() for dim in array.dims}
    used_names, variables, discrete_names = {*reserved_names, *merged}, {}, []
    for key, (array, is_discrete) in merged.items():
        name = key if isinstance(key, str) and key not in reserved_names else _reserve_name(str(key), used_names)
        variables[name] = array
        if is_discrete:
            discrete_names.append(name)
    return variables, discrete_names


def _reserve_name(name: str, used_names: set[Any]) -> str:
    """`name` with as many trailing underscores as make it unique. The result is added to `used_names`."""
    while name in used_names:
        name += "_"
    used_names.add(name)
    return name


def _cast_to_integers(groups: dict[str, xr.Dataset], names: list[str]) -> dict[str, xr.Dataset]:
    """The observed and replicated data with the variables `names` as integers, by which ArviZ detects discrete data.

    Integers cannot be NaN, so a variable with missing values keeps its observed rows only, along `{name}_row`.
    The average ranks of tied items are not integers and stay floats.
    """
    observed = groups["observed_data"]
    used_names = set(observed.variables)
    variables: dict[str, dict[str, xr.DataArray]] = {group: {} for group in groups}
    for name in names:
        arrays, is_observed = [table[name] for table in groups.values()], observed[name].notnull()
        if not is_observed.all():
            dimension = _reserve_name(f"{name}_row", used_names)
            arrays = [array.isel(row=is_observed.to_numpy()).rename(row=dimension) for array in arrays]
        # The bound excludes infinite and overflowing counts, which a diffuse prior can simulate.
        if all(((array.values == np.rint(array.values)) & (abs(array.values) < 2.0**63)).all() for array in arrays):
            for group, array in zip(groups, arrays, strict=True):
                variables[group][name] = array.astype(np.int64)
    return {group: table.assign(variables[group]) for group, table in groups.items()}


def _rename_dimensions(table: xr.Dataset) -> xr.Dataset:
    return table.rename({old: new for old, new in RENAMED_DIMENSIONS.items() if old in table.dims})


def _escape_slashes(table: xr.Dataset) -> xr.Dataset:
    """Replace each slash in a name by an underscore, since netCDF reads a slash as a group separator."""
    used_names = {*table.variables, *table.dims}
    names_with_slash = sorted(name for name in map(str, used_names) if "/" in name)
    return table.rename({name: _reserve_name(name.replace("/", "_"), used_names) for name in names_with_slash})


def _to_netcdf_labels(labels: Any) -> Array:
    """`labels` as NumPy numbers or dates if they are such, and otherwise as strings."""
    index = pd.Index(labels, tupleize_cols=False).to_flat_index()
    is_supported = isinstance(index.dtype, np.dtype) and index.dtype.kind in "iufM"
    return index.to_numpy() if is_supported else np.array([str(label) for label in index])


def _create_dataset(variables: dict[str, Any], coords: dict[Any, Any]) -> xr.Dataset:
    return _escape_slashes(xr.Dataset(variables, coords))


def _create_unlabelled_dataset(arrays: dict[str, Any], leading_dims: tuple[str, ...] = ()) -> xr.Dataset:
    """A dataset in which the axes after `leading_dims` are named `{variable}_dim_{axis}`."""
    variables = {}
    for name, array in arrays.items():
        trailing_dims = [f"{name}_dim_{axis}" for axis in range(np.ndim(array) - len(leading_dims))]
        variables[name] = ((*leading_dims, *trailing_dims), array)
    return _create_dataset(variables, {})
