"""The log-normalizer of adjacent-category logits at the quadrature nodes, and its derivatives.

An item is one column of one component. Its `coefficients` are the intercepts of the levels after the first, then the
loadings. Each SIMD lane holds one node.
"""

import math
from typing import Any

from mixzoo.core.arrays import Array
from mixzoo.core.jit import inline, kernel
from mixzoo.core.simd import (
    SIMD_WIDTH,
    aligned_zeros,
    broadcast,
    exp_negative,
    load,
    load_full,
    maximum,
    reduce_sum,
    store,
    store_full,
)


@inline
def _compute_odds(coefficients: Array, item: int, coordinates: Array, node: int, odds: Array) -> tuple[Any, Any]:
    """Write each level's `odds` against the most probable one. Return their sum and the log-normalizer."""
    effect = largest = total = broadcast(0.0)
    for d in range(len(coordinates)):
        effect += load(coordinates, (d, node)) * coefficients[item, len(odds) - 1 + d]
    store_full(odds, (0, 0), largest)
    for level in range(1, len(odds)):
        logit = effect * level + coefficients[item, level - 1]
        store_full(odds, (level, 0), logit)
        largest = maximum(largest, logit)
    for level in range(len(odds)):
        value = exp_negative(load_full(odds, (level, 0)) - largest)
        store_full(odds, (level, 0), value)
        total += value
    return total, largest + math.log(total)


@inline
def _add_vector(sums: Array, index: int, value: Any) -> None:
    store_full(sums, (index, 0), load_full(sums, (index, 0)) + value)


@kernel
def fill_log_normalizers(coefficients: Array, coordinates: Array, out: Array) -> None:
    """Write `out` (item, node), for the `coordinates` (factor, node)."""
    odds = aligned_zeros(coefficients.shape[1] - len(coordinates) + 1)
    for item in range(len(out)):
        for node in range(0, out.shape[1], SIMD_WIDTH):
            store(out, (item, node), _compute_odds(coefficients, item, coordinates, node, odds)[1])


@kernel
def differentiate_log_normalizers(
    coefficients: Array, coordinates: Array, masses: Array, values: Array, gradients: Array, hessians: Array
) -> None:
    """Write the sums of the log-normalizers times `masses` (item, node), and their derivatives in `coefficients`."""
    size, n_intercepts = coefficients.shape[1], coefficients.shape[1] - len(coordinates)
    odds, probabilities = aligned_zeros(n_intercepts + 1), aligned_zeros(n_intercepts)
    for item in range(len(masses)):
        value, gradient, hessian = broadcast(0.0), aligned_zeros(size), aligned_zeros(size * size)
        for node in range(0, masses.shape[1], SIMD_WIDTH):
            total, log_normalizer = _compute_odds(coefficients, item, coordinates, node, odds)
            mass, scale, mean = load(masses, (item, node)), 1.0 / total, broadcast(0.0)
            value += mass * log_normalizer
            for a in range(n_intercepts):
                probability = load_full(odds, (a + 1, 0)) * scale
                store_full(probabilities, (a, 0), probability)
                mean += probability * (a + 1)
            curvature = mass * load_full(odds, (0, 0)) * scale * mean * mean  # `mass` times the level's variance
            for a in range(n_intercepts):
                expected, deviation = mass * load_full(probabilities, (a, 0)), (a + 1) - mean
                curvature += expected * deviation * deviation
                _add_vector(gradient, a, expected)
                _add_vector(hessian, a * size + a, expected)
                for b in range(a + 1):
                    _add_vector(hessian, a * size + b, (0.0 - expected) * load_full(probabilities, (b, 0)))
                for d in range(len(coordinates)):
                    term = expected * deviation * load(coordinates, (d, node))
                    _add_vector(hessian, (n_intercepts + d) * size + a, term)
            for d in range(len(coordinates)):
                factor = load(coordinates, (d, node))
                _add_vector(gradient, n_intercepts + d, mass * mean * factor)
                for e in range(d + 1):
                    term = curvature * factor * load(coordinates, (e, node))
                    _add_vector(hessian, (n_intercepts + d) * size + n_intercepts + e, term)
        values[item] = reduce_sum(value)
        for a in range(size):
            gradients[item, a] = reduce_sum(load_full(gradient, (a, 0)))
            for b in range(a + 1):
                hessians[item, a, b] = hessians[item, b, a] = reduce_sum(load_full(hessian, (a * size + b, 0)))
