"""The default rule: convex stacking, with a bias correction and a local scale estimated from the residuals."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import brentq, nnls
from scipy.special import softmax

from mixzoo.aggregation.consensus.neighbors import (
    NEIGHBOR_COUNTS,
    LocalMean,
    Projection,
    compute_local_means,
    create_projections,
)
from mixzoo.aggregation.consensus.trend import Trend, fit_trends
from mixzoo.core.arrays import Array
from mixzoo.core.serialization import Saveable
from mixzoo.models.predictive_mixture import PredictiveMixture

MAX_VALIDATION_ROWS = 5000  # on which leave-one-out losses are evaluated
QUANTILE_COUNT = 250
# A term is added only if it lowers the leave-one-out loss by this many standard errors.
MIN_LOCAL_Z_SCORE = 1.5
MIN_TREND_Z_SCORE = 0.75  # a spurious ridge fit adds less variance than a spurious local mean
# Cross-fitted predictions leak their fold's responses, which can lower the total loss by that of about this many rows.
LEAKAGE_ROW_COUNT = 12

Neighborhoods = list[tuple[Projection, Array]]  # each projection, with neighbor indices (row, neighbor) under it


@dataclass(frozen=True, eq=False)
class StackingAggregator(Saveable, tag="aggregation.stacking"):
    """The mean is the average of the candidates under `weights`, plus a smooth `trend`, plus a local `correction`.

    A numeric response is mean + (`lower_bound` + `local_scale`) e, where e takes the values `residual_quantiles` with
    `residual_probabilities`. For classes, the trend and the correction lower no probability below `lower_bound`.
    """

    weights: Array
    trend: Trend | None = None
    correction: LocalMean | None = None
    local_scale: LocalMean | None = None
    lower_bound: float = 0.0
    residual_quantiles: Array | None = None
    residual_probabilities: Array | None = None

    def predict(self, predictions: Array, inputs: Array | None) -> Array:
        means = stacked = self.weights @ np.atleast_3d(predictions)
        for term in (self.trend, self.correction):
            if term is not None:
                means = means + term.predict(_join_features(predictions, inputs))
        if predictions.ndim == 2:
            return means[:, 0]
        return _normalize_probabilities(means, np.minimum(stacked, self.lower_bound))

    def compute_atoms(self, predictions: Array, inputs: Array | None) -> PredictiveMixture:
        local_scales = self.local_scale.predict(_join_features(predictions, inputs)) if self.local_scale else 0
        residuals = (self.lower_bound + local_scales) * np.asarray(self.residual_quantiles)
        values = self.predict(predictions, inputs)[:, np.newaxis] + residuals
        return PredictiveMixture(values, np.asarray(self.residual_probabilities))


def fit_stacking_aggregator(
    predictions: Array, y: Array, inputs: Array | None, weights: Array, validation_rows: Array, rng: np.random.Generator
) -> tuple[StackingAggregator, Array]:
    """The aggregator, and its leave-one-out predictions of the sorted `validation_rows`."""
    is_classification, outputs = predictions.ndim == 3, np.atleast_3d(predictions)
    identity = np.eye(outputs.shape[2])
    targets = identity[y] if is_classification else y[:, np.newaxis]
    stacking_weights, residuals = _fit_convex_weights(targets[:, np.newaxis] - outputs, weights)
    projections: list[Projection] = []
    if len(y) > 2 * NEIGHBOR_COUNTS[0]:
        stacking_matrix = np.kron(stacking_weights[:, np.newaxis], identity)
        projections = list(create_projections(_join_features(predictions, inputs), stacking_matrix, rng))
    trend, residuals = _select_trend(projections, residuals, weights, rng)
    neighborhoods = [(projection, projection.find_neighbors(validation_rows)) for projection in projections]
    correction, loo_residuals = _select_correction(neighborhoods, residuals, weights, validation_rows)
    loo_means = targets[validation_rows] - loo_residuals
    loo_predictions = _normalize_probabilities(loo_means, 0.0) if is_classification else loo_means[:, 0]

    if is_classification or not loo_residuals.any():
        # An additive correction can overshoot to 0. By Laplace's rule, n rows support no probability below 1 / (n + 2).
        local_scale, lower_bound = None, 1 / (len(y) + 2) if is_classification else 0.0
        quantiles, probabilities = np.zeros(1), np.ones(1)
    else:
        if len(validation_rows) < len(y):  # only these rows have leave-one-out residuals
            projections = [replace(projection, points=projection.points[validation_rows]) for projection in projections]
            all_rows = np.arange(len(validation_rows))
            neighborhoods = [(projection, projection.find_neighbors(all_rows)) for projection in projections]
        row_weights = weights[validation_rows]
        local_scale, lower_bound, scales = _select_local_scale(neighborhoods, abs(loo_residuals), row_weights)
        quantiles, probabilities = _fit_residual_distribution((loo_residuals / scales)[:, 0], row_weights)
    aggregator = StackingAggregator(
        stacking_weights, trend, correction, local_scale, lower_bound, quantiles, probabilities
    )
    return aggregator, loo_predictions


def _join_features(predictions: Array, inputs: Array | None) -> Array:
    flattened = predictions.reshape(len(predictions), -1)
    return flattened if inputs is None else np.hstack([flattened, inputs])


def _normalize_probabilities(probabilities: Array, lower_bounds: Array | float) -> Array:
    probabilities = np.maximum(probabilities, lower_bounds)
    return np.asarray(probabilities / probabilities.sum(axis=1, keepdims=True))


def _fit_convex_weights(errors: Array, weights: Array) -> tuple[Array, Array]:
    """The least-squares convex combination of `errors` (row, candidate, output), and its leave-one-out residuals."""
    row_count, candidate_count, _ = errors.shape
    design = (errors * np.sqrt(weights)[:, np.newaxis, np.newaxis]).transpose(0, 2, 1).reshape(-1, candidate_count)
    norms = np.linalg.norm(design, axis=0)
    if not norms.all():
        return (norms == 0) / np.sum(norms == 0), np.zeros_like(errors[:, 0])
    # The loss is homogeneous, so a soft constraint on the sum gives the exact solution up to scale.
    # The small ridge term divides the weight equally among identical candidates.
    column_scales = norms.min() / norms
    system = np.vstack([np.linalg.qr(design / norms, "r"), 1e-4 * np.eye(candidate_count), column_scales])
    convex_weights = nnls(system, np.eye(len(system))[-1], maxiter=100 * candidate_count)[0] * column_scales
    convex_weights /= convex_weights.sum()
    active_columns = design[:, convex_weights > 0]
    basis, singular_values, _ = np.linalg.svd(active_columns - active_columns[:, :1], full_matrices=False)
    squared_basis = basis[:, singular_values > 1e-6 * norms.min()] ** 2
    leverages = squared_basis.reshape(row_count, -1).sum(axis=1, keepdims=True)
    # The unconstrained formula overstates how far a convex combination can move when a row is left out.
    loo_residuals = convex_weights @ errors / (1 - np.minimum(leverages, 0.5))
    return convex_weights, np.clip(loo_residuals, errors.min(axis=1), errors.max(axis=1))


def _compute_gain_bound(gains: Array, weights: Array, z_score: float = MIN_LOCAL_Z_SCORE) -> float:
    """A lower confidence bound: the weighted mean of `gains` minus `z_score` standard errors."""
    proportions = weights / weights.sum()
    mean = proportions @ gains
    return float(mean - z_score * np.linalg.norm(proportions * (gains - mean)))


def _estimate_leakage(residuals: Array, weights: Array) -> float:
    """The mean gain that a correction could obtain from cross-fitting alone."""
    return LEAKAGE_ROW_COUNT / len(weights) * float(np.average((residuals**2).sum(axis=1), weights=weights))


def _select_trend(
    projections: list[Projection], residuals: Array, weights: Array, rng: np.random.Generator
) -> tuple[Trend | None, Array]:
    """The trend with the largest significant gain, or None, and the leave-one-out residuals after it."""
    best_trend, best_residuals, best_gain = None, residuals, _estimate_leakage(residuals, weights)
    for projection in projections:
        for trend, new_residuals in fit_trends(projection, residuals, weights, rng):
            gain = _compute_gain_bound((residuals**2 - new_residuals**2).sum(axis=1), weights, MIN_TREND_Z_SCORE)
            if gain > best_gain:
                best_trend, best_residuals, best_gain = trend, new_residuals, gain
    return best_trend, best_residuals


def _select_correction(
    neighborhoods: Neighborhoods, residuals: Array, weights: Array, rows: Array
) -> tuple[LocalMean | None, Array]:
    """The local mean with the largest significant gain, or None, and the residuals of `rows` after it."""
    targets, row_weights, leakage = residuals[rows], weights[rows], _estimate_leakage(residuals, weights)
    best_correction, best_residuals, best_gain = None, targets, 0.0
    for projection, neighbors in neighborhoods:
        for count in (count for count in NEIGHBOR_COUNTS if count <= neighbors.shape[1]):
            means = compute_local_means(residuals, weights, neighbors[:, :count])
            slope = np.sum(row_weights @ (means * targets)) / (np.sum(row_weights @ means**2) or 1)
            shrinkage_factor = float(np.clip(slope, 0, 1))
            new_residuals = targets - shrinkage_factor * means
            gains = (targets**2 - new_residuals**2).sum(axis=1)
            if _compute_gain_bound(gains, row_weights) > leakage and row_weights @ gains > best_gain:
                best_correction = LocalMean(projection, residuals, weights, count, shrinkage_factor)
                best_residuals, best_gain = new_residuals, row_weights @ gains
    return best_correction, best_residuals


def _select_local_scale(
    neighborhoods: Neighborhoods, absolute_residuals: Array, weights: Array
) -> tuple[LocalMean | None, float, Array]:
    """A local mean and a constant whose sum, also returned (row, 1), maximizes a Laplace likelihood as its scale."""
    global_scale = float(weights @ absolute_residuals[:, 0] / weights.sum())
    best_local_scale, best_constant, best_gain = None, global_scale, 0.0
    best_scales = np.full_like(absolute_residuals, global_scale)
    for projection, neighbors in neighborhoods:
        for count in (count for count in NEIGHBOR_COUNTS[1:] if count <= neighbors.shape[1]):
            means = compute_local_means(absolute_residuals, weights, neighbors[:, :count])
            for shrinkage_factor in (0.5, 0.8, 0.97):
                constant = (1 - shrinkage_factor) * global_scale
                scales = constant + shrinkage_factor * means
                log_ratios = np.log(global_scale / scales)
                gains = (log_ratios + absolute_residuals / global_scale - absolute_residuals / scales)[:, 0]
                if _compute_gain_bound(gains, weights) > 0 and weights @ gains > best_gain:
                    best_local_scale = LocalMean(projection, absolute_residuals, weights, count, shrinkage_factor)
                    best_constant, best_scales, best_gain = constant, scales, float(weights @ gains)
    return best_local_scale, best_constant, best_scales


def _fit_residual_distribution(residuals: Array, weights: Array) -> tuple[Array, Array]:
    """Evenly spaced quantiles of `residuals`, and probabilities under which their mean is 0."""
    order, mean_weight = np.argsort(residuals), weights.mean()
    # A new residual is below the i-th smallest of n with probability i / (n + 1).
    levels = (weights[order].cumsum() + (mean_weight - weights[order]) / 2) / (weights.sum() + mean_weight)
    quantiles = np.interp((np.arange(QUANTILE_COUNT) + 0.5) / QUANTILE_COUNT, levels, residuals[order])
    # Exponential tilting, unlike a shift, barely moves the median when outliers dominate the mean.
    normalized = quantiles / (abs(quantiles).max() or 1)

    def compute_tilted_mean(tilt: float) -> float:
        return float(softmax(tilt * normalized) @ normalized)

    if compute_tilted_mean(-5) < 0 < compute_tilted_mean(5):
        return quantiles, softmax(brentq(compute_tilted_mean, -5, 5, xtol=1e-14) * normalized)
    return quantiles - quantiles.mean(), np.full(QUANTILE_COUNT, 1 / QUANTILE_COUNT)
