"""Posterior draws in the component models' internal parameterization."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.serialization import Saveable
from mixzoo.inference.em.steps import compute_memberships
from mixzoo.inference.encoded_data import EncodedData
from mixzoo.inference.parallel import numeric_context
from mixzoo.inference.weighted_data import WeightedData
from mixzoo.models.blocks import BlockRows, IndependentBlocks
from mixzoo.models.mixture import Mixture
from mixzoo.models.noise import compute_noise_weights
from mixzoo.models.parameters.batch import ParameterBatch
from mixzoo.models.parameters.labels import create_index
from mixzoo.models.priors import Prior, Variable
from mixzoo.models.weights_prior import MixingWeightsPrior

MAX_BATCH_VALUES = 2e6  # memberships computed at once
MAX_BATCH_DRAWS = 128


@dataclass(frozen=True, eq=False)
class Draws(Saveable, tag="draws"):
    """An engine's output. The run axis of `param_batch` and of each sample statistic is (chain, draw) flattened."""

    mixture: Mixture
    blocks: IndependentBlocks
    priors: tuple[Prior, ...]
    concentration: float | Array
    clusters: tuple[Hashable, ...]
    n_chains: int
    param_batch: ParameterBatch
    sample_stats: dict[str, Array]
    settings: dict[str, Any]
    training_data: EncodedData

    @property
    def weights_prior(self) -> MixingWeightsPrior:
        return MixingWeightsPrior.from_priors(self.concentration, self.priors, self.blocks)

    @property
    def is_exchangeable(self) -> bool:
        """Whether the prior is invariant under permutations of the clusters."""
        return self.weights_prior.is_exchangeable and all(prior.is_exchangeable for prior in self.priors)

    @property
    def prefixes(self) -> list[str]:
        """The prefix of the names under each of `priors`. That of a weight model is empty."""
        return self.blocks.get_prefixes() + [""] * (self.blocks.weight_model is not None)

    def create_weighted_data(self, rows: BlockRows | None = None) -> WeightedData:
        """The unlabelled `rows`, or by default every training row with its label constraint, each with weight 1."""
        label_constraints = self.training_data.get_label_constraints(len(self.clusters)) if rows is None else None
        rows = rows or self.training_data.rows
        return WeightedData(self.blocks, rows, np.ones(len(rows[0])), len(self.clusters), label_constraints)

    def create_unique_data(self) -> WeightedData:
        """The unique training rows of positive weight, with their counts."""
        unique_rows = self.training_data.unique_rows
        weighted_data = self.create_weighted_data().take(unique_rows.unique_indices, unique_rows.counts)
        return replace(weighted_data, sampling_units=self.training_data.sampling_units)

    def get_variables(self) -> dict[str, Variable]:
        """The parameters in the user's names and units, shaped (chain, draw, cluster, ...)."""
        shape = self.n_chains, len(self.param_batch) // self.n_chains
        param_batch = self.param_batch.map(lambda array: array.reshape(*shape, *array.shape[1:]))
        variables = {"weight": Variable((), param_batch.weights)}
        if self.blocks.noise is not None:
            noise_weights = compute_noise_weights(param_batch.weights)
            variables["noise_weight"] = Variable((), noise_weights.repeat(len(self.clusters), axis=-1))
        for prefix, prior, params in zip(self.prefixes, self.priors, param_batch.block_params, strict=True):
            for name, variable in prior.get_variables(params).items():
                dims = tuple(dim if dim in self.blocks.shared_dims else prefix + dim for dim in variable.dims)
                variables[prefix + name] = variable._replace(dims=dims)
        return variables

    def get_coords(self) -> dict[str, Any]:
        """The labels along each dimension of the parameters."""
        coords = {"cluster": create_index(self.clusters)}
        for prefix, prior in zip(self.prefixes, self.priors, strict=True):
            coords |= {prefix + dim: labels for dim, labels in prior.get_coords().items()}
        return coords

    def get_hyperparameters(self) -> dict[str, Any]:
        hyperparameters = {"weight_concentration": self.concentration}
        for prefix, prior in zip(self.prefixes, self.priors, strict=True):
            hyperparameters |= {prefix + name: value for name, value in prior.hyperparameters.items()}
        return hyperparameters

    def select_evenly_spaced(self, max_draws: int) -> ParameterBatch:
        """At most `max_draws` evenly spaced draws."""
        indices = np.linspace(0, len(self.param_batch) - 1, max_draws).astype(int)
        return self.param_batch.take(np.unique(indices))


def iterate_memberships(weighted_data: WeightedData, param_batch: ParameterBatch) -> Iterator[tuple[Array, Array]]:
    """Yield memberships (draw, cluster, row) and log-densities (draw, row) for consecutive batches of draws."""
    values_per_draw = len(weighted_data) * weighted_data.n_clusters
    batch_size = int(np.clip(MAX_BATCH_VALUES // values_per_draw, 1, MAX_BATCH_DRAWS))
    for start in range(0, len(param_batch), batch_size):
        with numeric_context():
            batch = compute_memberships(weighted_data, param_batch.take(slice(start, start + batch_size)))
        yield batch
