"""Initial memberships for independent starts. They use only the initialization features, so they suit any family."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage

from mixzoo.core.arrays import Array
from mixzoo.inference.weighted_data import WeightedData

MAX_HIERARCHICAL_ROWS = 600  # Ward's method is quadratic in the rows, so it runs on a sample
Starts = tuple[Array, Array]  # weighted memberships (run, cluster, row), and the kind of each run


@dataclass
class Initializer:
    """Samples initial memberships. The method for each kind of start returns probabilities (cluster, row)."""

    problem: WeightedData
    rng: np.random.Generator
    seed_trials: int = 1  # above 1, k-means++ is greedy: it keeps the trial that leaves the least total distance

    def __post_init__(self) -> None:
        self.counts, self.is_allowed = self.problem.counts, self.problem.allowed_clusters

    @property
    def features(self) -> Array:
        return self.problem.initialization_features

    def sample_starts(self, count: int, is_hierarchical: bool = False) -> Starts:
        """`count` starts of alternating kinds. If `is_hierarchical`, the last is Ward's partition, which is fixed."""
        kinds = np.resize(["k-means", "seeds", "random", *self.problem.embeddings], count).tolist()
        if is_hierarchical and count > 1 and self.is_allowed is None:
            kinds[-1] = "hierarchical"
        return self.create_starts(kinds)

    def create_starts(self, kinds: Sequence[str]) -> Starts:
        return self.finalize_memberships(np.array([self.initialize(kind) for kind in kinds])), np.array(kinds)

    def initialize(self, kind: str) -> Array:
        if kind == "random":
            noise = np.square(np.square(self.rng.random((self.problem.n_clusters, len(self.counts)))))
            return np.asarray(noise / noise.sum(axis=0))
        if kind == "hierarchical":
            return self._partition_by_ward()
        weights = [self.counts] * self.problem.n_clusters
        if self.is_allowed is not None:  # seed each cluster among its labelled rows, if it has any
            weights = list(self.counts * self.is_allowed * np.where(self.is_allowed.all(axis=0), 1e-9, 1))
        points = self.problem.embeddings.get(kind, self.features)
        seeds = self.select_seeds(points, weights, use_kmeans_plusplus=kind != "seeds")
        return run_kmeans(points, seeds, self.counts, 0 if kind == "seeds" else 3, self.is_allowed)

    def finalize_memberships(self, memberships: Array) -> Array:
        """Smooth `memberships` (run, cluster, row), apply the label constraints and multiply by the rows' counts."""
        # A probability of 0 is a fixed point of EM, so every row gets a small weight in every cluster.
        smoothing = 0.4 * self.rng.random((len(memberships), 1, 1)) ** 2 / len(self.counts) + 1e-9
        memberships += smoothing if self.problem.blocks.has_masses else 1e-100
        if self.is_allowed is not None:
            memberships *= self.is_allowed
            memberships /= memberships.sum(axis=1, keepdims=True)
        memberships *= self.counts
        return memberships

    def _partition_by_ward(self) -> Array:
        """Ward's method on half-whitened features (Scrucca and Raftery 2015), which discounts a dominant direction."""
        rows = np.sort(self.rng.permutation(len(self.counts))[:MAX_HIERARCHICAL_ROWS])
        _, singular_values, axes = np.linalg.svd(self.features[rows], full_matrices=False)
        points = self.features @ axes.T / np.sqrt(singular_values + 1e-9 * singular_values[0] + 1e-300)
        labels = fcluster(linkage(points[rows], "ward"), self.problem.n_clusters, "maxclust") - 1
        partition = 1.0 * (labels == np.arange(self.problem.n_clusters)[:, np.newaxis])
        centers = partition @ points[rows] / (partition.sum(axis=1, keepdims=True) + 1e-300)
        memberships = run_kmeans(points, centers, self.counts, 0)
        memberships[:, rows] = partition
        return memberships

    def sample_index(self, weights: Array) -> int:
        cumulative = weights.cumsum()
        return min(int(cumulative.searchsorted(self.rng.random() * cumulative[-1])), len(weights) - 1)

    def select_seeds(self, points: Array, seed_weights: Sequence[Array], use_kmeans_plusplus: bool) -> Array:
        """One of `points` (row, feature) sampled with each of `seed_weights`; they differ if the points allow."""
        seeds, nearest = [self.sample_index(seed_weights[0])], np.full(len(points), np.inf)
        for weights in seed_weights[1:]:
            nearest = np.minimum(nearest, compute_distances(points, seeds[-1]))
            probabilities = weights * (nearest if use_kmeans_plusplus else nearest > 1e-13)
            rows = [self.sample_index(probabilities) for _ in range(self.seed_trials if use_kmeans_plusplus else 1)]
            costs = [np.minimum(nearest, compute_distances(points, row)) @ weights for row in rows] if rows[1:] else 0
            seeds.append(rows[np.argmin(costs)])
        return points[seeds]


def compute_distances(points: Array, row: int) -> Array:
    """The squared Euclidean distance of every one of `points` from that at index `row`."""
    return np.asarray(np.einsum("ij,ij->i", differences := points - points[row], differences))


def run_kmeans(points: Array, centers: Array, weights: Array, n_iter: int, is_allowed: Array | None = None) -> Array:
    """Memberships (center, row) after `n_iter` iterations of Lloyd's algorithm. Ties are split equally."""
    while True:
        distances = np.vecdot(centers, centers)[:, np.newaxis] - 2 * centers @ points.T  # up to a row constant
        if is_allowed is not None:
            distances = np.where(is_allowed, distances, np.inf)
        is_nearest = distances <= distances.min(axis=0) + 1e-13
        memberships = is_nearest / is_nearest.sum(axis=0)
        if (n_iter := n_iter - 1) < 0:
            return np.asarray(memberships)
        weighted = memberships * weights
        centers = weighted @ points / (weighted.sum(axis=1, keepdims=True) + 1e-300)
