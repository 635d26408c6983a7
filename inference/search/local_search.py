"""One restart of the search: short runs from independent starts, then perturbation of the best optima."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from mixzoo.core.arrays import Array
from mixzoo.inference.em.em import EM
from mixzoo.inference.em.noise import reserve_noise_memberships
from mixzoo.inference.em.runs import Runs
from mixzoo.inference.em.steps import compute_memberships, compute_statistics, run_m_step
from mixzoo.inference.search.config import DEFAULT_CONFIG, SearchConfig
from mixzoo.inference.search.initialization import Starts
from mixzoo.inference.search.perturbation import Perturber
from mixzoo.inference.weighted_data import WeightedData
from mixzoo.models.component import MStepOptions
from mixzoo.models.parameters.batch import ParameterBatch

MAX_BATCH_BYTES = 8e6  # of the parameters of runs that iterate together; an accelerated cycle holds many copies


@dataclass(frozen=True)
class LocalSearch:
    """`method` is the local optimizer; `n_init` is as in `fit`. Stages that take `runs` return them with new ones."""

    method: EM
    config: SearchConfig = DEFAULT_CONFIG
    n_init: int | None = None

    @property
    def screening_method(self) -> EM:
        """`method` with a tolerance that only suffices to distinguish optima."""
        return replace(self.method, tol=max(self.method.tol, self.method.optimum_tolerance / 10))

    def run_from_memberships(
        self,
        problem: WeightedData,
        memberships: Array,
        previous: ParameterBatch | None,
        kind: Array,
        pruning_threshold: float | None,  # None disables pruning, and converges to the full tolerance
        rng: Generator,
        sample: WeightedData | None = None,
    ) -> Runs:
        """Run from weighted `memberships` (run, cluster, row) of `sample` or `problem`, warm-started by `previous`."""
        previous = previous or problem.blocks.get_default_params(len(memberships), problem.n_clusters)
        batch_size = max(1, int(MAX_BATCH_BYTES * len(previous) / previous.nbytes))
        if len(kind) > batch_size:
            batches: list[Runs] = []
            for start in range(0, len(kind), batch_size):
                span = slice(start, start + batch_size)
                starts = memberships[span], previous.take(span), kind[span]
                batches.append(self.run_from_memberships(problem, *starts, pruning_threshold, rng, sample))
                if pruning_threshold is not None:
                    pruning_threshold = max(pruning_threshold, batches[-1].best_objective)
            return Runs.concatenate(batches)
        options = MStepOptions(self.method.dimension_selection_iterations > 0, search_level=1)
        if problem.blocks.noise is not None:
            memberships = reserve_noise_memberships(sample or problem, memberships)
        statistics = compute_statistics(sample or problem, previous, memberships)
        param_batch, is_degenerate = run_m_step(sample or problem, statistics, previous, options)
        method = self.method if pruning_threshold is None else self.screening_method
        return method.run(problem, param_batch, kind, pruning_threshold, rng, is_degenerate)

    def run_starts(self, problem: WeightedData, starts: Starts, threshold: float | None, perturber: Perturber) -> Runs:
        """Run `starts` on the rows of `perturber`. It replaces the degenerate ones if all are, or under `n_init`."""
        (memberships, kind), rng, sample, batches = starts, perturber.rng, perturber.problem, []
        for _ in range(self.config.max_start_batches):
            batches.append(self.run_from_memberships(problem, memberships, None, kind, threshold, rng, sample))
            if (count := np.isinf(batches[-1].objective).sum()) < (1 if self.n_init else len(kind)):
                break
            memberships, kind = perturber.sample_starts(count)
        return Runs.concatenate(batches)

    def perturb_best_runs(self, problem: WeightedData, runs: Runs, rng: Generator) -> Runs:
        """Run rounds of perturbations of the best optima, until several in a row fail to raise the objective."""
        config, tolerance, perturber = self.config, self.method.optimum_tolerance, Perturber(problem, rng)
        failed_count, success_counts = 0, Counter[str]()
        for _ in range(config.max_rounds):
            incumbent, cost = runs.best_objective, config.compute_cost(problem, runs.n_iter.sum())
            if failed_count >= config.max_failed_rounds or cost > config.max_restart_cost or np.isinf(incumbent):
                break
            optima = runs.take(runs.get_best_indices(config.parent_count, 20 * tolerance)).param_batch
            solutions, logp = compute_memberships(problem, optima)
            memberships, kind, parents = perturber.sample_perturbations(
                solutions, logp[0], config, config.get_batch_size(problem), success_counts
            )
            perturbed = self.run_from_memberships(problem, memberships, optima.take(parents), kind, incumbent, rng)
            success_counts.update(kind[perturbed.objective > incumbent + tolerance])
            runs = Runs.concatenate([runs, perturbed]).discard_params()
            failed_count = 0 if perturbed.best_objective > incumbent + tolerance else failed_count + 1
        return runs

    def refine_best_run(self, problem: WeightedData, runs: Runs, rng: Generator) -> Runs:
        """Continue the best run to the full tolerance, and then any run that is ahead of the result."""
        if self.method.tol == 0 or not self.method.is_deterministic:
            return runs
        is_pending = runs.n_iter < self.method.max_iter
        if problem.n_clusters > 1:  # a run with no iterations left has met only the screening tolerance
            runs = replace(runs, status=np.where(~is_pending & (runs.status == "converged"), "max_iter", runs.status))
        while np.isfinite(runs.best_objective) and is_pending[index := runs.best_index]:
            best, is_pending[index] = runs.take([index]), False
            max_iter = self.method.max_iter - int(best.n_iter[0]) + 1
            method = replace(self.method, max_iter=max_iter, dimension_selection_iterations=0, search_level=2)
            runs = runs.put(np.array([index]), method.run(problem, best.param_batch, best.kind, None, rng))
            if best.status[0] == runs.status[index] == "max_iter":
                break  # the iteration does not converge, and the other runs are no more likely to
        return runs


def join_starts(*starts: Starts | None) -> Starts:
    memberships, kinds = zip(*filter(None, starts), strict=True)
    return np.concatenate(memberships), np.concatenate(kinds)
