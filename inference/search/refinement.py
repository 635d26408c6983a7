"""The search for models with so many parameters that the highest likelihood belongs to a spurious partition.

The model improves and scores partitions, as `HasRefinement` describes, and EM runs only from the best one.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from mixzoo.core.arrays import Array
from mixzoo.inference.em.runs import Runs
from mixzoo.inference.em.steps import compute_memberships
from mixzoo.inference.progress import update_progress
from mixzoo.inference.search.initialization import Initializer, Starts, run_kmeans
from mixzoo.inference.search.local_search import LocalSearch
from mixzoo.inference.search.perturbation import Perturber
from mixzoo.inference.weighted_data import WeightedData
from mixzoo.models.capabilities import HasRefinement

MAX_STARTS, MAX_ROUNDS = 4, 6  # by default
MIN_AGREEMENT = 0.95  # of the rows, for two partitions to be one optimum


class _Partition(NamedTuple):
    memberships: Array  # (cluster, row)
    score: float
    kind: str


def has_refinement(problem: WeightedData) -> bool:
    return any(isinstance(model, HasRefinement) for model in problem.blocks.models)


class _PartitionSearch(Perturber):
    """Unless labels are known, each run begins with twice the clusters, so that small ones are found too."""

    def __post_init__(self) -> None:
        super().__post_init__()
        pairs = zip(self.problem.blocks.models, self.problem.rows, strict=True)
        model, rows = next((model, rows) for model, rows in pairs if isinstance(model, HasRefinement))
        self.refinement = model.create_refinement(rows, self.counts)

    def refine(self, memberships: Array, kind: str) -> _Partition:
        update_progress()
        return _Partition(*self.refinement(memberships, self.problem.n_clusters, self.is_allowed), kind)

    def run_start(self, kind: str) -> _Partition:
        if self.is_allowed is not None:
            memberships = self.initialize(kind) * self.is_allowed + 1e-9 * self.is_allowed
            return self.refine(memberships / memberships.sum(axis=0), kind)
        doubled = self.problem.with_cluster_count(2 * self.problem.n_clusters, None)
        return self.refine(Initializer(doubled, self.rng, self.seed_trials).initialize(kind), kind)

    def split_clusters(self, memberships: Array) -> Array:
        """Each cluster in two, by 2-means."""
        halves = []
        for cluster in memberships:
            weights = cluster * self.counts + 1e-300
            seeds = self.select_seeds(self.features, [weights] * 2, use_kmeans_plusplus=True)
            halves.append(run_kmeans(self.features, seeds, weights, 2) * cluster)
        return np.vstack(halves)

    def is_same_optimum(self, first: _Partition, second: _Partition) -> bool:
        """Whether nearly every row is in the cluster of one partition that matches its cluster in the other."""
        labels, size = (first.memberships.argmax(axis=0), second.memberships.argmax(axis=0)), self.problem.n_clusters
        overlap = np.bincount(labels[0] * size + labels[1], self.counts, size**2).reshape(size, size)
        return bool(min(overlap.max(axis=axis).sum() for axis in (0, 1)) >= MIN_AGREEMENT * overlap.sum())

    def find_partitions(self, search: LocalSearch, partitions: list[_Partition]) -> list[_Partition]:
        """`partitions`, then those of independent starts until two agree on the best, then its perturbations."""
        starts: list[_Partition] = []
        for kind in np.resize(["k-means", "random"], search.n_init or MAX_STARTS).tolist():
            starts.append(self.run_start(kind))
            best = _get_best([*partitions, *starts])
            if not search.n_init and sum(self.is_same_optimum(best, other) for other in [*partitions, *starts]) > 1:
                break
        partitions, failed_count = [*partitions, *starts], 0
        if search.n_init == 1 or search.method.tol == 0 or self.is_allowed is not None:
            return partitions
        for _ in range(MAX_ROUNDS):
            if failed_count >= min(search.config.max_failed_rounds, 2):
                break
            best = _get_best(partitions)
            partitions.append(new := self.refine(self.split_clusters(best.memberships), "split-merge"))
            failed_count = 0 if new.score > best.score and not self.is_same_optimum(new, best) else failed_count + 1
        return partitions

    def to_start(self, partition: _Partition) -> Array:
        """Weighted memberships (1, cluster, row). A cluster that the data did not support gets half of another."""
        memberships = partition.memberships
        for cluster in np.flatnonzero(memberships @ self.counts < self.counts.min() / 2):
            unlabelled = memberships if self.is_allowed is None else memberships * self.is_allowed[cluster]
            largest = int(np.argmax(unlabelled.sum(axis=1)))
            half = self.split_clusters(unlabelled[[largest]])[0]
            memberships = memberships.copy()
            memberships[cluster] += half
            memberships[largest] -= half
        return self.finalize_memberships(np.array([memberships]))


def _get_best(partitions: list[_Partition]) -> _Partition:
    return max(partitions, key=lambda partition: partition.score)


def run_from_best_partition(
    search: LocalSearch, problem: WeightedData, sample: WeightedData, warm_starts: Starts | None, rng: Generator
) -> Runs:
    """The history of a search of `sample`, which is `problem` or some of its rows, then the run on `problem`.

    Partitions are scored by one block, so other blocks of responses need the general search as well.
    """
    full_search = _PartitionSearch(problem, rng, search.config.seed_trials)
    sample_search = full_search if sample is problem else _PartitionSearch(sample, rng, search.config.seed_trials)
    warm = zip(*warm_starts, strict=True) if warm_starts and sample is problem else ()
    partitions = [sample_search.refine(start / start.sum(axis=0), kind) for start, kind in warm]
    partitions = sample_search.find_partitions(search, partitions)
    final = best = _get_best(partitions)
    kind = np.array(["continued"])
    if sample is not problem:
        one_step = replace(search, method=replace(search.method, max_iter=1))
        runs = one_step.run_from_memberships(sample, sample_search.to_start(best), None, kind, None, rng)
        final = full_search.refine(compute_memberships(problem, runs.param_batch)[0][0], best.kind)
    runs = search.run_from_memberships(problem, full_search.to_start(final), None, kind, None, rng)
    is_best = np.array([sample_search.is_same_optimum(best, partition) for partition in partitions])
    history = replace(runs, has_params=np.zeros(1, bool)).take(np.zeros(len(partitions), int))
    history = replace(
        history.as_screening_history(runs),
        kind=np.array([partition.kind for partition in partitions]),
        n_iter=np.zeros(len(partitions), int),
        continued_objective=np.where(is_best, runs.best_objective, -np.inf),
    )
    return Runs.concatenate([history, runs])
