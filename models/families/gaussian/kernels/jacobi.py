"""The eigendecomposition of small symmetric matrices by cyclic Jacobi rotations. Each SIMD lane holds one matrix."""

import math

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.jit import kernel
from mixzoo.core.simd import SIMD_WIDTH, aligned_zeros, load_full, maximum, reduce_max, select_if_less, store_full
from mixzoo.models.families.gaussian.kernels.rotations import rotate_lower_triangles

MAX_JACOBI_COLUMNS = 20  # LAPACK is faster for larger matrices
MAX_SWEEPS = 30
SQUARED_TOLERANCE = 1e-28  # of an off-diagonal entry, relative to the product of its two diagonal entries


def compute_eigenpairs(matrices: Array) -> tuple[Array, Array]:
    """Like `np.linalg.eigh`: ascending eigenvalues (run, cluster, axis), and the eigenvectors in columns."""
    if matrices.shape[2] > MAX_JACOBI_COLUMNS:
        return np.linalg.eigh(matrices)
    eigenvalues, eigenvectors = np.empty(matrices.shape[:3]), np.empty(matrices.shape)
    _diagonalize(matrices, eigenvalues, eigenvectors)
    return eigenvalues, eigenvectors


@kernel
def _diagonalize(matrices: Array, eigenvalues: Array, eigenvectors: Array) -> None:
    n_runs, n_clusters, size = eigenvalues.shape
    for start in range(0, n_runs * n_clusters, SIMD_WIDTH):
        n_lanes = min(SIMD_WIDTH, n_runs * n_clusters - start)
        rotated = aligned_zeros((size, size))
        axes = aligned_zeros((size, size))
        for lane in range(n_lanes):
            run, k = divmod(start + lane, n_clusters)
            for a in range(size):
                axes[a, a, lane] = 1.0
                for b in range(a + 1):
                    rotated[a, b, lane] = matrices[run, k, a, b]
        for _ in range(MAX_SWEEPS):
            is_diagonal = True
            for a in range(size):
                for b in range(a):
                    first, second = load_full(rotated, (a, a, 0)), load_full(rotated, (b, b, 0))
                    entry, bound = load_full(rotated, (a, b, 0)), first * second * SQUARED_TOLERANCE
                    # A lane that has converged is left unchanged, so its result does not depend on the other lanes.
                    entry = select_if_less(maximum(bound, 0.0 - bound), entry * entry, entry, 0.0)
                    if reduce_max(entry * entry) > 0:
                        is_diagonal, half_difference = False, (first - second) * 0.5
                        radius = math.sqrt(half_difference * half_difference + entry * entry) + 1e-300
                        tan = entry / (half_difference + select_if_less(half_difference, 0.0, 0.0 - radius, radius))
                        cos = 1.0 / math.sqrt(tan * tan + 1.0)
                        sin = tan * cos
                        rotate_lower_triangles(rotated, a, b, cos, sin)
                        for j in range(size):  # each row of `axes` is an eigenvector
                            x, y = load_full(axes, (a, j, 0)), load_full(axes, (b, j, 0))
                            store_full(axes, (a, j, 0), cos * x + sin * y)
                            store_full(axes, (b, j, 0), cos * y - sin * x)
            if is_diagonal:
                break
        for lane in range(n_lanes):
            run, k = divmod(start + lane, n_clusters)
            for a in range(size):
                value, rank = rotated[a, a, lane], 0
                for b in range(size):
                    rank += (rotated[b, b, lane] < value) | ((rotated[b, b, lane] == value) & (b < a))
                eigenvalues[run, k, rank] = value
                for j in range(size):
                    eigenvectors[run, k, j, rank] = axes[a, j, lane]
