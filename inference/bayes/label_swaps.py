"""A Metropolis step that swaps the labels of two clusters, for priors that differ by cluster.

A swap leaves the likelihood unchanged. Without it, a chain on separated clusters would keep its initial labelling.
"""

from collections.abc import Sequence

import numpy as np

from mixzoo.inference.weighted_data import WeightedData
from mixzoo.models.parameters.batch import ParameterBatch
from mixzoo.models.priors import Prior
from mixzoo.models.weights_prior import MixingWeightsPrior


class LabelSwaps:
    """Proposes each pair of clusters that known labels do not distinguish with equal probability."""

    def __init__(self, priors: Sequence[Prior], weights_prior: MixingWeightsPrior, weighted_data: WeightedData) -> None:
        self.priors = {index: prior for index, prior in enumerate(priors) if not prior.is_exchangeable}
        self.weights_prior, constraints = weights_prior, weighted_data.label_constraints
        groups = np.zeros(weighted_data.n_clusters) if constraints is None else constraints.group_clusters()
        is_needed = bool(self.priors) or not weights_prior.is_exchangeable
        self.pairs = np.argwhere(np.triu(np.equal.outer(groups, groups), 1) & is_needed)

    def run_step(self, param_batch: ParameterBatch, rng: np.random.Generator) -> ParameterBatch:
        if not len(self.pairs):
            return param_batch
        run_count, n_clusters = param_batch.weights.shape
        identity, pairs = (
            np.tile(np.arange(n_clusters), (run_count, 1)),
            self.pairs[rng.integers(len(self.pairs), size=run_count)],
        )
        orders = identity.copy()
        np.put_along_axis(orders, pairs, pairs[:, ::-1], axis=1)
        both = ParameterBatch.join([param_batch, param_batch.reorder(orders)])
        terms = [prior.compute_log_prior(both.block_params[index]) for index, prior in self.priors.items()]
        current, swapped = np.split(self.weights_prior.compute_log_prior(both) + sum(terms), 2)
        # Barker's rule: under a nearly exchangeable prior, the Metropolis rule would alternate periodically.
        is_accepted = rng.logistic(size=run_count) < swapped - current
        return param_batch.reorder(np.where(is_accepted[:, np.newaxis], orders, identity))
