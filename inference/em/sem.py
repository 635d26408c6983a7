"""Stochastic EM: sample the labels, then maximize the complete-data likelihood."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.jit import kernel
from mixzoo.inference.em.em import EM
from mixzoo.inference.em.runs import Runs
from mixzoo.inference.em.steps import Assignment, run_e_step, run_em_iteration, run_m_step
from mixzoo.inference.weighted_data import WeightedData
from mixzoo.models.component import MStepOptions
from mixzoo.models.e_steps.scoring import ScoredChunk
from mixzoo.models.parameters.batch import ParameterBatch

MAX_UNPRUNED_CHAINS = 4  # with pruning, only this many continue past the first fifth of `max_iter`


@dataclass(frozen=True)
class SEM(EM):
    """A chain's estimate is the better of its best state and the M step on its second half's mean statistics."""

    max_iter: int = 100

    optimum_tolerance: ClassVar[float] = 0.5
    is_deterministic: ClassVar[bool] = False

    def create_assignment(self, rng: np.random.Generator) -> Assignment:
        def assign_sampled_labels(chunk: ScoredChunk, counts: Array) -> Array:
            sample_labels(chunk.memberships, counts, rng)
            return chunk.logp

        return assign_sampled_labels

    def is_sampling_latents(self, problem: WeightedData) -> bool:
        return problem.with_augmented_models(np.random.default_rng(0)) is not problem

    def run(
        self,
        problem: WeightedData,
        param_batch: ParameterBatch,
        kind: Array,
        pruning_threshold: float | None,
        rng: np.random.Generator,
        is_degenerate: Array | bool = False,
    ) -> Runs:
        assign, augmented = self.create_assignment(rng), problem.with_augmented_models(rng)
        has_observed_loglik = augmented is problem  # otherwise the chain's states cannot be ranked
        state = run_e_step(augmented, param_batch, assign)
        state.objective[is_degenerate] = -np.inf
        best_state, active_indices, finished, finished_indices = state, np.arange(len(kind)), [], []
        burn_in = self.max_iter // 2
        can_prune = pruning_threshold is not None and has_observed_loglik and len(kind) > MAX_UNPRUNED_CHAINS
        mean_statistics = state.statistics.values * (burn_in == 0)
        for n_iter in range(1, self.max_iter):
            if can_prune and n_iter == self.max_iter // 5:
                order = np.argsort(-best_state.objective, kind="stable")
                active_indices, pruned = np.split(order, [MAX_UNPRUNED_CHAINS])
                finished.append(Runs.from_state(best_state.take(pruned), n_iter, "abandoned", kind[pruned]))
                finished_indices.append(pruned)
                state, best_state = state.take(active_indices), best_state.take(active_indices)
                mean_statistics = mean_statistics[active_indices]
            # After a draw that empties a cluster, the M step keeps the parameters and the labels are sampled again.
            options = MStepOptions(n_iter < self.dimension_selection_iterations, search_level=1)
            state = run_em_iteration(augmented, state.statistics, state.param_batch, options, assign)
            is_better = state.objective > best_state.objective
            best_state = best_state.where(is_better, state) if has_observed_loglik else state
            if n_iter >= burn_in:
                mean_statistics += state.statistics.values / (self.max_iter - burn_in)
        options = MStepOptions(select_dimension=False, search_level=1)
        param_batch, is_degenerate = run_m_step(
            augmented, state.statistics.with_values(mean_statistics), best_state.param_batch, options
        )
        estimate = run_e_step(problem, param_batch)
        estimate.objective[is_degenerate] = -np.inf
        if has_observed_loglik:
            estimate = estimate.where(best_state.objective > estimate.objective, best_state)
        finished.append(Runs.from_state(estimate, self.max_iter, "converged", kind[active_indices]))
        return Runs.merge(finished, [*finished_indices, active_indices])


@kernel
def sample_labels(memberships: Array, counts: Array, rng: np.random.Generator) -> None:
    """Overwrite `memberships` (run, cluster, row), which sum to `counts`, with a multinomial draw for each row.

    A row's last copy, which may be fractional, takes one categorical draw; the others take conditional binomials.
    """
    n_runs, n_clusters, n_rows = memberships.shape
    for run in range(n_runs):
        for row in range(n_rows):
            remaining_copies = int(min(np.ceil(counts[row]) - 1, 1e18))
            last_copy_weight, remaining_mass = counts[row] - remaining_copies, counts[row]
            threshold = rng.random() * remaining_mass
            for cluster in range(n_clusters):
                mass, assigned_weight = memberships[run, cluster, row], 0.0
                is_last = mass >= remaining_mass * (1 - 1e-12) or cluster == n_clusters - 1
                if remaining_copies > 0 and mass > 0:
                    copies = remaining_copies if is_last else rng.binomial(remaining_copies, mass / remaining_mass)
                    remaining_copies, assigned_weight = remaining_copies - copies, float(copies)
                threshold -= mass
                if threshold < 0 or is_last:
                    last_copy_weight, assigned_weight = 0.0, assigned_weight + last_copy_weight
                remaining_mass -= mass
                memberships[run, cluster, row] = assigned_weight
