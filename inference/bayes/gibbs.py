"""The Gibbs sampler, vectorized over chains."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.inference.bayes.independence_metropolis import MixtureTransform, NormalProposal
from mixzoo.inference.bayes.label_swaps import LabelSwaps
from mixzoo.inference.em.sem import SEM
from mixzoo.inference.em.steps import EMState, compute_memberships, run_e_step
from mixzoo.inference.weighted_data import WeightedData
from mixzoo.models.parameters.batch import ParameterBatch
from mixzoo.models.priors import GibbsContext, Prior
from mixzoo.models.weights_prior import MixingWeightsPrior

# The Metropolis step is kept only if it reaches this acceptance rate in the last iterations of tuning.
MIN_ACCEPTANCE_RATE = 0.08
TRIAL_ITERATIONS = 24
PROPOSAL_BATCH_SIZE = 8


class Trace(NamedTuple):
    """Stored states, with arrays shaped (chain, draw, ...)."""

    param_batch: ParameterBatch
    loglik: Array
    n_occupied: Array

    @staticmethod
    def concatenate(traces: list[Trace], axis: int) -> Trace:
        param_batches, logliks, occupied_counts = zip(*traces, strict=True)
        param_batch = param_batches[0].map(lambda *arrays: np.concatenate(arrays, axis), *param_batches[1:])
        return Trace(param_batch, np.concatenate(logliks, axis), np.concatenate(occupied_counts, axis))

    def thin_by_two(self) -> Trace:
        return Trace(self.param_batch.map(lambda array: array[:, 1::2]), self.loglik[:, 1::2], self.n_occupied[:, 1::2])


@dataclass(frozen=True, eq=False)
class GibbsChains:
    """The current state of several chains, one for each run of `param_batch`."""

    priors: tuple[Prior, ...]
    concentration: float | Array
    param_batch: ParameterBatch
    rng: np.random.Generator
    adaptation_states: tuple[dict[str, Any], ...] = ()  # one for each prior
    proposal: NormalProposal | None = None
    swaps_labels: bool = True  # False for a caller that keeps the update of some blocks only

    def sample_trace(
        self, weighted_data: WeightedData, n_draws: int, thin: int, is_tuning: bool
    ) -> tuple[GibbsChains, Trace]:
        """Run `n_draws * thin` iterations. Return the final state and the trace of every `thin`-th iteration.

        An iteration runs any collapsed steps, samples the labels, runs any independence Metropolis step, and samples
        the parameters and mixing weights given the labels.
        """
        adaptation_states = self.adaptation_states or tuple({} for _ in self.priors)
        contexts = [
            GibbsContext(prepared_data, rows, weighted_data.counts, self.rng, is_tuning, adaptation_state)
            for prepared_data, rows, adaptation_state in zip(
                weighted_data.prepared_data, weighted_data.rows, adaptation_states, strict=True
            )
        ]
        block_samplers = list(enumerate(zip(self.priors, contexts, strict=True)))
        assign_labels = SEM().create_assignment(self.rng)
        weights_prior = MixingWeightsPrior.from_priors(self.concentration, self.priors, weighted_data.blocks)
        label_swaps = LabelSwaps(self.priors, weights_prior, weighted_data)

        def sample_labels(param_batch: ParameterBatch) -> EMState:
            e_steps = [
                prior.create_e_step(context, param_batch.block_params[index])
                for index, (prior, context) in block_samplers
            ]
            return run_e_step(weighted_data, param_batch, assign_labels, e_steps)

        def generate_candidates(proposal: NormalProposal) -> Iterator[tuple[EMState, Array]]:
            """Yield a proposed state for each chain and its log importance ratio, posterior over proposal."""
            # Proposals do not depend on the current state, so one E step evaluates a batch of them.
            for param_batch, log_ratios in proposal.generate_batches(PROPOSAL_BATCH_SIZE, self.rng):
                state = sample_labels(param_batch)
                for indices in np.arange(len(log_ratios)).reshape(PROPOSAL_BATCH_SIZE, -1):
                    yield state.take(indices), state.loglik[indices] + log_ratios[indices]

        candidates = generate_candidates(self.proposal) if self.proposal else iter(())
        param_batch, stored_states, accepted_count = self.param_batch, [], 0.0
        has_collapsed_step = any(prior.has_collapsed_step for prior in self.priors)
        for iteration in range(1, n_draws * thin + 1):
            if self.swaps_labels:
                param_batch = label_swaps.run_step(param_batch, self.rng)
            if has_collapsed_step:
                memberships = compute_memberships(weighted_data, param_batch)[0]
                block_params = tuple(
                    prior.run_collapsed_step(context, param_batch.block_params[index], memberships)
                    for index, (prior, context) in block_samplers
                )
                param_batch = ParameterBatch(param_batch.weights, block_params)
            state = sample_labels(param_batch)
            if self.proposal:
                candidate, candidate_log_ratio = next(candidates)
                current_log_ratio = state.loglik + self.proposal.compute_log_prior_ratio(param_batch)
                is_accepted = current_log_ratio - candidate_log_ratio < self.rng.standard_exponential(len(param_batch))
                state = state.where(is_accepted, candidate)
                accepted_count += np.count_nonzero(is_accepted) / len(is_accepted)
            sizes = state.statistics.values[..., 0]
            if iteration % thin == 0:
                stored_states.append((state.param_batch, state.loglik, sizes > 0))
            block_params = tuple(
                prior.sample_conditional(
                    context, state.statistics.get_block(index), sizes, state.param_batch.block_params[index]
                )
                for index, (prior, context) in block_samplers
            )
            param_batch = weights_prior.sample_conditional(
                contexts[-1], state.statistics.get_block(len(contexts) - 1), sizes, block_params
            )

        is_proposal_rejected = is_tuning and accepted_count < MIN_ACCEPTANCE_RATE * n_draws * thin
        proposal = None if is_proposal_rejected else self.proposal
        chains = replace(self, param_batch=param_batch, adaptation_states=adaptation_states, proposal=proposal)
        return chains, _stack_states(stored_states)

    def tune_proposal(self, weighted_data: WeightedData, n_draws: int) -> tuple[GibbsChains, Trace]:
        """Run `n_draws` tuning iterations. Where possible, fit a Metropolis proposal and test it in the last ones."""
        transform = None
        if n_draws >= 4 * TRIAL_ITERATIONS and weighted_data.blocks.noise is None:
            transform = MixtureTransform.from_priors(self.priors, self.concentration, self.param_batch)
        if transform is None:
            return self.sample_trace(weighted_data, n_draws, thin=1, is_tuning=True)
        chains, trace = self.sample_trace(weighted_data, n_draws - TRIAL_ITERATIONS, thin=1, is_tuning=True)
        chains = replace(chains, proposal=NormalProposal.from_draws(transform, weighted_data, trace.param_batch))
        chains, _ = chains.sample_trace(weighted_data, TRIAL_ITERATIONS, thin=1, is_tuning=True)
        return chains, trace


def _stack_states(states: list[tuple[ParameterBatch, Array, Array]]) -> Trace:
    param_batches, logliks, occupied_masks = zip(*states, strict=True)
    param_batch = param_batches[0].map(lambda *arrays: np.stack(arrays, 1), *param_batches[1:])
    return Trace(param_batch, np.stack(logliks, 1), np.stack(occupied_masks, 1).sum(axis=2))
