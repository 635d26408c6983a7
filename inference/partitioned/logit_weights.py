"""The model of the mixing weights for EM on partitions, whose statistics cannot have an entry for each row."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from mixzoo.core.arrays import Array, Params
from mixzoo.models.component import EStep, MStepOptions
from mixzoo.models.mixing_weights import MultinomialLogitWeights

MAX_LOGIT_CHANGE = 1.5  # below 1.79, where e^t - 1 - t = t², a Newton step of a logit cannot lower its likelihood
RIDGE = 1e-12  # relative to the number of rows


def _add_log_weights(params: Params) -> Array:
    """The coefficients (run, cluster, 1 + term) of the logits."""
    coefficients = params["coefficients"].copy()
    coefficients[..., 0] += np.log(params["weights"])
    return coefficients


class NewtonEStep(EStep):
    """The statistics are the normal equations of a Newton step: each cluster's rows of the matrix, then its targets."""

    def __init__(self, model: MultinomialLogitWeights, design: Array, params: Params) -> None:
        self.model, self.design, self.params = model, design, params
        shape = params["coefficients"].shape
        self.information, self.gradient = np.zeros((*shape, *shape[1:])), np.zeros(shape)

    def compute_log_density(self, span: slice) -> Array:
        return self.model.compute_log_factors(self.design[span].T, self.params)

    def accumulate_statistics(self, span: slice, memberships: Array) -> None:
        design, weights = self.design[span], self.params["weights"][..., np.newaxis]
        priors = np.exp(self.compute_log_density(span)) * weights / weights.sum(axis=1, keepdims=True)
        expected = priors * memberships.sum(axis=1, keepdims=True)
        self.gradient += (memberships - expected) @ design
        for run, cluster in np.ndindex(priors.shape[:2]):
            curvatures = expected[run, cluster] * ((np.c_[: priors.shape[1]] == cluster) - priors[run])
            self.information[run, cluster] += ((curvatures[:, np.newaxis] * design.T) @ design).swapaxes(0, 1)

    def get_statistics(self) -> Array:
        targets = self.gradient + np.einsum("rkilj,rlj->rki", self.information, _add_log_weights(self.params))
        return np.concatenate([self.information.reshape(*targets.shape[:2], -1), targets], axis=2)


@dataclass(frozen=True, eq=False)
class NewtonLogitWeights(MultinomialLogitWeights):
    """The same parameters and density as its base class. An M step is one damped Newton step."""

    @classmethod
    def from_model(cls, model: MultinomialLogitWeights) -> NewtonLogitWeights:
        return cls(*(getattr(model, field.name) for field in fields(cls)))

    def prepare_data(self, rows: Array) -> Any:
        return rows

    def estimate_iteration_cost(self, prepared_data: Any) -> float:
        return float(prepared_data.size)

    def create_e_step(self, prepared_data: Any, params: Params) -> Any:
        return NewtonEStep(self, prepared_data, params)

    def run_m_step(
        self, prepared_data: Any, statistics: Array, sizes: Array, previous: Params, options: MStepOptions
    ) -> Params:
        coefficients, weights = _add_log_weights(previous), sizes / sizes.sum(axis=1, keepdims=True)
        run_count, _, term_count = coefficients.shape
        flattened = coefficients.reshape(run_count, -1)
        information = statistics[..., :-term_count].reshape(*flattened.shape, -1)
        gradient = statistics[..., -term_count:].reshape(flattened.shape) - np.matvec(information, flattened)
        information = information + RIDGE * sizes.sum() * np.eye(flattened.shape[1])
        step, free = np.zeros(coefficients.shape), slice(term_count, None)  # the first cluster is the reference
        solution = np.linalg.solve(information[:, free, free], gradient[:, free, np.newaxis])
        step[:, 1:] = solution.reshape(step[:, 1:].shape)
        max_change = np.ptp(step @ prepared_data.T, axis=1).max(axis=1)
        coefficients += step / np.maximum(max_change / MAX_LOGIT_CHANGE, 1)[:, np.newaxis, np.newaxis]
        coefficients[..., 0] -= np.log(weights)
        return {"coefficients": coefficients, "weights": weights}
