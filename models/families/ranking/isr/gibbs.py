"""SEM-Gibbs for the ISR (Jacques and Biernacki 2014): arrival orders and missing positions are sampled."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mixzoo.core.arrays import Array, Params
from mixzoo.core.jit import kernel
from mixzoo.models.component import EStep, MStepOptions
from mixzoo.models.e_steps.linear import FeatureCache, LinearEStep
from mixzoo.models.families.ranking.centered import CenteredModel
from mixzoo.models.families.ranking.encoder import split_encoded_rows
from mixzoo.models.families.ranking.isr.smc import MAX_PRECISION, ORDER, STEP, run_particle_filter
from mixzoo.models.families.ranking.isr.sort import compute_conditional_logp, list_comparisons
from mixzoo.models.families.ranking.isr.surrogate import create_pair_features, fit_surrogate
from mixzoo.models.families.ranking.kemeny import search_kemeny_centers

ARRIVAL_SWEEP_COUNT = 4  # over an arrival order, in each iteration


@dataclass
class ChainState:
    """The observations, and each run's current orderings and arrival steps (run, row, item)."""

    codes: Array
    presentation: Array
    features: FeatureCache
    orders: Array | None = None
    steps: Array | None = None


@dataclass(frozen=True, eq=False)
class AugmentedISRModel(CenteredModel):
    """The joint distribution of a complete ranking and its arrival order. Each E step advances the chains."""

    rng: np.random.Generator
    uses_surrogate: bool

    compute_score = None  # type: ignore[assignment]  # the E step is stochastic

    def prepare_data(self, rows: Array) -> ChainState:
        codes, presentation = split_encoded_rows(rows, len(self.items))
        return ChainState(codes, presentation, create_pair_features(codes))

    def create_e_step(self, prepared_data: ChainState, params: Params) -> EStep:
        return _GibbsEStep(prepared_data, params, self.rng)

    def run_m_step(
        self, prepared_data: Any, statistics: Array, sizes: Array, previous: Params, options: MStepOptions
    ) -> Params:
        n_items = len(self.items)
        pairs, sums = np.split(statistics.reshape(sizes.size, -1), [n_items**2], axis=1)
        comparison_counts = pairs.reshape(-1, n_items, n_items)
        margins, centers = comparison_counts - comparison_counts.transpose(0, 2, 1), self.flatten_params(previous)[0]
        # Sampled arrival orders omit the comparisons that contradict the current center, so it would seldom change.
        # In the first iterations the surrogate selects it instead.
        if self.uses_surrogate and options.select_dimension:
            centers = fit_surrogate(sums, centers)[0]
        else:
            centers = search_kemeny_centers(margins, centers)[0]
        concordant = (comparison_counts * (centers[:, :, np.newaxis] < centers[:, np.newaxis])).sum(axis=(1, 2))
        precisions = np.clip(concordant / np.maximum(comparison_counts.sum(axis=(1, 2)), 1e-300), 0.5, MAX_PRECISION)
        return self.unflatten_params(centers, precisions, sizes.shape)

    def sample_observations(self, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        raise TypeError("AugmentedISRModel cannot simulate observations; sample from ISRModel.")


class _GibbsEStep(EStep):
    def __init__(self, chains: ChainState, params: Params, rng: np.random.Generator) -> None:
        self.chains, self.rng = chains, rng
        self.centers, self.precisions = params["center"].copy(), np.minimum(params["precision"], MAX_PRECISION)
        if chains.orders is None or chains.steps is None:
            rng_state = rng.integers(2**63, size=1, dtype=np.uint64)
            chains.orders, chains.steps = _initialize_chains(
                chains.codes, chains.presentation, self.centers, self.precisions, rng_state
            )
        self.orders, self.steps = chains.orders, chains.steps
        self.comparison_counts = np.zeros((*self.centers.shape, self.centers.shape[2]))
        self.surrogate_e_step = LinearEStep(
            chains.features, np.zeros((*self.precisions.shape, chains.features.n_features))
        )

    def compute_log_density(self, span: slice) -> Array:
        runs = zip(self.orders[:, span], self.steps[:, span], self.centers, self.precisions, strict=True)
        return np.array([compute_conditional_logp(*run) for run in runs]) * (self.chains.codes[span].max(axis=1) > 0)

    def accumulate_statistics(self, span: slice, memberships: Array) -> None:
        self.surrogate_e_step.accumulate_statistics(span, memberships)
        observed = self.chains.codes[span], self.chains.presentation[span]
        for run, run_memberships in enumerate(memberships):
            state = self.orders[run, span], self.steps[run, span]
            _run_gibbs_sweep(
                *observed,
                *state,
                self.centers[run],
                self.precisions[run],
                run_memberships,
                self.comparison_counts[run],
                self.rng,
            )

    def get_statistics(self) -> Array:
        return np.dstack(
            [self.comparison_counts.reshape(*self.precisions.shape, -1), self.surrogate_e_step.get_statistics()]
        )


@kernel
def _initialize_chains(
    codes: Array, presentation: Array, centers: Array, precisions: Array, rng_state: Array
) -> tuple[Array, Array]:
    """Orderings and arrival steps from a small particle filter, under each row's most likely cluster."""
    orders = np.empty((len(centers), len(codes), codes.shape[1]), np.int16)
    steps = np.empty_like(orders)
    for run in range(len(centers)):
        for i in range(len(codes)):
            best_logp = -np.inf
            for k in range(centers.shape[1]):
                logp, particle = run_particle_filter(
                    codes[i], presentation[i], centers[run, k], precisions[run, k], 8, rng_state
                )
                if k == 0 or logp > best_logp:
                    best_logp = logp
                    for j in range(codes.shape[1]):
                        orders[run, i, j], steps[run, i, j] = particle[ORDER, j], particle[STEP, j]
    return orders, steps


@kernel
def resample_arrivals(order: Array, steps: Array, center: Array, precision: float, rng: np.random.Generator) -> None:
    """Gibbs-sample the order of each two consecutive arrivals. A swap changes at most one comparison."""
    n_items = len(order)
    arrivals, times = np.empty(n_items, np.int64), np.empty(n_items, np.int64)  # both by position
    for position in range(n_items):
        arrivals[steps[order[position]]], times[position] = position, steps[order[position]]
    for iteration in range(ARRIVAL_SWEEP_COUNT * (n_items - 1)):
        t = iteration % (n_items - 1) if iteration // (n_items - 1) % 2 else n_items - 2 - iteration % (n_items - 1)
        a, b = min(arrivals[t], arrivals[t + 1]), max(arrivals[t], arrivals[t + 1])
        stop = a + 1
        while stop < n_items and times[stop] >= t:
            stop += 1
        # If a arrives first, one more comparison is made: b passes a, or else a stops beyond b.
        odds, other = 1.0, b if stop < b else stop
        if other < n_items:
            odds = precision if center[order[a]] < center[order[other]] else 1 - precision
        a, b = (a, b) if rng.random() * (1 + odds) < odds else (b, a)
        arrivals[t], arrivals[t + 1], times[a], times[b] = a, b, t, t + 1
    for position in range(n_items):
        steps[order[position]] = times[position]


@kernel
def _compute_local_logp(
    order: Array, steps: Array, center: Array, log_factors: Array, i: int, j: int, stack: Array
) -> float:
    """The log-probability of the comparisons that swapping positions i < j can change."""
    value, depth = 0.0, 0
    for position in range(i + 1, j + 1):
        a, b = order[i], order[position]
        value += log_factors[int(center[a] < center[b])] * (steps[a] < steps[b])
        a, b = order[position], order[j]
        value += log_factors[int(center[a] < center[b])] * (steps[a] < steps[b])
    for b in order:  # every stop: each item stops at the first later one that was there before it
        while depth and steps[stack[depth - 1]] > steps[b]:
            depth -= 1
            value += log_factors[int(center[stack[depth]] < center[b])]
        stack[depth] = b
        depth += 1
    return value


@kernel
def resample_positions(
    codes: Array, order: Array, steps: Array, center: Array, precision: float, rng: np.random.Generator
) -> None:
    """Gibbs-sample the order of each two items whose order is unobserved and that no such item separates."""
    log_factors, stack = np.array([np.log1p(-precision), np.log(precision)]), np.empty(len(order), np.int64)
    for i in range(len(order) - 1):
        j = i + 1
        while codes[order[i]] == 0 and j < len(order) - 1 and codes[order[j]] != 0:
            j += 1
        if codes[order[i]] == codes[order[j]] or min(codes[order[i]], codes[order[j]]) < 0:
            old_logp = _compute_local_logp(order, steps, center, log_factors, i, j, stack)
            order[i], order[j] = order[j], order[i]
            new_logp = _compute_local_logp(order, steps, center, log_factors, i, j, stack)
            if rng.random() * (1 + np.exp(old_logp - new_logp)) > 1:
                order[i], order[j] = order[j], order[i]


@kernel
def _run_gibbs_sweep(
    codes: Array,
    presentation: Array,
    orders: Array,
    steps: Array,
    centers: Array,
    precisions: Array,
    memberships: Array,
    comparison_counts: Array,
    rng: np.random.Generator,
) -> None:
    """Add each row's comparisons to `comparison_counts`, then resample its latent variables under a sampled label."""
    pairs = np.empty((codes.shape[1] ** 2, 2), np.uint16)
    for i in range(len(codes)):
        if codes[i].max() < 0:
            continue
        count, label, total = list_comparisons(orders[i], steps[i], pairs), 0, 0.0
        for k in range(len(centers)):
            if memberships[k, i] > 0:
                for p in range(count):
                    comparison_counts[k, pairs[p, 0], pairs[p, 1]] += memberships[k, i]
                total += memberships[k, i]
                label = k if rng.random() * total < memberships[k, i] else label
        resample_positions(codes[i], orders[i], steps[i], centers[label], precisions[label], rng)
        if presentation[i, 0] < 0:
            resample_arrivals(orders[i], steps[i], centers[label], precisions[label], rng)
