"""A cluster-weighted model, in the form that the shared EM runs.

p(x, y) = sum_k w_k p(x | k) p(y | x, k), where a `GatingModel` gives w_k p(x | k) and `LocalLinearModels` give
p(y | x, k).
"""

from dataclasses import dataclass, replace
from functools import cache, partial
from typing import ClassVar, NamedTuple, cast

import numpy as np

from mixzoo.aggregation.kfc.dataset import Dataset
from mixzoo.aggregation.kfc.gating import GatingModel
from mixzoo.aggregation.kfc.local_models import LocalLinearModels
from mixzoo.core.arrays import Array, Params
from mixzoo.inference.em.em import EM
from mixzoo.inference.em.steps import compute_memberships
from mixzoo.inference.weighted_data import WeightedData
from mixzoo.models.blocks import IndependentBlocks
from mixzoo.models.component import ComponentModel, EStep, MStepOptions
from mixzoo.models.parameters.batch import ParameterBatch

TOLERANCE = 1e-4  # on the change of the log-likelihood, per unit of row weight
INITIAL_NEWTON_STEPS, NEWTON_STEPS = 8, 2  # of the local models, in the first M step and in later ones
NOISE_PSEUDO_COUNT = 4  # shrinks each cluster's noise variance towards the pooled one
GATING_PREFIX = "gating."

_UNUSED_RNG = np.random.default_rng(0)  # EM is deterministic, but shares its signature with SEM


class ClusterWeightedParams(NamedTuple):
    gating_model: GatingModel
    local_models: LocalLinearModels
    noise_variances: Array | None = None  # (cluster,), for regression


def compute_response_densities(outputs: Array, noise_variances: Array | None, y: Array) -> Array:
    """p(y | x, k) up to a constant, shaped (cluster, row), from the `outputs` of `predict_by_cluster`."""
    if noise_variances is None:
        return np.asarray(outputs[:, y, np.arange(len(y))])
    variances = noise_variances[:, np.newaxis]
    return np.exp(-np.square(outputs - y) / (2 * variances)) / np.sqrt(variances) + 1e-30


@dataclass(frozen=True)
class _UnacceleratedEM(EM):
    """The M step is penalized, so the likelihood need not increase and cannot safeguard an extrapolation."""

    is_accelerated: ClassVar[bool] = False


class _RegularizedData(WeightedData):
    """No cluster is too small for the M step, since every parameter has a prior."""

    @property
    def min_cluster_size(self) -> float:
        return -np.inf


class _ClusterWeightedEStep(EStep):
    """The statistics are the weighted memberships themselves: a logistic regression has no smaller summary."""

    def __init__(self, input_step: EStep, log_factors: Array) -> None:
        self.input_step, self.log_factors = input_step, log_factors
        self.weights = np.zeros(log_factors.shape)

    def compute_log_density(self, span: slice) -> Array:
        log_density = self.input_step.compute_log_density(span)
        log_density += self.log_factors[..., span]
        return log_density

    def accumulate_statistics(self, span: slice, memberships: Array) -> None:
        self.weights[..., span] += memberships

    def get_statistics(self) -> Array:
        return self.weights


class ClusterWeightedModel:
    """The methods of a `ComponentModel` that EM calls, for one run at a time on one `dataset`.

    `gating_model` gives the family of the inputs, and `local_models` the centre of the ridge penalty.
    """

    def __init__(self, gating_model: GatingModel, local_models: LocalLinearModels, dataset: Dataset) -> None:
        self.gating_model, self.local_models, self.dataset = gating_model, local_models, dataset
        self.input_data = gating_model.encode_inputs(dataset.inputs, dataset.weights)
        self._get_default_input_params = cache(partial(self.input_data.blocks.get_default_params, 1))

    def compute_memberships(self, params: ClusterWeightedParams) -> Array:
        """P(k | x, y), shaped (cluster, row)."""
        input_memberships = compute_memberships(self.input_data, params.gating_model.param_batch)[0][0]
        outputs = params.local_models.predict_by_cluster(self.dataset.inputs)
        joint = input_memberships * compute_response_densities(outputs, params.noise_variances, self.dataset.y)
        return np.asarray(joint / joint.sum(axis=0))

    def fit(
        self, memberships: Array, warm_start: LocalLinearModels, max_iter: int
    ) -> tuple[ClusterWeightedParams, float]:
        """Run EM from `memberships` (cluster, row). Return the parameters and their log-likelihood."""
        weights = (memberships * self.dataset.weights)[np.newaxis]
        sizes = weights.sum(axis=2)
        params = self._estimate_params(weights, sizes, warm_start, INITIAL_NEWTON_STEPS)
        blocks = IndependentBlocks((cast(ComponentModel, self),))
        data = _RegularizedData(blocks, self.input_data.rows, self.dataset.weights, len(memberships))
        algorithm = _UnacceleratedEM(max_iter=max_iter, tol=TOLERANCE * data.total_weight)
        initial_batch = ParameterBatch(sizes / sizes.sum(), (params,))
        runs = algorithm.run(data, initial_batch, np.array(["given"]), None, _UNUSED_RNG)
        params = runs.param_batch.block_params[0]
        input_params = ParameterBatch(params["weights"], (self._get_input_params(params),))
        gating_model = replace(self.gating_model, param_batch=input_params)
        noise_variances = None if self.dataset.n_classes else params["noise_variances"][0]
        fitted = ClusterWeightedParams(gating_model, self._get_local_models(params), noise_variances)
        return fitted, float(runs.loglik[0])

    def refit(self, params: ClusterWeightedParams, max_iter: int) -> ClusterWeightedParams:
        """Run EM from `params`."""
        return self.fit(self.compute_memberships(params), params.local_models, max_iter)[0]

    def prepare_data(self, rows: Array) -> object:
        return self.input_data.prepared_data[0]

    def create_e_step(self, prepared_data: object, params: Params) -> EStep:
        input_step = self.gating_model.model.create_e_step(prepared_data, self._get_input_params(params))
        return _ClusterWeightedEStep(input_step, params["log_factors"])

    def run_m_step(
        self, prepared_data: object, statistics: Array, sizes: Array, previous: Params, options: MStepOptions
    ) -> Params:
        return self._estimate_params(statistics, sizes, self._get_local_models(previous), NEWTON_STEPS)

    def is_degenerate(self, params: Params) -> bool:
        return False

    def count_params(self, params: Params) -> int:
        """Candidates are compared by cross-validation, so EM's objective needs no BIC penalty."""
        return 0

    def _estimate_params(self, weights: Array, sizes: Array, warm_start: LocalLinearModels, max_steps: int) -> Params:
        """The M step for weighted memberships `weights` (1, cluster, row), which sum to `sizes` (1, cluster)."""
        dataset, noise_variances = self.dataset, None
        default_params = self._get_default_input_params(sizes.shape[1])
        input_params = self.gating_model.estimate_params(self.input_data, weights, default_params)
        local_models = warm_start.refit_weighted(dataset, weights[0], max_steps)
        outputs = local_models.predict_by_cluster(dataset.inputs)
        params = {GATING_PREFIX + name: values for name, values in input_params.block_params[0].items()}
        if not dataset.n_classes:
            squared_errors = np.vecdot(weights[0], np.square(outputs - dataset.y))
            prior_error = NOISE_PSEUDO_COUNT * (squared_errors.sum() / self.input_data.total_weight)
            noise_variances = (squared_errors + prior_error) / (sizes[0] + NOISE_PSEUDO_COUNT) + 1e-8
            params["noise_variances"] = noise_variances[np.newaxis]
        # EM applies the unpenalized mixing weights; this ratio replaces them with those of the gating model.
        log_ratios = np.log(input_params.weights) - np.log(np.maximum(sizes / sizes.sum(), 1e-300))
        log_densities = np.log(compute_response_densities(outputs, noise_variances, dataset.y))
        return params | {
            "weights": input_params.weights,
            "coefficients": local_models.coefficients[np.newaxis],
            "penalties": local_models.penalties[np.newaxis],
            "log_factors": log_densities + log_ratios[..., np.newaxis],  # all of the joint density but p(x | k)
        }

    def _get_input_params(self, params: Params) -> Params:
        return {name.removeprefix(GATING_PREFIX): params[name] for name in params if name.startswith(GATING_PREFIX)}

    def _get_local_models(self, params: Params) -> LocalLinearModels:
        coefficients, penalties = params["coefficients"][0], params["penalties"][0]
        return replace(self.local_models, coefficients=coefficients, penalties=penalties)
