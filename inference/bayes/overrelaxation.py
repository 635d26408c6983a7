"""Over-relaxed Metropolis steps with the labels marginalized, for a posterior that is close to normal.

Given a normal approximation with standardized coordinates z, the proposal is z' = r z + sqrt(1 - r²) e, where e is
standard normal (Adler 1981). It is reversible with respect to the approximation, so the acceptance ratio is that of
an independence sampler. With a negative r, successive draws are antithetic.
"""

from dataclasses import dataclass, replace
from itertools import batched
from typing import NamedTuple, Self

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.inference.bayes.gibbs import GibbsChains, Trace
from mixzoo.inference.bayes.independence_metropolis import MixtureTransform, NormalProposal
from mixzoo.inference.bayes.marginal_likelihood import BATCH_SIZE, compute_marginal_likelihood
from mixzoo.inference.em.sem import SEM
from mixzoo.inference.em.steps import run_e_step
from mixzoo.inference.weighted_data import WeightedData

# The correlation r. Squared deviations have autocorrelation r², so a value nearer -1 would degrade the tails.
PROPOSAL_CORRELATION = -0.5
MIN_ACCEPTANCE_RATE = 0.5  # of every chain, over the trial; below it, Gibbs steps are needed in every iteration
TRIAL_STEPS = 30
GIBBS_INTERVAL = 10  # Metropolis steps for each Gibbs iteration, which reaches the tails that the proposal misses
MAX_HESSIAN_PARAMETERS = 40  # with more, the finite differences cost more than the run that they improve
# A cluster is empty with probability at most exp(-expected size), which from this size on is below rounding error.
MIN_OCCUPIED_SIZE = 37


class MetropolisState(NamedTuple):
    """A state of each chain, in arrays whose first axis is the chain."""

    vectors: Array
    z_scores: Array
    log_ratios: Array  # of the posterior density over the normal approximation, up to a constant
    loglik: Array
    min_sizes: Array  # the smallest expected cluster size


@dataclass(frozen=True, eq=False)
class OverrelaxedSampler:
    weighted_data: WeightedData
    transform: MixtureTransform
    means: Array  # (chain, parameter)
    factors: Array  # (chain, parameter, parameter): a vector is mean + z @ factor

    @classmethod
    def from_proposal(cls, weighted_data: WeightedData, proposal: NormalProposal, rng: np.random.Generator) -> Self:
        sampler = cls(weighted_data, proposal.transform, proposal.means, np.linalg.inv(proposal.precision_factors))
        if proposal.means.shape[1] <= MAX_HESSIAN_PARAMETERS:
            sampler = sampler.refit_covariances()
        return sampler.refit_means(rng)

    def evaluate_state(self, z_scores: Array) -> MetropolisState:
        """The states at `z_scores` (..., chain, parameter). A state that is not finite has log ratio -inf."""
        vectors, shape = self.means + np.vecmat(z_scores, self.factors), z_scores.shape[:-1]
        param_batch, log_prior = self.transform.from_unconstrained(vectors.reshape(-1, vectors.shape[-1]))
        loglik, sizes = compute_marginal_likelihood(self.weighted_data, param_batch)
        log_ratios = (loglik + log_prior).reshape(shape) + np.vecdot(z_scores, z_scores) / 2
        log_ratios[~np.isfinite(log_ratios)] = -np.inf
        return MetropolisState(vectors, z_scores, log_ratios, loglik.reshape(shape), sizes.min(axis=1).reshape(shape))

    def refit_covariances(self) -> Self:
        """Use the log posterior's second differences over one standard deviation, if they are negative definite."""
        n_chains, size = self.means.shape
        identity, (first, second) = np.eye(size), np.triu_indices(size, 1)
        steps = np.vstack([identity, (identity[first] + identity[second]) / np.sqrt(2)])
        points = np.vstack([np.zeros(size), steps, -steps])[:, np.newaxis].repeat(n_chains, axis=1)
        log_ratios = self.evaluate_state(points).log_ratios
        curvatures = 1 + (2 * log_ratios[0] - sum(np.split(log_ratios[1:], 2))).T  # (chain, step)
        precisions = curvatures[:, :size, np.newaxis] * identity
        mixed = curvatures[:, size:] - (curvatures[:, first] + curvatures[:, second]) / 2
        precisions[:, first, second] = precisions[:, second, first] = mixed
        if not (np.isfinite(precisions).all() and np.linalg.eigvalsh(precisions).min() > 0):
            return self
        return replace(self, factors=np.linalg.solve(np.linalg.cholesky(precisions), self.factors))

    def refit_means(self, rng: np.random.Generator) -> Self:
        """Move from the mode towards the posterior mean, by the slope of the log ratio over antithetic pairs."""
        size = self.means.shape[1]
        noise = rng.standard_normal((4 * size, size))
        log_ratios = self.evaluate_state(np.stack([noise, -noise])[:, :, np.newaxis].repeat(len(self.means), 2))
        differences = (log_ratios.log_ratios[0] - log_ratios.log_ratios[1]) / 2
        if not np.isfinite(differences).all():
            return self
        return replace(self, means=self.means + np.vecmat(np.linalg.lstsq(noise, differences)[0].T, self.factors))

    def run_steps(self, chains: GibbsChains, step_count: int) -> tuple[GibbsChains, list[MetropolisState], Array]:
        """Return the final chains, the state after each step, and each chain's acceptance rate."""
        deviations = self.transform.to_unconstrained(chains.param_batch) - self.means
        state = self.evaluate_state(np.linalg.solve(self.factors.mT, deviations[..., np.newaxis])[..., 0])
        noises = chains.rng.standard_normal((step_count, *self.means.shape)) * np.sqrt(1 - PROPOSAL_CORRELATION**2)
        thresholds = chains.rng.standard_exponential((step_count, len(self.means)))
        states, accepted_counts = [], np.zeros(len(self.means))
        for noise, threshold in zip(noises, thresholds, strict=True):
            candidate = self.evaluate_state(PROPOSAL_CORRELATION * state.z_scores + noise)
            is_accepted = state.log_ratios - candidate.log_ratios < threshold
            for chain in (~is_accepted).nonzero()[0]:
                for proposed, current in zip(candidate, state, strict=True):
                    proposed[chain] = current[chain]
            states.append(state := candidate)
            accepted_counts += is_accepted
        chains = replace(chains, param_batch=self.transform.from_unconstrained(state.vectors)[0])
        return chains, states, accepted_counts / step_count

    def sample_trace(self, chains: GibbsChains, n_draws: int) -> tuple[GibbsChains, Trace]:
        """Store `n_draws` Metropolis steps, with a Gibbs iteration before every `GIBBS_INTERVAL` of them."""
        states, gibbs_chains = [], replace(chains, proposal=None)
        for start in range(0, n_draws, GIBBS_INTERVAL):
            gibbs_chains, _ = gibbs_chains.sample_trace(self.weighted_data, 1, thin=1, is_tuning=False)
            gibbs_chains, new_states, _ = self.run_steps(gibbs_chains, min(GIBBS_INTERVAL, n_draws - start))
            states += new_states
        vectors, _, _, loglik, min_sizes = (np.stack(arrays, axis=1) for arrays in zip(*states, strict=True))
        param_batch, _ = self.transform.from_unconstrained(vectors.reshape(loglik.size, -1))
        n_occupied, assign_labels = (
            np.full(loglik.size, param_batch.weights.shape[1]),
            SEM().create_assignment(chains.rng),
        )
        for indices in batched(np.flatnonzero(min_sizes < MIN_OCCUPIED_SIZE), BATCH_SIZE, strict=False):
            state = run_e_step(self.weighted_data, param_batch.take(np.array(indices)), assign_labels)
            n_occupied[list(indices)] = (state.statistics.values[..., 0] > 0).sum(axis=1)
        param_batch = param_batch.map(lambda array: array.reshape(*loglik.shape, *array.shape[1:]))
        trace = Trace(param_batch, loglik, n_occupied.reshape(loglik.shape))
        return replace(gibbs_chains, proposal=chains.proposal), trace


def sample_unthinned_trace(chains: GibbsChains, weighted_data: WeightedData, n_draws: int) -> tuple[GibbsChains, Trace]:
    """`n_draws` over-relaxed steps if they pass a trial, which is discarded; otherwise as many Gibbs iterations."""
    if chains.proposal is not None:
        sampler = OverrelaxedSampler.from_proposal(weighted_data, chains.proposal, chains.rng)
        chains, _, acceptance_rates = sampler.run_steps(chains, TRIAL_STEPS)
        if acceptance_rates.min() >= MIN_ACCEPTANCE_RATE:
            return sampler.sample_trace(chains, n_draws)
    return chains.sample_trace(weighted_data, n_draws, thin=1, is_tuning=False)
