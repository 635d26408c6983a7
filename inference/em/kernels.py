"""The passes of EM over the statistics (run, cluster, statistic), compiled. Other arrays are (run,) unless stated."""

import math

from mixzoo.core.arrays import Array
from mixzoo.core.jit import kernel


@kernel
def compute_mixing_weights(statistics: Array, min_size: float, weights: Array, is_degenerate: Array) -> int:
    """Write `weights` (run, cluster), and return the number of degenerate runs.

    A run `is_degenerate` if it has a cluster of at most `min_size`, or a statistic that is not finite.
    """
    n_runs, n_clusters, n_statistics = statistics.shape
    degenerate_count = 0
    for run in range(n_runs):
        total_size, is_invalid = 0.0, False
        for k in range(n_clusters):
            total_size += statistics[run, k, 0]
            is_invalid |= statistics[run, k, 0] <= min_size
            for j in range(n_statistics):
                is_invalid |= statistics[run, k, j] * 0.0 != 0.0
        for k in range(n_clusters):
            weights[run, k] = statistics[run, k, 0] / total_size
        is_degenerate[run] = is_invalid
        degenerate_count += is_invalid
    return degenerate_count


@kernel
def extrapolate_statistics(
    start: Array, first: Array, second: Array, max_step_length: Array, step_length: Array, out: Array
) -> None:
    """Write SQUAREM's `step_length`, and to `out` its extrapolation of three consecutive statistics."""
    n_runs, n_clusters, n_statistics = start.shape
    for run in range(n_runs):
        first_norm = second_norm = 0.0
        for k in range(n_clusters):
            for j in range(n_statistics):
                difference = first[run, k, j] - start[run, k, j]
                second_difference = second[run, k, j] - first[run, k, j] - difference
                first_norm += difference * difference
                second_norm += second_difference * second_difference
        length = math.sqrt(first_norm / (second_norm + 1e-300))
        if length > max_step_length[run]:
            length = max_step_length[run]
        length = step_length[run] = 1.0 if length < 1 else length
        for k in range(n_clusters):
            for j in range(n_statistics):
                difference = first[run, k, j] - start[run, k, j]
                second_difference = second[run, k, j] - first[run, k, j] - difference
                out[run, k, j] = start[run, k, j] + length * (2 * difference + length * second_difference)
