"""The E steps of subspace models."""

from typing import NamedTuple

import numpy as np

from mixzoo.core.arrays import Array, Params
from mixzoo.models.families.gaussian.e_steps import FullEStep, PackedRows


class ProjectedRows(NamedTuple):
    packed: PackedRows
    squared_distances: Array | None  # of each row from its projection; None if `packed` has every column

    @property
    def has_all_columns(self) -> bool:
        return self.squared_distances is None


class ProjectedEStep(FullEStep):
    """A Gaussian on the projections, times an isotropic one of variance `noise` in the `n_omitted` other directions.

    It appends one statistic: the sum of the squared distances from the projections.
    """

    def __init__(self, rows: ProjectedRows, means: Array, covariances: Array, noise: Array, n_omitted: int) -> None:
        super().__init__(rows.packed, means, covariances)
        self.squared_distances, self.noise, self.n_omitted = rows.squared_distances, noise[..., np.newaxis], n_omitted
        self.distance_sums = np.zeros(noise.shape)

    def _compute_projected_log_density(self, span: slice) -> Array:
        return super().compute_log_density(span)

    def compute_log_density(self, span: slice) -> Array:
        log_density = self._compute_projected_log_density(span)
        if self.squared_distances is not None:
            log_density -= (self.squared_distances[span] / self.noise + self.n_omitted * np.log(self.noise)) / 2
        return log_density

    def accumulate_statistics(self, span: slice, memberships: Array) -> None:
        super().accumulate_statistics(span, memberships)
        if self.squared_distances is not None:
            self.distance_sums += memberships @ self.squared_distances[span]

    def get_statistics(self) -> Array:
        return np.dstack([super().get_statistics(), self.distance_sums])


class LowRankEStep(ProjectedEStep):
    """For complete rows: the log-density from their scores on the leading axes, without a Cholesky factorization."""

    def __init__(self, rows: ProjectedRows, means: Array, covariances: Array, params: Params, n_omitted: int) -> None:
        super().__init__(rows, means, covariances, params["noise"], n_omitted)
        max_dimension = params["dimension"].max()
        variances = params["variances"][..., :max_dimension]  # they equal the noise after a cluster's dimension
        self.precision_reductions = (1 / self.noise - 1 / variances)[..., np.newaxis, :]
        # The mean comes first, since its product with a row is a term of the squared distance between them.
        self.vectors = np.concatenate([means[..., np.newaxis, :], params["axes"][..., :max_dimension].mT], axis=2)
        self.mean_scores = self.vectors @ means[..., np.newaxis]
        n_noise_axes = means.shape[2] - max_dimension
        self.log_determinants = np.log(variances).sum(axis=2, keepdims=True) + n_noise_axes * np.log(self.noise)

    def _compute_projected_log_density(self, span: slice) -> Array:
        columns = self.packed.unpack_columns(span)
        products = self.vectors.reshape(-1, len(columns)) @ columns
        scores = products.reshape(*self.vectors.shape[:3], -1) - self.mean_scores
        squared_norms = np.einsum("ij,ij->j", columns, columns) - 2 * scores[:, :, 0] - self.mean_scores[:, :, 0]
        mahalanobis = squared_norms / self.noise - (self.precision_reductions @ scores[:, :, 1:] ** 2)[:, :, 0]
        return np.asarray(self.packed.column_log_constants.sum() - (mahalanobis + self.log_determinants) / 2)
