"""Transition matrices over any length of time, by repeated squaring. No generator needs to be diagonalizable."""

import numpy as np

from mixzoo.core.arrays import Array

TICK_BITS = 60  # in continuous time the longest interval has about 2**60 ticks, which exceeds a float's precision


def convert_to_ticks(lengths: Array, step: float | None) -> tuple[Array, float]:
    """`lengths` as integer numbers of ticks, and the length of a tick: `step`, unless that is None."""
    tick = step or float(np.ldexp(1.0, np.frexp(lengths.max(initial=0))[1] - TICK_BITS))
    return np.rint(lengths / tick).astype(np.int64), tick


def compute_powers(matrices: Array, ticks: Array, tick: float, is_generator: bool) -> Array:
    """The transition matrices (chain, level, state, state) over 2**level ticks, up to the largest of `ticks`."""
    power = np.maximum(np.eye(matrices.shape[-1]) + tick * matrices, 0) if is_generator else matrices
    powers = np.empty((len(matrices), max(int(ticks.max(initial=0)).bit_length(), 1), *matrices.shape[1:]))
    for level in range(powers.shape[1]):
        # Normalizing stops the rounding error of the row sums from doubling at each level.
        powers[:, level] = power = power / power.sum(axis=2, keepdims=True)
        power = power @ power
    return powers


def backpropagate_powers(powers: Array, gradients: Array) -> Array:
    """The gradient in the matrices of level 0, from `gradients` in those of each level."""
    total = gradients[:, -1]
    for level in reversed(range(powers.shape[1] - 1)):
        transposed = powers[:, level].mT
        total = gradients[:, level] + total @ transposed + transposed @ total
    return total


def compute_transition_matrices(matrix: Array, lengths: Array, step: float | None) -> Array:
    """The matrices (length, state, state) of a one-`step` `matrix`, or of a generator if `step` is None."""
    ticks, tick = convert_to_ticks(lengths, step)
    result = np.tile(np.eye(len(matrix)), (len(lengths), 1, 1))
    for level, power in enumerate(compute_powers(matrix[np.newaxis], ticks, tick, step is None)[0]):
        result[(ticks >> level) & 1 == 1] @= power
    return result
