"""Nearest-neighbor regression in low-dimensional projections of the candidates' predictions and the inputs."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.spatial import cKDTree

from mixzoo.core.arrays import Array
from mixzoo.core.serialization import Saveable

MAX_DIMENSIONS = 4  # in more, a k-d tree is slow and neighbors are distant
NEIGHBOR_COUNTS = (8, 16, 32, 64)
MAX_PCA_ROWS = 20_000
QUERY_CHUNK_SIZE = 4096


@dataclass(frozen=True, eq=False)
class Projection(Saveable, tag="aggregation.projection"):
    """The map (features - `center`) @ `axes`, and the projected training rows, `points`."""

    center: Array
    axes: Array
    points: Array

    @classmethod
    def fit(cls, features: Array, axes: Array, rng: np.random.Generator) -> Projection:
        center = features.mean(axis=0)
        points = (features - center) @ axes
        # The jitter breaks ties at random, and keeps equal points out of a single leaf of the tree.
        return cls(center, axes, points + 1e-7 * (points.std() or 1) * rng.standard_normal(points.shape))

    @cached_property
    def tree(self) -> Any:
        return cKDTree(self.points, leafsize=32, balanced_tree=False)

    def find_neighbors(self, rows: Array) -> Array:
        """Indices (row, neighbor) of the nearest other training rows of the training `rows`, nearest first."""
        count = min(NEIGHBOR_COUNTS[-1], len(self.points) - 1)
        if self.points.shape[1] > 1:
            return np.asarray(self.tree.query(self.points[rows], range(2, count + 2))[1])
        # In one dimension the neighbors are a window of the sorted points, which is faster to find than by the tree.
        order = np.argsort(self.points[:, 0])
        sorted_points, queries = self.points[order, 0], self.points[rows]
        midpoints = (sorted_points[: -count - 1] + sorted_points[count + 1 :]) / 2
        windows = np.searchsorted(midpoints, queries) + np.arange(count + 1)
        distance_order = np.argsort(abs(sorted_points[windows] - queries))
        return np.asarray(order[np.take_along_axis(windows, distance_order[:, 1:], axis=1)])


@dataclass(frozen=True, eq=False)
class LocalMean(Saveable, tag="aggregation.local-mean"):
    """`shrinkage_factor` times the weighted mean of `values` (row, output) over the `neighbor_count` nearest rows."""

    projection: Projection
    values: Array
    weights: Array
    neighbor_count: int
    shrinkage_factor: float

    def predict(self, features: Array) -> Array:
        points = (features - self.projection.center) @ self.projection.axes
        means = np.empty((len(points), self.values.shape[1]))
        # Spatially sorted queries read the same part of the tree, which stays in cache.
        spatial_order = cKDTree(points, balanced_tree=False).indices
        for chunk in np.array_split(spatial_order, len(points) // QUERY_CHUNK_SIZE + 1):
            neighbors = self.projection.tree.query(points[chunk], self.neighbor_count)[1]
            means[chunk] = compute_local_means(self.values, self.weights, neighbors)
        return self.shrinkage_factor * means


def compute_local_means(values: Array, weights: Array, neighbors: Array) -> Array:
    """Means (query, output) of `values` over `neighbors` (query, neighbor), with an Epanechnikov kernel on the rank."""
    count = neighbors.shape[1]
    local_weights = weights[neighbors] * (1 - (np.arange(count) / count) ** 2)
    sums = (local_weights[:, np.newaxis] @ values[neighbors])[:, 0]
    return np.asarray(sums / local_weights.sum(axis=1, keepdims=True))


def create_projections(features: Array, stacking_matrix: Array, rng: np.random.Generator) -> Iterator[Projection]:
    """Projections on the stacked prediction; on it and the candidates' deviations from it; and on any inputs.

    `features` holds the flattened predictions, then the inputs. `stacking_matrix` (prediction, output) maps the
    former to the stacked prediction.
    """
    prediction_count, output_count = stacking_matrix.shape
    identity = np.eye(features.shape[1])
    prediction_axes, input_axes = identity[:, :prediction_count], identity[:, prediction_count:]
    # Winsorizing keeps outliers from determining the axes.
    subsample = features[:: len(features) // MAX_PCA_ROWS + 1]
    winsorized = np.clip(subsample, *np.quantile(subsample, [0.005, 0.995], axis=0))

    stacking_axes = prediction_axes @ stacking_matrix
    axes, scales = _find_principal_axes(winsorized, stacking_axes, MAX_DIMENSIONS - 1)
    yield Projection.fit(features, axes / scales[0] if len(scales) else 0 * identity[:, :1], rng)

    deviations = prediction_axes - np.tile(stacking_axes, prediction_count // output_count)
    deviation_axes, deviation_scales = _find_principal_axes(
        winsorized, deviations, MAX_DIMENSIONS - len(scales), scales.max(initial=0)
    )
    if len(deviation_scales):
        yield Projection.fit(features, np.c_[axes / scales[:1].sum(), deviation_axes / (2 * deviation_scales[0])], rng)

    inputs = winsorized[:, prediction_count:]
    if (is_varying := np.ptp(inputs, axis=0) > 0).any():
        standardized_axes = input_axes[:, is_varying] / inputs[:, is_varying].std(axis=0)
        yield Projection.fit(features, _find_principal_axes(winsorized, standardized_axes, MAX_DIMENSIONS)[0], rng)


def _find_principal_axes(
    features: Array, axes: Array, max_count: int, reference_scale: float = 0.0
) -> tuple[Array, Array]:
    """The leading principal axes of `features @ axes`, and their standard deviations.

    Axes whose standard deviation is below 1e-6 of the largest, or of `reference_scale`, are dropped as rounding error.
    """
    points = (features - features[0]) @ axes
    points -= points.mean(axis=0)
    variances, eigenvectors = np.linalg.eigh(points.T @ points / len(points))
    indices = np.flatnonzero(variances > 1e-12 * max(variances[-1], reference_scale**2))[::-1][:max_count]
    signs = np.where((points @ eigenvectors[:, indices])[0] < 0, -1, 1)
    return axes @ eigenvectors[:, indices] * signs, np.sqrt(variances[indices])
