"""The E steps of Gaussian models.

The statistics are the sums of x, then of x x' (x² for a diagonal covariance), then of the squared memberships.
Here and in the kernels, a component is one cluster of one run.
"""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.simd import SIMD_WIDTH
from mixzoo.models.component import EStep
from mixzoo.models.e_steps.packed import pack_rows
from mixzoo.models.e_steps.spurious import accumulate_cluster_sizes
from mixzoo.models.families.gaussian.kernels import diagonal, full
from mixzoo.models.families.gaussian.kernels.cholesky import TILE_SIZE, compute_inverse_factors
from mixzoo.models.families.gaussian.kernels.missing import NO_IMPUTATIONS, Imputations, MissingIndex, interleave
from mixzoo.models.families.gaussian.kernels.scatter import uncenter_moments


@dataclass(frozen=True, eq=False)
class PackedRows:
    """Standardized rows in the layout of `pack_rows`."""

    packs: Array
    n_rows: int
    column_log_constants: Array  # -ln(scale √(2π)), which each observed column adds to the log-density
    row_log_constants: Array | None  # their sum over each row's observed columns; None if no value is missing

    @classmethod
    def from_rows(cls, rows: Array, location: Array, scale: Array) -> PackedRows:
        log_constants = -np.log(scale) - np.log(2 * np.pi) / 2
        row_log_constants = np.einsum("ij,j->i", ~np.isnan(rows), log_constants) if np.isnan(rows.sum()) else None
        return cls(pack_rows(np.ascontiguousarray(rows), location, scale), len(rows), log_constants, row_log_constants)

    @cached_property
    def log_constant(self) -> float:
        """The sum of `column_log_constants`, which applies to a complete row."""
        return float(self.column_log_constants.sum())

    @cached_property
    def has_missing_values(self) -> bool:
        return self.row_log_constants is not None

    @cached_property
    def missing_mask(self) -> Array:
        """Shaped (row, column)."""
        return np.isnan(self.packs).mT.reshape(-1, self.packs.shape[1])[: self.n_rows]

    @cached_property
    def missing_indicators(self) -> Array:
        """`missing_mask` as floats, for matrix products."""
        return self.missing_mask.astype(float)

    @cached_property
    def missing_index(self) -> MissingIndex:
        return MissingIndex.from_mask(self.missing_mask)

    @cached_property
    def observed_counts(self) -> Array:
        """The number of observed values in each row, as floats."""
        counts = np.full(self.n_rows, float(self.packs.shape[1]))
        return counts - self.missing_mask.sum(axis=1) if self.has_missing_values else counts

    @cached_property
    def distinct_observed_counts(self) -> Array:
        return np.unique(self.observed_counts).astype(int)

    def get_packs(self, span: slice) -> Array:
        """The packs that hold the rows in `span`, which must start at a multiple of SIMD_WIDTH."""
        return self.packs[span.start // SIMD_WIDTH : -(-span.stop // SIMD_WIDTH)]

    def unpack_columns(self, span: slice) -> Array:
        """The rows in `span`, shaped (column, row)."""
        packs = self.get_packs(span)
        return packs.transpose(1, 0, 2).reshape(-1, len(packs) * SIMD_WIDTH)[:, : span.stop - span.start]


class _GaussianEStep(EStep):
    """Sums are accumulated about the current means, which limits cancellation error."""

    is_divisible = True

    def __init__(self, packed: PackedRows, means: Array) -> None:
        self.packed, self.batch_shape = packed, means.shape[:2]
        self.means = np.ascontiguousarray(means).reshape(-1, means.shape[2])
        self.centered_sums = np.zeros(self.means.shape)
        self.size_sums = np.zeros((2, *self.batch_shape))  # of the memberships and of their squares

    @abstractmethod
    def compute_log_normalizers(self, span: slice) -> Array:
        """The log-density (component, row) at a Mahalanobis distance of 0, with one column if no value is missing."""

    @abstractmethod
    def accumulate_weighted_statistics(self, span: slice, memberships: Array, weights: Array) -> None:
        """Add the moments of the rows under `weights`, and the covariance of missing values under `memberships`."""

    def accumulate_statistics(self, span: slice, memberships: Array) -> None:
        self.accumulate_weighted_statistics(span, memberships, memberships)

    def _accumulate_sizes(self, memberships: Array) -> Array:
        """Add `memberships` to `size_sums`, and return them shaped (component, row)."""
        accumulate_cluster_sizes(memberships, self.size_sums)
        return memberships.reshape(len(self.means), -1)

    def _create_statistics(self, centered_products: Array, n_products: int) -> Array:
        """The statistics, with `n_products` second moments from `centered_products` as in `uncenter_moments`."""
        statistics = np.empty((*self.batch_shape, self.means.shape[1] + n_products + 1))
        uncenter_moments(self.means, self.size_sums, self.centered_sums, centered_products, statistics)
        return statistics


class DiagonalEStep(_GaussianEStep):
    def __init__(self, packed: PackedRows, means: Array, variances: Array) -> None:
        super().__init__(packed, means)
        self.variances = np.ascontiguousarray(variances).reshape(self.means.shape)
        self._log_variances = np.log(self.variances)
        self.centered_squares = np.zeros(self.means.shape)

    def compute_log_density(self, span: slice) -> Array:
        packs, has_missing = self.packed.get_packs(span), self.packed.has_missing_values
        log_density = np.empty((len(self.means), span.stop - span.start))
        log_constants, log_variances = self.packed.column_log_constants, self._log_variances
        diagonal.compute_log_density(
            packs, has_missing, self.means, self.variances, log_variances, log_constants, log_density
        )
        return log_density.reshape(*self.batch_shape, -1)

    def compute_log_normalizers(self, span: slice) -> Array:
        terms = self.packed.column_log_constants - self._log_variances / 2
        totals: Array = terms.sum(axis=1, keepdims=True)
        return totals - terms @ self.packed.missing_indicators[span].T if self.packed.has_missing_values else totals

    def accumulate_weighted_statistics(self, span: slice, memberships: Array, weights: Array) -> None:
        packs, has_missing = self.packed.get_packs(span), self.packed.has_missing_values
        if has_missing and weights is not memberships:  # the kernel applies `weights` to the variances too
            differences = (memberships - weights).reshape(len(self.means), -1)
            self.centered_squares += differences @ self.packed.missing_indicators[span] * self.variances
        weights = self._accumulate_sizes(weights)
        diagonal.accumulate_moments(
            packs, has_missing, weights, self.means, self.variances, self.centered_sums, self.centered_squares
        )

    def get_statistics(self) -> Array:
        return self._create_statistics(self.centered_squares[:, np.newaxis], self.means.shape[1])


class FullEStep(_GaussianEStep):
    def __init__(self, packed: PackedRows, means: Array, covariances: Array) -> None:
        super().__init__(packed, means)
        n_columns = means.shape[2]
        n_padded = n_columns + -n_columns % TILE_SIZE
        self.covariances = np.ascontiguousarray(covariances).reshape(-1, n_columns, n_columns)
        self.centered_products = np.zeros((len(self.means), n_padded, n_padded))
        self._cached_span: slice | None = None
        self._cached_imputations: tuple[Imputations, Array | None] = NO_IMPUTATIONS, None
        if packed.has_missing_values:
            factors = self._inverse_factors[0]
            precisions = (factors.mT @ factors)[:, :n_columns, :n_columns].reshape(-1, n_columns**2)
            self.interleaved_means = interleave(self.means)
            self.interleaved_precisions = interleave(np.ascontiguousarray(precisions))
            self.conditional_covariance_sums = np.zeros_like(self.interleaved_precisions)

    @cached_property
    def _inverse_factors(self) -> tuple[Array, Array, Array]:
        return compute_inverse_factors(self.covariances)

    def compute_imputations(self, span: slice) -> tuple[Imputations, Array | None]:
        """The imputations in `span`, and the terms (component, row) of the log-density that depend on missingness.

        The terms are None if no row has a missing value. The result for the latest span is cached.
        """
        packed = self.packed
        if packed.row_log_constants is not None and self._cached_span != span:
            imputations, log_determinants = packed.missing_index.compute_imputations(
                span, packed.packs, self.interleaved_means, self.interleaved_precisions
            )
            row_terms = log_determinants[: len(self.means)] + packed.row_log_constants[span]
            self._cached_span, self._cached_imputations = span, (imputations, row_terms)
        return self._cached_imputations

    def compute_log_density(self, span: slice) -> Array:
        log_density = np.empty((len(self.means), span.stop - span.start))
        imputations, row_terms = self.compute_imputations(span)
        factors, log_determinants, _ = self._inverse_factors
        packs, log_constant = self.packed.get_packs(span), self.packed.log_constant if row_terms is None else 0.0
        full.compute_log_density(packs, self.means, factors, log_determinants, log_constant, imputations, log_density)
        if row_terms is not None:
            log_density += row_terms
        return log_density.reshape(*self.batch_shape, -1)

    def compute_log_normalizers(self, span: slice) -> Array:
        row_terms = self.compute_imputations(span)[1]
        return self._inverse_factors[1][:, np.newaxis] + (self.packed.log_constant if row_terms is None else row_terms)

    def accumulate_weighted_statistics(self, span: slice, memberships: Array, weights: Array) -> None:
        packs, weights = self.packed.get_packs(span), self._accumulate_sizes(weights)
        imputations = self.compute_imputations(span)[0]
        full.accumulate_moments(packs, weights, self.means, imputations, self.centered_sums, self.centered_products)
        if self.packed.has_missing_values:
            self.packed.missing_index.accumulate_conditional_covariances(
                span, memberships.reshape(weights.shape), self.interleaved_precisions, self.conditional_covariance_sums
            )

    def get_statistics(self) -> Array:
        n_columns, products = self.means.shape[1], self.centered_products
        if self.packed.has_missing_values:
            covariance_sums = self.conditional_covariance_sums.mT.reshape(-1, n_columns, n_columns)
            products = products[:, :n_columns, :n_columns] + covariance_sums[: len(products)]
        return self._create_statistics(np.ascontiguousarray(products), n_columns**2)
