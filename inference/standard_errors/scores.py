"""The scores of a mixture, and their derivatives.

By Fisher's identity the gradient g of the log-likelihood in a part's own arrays φ comes from one E step. With the
Jacobian J of φ in the chart's coordinates θ, the Hessian in θ is J' dg/dθ plus the Hessian of g·φ(θ) at fixed g.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from mixzoo.core.arrays import Array, Params
from mixzoo.inference.em.steps import EMState, run_e_step
from mixzoo.inference.standard_errors.chart import Chart
from mixzoo.inference.standard_errors.differences import (
    FIRST_ORDER_STEP,
    BatchFunction,
    compute_central_difference,
    split_indices,
)
from mixzoo.inference.weighted_data import WeightedData
from mixzoo.models.capabilities import EStepResult, HasScore
from mixzoo.models.e_steps.scoring import ScoredChunk
from mixzoo.models.parameters.batch import ParameterBatch


class Evaluation(NamedTuple):
    """An E step at a batch of parameters."""

    state: EMState
    logp: Array  # (run, row)
    memberships: Array  # (run, component, row), times the rows' counts


@dataclass(frozen=True, eq=False)
class Part:
    """The mixing weights or one block: the arrays φ on which the coordinates `indices` act, flattened."""

    chart: Chart
    indices: Array
    compute_values: BatchFunction  # φ (run, value) at offsets (run, coordinate)
    compute_gradient: Callable[[Evaluation], Array] | None  # g (run, value); None if the model has no score

    @cached_property
    def value_count(self) -> int:
        return self.compute_values(np.zeros((1, len(self.chart)))).size

    @cached_property
    def jacobian(self) -> Array:
        """J, shaped (coordinate, value)."""
        offsets = [
            self.chart.create_offsets(indices, FIRST_ORDER_STEP)
            for indices in split_indices(self.indices, 2 * self.value_count)
        ]
        return np.vstack([compute_central_difference(self.compute_values(batch)) for batch in offsets])


def evaluate_params(problem: WeightedData, param_batch: ParameterBatch) -> Evaluation:
    chunks = []

    def record_chunk(chunk: ScoredChunk, counts: Array) -> Array:
        chunks.append(chunk)
        return chunk.logp

    state = run_e_step(problem, param_batch, record_chunk)
    memberships = np.concatenate([chunk.memberships for chunk in chunks], axis=2)
    return Evaluation(state, np.hstack([chunk.logp for chunk in chunks]), memberships)


def count_run_values(problem: WeightedData, chart: Chart) -> int:
    """About how many numbers an E step holds for one run."""
    return len(problem) * problem.n_clusters + 4 * chart.estimate.nbytes // 8


def list_parts(problem: WeightedData, chart: Chart) -> list[Part]:
    """The parts that have free parameters."""
    parts = [
        Part(
            chart,
            chart.mixing_indices,
            partial(_compute_log_priors, problem, chart),
            partial(_sum_memberships, problem),
        )
    ]
    for index, model in enumerate(problem.blocks.without_covariates.models):
        specs = model.parameter_specs
        names = [
            name
            for name, values in chart.estimate.block_params[index].items()
            if values.dtype.kind == "f" and specs[name].count_free(values.shape[1:])
        ]
        gradient = partial(_compute_block_gradient, problem, index, names) if isinstance(model, HasScore) else None
        parts.append(
            Part(chart, chart.block_indices[index], partial(_compute_block_values, chart, index, names), gradient)
        )
    return [part for part in parts if len(part.indices)]


def differentiate_rows(problem: WeightedData, chart: Chart, parts: list[Part]) -> tuple[Array, Array]:
    """The score (row, coordinate) of one copy of each row, and J' dg/dθ, whose columns are NaN without a score."""
    row_scores, derivatives = np.empty((len(chart), len(problem))), np.full((len(chart), len(chart)), np.nan)
    for indices in split_indices(np.arange(len(chart)), 2 * count_run_values(problem, chart)):
        evaluation = evaluate_params(problem, chart.to_param_batch(chart.create_offsets(indices, FIRST_ORDER_STEP)))
        row_scores[indices] = compute_central_difference(evaluation.logp)
        for part in parts:
            if part.compute_gradient is not None:
                changes = compute_central_difference(part.compute_gradient(evaluation))
                derivatives[np.ix_(indices, part.indices)] = changes @ part.jacobian.T
    return np.nan_to_num(row_scores, copy=False, posinf=0, neginf=0).T, derivatives


def _compute_log_priors(problem: WeightedData, chart: Chart, offsets: Array) -> Array:
    """ln P(component | covariates) for each row, or for one row if there are no covariates."""
    blocks, param_batch = problem.blocks, chart.to_param_batch(offsets)
    if blocks.weight_model is None:
        return np.log(blocks.get_component_weights(param_batch.weights))
    runs = (blocks.compute_log_weights(problem.rows, param_batch.take(run)) for run in range(len(offsets)))
    log_priors: Any = np.stack([log_weights.T for log_weights in runs])
    if blocks.noise is not None:
        log_noise = np.log(blocks.get_component_weights(param_batch.weights)[:, -1:, np.newaxis])
        log_priors = np.concatenate([log_priors, log_noise.repeat(len(problem), axis=2)], axis=1)
    return np.asarray(log_priors.reshape(len(offsets), -1))


def _sum_memberships(problem: WeightedData, evaluation: Evaluation) -> Array:
    memberships = evaluation.memberships
    return memberships.sum(axis=2) if problem.blocks.weight_model is None else memberships.reshape(len(memberships), -1)


def _flatten_params(params: Params, names: list[str]) -> Array:
    values = np.hstack([params[name].reshape(len(params[name]), -1) for name in names])
    return np.where(np.isfinite(values), values, 0)  # only an entry on the boundary of its range is not finite


def _compute_block_values(chart: Chart, index: int, names: list[str], offsets: Array) -> Array:
    return _flatten_params(chart.to_block_params(index, offsets), names)


def _compute_block_gradient(problem: WeightedData, index: int, names: list[str], evaluation: Evaluation) -> Array:
    state, model = evaluation.state, problem.blocks.models[index]
    assert isinstance(model, HasScore)
    e_step = EStepResult(
        problem.prepared_data[index],
        state.param_batch.block_params[index],
        state.statistics.get_block(index),
        state.statistics.values[..., 0],
        evaluation.memberships[:, : problem.n_clusters],
    )
    return _flatten_params(model.compute_score(e_step), names)
