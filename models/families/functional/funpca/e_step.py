"""The E step of `FunPCA`. Its statistics are those of the Gaussian model of the leading scores.

A curve's density is that of its leading scores times a factor that is the same in every cluster. If a curve lacks a
channel, its scores are unknown, but all that it says about them is in a linear measurement of the same dimension.
"""

from typing import NamedTuple, Self

import numpy as np

from mixzoo.core.arrays import Array, Params
from mixzoo.models.component import EStep
from mixzoo.models.families.functional.principal_axes import PrincipalAxes, group_by_pattern
from mixzoo.models.families.functional.projection import iterate_chunks
from mixzoo.models.families.gaussian.e_steps import PackedRows
from mixzoo.models.families.gaussian.kernels.cholesky import compute_inverse_factors
from mixzoo.models.families.gaussian.model import GaussianModel

LOG_2PI = np.log(2 * np.pi)


class Measurements(NamedTuple):
    """Curves that lack the same channels. For standardized scores x, their `values` are ``loadings @ x`` + noise."""

    row_indices: Array  # ascending
    values: Array  # (measurement, curve)
    loadings: Array  # (measurement, score)
    noise_variances: Array  # (measurement,)


class ScoredRows(NamedTuple):
    packed: PackedRows  # the leading scores; 0 for the curves in `measurements`
    log_factors: Array  # (curve,): the terms of the log-density that depend on no parameter
    measurements: list[Measurements]

    @classmethod
    def from_coordinates(cls, rows: Array, pooled: PrincipalAxes, model: GaussianModel) -> Self:
        count = len(model.columns)
        scores, log_factors = np.empty((len(rows), count)), np.empty(len(rows))
        for chunk in iterate_chunks(*rows.shape):
            all_scores = pooled.axes @ (rows[chunk] - pooled.center).T  # (score, curve), so that slices are contiguous
            leading, trailing = all_scores[:count], all_scores[count:]
            leading[np.isnan(leading)] = 0
            scores[chunk] = leading.T
            log_factors[chunk] = (-0.5 / pooled.variances[count:]) @ np.square(trailing, out=trailing)
        log_factors -= (LOG_2PI + np.log(pooled.variances[count:])).sum() / 2
        measurements, deviations = [], np.sqrt(pooled.variances)
        for is_observed, indices in group_by_pattern(rows):
            # Whitened under the pooled distribution, the observed coordinates are `frame.T` times the whitened scores.
            frame, triangle = np.linalg.qr(deviations[:, np.newaxis] * pooled.axes[:, is_observed])
            whitened = np.linalg.solve(triangle.T, (rows[indices] - pooled.center)[:, is_observed].T)
            rotation, correlations, directions = np.linalg.svd(frame[:count].T, full_matrices=False)
            values = rotation.T @ whitened
            squared_residuals = ((whitened - rotation @ values) ** 2).sum(axis=0)
            log_determinant = np.log(abs(triangle.diagonal())).sum()
            log_factors[indices] = -(squared_residuals + len(whitened) * LOG_2PI) / 2 - log_determinant
            loadings = correlations[:, np.newaxis] * directions / deviations[:count]
            values -= (loadings @ model.location)[:, np.newaxis]
            measurements.append(Measurements(indices, values, loadings * model.scale, (1 - correlations**2).clip(0)))
        return cls(model.prepare_data(scores), log_factors, measurements)


class _MeasurementStep:
    """The normal distribution of one group of `Measurements` in each cluster, and their weighted moments."""

    def __init__(self, group: Measurements, means: Array, covariances: Array) -> None:
        self.group, self.means, self.covariances = group, means, covariances
        size, batch_shape = len(group.values), means.shape[:2]
        self.cross_covariances = group.loadings @ covariances  # (run, cluster, measurement, score)
        self.factors, self.log_determinants = np.empty((*batch_shape, 0, 0)), np.zeros((*batch_shape, 1))
        if size:  # a curve with no channel has no measurement
            marginal = self.cross_covariances @ group.loadings.T + np.diag(group.noise_variances)
            factors, log_determinants, _ = compute_inverse_factors(marginal.reshape(-1, size, size))
            self.factors = factors[:, :size, :size].reshape(marginal.shape)
            self.log_determinants = log_determinants.reshape(*batch_shape, 1)

    def whiten(self, span: slice) -> tuple[Array, Array]:
        """The group's positions within `span`, and their whitened residuals (run, cluster, measurement, curve)."""
        selected = slice(*self.group.row_indices.searchsorted([span.start, span.stop]))
        residuals = self.group.values[:, selected] - (self.means @ self.group.loadings.T)[..., np.newaxis]
        return self.group.row_indices[selected] - span.start, self.factors @ residuals

    def compute_expected_sums(self, whitened: Array, memberships: Array) -> tuple[Array, Array]:
        """The sums of E[x] and E[x x'] given the measurements, weighted by `memberships` (run, cluster, curve)."""
        gains = (self.factors @ self.cross_covariances).mT
        expected = self.means[..., np.newaxis] + gains @ whitened
        weighted, sizes = expected * memberships[:, :, np.newaxis], memberships.sum(axis=2)[..., np.newaxis, np.newaxis]
        return weighted.sum(axis=3), weighted @ expected.mT + sizes * (self.covariances - gains @ gains.mT)


class FunPCAEStep(EStep):
    def __init__(self, rows: ScoredRows, model: GaussianModel, params: Params) -> None:
        self.log_factors, self.is_diagonal = rows.log_factors, model.is_diagonal
        self.score_step = model.create_normal_e_step(rows.packed, params)
        self.measurement_steps = [
            _MeasurementStep(group, *model.compute_moments(params, in_all_columns=True)) for group in rows.measurements
        ]
        self.measurement_statistics: Array | float = 0.0

    def compute_log_density(self, span: slice) -> Array:
        log_density = self.score_step.compute_log_density(span)
        for step in self.measurement_steps:
            positions, whitened = step.whiten(span)
            log_density[..., positions] = step.log_determinants - (whitened**2).sum(axis=2) / 2
        log_density += self.log_factors[span]
        return log_density

    def accumulate_statistics(self, span: slice, memberships: Array) -> None:
        complete_memberships = memberships.copy() if self.measurement_steps else memberships
        for step in self.measurement_steps:
            positions, whitened = step.whiten(span)
            weights, complete_memberships[..., positions] = memberships[..., positions], 0
            sums, products = step.compute_expected_sums(whitened, weights)
            products = products.diagonal(0, 2, 3) if self.is_diagonal else products.reshape(*sums.shape[:2], -1)
            self.measurement_statistics += np.dstack([sums, products, (weights**2).sum(axis=2)])
        self.score_step.accumulate_statistics(span, complete_memberships)

    def get_statistics(self) -> Array:
        return self.score_step.get_statistics() + self.measurement_statistics
