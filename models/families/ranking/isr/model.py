"""The component model of `ISR` with a constant precision."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from mixzoo.core.arrays import Array, Params
from mixzoo.core.unique_rows import find_unique_rows
from mixzoo.models.component import ComponentModel, MStepOptions
from mixzoo.models.e_steps.tabulated import TabulatedEStep
from mixzoo.models.families.ranking.centered import CenteredModel
from mixzoo.models.families.ranking.completions import censor_ranks, compute_mean_positions
from mixzoo.models.families.ranking.encoder import RankingEncoder, split_encoded_rows
from mixzoo.models.families.ranking.isr.gibbs import AugmentedISRModel
from mixzoo.models.families.ranking.isr.likelihood import DirectLikelihood
from mixzoo.models.families.ranking.isr.lookup_kernels import compute_tabulated_logp, update_tabulated_params
from mixzoo.models.families.ranking.isr.lookup_table import ISRLookupTable, can_tabulate, tabulate_patterns
from mixzoo.models.families.ranking.isr.m_step import DirectOptimizer
from mixzoo.models.families.ranking.isr.sort import sample_arrival_steps, simulate_insertion_sort
from mixzoo.models.families.ranking.isr.surrogate import PairwiseSurrogateModel

if TYPE_CHECKING:
    from mixzoo.models.families.ranking.isr.family import ISR


class ISRData:
    """The `codes` of the unique rankings, and the method that computes their likelihood."""

    def __init__(self, rows: Array, n_items: int, family: ISR) -> None:
        unique_indices, self.inverse_indices = find_unique_rows([rows])
        self.codes, presentation = split_encoded_rows(rows[unique_indices], n_items)
        self.is_tabulated = family.exact is not False and (presentation < 0).all() and can_tabulate(self.codes)
        self.likelihood = DirectLikelihood(self.codes, presentation, family.exact, family.n_particles, family.seed)
        # EM evaluates the likelihood hundreds of times, so its cost limit is stricter than that of one evaluation.
        is_affordable = family.exact or self.likelihood.cost <= max(1e8, 6e5 * len(unique_indices))
        self.is_tractable = bool(self.is_tabulated or (self.likelihood.is_exact and is_affordable))
        self.optimizer = DirectOptimizer(self.likelihood)

    @cached_property
    def lookup(self) -> tuple[Array, ISRLookupTable]:
        """The pattern index of each row, and the table that it indexes."""
        return tabulate_patterns(self.codes)

    @cached_property
    def mean_positions(self) -> Array:
        positions = np.ascontiguousarray(compute_mean_positions(self.codes), float)
        return np.nan_to_num(positions, nan=(self.codes.shape[1] + 1) / 2)

    def compute_logp(self, centers: Array, precisions: Array) -> tuple[Array, Array | None]:
        """Log-probabilities (case, row) and, unless all are exact, their variances."""
        if not self.is_tabulated:
            return self.likelihood.compute_logp(centers, precisions)
        patterns, table = self.lookup
        return compute_tabulated_logp(patterns, centers, precisions, table.polynomials, table.transitions), None


@dataclass(frozen=True, eq=False)
class ISRModel(CenteredModel, tag="isr.model"):
    family: ISR

    @cached_property
    def encoder(self) -> RankingEncoder:
        return RankingEncoder(self.items, includes_presentation=True)

    def prepare_data(self, rows: Array) -> ISRData:
        return ISRData(rows, len(self.items), self.family)

    def estimate_iteration_cost(self, prepared_data: ISRData) -> float:
        if not prepared_data.is_tractable:
            return np.inf
        cost = 5 * len(prepared_data.codes) if prepared_data.is_tabulated else prepared_data.likelihood.cost / 10
        return len(prepared_data.inverse_indices) + cost

    def get_screening_model(self) -> ComponentModel:
        return replace(self, family=replace(self.family, n_particles=max(64, self.family.n_particles // 8)))

    def get_surrogate_model(self) -> ComponentModel:
        return PairwiseSurrogateModel(self.items)

    def get_augmented_model(self, prepared_data: ISRData, rng: np.random.Generator) -> ComponentModel:
        return AugmentedISRModel(self.items, rng, uses_surrogate=not prepared_data.is_tractable)

    def create_e_step(self, prepared_data: ISRData, params: Params) -> TabulatedEStep:
        shape = (*params["precision"].shape, len(prepared_data.codes))
        return TabulatedEStep(
            prepared_data.inverse_indices, shape, lambda: prepared_data.compute_logp(*self.flatten_params(params))
        )

    def run_m_step(
        self, prepared_data: ISRData, statistics: Array, sizes: Array, previous: Params, options: MStepOptions
    ) -> Params:
        centers, precisions = self.flatten_params(previous)
        weights, level = np.maximum(statistics.reshape(sizes.size, -1), 0, order="C"), options.search_level
        if prepared_data.is_tabulated:
            patterns, table = prepared_data.lookup
            update_tabulated_params(patterns, prepared_data.mean_positions, weights, centers, precisions, level, *table)
        else:
            prepared_data.optimizer.update_params(weights, centers, precisions, level, prepared_data.is_tractable)
        return self.unflatten_params(centers, precisions, sizes.shape)

    def compute_step_precisions(self, params: Params) -> Array:
        """The precision (cluster, size) of an insertion into a list of each size."""
        return np.repeat(params["precision"][:, np.newaxis], len(self.items), axis=1)

    def sample_observations(
        self, params: Params, labels: Array, rng: np.random.Generator, presentation: Any = -1
    ) -> Array:
        steps = np.where(presentation < 0, sample_arrival_steps(len(labels), len(self.items), rng), presentation)
        return simulate_insertion_sort(steps, params["center"], self.compute_step_precisions(params), labels, rng)

    def sample_replicate(self, rows: Array, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        codes, presentation = split_encoded_rows(rows, len(self.items))
        ranks = self.sample_observations(params, labels, rng, presentation)
        return np.hstack([censor_ranks(ranks, codes), rows[:, len(self.items) :]])
