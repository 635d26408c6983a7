"""The space of the factor of a random-effect covariance."""

from dataclasses import dataclass

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.models.parameters.constraints import MIN_POSITIVE, Constraint


@dataclass(frozen=True)
class CovarianceFactor(Constraint):
    """Square matrices L, of which only LL' is identified.

    The vector is the Cholesky factor of LL', with the logarithm of its diagonal, in the frame of the reference's
    principal axes. There a singular covariance is at the limit of the last coordinates, whatever its null space.
    """

    def count_free(self, shape: tuple[int, ...]) -> int:
        return shape[0] * shape[1] * (shape[1] + 1) // 2

    def to_unconstrained(self, values: Array, reference: Array) -> Array:
        triangles = np.linalg.qr(values.mT @ np.linalg.svd(reference)[0], mode="r").mT
        indices, diagonals = np.arange(reference.shape[1]), triangles.diagonal(0, 2, 3)
        triangles = triangles * np.where(diagonals < 0, -1, 1)[:, :, np.newaxis]
        triangles[..., indices, indices] = np.log(np.maximum(abs(diagonals), MIN_POSITIVE))
        return triangles[..., np.tri(len(indices), dtype=bool)].reshape(len(values), -1)

    def from_unconstrained(self, vector: Array, reference: Array) -> Array:
        indices, triangles = np.arange(reference.shape[1]), np.zeros((len(vector), *reference.shape))
        triangles[..., np.tri(len(indices), dtype=bool)] = vector.reshape(*triangles.shape[:2], -1)
        triangles[..., indices, indices] = np.exp(triangles[..., indices, indices])
        return np.asarray(np.linalg.svd(reference)[0] @ triangles)
