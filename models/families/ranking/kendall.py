"""The Mallows distribution of complete rankings under Kendall's distance. A ranking holds positions from 0."""

import numpy as np
from scipy.special import exprel

from mixzoo.core.arrays import Array


def compute_kendall_distances(positions: Array, centers: Array) -> Array:
    """The number of pairs of items that `positions` and `centers` (..., item) order differently."""
    is_before = positions[..., np.newaxis] < positions[..., np.newaxis, :]
    return np.asarray((is_before & (centers[..., np.newaxis] > centers[..., np.newaxis, :])).sum(axis=(-2, -1)))


def compute_mallows_log_probabilities(positions: Array, centers: Array, thetas: Array) -> Array:
    """The log-probabilities (...) of `positions` (..., item), which are -θ times the distance plus a constant."""
    sizes, negated = np.arange(1, positions.shape[-1] + 1), -thetas[..., np.newaxis]
    log_normalizers = np.log(sizes * exprel(negated * sizes) / exprel(negated)).sum(axis=-1)
    return np.asarray(-thetas * compute_kendall_distances(positions, centers) - log_normalizers)


def sample_mallows(centers: Array, thetas: Array, rng: np.random.Generator) -> Array:
    """A ranking about each of `centers` (case, item), with its dispersion in `thetas` (case).

    The center's items are inserted in turn, each with a truncated geometric number of inversions.
    """
    thetas, positions = np.maximum(thetas, 1e-100), np.zeros(centers.shape[::-1], np.int16)
    for j in range(1, len(positions)):
        inversions = -np.log1p(rng.random(len(centers)) * np.expm1(-thetas * (j + 1))) / thetas
        positions[j] = j - np.minimum(inversions.astype(int), j)
        positions[:j] += positions[:j] >= positions[j]
    return np.take_along_axis(positions.T, centers, axis=1)
