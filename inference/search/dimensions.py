"""The outer loop for models that select each cluster's dimension by a rule, and so vary their number of parameters."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from mixzoo.core.arrays import Array
from mixzoo.inference.em.runs import Runs
from mixzoo.inference.em.steps import compute_memberships
from mixzoo.inference.search.config import TIE_TOLERANCE
from mixzoo.inference.search.local_search import LocalSearch, join_starts
from mixzoo.inference.search.perturbation import Perturber
from mixzoo.inference.weighted_data import WeightedData
from mixzoo.models.parameters.batch import ParameterBatch


@dataclass(frozen=True)
class DimensionSearch(LocalSearch):
    def select_dimensions(self, problem: WeightedData, source: WeightedData, fixed_runs: Runs, rng: Generator) -> Runs:
        """From `fixed_runs` on `source`, alternate dimension selection with perturbation, while that improves."""
        fixed_search = replace(self, method=replace(self.method, dimension_selection_iterations=0))
        batches, tolerance = [fixed_runs], self.method.optimum_tolerance
        for _ in range(self.config.max_failed_rounds + 1):
            runs = self._reselect_dimensions(problem, problem if batches[1:] else source, batches[-1], rng)
            if runs.best_objective < batches[-1].best_objective + tolerance:
                break
            if len(batches) == 1:
                batches[0] = fixed_runs.record_continuation(fixed_runs.best_objective, runs.objective[0], 2 * tolerance)
            runs = fixed_search.perturb_best_runs(problem, fixed_search.swap_dimensions(problem, runs, rng), rng)
            batches.append(self.refine_best_run(problem, runs, rng))
        return Runs.concatenate(batches)

    def _reselect_dimensions(self, problem: WeightedData, source: WeightedData, runs: Runs, rng: Generator) -> Runs:
        """New runs on `problem` from the best partitions among `runs` on `source`, and from any embeddings."""
        optima = runs.take(runs.get_best_indices(self.config.get_batch_size(problem), TIE_TOLERANCE))
        memberships = compute_memberships(source, optima.param_batch)[0] * problem.counts
        kind = np.full(len(optima), "dimension-selection")
        first = self.run_from_memberships(problem, memberships[:1], None, kind[:1], -np.inf, rng)
        starts = memberships[1:], kind[1:]
        if source is not problem and (kinds := [*problem.embeddings] * 2):
            starts = join_starts(starts, Perturber(problem, rng).create_starts(kinds))
        if not len(starts[1]):
            return first
        threshold = max(first.best_objective, runs.best_objective)
        others = self.run_from_memberships(problem, starts[0], None, starts[1], threshold, rng)
        # Wrong partitions raise the dimension, so no run may have a larger cluster than the best partition has.
        max_params = _count_cluster_params(source, optima.param_batch)[0].max()
        if first.best_objective > runs.best_objective:
            max_params = max(max_params, _count_cluster_params(problem, first.param_batch).max())
        is_allowed = _count_cluster_params(problem, others.param_batch).max(axis=1) <= max_params
        return Runs.concatenate([first, others.take(is_allowed)])

    def swap_dimensions(self, problem: WeightedData, runs: Runs, rng: Generator) -> Runs:
        """Add runs that swap the memberships of two clusters of the best run that have different parameter counts."""
        param_batch = runs.get_best_params()
        (param_counts,) = _count_cluster_params(problem, param_batch)
        pairs = rng.permutation(np.argwhere(param_counts[:, np.newaxis] < param_counts))[: self.config.batch_sizes[0]]
        if not len(pairs):
            return runs
        orders = np.tile(np.arange(problem.n_clusters), (len(pairs), 1))
        np.put_along_axis(orders, pairs, pairs[:, ::-1], axis=1)
        memberships = compute_memberships(problem, param_batch)[0][0, orders] * problem.counts
        previous, kind = param_batch.take([0] * len(pairs)), np.full(len(pairs), "dimension-swap")
        swapped = self.run_from_memberships(problem, memberships, previous, kind, runs.best_objective, rng)
        return Runs.concatenate([runs, swapped])


def _count_cluster_params(problem: WeightedData, param_batch: ParameterBatch) -> Array:
    """For each (run, cluster), the parameter count of a mixture whose clusters are all copies of that one."""
    orders = (np.full(param_batch.weights.shape, cluster) for cluster in range(problem.n_clusters))
    return np.column_stack([problem.blocks.count_params(param_batch.reorder(order)) for order in orders])
