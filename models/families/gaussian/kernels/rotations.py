"""Givens rotations of the axes of a covariance matrix.

The log-likelihood of rotating two axes by θ is a constant plus a positive multiple of
`cos_term` cos 2θ + `sin_term` sin 2θ. `scatter` is expressed along the axes, and is rotated with them.
"""

import math
from typing import Any

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.jit import fused, kernel
from mixzoo.core.simd import SIMD_WIDTH, aligned_zeros, load_full, store_full

MAX_PACKED_AXES = 64  # with one cluster in each SIMD lane, larger matrices do not fit in cache


@fused
def _rotate_matrix(matrix: Array, a: int, b: int, cos: float, sin: float, is_two_sided: bool) -> None:
    for j in range(len(matrix)):
        matrix[j, a], matrix[j, b] = cos * matrix[j, a] + sin * matrix[j, b], cos * matrix[j, b] - sin * matrix[j, a]
    for j in range(len(matrix) if is_two_sided else 0):
        matrix[a, j], matrix[b, j] = cos * matrix[a, j] + sin * matrix[b, j], cos * matrix[b, j] - sin * matrix[a, j]


@fused
def rotate_lower_triangles(matrices: Array, a: int, b: int, cos: Any, sin: Any) -> None:
    """Rotate rows and columns `a` > `b` of the symmetric matrix in each lane. Only the lower triangle is used."""
    for j in range(len(matrices)):
        if j != a and j != b:
            index_a, index_b = (a, j, 0) if j < a else (j, a, 0), (b, j, 0) if j < b else (j, b, 0)
            x, y = load_full(matrices, index_a), load_full(matrices, index_b)
            store_full(matrices, index_a, cos * x + sin * y)
            store_full(matrices, index_b, cos * y - sin * x)
    aa, ab, bb = load_full(matrices, (a, a, 0)), load_full(matrices, (a, b, 0)), load_full(matrices, (b, b, 0))
    cross_term = cos * sin * ab * 2.0
    store_full(matrices, (a, a, 0), cos * cos * aa + sin * sin * bb + cross_term)
    store_full(matrices, (b, b, 0), cos * cos * bb + sin * sin * aa - cross_term)
    store_full(matrices, (a, b, 0), (cos * cos - sin * sin) * ab + cos * sin * (bb - aa))


@kernel
def apply_rotation(matrix: Array, a: int, b: int, angle: float, is_two_sided: bool) -> None:
    """Rotate columns `a` and `b` of a square matrix in place and, if `is_two_sided`, those rows too."""
    _rotate_matrix(matrix, a, b, np.cos(angle), np.sin(angle), is_two_sided)


@kernel
def optimize_common_axes(axes: Array, scatter: Array, variances: Array) -> None:
    """Rotate each pair of `axes` (run, column, axis) to its optimal angle, given `variances` (run, cluster, axis)."""
    n_runs, n_clusters, n_axes = variances.shape
    is_packed = n_axes <= MAX_PACKED_AXES
    n_packed = n_clusters if is_packed else 0
    n_packs = -(-n_packed // SIMD_WIDTH)
    packs = aligned_zeros((n_packs, n_axes, n_axes))
    precisions = np.empty((n_axes, n_clusters))
    for run in range(n_runs):
        run_axes = axes[run]
        for k in range(n_clusters):
            for a in range(n_axes):
                precisions[a, k] = 1 / variances[run, k, a]
                for b in range(a + 1 if is_packed else 0):
                    packs[k // SIMD_WIDTH, a, b, k % SIMD_WIDTH] = scatter[run, k, a, b]
        for a in range(n_axes):
            for b in range(a):
                cos_term = sin_term = 0.0
                for k in range(n_clusters):
                    if is_packed:
                        pack, lane = k // SIMD_WIDTH, k % SIMD_WIDTH
                        difference, entry = packs[pack, a, a, lane] - packs[pack, b, b, lane], packs[pack, a, b, lane]
                    else:
                        difference, entry = scatter[run, k, a, a] - scatter[run, k, b, b], scatter[run, k, a, b]
                    contrast = precisions[b, k] - precisions[a, k]
                    cos_term += contrast * difference
                    sin_term += contrast * 2 * entry
                radius = math.sqrt(cos_term * cos_term + sin_term * sin_term)
                if radius == 0:
                    continue
                # Half of the angle of (cos_term, sin_term), by the formula that has no cancellation.
                larger = math.sqrt(0.5 + 0.5 * abs(cos_term) / radius)
                smaller = abs(sin_term) / (2 * radius * larger)
                cos, sin = (larger, smaller) if cos_term >= 0 else (smaller, larger)
                sin = math.copysign(sin, sin_term)
                _rotate_matrix(run_axes, a, b, cos, sin, False)
                for pack in range(n_packs):
                    rotate_lower_triangles(packs[pack], a, b, cos, sin)
                for k in range(n_packed, n_clusters):
                    _rotate_matrix(scatter[run, k], a, b, cos, sin, True)
        for k in range(n_packed):
            for a in range(n_axes):
                for b in range(a + 1):
                    scatter[run, k, a, b] = scatter[run, k, b, a] = packs[k // SIMD_WIDTH, a, b, k % SIMD_WIDTH]


@kernel
def sample_rotations(axes: Array, scatter: Array, precisions: Array, dimension: int, rng: np.random.Generator) -> None:
    """Rotate each of the first `dimension` `axes` (run, cluster, ...) against each later one. 2θ is von Mises."""
    for run in range(axes.shape[0]):
        for k in range(axes.shape[1]):
            cluster_axes, matrix = axes[run, k], scatter[run, k]
            for a in range(dimension):
                for b in range(a + 1, len(cluster_axes)):
                    contrast = (precisions[run, k, b] - precisions[run, k, a]) / 4
                    cos_term, sin_term = contrast * (matrix[a, a] - matrix[b, b]), contrast * 2 * matrix[a, b]
                    angle = (np.arctan2(sin_term, cos_term) + _sample_von_mises(np.hypot(cos_term, sin_term), rng)) / 2
                    apply_rotation(cluster_axes, a, b, angle, False)
                    apply_rotation(matrix, a, b, angle, True)


@kernel
def _sample_von_mises(concentration: float, rng: np.random.Generator) -> float:
    """By rejection from a uniform proposal, or from a normal one, since 1 - cos x ≥ 2 x² / π² on the circle."""
    while concentration > 0:
        if concentration > 0.5:
            angle = rng.standard_normal() * np.pi / (2 * np.sqrt(concentration))
            lower_bound = 2 * (angle / np.pi) ** 2
        else:
            angle, lower_bound = rng.uniform(-np.pi, np.pi), 0.0
        excess = 2 * np.sin(angle / 2) ** 2 - lower_bound
        if abs(angle) <= np.pi and not rng.standard_exponential() < concentration * excess:
            return angle
    return rng.uniform(-np.pi, np.pi)
