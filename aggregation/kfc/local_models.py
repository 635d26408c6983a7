"""A regression or classification model for each cluster."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mixzoo.aggregation.kfc.dataset import Dataset
from mixzoo.aggregation.weighted_fit import fit_estimator
from mixzoo.core.arrays import Array
from mixzoo.core.serialization import Saveable
from mixzoo.models.solvers.glm import fit_glm
from mixzoo.models.solvers.responses import BERNOULLI, GAUSSIAN

MAX_NEWTON_STEPS = 25
MIN_ESTIMATOR_ROWS = 10


@dataclass(frozen=True, eq=False)
class LocalLinearModels(Saveable, tag="aggregation.local-linear-models"):
    """Linear or one-versus-rest logistic regressions, shrunk towards the pooled model of all rows.

    Attributes
    ----------
    coefficients : (cluster, target, 1 + input)
    penalties : (cluster, target)
    pooled_coefficients : (target, 1 + input)
    is_regularized
        Whether the ridge `penalties` are estimated. If not, they are negligible and the fit is maximum likelihood.
    """

    coefficients: Array
    penalties: Array
    pooled_coefficients: Array
    n_classes: int
    is_regularized: bool

    @classmethod
    def fit_pooled(cls, dataset: Dataset, is_regularized: bool = True) -> LocalLinearModels:
        """The model of a single cluster that contains every row."""
        zeros = np.zeros((1, len(dataset.encode_targets()), 1 + dataset.inputs.shape[1]))
        penalties = np.full(zeros.shape[:2], 1.0 if is_regularized else 1e-9)
        initial = cls(zeros, penalties, zeros[0], dataset.n_classes, is_regularized)
        fitted = initial.refit(dataset, np.ones((1, len(dataset.y))))
        return replace(fitted, pooled_coefficients=fitted.coefficients[0] * is_regularized)

    def refit(self, dataset: Dataset, memberships: Array) -> LocalLinearModels:
        """The models under `memberships` (cluster, row), warm-started from these."""
        return self.refit_weighted(dataset, memberships * dataset.weights, MAX_NEWTON_STEPS)

    def refit_weighted(self, dataset: Dataset, weights: Array, max_steps: int) -> LocalLinearModels:
        """Like `refit`, for `weights` (cluster, row) that already include `dataset.weights`."""
        copies = len(weights) // len(self.coefficients)  # a pooled model is the warm start of every cluster
        coefficients, penalties = self.coefficients.repeat(copies, axis=0), self.penalties.repeat(copies, axis=0)
        fit_glm(
            np.ascontiguousarray(dataset.inputs),
            dataset.encode_targets(),
            np.ascontiguousarray(weights),
            coefficients,
            penalties,
            self.pooled_coefficients,
            response=BERNOULLI if self.n_classes else GAUSSIAN,
            estimates_penalty=self.is_regularized,
            max_steps=max_steps,
        )
        return LocalLinearModels(coefficients, penalties, self.pooled_coefficients, self.n_classes, self.is_regularized)

    def predict_by_cluster(self, inputs: Array) -> Array:
        """Means (cluster, row), or probabilities (cluster, class, row)."""
        coefficients = self.coefficients.reshape(-1, self.coefficients.shape[2])  # one product is faster than a batch
        predictors = (coefficients[:, 1:] @ inputs.T).reshape(*self.coefficients.shape[:2], len(inputs))
        predictors += self.coefficients[..., :1]
        if not self.n_classes:
            return predictors[:, 0]
        log_odds = np.concatenate([-predictors, predictors], axis=1) if self.n_classes == 2 else predictors
        with np.errstate(over="ignore"):  # NumPy vectorizes `exp`, whereas SciPy does not vectorize `expit`
            probabilities = 1 / (1 + np.exp(-log_odds)) + 1e-12
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        return np.asarray(probabilities)

    def predict(self, inputs: Array, memberships: Array) -> Array:
        """Means (row,) or probabilities (row, class), averaged over `memberships` (cluster, row)."""
        return np.asarray(np.einsum("k...i,ki->i...", self.predict_by_cluster(inputs), memberships))


@dataclass(frozen=True, eq=False)
class LocalEstimators:
    """A clone of the scikit-learn estimator `template` for each cluster.

    A cluster with too few rows or a constant response has None in `estimators`, and uses `linear_models`.
    """

    template: Any
    linear_models: LocalLinearModels
    estimators: tuple[Any, ...] = ()

    def refit(self, dataset: Dataset, memberships: Array) -> LocalEstimators:
        from sklearn.base import clone

        estimators = []
        for is_member in memberships > 0:
            cluster = dataset.take(is_member)
            if len(cluster.y) >= MIN_ESTIMATOR_ROWS and np.ptp(cluster.y) > 0:
                estimators.append(fit_estimator(clone(self.template), cluster.inputs, cluster.y, cluster.weights))
            else:
                estimators.append(None)
        return LocalEstimators(self.template, self.linear_models.refit(dataset, memberships), tuple(estimators))

    def predict(self, inputs: Array, memberships: Array) -> Array:
        predictions, n_classes = self.linear_models.predict(inputs, memberships), self.linear_models.n_classes
        for estimator, is_member in zip(self.estimators, memberships > 0, strict=True):
            if estimator is None or not is_member.any():
                continue
            rows = inputs[is_member]
            if not n_classes:
                predictions[is_member] = estimator.predict(rows)
            elif hasattr(estimator, "predict_proba"):
                predictions[is_member] = estimator.predict_proba(rows) @ np.eye(n_classes)[estimator.classes_]
            else:
                predictions[is_member] = np.eye(n_classes)[estimator.predict(rows)]
        return predictions
