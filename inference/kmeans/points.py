"""The passes of Lloyd's algorithm over dense or sparse rows. Centres are given by tangents, as in `kernels`."""

import numpy as np
from scipy.sparse import csr_array

from mixzoo.core.arrays import Array
from mixzoo.core.sparse import SparseRows
from mixzoo.inference.kmeans import kernels


class DensePoints:
    """`points - origin`, packed for the kernels."""

    def __init__(self, points: Array, origin: Array) -> None:
        self.row_count, self.packed = len(points), kernels.pack_rows(points, origin)

    def create_labels(self) -> Array:
        """Labels for `reassign_rows`, all unassigned. Flattened, they begin with that of each row."""
        return np.full(self.packed.shape[::2], -1.0)

    def find_nearest_centers(self, gradients: Array, intercepts: Array) -> tuple[Array, Array]:
        """Each row's largest score, and its cluster."""
        scores, labels = np.empty((2, self.row_count))
        kernels.find_nearest_centers(self.packed, gradients, intercepts, scores, labels)
        return scores, labels.astype(np.intp)

    def reassign_rows(self, weights: Array, gradients: Array, intercepts: Array, labels: Array, sums: Array) -> int:
        return int(kernels.reassign_rows(self.packed, weights, gradients, intercepts, labels, sums))

    def select_best_candidate(
        self, weights: Array, potentials: Array, gradients: Array, intercepts: Array, distances: Array
    ) -> int:
        return int(kernels.select_best_candidate(self.packed, weights, potentials, gradients, intercepts, distances))


class SparsePoints:
    """The methods of `DensePoints`, by sparse products. The origin is 0."""

    def __init__(self, matrix: csr_array) -> None:
        self.matrix = matrix

    def create_labels(self) -> Array:
        return np.full(self.matrix.shape[0], -1)

    def find_nearest_centers(self, gradients: Array, intercepts: Array) -> tuple[Array, Array]:
        scores = self.matrix @ gradients.T + intercepts
        return scores.max(axis=1), scores.argmax(axis=1)

    def reassign_rows(self, weights: Array, gradients: Array, intercepts: Array, labels: Array, sums: Array) -> int:
        new_labels = self.find_nearest_centers(gradients, intercepts)[1]
        changed = np.flatnonzero(new_labels != labels)
        for sign, rows, clusters in ((1, changed, new_labels), (-1, changed[labels[changed] >= 0], labels)):
            coordinates = clusters[rows].astype(np.int32), rows.astype(np.int32)
            changes = csr_array((sign * weights[rows], coordinates), shape=(len(sums), len(labels)))
            sums[:, :-1] += (changes @ self.matrix).toarray()
            sums[:, -1] += changes.sum(axis=1)
        labels[:] = new_labels
        return len(changed)

    def select_best_candidate(
        self, weights: Array, potentials: Array, gradients: Array, intercepts: Array, distances: Array
    ) -> int:
        trial_distances = np.clip(potentials - (self.matrix @ gradients.T + intercepts).T, 0, distances)
        losses = trial_distances @ weights
        best_index = int(np.argmax(losses <= losses.min() * (1 + 1e-10)))  # rounding error must not break a tie
        distances[:] = trial_distances[best_index]
        return best_index


def prepare_points(points: Array | SparseRows, origin: Array) -> DensePoints | SparsePoints:
    """Sparse `points` need an `origin` of 0."""
    return SparsePoints(points.matrix) if isinstance(points, SparseRows) else DensePoints(points, origin)
