"""Zero-inflated counts.

Whether a zero is structural is not a latent variable of EM, which would converge slowly as its probability nears 0.
The statistics are the weights of the distinct counts, and the M step maximizes their likelihood exactly.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import digamma, gammaln

from mixzoo.core.arrays import Array, Params
from mixzoo.models.capabilities import EStepResult
from mixzoo.models.component import ComponentModel, MStepOptions
from mixzoo.models.e_steps.lookup import LevelCombinations, LookupEStep
from mixzoo.models.families.exponential.counts import Binomial, Geometric
from mixzoo.models.families.exponential.negative_binomial import NegativeBinomialModel
from mixzoo.models.families.exponential.negative_binomial_kernels import compute_log_masses
from mixzoo.models.families.zero_inflated.base import ZERO_PROBABILITY, ZeroMassModel, get_inner_params
from mixzoo.models.families.zero_inflated.kernels import (
    compute_plain_log_masses,
    fit_inflated_counts,
    inflate_log_masses,
)
from mixzoo.models.identification import DiscreteStructure
from mixzoo.models.parameters.constraints import MIN_POSITIVE


class CellTable(NamedTuple):
    """Prepared data with one cell for each distinct (count, size) in each column, ordered by count."""

    rows: LevelCombinations
    values: Array  # (cell,)
    sizes: Array  # (cell,): the exposure or the number of trials
    log_bases: Array  # (cell,): the terms of the log-probability that are free of parameters
    columns: Array  # (cell,): the index of its column
    bounds: Array  # (column, 3): the index of its first cell, of its first nonzero count, and past its last cell

    def sum_by_column(self, cell_values: Array) -> Array:
        return np.add.reduceat(cell_values, self.bounds[:, 0], axis=-1)


@dataclass(frozen=True, eq=False)
class InflatedCountModel(ZeroMassModel, tag="zero-inflated.counts"):
    """`inner` is a `NegativeBinomialModel`, or the `ExponentialModel` of a Poisson, geometric or binomial family."""

    @property
    def encoder(self) -> Any:
        return self.inner.encoder

    @cached_property
    def _has_shape(self) -> bool:
        return isinstance(self.inner, NegativeBinomialModel)

    @cached_property
    def _fixed_dispersion(self) -> float:
        """The φ of a family without a shape parameter, as the kernels define it."""
        family = self.inner.family
        return -1.0 if isinstance(family, Binomial) else 1.0 if isinstance(family, Geometric) else 0.0

    def prepare_data(self, rows: Array) -> CellTable:
        row_sizes = np.ones((1, 1)) if self._has_shape else self.encoder.get_sizes(rows)
        distinct_sizes, size_codes = np.unique(np.nan_to_num(row_sizes[:, 0]), return_inverse=True)
        codes, keys = np.full((len(rows), len(self.columns)), -1), []
        for index, column in enumerate(rows.T[: len(self.columns)]):
            is_observed = ~np.isnan(column)
            row_keys = (np.nan_to_num(column).astype(np.int64) * len(distinct_sizes) + size_codes)[is_observed]
            # The appended key gives every column a cell of zeros.
            column_keys, inverse_indices = np.unique(np.append(row_keys, 0), return_inverse=True)
            codes[is_observed, index] = inverse_indices[:-1]
            keys.append(column_keys)
        cell_counts = np.array(list(map(len, keys)))
        integer_values, size_indices = np.divmod(np.concatenate(keys), len(distinct_sizes))
        values, sizes = integer_values.astype(float), distinct_sizes[size_indices]
        log_bases = -gammaln(values + 1) if self._has_shape else self.inner.family.log_base(values, sizes)
        columns, starts = np.arange(len(keys)).repeat(cell_counts), cell_counts.cumsum() - cell_counts
        bounds = np.column_stack([starts, starts + np.bincount(columns[values == 0]), starts + cell_counts])
        combinations = LevelCombinations.from_codes(codes, cell_counts)
        return CellTable(combinations, values, sizes, log_bases + np.zeros_like(values), columns, bounds)

    def estimate_iteration_cost(self, prepared_data: CellTable) -> float:
        return len(prepared_data.rows.indices) + 5 * len(prepared_data.values)

    def _copy_by_case(self, values: Array) -> Array:
        """A contiguous, writable copy (case, column) of a parameter, as the kernels take it."""
        return np.array(values, float, order="C").reshape(-1, len(self.columns))

    def _compute_inner_log_masses(self, table: CellTable, params: Params) -> Array:
        """The log-probabilities (case, cell) without inflation."""
        means = self._copy_by_case(params["mean"])
        if self._has_shape:
            shapes = self._copy_by_case(params["shape"])
            return compute_log_masses(table.values, -table.log_bases, table.bounds[:, 0].copy(), means, shapes)
        return compute_plain_log_masses(
            table.values, table.sizes, table.log_bases, table.bounds, means, self._fixed_dispersion
        )

    def create_e_step(self, prepared_data: CellTable, params: Params) -> LookupEStep:
        log_masses, probabilities = self._compute_inner_log_masses(prepared_data, params), params[ZERO_PROBABILITY]
        inflate_log_masses(log_masses, prepared_data.bounds, self._copy_by_case(probabilities))
        return LookupEStep(prepared_data.rows, log_masses.reshape(*probabilities.shape[:2], -1))

    def _get_dispersions(self, params: Params) -> Array:
        if self._has_shape:
            return 1 / params["shape"]
        return np.full(params[ZERO_PROBABILITY].shape, self._fixed_dispersion)

    def run_m_step(
        self, prepared_data: CellTable, statistics: Array, sizes: Array, previous: Params, options: MStepOptions
    ) -> Params:
        table, counts = prepared_data, np.maximum(statistics, 0, order="C").reshape(sizes.size, -1)
        means, probabilities, dispersions = map(
            self._copy_by_case, (previous["mean"], previous[ZERO_PROBABILITY], self._get_dispersions(previous))
        )
        is_shape_free = self._has_shape and self.inner.shape is None
        fit_inflated_counts(
            table.values, table.sizes, table.bounds, counts, means, probabilities, dispersions, is_shape_free
        )
        updates = {"mean": means, ZERO_PROBABILITY: probabilities}
        if is_shape_free:
            updates["shape"] = 1 / dispersions
        elif not self._has_shape and self._fixed_dispersion < 0:
            np.minimum(means, 1, out=means)
        return {name: updates.get(name, values).reshape(values.shape) for name, values in previous.items()}

    def is_degenerate(self, params: Params) -> bool:
        return False

    def compute_score(self, e_step: EStepResult) -> Params:
        table, params, counts = e_step.prepared_data, e_step.params, e_step.statistics
        probabilities, is_zero = params[ZERO_PROBABILITY][..., table.columns], table.values == 0
        inner_masses = np.exp(self._compute_inner_log_masses(table, params)).reshape(counts.shape)
        zero_masses = np.maximum(probabilities + (1 - probabilities) * inner_masses, MIN_POSITIVE)
        complements = np.maximum(1 - probabilities, MIN_POSITIVE)
        cell_scores = np.where(is_zero, (1 - inner_masses) / zero_masses, -1 / complements)
        score = {ZERO_PROBABILITY: table.sum_by_column(counts * cell_scores)}
        # By Fisher's identity, the other scores are those of the values that are not structural zeros.
        counts = counts * np.where(is_zero, 1 - probabilities / zero_masses, 1)
        totals, dispersions = table.sum_by_column(counts * table.sizes), self._get_dispersions(params)
        means = params["mean"].reshape(totals.shape)
        residuals = table.sum_by_column(counts * table.values) - totals * means
        variances = np.maximum(means * (1 + dispersions * means), MIN_POSITIVE)
        score["mean"] = (residuals / variances).reshape(params["mean"].shape)
        if self._has_shape and self.inner.shape is None:
            shapes = params["shape"]
            digamma_sums = table.sum_by_column(counts * digamma(table.values + shapes[..., table.columns]))
            log_terms = digamma(shapes) + np.log1p(means / shapes)
            score["shape"] = digamma_sums - totals * log_terms - residuals / (means + shapes)
        return score

    def convert_nested_params(self, model: ComponentModel, params: Params) -> Params | None:
        """The inner family is nested at a `zero_probability` of 0."""
        other: Any = model.inner if isinstance(model, InflatedCountModel) else model
        if type(other) is not type(self.inner) or other.columns != self.columns:
            return None
        if self.inner.shape not in (None, other.shape) if self._has_shape else other.family != self.inner.family:
            return None
        return {**params, ZERO_PROBABILITY: params.get(ZERO_PROBABILITY, np.zeros(params["mean"].shape[:3]))}

    def get_discrete_structure(self, rows: Array, params: Params) -> DiscreteStructure:
        """One column does not identify a mixture, since it cannot assign the structural zeros to clusters."""
        outcome_count = self.inner.get_discrete_structure(rows, get_inner_params(params)).outcome_count
        is_informative = ~np.isnan(rows[:, : len(self.columns)])
        if not self._has_shape:
            is_informative &= self.encoder.get_sizes(rows) > (1 if self._fixed_dispersion < 0 else 0)
        return DiscreteStructure(outcome_count, informative_mask=is_informative)
