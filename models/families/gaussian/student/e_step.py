"""The E step of the t distribution."""

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.models.component import EStep
from mixzoo.models.families.gaussian.e_steps import DiagonalEStep, FullEStep
from mixzoo.models.families.gaussian.student import kernels


class StudentTEStep(EStep):
    """Reweights the E step `normal` of the Gaussian whose covariances are the scale matrices.

    The statistics are its weighted sums of x and of x x', then those that `kernels` lists.
    """

    is_divisible = True

    def __init__(self, normal: DiagonalEStep | FullEStep, df: Array) -> None:
        self.normal, self.df = normal, df.flatten()
        self.sums = np.zeros((df.size, kernels.STATISTIC_COUNT))
        self._terms = np.empty((2, df.size, 0))  # as in `convert_log_density`; each span reuses the memory
        self._terms_span: slice | None = None

    def compute_log_density(self, span: slice) -> Array:
        log_density, packed = self.normal.compute_log_density(span), self.normal.packed
        values, log_normalizers = log_density.reshape(len(self.df), -1), self.normal.compute_log_normalizers(span)
        if self._terms.shape[1:] != values.shape:
            self._terms = np.empty((2, *values.shape))
        counts = packed.observed_counts[span], packed.distinct_observed_counts
        kernels.convert_log_density(values, log_normalizers, self.df, *counts, self._terms)
        self._terms_span = span
        return log_density

    def accumulate_statistics(self, span: slice, memberships: Array) -> None:
        if self._terms_span != span:
            self.compute_log_density(span)
        counts = self.normal.packed.observed_counts[span], self.normal.packed.distinct_observed_counts
        kernels.accumulate_weights(memberships.reshape(len(self.df), -1), self.df, *counts, self._terms, self.sums)
        self._terms_span = None
        self.normal.accumulate_weighted_statistics(span, memberships, self._terms[0].reshape(memberships.shape))

    def get_statistics(self) -> Array:
        sums = self.sums.reshape(*self.normal.batch_shape, -1)
        return np.concatenate([self.normal.get_statistics()[..., :-1], sums], axis=2)
