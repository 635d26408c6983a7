"""The E step of a Markov chain, whose log-likelihood is linear in sparse features of a sequence.

The features are the initial state, the count of each transition, the time in each state, and the count of each
distinct unobserved interval. The statistics are the first three, with their expectations over those intervals.
"""

from typing import NamedTuple

import numpy as np
import scipy

from mixzoo.core.arrays import Array
from mixzoo.core.unique_rows import find_unique_rows
from mixzoo.models.component import LOG_ZERO, EStep
from mixzoo.models.families.sequences import kernels
from mixzoo.models.families.sequences.encoder import SequenceEncoder
from mixzoo.models.families.sequences.powers import backpropagate_powers, compute_powers, convert_to_ticks

MIN_INTERVAL_PROBABILITY = 1e-250  # below this an interval counts as impossible, since its gradient would overflow


class SequenceFeatures(NamedTuple):
    matrix: scipy.sparse.csr_array  # (sequence, feature)
    intervals: Array  # as in `kernels.compute_interval_probabilities`
    tick: float


def split_statistics(statistics: Array, state_count: int) -> tuple[Array, Array, Array]:
    """The initial counts (..., state), the transition counts (..., state, state) and the exposures (..., state)."""
    initial, transitions, exposures = np.split(statistics, [state_count, state_count * (state_count + 1)], axis=-1)
    return initial, transitions.reshape(*initial.shape, state_count), exposures


def extract_features(encoder: SequenceEncoder, rows: Array) -> SequenceFeatures:
    times, state_count, timing = rows[:, ::2], len(encoder.states), encoder.timing
    indices, columns = (values.astype(np.int32) for values in np.nonzero(~np.isnan(rows[:, 1::2])))
    targets = rows[indices, 2 * columns + 1].astype(np.int32)
    is_first = np.diff(indices, prepend=-1) != 0
    sources, previous_columns = np.where(is_first, state_count, np.roll(targets, 1)), np.roll(columns, 1)
    is_initial = columns == 0
    is_direct = ~is_first & (columns == previous_columns + 1) & (timing != "panel")
    is_interval = ~is_initial & ~is_direct

    # In continuous timing the state is known until the point after the last observed one.
    start_columns = np.where(is_first, 0, previous_columns + (timing == "continuous"))[is_interval]
    lengths = times[indices[is_interval], columns[is_interval]] - times[indices[is_interval], start_columns]
    ticks, tick = convert_to_ticks(lengths, encoder.step if timing == "discrete" else None)
    intervals = np.column_stack([sources[is_interval], targets[is_interval], ticks])
    unique_indices, inverse_indices = find_unique_rows([intervals])

    features = np.where(is_initial, targets, state_count * (sources + 1) + targets)
    features[is_interval] = state_count * (state_count + 2) + inverse_indices
    values = np.ones(len(features))
    if timing == "continuous":
        values[is_direct & (sources == targets)] = 0
        durations = np.nan_to_num(np.diff(times, append=np.nan)[indices, columns])
        features = np.r_[features, state_count * (state_count + 1) + targets]
        indices, values = np.r_[indices, indices], np.r_[values, durations]
    shape = len(rows), state_count * (state_count + 2) + len(unique_indices)
    return SequenceFeatures(
        scipy.sparse.csr_array((values, (indices, features)), shape), intervals[unique_indices], tick
    )


def _compute_log(values: Array, minimum: float = 0.0) -> Array:
    return np.log(values, out=np.full(values.shape, LOG_ZERO), where=values > minimum)


class MarkovEStep(EStep):
    """`initial` is shaped (run, cluster, state), and `matrices` are transition matrices or generators."""

    def __init__(self, features: SequenceFeatures, initial: Array, matrices: Array, is_generator: bool) -> None:
        self.features, self.is_generator, self.shape = features, is_generator, initial.shape[:2]
        self.initial = initial = initial.reshape(-1, initial.shape[2])
        self.matrices = matrices = matrices.reshape(-1, *matrices.shape[2:])
        diagonal = matrices.diagonal(axis1=1, axis2=2) * is_generator
        parts = [_compute_log(initial).T, _compute_log(matrices).reshape(len(initial), -1).T, diagonal.T]
        if len(features.intervals):
            self.powers = compute_powers(matrices, features.intervals[:, 2], features.tick, is_generator)
            self.probabilities = kernels.compute_interval_probabilities(initial, self.powers, features.intervals)
            parts.append(_compute_log(self.probabilities, MIN_INTERVAL_PROBABILITY))
        self.coefficients = np.ascontiguousarray(np.vstack(parts))
        self.sums = np.zeros(self.coefficients.shape)

    def _get_rows(self, span: slice) -> tuple[Array, Array, Array]:
        matrix = self.features.matrix
        start, stop, _ = span.indices(matrix.shape[0])
        return matrix.indptr[start : stop + 1], matrix.indices, matrix.data

    def compute_log_density(self, span: slice) -> Array:
        log_density = kernels.multiply_features(*self._get_rows(span), self.coefficients)
        return np.ascontiguousarray(log_density.T).reshape(*self.shape, -1)

    def accumulate_statistics(self, span: slice, memberships: Array) -> None:
        weights = np.ascontiguousarray(memberships.reshape(len(self.initial), -1).T)
        kernels.accumulate_features(*self._get_rows(span), weights, self.sums)

    def get_statistics(self) -> Array:
        """An expected count is its parameter times the derivative of the log-likelihood in that parameter."""
        state_count, intervals = self.initial.shape[1], self.features.intervals
        direct_sums, interval_sums = np.split(self.sums, [state_count * (state_count + 2)])
        initial, transitions, exposures = split_statistics(direct_sums.T, state_count)
        if len(intervals):
            is_possible = self.probabilities > MIN_INTERVAL_PROBABILITY
            weights = interval_sums / np.where(is_possible, self.probabilities, np.inf)
            initial_gradient, gradients = kernels.differentiate_intervals(self.initial, self.powers, intervals, weights)
            gradient = backpropagate_powers(self.powers, gradients)
            if self.is_generator:
                gradient = gradient * self.features.tick
                exposures = exposures + gradient.diagonal(axis1=1, axis2=2)
            initial = initial + self.initial * initial_gradient
            transitions = transitions + np.maximum(self.matrices, 0) * gradient
        statistics = np.hstack([initial, transitions.reshape(len(initial), -1), exposures])
        return np.ascontiguousarray(statistics).reshape(*self.shape, -1)
