"""Products with sparse features, and the probabilities of unobserved intervals with their gradients.

An interval lasts an integer number of ticks. `powers` (chain, level, state, state) are the transition matrices over
2**level ticks, so the bits of that number select the factors of its matrix.
"""

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.jit import kernel


@kernel
def multiply_features(pointers: Array, columns: Array, values: Array, coefficients: Array) -> Array:
    """The CSR rows times `coefficients` (feature, chain), shaped (row, chain)."""
    result = np.zeros((len(pointers) - 1, coefficients.shape[1]))
    for row in range(len(result)):
        for entry in range(pointers[row], pointers[row + 1]):
            column, value = columns[entry], values[entry]
            for chain in range(result.shape[1]):
                result[row, chain] += value * coefficients[column, chain]
    return result


@kernel
def accumulate_features(pointers: Array, columns: Array, values: Array, weights: Array, sums: Array) -> None:
    """Add the CSR rows, weighted by `weights` (row, chain), to `sums` (feature, chain)."""
    for row in range(len(weights)):
        for entry in range(pointers[row], pointers[row + 1]):
            column, value = columns[entry], values[entry]
            for chain in range(sums.shape[1]):
                sums[column, chain] += value * weights[row, chain]


@kernel
def _propagate(initial: Array, powers: Array, source: int, ticks: int, vectors: Array, levels: Array) -> int:
    """Store the distribution after each factor in `vectors` and its level in `levels`; return the factor count."""
    state_count, count = len(initial), 0
    for i in range(state_count):
        vectors[0, i] = initial[i] if source == state_count else 1.0 * (i == source)
    for level in range(len(powers)):
        if (ticks >> level) & 1:
            for j in range(state_count):
                total = 0.0
                for i in range(state_count):
                    total += vectors[count, i] * powers[level, i, j]
                vectors[count + 1, j] = total
            levels[count] = level
            count += 1
    return count


@kernel
def compute_interval_probabilities(initial: Array, powers: Array, intervals: Array) -> Array:
    """The probabilities (interval, chain) of `intervals`, whose columns are the source, the target and the ticks.

    A source equal to the number of states stands for the `initial` distribution (chain, state).
    """
    result = np.empty((len(intervals), len(initial)))
    vectors, levels = np.empty((powers.shape[1] + 1, initial.shape[1])), np.empty(powers.shape[1], np.int64)
    for chain in range(len(initial)):
        for index in range(len(intervals)):
            count = _propagate(initial[chain], powers[chain], intervals[index, 0], intervals[index, 2], vectors, levels)
            result[index, chain] = vectors[count, intervals[index, 1]]
    return result


@kernel
def differentiate_intervals(initial: Array, powers: Array, intervals: Array, weights: Array) -> tuple[Array, Array]:
    """The gradients in `initial` and `powers` of the intervals' probabilities times `weights` (interval, chain)."""
    state_count = initial.shape[1]
    initial_gradient, power_gradient = np.zeros(initial.shape), np.zeros(powers.shape)
    vectors, levels = np.empty((powers.shape[1] + 1, state_count)), np.empty(powers.shape[1], np.int64)
    adjoint, previous = np.empty(state_count), np.empty(state_count)
    for chain in range(len(initial)):
        for index in range(len(intervals)):
            source = intervals[index, 0]
            count = _propagate(initial[chain], powers[chain], source, intervals[index, 2], vectors, levels)
            for j in range(state_count):
                adjoint[j] = weights[index, chain] * (j == intervals[index, 1])
            for factor in range(count - 1, -1, -1):
                level = levels[factor]
                for i in range(state_count):
                    total = 0.0
                    for j in range(state_count):
                        power_gradient[chain, level, i, j] += vectors[factor, i] * adjoint[j]
                        total += powers[chain, level, i, j] * adjoint[j]
                    previous[i] = total
                adjoint, previous = previous, adjoint
            if source == state_count:
                for i in range(state_count):
                    initial_gradient[chain, i] += adjoint[i]
    return initial_gradient, power_gradient
