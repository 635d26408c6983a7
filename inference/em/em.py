"""EM and classification EM on a batch of runs, with acceleration and pruning."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.inference.em.kernels import extrapolate_statistics
from mixzoo.inference.em.runs import Runs
from mixzoo.inference.em.steps import Assignment, EMState, run_e_step, run_em_iteration
from mixzoo.inference.weighted_data import WeightedData
from mixzoo.models.component import MStepOptions
from mixzoo.models.e_steps.scoring import ScoredChunk
from mixzoo.models.parameters.batch import ParameterBatch

# A run is pruned if its objective plus this multiple of its last improvement is below the pruning threshold.
PRUNING_FACTOR = 8.0


@dataclass(frozen=True)
class EM:
    """Maximum likelihood by EM, accelerated by SQUAREM (Varadhan and Roland 2008) unless `tol` is 0.

    SQUAREM extrapolates the expected statistics, so it applies to any family. An extrapolation is accepted only if
    it does not lower the objective.

    Attributes
    ----------
    dimension_selection_iterations
        The number of initial iterations in which an M step may change the number of parameters.
    search_level
        As in `MStepOptions`.
    """

    max_iter: int = 3000
    tol: float = 1e-6
    dimension_selection_iterations: int = 40
    search_level: int = 1

    optimum_tolerance: ClassVar[float] = 5e-3  # objectives closer than this count as the same optimum
    is_accelerated: ClassVar[bool] = True
    is_deterministic: ClassVar[bool] = True

    def create_assignment(self, rng: np.random.Generator) -> Assignment | None:
        return None

    def is_sampling_latents(self, problem: WeightedData) -> bool:
        """Whether runs are Markov chains over a model's latent variables, which are too slow for the search."""
        return False

    def run(
        self,
        problem: WeightedData,
        param_batch: ParameterBatch,
        kind: Array,
        pruning_threshold: float | None,
        rng: np.random.Generator,
        is_degenerate: Array | bool = False,
    ) -> Runs:
        """Iterate from `param_batch`, the result of a first M step in which the runs `is_degenerate` failed.

        Runs that are not expected to reach the objective `pruning_threshold` stop early. None disables pruning.
        """
        runs, final_threshold = self._iterate(problem, param_batch, kind, pruning_threshold, rng, is_degenerate)
        if pruning_threshold is None:
            return runs
        for _ in range(2):
            threshold = max(pruning_threshold, runs.best_objective)
            if final_threshold <= threshold + self.optimum_tolerance:
                break
            if not (is_pruned := runs.status == "abandoned").any():
                break
            # The run that raised the threshold ended below it, so resume the runs that it pruned.
            resumed, final_threshold = self._iterate(
                problem, runs.param_batch.take(is_pruned), kind[is_pruned], threshold, rng, False
            )
            runs = runs.put(np.flatnonzero(is_pruned), resumed)
        return runs

    def _iterate(
        self,
        problem: WeightedData,
        param_batch: ParameterBatch,
        kind: Array,
        threshold: float | None,
        rng: np.random.Generator,
        is_degenerate: Array | bool,
    ) -> tuple[Runs, float]:
        """The finished runs, and the final value of the pruning `threshold`."""
        assign = self.create_assignment(rng)
        state = run_e_step(problem, param_batch, assign)
        state.objective[is_degenerate] = -np.inf
        n_runs, is_pruning = len(kind), threshold is not None
        incumbent = threshold = -np.inf if threshold is None else float(threshold)
        # Values for each run are Python floats in lists: on a few runs, NumPy's call overhead exceeds the loop's cost.
        n_iter, active_indices, finished, finished_indices = 1, list(range(n_runs)), [], []
        statuses, iteration_counts, max_step_length = [""] * n_runs, [0] * n_runs, np.full(n_runs, 4.0)
        last_objectives = cycle_objectives = [-np.inf] * n_runs
        while True:
            objectives, running, stopped = state.objective.tolist(), [], []
            if is_pruning:
                threshold = max(threshold, *objectives)
            for position, (index, objective) in enumerate(zip(active_indices, objectives, strict=True)):
                improvements = objective - last_objectives[position], objective - cycle_objectives[position]
                if status := self._get_stop_status(objective, improvements, n_iter, incumbent, threshold):
                    statuses[index], iteration_counts[index] = status, n_iter
                    finished_indices.append(index)
                    stopped.append(position)
                else:
                    running.append(position)
            if not running:
                break
            if stopped:
                finished.append(state.take(np.array(stopped)))
                state, max_step_length = state.take(np.array(running)), max_step_length[running]
                active_indices = [active_indices[position] for position in running]
            last_objectives = cycle_objectives = state.objective.tolist()
            options = MStepOptions(n_iter < self.dimension_selection_iterations, self.search_level, is_pruning)
            is_first_trial = n_iter == 1 and incumbent > -np.inf  # one iteration can show that a run is hopeless
            if self.is_accelerated and self.tol > 0 and n_iter + 3 <= self.max_iter and not is_first_trial:
                state, last_objectives = _run_squarem_cycle(problem, state, options, max_step_length)
                n_iter += 3
            else:
                state = run_em_iteration(problem, state.statistics, state.param_batch, options, assign)
                n_iter += 1
        if finished:
            order = np.array(finished_indices).argsort()
            state = finished[0].map(lambda *arrays: np.concatenate(arrays).take(order, 0), *finished[1:], state)
        runs = Runs.from_state(state, n_iter, np.array(statuses), kind)
        runs.n_iter[:] = iteration_counts
        return runs, threshold

    def _get_stop_status(
        self, objective: float, improvements: tuple[float, float], n_iter: int, incumbent: float, threshold: float
    ) -> str | None:
        """The status with which a run stops, or None if it continues.

        `improvements` are those of the last iteration and of the last acceleration cycle.
        """
        if objective == -np.inf:
            return "degenerate"
        improvement, cycle_improvement = abs(improvements[0]), abs(improvements[1])
        if self.tol > 0 and max(improvement, cycle_improvement / 30) < self.tol + 1e-14 * abs(objective):
            return "converged"
        # A perturbed run that has returned to the incumbent optimum need not converge to it again.
        if abs(objective - incumbent) < self.optimum_tolerance and improvement < 0.5:
            return "converged"
        if n_iter >= self.max_iter:
            return "max_iter"
        return "abandoned" if objective + PRUNING_FACTOR * improvement < threshold - self.optimum_tolerance else None


def _run_squarem_cycle(
    problem: WeightedData, start: EMState, options: MStepOptions, max_step_length: Array
) -> tuple[EMState, list[float]]:
    """Two EM iterations and an extrapolated one: the new state, and the objectives after the first iteration.

    `max_step_length` (run) is updated in place: it grows after an accepted step and shrinks after a rejected one.
    """
    first = run_em_iteration(problem, start.statistics, start.param_batch, options)
    options = MStepOptions(options.select_dimension, 0, options.is_generalized)
    second = run_em_iteration(problem, first.statistics, first.param_batch, options)
    values, step_length = np.empty(start.statistics.values.shape), np.empty(len(max_step_length))
    extrapolate_statistics(
        start.statistics.values, first.statistics.values, second.statistics.values, max_step_length, step_length, values
    )
    options = MStepOptions(False, 0, options.is_generalized)
    extrapolated = run_em_iteration(problem, second.statistics.with_values(values), second.param_batch, options)
    first_objectives, is_accepted = first.objective.tolist(), np.empty(len(step_length), bool)
    for run, length in enumerate(step_length.tolist()):
        if first_objectives[run] == -np.inf:
            second.objective[run] = -np.inf
        is_accepted[run] = is_better = extrapolated.objective.item(run) >= second.objective.item(run) > -np.inf
        max_step_length[run] = max(max_step_length.item(run), 4 * length) if is_better else max(2.0, length / 4)
    return second.where(is_accepted, extrapolated), first_objectives


@dataclass(frozen=True)
class CEM(EM):
    """Classification EM assigns each row to its most probable cluster, and maximizes the classification likelihood."""

    is_accelerated: ClassVar[bool] = False

    def create_assignment(self, rng: np.random.Generator) -> Assignment:
        return _classify_rows


def _classify_rows(chunk: ScoredChunk, counts: Array) -> Array:
    labels = chunk.memberships.argmax(axis=1)[:, np.newaxis]
    np.multiply(labels == np.arange(chunk.memberships.shape[1])[:, np.newaxis], counts, out=chunk.memberships)
    return chunk.max_joint
