"""The component model of a time-homogeneous Markov chain."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import softmax

from mixzoo.core.arrays import Array, Params
from mixzoo.datasets.sequences.points import MISSING
from mixzoo.datasets.sequences.sequences import StateSequences
from mixzoo.models.capabilities import EStepResult, PriorHint
from mixzoo.models.component import ComponentModel, MStepOptions
from mixzoo.models.families.sequences import paths
from mixzoo.models.families.sequences.e_step import MarkovEStep, SequenceFeatures, extract_features, split_statistics
from mixzoo.models.families.sequences.encoder import SequenceEncoder, join_rows
from mixzoo.models.families.sequences.powers import compute_transition_matrices
from mixzoo.models.identification import DiscreteStructure, Parameterization
from mixzoo.models.parameters.constraints import MIN_POSITIVE, POSITIVE, Range, Simplex
from mixzoo.models.parameters.labels import create_index
from mixzoo.models.parameters.specs import ParameterSpec, ParameterSpecs

MAX_INITIALIZATION_TRANSITIONS = 32
MAX_SUMMARY_TRANSITIONS = 40
PSEUDO_COUNT = 1e-100  # gives the default parameters to a state that a cluster never visits


@dataclass(frozen=True, eq=False)
class MarkovChainModel(ComponentModel, tag="markov-chain.model"):
    """The parameters `initial` and `transition` hold only the entries that are not structural zeros.

    Attributes
    ----------
    initial_mask, transition_mask
        Those entries, shaped (state,) and (state, state). In continuous time they exclude the diagonal.
    simulation_times
        The times of a simulated sequence; in continuous timing, its start and its end.
    default_rate
        The rate of a transition about which a cluster has no information.
    """

    states: tuple[Hashable, ...]
    timing: str
    step: float
    has_dates: bool
    initial_mask: Array
    transition_mask: Array
    simulation_times: Array
    default_rate: float = 1.0

    @cached_property
    def encoder(self) -> SequenceEncoder:
        return SequenceEncoder(self.states, self.timing, self.step, self.has_dates)

    @property
    def has_generator(self) -> bool:
        return self.timing != "discrete"

    @property
    def _discrete_step(self) -> float | None:
        return None if self.has_generator else self.step

    @property
    def _matrix_name(self) -> str:
        return "generator" if self.has_generator else "transition"

    @cached_property
    def parameter_specs(self) -> ParameterSpecs:
        constraint = POSITIVE if self.has_generator else Simplex(tuple(self.transition_mask.sum(axis=1).tolist()))
        return {"initial": ParameterSpec(("state",), Simplex()), "transition": ParameterSpec(("pair",), constraint)}

    def expand_params(self, params: Params) -> tuple[Array, Array]:
        """The initial probabilities (..., state), and the transition matrices or generators (..., state, state)."""
        initial = np.zeros((*params["initial"].shape[:-1], len(self.states)))
        matrices = np.zeros((*initial.shape, len(self.states)))
        initial[..., self.initial_mask], matrices[..., self.transition_mask] = params["initial"], params["transition"]
        if self.has_generator:
            matrices[..., np.eye(len(self.states), dtype=bool)] -= matrices.sum(axis=-1)
        return initial, matrices

    def prepare_data(self, rows: Array) -> SequenceFeatures:
        return extract_features(self.encoder, rows)

    def estimate_iteration_cost(self, prepared_data: SequenceFeatures) -> float:
        factor_count = np.bitwise_count(prepared_data.intervals[:, 2]).sum()
        return float(prepared_data.matrix.shape[0] + factor_count * len(self.states) ** 2 / 10)

    def compute_initialization_features(self, rows: Array) -> Array:
        """The square roots of the proportions of time in each state, and of the most frequent pairs of states."""
        sequences, state_count = self.encoder.decode(rows), len(self.states)
        sources, targets = sequences.codes[:, :-1].astype(np.int32), sequences.codes[:, 1:]
        is_pair = (sources != MISSING) & (targets != MISSING)
        pairs = np.where(is_pair, sources * state_count + targets, MISSING)
        pair_counts = np.bincount(pairs[is_pair])
        frequent_pairs = np.argsort(-pair_counts, kind="stable")[:MAX_INITIALIZATION_TRANSITIONS]
        totals = np.maximum(is_pair.sum(axis=1), 1)
        frequencies = [(pairs == pair).sum(axis=1) / totals for pair in frequent_pairs if pair_counts[pair]]
        return 2 * np.sqrt(np.column_stack([sequences._compute_time_proportions(), *frequencies]))

    def get_default_params(self) -> Params:
        sizes, initial_count = self.transition_mask.sum(axis=1), self.initial_mask.sum()
        transition = np.full(sizes.sum(), self.default_rate) if self.has_generator else 1 / sizes.repeat(sizes)
        return {"initial": np.full(initial_count, 1 / initial_count), "transition": transition}

    def create_e_step(self, prepared_data: SequenceFeatures, params: Params) -> MarkovEStep:
        return MarkovEStep(prepared_data, *self.expand_params(params), self.has_generator)

    def run_m_step(
        self, prepared_data: Any, statistics: Array, sizes: Array, previous: Params, options: MStepOptions
    ) -> Params:
        return self.estimate_params(statistics)

    def estimate_params(self, statistics: Array) -> Params:
        """Relative frequencies; in continuous time, a rate is the number of jumps over the time in their source."""
        initial, counts, exposures = split_statistics(np.maximum(statistics, 0), len(self.states))
        initial, counts = initial[..., self.initial_mask] + PSEUDO_COUNT, (counts + PSEUDO_COUNT) * self.transition_mask
        totals = exposures + PSEUDO_COUNT / self.default_rate if self.has_generator else counts.sum(axis=-1)
        return {
            "initial": np.ascontiguousarray(initial / initial.sum(axis=-1, keepdims=True)),
            "transition": np.ascontiguousarray((counts / totals[..., np.newaxis])[..., self.transition_mask]),
        }

    def compute_score(self, e_step: EStepResult) -> Params:
        initial, counts, exposures = split_statistics(e_step.statistics, len(self.states))
        transition = counts[..., self.transition_mask] / np.maximum(e_step.params["transition"], MIN_POSITIVE)
        return {
            "initial": initial[..., self.initial_mask] / np.maximum(e_step.params["initial"], MIN_POSITIVE),
            "transition": transition - exposures[..., np.nonzero(self.transition_mask)[0]],
        }

    def get_discrete_structure(self, rows: Array, params: Params) -> DiscreteStructure:
        """With structural zeros the rank is not checked, since simulations can miss a state that is hard to reach."""
        if self.has_generator or not self.transition_mask.all():
            return DiscreteStructure(np.inf)

        def to_params(coordinates: Array) -> Params:
            initial, transition = np.split(coordinates, [self.initial_mask.sum()], axis=2)
            matrices = softmax(transition.reshape(*initial.shape[:2], *self.transition_mask.shape), axis=3)
            return {"initial": softmax(initial, axis=2), "transition": matrices.reshape(transition.shape)}

        coordinate_count = int(self.initial_mask.sum() + self.transition_mask.size)
        return DiscreteStructure(np.inf, Parameterization(coordinate_count, to_params))

    def get_prior_hints(self) -> dict[str, PriorHint]:
        name = "log_rate" if self.has_generator else "transition_log_odds"
        return {"initial": PriorHint("initial_log_odds"), "transition": PriorHint(name)}

    def compute_occupation(self, params: Params, elapsed_times: Array) -> Array:
        """The probabilities (cluster, time, state) at `elapsed_times` after the start of a sequence."""
        pairs = zip(*self.expand_params(params), strict=True)
        return np.array([p @ compute_transition_matrices(m, elapsed_times, self._discrete_step) for p, m in pairs])

    def sample_observations(self, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        times = np.tile(self.simulation_times, (len(labels), 1))
        return self.sample_replicate(join_rows(times, np.zeros(times.shape)), params, labels, rng)

    def sample_replicate(self, rows: Array, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        times, is_observed, chains = rows[:, ::2], ~np.isnan(rows[:, 1::2]), self.expand_params(params)
        if self.timing == "continuous":
            return join_rows(*paths.sample_spells(times, is_observed, *chains, labels, rng))
        codes = paths.sample_points(times, *chains, labels, self._discrete_step, rng)
        return join_rows(times, np.where(is_observed, codes, MISSING))

    def impute(self, data: Any, rows: Array, params: Params, memberships: Array) -> StateSequences:
        sequences, labels = self.encoder.align_sequences(data), memberships.argmax(axis=1)
        if self.timing == "continuous":
            times, codes = paths.impute_spells(sequences, *self.expand_params(params), labels)
        else:
            times, codes = paths.impute_points(sequences, *self.expand_params(params), labels, self._discrete_step)
        return replace(sequences, times=times, codes=codes)

    def params_to_dataset(self, params: Params) -> xr.Dataset:
        initial, matrices = self.expand_params(params)
        variables = {
            "initial": (("cluster", "state"), initial),
            self._matrix_name: (("cluster", "state", "next_state"), matrices),
        }
        return xr.Dataset(variables, {dim: create_index(self.states) for dim in ("state", "next_state")})

    def get_reported_ranges(self) -> dict[str, Range]:
        """An entry that the structure fixes has no bounds, so it is reported as fixed and not as on the boundary."""

        def create_range(is_free: Array, high: float) -> tuple[Array, Array]:
            return np.where(is_free, 0, -np.inf), np.where(is_free, high, np.inf)

        sizes = self.transition_mask.sum(axis=1, keepdims=True)
        if self.has_generator:
            low, high = create_range(self.transition_mask, np.inf)
            high[np.diagflat(sizes > 0)] = 0
        else:
            low, high = create_range(self.transition_mask & (sizes > 1), 1)
        initial_range = create_range(self.initial_mask & (self.initial_mask.sum() > 1), 1)
        return {"initial": initial_range, self._matrix_name: (low, high)}

    def format_summary(self, params: Params) -> dict[Hashable, list[str]]:
        """The initial probabilities, and the changes of state that have the highest values in any cluster."""
        initial, matrices = self.expand_params(params)
        summary: dict[Hashable, list[str]] = {
            f"starts in {self.states[i]}": [f"{value:.3f}" for value in initial[:, i]]
            for i in np.flatnonzero(self.initial_mask)
        }
        pairs = np.argwhere(self.transition_mask & ~np.eye(len(self.states), dtype=bool))
        order = np.argsort(-matrices[:, *pairs.T].max(axis=0), kind="stable")
        for i, j in pairs[np.sort(order[:MAX_SUMMARY_TRANSITIONS])]:
            values = np.where(matrices[:, i, j] < 1e-9 * self.default_rate, 0, matrices[:, i, j])
            heading = f"{'rate' if self.has_generator else 'from'} {self.states[i]} to {self.states[j]}"
            summary[heading] = [format(value, ".3g" if self.has_generator else ".3f") for value in values]
        if (omitted_count := len(pairs) - MAX_SUMMARY_TRANSITIONS) > 0:
            summary[f"and {omitted_count} more transitions"] = [""] * len(initial)
        return summary
