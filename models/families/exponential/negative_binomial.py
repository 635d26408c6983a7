"""Overdispersed counts."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import digamma, gammaln

from mixzoo.core.arrays import Array, Params
from mixzoo.core.errors import MixzooError
from mixzoo.core.messages import Advice
from mixzoo.models.capabilities import EStepResult
from mixzoo.models.component import ComponentModel, MStepOptions
from mixzoo.models.divergences import Divergence
from mixzoo.models.e_steps.lookup import LevelCombinations, LookupEStep
from mixzoo.models.encoders.numeric import NumericEncoder
from mixzoo.models.families.exponential.counts import COUNT_SUPPORT
from mixzoo.models.families.exponential.negative_binomial_kernels import (
    MAX_SHAPE,
    MIN_SHAPE,
    compute_log_masses,
    fit_shapes,
)
from mixzoo.models.families.exponential.priors import Marginal, NegativeBinomialPrior
from mixzoo.models.families.numeric import NumericModel, compute_weighted_mean, read_training_numbers, standardize
from mixzoo.models.family import Family
from mixzoo.models.identification import DiscreteStructure
from mixzoo.models.parameters.constraints import FIXED, MIN_POSITIVE, POSITIVE
from mixzoo.models.parameters.labels import resolve_column_names, validate_parameter
from mixzoo.models.parameters.specs import ParameterSpec, ParameterSpecs
from mixzoo.models.priors import Prior


@dataclass(frozen=True, repr=False)
class NegativeBinomial(Family, tag="negative-binomial"):
    """Counts with `mean` μ and variance μ + μ² / `shape`: a Poisson whose rate is gamma distributed.

    With shape r, p(x) = Γ(x + r) / (Γ(r) x!) (r / (μ + r))^r (μ / (μ + r))^x.

    Parameters
    ----------
    shape
        A fixed shape, R's `size`. By default it is estimated for each cluster and column, up to 1e6.
    """

    shape: float | None = None

    description = "overdispersed counts"

    def __post_init__(self) -> None:
        if self.shape is not None:
            validate_parameter("shape", self.shape, (), MIN_SHAPE, MAX_SHAPE)

    def bind(self, data: Any, weights: Array) -> ComponentModel:
        columns, _, _ = read_training_numbers(data, weights, COUNT_SUPPORT, "NegativeBinomial")
        return NegativeBinomialModel(columns, self.shape)

    def declare(  # type: ignore[override]
        self, *, mean: Any, shape: Any = None, columns: Sequence[Hashable] | None = None
    ) -> tuple[ComponentModel, Params]:
        names = resolve_column_names(mean, columns)
        means = validate_parameter("mean", mean, (len(mean), len(names)), 0)
        shapes = validate_parameter("shape", self.shape if shape is None else shape, means.shape, MIN_SHAPE, MAX_SHAPE)
        return NegativeBinomialModel(names, self.shape), {"mean": means, "shape": shapes}

    def divergence(self) -> Divergence:
        if self.shape is None:
            example = Advice(", such as shape=2", "")
            raise MixzooError(t"NegativeBinomial has a divergence only at a fixed shape{example}.", parameter="shape")
        return Divergence(
            generator=partial(_compute_conjugate, self.shape),
            gradient=partial(_compute_link, self.shape),
            low=0,
            closed=(True, True),
            name=self.name,
        )


def _compute_link(shape: float, mean: Array) -> Array:
    return np.log(np.maximum(mean, 1e-300) / (mean + shape))


def _compute_conjugate(shape: float, mean: Array) -> Array:
    return mean * _compute_link(shape, mean) - shape * np.log1p(mean / shape)


class CountTable(NamedTuple):
    """Prepared data with one cell for each distinct count in each column."""

    rows: LevelCombinations
    values: Array  # (cell,): the counts, increasing within a column
    log_factorials: Array  # (cell,)
    starts: Array  # (column,): the index of its first cell
    columns: Array  # (cell,): the index of its column

    def sum_by_column(self, cell_values: Array) -> Array:
        return np.add.reduceat(cell_values, self.starts, axis=-1)


@dataclass(frozen=True, eq=False)
class NegativeBinomialModel(NumericModel, tag="negative-binomial.model"):
    shape: float | None  # None if it is estimated

    @cached_property
    def encoder(self) -> NumericEncoder:
        return NumericEncoder(self.columns, COUNT_SUPPORT, "NegativeBinomial")

    @cached_property
    def parameter_specs(self) -> ParameterSpecs:
        return {
            "mean": ParameterSpec(("column",), POSITIVE),
            "shape": ParameterSpec(("column",), POSITIVE if self.shape is None else FIXED),
        }

    def prepare_data(self, rows: Array) -> CountTable:
        # The appended 0 gives a cell to a column that has no observed value.
        factorized_columns = (pd.factorize(np.append(column, 0), sort=True) for column in rows.T)
        codes, distinct_values = zip(*factorized_columns, strict=True)
        sizes = np.array(list(map(len, distinct_values)))
        combinations = LevelCombinations.from_codes(np.column_stack(codes)[:-1], sizes)
        values, columns = np.concatenate(distinct_values), np.arange(len(sizes)).repeat(sizes)
        return CountTable(combinations, values, gammaln(values + 1), sizes.cumsum() - sizes, columns)

    def estimate_iteration_cost(self, prepared_data: CountTable) -> float:
        return len(prepared_data.rows.indices) + 5 * len(prepared_data.values)

    def compute_initialization_features(self, rows: Array) -> Array:
        return standardize(np.log1p(rows))

    def get_default_params(self) -> Params:
        return {"mean": np.ones(len(self.columns)), "shape": np.full(len(self.columns), float(self.shape or 1))}

    def compute_log_probabilities(self, table: CountTable, params: Params) -> Array:
        """The log-probability of each cell of `table`, shaped (..., cluster, cell)."""
        means, shapes = (np.array(params[name], float).reshape(-1, len(self.columns)) for name in ("mean", "shape"))
        log_masses = compute_log_masses(table.values, table.log_factorials, table.starts, means, shapes)
        return log_masses.reshape(*params["mean"].shape[:-1], -1)

    def create_e_step(self, prepared_data: CountTable, params: Params) -> LookupEStep:
        return LookupEStep(prepared_data.rows, self.compute_log_probabilities(prepared_data, params))

    def run_m_step(
        self, prepared_data: CountTable, statistics: Array, sizes: Array, previous: Params, options: MStepOptions
    ) -> Params:
        table, counts = prepared_data, np.maximum(statistics, 0)
        totals = table.sum_by_column(counts)
        mean = np.where(totals > 0, table.sum_by_column(counts * table.values) / totals, previous["mean"])
        shape = previous["shape"].copy()
        if self.shape is None:
            flattened = (array.reshape(sizes.size, -1) for array in (counts, mean, shape))
            fit_shapes(table.values, table.starts, *flattened, not options.select_dimension)
        return {"mean": mean, "shape": shape}

    def compute_score(self, e_step: EStepResult) -> Params:
        table, counts = e_step.prepared_data, e_step.statistics
        mean, shape = e_step.params["mean"], e_step.params["shape"]
        totals = table.sum_by_column(counts)
        residuals = (table.sum_by_column(counts * table.values) - totals * mean) / (mean + shape)
        score = {"mean": residuals * shape / np.maximum(mean, MIN_POSITIVE)}
        if self.shape is None:
            digamma_sums = table.sum_by_column(counts * digamma(table.values + shape[..., table.columns]))
            score["shape"] = digamma_sums - totals * (digamma(shape) + np.log1p(mean / shape)) - residuals
        return score

    def is_fitted_statistic(self, statistic: str, variable: Hashable) -> bool:
        return statistic == "mean"

    def get_discrete_structure(self, rows: Array, params: Params) -> DiscreteStructure:
        return DiscreteStructure(np.inf, identifies_mixture=True)  # Yakowitz and Spragins 1968

    def sample_observations(self, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        shape = params["shape"][labels]
        return rng.poisson(rng.gamma(shape, params["mean"][labels] / shape)).astype(float)

    def compute_imputed_values(self, rows: Array, params: Params, memberships: Array) -> Array:
        return np.asarray(memberships @ params["mean"])

    def create_prior(self, rows: Array, counts: Array, fitted: Params, weights: Array) -> Prior:
        marginals = {"mean": Marginal("gamma", 1.0, 0.5 / np.maximum(compute_weighted_mean(rows, counts), 1e-3))}
        if self.shape is None:
            marginals["shape"] = Marginal("gamma", 1.0, 0.1)
        return NegativeBinomialPrior(self, marginals)

    def format_summary(self, params: Params) -> dict[Hashable, list[str]]:
        return self.format_column_summary(params)
