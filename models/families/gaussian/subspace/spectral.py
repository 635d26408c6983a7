"""A spectral embedding in which rows of one linear subspace are close, whatever their distance within it.

It consists of the leading eigenvectors of the normalized affinity matrix of squared cosines. A squared cosine is an
inner product of two rows' outer products, so the (row, row) matrix is never formed.
"""

import numpy as np

from mixzoo.core.arrays import Array


def compute_spectral_embedding(features: Array, counts: Array, n_clusters: int) -> Array:
    """Unit vectors (row, `n_clusters`), from centred `features` (row, feature) in order of decreasing variance."""
    directions = _normalize_rows(features[:, : np.clip(4 * n_clusters, 12, 24)])
    first, second = np.triu_indices(directions.shape[1])
    products = directions[:, first] * directions[:, second] * np.where(first == second, 1, np.sqrt(2))
    degrees = products @ (counts @ products)
    products /= np.sqrt(degrees + 1e-300)[:, np.newaxis]
    eigenvectors = np.linalg.eigh(products.T * counts @ products)[1]
    return _normalize_rows(products @ eigenvectors[:, -n_clusters:])


def _normalize_rows(values: Array) -> Array:
    return np.asarray(values / (np.linalg.norm(values, axis=1, keepdims=True) + 1e-300))
