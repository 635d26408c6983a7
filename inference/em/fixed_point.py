"""Fixed-point iteration for a pseudo-likelihood, under which EM's steps can lower the objective or cycle."""

from collections import deque
from dataclasses import dataclass, replace

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.inference.em.em import EM
from mixzoo.inference.em.runs import Runs
from mixzoo.inference.em.steps import EMState, compute_memberships, run_e_step, run_em_iteration
from mixzoo.inference.weighted_data import WeightedData
from mixzoo.models.component import MStepOptions
from mixzoo.models.parameters.batch import ParameterBatch

MAX_CYCLE_LENGTH = 12
MAX_STEP_LENGTH = 12.0  # of an extrapolation, in multiples of the last step
MAX_SEARCH_ITERATIONS = 70  # of a run that has a pruning threshold
NONCONVERGENCE_PENALTY = 1e9  # ranks a run that reached `max_iter` below every converged one


def evaluate_selection_model(problem: WeightedData, param_batch: ParameterBatch) -> EMState:
    """Fit the selection models, which have a true likelihood, to the memberships under `param_batch`."""
    statistics = run_e_step(problem, param_batch).statistics
    options = MStepOptions(select_dimension=False, search_level=0)
    return run_em_iteration(problem.with_selection_models(), statistics, param_batch, options)


@dataclass(frozen=True)
class FixedPoint(EM):
    """Iterates until the pseudo-log-likelihood repeats. The result of a cycle is its best state.

    Runs are ranked by `evaluate_selection_model`. They are not pruned: early objectives do not predict final ones.
    """

    max_iter: int = 1000

    def run(
        self,
        problem: WeightedData,
        param_batch: ParameterBatch,
        kind: Array,
        pruning_threshold: float | None,
        rng: np.random.Generator,
        is_degenerate: Array | bool = False,
    ) -> Runs:
        state = initial_state = run_e_step(problem, param_batch)
        state.objective[is_degenerate] = -np.inf
        active_indices, finished, finished_indices = np.arange(len(kind)), [], []
        # `history` (states with their active indices), `logliks` and `steps` have the latest entry first.
        history: deque[tuple[EMState, Array]] = deque(maxlen=MAX_CYCLE_LENGTH)
        logliks, steps = state.loglik[np.newaxis], np.zeros((2, *state.statistics.values.shape))
        max_iter = self.max_iter if pruning_threshold is None else min(self.max_iter, MAX_SEARCH_ITERATIONS)
        for n_iter in range(1, max_iter + 1):
            tolerances = self.tol * np.where(np.arange(len(history)), 1e-2, 1)  # tighter for a cycle than a fixed point
            is_repeat = abs(logliks[1:] - logliks[0]) < tolerances[:, None]  # (lag, run)
            is_converged, is_valid = is_repeat.any(axis=0), np.isfinite(state.objective)
            if (is_done := is_converged | ~is_valid | (n_iter == max_iter)).any():
                best_state, indices = state.take(is_done), active_indices[is_done]
                for lag, (past_state, past_indices) in enumerate(history if self.tol > 0 else [], 1):
                    is_in_cycle = (is_valid & ~is_repeat[:lag].any(axis=0))[is_done]
                    if not is_in_cycle.any():
                        break
                    is_better = is_in_cycle & (logliks[lag, is_done] > best_state.loglik)
                    best_state = best_state.where(is_better, past_state.take(past_indices.searchsorted(indices)))
                status = np.where(is_converged[is_done], "converged", "max_iter")
                finished.append(Runs.from_state(best_state, n_iter, status, kind[indices]))
                finished_indices.append(indices)
                if is_done.all():
                    break
                state, active_indices = state.take(~is_done), active_indices[~is_done]
                logliks, steps = logliks[:, ~is_done], steps[:, ~is_done]
            history.appendleft((state, active_indices))
            options = MStepOptions(n_iter < self.dimension_selection_iterations, self.search_level)
            if self.tol > 0:
                state = _run_aitken_iteration(problem, state, steps, options)
            else:
                state = run_em_iteration(problem, state.statistics, state.param_batch, options)
            logliks = np.vstack([state.loglik, logliks[:MAX_CYCLE_LENGTH]])
        runs = Runs.merge(finished, finished_indices)
        if (is_merged := np.isfinite(runs.objective) & ~_is_occupied(problem, runs.param_batch)).any():
            # Clusters merged on the way to the fixed point, so these runs report their start, as not converged.
            starts = Runs.from_state(initial_state.take(is_merged), 1, "max_iter", kind[is_merged])
            runs = runs.put(np.flatnonzero(is_merged), starts)
        return self._rank_runs(problem, runs)

    def _rank_runs(self, problem: WeightedData, runs: Runs) -> Runs:
        """Replace the objectives by those of the selection models, and mark invalid runs as degenerate."""
        penalty = NONCONVERGENCE_PENALTY * (runs.status == "max_iter") * (self.tol > 0)
        objective = evaluate_selection_model(problem, runs.param_batch).objective - penalty
        is_valid = np.isfinite(runs.objective) & np.isfinite(objective) & _is_occupied(problem, runs.param_batch)
        return replace(
            runs,
            loglik=np.where(is_valid, runs.loglik, np.nan),
            objective=np.where(is_valid, objective, -np.inf),
            status=np.where(is_valid, runs.status, "degenerate"),
        )


def _is_occupied(problem: WeightedData, param_batch: ParameterBatch) -> Array:
    """For each run, whether every cluster is the most probable one of some row.

    A pseudo-density can give a cluster a large weight and no row; such a run is not a partition into `n_clusters`.
    """
    labels = compute_memberships(problem, param_batch)[0].argmax(axis=1)
    return np.all([(labels == cluster).any(axis=1) for cluster in range(problem.n_clusters)], axis=0)


def _run_aitken_iteration(problem: WeightedData, state: EMState, steps: Array, options: MStepOptions) -> EMState:
    """One iteration. It updates `steps`, the last two changes of the statistics (2, run, cluster, statistic).

    Where those are collinear and shrinking, it starts from the limit of their geometric series (Aitken's
    extrapolation). Unlike SQUAREM, that needs no monotone objective as a safeguard.
    """
    (last_square, product), (_, previous_square) = np.einsum("askt,bskt->abs", steps, steps)
    is_extrapolated = (product > 0.98 * np.sqrt(last_square * previous_square)) & (product < previous_square)
    step_length = np.divide(product, previous_square - product, out=np.zeros(len(product)), where=is_extrapolated)
    start = state.statistics.values + step_length.clip(0, MAX_STEP_LENGTH)[:, None, None] * steps[0]
    result = run_em_iteration(problem, state.statistics.with_values(start), state.param_batch, options)
    if (is_rejected := is_extrapolated & np.isinf(result.objective)).any():
        result = result.where(is_rejected, run_em_iteration(problem, state.statistics, state.param_batch, options))
    steps[1], steps[0] = steps[0], result.statistics.values - start
    steps[1, is_extrapolated] = steps[0, is_rejected] = 0
    return result
