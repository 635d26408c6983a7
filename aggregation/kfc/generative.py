"""KFC's generative candidates: mixtures of the inputs and the response together.

The response takes part in EM, so the clusters are those that improve prediction.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mixzoo.aggregation.kfc.candidates import Candidate
from mixzoo.aggregation.kfc.cluster_weighted import (
    ClusterWeightedModel,
    ClusterWeightedParams,
    compute_response_densities,
)
from mixzoo.aggregation.kfc.dataset import Dataset
from mixzoo.aggregation.kfc.local_models import LocalLinearModels
from mixzoo.core.arrays import Array

REFIT_ITERATIONS = 6


@dataclass(frozen=True, eq=False)
class GenerativeCandidate(Candidate, tag="aggregation.generative-candidate"):
    """A fitted cluster-weighted model. Its `partition` is a `GatingModel`."""

    noise_variances: Any = None  # (cluster,), for regression

    def refit(self, dataset: Dataset) -> GenerativeCandidate:
        """Run EM on `dataset` from the current parameters."""
        model = ClusterWeightedModel(self.partition, self.models, dataset)
        params = ClusterWeightedParams(self.partition, self.models, self.noise_variances)
        return GenerativeCandidate(self.name, *model.refit(params, REFIT_ITERATIONS))

    def with_pooled_model(self, pooled_model: LocalLinearModels) -> GenerativeCandidate:
        """The coefficients are kept: they identify the clusters from which EM starts."""
        return replace(self, models=replace(self.models, pooled_coefficients=pooled_model.pooled_coefficients))

    def compute_losses(self, dataset: Dataset) -> Array:
        """The log loss of the response, which is less sensitive than squared error to rows between clusters."""
        memberships = self.partition.predict_memberships(dataset.features, dataset.inputs)
        outputs = self.models.predict_by_cluster(dataset.inputs)
        densities = compute_response_densities(outputs, self.noise_variances, dataset.y)
        return -np.log((memberships * densities).sum(axis=0) + 1e-5)
