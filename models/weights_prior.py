"""The prior of the mixing weights: Dirichlet, times normal logit slopes if there are covariates or groups."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import gammaln, softmax

from mixzoo.core.arrays import Array, Params
from mixzoo.models.blocks import IndependentBlocks
from mixzoo.models.noise import compute_noise_weights
from mixzoo.models.parameters.batch import ParameterBatch
from mixzoo.models.parameters.labels import create_index
from mixzoo.models.priors import GibbsContext, Prior, Variable, compute_normal_log_density, sample_scaled_gammas
from mixzoo.models.solvers.logit_sampling import run_hamiltonian_step, sample_intercepts

NOISE_CONCENTRATION = 1.0
MIN_LOG_WEIGHT = -600.0  # relative to the largest weight; it keeps a weight from underflowing to 0


def sample_dirichlet(concentrations: Array, rng: np.random.Generator) -> Array:
    """One Dirichlet draw for each vector along the last axis of `concentrations`."""
    can_underflow = concentrations.min() < 1
    gammas = sample_scaled_gammas(concentrations, rng) if can_underflow else rng.standard_gamma(concentrations)
    return np.asarray(gammas / gammas.sum(axis=-1, keepdims=True))


@dataclass(frozen=True, eq=False)
class SlopePrior(Prior, tag="multinomial-logit.prior"):
    """Each cluster's slope on each standardized term is normal with mean 0 and standard deviation `slope_scale`.

    It is the last of a mixture's priors. `MixingWeightsPrior` samples the slopes, jointly with the weights.
    """

    model: Any  # a MultinomialLogitWeights
    slope_scale: Any  # (term,)

    def is_shared_hyperparameter(self, name: str) -> bool:
        return True

    def sample_params(self, shape: tuple[int, int], rng: np.random.Generator) -> Params:
        coefficients = rng.standard_normal((*shape, 1 + len(self.slope_scale))) * np.append(0, self.slope_scale)
        return {"coefficients": coefficients, "weights": np.full(shape, 1 / shape[1])}

    def compute_log_prior(self, params: Params) -> Array:
        slopes = params["coefficients"][..., 1:]
        return np.asarray(compute_normal_log_density(slopes, 0, self.slope_scale).sum(axis=(1, 2)))

    def project_to_support(self, params: Params) -> Params:
        """Centre the slopes, and clip those that separation has made arbitrarily large."""
        coefficients = params["coefficients"] - params["coefficients"].mean(axis=1, keepdims=True)
        limits = 3 * np.append(self.slope_scale.max(), self.slope_scale)
        return params | {"coefficients": np.clip(coefficients, -limits, limits)}

    def sample_conditional(self, context: GibbsContext, statistics: Array, sizes: Array, previous: Params) -> Params:
        return previous

    def get_variables(self, params: Params) -> dict[str, Variable]:
        variables = {"coefficient": Variable(("covariate",), self.model.compute_log_odds(params))}
        if "group" in self.get_coords():
            return {"group_weight": Variable(("group",), self.model.compute_group_weights(params))} | variables
        return variables

    def get_coords(self) -> dict[str, Any]:
        coords = {"covariate": create_index(["intercept", *self.model.encoder.terms])}
        return coords | {"group": create_index(self.model.groups)} if hasattr(self.model, "groups") else coords


@dataclass(frozen=True, eq=False)
class MixingWeightsPrior:
    """The baseline weights, then that of any noise, are Dirichlet(`concentration`, `NOISE_CONCENTRATION`).

    The baseline weights are the mixing weights at the mean covariates; without covariates, the mixing weights.
    """

    concentration: Any  # a float, or an array (cluster,)
    has_noise: bool = False
    slope_prior: SlopePrior | None = None

    @classmethod
    def from_priors(cls, concentration: Any, priors: Sequence[Prior], blocks: IndependentBlocks) -> MixingWeightsPrior:
        return cls(concentration, blocks.noise is not None, priors[-1] if isinstance(priors[-1], SlopePrior) else None)

    @property
    def is_exchangeable(self) -> bool:
        return bool(np.ptp(self.concentration) == 0)

    def get_concentrations(self, n_clusters: int) -> Array:
        """The Dirichlet parameters of the clusters, then that of any noise."""
        return np.append(np.broadcast_to(self.concentration, n_clusters), [NOISE_CONCENTRATION] * self.has_noise)

    def compute_baseline_weights(self, param_batch: ParameterBatch) -> Array:
        """The baseline weights (run, cluster), which sum to 1 minus the weight of any noise."""
        if self.slope_prior is None:
            return param_batch.weights
        logits = np.log(param_batch.weights + 1e-300) + param_batch.block_params[-1]["coefficients"][..., 0]
        return np.asarray(softmax(logits, axis=1) * param_batch.weights.sum(axis=1, keepdims=True))

    def compute_log_prior(self, param_batch: ParameterBatch) -> Array:
        """The Dirichlet log-density (run,). That of the slopes is `SlopePrior.compute_log_prior`."""
        weights = self.compute_baseline_weights(param_batch)
        concentrations = self.get_concentrations(weights.shape[1])
        if self.has_noise:
            weights = np.hstack([weights, compute_noise_weights(weights)])
        log_constant = gammaln(concentrations.sum()) - gammaln(concentrations).sum()
        return np.asarray(np.log(weights + 1e-300) @ (concentrations - 1) + log_constant)

    def sample_params(
        self, shape: tuple[int, int], priors: Sequence[Prior], rng: np.random.Generator
    ) -> ParameterBatch:
        """Simulate the weights of `shape` (run, cluster), and the parameters of each block from its prior."""
        weights = sample_dirichlet(np.tile(self.get_concentrations(shape[1]), (shape[0], 1)), rng)[:, : shape[1]]
        return self.create_batch(weights, [prior.sample_params(shape, rng) for prior in priors])

    def create_batch(self, weights: Array, block_params: Sequence[Params]) -> ParameterBatch:
        """The parameters, with `weights` copied to the weight model if there is one."""
        if self.slope_prior is not None:
            block_params = [*block_params[:-1], block_params[-1] | {"weights": weights}]
        return ParameterBatch(np.ascontiguousarray(weights), tuple(block_params))

    def sample_conditional(
        self, context: GibbsContext, statistics: Array, sizes: Array, block_params: Sequence[Params]
    ) -> ParameterBatch:
        """Sample the weights and slopes given the labels. `context` and `statistics` are those of the last block."""
        n_clusters = sizes.shape[1]
        if self.has_noise:
            sizes = np.hstack([sizes, np.maximum(context.counts.sum() - sizes.sum(axis=1, keepdims=True), 0)])
        concentrations = self.get_concentrations(n_clusters) if self.has_noise else self.concentration
        weights = sample_dirichlet(sizes + concentrations, context.rng)[:, :n_clusters]
        if self.slope_prior is None:
            return self.create_batch(weights, block_params)
        # The noise does not depend on the covariates, so the sum of `weights` is still a conditional draw.
        coefficients = self._sample_coefficients(context, statistics, block_params[-1], self.slope_prior.slope_scale)
        intercepts = np.maximum(coefficients[..., 0] - coefficients[..., 0].max(axis=1, keepdims=True), MIN_LOG_WEIGHT)
        weights = softmax(intercepts, axis=1) * weights.sum(axis=1, keepdims=True)
        coefficients[..., 0] = 0
        return self.create_batch(weights, [*block_params[:-1], {"coefficients": coefficients}])

    def _sample_coefficients(self, context: GibbsContext, statistics: Array, previous: Params, scale: Array) -> Array:
        """The logit coefficients, whose intercepts are the logarithms of the baseline weights up to a constant."""
        # The Dirichlet density equals the likelihood of `concentration` rows at the mean covariates.
        design = np.hstack([context.prepared_data.design, np.eye(1 + len(scale), 1)])
        counts = np.dstack([statistics, np.broadcast_to(self.concentration, statistics.shape[:2])])
        coefficients = previous["coefficients"].copy()
        coefficients[..., 0] += np.log(previous["weights"] + 1e-300)
        coefficients = run_hamiltonian_step(design, counts, coefficients, np.append(0, scale**-2.0), context.rng)
        coefficients[..., 0] = sample_intercepts(design, counts, coefficients, context.rng)
        return coefficients

    def average_weights(self, param_batch: ParameterBatch, design: Array, counts: Array) -> ParameterBatch:
        """The same mixtures with weights that are averages over the rows of `design` (row, 1 + term), as in a fit."""
        if self.slope_prior is None:
            return param_batch
        model, params = self.slope_prior.model, param_batch.block_params[-1] | {"weights": param_batch.weights}
        unique_design, inverse_indices = model.prepare_data(design)
        proportions = np.bincount(inverse_indices, counts) / counts.sum()
        batches = np.array_split(np.arange(len(param_batch)), 1 + len(param_batch) // 32)
        batch_params = ({name: values[runs] for name, values in params.items()} for runs in batches)
        factors = np.vstack([np.exp(model.compute_log_factors(unique_design, p)) @ proportions for p in batch_params])
        coefficients = params["coefficients"].copy()
        coefficients[..., 0] -= np.log(factors)
        block_params = [*param_batch.block_params[:-1], {"coefficients": coefficients}]
        return self.create_batch(param_batch.weights * factors, block_params)
