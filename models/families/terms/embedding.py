"""Latent semantic analysis: a few coordinates in which rows with similar terms are close."""

import numpy as np
from scipy.sparse import csr_array

from mixzoo.core.arrays import Array
from mixzoo.core.sparse import drop_empty_columns, with_values

EMBEDDING_RANK = 40
POWER_ITERATIONS = 3


def compute_principal_scores(matrix: csr_array, weights: Array) -> Array:
    """The rows' leading principal components (row, component), by subspace iteration on the uncentred `matrix`.

    The random start is in the space of the columns, so the result does not depend on the order of the rows.
    """
    matrix, proportions = drop_empty_columns(matrix), weights / weights.sum()

    def project_rows(axes: Array) -> Array:
        scores = matrix @ axes
        return np.asarray(scores - proportions @ scores)

    axes = np.random.default_rng(0).standard_normal((matrix.shape[1], EMBEDDING_RANK))
    for _ in range(POWER_ITERATIONS):
        axes = matrix.T @ (proportions[:, np.newaxis] * project_rows(axes))
        # Orthonormalization through the Gram matrix is several times faster than QR, and accurate enough.
        variances, rotation = np.linalg.eigh(axes.T @ axes)
        is_significant = variances > 1e-12 * variances[-1]
        axes = axes @ (rotation * is_significant / np.sqrt(np.where(is_significant, variances, 1)))
    return project_rows(axes)


def embed_counts(counts: csr_array, weights: Array) -> Array:
    """Unit vectors (row, component): the principal components of the rows' normalized tf-idf vectors."""
    frequencies = weights @ with_values(counts, np.ones(counts.nnz))
    values = np.sqrt(counts.data) * np.log((1 + weights.sum()) / np.maximum(frequencies, 1e-300))[counts.indices]
    norms = np.sqrt(with_values(counts, values**2).sum(axis=1))
    values /= np.repeat(norms + 1e-150, np.diff(counts.indptr))
    scores = compute_principal_scores(with_values(counts, values), weights)
    return np.asarray(scores / (np.linalg.norm(scores, axis=1, keepdims=True) + 1e-150))
