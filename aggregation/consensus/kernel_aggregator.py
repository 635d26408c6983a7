"""The published rules: kernel regression of the training responses on the candidates' predictions."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist

from mixzoo.aggregation.consensus.rule import KERNELS, Rule
from mixzoo.core.arrays import Array
from mixzoo.core.serialization import Saveable
from mixzoo.core.unique_rows import find_unique_rows
from mixzoo.models.predictive_mixture import PredictiveMixture

FALLBACK_NEIGHBOR_COUNT = 5  # used for a query whose kernel weights are all 0
MIN_TREE_ROWS = 500  # with fewer training rows, a brute-force search is faster
MAX_CHUNK_SIZE = 32  # queries


class ExcludedRows(NamedTuple):
    """For leave-one-out prediction: the training row of each query, and the weight to subtract from it."""

    indices: Array
    weights: Array


def compute_coordinates(rule: Rule, predictions: Array, inputs: Array | None) -> Array:
    """The points (row, coordinate) that `rule` compares: the predictions, then for "mixcobra" the inputs."""
    if predictions.ndim == 3:
        labels = predictions.argmax(axis=2)
        indicators = np.eye(predictions.shape[2])
        predictions = labels.astype(float) if rule.rule == "cobra" else indicators[labels].reshape(len(labels), -1)
    return np.hstack([predictions, np.asarray(inputs)]) if rule.rule == "mixcobra" else predictions


@dataclass(frozen=True, eq=False)
class KernelAggregator(Saveable, tag="aggregation.kernel"):
    """The unique training `points` with their `responses` and total `weights`, and a bandwidth for each coordinate."""

    rule: Rule
    points: Array
    responses: Array
    weights: Array
    bandwidths: Array
    n_classes: int  # 0 for regression

    def predict(self, predictions: Array, inputs: Array | None) -> Array:
        queries = compute_coordinates(self.rule, predictions, inputs)
        unique_indices, inverse_indices = find_unique_rows([queries])
        return self.compute_means(queries[unique_indices])[inverse_indices]

    def compute_means(self, queries: Array, excluded: ExcludedRows | None = None) -> Array:
        """The kernel-weighted means (query,) or class proportions (query, class) of the responses."""
        targets = np.eye(self.n_classes)[self.responses] if self.n_classes else self.responses
        means = np.empty((len(queries), *targets.shape[1:]))
        for chunk, rows, weights in self._iterate_weights(queries, excluded):
            means[chunk] = weights @ targets[rows]
        return means

    def compute_atoms(self, predictions: Array, inputs: Array | None) -> PredictiveMixture:
        chunks = []
        for chunk, rows, weights in self._iterate_weights(compute_coordinates(self.rule, predictions, inputs)):
            is_positive = weights > 1e-16
            order = np.argsort(~is_positive, axis=1, kind="stable")[:, : is_positive.sum(axis=1).max()]
            atom_weights = np.take_along_axis(weights * is_positive, order, axis=1)
            chunks.append((chunk, self.responses[rows[np.where(atom_weights > 0, order, order[:, :1])]], atom_weights))
        max_atom_count = max(atom_weights.shape[1] for *_, atom_weights in chunks)
        values, weights = np.zeros((2, len(predictions), max_atom_count))
        for chunk, atom_values, atom_weights in chunks:
            atom_count = atom_values.shape[1]
            values[chunk] = atom_values[:, :1]  # padding repeats an atom, so it changes no row's minimum or maximum
            values[chunk, :atom_count], weights[chunk, :atom_count] = atom_values, atom_weights
        return PredictiveMixture(values, weights)

    @cached_property
    def _tree(self) -> Any:
        return cKDTree(self._scale_points(self.points), balanced_tree=False)

    @property
    def _is_relaxed(self) -> bool:
        """Whether COBRA requires only some of the candidates to agree."""
        return self.rule.agree not in (None, self.points.shape[1])

    def _scale_points(self, points: Array) -> Array:
        return np.asarray((points - self.points[0]) / self.bandwidths)

    def _iterate_weights(self, queries: Array, excluded: ExcludedRows | None = None) -> Iterator[tuple[Array, ...]]:
        """For each chunk: the indices of its queries and of the training rows in range, and weights (query, row)."""
        scaled_queries = self._scale_points(queries)
        for chunk in _split_spatially(scaled_queries):
            rows = self._find_rows_in_range(scaled_queries[chunk])
            distances = self._compute_distances(queries[chunk], scaled_queries[chunk], rows)
            row_weights = np.broadcast_to(self.weights[rows], distances.shape)
            if excluded is not None:
                cells = np.arange(len(chunk)), np.searchsorted(rows, excluded.indices[chunk])
                row_weights = row_weights.copy()
                row_weights[cells] -= excluded.weights[chunk]
                distances[cells] = np.where(row_weights[cells] > 0, distances[cells], np.inf)
            if self.rule.rule == "cobra":
                weights = (distances < self.bandwidths[0]) * row_weights
            else:
                weights = KERNELS[self.rule.kernel](distances) * row_weights
            if (is_isolated := ~weights.any(axis=1)).any():
                rank = 0 if self.n_classes else min(FALLBACK_NEIGHBOR_COUNT, len(rows)) - 1
                radii = np.partition(distances[is_isolated], rank, axis=1)[:, [rank]]
                weights[is_isolated] = (distances[is_isolated] <= radii * (1 + 1e-9)) * row_weights[is_isolated]
            weights /= weights.sum(axis=1, keepdims=True)
            yield chunk, rows, weights

    def _find_rows_in_range(self, scaled_queries: Array) -> Array:
        """Sorted indices that include every training row with a non-negligible weight for some query."""
        row_count = len(self.points)
        # There are few distinct label patterns, and the support of relaxed COBRA is not a ball.
        if row_count < MIN_TREE_ROWS or self._is_relaxed or (self.n_classes and self.rule.rule != "mixcobra"):
            return np.arange(row_count)
        norm = np.inf if self.rule.rule == "cobra" else 2
        radii = np.maximum(self._tree.query(scaled_queries, [FALLBACK_NEIGHBOR_COUNT + 1], p=norm)[0][:, 0], 1)
        if self.rule.rule != "cobra" and self.rule.kernel == "gaussian":
            # The rows beyond this radius have less than 1e-14 of the total weight.
            radii = np.sqrt(radii**2 + 2 * np.log(1e14 * self.weights.sum() / self.weights.min()))
        center = (scaled_queries.min(axis=0) + scaled_queries.max(axis=0)) / 2
        radius = (radii + np.linalg.norm(scaled_queries - center, norm, axis=1)).max() * (1 + 1e-6)
        return np.array(self._tree.query_ball_point(center, radius, p=norm, return_sorted=True))

    def _compute_distances(self, queries: Array, scaled_queries: Array, rows: Array) -> Array:
        """For a kernel, its squared argument (query, row); for COBRA, the `agree`-th smallest difference."""
        if self.rule.rule != "cobra":
            squares = cdist(scaled_queries, self._tree.data[rows], "sqeuclidean")
            if self.n_classes and self.rule.rule == "kernel":
                # Between labels, `squares` is the number that differ divided by the squared bandwidth.
                return np.asarray((squares * self.bandwidths[0] / 2**0.5) ** 2)
            return np.asarray(squares)
        points, candidate_count = self.points[rows], queries.shape[1]
        if not self._is_relaxed and not self.n_classes:
            return np.asarray(cdist(queries, points, "chebyshev"))
        agree = self.rule.agree or candidate_count
        if self.n_classes:
            mismatch_counts = np.rint(cdist(queries, points, "hamming") * candidate_count)
            return np.asarray(np.maximum(mismatch_counts - (candidate_count - agree), 0))
        return np.array([np.partition(abs(points - query), agree - 1)[:, agree - 1] for query in queries])


def _split_spatially(points: Array) -> Iterator[Array]:
    """The indices of `points`, in the leaves of a k-d tree."""
    pending = [np.arange(len(points))]
    while pending:
        indices = pending.pop()
        if len(indices) <= MAX_CHUNK_SIZE:
            yield indices
        else:
            widest_coordinate = points[indices, np.ptp(points[indices], axis=0).argmax()]
            pending += np.array_split(indices[np.argsort(widest_coordinate)], 2)
