"""The continuous parameters as users see them, and their derivatives in the coordinates of a chart."""

from collections.abc import Hashable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from mixzoo.core.arrays import Array
from mixzoo.inference.standard_errors.chart import Chart
from mixzoo.inference.standard_errors.differences import FIRST_ORDER_STEP, compute_central_difference, split_indices
from mixzoo.inference.uncertainty.intervals import create_parameter_index, is_continuous
from mixzoo.inference.uncertainty.replicate_labels import label_replicates
from mixzoo.inference.weighted_data import WeightedData
from mixzoo.models.capabilities import HasPlugInParams
from mixzoo.models.distribution import Distribution
from mixzoo.models.parameters.batch import ParameterBatch
from mixzoo.models.parameters.constraints import Range


class ReportedParams:
    """The continuous variables of `Distribution.params`, flattened. Log-odds are against cluster `reference_index`."""

    def __init__(self, fit: Distribution, reference_index: int = 0) -> None:
        self.clusters = fit.clusters
        self.order = np.array([reference_index, *np.delete(np.arange(fit.n_clusters), reference_index)])
        self.distribution = Distribution(fit.blocks, self._reorder(fit.param_batch), tuple(range(fit.n_clusters)))
        self.dataset = self.distribution.params
        self.variables = {
            name: variable
            for name, variable in self.dataset.data_vars.items()
            if variable.dims[:1] == ("cluster",) and is_continuous(variable)
        }
        self.estimates = self._flatten(
            {name: values.to_numpy()[np.newaxis] for name, values in self.variables.items()}
        )[0]

    def _reorder(self, param_batch: ParameterBatch) -> ParameterBatch:
        return param_batch.map(lambda array: np.ascontiguousarray(array[:, self.order]))

    def _flatten(self, arrays: dict[Hashable, Array]) -> Array:
        """(run, parameter), with the clusters in the fit's order, from `arrays` (run, cluster, ...)."""
        return np.hstack([values[:, self.order.argsort()].reshape(len(values), -1) for values in arrays.values()])

    def create_index(self) -> pd.MultiIndex:
        indexes = self.dataset.indexes
        return create_parameter_index(
            {
                name: [self.clusters, *(indexes.get(dim, range(size)) for dim, size in list(v.sizes.items())[1:])]
                for name, v in self.variables.items()
            }
        )

    def get_ranges(self) -> Array:
        """The lowest and the highest possible value (2, parameter)."""
        blocks = self.distribution.blocks
        ranges: dict[Hashable, Range] = {"weight": (0, 1), "noise_weight": (0, 1)}
        for prefix, model in zip([*blocks.get_prefixes(), ""], blocks.models, strict=False):
            ranges |= {f"{prefix}{name}": limits for name, limits in model.get_reported_ranges().items()}
        return self._flatten(
            {
                name: np.array(
                    [np.broadcast_to(limit, v.shape) for limit in ranges.get(name, (-np.inf, np.inf))], float
                )
                for name, v in self.variables.items()
            }
        )

    def find_plug_in_params(self) -> Array:
        """Whether each parameter depends on estimates that were made before the mixture's."""
        blocks = self.distribution.blocks
        names = {
            f"{prefix}{name}"
            for prefix, model in zip(blocks.get_prefixes(), blocks.models, strict=False)
            if isinstance(model, HasPlugInParams)
            for name in model.list_plug_in_variables()
        }
        return np.concatenate([np.full(variable.size, name in names) for name, variable in self.variables.items()])

    def compute_jacobian(self, problem: WeightedData, chart: Chart) -> Array:
        """The derivatives (parameter, coordinate)."""
        jacobian, blocks = np.zeros((len(chart), len(self.estimates))), problem.blocks
        # The weight model and the noise need a dataset for each run, so they are left out where they do not vary.
        response_count = len(blocks.encoders)
        responses = Distribution(
            replace(blocks.without_covariates, noise=None),
            _select_blocks(self.distribution.param_batch, response_count),
            self.distribution.clusters,
        )
        groups = [(responses, np.setdiff1d(np.arange(len(chart)), chart.mixing_indices))]
        if blocks.weight_model is None and blocks.noise is None:
            groups = [(self.distribution, np.arange(len(chart)))]
        else:
            groups.append((self.distribution, chart.mixing_indices))
        for distribution, group in groups:
            reference = self.dataset if distribution is self.distribution else distribution.params
            for indices in split_indices(group, 2 * len(self.estimates)):
                runs = chart.to_param_batch(chart.create_offsets(indices, FIRST_ORDER_STEP))
                runs = self._reorder(_select_blocks(runs, len(distribution.blocks.models)))
                labelled = label_replicates(distribution, reference, runs)
                jacobian[indices] = compute_central_difference(self._flatten(self._complete(labelled, len(runs))))
        if blocks.weight_model is not None:
            offsets = chart.create_offsets(chart.mixing_indices, FIRST_ORDER_STEP)
            runs = chart.to_param_batch(offsets)
            (shares,) = problem.sum_partitions(partial(_sum_priors, runs))
            # With covariates, a weight is the mean of the rows' prior probabilities.
            derivatives = compute_central_difference(shares) / problem.total_weight
            jacobian[chart.mixing_indices, : problem.n_clusters] = derivatives
        return jacobian.T

    def _complete(self, labelled: xr.Dataset, run_count: int) -> dict[Hashable, Array]:
        return {
            name: labelled[name].to_numpy() if name in labelled else np.zeros((run_count, *variable.shape))
            for name, variable in self.variables.items()
        }


def compute_priors(problem: WeightedData, params: ParameterBatch) -> Array:
    """The probability (row, cluster) of each cluster given the covariates, under `params` without a run axis."""
    return np.exp(problem.blocks.compute_log_weights(problem.rows, params))


def _sum_priors(runs: ParameterBatch, problem: WeightedData) -> tuple[Array]:
    return (np.array([problem.counts @ compute_priors(problem, runs.take(run)) for run in range(len(runs))]),)


def _select_blocks(param_batch: ParameterBatch, block_count: int) -> ParameterBatch:
    return ParameterBatch(param_batch.weights, param_batch.block_params[:block_count])
