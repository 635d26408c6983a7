"""Multistart iterated local search, the same for every family.

A restart runs EM with pruning from varied independent starts, then perturbs its best optima until that fails to raise
the objective. Restarts are repeated until enough agree on the best objective or the budget is spent, and the best run
is continued to the full tolerance. A large or costly problem is searched on a subsample or a surrogate model first.
"""

from dataclasses import dataclass, replace
from functools import partial
from itertools import batched

import numpy as np
from numpy.random import Generator

from mixzoo.inference.em.em import EM
from mixzoo.inference.em.runs import Runs, find_independent_starts
from mixzoo.inference.em.steps import compute_memberships
from mixzoo.inference.parallel import iterate_task_results
from mixzoo.inference.search.config import TIE_TOLERANCE
from mixzoo.inference.search.dimensions import DimensionSearch
from mixzoo.inference.search.initialization import Starts
from mixzoo.inference.search.local_search import join_starts
from mixzoo.inference.search.perturbation import Perturber
from mixzoo.inference.search.refinement import has_refinement, run_from_best_partition
from mixzoo.inference.weighted_data import WeightedData


@dataclass(frozen=True)
class Search(DimensionSearch):
    """The whole search. `n_jobs` is that of `fit`."""

    n_jobs: int | None = None
    warm_starts: Starts | None = None  # they join the first restart
    threshold: float = -np.inf  # below which starts are pruned

    def run(self, problem: WeightedData, rng: Generator, init: Starts | None = None) -> Runs:
        """All runs of the search, or only the run from `init`."""
        if init is None and (allowed := problem.allowed_clusters) is not None and (allowed.sum(axis=0) == 1).all():
            runs = self.run_from_memberships(problem, problem.counts * [allowed], None, np.array(["labels"]), None, rng)
        elif init is None and has_refinement(problem):
            runs = run_from_best_partition(self, problem, self._subsample(problem, rng), self.warm_starts, rng)
            if len(problem.blocks.encoders) > 1 or np.isinf(runs.best_objective):
                runs = Runs.concatenate([runs, self._find_optima(problem, rng)])
        elif init is not None or self.method.tol == 0 or self.n_init == 1:
            perturber = Perturber(problem if init else self._subsample(problem, rng), rng, self.config.seed_trials)
            batches = [init] if init else map(perturber.sample_starts, self._split_starts(self.n_init or 1))
            runs = Runs.concatenate([self.run_starts(problem, starts, None, perturber) for starts in batches])
        else:
            if problem.needs_fixed_dimension():
                fixed = problem.with_fixed_dimension()
                runs = self.refine_best_run(fixed, replace(self, threshold=-np.inf)._find_optima(fixed, rng), rng)
                if runs.status[runs.best_index] == "converged":
                    return self.select_dimensions(problem, fixed, runs, rng)
            runs = self._find_optima(problem, rng)
        if self.config.max_restarts > 1 or problem.n_clusters == 1:
            runs = self.refine_best_run(problem, runs, rng)
        if np.isinf(runs.best_objective) and (fixed := problem.with_fixed_dimension()) is not problem:
            # Dimension selection can let one cluster absorb all rows, which makes every run degenerate.
            return Runs.concatenate([runs, self.run(fixed, rng, init)])
        return runs

    def _split_starts(self, count: int) -> list[int]:
        return [len(starts) for starts in batched(range(count), 2 * self.config.start_count, strict=False)]

    def _subsample(self, problem: WeightedData, rng: Generator) -> WeightedData:
        """A sample of the rows if `problem` is large; otherwise `problem`."""
        n_params = int(problem.blocks.count_params(problem.blocks.get_default_params(1, problem.n_clusters))[0])
        size = max(self.config.sample_size, 400 * problem.n_clusters, 10 * min(n_params, self.config.sample_size))
        return problem.subsample(max(size, len(problem) // 10), rng) if len(problem) > 2 * size else problem

    def _find_optima(self, problem: WeightedData, rng: Generator) -> Runs:
        config = self.config  # without independent starts, there is nothing to search a cheaper problem for
        cheaper = self._subsample(problem, rng) if config.start_count else problem
        if config.start_count and cheaper is problem and problem.iteration_cost > config.surrogate_cost:
            cheaper = problem.with_surrogate_models()
        if cheaper is not problem or self.method.is_sampling_latents(problem):
            return self._screen(problem, cheaper, rng)
        counts = self._split_starts(self.n_init) if self.n_init else [config.start_count] * config.max_restarts
        streams, restarts, tolerance = rng.spawn(len(counts)), [], max(TIE_TOLERANCE, self.method.optimum_tolerance / 2)
        tasks = [partial(self.run_restart, count, streams[index], index == 0) for index, count in enumerate(counts)]
        for runs in iterate_task_results(tasks, problem, self.n_jobs):
            restarts.append(runs)
            if len(restarts) < len(tasks) and self.n_init is None and self._should_stop(problem, restarts, tolerance):
                break
        objectives = sorted(runs.best_objective for runs in restarts)
        is_unreplicated = len(restarts) > 1 and objectives[-1] > objectives[-2] + 2 * tolerance
        runs = Runs.concatenate(restarts).discard_params()
        return replace(runs, best_not_replicated=np.full(len(runs), is_unreplicated))

    def run_restart(self, start_count: int, rng: Generator, is_first: bool, problem: WeightedData) -> Runs:
        perturber = Perturber(problem, rng)
        starts = perturber.sample_starts(start_count, is_hierarchical=is_first) if start_count else None
        starts = join_starts(starts, self.warm_starts if is_first else None)
        return self.perturb_best_runs(problem, self.run_starts(problem, starts, self.threshold, perturber), rng)

    def _should_stop(self, problem: WeightedData, restarts: list[Runs], tolerance: float) -> bool:
        """Whether the budget is spent, or enough restarts agree: the rarer the best optimum's starts, the more."""
        runs = Runs.concatenate(restarts)
        if np.isinf(runs.best_objective):
            return len(restarts) > 1
        expected_cost = self.config.compute_cost(problem, runs.n_iter.sum()) * (1 + 1 / len(restarts))
        threshold = runs.best_objective - tolerance
        success_rate = np.mean(runs.objective[find_independent_starts(runs.kind)] > threshold)
        required_count = 1 if success_rate > 0.5 else 2 if success_rate > 0.15 else 4
        agreeing_count = sum(restart.best_objective > threshold for restart in restarts)
        return agreeing_count >= required_count or expected_cost > self.config.budget * problem.n_clusters

    def _screen(self, problem: WeightedData, cheaper: WeightedData, rng: Generator) -> Runs:
        """Search `cheaper`, a subsample or a surrogate, and continue its best optima on `problem`."""
        config, is_subsample = self.config, len(cheaper) < len(problem)
        method, start_count = self.method if is_subsample else EM(), max(config.start_count, 1)
        search = Search(method, replace(config, start_count=start_count), self.n_init, self.n_jobs)
        if np.isinf((screened := search._find_optima(cheaper, rng)).best_objective):
            return self.run_restart(2, rng, True, problem)
        affordable_count = config.max_continued_cost / problem.iteration_cost
        optima = screened.take(screened.get_best_indices(int(np.clip(affordable_count, 2, config.batch_sizes[0])), 0.5))
        kind = np.full(len(optima), "continued")
        if cheaper.blocks is problem.blocks:
            runs = self.screening_method.run(problem, optima.param_batch, kind, -np.inf, rng)
        else:
            memberships = compute_memberships(cheaper, optima.param_batch)[0] * problem.counts
            runs = self.run_from_memberships(problem, memberships, None, kind, -np.inf, rng)
        screened = screened.record_continuation(optima.objective, runs.objective, 2 * self.method.optimum_tolerance)
        if warm := self.warm_starts:
            warm_runs = self.run_from_memberships(problem, warm[0], None, warm[1], runs.best_objective, rng)
            runs = Runs.concatenate([runs, warm_runs])
        if not self.method.is_sampling_latents(problem) and (affordable_count > 2 or not is_subsample):
            runs = replace(self, config=config.limit_failed_rounds()).perturb_best_runs(problem, runs, rng)
        return Runs.concatenate([screened.as_screening_history(runs), runs])
