"""The compiled Gibbs step for Dirichlet probabilities that are restricted to be unimodal."""

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.jit import inline, kernel
from mixzoo.models.solvers.slice_sampling import MAX_SHRINKAGE_STEPS

UPDATES_PER_LEVEL = 6


@inline
def _find_mode(values: Array, start: int, stop: int, shift: float) -> int:
    """The index of the maximum once `shift` is added to `values[start:stop]`, or -1 if they are then not unimodal."""
    mode, previous, has_decreased = 0, -np.inf, False
    for level in range(len(values)):
        value = values[level] + (shift if start <= level < stop else 0.0)
        if value > previous:
            if has_decreased:
                return -1
            mode = level
        elif value < previous:
            has_decreased = True
        previous = value
    return mode


@kernel
def sample_unimodal(log_values: Array, shapes: Array, mode_log_weights: Array, rng: np.random.Generator) -> None:
    """Update in place the logarithms (case, level) of gamma variables of `shapes`, weighted by their mode.

    An update rescales a range of levels by slice sampling, so levels that the constraint ties can move together.
    """
    n_cases, n_levels = log_values.shape
    for case in range(n_cases):
        values = log_values[case]
        for update in range(UPDATES_PER_LEVEL * n_levels):
            start = rng.integers(0, n_levels)
            stop = start + 1 if update % 2 else rng.integers(start, n_levels) + 1
            shape, total = 0.0, 0.0
            for level in range(start, stop):
                shape, total = shape + shapes[case, level], total + np.exp(values[level])
            threshold = mode_log_weights[case, _find_mode(values, 0, 0, 0.0)] - total + np.log(rng.random())
            width = 6 / np.sqrt(shape) + 3 / shape
            low = -width * rng.random()
            high = low + width
            for _ in range(MAX_SHRINKAGE_STEPS):
                shift = low + (high - low) * rng.random()
                mode = _find_mode(values, start, stop, shift)
                if mode >= 0 and mode_log_weights[case, mode] + shape * shift - total * np.exp(shift) >= threshold:
                    for level in range(start, stop):
                        values[level] += shift
                    break
                low, high = (shift, high) if shift < 0 else (low, shift)
