"""Relabelling by the method of Stephens (2000), which solves an assignment problem for each draw."""

from dataclasses import replace
from typing import cast

import numpy as np
import scipy  # subpackages load on first use, which shortens the command line's startup

from mixzoo.core.arrays import Array
from mixzoo.inference.bayes.draws import MAX_BATCH_DRAWS, Draws, iterate_memberships
from mixzoo.inference.em.steps import compute_memberships
from mixzoo.inference.fitter import order_clusters_by_weight
from mixzoo.inference.groups.search import has_exchangeable_clusters, match_group_clusters
from mixzoo.inference.weighted_data import WeightedData
from mixzoo.models.groups.blocks import BlocksWithGroups
from mixzoo.models.parameters.batch import ParameterBatch

MIN_SUBSAMPLE_SIZE = 160  # rows on which the memberships of the draws are compared
MAX_ITERATIONS = 20


def relabel_draws(draws: Draws) -> Draws:
    """Permute each draw's clusters to minimize the KL divergence from the mean memberships, largest cluster first."""
    n_clusters, pivot_index = len(draws.clusters), int(draws.sample_stats["loglik"].argmax())
    if n_clusters == 1 or not draws.is_exchangeable:
        return draws
    weighted_data = draws.create_unique_data()
    if has_exchangeable_clusters(weighted_data):
        draws = replace(draws, param_batch=_align_groups(weighted_data, draws.param_batch, pivot_index))
    pivot_memberships, _ = next(iterate_memberships(weighted_data, draws.param_batch.take([pivot_index])))
    subsample = weighted_data.take(*_select_rows(weighted_data.counts, pivot_memberships[0]))
    memberships = np.concatenate(
        [batch.astype(np.float32) for batch, _ in iterate_memberships(subsample, draws.param_batch)]
    )
    groups = (
        np.zeros(n_clusters)
        if weighted_data.label_constraints is None
        else weighted_data.label_constraints.group_clusters()
    )
    is_exchangeable = np.equal.outer(groups, groups)
    draw_indices, reference, permutations = np.c_[: len(memberships)], memberships[pivot_index], np.empty(0, int)
    for _ in range(MAX_ITERATIONS):
        gains = (np.log(reference + 1e-4) * subsample.counts).astype(np.float32) @ memberships.mT
        previous, permutations = permutations, solve_assignments(np.where(is_exchangeable, gains, -np.inf))
        if np.array_equal(previous, permutations):
            break
        reference = memberships[draw_indices, permutations].mean(axis=0)
    mean_weights = draws.param_batch.weights[draw_indices, permutations].mean(axis=0)
    permutations = permutations[:, order_clusters_by_weight(mean_weights, weighted_data.label_constraints)]
    return replace(draws, param_batch=draws.param_batch.reorder(permutations))


def _align_groups(weighted_data: WeightedData, param_batch: ParameterBatch, pivot_index: int) -> ParameterBatch:
    """Undo label switching within each group, for groups that share no parameter.

    The pivot's clusters in each group are matched to those of the largest group, and every draw's to the pivot's.
    """
    blocks, pivot = cast(BlocksWithGroups, weighted_data.blocks), param_batch.take([pivot_index])
    model = blocks.weight_model
    largest_group = np.full(len(blocks.groups), model.group_proportions.argmax())
    block_params = [{name: array[:, :, largest_group] for name, array in p.items()} for p in pivot.block_params[:-1]]
    invariant = ParameterBatch(pivot.weights, (*block_params, pivot.block_params[-1]))
    pivot = match_group_clusters(weighted_data, pivot, compute_memberships(weighted_data, invariant)[0][0])
    memberships, codes = compute_memberships(weighted_data, pivot)[0][0], model.decode_groups(weighted_data.rows[-1])
    samples = []
    for code in np.unique(codes):
        rows = np.flatnonzero(codes == code)
        indices, counts = _select_rows(weighted_data.counts[rows], memberships[:, rows])
        samples.append((rows[indices], counts))
    indices, counts = map(np.concatenate, zip(*samples, strict=True))
    subsample = weighted_data.take(indices, counts)
    batches = np.array_split(np.arange(len(param_batch)), 1 + len(param_batch) // MAX_BATCH_DRAWS)
    return ParameterBatch.join(
        [match_group_clusters(subsample, param_batch.take(runs), memberships[:, indices]) for runs in batches]
    )


def solve_assignments(gains: Array) -> Array:
    """For `gains` (draw, label, cluster), the permutations (draw, label) of the clusters that maximize total gain."""
    permutations = gains.argmax(axis=2)
    has_conflict = (np.sort(permutations, axis=1) != np.arange(permutations.shape[1])).any(axis=1)
    for draw in np.flatnonzero(has_conflict):
        permutations[draw] = scipy.optimize.linear_sum_assignment(gains[draw], maximize=True)[1]
    return np.asarray(permutations)


def _select_rows(counts: Array, memberships: Array) -> tuple[Array, Array]:
    """The indices and inverse-probability weights of a systematic sample balanced over `memberships` (cluster, row)."""
    sample_size = max(MIN_SUBSAMPLE_SIZE, 4 * len(memberships))
    if len(counts) <= sample_size:
        return np.arange(len(counts)), counts
    inclusion_weights = counts * (memberships / np.c_[memberships @ counts + 1]).sum(axis=0) + 1e-300
    grid = (np.arange(sample_size) + 0.5) / sample_size * inclusion_weights.sum()
    indices, repeats = np.unique(np.searchsorted(np.cumsum(inclusion_weights), grid), return_counts=True)
    return indices, repeats * counts[indices] / inclusion_weights[indices]
