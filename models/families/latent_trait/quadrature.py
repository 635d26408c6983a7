"""Integration over the factors on a fixed grid, and the E step of Bock and Aitkin (1981).

Given the factors z, the log-density of a row is

    constant + features · coefficients + Σ value (weighted loading · z) - Σ log-normalizer(z),

with sums over its observed columns. So the statistics need a row's posterior only through its mean and its masses.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.special import log_softmax, softmax

from mixzoo.core.arrays import Array
from mixzoo.models.component import EStep
from mixzoo.models.families.latent_trait.kernels.posterior import MAX_FACTORS, integrate_rows

TAIL_PROBABILITY = 1e-7  # of the factors, outside the grid
MAX_CANCELLED_TERM = 1e4  # a larger log-normalizer would leave rounding error if it were added and subtracted


class Grid(NamedTuple):
    axis: Array  # the equally spaced values of each factor
    # (line, 4): the nodes that differ only in the first factor are consecutive. For each such line, the start and
    # stop of its indices into `axis`, then the indices of the second and third factors, or 0.
    lines: Array
    coordinates: Array  # (factor, node)
    log_weights: Array


@lru_cache(maxsize=16)
def compute_radius(n_factors: int, tail_probability: float) -> float:
    return float(np.sqrt(stats.chi2.isf(tail_probability, n_factors)))


@lru_cache(maxsize=16)
def create_grid(n_factors: int, n_nodes: int, tail_probability: float) -> Grid:
    """The trapezoidal rule for a standard normal, on a ball that has `n_nodes` nodes along each axis.

    With spacing h its error is about exp(-2 π² s² / h²) for a posterior of standard deviation s. Gauss-Hermite nodes
    are further apart, so they need more for the narrow posteriors of rows with many columns.
    """
    axis = np.linspace(-1, 1, n_nodes)
    indices = np.indices([1] * (MAX_FACTORS - n_factors) + [n_nodes] * n_factors).reshape(MAX_FACTORS, -1)[::-1]
    indices = indices[:, (axis[indices[:n_factors]] ** 2).sum(axis=0) < 1 + 1e-9]
    _, starts, lengths = np.unique(indices[2] * n_nodes + indices[1], return_index=True, return_counts=True)
    first, second, third = indices[:, starts]
    lines = np.column_stack([first, first + lengths, second, third]).astype(np.uint64)
    axis *= compute_radius(n_factors, tail_probability)
    coordinates = np.ascontiguousarray(axis[indices[:n_factors]])
    return Grid(axis, lines, coordinates, log_softmax(-(coordinates**2).sum(axis=0) / 2))


class FeatureRows(NamedTuple):
    features: Array  # (row, feature): one for each intercept, then the squares of the continuous columns
    values: Array  # (row, column), standardized; these and `features` are 0 where a value is missing
    observed: Array  # (row, column): 1, or 0 where a value is missing
    patterns: Array  # (row): equal for rows that have the same missing columns
    is_mostly_observed: Array  # (column)
    log_constants: Array  # (row): the part of the log-density that depends on no parameter


class DensityTerms(NamedTuple):
    coefficients: Array  # (..., feature)
    weighted_loadings: Array  # (..., column, factor): divided by the unique variance of a continuous column
    log_normalizers: Array  # (..., column, node)


class Statistics(NamedTuple):
    """Expected sums over the rows, with leading axes for run and cluster."""

    feature_sums: Array  # (..., feature)
    product_sums: Array  # (..., column, factor): of a value times a factor
    masses: Array  # (..., column, node): of the posterior probabilities, in the rows where the column is observed
    square_sums: Array  # of the squared memberships

    @classmethod
    def from_array(cls, values: Array, n_columns: int, grid: Grid) -> Statistics:
        """The parts of the result of `QuadratureEStep.get_statistics`."""
        (n_factors, n_nodes), shape = grid.coordinates.shape, (*values.shape[:-1], n_columns, -1)
        mass_start = -1 - n_columns * n_nodes
        product_start = mass_start - n_columns * n_factors
        products, masses = values[..., product_start:mass_start], values[..., mass_start:-1]
        return cls(values[..., :product_start], products.reshape(shape), masses.reshape(shape), values[..., -1])


def compute_posterior(rows: FeatureRows, terms: DensityTerms, grid: Grid) -> Array:
    """The posterior probabilities (cluster, row, node) of the nodes, for the `terms` of one run."""
    effects = rows.values @ terms.weighted_loadings @ grid.coordinates
    return np.asarray(softmax(grid.log_weights + effects - rows.observed @ terms.log_normalizers, axis=-1))


class QuadratureEStep(EStep):
    """The statistics are the fields of `Statistics`, flattened. `terms` have leading axes for run and cluster."""

    def __init__(self, rows: FeatureRows, terms: DensityTerms, grid: Grid) -> None:
        self.rows, self.grid, self.batch_shape = rows, grid, terms.coefficients.shape[:2]
        self.coefficients, loadings, normalizers = (values.reshape(-1, *values.shape[2:]) for values in terms)
        n_components, n_columns, self.n_factors = loadings.shape
        self.loadings = loadings.mT.reshape(-1, n_columns)
        # Each pattern of missing values is computed from its few differences from this reference pattern.
        self.references = 1.0 * (rows.is_mostly_observed & (normalizers.max(axis=2) < MAX_CANCELLED_TERM))
        self.terms = self.references, grid.log_weights - np.vecmat(self.references, normalizers), normalizers
        self.feature_sums, self.square_sums = np.zeros(self.coefficients.shape), np.zeros(n_components)
        self.product_sums = np.zeros((n_components, self.n_factors, n_columns))
        self.masses = np.zeros((n_components, n_columns + 1, len(grid.log_weights)))
        self._cached_span: slice | None = None

    def _integrate_factors(self, span: slice) -> None:
        """Set the `patterns`, `slopes` and `moments` of the rows in `span`, as in `integrate_rows`."""
        if span == self._cached_span:
            return
        patterns, n_components = self.rows.patterns[span], len(self.masses)
        order = patterns.argsort(kind="stable")
        bounds = np.flatnonzero(np.diff(patterns[order], prepend=-1, append=-1))
        self.patterns = order, bounds, self.rows.observed[span]
        self.slopes = (self.loadings @ self.rows.values[span].T).reshape(n_components, self.n_factors, -1)
        self.moments, self._cached_span = np.empty((n_components, 2 + self.n_factors, len(order))), span
        integrate_rows(self.grid[:3], self.patterns, self.terms, self.slopes, np.empty((n_components, 0)), self.moments)

    def compute_log_density(self, span: slice) -> Array:
        self._integrate_factors(span)
        log_density = self.coefficients @ self.rows.features[span].T + self.rows.log_constants[span]
        log_density += self.moments[:, 0] + np.log(self.moments[:, 1])
        return np.asarray(log_density).reshape(*self.batch_shape, -1)

    def accumulate_statistics(self, span: slice, memberships: Array) -> None:
        self._integrate_factors(span)
        memberships = memberships.reshape(len(self.masses), -1)
        self.square_sums += np.vecdot(memberships, memberships)
        memberships = np.where(memberships < 1e-100, 0, memberships)  # their products would be subnormal
        self.feature_sums += memberships @ self.rows.features[span]
        weights = np.ascontiguousarray(memberships / self.moments[:, 1])
        weighted_means = (weights[:, np.newaxis] * self.moments[:, 2:]).reshape(len(self.loadings), -1)
        self.product_sums += (weighted_means @ self.rows.values[span]).reshape(self.product_sums.shape)
        integrate_rows(self.grid[:3], self.patterns, self.terms, self.slopes, weights, self.masses)

    def get_statistics(self) -> Array:
        masses = self.references[..., np.newaxis] * self.masses[:, -1:]
        masses += self.masses[:, :-1]
        parts = self.feature_sums, self.product_sums.mT, masses, self.square_sums
        return np.concatenate([part.reshape(*self.batch_shape, -1) for part in parts], axis=2)
