"""The distribution of the inputs in each cluster of a generative candidate."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mixzoo.aggregation.kfc.histograms import add_dirichlet_prior, compute_bins
from mixzoo.core.arrays import Array
from mixzoo.core.serialization import Saveable
from mixzoo.inference.em.steps import compute_memberships, compute_statistics
from mixzoo.inference.weighted_data import WeightedData
from mixzoo.models.blocks import IndependentBlocks
from mixzoo.models.component import ComponentModel, MStepOptions
from mixzoo.models.families.exponential.categorical import CategoricalModel
from mixzoo.models.families.gaussian.model import GaussianModel
from mixzoo.models.parameters.batch import ParameterBatch

MAX_FULL_COVARIANCE_INPUTS = 40
MAX_BINNING_ROWS = 20_000


def _has_full_covariance(input_count: int) -> bool:
    return 1 < input_count <= MAX_FULL_COVARIANCE_INPUTS


@dataclass(frozen=True, eq=False)
class GatingModel(Saveable, tag="aggregation.gating-model"):
    """A mixture of the inputs, whose components are Gaussian or products of histograms.

    Attributes
    ----------
    bin_edges
        For histograms, the result of `compute_bins` for each input. It is empty for Gaussians.
    param_batch
        The parameters, as one run. It is None before fitting.
    """

    model: ComponentModel
    bin_edges: tuple[Array, ...]
    param_batch: Any = None

    @classmethod
    def create_gaussian(cls, inputs: Array) -> GatingModel:
        input_count = inputs.shape[1]
        zeros, covariance_type = np.zeros(input_count), "VVV" if _has_full_covariance(input_count) else "VVI"
        return cls(GaussianModel(tuple(range(input_count)), zeros, zeros + 1, covariance_type, 1e-3, zeros), ())

    @classmethod
    def create_histogram(cls, inputs: Array) -> GatingModel:
        row_count, input_count = inputs.shape
        bin_count = int(np.clip(3 * np.sqrt(row_count), 4, 120))
        bin_edges = tuple(compute_bins(column, bin_count) for column in inputs[:: 1 + row_count // MAX_BINNING_ROWS].T)
        levels = tuple(tuple(range(bins.shape[1])) for bins in bin_edges)
        return cls(CategoricalModel(tuple(range(input_count)), levels, (True,) * input_count), bin_edges)

    def encode_inputs(self, inputs: Array, weights: Array) -> WeightedData:
        if self.bin_edges:
            pairs = zip(self.bin_edges, inputs.T, strict=True)
            rows = np.column_stack([bins[0, 1:].searchsorted(column) for bins, column in pairs]).astype(np.int8)
        else:
            rows = inputs.astype(float)
        return WeightedData(IndependentBlocks((self.model,)), (rows,), weights, 1)

    def estimate_params(self, data: WeightedData, weights: Array, default_params: ParameterBatch) -> ParameterBatch:
        """The M step for `weights` (1, cluster, row), with a few pseudo-observations of the pooled data per cluster.

        Statistics are computed at `default_params`, which are equal in all clusters, so that they can be pooled.
        """
        statistics, input_count = compute_statistics(data, default_params, weights), data.rows[0].shape[1]
        pseudo_count = 0.01
        if not self.bin_edges and _has_full_covariance(input_count):
            pseudo_count += 0.05 * input_count**2
        statistics = statistics.with_values(
            statistics.values + statistics.values.sum(axis=1) * (pseudo_count / data.total_weight)
        )
        sizes, block_statistics, start = statistics.values[..., 0], statistics.get_block(0), 0
        for edges, means in self.bin_edges:
            add_dirichlet_prior(block_statistics[0, :, start : start + len(edges)], edges, means)
            start += len(edges)
        params = self.model.run_m_step(
            data.prepared_data[0], block_statistics, sizes, default_params.block_params[0], MStepOptions(False, 0)
        )
        return ParameterBatch(sizes / sizes.sum(), (params,))

    def predict_memberships(self, features: Array, inputs: Array) -> Array:
        """P(cluster | inputs), shaped (cluster, row)."""
        data = self.encode_inputs(inputs, np.ones(len(inputs)))
        return np.asarray(compute_memberships(data, self.param_batch)[0][0])
