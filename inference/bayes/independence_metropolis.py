"""Independence Metropolis proposals from a normal approximation at a chain's mode, with the labels marginalized.

Where clusters overlap, the labels and the parameters are strongly dependent, so Gibbs steps alone mix slowly.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.inference.em.steps import compute_memberships
from mixzoo.inference.weighted_data import WeightedData
from mixzoo.models.parameters.batch import ParameterBatch
from mixzoo.models.priors import Prior

MAX_PARAMETERS = 80  # with more, the approximation is seldom accurate enough
FINITE_DIFFERENCE_STEP = 1e-5
SCALE_INFLATION = 1.05  # of the proposal's standard deviations


@dataclass(frozen=True)
class MixtureTransform:
    """A mixture's parameters as one unconstrained vector: the log-odds of the weights, then each block's vector."""

    priors: tuple[Prior, ...]
    concentration: float | Array
    segment_lengths: tuple[int, ...]

    @classmethod
    def from_priors(
        cls, priors: tuple[Prior, ...], concentration: float | Array, param_batch: ParameterBatch
    ) -> MixtureTransform | None:
        """None if there is one cluster, a prior has no unconstrained form, or the vector exceeds `MAX_PARAMETERS`."""
        lengths = [param_batch.weights.shape[1] - 1]
        for prior, params in zip(priors, param_batch.block_params, strict=True):
            if (segment := prior.to_unconstrained(params)) is None:
                return None
            lengths.append(segment.shape[1])
        return cls(priors, concentration, tuple(lengths)) if lengths[0] and sum(lengths) <= MAX_PARAMETERS else None

    def to_unconstrained(self, param_batch: ParameterBatch) -> Array:
        pairs = zip(self.priors, param_batch.block_params, strict=True)
        segments = [np.asarray(prior.to_unconstrained(params)) for prior, params in pairs]
        return np.hstack([np.log(param_batch.weights[:, 1:] / param_batch.weights[:, :1]), *segments])

    def from_unconstrained(self, vectors: Array) -> tuple[ParameterBatch, Array]:
        """The parameters at `vectors` (run, parameter), and the vectors' log prior density up to a constant."""
        bounds = pairwise(accumulate(self.segment_lengths, initial=0))
        log_odds, *segments = (vectors[:, start:stop] for start, stop in bounds)
        log_weights = np.zeros((len(vectors), log_odds.shape[1] + 1))
        log_weights[:, 1:] = log_odds
        log_weights -= np.logaddexp.reduce(log_weights, axis=1, keepdims=True)
        pairs = zip(self.priors, segments, strict=True)
        results = [prior.from_unconstrained(segment, log_weights.shape[1]) for prior, segment in pairs]
        block_params, log_priors = zip(*results, strict=True)
        log_prior = (self.concentration * log_weights).sum(axis=1) + sum(log_priors)
        return ParameterBatch(np.exp(log_weights), block_params), log_prior


@dataclass(frozen=True, eq=False)
class NormalProposal:
    """For each chain, a normal distribution of the unconstrained vector."""

    transform: MixtureTransform
    means: Array  # (chain, parameter)
    precision_factors: Array  # (chain, parameter, parameter): L, where the precision matrix is L L'

    @classmethod
    def from_draws(
        cls, transform: MixtureTransform, weighted_data: WeightedData, tuning_draws: ParameterBatch
    ) -> NormalProposal | None:
        """Fit to `tuning_draws` (chain, draw, ...). None if the approximation fails."""
        n_chains, n_draws = tuning_draws.weights.shape[:2]
        param_batch = tuning_draws.merge_leading_axes()
        vectors = transform.to_unconstrained(param_batch).reshape(n_chains, n_draws, -1)
        modes = [_approximate_mode(transform, weighted_data, chain[n_draws // 2 :].mean(axis=0)) for chain in vectors]
        means, factors = zip(*modes, strict=True)
        return cls(transform, np.array(means), np.array(factors)) if np.isfinite(factors).all() else None

    def generate_batches(self, batch_size: int, rng: np.random.Generator) -> Iterator[tuple[ParameterBatch, Array]]:
        """Yield proposals whose run axis is (`batch_size`, chain) flattened, with their `compute_log_prior_ratio`."""
        covariance_factors = np.linalg.inv(self.precision_factors)
        while True:
            noise = rng.standard_normal((batch_size, *self.means.shape))
            vectors = self.means + np.einsum("pca,cab->pcb", noise, covariance_factors)
            param_batch, log_prior = self.transform.from_unconstrained(vectors.reshape(-1, vectors.shape[2]))
            yield param_batch, log_prior + np.square(noise).sum(axis=2).ravel() / 2

    def compute_log_prior_ratio(self, param_batch: ParameterBatch) -> Array:
        """The log of the prior density over the proposal density, up to a constant, at one state of each chain."""
        vectors = self.transform.to_unconstrained(param_batch)
        noise = np.einsum("ca,cab->cb", vectors - self.means, self.precision_factors)
        _, log_prior = self.transform.from_unconstrained(vectors)
        return np.asarray(log_prior + np.square(noise).sum(axis=1) / 2)


def _approximate_mode(transform: MixtureTransform, weighted_data: WeightedData, vector: Array) -> tuple[Array, Array]:
    """The mode near `vector` and the Cholesky factor of the precision there, which is NaN on failure.

    Runs three damped scoring steps, with the information estimated by the outer products of the rows' scores.
    """
    identity = np.eye(len(vector))
    for _ in range(3):
        perturbed_vectors = np.vstack([vector, vector + FINITE_DIFFERENCE_STEP * identity])
        param_batch, log_prior = transform.from_unconstrained(perturbed_vectors)
        logp = compute_memberships(weighted_data, param_batch)[1]
        row_scores = (logp[1:] - logp[0]) / FINITE_DIFFERENCE_STEP
        information = row_scores * weighted_data.counts @ row_scores.T + identity
        if not np.isfinite(information).all() or np.linalg.cond(information) > 1e12:
            return vector, identity * np.nan
        gradient = row_scores @ weighted_data.counts + (log_prior[1:] - log_prior[0]) / FINITE_DIFFERENCE_STEP
        step = np.linalg.solve(information, gradient)
        vector = vector + step * min(0.8, 3 / np.sqrt(step @ gradient + 1e-12))  # at most 3 standard deviations
    return vector, np.linalg.cholesky(information) / SCALE_INFLATION
