"""The leading eigenpairs of symmetric matrices, from approximate eigenvectors. Each SIMD lane holds one eigenvector."""

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.jit import kernel
from mixzoo.core.simd import (
    SIMD_WIDTH,
    aligned_zeros,
    broadcast,
    extract_element,
    load_full,
    select_if_less,
    store_full,
)
from mixzoo.models.families.gaussian.kernels.rotations import apply_rotation

LANE_INDICES = np.arange(float(SIMD_WIDTH))


@kernel
def _multiply_vectors(matrix: Array, vectors: Array, out: Array) -> None:
    for i in range(len(matrix)):
        total = broadcast(0.0)
        for j in range(len(matrix)):
            total += load_full(vectors, (j, 0)) * matrix[i, j]
        store_full(out, (i, 0), total)


@kernel
def _orthonormalize_vectors(vectors: Array) -> None:
    """Modified Gram-Schmidt on the columns, in place."""
    indices = load_full(LANE_INDICES, (0,))
    for a in range(SIMD_WIDTH):
        dot_products = broadcast(0.0)
        for i in range(len(vectors)):
            dot_products += load_full(vectors, (i, 0)) * vectors[i, a]
        squared_norm = extract_element(dot_products, a)
        # Earlier columns are unchanged, column `a` is normalized, and later ones lose their projection onto it.
        multipliers = select_if_less(indices, a + 1, 1 - 1 / np.sqrt(squared_norm), dot_products / squared_norm)
        multipliers = select_if_less(indices, a, 0.0, multipliers)
        for i in range(len(vectors)):
            store_full(vectors, (i, 0), load_full(vectors, (i, 0)) - multipliers * vectors[i, a])


@kernel
def refine_eigenpairs(matrices: Array, initial_axes: Array) -> tuple[Array, Array]:
    """SIMD_WIDTH descending eigenvalues and their eigenvectors, after one subspace iteration and one Jacobi sweep.

    They are approximate, but the values are the exact variances along the vectors.
    The eigenvectors are padded with columns of zeros to the shape of `matrices`.
    """
    size = matrices.shape[1]
    eigenvalues, eigenvectors = np.empty((len(matrices), SIMD_WIDTH)), np.zeros(matrices.shape)
    basis, images = aligned_zeros(size), aligned_zeros(size)
    projected, rotation = np.empty((SIMD_WIDTH, SIMD_WIDTH)), np.empty((SIMD_WIDTH, SIMD_WIDTH))
    for c in range(len(matrices)):
        for i in range(size):
            store_full(images, (i, 0), load_full(initial_axes, (c, i, 0)))
        _multiply_vectors(matrices[c], images, basis)
        _orthonormalize_vectors(basis)
        _multiply_vectors(matrices[c], basis, images)
        for a in range(SIMD_WIDTH):
            total = broadcast(0.0)
            for i in range(size):
                total += load_full(images, (i, 0)) * basis[i, a]
            store_full(projected, (a, 0), total)
            store_full(rotation, (a, 0), broadcast(0.0))
            rotation[a, a] = 1.0
        for a in range(SIMD_WIDTH):
            for b in range(a + 1, SIMD_WIDTH):
                if abs(projected[a, b]) > 1e-5 * (projected[a, a] - projected[b, b]):
                    angle = np.arctan2(2 * projected[a, b], projected[a, a] - projected[b, b]) / 2
                    apply_rotation(projected, a, b, angle, True)
                    apply_rotation(rotation, a, b, angle, False)
            eigenvalues[c, a] = projected[a, a]
        for i in range(size):
            total = broadcast(0.0)
            for a in range(SIMD_WIDTH):
                total += load_full(rotation, (a, 0)) * basis[i, a]
            store_full(eigenvectors, (c, i, 0), total)
    return eigenvalues, eigenvectors
