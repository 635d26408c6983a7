"""Fitting a consensus rule, and predicting with it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from mixzoo.aggregation.consensus.bandwidth import MAX_TUNING_ROWS, fit_kernel_aggregator
from mixzoo.aggregation.consensus.kernel_aggregator import KernelAggregator
from mixzoo.aggregation.consensus.rule import Rule
from mixzoo.aggregation.consensus.stacking import MAX_VALIDATION_ROWS, StackingAggregator, fit_stacking_aggregator
from mixzoo.aggregation.predictive import Predictive
from mixzoo.core.arrays import Array
from mixzoo.core.errors import DataError, MixzooError
from mixzoo.core.messages import Advice, Argument
from mixzoo.core.serialization import Saveable
from mixzoo.models.predictive_mixture import PredictiveMixture


def compute_error(predictions: Array, y: Array, weights: Array) -> float:
    """The RMSE of means (row,), or the error rate of class probabilities (row, class)."""
    if predictions.ndim == 2:
        return float(np.average(predictions.argmax(axis=1) != y, weights=weights))
    return float(np.sqrt(np.average((predictions - y) ** 2, weights=weights)))


def validate_row_count(row_count: int, min_rows: int, method_name: str) -> None:
    if row_count < min_rows:
        detail = Advice(f" (n_samples = {row_count})", "")  # scikit-learn's estimator checks match this text
        raise DataError(t"{method_name} needs at least {min_rows} rows, not {row_count}{detail}.")


@dataclass(frozen=True, eq=False)
class Consensus(Saveable, tag="aggregation.consensus"):
    """A fitted rule.

    Attributes
    ----------
    bandwidth
        The bandwidth of the predictions, in their units; None for "auto" and for the exact vote.
    error
        The leave-one-out RMSE or error rate.
    """

    rule: Rule
    aggregator: StackingAggregator | KernelAggregator
    bandwidth: float | None
    error: float

    @classmethod
    def fit(
        cls, predictions: Array, y: Array, inputs: Array | None, weights: Array, rule: Rule, rng: np.random.Generator
    ) -> Consensus:
        """Fit `rule` to out-of-sample `predictions` of the training rows, whose `weights` are positive frequencies.

        `predictions` are (row, candidate) for a numeric `y`, or probabilities (row, candidate, class) for class
        indices. `inputs` (row, column) may be None, except under "mixcobra".
        """
        predictions, weights = _validate_predictions(predictions), np.asarray(weights, float)
        y = np.asarray(y, np.intp if predictions.ndim == 3 else float)
        validate_row_count(len(y), 2, "A consensus")
        _validate_rule(rule, predictions, inputs)
        order = rng.permutation(len(y))
        aggregator: StackingAggregator | KernelAggregator
        if rule.rule == "auto":
            rows, bandwidth = np.sort(order[:MAX_VALIDATION_ROWS]), None
            aggregator, loo_predictions = fit_stacking_aggregator(predictions, y, inputs, weights, rows, rng)
        else:
            rows = order[:MAX_TUNING_ROWS]
            aggregator, bandwidth, loo_predictions = fit_kernel_aggregator(predictions, y, inputs, weights, rule, rows)
        return cls(rule, aggregator, bandwidth, compute_error(loo_predictions, y[rows], weights[rows]))

    @property
    def stacking_weights(self) -> Array | None:
        """The weight of each candidate under "auto"; otherwise None."""
        return self.aggregator.weights.copy() if isinstance(self.aggregator, StackingAggregator) else None

    def predict(self, predictions: Array, inputs: Array | None) -> Array:
        """Means (row,), or class probabilities (row, class)."""
        return self.aggregator.predict(_validate_predictions(predictions), inputs)

    def predict_distribution(
        self, predictions: Array, inputs: Array | None, index: pd.Index, classes: Array | None = None
    ) -> Predictive:
        """The predictive distribution of each row. `classes` are the labels of the class indices."""
        expected = self.predict(predictions, inputs)
        if expected.ndim == 2:
            return Predictive(expected, index, None, np.arange(expected.shape[1]) if classes is None else classes)
        # Atoms are computed lazily, by which time the caller may have modified its arrays.
        predictions, inputs = np.array(predictions, float), None if inputs is None else inputs.copy()

        def compute_atoms(span: slice) -> PredictiveMixture:
            return self.aggregator.compute_atoms(predictions[span], None if inputs is None else inputs[span])

        return Predictive(expected, index, compute_atoms)


def _validate_predictions(predictions: Array) -> Array:
    predictions = np.asarray(predictions, float)
    if len(invalid_indices := np.argwhere(~np.isfinite(predictions))):
        (row, candidate), value = invalid_indices[0, :2].tolist(), float(predictions[tuple(invalid_indices[0])])
        message = f"Candidate {candidate}, row {row}: the prediction is {value}, not a finite number."
        raise DataError(message, column=candidate, row=row, value=value)
    return predictions


def _validate_rule(rule: Rule, predictions: Array, inputs: Array | None) -> None:
    candidate_count, agree, kernel_rule = predictions.shape[1], Argument("agree"), Argument("rule", "kernel")
    if (rule.agree or 0) > candidate_count:
        message = t"{agree} is {rule.agree}, but there are only {candidate_count} candidates."
        raise MixzooError(message, value=rule.agree)
    if rule.rule == "mixcobra" and inputs is None:
        message = t"{Argument('rule', 'mixcobra')} needs numeric inputs, and there are none; use {kernel_rule}."
        raise MixzooError(message, value=rule.rule)
    if rule.rule == "cobra" and rule.bandwidth and predictions.ndim == 3:
        message = t"The exact vote has no {Argument('bandwidth')}; relax it with {agree}, or use {kernel_rule}."
        raise MixzooError(message, value=rule.bandwidth)
