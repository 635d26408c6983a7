"""Selection of the published rules' bandwidths by leave-one-out loss."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np
from scipy.spatial import cKDTree

from mixzoo.aggregation.consensus.kernel_aggregator import ExcludedRows, KernelAggregator, compute_coordinates
from mixzoo.aggregation.consensus.rule import Rule
from mixzoo.core.arrays import Array
from mixzoo.core.unique_rows import find_unique_rows

MAX_TUNING_ROWS = 1000  # on which leave-one-out losses are evaluated

LogFactors = tuple[float, ...]  # base-2 logarithms of the factors on the initial bandwidth and input bandwidth


def fit_kernel_aggregator(
    predictions: Array, y: Array, inputs: Array | None, weights: Array, rule: Rule, tuning_rows: Array
) -> tuple[KernelAggregator, float | None, Array]:
    """The tuned aggregator, its bandwidth for the predictions, and its leave-one-out predictions of `tuning_rows`."""
    n_classes = predictions.shape[2] if predictions.ndim == 3 else 0
    points = compute_coordinates(rule, predictions, inputs)
    unique_indices, inverse_indices = find_unique_rows([np.c_[points, y]])
    total_weights, unit_bandwidths = np.bincount(inverse_indices, weights), np.ones(points.shape[1])
    untuned = KernelAggregator(
        rule, points[unique_indices], y[unique_indices], total_weights, unit_bandwidths, n_classes
    )
    input_count = inputs.shape[1] if inputs is not None and rule.rule == "mixcobra" else 0
    prediction_points, input_points = np.hsplit(points, [points.shape[1] - input_count])
    is_exact_vote = bool(n_classes) and rule.rule == "cobra"
    tunes_inputs = input_count > 0 and rule.input_bandwidth is None

    bandwidth = rule.bandwidth or (0.75 if n_classes else _estimate_bandwidth(prediction_points, tuning_rows, rule))
    input_bandwidths = np.full(input_count, rule.input_bandwidth or 1.0)
    if tunes_inputs:
        scales = np.where(np.ptp(input_points, axis=0) > 0, input_points.std(axis=0), 1)
        input_bandwidths = scales * 2 * _estimate_bandwidth(input_points / scales, tuning_rows, rule)
    label_distance = 2**0.5 if n_classes and not is_exact_vote else 1  # between two one-hot labels
    excluded = ExcludedRows(inverse_indices[tuning_rows], weights[tuning_rows])
    targets = np.eye(n_classes)[y[tuning_rows]] if n_classes else y[tuning_rows]

    def create_aggregator(log_factors: LogFactors) -> KernelAggregator:
        prediction_bandwidths = np.full(prediction_points.shape[1], bandwidth * 2 ** log_factors[0] * label_distance)
        return replace(untuned, bandwidths=np.r_[prediction_bandwidths, input_bandwidths * 2 ** log_factors[1]])

    @cache
    def predict_loo(log_factors: LogFactors) -> Array:
        return create_aggregator(log_factors).compute_means(points[tuning_rows], excluded)

    def compute_loss(log_factors: LogFactors) -> float:
        return float(np.sum(excluded.weights @ (predict_loo(log_factors) - targets) ** 2))

    best = _run_compass_search(compute_loss, [rule.bandwidth is None and not is_exact_vote, tunes_inputs])
    return create_aggregator(best), None if is_exact_vote else float(bandwidth * 2 ** best[0]), predict_loo(best)


def _estimate_bandwidth(points: Array, rows: Array, rule: Rule) -> float:
    """A bandwidth that includes about sqrt(n) of the n `points`, around those at the indices `rows`."""
    neighbor_count = max(2, round(len(points) ** 0.5))
    distances = cKDTree(points).query(points[rows[:200]], [neighbor_count])[0]
    radius = float(distances.mean() or points.std(axis=0).max() or 1)
    return radius / 2 if rule.rule != "cobra" and rule.kernel == "gaussian" else radius


def _run_compass_search(compute_loss: Callable[[LogFactors], float], is_free: list[bool]) -> LogFactors:
    """Minimize over the free coordinates without a gradient: the loss of a compact kernel is discontinuous."""
    best: LogFactors = (0.0,) * len(is_free)
    directions = np.eye(len(is_free))[is_free]
    for step in (2, 1, 0.5, 0.25) if any(is_free) else ():
        for _ in range(10):
            proposals = (tuple(best + sign * step * direction) for direction in directions for sign in (1, -1))
            proposal = min(proposals, key=compute_loss)
            if compute_loss(proposal) >= compute_loss(best) * (1 - 1e-6):
                break
            best = proposal
    return best
