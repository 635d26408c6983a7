"""Fitting KFC's candidates, and selecting their numbers of clusters."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mixzoo.aggregation.consensus.rule import Rule
from mixzoo.aggregation.kfc.candidates import BregmanPartition, Candidate, create_folds
from mixzoo.aggregation.kfc.cluster_weighted import ClusterWeightedModel
from mixzoo.aggregation.kfc.dataset import Dataset
from mixzoo.aggregation.kfc.gating import GatingModel
from mixzoo.aggregation.kfc.generative import GenerativeCandidate
from mixzoo.aggregation.kfc.local_models import LocalEstimators, LocalLinearModels
from mixzoo.core.arrays import Array
from mixzoo.inference.kmeans.lloyd import resolve_divergence

DEFAULT_CLUSTER_COUNTS = (2, 3, 4, 6, 9)
MAX_GENERATIVE_CLUSTER_COUNTS = 4  # generative candidates try this many of the defaults
MIN_ROWS_PER_COEFFICIENT = 4  # for a default number of clusters to be tried
MAX_SELECTION_ROWS = 2500
SELECTION_FOLD_COUNT = 3
MAX_GENERATIVE_ROWS = 50_000
INITIALIZATION_DIVERGENCES = ("euclidean", "gkl", "itakura_saito")
SCREENING_ITERATIONS = 5  # of EM, from each initialization
MAX_ITERATIONS = 30  # of EM, from the most likely screening run


@dataclass(frozen=True)
class KFCOptions:
    """The validated parameters of a KFC estimator."""

    cluster_counts: tuple[int, ...] | None
    divergences: Sequence[Any]
    local_model: Any
    has_generative_candidates: bool
    is_published: bool
    rule: Rule
    n_jobs: int | None

    def get_cluster_counts(self, dataset: Dataset) -> tuple[int, ...]:
        min_cluster_size = MIN_ROWS_PER_COEFFICIENT * (dataset.inputs.shape[1] + 1)
        feasible_counts = [count for count in DEFAULT_CLUSTER_COUNTS if count * min_cluster_size <= len(dataset.y)]
        return self.cluster_counts or tuple(feasible_counts or DEFAULT_CLUSTER_COUNTS[:1])


def fit_bregman_candidates(
    options: KFCOptions,
    divergence: Any,
    pooled_model: LocalLinearModels,
    fold_indices: Array,
    seed: int,
    dataset: Dataset,
) -> list[Candidate]:
    """A candidate for each of `options.cluster_counts`, or else the one with the lowest cross-validated loss."""
    models = pooled_model if options.local_model is None else LocalEstimators(options.local_model, pooled_model)
    name = divergence if isinstance(divergence, str) else repr(resolve_divergence(divergence))
    rows = _subsample_rows(dataset, MAX_SELECTION_ROWS if options.cluster_counts is None else len(fold_indices))
    subsample, rng, candidates = dataset.take(rows), np.random.default_rng(seed), []
    for n_clusters in options.get_cluster_counts(dataset):
        partition = BregmanPartition.fit(subsample, divergence, n_clusters, not options.is_published, rng)
        candidates.append(Candidate(f"{name}, {n_clusters}", partition, models).refit(subsample))
    if options.cluster_counts:
        return candidates
    return [_select_candidate(candidates, subsample, fold_indices[rows]).refit(dataset)]


def fit_generative_candidates(
    options: KFCOptions, pooled_model: LocalLinearModels, fold_indices: Array, seed: int, dataset: Dataset
) -> list[Candidate]:
    """For each kind of gating model, the candidate whose number of clusters has the lowest cross-validated loss."""
    rows, rng = _subsample_rows(dataset, MAX_SELECTION_ROWS), np.random.default_rng(seed)
    subsample = dataset.take(rows)
    models = {
        "gaussian": ClusterWeightedModel(GatingModel.create_gaussian(dataset.inputs), pooled_model, subsample),
        "histogram": ClusterWeightedModel(GatingModel.create_histogram(dataset.inputs), pooled_model, subsample),
    }
    candidates_by_kind: dict[str, list[Candidate]] = {kind: [] for kind in models}
    for n_clusters in options.cluster_counts or options.get_cluster_counts(dataset)[:MAX_GENERATIVE_CLUSTER_COUNTS]:
        partitions = [
            BregmanPartition.fit(subsample, divergence, n_clusters, True, rng)
            for divergence in INITIALIZATION_DIVERGENCES
        ]
        initializations = [
            partition.predict_memberships(subsample.features, subsample.inputs) for partition in partitions
        ]
        for kind, model in models.items():
            runs = [model.fit(memberships, pooled_model, SCREENING_ITERATIONS) for memberships in initializations]
            params = model.refit(max(runs, key=lambda run: run[1])[0], MAX_ITERATIONS)
            candidates_by_kind[kind].append(GenerativeCandidate(f"{kind} mixture, {n_clusters}", *params))
            initializations.append(model.compute_memberships(params))
    training_set = dataset.take(_subsample_rows(dataset, MAX_GENERATIVE_ROWS))
    return [
        _select_candidate(candidates, subsample, fold_indices[rows]).refit(training_set)
        for candidates in candidates_by_kind.values()
    ]


def _subsample_rows(dataset: Dataset, max_rows: int) -> Array | slice:
    row_count = len(dataset.y)
    return np.random.default_rng(0).permutation(row_count)[:max_rows] if row_count > max_rows else slice(None)


def _select_candidate(candidates: Sequence[Candidate], dataset: Dataset, fold_indices: Array) -> Candidate:
    if len(candidates) == 1:
        return candidates[0]
    folds = create_folds(dataset, fold_indices % SELECTION_FOLD_COUNT, candidates[0].linear_models.is_regularized)
    return min(candidates, key=lambda candidate: candidate.cross_validate(dataset, folds)[1])
