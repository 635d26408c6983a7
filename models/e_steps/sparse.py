"""The E step of a model whose log-density is linear in sparse rows."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from mixzoo.core.arrays import Array
from mixzoo.models.component import LOG_ZERO, EStep


class SparseFeatures(NamedTuple):
    """The features of a row are its `values`, then any number of constant ones, then its `log_base`."""

    values: csr_array
    log_base: Array


class SparseLinearEStep(EStep):
    """Like `LinearEStep`. The statistic of the log base measure is left at 0.

    A product with a slice of the rows would take time in proportion to the columns, however short the slice.
    So the log-densities and the statistics are each one product with all the rows.

    `boundary_coefficients`, if given, count the impossible events of a row, each of which adds `LOG_ZERO`.
    """

    def __init__(self, features: SparseFeatures, coefficients: Array, boundary_coefficients: Array | None) -> None:
        self.features, self.coefficients, self.boundary_coefficients = features, coefficients, boundary_coefficients
        self.memberships = np.zeros((len(features.log_base), *coefficients.shape[:2]))

    def _multiply_features(self, coefficients: Array) -> Array:
        """The products (row, run, cluster) with all features but the log base measure."""
        column_count = self.features.values.shape[1]
        slopes = np.ascontiguousarray(coefficients.reshape(-1, coefficients.shape[2])[:, :column_count].T)
        products = (self.features.values @ slopes).reshape(self.memberships.shape)
        products += coefficients[..., column_count:-1].sum(axis=2)
        return np.asarray(products)

    @cached_property
    def _log_densities(self) -> Array:
        log_densities = self._multiply_features(self.coefficients)
        log_densities += self.features.log_base[:, np.newaxis, np.newaxis]
        if self.boundary_coefficients is not None:
            log_densities += LOG_ZERO * np.minimum(self._multiply_features(self.boundary_coefficients), 1e3)
        return log_densities

    def compute_log_density(self, span: slice) -> Array:
        return self._log_densities[span].transpose(1, 2, 0).copy()

    def accumulate_statistics(self, span: slice, memberships: Array) -> None:
        self.memberships[span] += memberships.transpose(2, 0, 1)

    def get_statistics(self) -> Array:
        values, statistics = self.features.values, np.zeros(self.coefficients.shape)
        sums = values.T @ self.memberships.reshape(len(self.memberships), -1)
        statistics[..., : values.shape[1]] = sums.T.reshape(*statistics.shape[:2], -1)
        statistics[..., values.shape[1] : -1] = self.memberships.sum(axis=0)[..., np.newaxis]
        return statistics
