"""The KFC procedure: fit the candidates, predict out of sample, and fit their consensus."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from mixzoo.aggregation.consensus.consensus import Consensus
from mixzoo.aggregation.kfc.candidates import Candidate, create_folds
from mixzoo.aggregation.kfc.dataset import Dataset
from mixzoo.aggregation.kfc.features import FeatureEncoder, Scaling
from mixzoo.aggregation.kfc.generative import GenerativeCandidate
from mixzoo.aggregation.kfc.local_models import LocalLinearModels
from mixzoo.aggregation.kfc.selection import KFCOptions, fit_bregman_candidates, fit_generative_candidates
from mixzoo.core.arrays import Array
from mixzoo.core.serialization import Saveable
from mixzoo.inference.bayes.loo import compute_sum_standard_error
from mixzoo.inference.parallel import numeric_context, run_tasks


@dataclass(frozen=True, eq=False)
class KFCModel(Saveable, tag="kfc.model"):
    """A fitted procedure. The candidates predict the standardized response; the consensus works in its original units.

    Attributes
    ----------
    errors : (candidate,)
        The out-of-sample RMSE or error rate.
    pooling_weights : (candidate, pool)
        The consensus aggregates these weighted averages of the candidates.
    """

    encoder: FeatureEncoder
    input_scaling: Scaling
    response_scaling: Scaling
    candidates: tuple[Candidate, ...]
    errors: Array
    pooling_weights: Array
    consensus: Any

    @classmethod
    def fit(
        cls,
        options: KFCOptions,
        frame: pd.DataFrame,
        y: Array,
        weights: Array,
        n_classes: int,
        fold_indices: Array,
        seed: int,
    ) -> KFCModel:
        """Under the published procedure, fold 0 fits the candidates and the other rows fit the consensus."""
        encoder = FeatureEncoder.fit(frame, weights)
        features, rng = encoder.transform(frame), np.random.default_rng(seed)
        input_scaling = Scaling.fit_standard(features, weights)
        response_scaling = Scaling(np.zeros(1), np.ones(1)) if n_classes else Scaling.fit_standard(np.c_[y], weights)
        response = y if n_classes else response_scaling.transform(y)
        dataset = Dataset(features, input_scaling.transform(features), response, weights, n_classes)
        consensus_rows = fold_indices != 0 if options.is_published and len(y) > 1 else slice(None)
        consensus_set, generative_weights = dataset.take(consensus_rows), None
        with numeric_context():
            if options.is_published:
                training_rows = np.flatnonzero(fold_indices == 0)
                candidates = _fit_candidates(options, dataset.take(training_rows), training_rows, rng)
                outputs = [candidate.predict(consensus_set.features, consensus_set.inputs) for candidate in candidates]
            else:
                candidates = _fit_candidates(options, dataset, fold_indices, rng)
                folds = create_folds(dataset, fold_indices, is_regularized=True)
                tasks = [partial(candidate.cross_validate, folds=folds) for candidate in candidates]
                results = run_tasks(tasks, dataset, options.n_jobs)
                outputs = [predictions for predictions, _ in results]
                if options.has_generative_candidates:
                    losses = [loss for _, loss in results]
                    generative_weights = _compute_generative_weights(candidates, losses, weights.sum())
            errors = _compute_errors(outputs, consensus_set) * response_scaling.scale
            predictions = response_scaling.inverse_transform(np.stack(outputs, axis=1))
            fit_consensus = partial(
                Consensus.fit,
                y=y[consensus_rows],
                inputs=consensus_set.inputs,
                weights=consensus_set.weights,
                rule=options.rule,
                rng=rng,
            )
            pooling_weights, consensus = np.eye(len(candidates)), fit_consensus(predictions)
            if (
                generative_weights is not None
                and consensus.stacking_weights is not None
                and not _is_significantly_better(consensus.stacking_weights, generative_weights, outputs, consensus_set)
            ):
                pooling_weights = np.c_[generative_weights]
                consensus = fit_consensus(_pool_predictions(predictions, pooling_weights))
        return cls(encoder, input_scaling, response_scaling, tuple(candidates), errors, pooling_weights, consensus)

    def encode_inputs(self, frame: pd.DataFrame) -> tuple[Array, Array]:
        """The features (row, feature), in the units of the data and standardized."""
        features = self.encoder.transform(frame)
        return features, self.input_scaling.transform(features)

    def predict_pools(self, frame: pd.DataFrame, pooling_weights: Array) -> tuple[Array, Array]:
        """The pooled predictions (row, pool, ...) and the standardized inputs, as the consensus takes them."""
        features, inputs = self.encode_inputs(frame)
        used_indices = np.flatnonzero(pooling_weights.any(axis=1))
        with numeric_context():
            outputs = np.stack([self.candidates[j].predict(features, inputs) for j in used_indices], axis=1)
        predictions = self.response_scaling.inverse_transform(outputs)
        return _pool_predictions(predictions, pooling_weights[used_indices]), inputs

    def compute_coefficients(self, candidate: Candidate) -> Array:
        """The coefficients (cluster, target, 1 + feature) of the local models, in the units of the data."""
        coefficients = candidate.linear_models.coefficients * self.response_scaling.scale
        slopes = coefficients[..., 1:] / self.input_scaling.scale
        intercepts = coefficients[..., 0] + self.response_scaling.location - slopes @ self.input_scaling.location
        return np.dstack([intercepts, slopes])


def _fit_candidates(
    options: KFCOptions, dataset: Dataset, fold_indices: Array, rng: np.random.Generator
) -> list[Candidate]:
    pooled_model = LocalLinearModels.fit_pooled(dataset, is_regularized=not options.is_published)
    tasks = [
        partial(fit_bregman_candidates, options, divergence, pooled_model, fold_indices, int(rng.integers(2**31)))
        for divergence in options.divergences
    ]
    if not options.is_published:
        single_cluster = replace(options, cluster_counts=(1,))
        tasks.append(partial(fit_bregman_candidates, single_cluster, "euclidean", pooled_model, fold_indices, 0))
        seed = int(rng.integers(2**31))
        if options.has_generative_candidates:
            tasks.append(partial(fit_generative_candidates, options, pooled_model, fold_indices, seed))
    return [candidate for group in run_tasks(tasks, dataset, options.n_jobs) for candidate in group]


def _compute_errors(outputs: Sequence[Array], dataset: Dataset) -> Array:
    """The error rate or the standardized RMSE of each candidate's predictions."""
    if dataset.n_classes:
        losses = [probabilities.argmax(axis=1) != dataset.y for probabilities in outputs]
        return np.asarray(np.average(losses, axis=1, weights=dataset.weights))
    losses = [dataset.compute_squared_errors(means) for means in outputs]
    return np.sqrt(np.average(losses, axis=1, weights=dataset.weights))


def _compute_generative_weights(candidates: Sequence[Candidate], losses: Sequence[float], total_weight: float) -> Array:
    """A softmax of the generative candidates' log scores, tempered so that a difference within noise has no effect."""
    scores = [
        -loss if isinstance(candidate, GenerativeCandidate) else -np.inf
        for candidate, loss in zip(candidates, losses, strict=True)
    ]
    return np.asarray(softmax(4 * np.array(scores) / np.sqrt(total_weight)))


def _is_significantly_better(weights: Array, baseline: Array, outputs: Sequence[Array], dataset: Dataset) -> bool:
    """Whether averaging `outputs` by `weights` has a lower squared error than by `baseline`, by two standard errors.

    A few rows between clusters can dominate the squared error, so a smaller difference may be noise.
    """
    baseline_errors = dataset.compute_squared_errors(np.tensordot(baseline, outputs, 1))
    gains = baseline_errors - dataset.compute_squared_errors(np.tensordot(weights, outputs, 1))
    return bool(dataset.weights @ gains > 2 * compute_sum_standard_error(gains, dataset.weights))


def _pool_predictions(predictions: Array, pooling_weights: Array) -> Array:
    return np.asarray(np.einsum("ic...,ce->ie...", predictions, pooling_weights))
