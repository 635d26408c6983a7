"""EM for any exponential family: the log-density and the sufficient statistics are both matrix products."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from scipy.special import softmax

from mixzoo.core.arrays import Array, Params
from mixzoo.core.sparse import MAX_NARROW_COLUMNS, SparseRows, with_values
from mixzoo.models.capabilities import EStepResult
from mixzoo.models.component import LOG_ZERO, EStep, MStepOptions
from mixzoo.models.e_steps.linear import FeatureCache, LinearEStep
from mixzoo.models.e_steps.sparse import SparseFeatures, SparseLinearEStep
from mixzoo.models.e_steps.spurious import accumulate_cluster_sizes, find_spurious_clusters
from mixzoo.models.families.exponential.encoder import ExponentialEncoder
from mixzoo.models.families.numeric import NumericModel, standardize
from mixzoo.models.families.terms.model import TermModelMixin
from mixzoo.models.generic_prior import GenericPrior
from mixzoo.models.identification import DiscreteStructure, Parameterization
from mixzoo.models.parameters.constraints import Range
from mixzoo.models.parameters.labels import create_index
from mixzoo.models.parameters.specs import ParameterSpec, ParameterSpecs
from mixzoo.models.priors import Prior

if TYPE_CHECKING:
    from mixzoo.models.families.exponential.family import ExponentialFamily

MIN_DISTINCT_ROWS = 5  # a continuous cluster with fewer rows and a small variance is spurious


def unstack_means(means: Array) -> list[Array]:
    """One array for each statistic of `means` (..., statistic). This is several times faster than `np.unstack`."""
    return [means[..., index] for index in range(means.shape[-1])]


class ExponentialEStep(LinearEStep):
    """Adds `LOG_ZERO` for each event that is impossible under parameters on the boundary of their range.

    The last statistic, the base measure, is replaced by the sum that `find_spurious_clusters` needs.
    """

    def __init__(
        self, features: FeatureCache, coefficients: Array, boundary_coefficients: Array | None, is_discrete: bool
    ) -> None:
        super().__init__(features, coefficients)
        self.boundary_coefficients, self.is_discrete = boundary_coefficients, is_discrete
        self.size_sums = np.zeros((2, *coefficients.shape[:2]))

    def compute_log_density(self, span: slice) -> Array:
        log_density = super().compute_log_density(span)
        if self.boundary_coefficients is not None:
            impossible_counts = self.boundary_coefficients @ self.get_features(span).T
            log_density += LOG_ZERO * np.minimum(impossible_counts, 1e3)
        return log_density

    def accumulate_statistics(self, span: slice, memberships: Array) -> None:
        super().accumulate_statistics(span, memberships)
        if not self.is_discrete:
            accumulate_cluster_sizes(memberships, self.size_sums)

    def get_statistics(self) -> Array:
        sums = super().get_statistics().copy()
        sums[..., -1] = self.size_sums[1]
        return sums


@dataclass(frozen=True, eq=False)
class ExponentialModel(NumericModel, tag="exponential-family.model"):
    """The parameter `mean` (column, statistic) holds the means of the statistics, per unit of size."""

    family: "ExponentialFamily"  # noqa: UP037
    pooled_means: Array  # (column, statistic), over all the training rows
    typical_sizes: Array  # quantiles of the size column, for simulation

    @cached_property
    def encoder(self) -> ExponentialEncoder:
        family = self.family
        return ExponentialEncoder(self.columns, family.support, family.name, family.extra_columns, family=family)

    @cached_property
    def parameter_specs(self) -> ParameterSpecs:
        return {"mean": ParameterSpec(("column", "statistic"), self.family.mean_constraint)}

    def compute_features(self, rows: Array) -> Array:
        """Each statistic of each column, the size of each column, and the log base measure; 0 for missing values."""
        values, sizes = rows[:, : len(self.columns)], self.encoder.get_sizes(rows)
        is_observed = ~np.isnan(values)
        with np.errstate(all="ignore"):
            terms = [*self.family.statistics(values), sizes, self.family.log_base(values, sizes)]
        *features, log_base = (np.where(is_observed, term, 0) for term in terms)
        return np.hstack([*features, log_base.sum(axis=1, keepdims=True)])

    def split_sums(self, sums: Any) -> Array:
        """The `sums` (..., feature) of the features as (statistic, ..., column). The last statistic is the size."""
        by_statistic = sums[..., :-1].reshape(*sums.shape[:-1], -1, len(self.columns))
        return by_statistic.transpose(-2, *range(sums.ndim - 1), -1)

    @property
    def accepts_sparse_rows(self) -> bool:
        return self.family.accepts_sparse_rows

    def prepare_data(self, rows: Array | SparseRows) -> FeatureCache | SparseFeatures:
        if isinstance(rows, SparseRows):
            log_base = np.zeros(rows.matrix.nnz) + self.family.log_base(rows.matrix.data, np.ones(1))
            return SparseFeatures(rows.matrix, with_values(rows.matrix, log_base).sum(axis=1))
        return FeatureCache(rows, self.compute_features, self.pooled_means.size + len(self.columns) + 1)

    def compute_initialization_features(self, rows: Array) -> Array:
        values = rows[:, : len(self.columns)] / np.maximum(self.encoder.get_sizes(rows), 1e-300)
        if self.family.support.low != 0:
            return standardize(values)
        # Non-negative data are right-skewed.
        if self.encoder.is_discrete:
            return standardize(np.sqrt(values))
        return standardize(np.log(values + 1e-4 * np.nanmedian(values, axis=0) + 1e-300))

    def get_default_params(self) -> Params:
        return {"mean": self.pooled_means}

    def compute_coefficients(self, means: Array) -> tuple[Array, Array | None]:
        """The coefficients of the features in the log-density, and in the number of impossible events.

        The second are None unless a natural parameter is infinite, as for a Poisson rate of 0.
        """
        with np.errstate(all="ignore"):
            natural = self.family.natural(*unstack_means(means))
            terms = [*natural, -self.family.log_partition(*natural)]
        base_shape, boundary_coefficients = (*means.shape[:-2], 1), None
        if self.encoder.is_discrete and (is_boundary := np.isinf(natural[0])).any():
            terms = [np.where(is_boundary, 0, term) for term in terms]
            signs = np.where(is_boundary, np.sign(natural[0]), 0)
            boundary_coefficients = np.concatenate([-signs, signs * means[..., 0], np.zeros(base_shape)], axis=-1)
        return np.concatenate([*terms, np.ones(base_shape)], axis=-1), boundary_coefficients

    def create_e_step(self, prepared_data: FeatureCache | SparseFeatures, params: Params) -> EStep:
        if isinstance(prepared_data, SparseFeatures):
            return SparseLinearEStep(prepared_data, *self.compute_coefficients(params["mean"]))
        return ExponentialEStep(prepared_data, *self.compute_coefficients(params["mean"]), self.encoder.is_discrete)

    def run_m_step(
        self, prepared_data: Any, statistics: Array, sizes: Array, previous: Params, options: MStepOptions
    ) -> Params:
        family, totals = self.family, self.split_sums(statistics)
        has_data = totals[-1, ..., np.newaxis] > 1e-100
        means = np.where(has_data, (totals[:-1] / totals[-1]).transpose(1, 2, 3, 0), previous["mean"])
        if self.encoder.is_discrete:
            return {"mean": means.clip(family.support.low, family.max_mean) if means.shape[-1] == 1 else means}
        natural = family.natural(*unstack_means(means))
        entropy = family.log_partition(*natural) - (np.stack(natural, axis=-1) * means).sum(axis=-1)
        # The entropy power exp(2 H) is proportional to the variance of a Gaussian with entropy H.
        entropy_powers = np.exp(2 * (entropy - entropy.max(axis=1, keepdims=True)))
        is_spurious = find_spurious_clusters(entropy_powers, sizes, statistics[..., -1], MIN_DISTINCT_ROWS)
        means[~np.isfinite(entropy).all(axis=2) | is_spurious] = np.nan
        return {"mean": means}

    def compute_score(self, e_step: EStepResult) -> Params:
        """The gradient in η is ΣT - n E[T], and the chain rule gives that in the means. It is NaN on the boundary."""
        means, totals = e_step.params["mean"], self.split_sums(e_step.statistics).transpose(1, 2, 3, 0)
        natural_score = totals[..., :-1] - totals[..., -1:] * means
        with np.errstate(all="ignore"):
            return {"mean": np.vecmat(natural_score, self.family.compute_natural_jacobian(means))}

    def is_degenerate(self, params: Params) -> Array:
        return np.asarray(np.isnan(params["mean"]).any(axis=(1, 2, 3)))

    def is_fitted_statistic(self, statistic: str, variable: Hashable) -> bool:
        low, high = self.family.value_range
        if self.encoder.is_discrete and high - low == 1 and self.family.size == 1:
            return True  # every statistic of a binary variable is a function of its mean
        probe = np.array([0.25, 0.75])
        has_mean, has_square = (
            any(np.array_equal(values, probe**power) for values in self.family.statistics(probe)) for power in (1, 2)
        )
        return has_mean and (statistic == "mean" or (statistic == "sd" and has_square))

    def get_discrete_structure(self, rows: Array, params: Params) -> DiscreteStructure:
        (low, high), column_count = self.family.value_range, len(self.columns)
        if math.isinf(high - low):  # distinct members of the family are then linearly independent
            return DiscreteStructure(math.inf, identifies_mixture=True)
        if isinstance(rows, SparseRows) and column_count > MAX_NARROW_COLUMNS:
            # By Kruskal's theorem, 21 complete binary columns identify the largest permitted number of clusters.
            return DiscreteStructure(math.prod([2.0] * column_count), identifies_mixture=True)
        row_sizes, statistic_count = self.encoder.get_sizes(rows), self.pooled_means.shape[1]
        sizes = np.where(np.isnan(rows[:, :column_count]), 0, row_sizes)
        level_count = float((high - low) * sizes.max() + 1)
        outcome_count = len(np.unique(row_sizes)) * math.prod([level_count] * column_count)
        # Each mean is a convex combination of the statistics at these values, and so an interior one.
        values = np.unique(np.rint(np.linspace(low, high, 4 * statistic_count)))
        statistics = np.column_stack(self.family.statistics(values))

        def to_params(coordinates: Array) -> Params:
            logits = coordinates.reshape(*coordinates.shape[:-1], column_count, len(values) - 1)
            return {"mean": softmax(np.insert(logits, 0, 0, axis=-1), axis=-1) @ statistics}

        parameterization = Parameterization(column_count * (len(values) - 1), to_params)
        # With one parameter, n + 1 levels identify up to (n + 1) / 2 clusters (Teicher 1963).
        identifies_mixture = statistic_count == 1 and level_count >= 2 * len(params["mean"])
        return DiscreteStructure(outcome_count, parameterization, sizes > 0, identifies_mixture)

    def sample_observations(
        self, params: Params, labels: Array, rng: np.random.Generator, extra_values: Array | None = None
    ) -> Array:
        """`extra_values` (row, extra column) are the sizes to condition on; by default, sampled `typical_sizes`."""
        if extra_values is None:
            extra_values = rng.choice(self.typical_sizes, (len(labels), len(self.family.extra_columns)))
        values = self.family.sample(rng, self.encoder.get_sizes(extra_values), *unstack_means(params["mean"][labels]))
        return np.hstack([values, extra_values])

    def sample_replicate(self, rows: Array, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        sizes = np.nan_to_num(rows[:, len(self.columns) :])
        return np.where(np.isnan(rows), np.nan, self.sample_observations(params, labels, rng, sizes))

    def compute_imputed_values(self, rows: Array, params: Params, memberships: Array) -> Array:
        return np.asarray(memberships @ self.family.expected(params["mean"]) * self.encoder.get_sizes(rows))

    def create_prior(self, rows: Array, counts: Array, fitted: Params, weights: Array) -> Prior:
        if not self.family.has_marginals:
            return GenericPrior.from_rows(self, rows, counts, len(weights))
        return self.family.create_prior(self)

    def compute_reported_params(self, params: Params) -> dict[str, Array]:
        """The family's named parameters, such as a rate, each shaped (..., cluster, column)."""
        with np.errstate(divide="ignore"):
            return self.family.parameters(*unstack_means(params["mean"]))

    def get_reported_ranges(self) -> dict[str, Range]:
        return dict(self.family.parameter_ranges)

    def params_to_dataset(self, params: Params) -> xr.Dataset:
        reported_params = self.compute_reported_params(params)
        variables = {name: (("cluster", "column"), values) for name, values in reported_params.items()}
        return xr.Dataset(variables, coords={"column": create_index(self.columns)})

    def format_summary(self, params: Params) -> dict[Hashable, list[str]]:
        return self.format_column_summary(dict(list(self.compute_reported_params(params).items())[:2]))


@dataclass(frozen=True, eq=False)
class ExponentialTermModel(TermModelMixin, ExponentialModel, tag="exponential-family.term-model"):
    def get_term_values(self, params: Params) -> tuple[str, Array]:
        return next(iter(self.compute_reported_params(params).items()))

    def run_m_step(
        self, prepared_data: Any, statistics: Array, sizes: Array, previous: Params, options: MStepOptions
    ) -> Params:
        means = super().run_m_step(prepared_data, statistics, sizes, previous, options)["mean"]
        floor = self.floor[:, np.newaxis]
        return {"mean": means.clip(floor, self.family.max_mean - floor)}

    def sample_observations(
        self, params: Params, labels: Array, rng: np.random.Generator, extra_values: Array | None = None
    ) -> Array:
        if extra_values is None:  # otherwise they replicate rows that are already dense
            self.check_sample_size(len(labels))
        return super().sample_observations(params, labels, rng, extra_values)
