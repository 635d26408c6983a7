"""The search for a model in which some parameters differ by group.

A joint search would have to find every group's optimum in the same run. So the invariant model is searched first,
then each group alone, and the joint runs start from those solutions.
"""

from dataclasses import replace
from typing import cast

import numpy as np
from numpy.random import Generator
from scipy.optimize import linear_sum_assignment

from mixzoo.core.arrays import Array
from mixzoo.core.errors import FitError
from mixzoo.core.messages import Argument
from mixzoo.inference.em.em import CEM
from mixzoo.inference.em.runs import Runs
from mixzoo.inference.em.steps import compute_memberships, run_e_step
from mixzoo.inference.search.local_search import join_starts
from mixzoo.inference.search.multistart import Search
from mixzoo.inference.weighted_data import WeightedData
from mixzoo.models.groups.arguments import MIN_GROUP_ROWS
from mixzoo.models.groups.blocks import BlocksWithGroups
from mixzoo.models.groups.params import stack_groups
from mixzoo.models.parameters.batch import ParameterBatch


def has_grouped_params(problem: WeightedData) -> bool:
    return isinstance(problem.blocks, BlocksWithGroups) and bool(problem.blocks.grouped_indices)


def has_exchangeable_clusters(problem: WeightedData) -> bool:
    """Whether the likelihood is unchanged by permuting the clusters within one group."""
    blocks = problem.blocks
    return isinstance(blocks, BlocksWithGroups) and blocks.invariant is False and not blocks.weight_model.has_covariates


def search_groups(search: Search, problem: WeightedData, rng: Generator) -> Runs:
    """The runs on `problem`, after the history of each group's own search."""
    blocks, n_clusters = cast(BlocksWithGroups, problem.blocks), problem.n_clusters
    group_indices = _list_group_rows(problem)
    _check_rows_per_cluster(problem, group_indices)
    invariant_blocks, invariant_rows = blocks.to_invariant(problem.rows)
    invariant_problem = replace(problem, blocks=invariant_blocks, rows=invariant_rows)
    search = replace(search, threshold=-np.inf)  # it bounds the objective of `problem` only
    invariant = search.run(invariant_problem, rng).select_best_run(n_clusters).param_batch
    reference = compute_memberships(invariant_problem, invariant)[0][0]
    nested = _assemble_params(blocks, invariant, [invariant] * len(group_indices))
    fixed_method = replace(search.method, dimension_selection_iterations=0)
    batches = [fixed_method.run(problem, nested, np.array(["nested"]), None, rng)]

    pooled_problem = replace(invariant_problem, blocks=invariant_blocks.without_covariates, rows=invariant_rows[:-1])
    pooled = ParameterBatch(invariant.weights, invariant.block_params[:-1])
    memberships, histories, solutions = reference.copy(), [], []
    for indices in group_indices:
        group_problem = pooled_problem.take(indices, problem.counts[indices])
        histories.append(_search_group(search, group_problem, pooled, reference[:, indices], rng))
        solutions.append(pooled)
        if np.isfinite(histories[-1].best_objective):
            best = histories[-1].get_best_params()
            group_memberships = compute_memberships(group_problem, best)[0][0]
            order = _match_clusters(group_problem, reference[:, indices], group_memberships)
            solutions[-1], memberships[:, indices] = best.reorder(order[np.newaxis]), group_memberships[order]
    starts = (memberships * problem.counts)[np.newaxis], np.array(["groups"])
    previous = _assemble_params(blocks, invariant, solutions)
    fixed_search = replace(search, method=fixed_method)
    batches.append(fixed_search.run_from_memberships(problem, starts[0], previous, starts[1], None, rng))

    if not has_exchangeable_clusters(problem) and n_clusters > 1:  # shared parameters couple the groups' optima
        warm_starts = join_starts(starts, ((reference * problem.counts)[np.newaxis], np.array(["nested"])))
        batches.append(replace(search, warm_starts=warm_starts).run(problem, rng))
        histories = []
    runs = Runs.concatenate(batches)
    if np.isinf(runs.best_objective):
        raise FitError(
            t"With parameters by group, every start with {n_clusters} cluster(s) ended with a collapsed cluster in some"
            t" group. Use fewer clusters, merge small groups, or name more columns in {Argument('invariant')}."
        )
    if not (problem.has_pseudo_likelihood or isinstance(search.method, CEM)):
        # The run from the invariant solution can degenerate or, under SEM, descend.
        state = run_e_step(problem, nested)
        if state.objective[0] > runs.best_objective + search.method.optimum_tolerance:
            runs = Runs.concatenate([runs, Runs.from_state(state, 1, "max_iter", np.array(["nested"]))])
    if has_exchangeable_clusters(problem):
        runs = replace(runs, param_batch=match_group_clusters(problem, runs.param_batch, reference))
    tolerance, best_objective = 2 * search.method.optimum_tolerance, np.array([runs.best_objective])
    histories = [
        history.record_continuation(history.best_objective, best_objective, tolerance).as_screening_history(runs)
        for history in histories
        if np.isfinite(history.best_objective)
    ]
    return Runs.concatenate([*histories, runs])


def match_group_clusters(
    problem: WeightedData, param_batch: ParameterBatch, reference_memberships: Array
) -> ParameterBatch:
    """`param_batch` with each group's clusters in the order that best overlaps `reference_memberships` (cluster, row).

    It is returned unchanged unless `has_exchangeable_clusters`, since the likelihood then determines the order.
    """
    if not has_exchangeable_clusters(problem):
        return param_batch
    blocks, memberships = cast(BlocksWithGroups, problem.blocks), compute_memberships(problem, param_batch)[0]
    run_count, group_count, weight_model = len(param_batch), len(blocks.groups), blocks.weight_model
    orders = np.tile(np.c_[: problem.n_clusters], (run_count, 1, group_count))  # (run, cluster, group)
    for group_index, indices in enumerate(_list_group_rows(problem)):
        group_problem = problem.take(indices, problem.counts[indices])
        for run in range(run_count if len(indices) else 0):
            orders[run, :, group_index] = _match_clusters(
                group_problem, reference_memberships[:, indices], memberships[run][:, indices]
            )
    selection = np.arange(run_count)[:, np.newaxis, np.newaxis], orders, np.arange(group_count)
    group_weights = weight_model.compute_group_weights(blocks.get_block_params(param_batch)[-1])[selection]
    weights = group_weights @ weight_model.group_proportions
    block_params = [
        {name: values[selection] for name, values in params.items()} for params in param_batch.block_params[:-1]
    ]
    return ParameterBatch(weights, (*block_params, weight_model.create_params(group_weights, weights)))


def _list_group_rows(problem: WeightedData) -> list[Array]:
    blocks = cast(BlocksWithGroups, problem.blocks)
    codes = blocks.weight_model.decode_groups(problem.rows[-1])
    return [np.flatnonzero(codes == code) for code in range(len(blocks.groups))]


def _check_rows_per_cluster(problem: WeightedData, group_indices: list[Array]) -> None:
    units, min_count = problem.get_sampling_units(), MIN_GROUP_ROWS * problem.n_clusters
    unit_counts = np.bincount(units.row_indices, units.counts, len(problem))
    for group, indices in zip(cast(BlocksWithGroups, problem.blocks).groups, group_indices, strict=True):
        if (count := int(unit_counts[indices].sum())) < min_count:
            raise FitError(
                t"Group {group!r} has {count} rows, but parameters by group need {min_count} for {problem.n_clusters}"
                t" clusters. Merge or remove small groups, or use {Argument('invariant', True)}.",
                parameter="groups",
                value=group,
            )


def _search_group(
    search: Search, problem: WeightedData, pooled: ParameterBatch, reference_memberships: Array, rng: Generator
) -> Runs:
    """The search of one group's rows, and a run from the invariant solution, whose parameters are `pooled`."""
    starts = (reference_memberships * problem.counts)[np.newaxis], np.array(["nested"])
    runs = search.run_from_memberships(problem, starts[0], pooled, starts[1], None, rng)
    if len(problem) <= problem.n_clusters:  # independent starts need a distinct row for each cluster
        return runs
    return Runs.concatenate([runs, replace(search, warm_starts=starts).run(problem, rng)])


def _match_clusters(problem: WeightedData, reference_memberships: Array, memberships: Array) -> Array:
    """The order of the clusters of `memberships` (cluster, row) that maximizes their overlap with the reference."""
    overlap = np.nan_to_num(reference_memberships * problem.counts @ memberships.T)
    if (constraints := problem.label_constraints) is not None:
        classes = constraints.group_clusters()
        overlap[np.not_equal.outer(classes, classes)] = -np.inf
    return np.asarray(linear_sum_assignment(overlap, maximize=True)[1])


def _assemble_params(
    blocks: BlocksWithGroups, invariant: ParameterBatch, solutions: list[ParameterBatch]
) -> ParameterBatch:
    """The `invariant` parameters, with those of each group's solution in the blocks that differ by group."""
    block_params = list(invariant.block_params)
    for index in blocks.grouped_indices:
        block_params[index] = stack_groups([solution.block_params[index] for solution in solutions])
    return ParameterBatch(invariant.weights, tuple(block_params))
