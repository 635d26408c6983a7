"""The unconstrained parameterization of subspace models."""

import numpy as np

from mixzoo.core.arrays import Array, Params
from mixzoo.models.families.gaussian.constraints import (
    from_cayley_coordinates,
    get_lower_indices,
    to_cayley_coordinates,
)
from mixzoo.models.families.gaussian.subspace.submodels import Submodel


class SubspaceTransform:
    """The means, the logarithms of the distinct variances, then the Cayley coordinates of each cluster's leading axes.

    The dimensions are those of `reference` (cluster, ...), whose axes have coordinates 0. Where a cluster's leading
    variances are tied (Ak, A), rotations within its subspace do not change the likelihood. They are in the vector
    because the published parameter count includes them.
    """

    def __init__(self, submodel: Submodel, reference: Params) -> None:
        self.dimensions, self.mean_shape = reference["dimension"], reference["mean"].shape
        n_clusters, n_coordinates = self.mean_shape
        self.frames = [  # the stored axes after the leading ones need not be orthonormal
            np.linalg.qr(axes[:, :dimension], "complete")[0]
            for axes, dimension in zip(reference["axes"], self.dimensions, strict=True)
        ]
        # Tied entries of `variances` get equal keys, which are negative for the noise variances.
        cluster, axis = np.indices(self.mean_shape)
        signal_keys = cluster * n_coordinates * ("k" in submodel.a) + axis * ("j" in submodel.a)
        noise_keys = cluster * ("k" in submodel.b) - n_clusters
        keys = np.where(axis < self.dimensions[:, np.newaxis], signal_keys, noise_keys)
        _, self.unique_indices, self.inverse_indices = np.unique(keys, return_index=True, return_inverse=True)
        n_angles = [len(get_lower_indices(n_coordinates, dimension)[0]) for dimension in self.dimensions]
        self.split_indices = np.cumsum([keys.size, len(self.unique_indices), *n_angles[:-1]])

    def to_unconstrained(self, params: Params) -> Array:
        n_runs = len(params["mean"])
        log_variances = np.log(params["variances"].reshape(n_runs, -1)[:, self.unique_indices])
        rotations = [
            to_cayley_coordinates(params["axes"][:, cluster, :, :dimension], self.frames[cluster])
            for cluster, dimension in enumerate(self.dimensions)
        ]
        return np.hstack([params["mean"].reshape(n_runs, -1), log_variances, *rotations])

    def from_unconstrained(self, vector: Array) -> Params:
        means, log_variances, *rotations = np.split(vector, self.split_indices, axis=1)
        variances = np.exp(log_variances).take(self.inverse_indices, axis=1)
        axes = list(map(from_cayley_coordinates, rotations, self.frames, self.dimensions, strict=True))
        return {
            "mean": means.reshape(len(vector), *self.mean_shape).copy(),
            "axes": np.stack(axes, axis=1),
            "variances": variances,
            "noise": variances[..., -1].copy(),
            "dimension": np.tile(self.dimensions, (len(vector), 1)),
        }
