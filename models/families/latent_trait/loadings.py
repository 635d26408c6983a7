"""Factor loadings, which the likelihood determines only up to an orthogonal transformation."""

import itertools
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr

from mixzoo.core.arrays import Array
from mixzoo.core.formatting import format_values
from mixzoo.models.parameters.constraints import Constraint
from mixzoo.models.parameters.labels import create_index

MIN_UNIQUENESS = 0.005  # unique variance / total variance below which a column is reported as a Heywood case
MAX_VARIMAX_SWEEPS = 500


@dataclass(frozen=True)
class LoadingConstraint(Constraint):
    """Matrices (column, factor) modulo rotation, in coordinates orthogonal to the rotations of the reference."""

    def count_free(self, shape: tuple[int, ...]) -> int:
        return math.prod(shape) - shape[0] * math.comb(shape[-1], 2)

    def to_unconstrained(self, values: Array, reference: Array) -> Array:
        if reference.shape[-1] == 1:
            return values.reshape(len(values), -1)
        aligned = align_loadings(values, reference).reshape(*values.shape[:2], -1)
        return np.asarray(np.vecmat(aligned, _compute_basis(reference))).reshape(len(values), -1)

    def from_unconstrained(self, vector: Array, reference: Array) -> Array:
        if reference.shape[-1] > 1:
            vector = np.matvec(_compute_basis(reference), vector.reshape(len(vector), len(reference), -1))
        return vector.reshape(len(vector), *reference.shape)


def align_loadings(loadings: Array, reference: Array) -> Array:
    """The rotation of `loadings` (..., column, factor) that is nearest to `reference` (orthogonal Procrustes)."""
    left, _, right = np.linalg.svd(np.nan_to_num(loadings.mT @ reference))  # a degenerate run may have NaN
    return np.asarray(loadings @ left @ right)


def _compute_basis(reference: Array) -> Array:
    """An orthonormal basis (cluster, entry, coordinate) of the complement of the infinitesimal rotations."""
    pairs = list(itertools.combinations(range(reference.shape[-1]), 2))
    tangents = np.zeros((*reference.shape, len(pairs)))
    for index, (first, second) in enumerate(pairs):
        tangents[..., first, index], tangents[..., second, index] = reference[..., second], -reference[..., first]
    return np.linalg.qr(tangents.reshape(len(reference), -1, len(pairs)), "complete").Q[..., len(pairs) :]


def compute_varimax_rotation(loadings: Array) -> Array:
    """The orthogonal matrices (..., factor, factor) that maximize the varimax criterion of `loadings`.

    Factors are sorted by decreasing sum of squares, and have a positive sum of cubes. The Jacobi sweeps start from
    the principal axes, so the rotated loadings do not depend on the orientation of the input.
    """
    rotation = np.linalg.eigh(loadings.mT @ loadings).eigenvectors
    for _ in range(MAX_VARIMAX_SWEEPS):
        max_angle = 0.0
        for first, second in itertools.combinations(range(loadings.shape[-1]), 2):
            plane = rotation[..., first] + 1j * rotation[..., second]
            squares = np.matvec(loadings, plane) ** 2
            angle = np.angle((squares**2).mean(axis=-1) - squares.mean(axis=-1) ** 2) / 4
            plane *= np.exp(-1j * angle)[..., np.newaxis]
            rotation[..., first], rotation[..., second] = plane.real, plane.imag
            max_angle = max(max_angle, abs(angle).max())
        if max_angle < 1e-13:
            break
    rotated = loadings @ rotation
    rotation *= np.where((rotated**3).sum(axis=-2, keepdims=True) < 0, -1, 1)
    return np.take_along_axis(rotation, np.argsort(-(rotated**2).sum(axis=-2, keepdims=True), kind="stable"), -1)


def label_loadings(
    loadings: Array, noise_variances: Array, scale: Array, columns: Sequence[Hashable], is_shared: bool
) -> xr.Dataset:
    """The rotated `loadings` (cluster, column, factor), times `scale` and divided by the total standard deviations."""
    standardized = loadings / np.sqrt(noise_variances + np.vecdot(loadings, loadings))[..., np.newaxis]
    # Shared loadings need one rotation, so theirs must not depend on the clusters' variances.
    rotation, dims = compute_varimax_rotation(loadings if is_shared else standardized), ("cluster", "column", "factor")
    return xr.Dataset(
        {
            "loading": (dims, scale[:, np.newaxis] * loadings @ rotation),
            "standardized_loading": (dims, standardized @ rotation),
        },
        {"column": create_index(columns), "factor": np.arange(1, loadings.shape[-1] + 1)},
    )


def format_loadings(dataset: xr.Dataset) -> dict[Hashable, list[str]]:
    """A summary row of standardized loadings for each column of the result of `label_loadings`."""
    table = dataset["standardized_loading"].to_numpy().swapaxes(0, 1)
    return {
        f"{name}: standardized loading": [" ".join(f"{value:z.2f}" for value in values) for values in clusters]
        for name, clusters in zip(dataset.get_index("column"), table, strict=True)
    }


def list_heywood_cases(is_heywood: Array, columns: Sequence[Hashable]) -> list[tuple[int | None, str]]:
    """The findings of `diagnose_fit` for the mask `is_heywood` (cluster, column)."""
    return [
        (
            cluster,
            f"the factors determine column {format_values(list(itertools.compress(columns, mask)))} almost exactly"
            " (a Heywood case), so the estimate is on the boundary; try fewer factors or clusters, or shared loadings",
        )
        for cluster, mask in enumerate(is_heywood)
        if mask.any()
    ]
