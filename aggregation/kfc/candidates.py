"""KFC's candidates: a partition of the input space, with a local model for each cluster."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from mixzoo.aggregation.kfc.dataset import Dataset
from mixzoo.aggregation.kfc.features import Scaling
from mixzoo.aggregation.kfc.local_models import LocalLinearModels
from mixzoo.core.arrays import Array
from mixzoo.core.serialization import Saveable
from mixzoo.inference.kmeans.lloyd import resolve_divergence, run_kmeans

MAX_KMEANS_ROWS = 20_000


class Fold(NamedTuple):
    """A cross-validation split, and the pooled model of its training rows.

    Local models are shrunk towards the pooled model, so one fitted on all rows would leak the test responses.
    """

    train_mask: Array
    test_mask: Array
    pooled_model: LocalLinearModels


def create_folds(dataset: Dataset, fold_indices: Array, is_regularized: bool) -> list[Fold]:
    """A `Fold` for each distinct value of `fold_indices` (row,). A single fold trains on its test rows."""
    test_masks = [fold_indices == index for index in np.unique(fold_indices)]
    splits = [(mask if mask.all() else ~mask, mask) for mask in test_masks]
    return [
        Fold(train_mask, test_mask, LocalLinearModels.fit_pooled(dataset.take(train_mask), is_regularized))
        for train_mask, test_mask in splits
    ]


@dataclass(frozen=True, eq=False)
class BregmanPartition(Saveable, tag="aggregation.bregman-partition"):
    """The Voronoi partition of Bregman k-means.

    The nearest centre maximizes the generator's tangent plane at that centre, `slopes` @ x + `intercepts`.
    """

    scaling: Scaling
    slopes: Array
    intercepts: Array
    statistic: Any = None  # maps scaled features to x, if the divergence has a sufficient statistic

    @classmethod
    def fit(
        cls, dataset: Dataset, divergence: Any, n_clusters: int, rescale: bool, rng: np.random.Generator
    ) -> BregmanPartition:
        divergence = resolve_divergence(divergence)
        scaling = Scaling.fit_to_domain(divergence, dataset.features, dataset.weights, rescale)
        subsample = dataset.take(slice(None, None, 1 + len(dataset.y) // MAX_KMEANS_ROWS))
        points, n_clusters = scaling.transform(subsample.features), min(n_clusters, len(subsample.y))
        result = run_kmeans(
            points, n_clusters, divergence, weights=subsample.weights, n_init=3, tol=1e-4, random_state=rng
        )
        slopes, intercepts = result.divergence.tangents(result.centers[result.sizes > 0] - result.origin)
        return cls(scaling, slopes, intercepts - slopes @ result.origin, result.divergence.statistic)

    def predict_memberships(self, features: Array, inputs: Array) -> Array:
        """Indicators (cluster, row) of the nearest centre."""
        points = self.scaling.transform(features)
        statistics = self.statistic(points) if self.statistic else points
        tangent_values = self.slopes @ statistics.T + self.intercepts[:, np.newaxis]
        return np.asarray(np.arange(len(tangent_values))[:, np.newaxis] == tangent_values.argmax(axis=0), float)


@dataclass(frozen=True, eq=False)
class Candidate(Saveable, tag="aggregation.candidate"):
    """Predicts the average of the local `models`, weighted by the memberships that `partition` gives the inputs."""

    name: str
    partition: Any  # BregmanPartition or GatingModel
    models: Any  # LocalLinearModels or LocalEstimators

    @property
    def linear_models(self) -> LocalLinearModels:
        return self.models if isinstance(self.models, LocalLinearModels) else self.models.linear_models

    def predict(self, features: Array, inputs: Array) -> Array:
        return np.asarray(self.models.predict(inputs, self.partition.predict_memberships(features, inputs)))

    def refit(self, dataset: Dataset) -> Candidate:
        """The candidate trained on `dataset`. The partition does not depend on the response, so it is kept."""
        memberships = self.partition.predict_memberships(dataset.features, dataset.inputs)
        return replace(self, models=self.models.refit(dataset, memberships))

    def compute_losses(self, dataset: Dataset) -> Array:
        """The losses (row,) that compare candidates of one class."""
        return dataset.compute_squared_errors(self.predict(dataset.features, dataset.inputs))

    def with_pooled_model(self, pooled_model: LocalLinearModels) -> Candidate:
        """The candidate whose local models start from `pooled_model` and are shrunk towards it."""
        if isinstance(self.models, LocalLinearModels):
            return replace(self, models=pooled_model)
        return replace(self, models=replace(self.models, linear_models=pooled_model))

    def cross_validate(self, dataset: Dataset, folds: Sequence[Fold]) -> tuple[Array, float]:
        """The out-of-fold predictions of all rows, and their total weighted loss."""
        row_count, loss = len(dataset.y), 0.0
        predictions = np.empty((row_count, dataset.n_classes) if dataset.n_classes else row_count)
        for train_mask, test_mask, pooled_model in folds:
            fitted = self.with_pooled_model(pooled_model).refit(dataset.take(train_mask))
            test_set = dataset.take(test_mask)
            predictions[test_mask] = fitted.predict(test_set.features, test_set.inputs)
            loss += fitted.compute_losses(test_set) @ test_set.weights
        return predictions, loss
