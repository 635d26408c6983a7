"""Counts of categories, conditional on their total."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import gammaln

from mixzoo.core.arrays import Array, Params
from mixzoo.core.errors import DataError, MixzooError
from mixzoo.core.messages import Argument
from mixzoo.core.sparse import SparseRows, is_high_dimensional, with_values
from mixzoo.core.validation import validate_integer
from mixzoo.models.capabilities import EStepResult
from mixzoo.models.component import ComponentModel, EStep, MStepOptions
from mixzoo.models.divergences import Divergence
from mixzoo.models.e_steps.linear import FeatureCache, LinearEStep
from mixzoo.models.e_steps.lookup import compute_safe_log
from mixzoo.models.e_steps.sparse import SparseFeatures, SparseLinearEStep
from mixzoo.models.encoders.numeric import NumericEncoder
from mixzoo.models.families.exponential.counts import COUNT_SUPPORT, Poisson
from mixzoo.models.families.exponential.dirichlet import MultinomialPrior
from mixzoo.models.families.exponential.family import compute_typical_values
from mixzoo.models.families.numeric import NumericModel, read_training_counts
from mixzoo.models.families.terms.model import (
    DEFAULT_FLOOR_COUNT,
    TermModelMixin,
    compute_floor_counts,
    validate_floor_count,
)
from mixzoo.models.family import Family
from mixzoo.models.identification import DiscreteStructure, Parameterization
from mixzoo.models.parameters.constraints import MIN_POSITIVE, Simplex
from mixzoo.models.parameters.labels import resolve_column_names, validate_parameter
from mixzoo.models.parameters.specs import ParameterSpec, ParameterSpecs
from mixzoo.models.predictive_mixture import PredictiveMixture
from mixzoo.models.priors import Prior


@dataclass(frozen=True, repr=False)
class Multinomial(Family, tag="multinomial"):
    """Each column counts the occurrences of one category: ``p(x) = n! ∏ probability^x / x!``, for a row total n.

    The likelihood is conditional on each row's total. In a row with missing values, it is that of the observed
    columns given their total.

    Parameters
    ----------
    floor_count
        For data with over 100 columns and over 75% zeros, like term counts: no probability is below that of this many
        occurrences in all the training rows. 0 gives the unconstrained estimate.
    """

    floor_count: float = field(default=DEFAULT_FLOOR_COUNT, kw_only=True)

    description = "counts of categories, given each row's total"

    def __post_init__(self) -> None:
        validate_floor_count(self.floor_count)

    @property
    def accepts_sparse_rows(self) -> bool:
        return True

    def bind(self, data: Any, weights: Array) -> ComponentModel:
        columns, values, weights = read_training_counts(data, weights, COUNT_SUPPORT, self.name)
        if len(columns) < 2:
            raise DataError("Multinomial needs a column of counts for each of two categories or more.")
        totals = _sum_rows(values)
        typical_totals = compute_typical_values(totals, weights)
        if not is_high_dimensional(values):
            return MultinomialModel(columns, typical_totals)
        floor_counts = compute_floor_counts(values, self.floor_count)
        floor = floor_counts / (weights @ totals + floor_counts.sum() + 1)
        return MultinomialTermModel(columns, typical_totals, floor=floor)

    def declare(  # type: ignore[override]
        self, *, probability: Any, trials: int = 1, columns: Sequence[Hashable] | None = None
    ) -> tuple[ComponentModel, Params]:
        """`trials` is the total of a simulated row."""
        names = resolve_column_names(probability, columns)
        values = validate_parameter("probability", probability, (len(probability), len(names)), 0, 1)
        if not np.allclose(values.sum(axis=1), 1):
            raise MixzooError(t"{Argument('probability')} must sum to 1 in each cluster.")
        totals = np.full(1, float(validate_integer("trials", trials, 1)))
        return MultinomialModel(names, totals), {"probability": values}

    def divergence(self) -> Divergence:
        """Among rows with equal totals, the Kullback-Leibler divergence equals that of `Poisson`."""
        return Poisson().divergence()


class MultinomialEncoder(NumericEncoder):
    def get_sample_space(self) -> set[Hashable]:
        return {("conditional on the total", frozenset(self.columns))}


def _sum_rows(rows: Array | SparseRows) -> Array:
    return np.asarray(rows.matrix.sum(axis=1) if isinstance(rows, SparseRows) else np.nansum(rows, axis=1))


def _compute_features(rows: Array) -> Array:
    """The counts, then the logarithm of the multinomial coefficient."""
    counts = np.nan_to_num(rows)
    return np.column_stack([counts, gammaln(counts.sum(axis=1) + 1) - gammaln(counts + 1).sum(axis=1)])


def _compute_coefficients(probability: Array) -> Array:
    return np.dstack([compute_safe_log(probability), np.ones(probability.shape[:2])])


class MultinomialEStep(LinearEStep):
    """An incomplete row is a truncated sample, and the counts in its missing columns are latent variables.

    The statistics include their expectation or, given an `rng`, a sample from their conditional distribution.
    """

    def __init__(
        self, features: FeatureCache, is_incomplete: Array, probability: Array, rng: np.random.Generator | None
    ) -> None:
        super().__init__(features, _compute_coefficients(probability))
        self.is_incomplete, self.probability, self.rng = is_incomplete, probability, rng

    def _compute_truncation(self, span: slice) -> tuple[Array, Array, Array, Array]:
        """For incomplete rows: their indices in `span`, missing mask, totals, and probability of an observed column."""
        indices = np.flatnonzero(self.is_incomplete[span])
        values = self.features.rows[span][indices]
        is_missing = np.isnan(values)
        return indices, is_missing, np.nansum(values, axis=1), np.maximum(self.probability @ ~is_missing.T, 1e-100)

    def compute_log_density(self, span: slice) -> Array:
        log_density = super().compute_log_density(span)
        indices, _, totals, observed_probability = self._compute_truncation(span)
        log_density[..., indices] -= totals * np.log(observed_probability)
        return log_density

    def accumulate_statistics(self, span: slice, memberships: Array) -> None:
        super().accumulate_statistics(span, memberships)
        indices, is_missing, totals, observed_probability = self._compute_truncation(span)
        exposures = memberships[..., indices] * totals
        if self.rng is not None:  # the latent counts are negative multinomial, a gamma mixture of Poisson counts
            exposures = self.rng.standard_gamma(exposures)
        latent_counts = (exposures / observed_probability) @ is_missing * self.probability
        if self.rng is not None:
            latent_counts = self.rng.poisson(np.minimum(latent_counts, 1e15))
        self.get_statistics()[..., :-1] += latent_counts


@dataclass(frozen=True, eq=False)
class MultinomialModel(NumericModel, tag="multinomial.model"):
    typical_totals: Array  # quantiles of the row totals, for simulation

    @cached_property
    def encoder(self) -> MultinomialEncoder:
        return MultinomialEncoder(self.columns, COUNT_SUPPORT, "Multinomial")

    @cached_property
    def parameter_specs(self) -> ParameterSpecs:
        return {"probability": ParameterSpec(("column",), Simplex())}

    @property
    def accepts_sparse_rows(self) -> bool:
        return True

    def prepare_data(self, rows: Array | SparseRows) -> tuple[FeatureCache, Any] | SparseFeatures:
        if isinstance(rows, SparseRows):
            log_factorials = with_values(rows.matrix, gammaln(rows.matrix.data + 1)).sum(axis=1)
            return SparseFeatures(rows.matrix, gammaln(_sum_rows(rows) + 1) - log_factorials)
        return FeatureCache(rows, _compute_features, len(self.columns) + 1), np.isnan(rows).any(axis=1)

    def compute_initialization_features(self, rows: Array) -> Array:
        rows = np.asarray(rows)
        with np.errstate(invalid="ignore"):  # a row whose total is 0 has missing features
            return np.asarray(4 * np.sqrt(rows / np.nansum(rows, axis=1, keepdims=True)))

    def get_default_params(self) -> Params:
        return {"probability": np.full(len(self.columns), 1 / len(self.columns))}

    def create_e_step(self, prepared_data: Any, params: Params, rng: np.random.Generator | None = None) -> EStep:
        if isinstance(prepared_data, SparseFeatures):
            return SparseLinearEStep(prepared_data, _compute_coefficients(params["probability"]), None)
        features, is_incomplete = prepared_data
        return MultinomialEStep(features, is_incomplete, params["probability"], rng)

    def run_m_step(
        self, prepared_data: Any, statistics: Array, sizes: Array, previous: Params, options: MStepOptions
    ) -> Params:
        counts = abs(statistics[..., :-1])
        totals = counts.sum(axis=2, keepdims=True)
        return {"probability": np.where(totals > 0, counts / totals, previous["probability"])}

    def compute_score(self, e_step: EStepResult) -> Params:
        return {"probability": e_step.statistics[..., :-1] / np.maximum(e_step.params["probability"], MIN_POSITIVE)}

    def create_prior(self, rows: Array, counts: Array, fitted: Params, weights: Array) -> Prior:
        return MultinomialPrior(self)

    def normalize_counts(self, counts: Array) -> Array:
        return np.asarray(counts / counts.sum(axis=-1, keepdims=True))

    def is_fitted_statistic(self, statistic: str, variable: Hashable) -> bool:
        return statistic == "mean"

    def get_discrete_structure(self, rows: Array, params: Params) -> DiscreteStructure:
        """A complete row whose total is at least 2K - 1 identifies K clusters (Elmore and Wang 2003)."""

        def to_params(coordinates: Array) -> Params:
            return {"probability": self.normalize_counts(np.exp(coordinates / 2))}

        parameterization = Parameterization(len(self.columns), to_params)
        totals = (rows.matrix if isinstance(rows, SparseRows) else rows).sum(axis=1)
        identifies_mixture = bool((totals >= 2 * len(params["probability"]) - 1).any())
        return DiscreteStructure(np.inf, parameterization, identifies_mixture=identifies_mixture)

    def sample_observations(self, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        totals = rng.choice(self.typical_totals, len(labels)).astype(np.int64)
        return rng.multinomial(totals, params["probability"][labels]).astype(float)

    def sample_replicate(self, rows: Array, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        is_missing, totals = np.isnan(rows), np.nansum(rows, axis=1).astype(np.int64)
        probability = self.normalize_counts(np.where(is_missing, 0, params["probability"][labels]) + 1e-300)
        return np.where(is_missing, np.nan, rng.multinomial(totals, probability))

    def predict_conditional(self, rows: Array, params: Params, memberships: Array, column: int) -> PredictiveMixture:
        raise MixzooError(
            "Multinomial counts are conditional on their total, so one of them cannot be the target.",
            column=self.columns[column],
        )

    def compute_imputed_values(self, rows: Array, params: Params, memberships: Array) -> Array:
        observed_probability = ~np.isnan(rows) @ params["probability"].T
        expected_totals = np.nansum(rows, axis=1, keepdims=True) / np.maximum(observed_probability, 1e-100)
        expected_totals = np.where(observed_probability > 0, expected_totals, np.median(self.typical_totals))
        return np.asarray(memberships * expected_totals @ params["probability"])

    def format_summary(self, params: Params) -> dict[Hashable, list[str]]:
        return self.format_column_summary(params)


@dataclass(frozen=True, eq=False)
class MultinomialTermModel(TermModelMixin, MultinomialModel, tag="multinomial.term-model"):
    models_totals = False

    def get_term_values(self, params: Params) -> tuple[str, Array]:
        return "probability", params["probability"]

    def sample_observations(self, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        self.check_sample_size(len(labels))
        return super().sample_observations(params, labels, rng)

    def get_dense_rows(self, prepared_data: Any) -> Array:
        return super().get_dense_rows(prepared_data[0])

    def run_m_step(
        self, prepared_data: Any, statistics: Array, sizes: Array, previous: Params, options: MStepOptions
    ) -> Params:
        """The constrained maximum is max(s p, `floor`) for the unconstrained one p, where s makes it sum to 1."""
        probability = super().run_m_step(prepared_data, statistics, sizes, previous, options)["probability"]
        scale = np.ones((*probability.shape[:2], 1))
        while True:  # s only decreases, and stops once no further term reaches the floor
            is_free = scale * probability >= self.floor
            free_mass = 1 - (~is_free @ self.floor)[..., np.newaxis]
            new_scale = free_mass / np.vecdot(probability, is_free)[..., np.newaxis]
            if not (new_scale < scale * (1 - 1e-14)).any():
                return {"probability": np.maximum(new_scale * probability, self.floor)}
            scale = np.minimum(scale, new_scale)
