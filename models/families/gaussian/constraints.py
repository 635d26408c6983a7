"""Unconstrained coordinates of the 14 covariance types, and of orthonormal axes."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.models.parameters.constraints import Constraint


@dataclass(frozen=True)
class CovarianceConstraint(Constraint):
    """Covariances λ D A D' of a `covariance_type`. A diagonal type's values are variances (run, cluster, column).

    - A diagonal type has log standard deviations.
    - If the shape A and orientation D are both shared or both free (EEE, VEE, EVV, VVV), a Cholesky factor gives them.
    - The others have the log standard deviations along the eigenvectors, then the Cayley coordinates of the
      eigenvectors relative to those of the reference. That chart is smooth where the eigenvalues are distinct.
    """

    covariance_type: str

    def count_free(self, shape: tuple[int, ...]) -> int:
        return sum(count_by_factor(self.covariance_type, shape[0], shape[1]))

    def to_unconstrained(self, values: Array, reference: Array) -> Array:
        volume, shape, orientation = tuple(self.covariance_type)
        if orientation == "I":
            return self._pack_log_scales(np.log(values) / 2)
        if shape != orientation:
            variances, axes = self._decompose(values)
            rotations = to_cayley_coordinates(axes, self._decompose(reference[np.newaxis])[1])
            return np.hstack([self._pack_log_scales(np.log(variances) / 2), _flatten(rotations)])
        factors = np.linalg.cholesky(values)
        log_diagonals = np.log(factors.diagonal(0, 2, 3))
        lower = factors[..., *get_lower_indices(values.shape[2], values.shape[2])]
        if volume == shape:
            return _flatten(_select_clusters(np.dstack([log_diagonals, lower]), volume))
        lower = lower / np.exp(log_diagonals.mean(axis=2, keepdims=True))
        return np.hstack([self._pack_log_scales(log_diagonals), _flatten(_select_clusters(lower, orientation))])

    def from_unconstrained(self, vector: Array, reference: Array) -> Array:
        volume, shape, orientation = tuple(self.covariance_type)
        n_runs, (n_clusters, n_columns) = len(vector), reference.shape[:2]
        if volume == shape == orientation:
            entries = vector.reshape(n_runs, 1 if volume == "E" else n_clusters, -1)
            factors = build_cholesky_factors(entries[..., :n_columns], entries[..., n_columns:])
        else:
            n_scales = sum(count_by_factor(self.covariance_type, n_clusters, n_columns)[:2])
            log_scales = self._unpack_log_scales(vector[:, :n_scales], n_clusters, n_columns)
            if orientation == "I":
                return np.broadcast_to(np.exp(2 * log_scales), (n_runs, *reference.shape)).copy()
            entries = vector[:, n_scales:].reshape(n_runs, 1 if orientation == "E" else n_clusters, -1)
            if shape == orientation:
                factors = build_cholesky_factors(log_scales, entries * np.exp(log_scales.mean(axis=2, keepdims=True)))
            else:
                axes = from_cayley_coordinates(entries, self._decompose(reference[np.newaxis])[1], n_columns)
                factors = axes * np.exp(log_scales)[..., np.newaxis, :]
        return np.broadcast_to(factors @ factors.mT, (n_runs, *reference.shape)).copy()

    def _decompose(self, covariances: Array) -> tuple[Array, Array]:
        """The eigenvalues (run, cluster, axis) and eigenvectors; common ones have a cluster axis of length 1."""
        if self.covariance_type[2] == "V":
            return np.linalg.eigh(covariances)
        # Unequal weights, since the plain sum of covariances with mirrored shapes has repeated eigenvalues.
        weights = np.sqrt(np.arange(1, covariances.shape[1] + 1))[:, np.newaxis, np.newaxis]
        axes = np.linalg.eigh((weights * covariances).sum(axis=1, keepdims=True))[1]
        return (covariances @ axes * axes).sum(axis=2), axes

    def _pack_log_scales(self, log_scales: Array) -> Array:
        """The free numbers among log standard deviations (run, cluster, axis), given the volume and shape letters."""
        volume, shape, _ = tuple(self.covariance_type)
        if shape in ("I", volume):
            return _flatten(_select_clusters(log_scales[..., : 1 if shape == "I" else None], volume))
        log_volumes = log_scales.mean(axis=2, keepdims=True)
        log_shapes = (log_scales - log_volumes)[..., 1:]  # the first follows, since they sum to 0
        return np.hstack(
            [_flatten(_select_clusters(log_volumes, volume)), _flatten(_select_clusters(log_shapes, shape))]
        )

    def _unpack_log_scales(self, vector: Array, n_clusters: int, n_columns: int) -> Array:
        """The inverse of `_pack_log_scales`, with length 1 along the axes on which the result is constant."""
        volume, shape, _ = tuple(self.covariance_type)
        n_volumes = 1 if volume == "E" else n_clusters
        if shape in ("I", volume):
            return vector.reshape(len(vector), n_volumes, -1)
        log_shapes = vector[:, n_volumes:].reshape(len(vector), -1, n_columns - 1)
        return vector[:, :n_volumes, np.newaxis] + np.dstack([-log_shapes.sum(axis=2), log_shapes])


@cache
def count_by_factor(covariance_type: str, n_clusters: int, n_columns: int) -> tuple[int, ...]:
    """The numbers of free parameters in the volumes, the shapes and the orientations."""
    copies = {"I": 0, "E": 1, "V": n_clusters}
    counts = 1, n_columns - 1, n_columns * (n_columns - 1) // 2
    return tuple(copies[letter] * count for letter, count in zip(covariance_type, counts, strict=True))


def _select_clusters(values: Array, letter: str) -> Array:
    return values[:, :1] if letter == "E" else values


def _flatten(values: Array) -> Array:
    return values.reshape(len(values), -1)


@cache
def get_lower_indices(n_rows: int, n_columns: int) -> tuple[Array, Array]:
    """The indices of the entries below the diagonal of a matrix."""
    return np.tril_indices(n_rows, -1, n_columns)


def build_cholesky_factors(log_diagonals: Array, lower: Array) -> Array:
    """Lower triangular matrices, from the logarithms of their diagonals and their entries below the diagonal."""
    n_columns = log_diagonals.shape[-1]
    factors = np.exp(log_diagonals)[..., np.newaxis] * np.eye(n_columns)
    factors[..., *get_lower_indices(n_columns, n_columns)] = lower
    return factors


def from_cayley_coordinates(coordinates: Array, frame: Array, n_axes: int) -> Array:
    """The orthogonal matrix `frame` (I - S)⁻¹ (I + S), for a skew-symmetric S.

    `coordinates` (..., coordinate) fill the first `n_axes` columns of S below the diagonal; the later columns have
    zeros there. They are a chart of the first `n_axes` columns of the result, around those of `frame`.
    """
    identity = np.eye(frame.shape[-1])
    lower = np.zeros((*coordinates.shape[:-1], *identity.shape))
    lower[..., *get_lower_indices(len(identity), n_axes)] = coordinates
    skew = lower - lower.mT
    return np.asarray(frame @ np.linalg.solve(identity - skew, identity + skew))


def to_cayley_coordinates(axes: Array, frame: Array) -> Array:
    """The inverse of `from_cayley_coordinates` for orthonormal `axes` (..., column, axis), up to each axis's sign."""
    n_columns, n_axes = axes.shape[-2:]
    relative = frame.mT @ axes
    relative = relative * _choose_signs(relative[..., :n_axes, :])[..., np.newaxis, :]
    top, bottom = relative[..., :n_axes, :], relative[..., n_axes:, :]
    inverse = np.linalg.inv(top + np.eye(n_axes))
    bottom_skew = bottom @ inverse
    top_skew = (top - np.eye(n_axes) + bottom_skew.mT @ bottom) @ inverse
    return np.concatenate([top_skew, bottom_skew], axis=-2)[..., *get_lower_indices(n_columns, n_axes)]


def _choose_signs(matrices: Array) -> Array:
    """Signs s for which Gaussian elimination of M + diag(s) has pivots of magnitude at least 1.

    M diag(s) + I is then invertible, as the Cayley transform requires. Near the identity, all signs are 1.
    """
    remainder, signs = matrices.copy(), np.empty(matrices.shape[:-1])
    for j in range(matrices.shape[-1]):
        signs[..., j] = np.where(remainder[..., j, j] < 0, -1, 1)
        multipliers = remainder[..., j + 1 :, [j]] / (remainder[..., j, j] + signs[..., j])[..., None, None]
        remainder[..., j + 1 :, j + 1 :] -= multipliers * remainder[..., [j], j + 1 :]
    return signs
