"""The parameters of many replicates as one labelled dataset."""

from collections.abc import Hashable

import numpy as np
import xarray as xr

from mixzoo.core.arrays import Array
from mixzoo.models.blocks import IndependentBlocks
from mixzoo.models.distribution import Distribution
from mixzoo.models.parameters.batch import ParameterBatch

Variables = dict[Hashable, Array]  # shaped (run, cluster, ...)


def label_replicates(estimate: Distribution, reference: xr.Dataset, replicates: ParameterBatch) -> xr.Dataset:
    """For each run of `replicates`, the variables with a cluster axis of `reference`, which is `estimate.params`.

    Building a dataset costs about as much as refitting a small replicate, so one dataset holds the clusters of all
    runs where that is valid. It is not for a weight model, whose log-odds are against the first cluster, nor for
    noise, whose weight depends on all clusters.
    """
    is_poolable = not (estimate.blocks.weight_model or estimate.blocks.noise)
    variables = _label_jointly(estimate, reference, replicates) if is_poolable else None
    if variables is None:
        runs = [_label_runs(estimate.blocks, reference, replicates.take([run])) for run in range(len(replicates))]
        variables = {name: np.concatenate([run[name] for run in runs]) for name in runs[0]}
    labelled = {name: (("replicate", *reference[name].dims), values) for name, values in variables.items()}
    return xr.Dataset(labelled, reference.coords)


def _label_jointly(estimate: Distribution, reference: xr.Dataset, replicates: ParameterBatch) -> Variables | None:
    """None if a model's labels depend on the other clusters: `estimate`, inserted as run 1, must equal `reference`."""
    runs = ParameterBatch.join([replicates.take(slice(1)), estimate.param_batch, replicates.take(slice(1, None))])
    variables = _label_runs(estimate.blocks, reference, runs)
    if not all(_is_equal(values[1], reference[name].to_numpy()) for name, values in variables.items()):
        return None
    return {name: np.delete(values, 1, axis=0) for name, values in variables.items()}


def _label_runs(blocks: IndependentBlocks, reference: xr.Dataset, runs: ParameterBatch) -> Variables:
    """The variables of one distribution that has the clusters of all `runs`, on the other axes of `reference`."""
    pooled = runs.map(lambda array: array.reshape(1, runs.weights.size, *array.shape[2:]))
    dataset = Distribution(blocks, pooled, tuple(range(runs.weights.size))).params
    if resized_dims := [
        dim for dim in reference.dims if dim != "cluster" and dataset.sizes[dim] != reference.sizes[dim]
    ]:
        dataset = dataset.reindex({dim: reference[dim] for dim in resized_dims})
    return {
        name: dataset[name].to_numpy().reshape(*runs.weights.shape, *variable.shape[1:])
        for name, variable in reference.data_vars.items()
        if variable.dims[:1] == ("cluster",)
    }


def _is_equal(actual: Array, expected: Array) -> bool:
    if expected.dtype.kind == "f":
        return np.allclose(actual, expected, rtol=1e-9, atol=1e-12, equal_nan=True)
    return np.array_equal(actual, expected)
