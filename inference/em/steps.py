"""The E and M steps, for a batch of runs at once."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from mixzoo.core.arrays import Array, add_tuples
from mixzoo.core.threads import map_in_threads
from mixzoo.inference.em.kernels import compute_mixing_weights
from mixzoo.inference.progress import update_progress
from mixzoo.inference.weighted_data import WeightedData
from mixzoo.models.component import EStep, MStepOptions
from mixzoo.models.e_steps.scoring import ScoredChunk, score_chunks, split_rows, split_segments
from mixzoo.models.noise import estimate_noise_weights
from mixzoo.models.parameters.batch import ParameterBatch

# Takes a chunk and its rows' counts, overwrites the chunk's memberships, and returns the objective's terms (run, row).
Assignment = Callable[[ScoredChunk, Array], Array]


@dataclass(eq=False, slots=True)
class SufficientStatistics:
    """Expected statistics (run, cluster, statistic): the cluster size, then those of each block from `offsets`."""

    values: Array
    offsets: tuple[int, ...]

    @classmethod
    def from_e_steps(cls, sizes: Array, e_steps: list[EStep]) -> SufficientStatistics:
        block_statistics, offsets = [e_step.get_statistics() for e_step in e_steps], [1]
        for block in block_statistics:
            offsets.append(offsets[-1] + block.shape[2])
        values = np.empty((*sizes.shape, offsets[-1]))
        values[..., 0] = sizes
        for index, block in enumerate(block_statistics):
            values[..., offsets[index] : offsets[index + 1]] = block
        return cls(values, tuple(offsets))

    def get_block(self, index: int) -> Array:
        return self.values[..., self.offsets[index] : self.offsets[index + 1]]

    def with_values(self, values: Array) -> SufficientStatistics:
        return SufficientStatistics(values, self.offsets)

    def __add__(self, other: SufficientStatistics) -> SufficientStatistics:
        return self.with_values(self.values + other.values)


EStepSums = tuple[Array, Array, SufficientStatistics]  # the log-likelihood, its version after `Assignment`, statistics


@dataclass(eq=False, slots=True)
class EMState:
    """The parameters of a batch of runs, and the result of their E step.

    The objective is the log-likelihood (under CEM, the classification log-likelihood) minus ``n_params ln(n) / 2``.
    The penalty makes runs of different dimensions comparable. A degenerate run has objective -inf.
    """

    param_batch: ParameterBatch
    loglik: Array
    objective: Array
    statistics: SufficientStatistics

    def take(self, indices: Array) -> EMState:
        statistics = self.statistics.with_values(self.statistics.values[indices])
        return EMState(self.param_batch.take(indices), self.loglik[indices], self.objective[indices], statistics)

    def map(self, function: Callable[..., Array], *others: EMState) -> EMState:
        """Apply a function to each array, together with its counterparts in `others`."""
        states = self, *others
        return EMState(
            self.param_batch.map(function, *[state.param_batch for state in others]),
            function(*[state.loglik for state in states]),
            function(*[state.objective for state in states]),
            self.statistics.with_values(function(*[state.statistics.values for state in states])),
        )

    def where(self, mask: Array, other: EMState) -> EMState:
        """`other` in the runs where `mask` is set, and this state in the rest."""
        if len(set(mask.tolist())) == 1:
            return other if mask[0] else self
        return self.map(partial(_select_runs, mask.nonzero()[0]), other)


def _select_runs(indices: Array, current: Array, replacement: Array) -> Array:
    result = current.astype(np.promote_types(current.dtype, replacement.dtype), order="C")
    result[indices] = replacement.take(indices, 0)
    return result


def run_e_step(
    problem: WeightedData,
    param_batch: ParameterBatch,
    assign: Assignment | None = None,
    e_steps: list[EStep] | None = None,
) -> EMState:
    """The E step. `assign` adds the C step of CEM or the S step of SEM; `e_steps` replace those of the blocks."""
    update_progress()
    if e_steps is None:
        sums = problem.sum_partitions(partial(_sum_segments, param_batch, assign))
    else:
        sums = _sum_rows(problem, param_batch, assign, e_steps)
    loglik, assigned_loglik, statistics = sums
    objective = assigned_loglik - problem.blocks.compute_complexity(param_batch) * (math.log(problem.total_weight) / 2)
    if not math.isfinite(sum(objective.tolist())):
        objective[~np.isfinite(objective)] = -np.inf
    return EMState(param_batch, loglik, objective, statistics)


def _sum_segments(param_batch: ParameterBatch, assign: Assignment | None, problem: WeightedData) -> EStepSums:
    """The segments depend only on the data and are added in order, so the number of threads changes no result."""
    if assign is not None or problem.max_segment_count == 1:
        return _sum_rows(problem, param_batch, assign)
    width = problem.blocks.get_component_weights(param_batch.weights).size
    segments = split_segments(len(problem), width, problem.max_segment_count)
    return reduce(add_tuples, map_in_threads(partial(_sum_rows, problem, param_batch, None, None), segments))


def _sum_rows(
    problem: WeightedData,
    param_batch: ParameterBatch,
    assign: Assignment | None,
    e_steps: list[EStep] | None = None,
    spans: Sequence[slice] | None = None,
) -> EStepSums:
    e_steps = e_steps or problem.blocks.create_e_steps(problem.prepared_data, param_batch)
    weights, noise_log_density = problem.blocks.get_component_weights(param_batch.weights), problem.noise_log_density
    loglik, sizes = np.zeros(len(weights)), np.zeros(weights.shape)
    assigned_loglik, assigned_sizes = (loglik, sizes) if assign is None else (loglik.copy(), sizes.copy())
    counts, constraints = problem.counts, problem.label_constraints
    for chunk in score_chunks(e_steps, weights, counts, constraints, sizes, loglik, noise_log_density, spans):
        if assign is not None:
            assigned_loglik += assign(chunk, counts[chunk.span]) @ counts[chunk.span]
            assigned_sizes += chunk.memberships.sum(axis=2)
        memberships = chunk.memberships if noise_log_density is None else chunk.memberships[:, :-1].copy()
        for e_step in e_steps:
            e_step.accumulate_statistics(chunk.span, memberships)
    if noise_log_density is not None:
        assigned_sizes = assigned_sizes[:, :-1]
    return loglik, assigned_loglik, SufficientStatistics.from_e_steps(assigned_sizes, e_steps)


def compute_loglik(problem: WeightedData, param_batch: ParameterBatch) -> Array:
    """The log-likelihood of each run."""
    return problem.sum_partitions(partial(_sum_loglik, param_batch))[0]


def _sum_loglik(param_batch: ParameterBatch, problem: WeightedData) -> tuple[Array]:
    return _sum_segments(param_batch, None, problem)[:1]


def compute_memberships(problem: WeightedData, param_batch: ParameterBatch) -> tuple[Array, Array]:
    """Membership probabilities (run, cluster, row) and log-densities (run, row). Any noise has the rest of 1."""
    e_steps = problem.blocks.create_e_steps(problem.prepared_data, param_batch)
    weights, counts = problem.blocks.get_component_weights(param_batch.weights), np.ones(len(problem))
    sizes, constraints, n_clusters = np.zeros(weights.shape), problem.label_constraints, param_batch.weights.shape[1]
    chunks = list(score_chunks(e_steps, weights, counts, constraints, sizes, None, problem.noise_log_density))
    memberships = np.dstack([chunk.memberships[:, :n_clusters] for chunk in chunks])
    return memberships, np.hstack([chunk.logp for chunk in chunks])


def compute_statistics(problem: WeightedData, param_batch: ParameterBatch, memberships: Array) -> SufficientStatistics:
    """The statistics under `memberships` (run, cluster, row), which are multiplied by the rows' counts."""
    e_steps = problem.blocks.create_e_steps(problem.prepared_data, param_batch)
    for span in split_rows(len(problem), param_batch.weights.size):
        chunk_memberships = np.ascontiguousarray(memberships[..., span])
        for e_step in e_steps:
            e_step.accumulate_statistics(span, chunk_memberships)
    return SufficientStatistics.from_e_steps(memberships.sum(axis=2), e_steps)


def run_m_step(
    problem: WeightedData, statistics: SufficientStatistics, previous: ParameterBatch, options: MStepOptions
) -> tuple[ParameterBatch, Array]:
    """The new parameters, and the mask of degenerate runs. Those keep their `previous` parameters."""
    values = statistics.values
    sizes, weights, is_degenerate = values[..., 0], np.empty(values.shape[:2]), np.empty(len(values), bool)
    if degenerate_count := compute_mixing_weights(values, problem.min_cluster_size, weights, is_degenerate):
        if degenerate_count == len(values):
            return previous, is_degenerate
        is_valid = ~is_degenerate
        valid_batch, is_collapsed = run_m_step(
            problem, statistics.with_values(values[is_valid]), previous.take(is_valid), options
        )
        is_degenerate[is_valid] = is_collapsed
        return previous.put(is_valid, valid_batch), is_degenerate
    if problem.blocks.noise is not None:
        weights *= 1 - estimate_noise_weights(sizes, problem.total_weight, previous.weights)
    block_params = []
    for index, model in enumerate(problem.blocks.models):
        params = model.run_m_step(
            problem.prepared_data[index], statistics.get_block(index), sizes, previous.block_params[index], options
        )
        block_params.append(params)
        if (has_collapsed := model.is_degenerate(params)) is not False:
            is_degenerate |= has_collapsed
    param_batch = ParameterBatch(weights, tuple(block_params))
    if any(is_degenerate.tolist()):
        param_batch = param_batch.put(is_degenerate, previous.take(is_degenerate))
    return param_batch, is_degenerate


def run_em_iteration(
    problem: WeightedData,
    statistics: SufficientStatistics,
    previous: ParameterBatch,
    options: MStepOptions,
    assign: Assignment | None = None,
) -> EMState:
    """An M step on `statistics`, then an E step."""
    param_batch, is_degenerate = run_m_step(problem, statistics, previous, options)
    state = run_e_step(problem, param_batch, assign)
    if any(is_degenerate.tolist()):
        state.objective[is_degenerate] = -np.inf
    return state
