"""The M steps of the 14 covariance types of Celeux and Govaert (1995).

A covariance is λ D A D', with a volume λ, a diagonal shape A of determinant 1, and an orientation D. The three
letters of a type say whether each is Equal across clusters, Varies, or is the Identity.
"""

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.models.families.gaussian.kernels.cholesky import compute_inverse_factors
from mixzoo.models.families.gaussian.kernels.jacobi import compute_eigenpairs
from mixzoo.models.families.gaussian.kernels.rotations import optimize_common_axes
from mixzoo.models.families.gaussian.kernels.scatter import (
    average_entries,
    divide_by_sizes,
    equalize_shapes,
    equalize_volumes,
)

COVARIANCE_TYPES = ("EII", "VII", "EEI", "VEI", "EVI", "VVI", "EEE", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV", "VVV")
# scikit-learn's names, and mclust's for one column
ALIASES = {"full": "VVV", "diag": "VVI", "tied": "EEE", "spherical": "VII", "E": "EII", "V": "VII"}
SCALE_EQUIVARIANT_TYPES = ("EEI", "VEI", "EVI", "VVI", "EEE", "VEE", "EVV", "VVV")  # closed under rescaling a column

N_ROTATION_SWEEPS = 3  # over the common axes of EVE and VVE, in one M step


def estimate_variances(covariance_type: str, scatter: Array, sizes: Array) -> Array:
    """The variances along fixed axes, from the `scatter` (run, cluster, axis) along them."""
    volume, shape, _ = tuple(covariance_type)
    scatter, sizes, variances = np.ascontiguousarray(scatter), np.ascontiguousarray(sizes), np.empty(scatter.shape)
    if shape == "I":
        average_entries(scatter, variances)
        scatter, shape = variances, volume
    if volume == shape:
        divide_by_sizes(scatter, sizes, volume == "E", variances)
    elif volume == "E":
        equalize_volumes(scatter, sizes, np.log(scatter), variances)
    else:
        equalize_shapes(scatter, sizes, scatter.shape[2], variances)
    return variances


def estimate_covariances(
    covariance_type: str, scatter: Array, sizes: Array, previous_axes: Array | None
) -> tuple[Array, Array | None]:
    """Covariances from `scatter` (run, cluster, column, column) and, for EVE and VVE only, their common axes.

    Those two types start from `previous_axes`, in which zeros mean that a run has none yet.
    """
    scatter, sizes = np.ascontiguousarray(scatter), np.ascontiguousarray(sizes)
    if covariance_type in ("EEV", "VEV"):
        eigenvalues, axes = compute_eigenpairs(scatter)
        return _compose_covariances(estimate_variances(covariance_type, eigenvalues, sizes), axes), None
    if previous_axes is not None:
        variances, axes = _estimate_common_axes(covariance_type, scatter, sizes, previous_axes[:, 0].copy())
        return _compose_covariances(variances, axes), axes
    n_runs, n_clusters, n_columns, _ = scatter.shape
    entries = scatter.reshape(n_runs, n_clusters, -1)
    if covariance_type in ("EEE", "VVV"):  # these treat each entry as EEI and VVI treat a variance
        return estimate_variances(covariance_type, entries, sizes).reshape(scatter.shape), None
    covariances = np.empty(entries.shape)
    if covariance_type == "EVV":
        log_volumes = compute_inverse_factors(scatter.reshape(-1, n_columns, n_columns))[1] * (-2 / n_columns)
        equalize_volumes(entries, sizes, log_volumes.reshape(n_runs, n_clusters, 1), covariances)
    else:
        equalize_shapes(entries, sizes, n_columns, covariances)
    return covariances.reshape(scatter.shape), None


def _estimate_common_axes(covariance_type: str, scatter: Array, sizes: Array, axes: Array) -> tuple[Array, Array]:
    """Improve `axes` (run, column, axis) in place. Returns the variances along them, and a copy for each cluster."""
    if np.count_nonzero(axes) < axes.size:
        is_uninitialized = ~axes.any(axis=(1, 2))
        axes[is_uninitialized] = np.linalg.eigh(scatter[is_uninitialized].sum(axis=1))[1]
    cluster_axes = axes[:, np.newaxis]
    rotated_scatter = np.ascontiguousarray(cluster_axes.mT @ scatter @ cluster_axes)
    diagonals = rotated_scatter.diagonal(0, 2, 3)  # a view, which follows the rotations
    for _ in range(N_ROTATION_SWEEPS):
        optimize_common_axes(axes, rotated_scatter, estimate_variances(covariance_type, diagonals.copy(), sizes))
    return estimate_variances(covariance_type, diagonals.copy(), sizes), cluster_axes.repeat(sizes.shape[1], axis=1)


def _compose_covariances(variances: Array, axes: Array) -> Array:
    return np.asarray(axes * variances[..., np.newaxis, :] @ axes.mT)
