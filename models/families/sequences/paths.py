"""Simulation and imputation of the paths of Markov chains.

`initial` is shaped (cluster, state) and `matrices` (cluster, state, state). Sequences are padded `times` and `codes`.
"""

import numpy as np
import scipy

from mixzoo.core.arrays import Array
from mixzoo.core.errors import MixzooError
from mixzoo.datasets.sequences.points import MISSING, Points
from mixzoo.datasets.sequences.sequences import StateSequences
from mixzoo.models.families.sequences.powers import compute_transition_matrices

MAX_SIMULATED_JUMPS = 100_000  # of one sequence between two points


def _sample_states(weights: Array, rng: np.random.Generator) -> Array:
    cumulative = weights.cumsum(axis=1)
    return np.asarray((rng.random((len(weights), 1)) * cumulative[:, -1:] >= cumulative).sum(axis=1))


def _compute_interval_matrices(matrix: Array, lengths: Array, step: float | None) -> tuple[Array, Array]:
    """The transition matrices over the distinct `lengths`, and the index of each length's matrix."""
    unique_lengths, inverse_indices = np.unique(lengths, return_inverse=True)
    return compute_transition_matrices(matrix, unique_lengths, step), inverse_indices


def sample_points(
    times: Array, initial: Array, matrices: Array, labels: Array, step: float | None, rng: np.random.Generator
) -> Array:
    """The codes at `times`, from transition matrices over one `step`, or from generators if that is None."""
    codes = np.full(times.shape, MISSING, np.int16)
    codes[:, 0] = _sample_states(initial[labels], rng)
    for column in range(1, times.shape[1]):
        rows = np.flatnonzero(~np.isnan(times[:, column]))
        probabilities = matrices[labels[rows], codes[rows, column - 1]]
        for cluster in np.unique(labels[rows]) if step is None else ():
            members = rows[is_member := labels[rows] == cluster]
            lengths = times[members, column] - times[members, column - 1]
            table, indices = _compute_interval_matrices(matrices[cluster], lengths, None)
            probabilities[is_member] = table[indices, codes[members, column - 1]]
        codes[rows, column] = _sample_states(probabilities, rng)
    return codes


def sample_spells(
    times: Array, is_observed: Array, initial: Array, generators: Array, labels: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """The times and codes of paths that are observed from each point with `is_observed` until the next point."""
    rates, states, parts = np.maximum(generators, 0), _sample_states(initial[labels], rng), []
    next_times = np.column_stack([times[:, 1:], np.full(len(times), np.nan)])
    is_boundary = (np.diff(is_observed, prepend=~is_observed[:, :1]) | np.isnan(next_times)) & ~np.isnan(times)
    for column in range(times.shape[1]):
        rows = np.flatnonzero(is_boundary[:, column])
        parts.append(Points(rows, times[rows, column], np.where(is_observed[rows, column], states[rows], MISSING)))
        rows, clock = np.arange(len(times)), times[:, column]
        for _ in range(MAX_SIMULATED_JUMPS):
            exit_rates = rates[labels[rows], states[rows]]
            with np.errstate(divide="ignore", over="ignore"):
                clock = clock + rng.standard_exponential(len(rows)) / exit_rates.sum(axis=1)
            has_jump = clock < next_times[rows, column]
            if not has_jump.any():
                break
            rows, clock = rows[has_jump], clock[has_jump]
            states[rows] = _sample_states(exit_rates[has_jump], rng)
            is_recorded = is_observed[rows, column]
            parts.append(Points(rows[is_recorded], clock[is_recorded], states[rows[is_recorded]]))
        else:
            raise MixzooError(f"The rates are too high to simulate: a path has over {MAX_SIMULATED_JUMPS:,} jumps.")
    return Points.concatenate(parts).to_padded(len(times))


def _find_next_observed(codes: Array) -> Array:
    """For each point, the column of the first observed point from it on; the number of columns if there is none."""
    columns = np.where(codes == MISSING, codes.shape[1], np.arange(codes.shape[1]))
    return np.minimum.accumulate(columns[:, ::-1], axis=1)[:, ::-1]


def impute_points(
    sequences: StateSequences, initial: Array, matrices: Array, labels: Array, step: float | None
) -> tuple[Array, Array]:
    """In order of time, each unknown state becomes the most probable given the previous and the next observed one."""
    times, codes, next_columns = sequences.times, sequences.codes.copy(), _find_next_observed(sequences.codes)
    is_unknown = (codes == MISSING) & ~np.isnan(times)
    for column in np.flatnonzero(is_unknown.any(axis=0)):
        for cluster in np.unique(labels[is_unknown[:, column]]):
            rows, matrix = np.flatnonzero(is_unknown[:, column] & (labels == cluster)), matrices[cluster]
            probabilities = np.tile(initial[cluster], (len(rows), 1))
            if column:
                table, indices = _compute_interval_matrices(matrix, times[rows, column] - times[rows, column - 1], step)
                probabilities = table[indices, codes[rows, column - 1]]
            has_next = next_columns[rows, column] < codes.shape[1]
            cells = rows[has_next], next_columns[rows[has_next], column]
            table, indices = _compute_interval_matrices(matrix, times[cells] - times[cells[0], column], step)
            probabilities[has_next] *= table[indices, :, codes[cells]]
            codes[rows, column] = probabilities.argmax(axis=1)
    return times, codes


def impute_spells(sequences: StateSequences, initial: Array, generators: Array, labels: Array) -> tuple[Array, Array]:
    """An unobserved interval gets the most probable chain of jumps between its ends, with equally long spells."""
    times, codes, next_columns = sequences.times, sequences.codes.copy(), _find_next_observed(sequences.codes)
    rates, state_count = np.maximum(generators, 0), initial.shape[1]
    # The last node of each graph precedes the initial state.
    probabilities = np.zeros((len(rates), state_count + 1, state_count + 1))
    probabilities[:, :-1, :-1] = rates / np.maximum(rates.sum(axis=2, keepdims=True), 1e-300)
    probabilities[:, -1, :-1] = initial
    costs = np.where(probabilities > 0, 1e-6 - np.log(np.maximum(probabilities, 1e-300)), 0)  # 0 means no edge
    predecessors = [scipy.sparse.csgraph.shortest_path(graph, return_predecessors=True)[1] for graph in costs]
    is_unknown, parts = (codes == MISSING) & ~np.isnan(times), []
    is_start = is_unknown & np.diff(is_unknown, prepend=False)
    is_kept = ~np.isnan(times) & ~is_unknown
    for row, column in np.argwhere(is_start):
        source, next_column = codes[row, column - 1] if column else state_count, next_columns[row, column]
        if next_column == codes.shape[1]:
            codes[row, column:] = source if column else initial[labels[row]].argmax()
            is_kept[row] |= is_unknown[row] & (np.arange(codes.shape[1]) >= column)
            continue
        path = [codes[row, next_column]]
        while 0 <= (state := predecessors[labels[row]][source, path[0]]) < state_count:
            path.insert(0, state)
        path_times = np.linspace(times[row, column], times[row, next_column], len(path), endpoint=False)
        parts.append(Points(np.full(len(path), row), path_times, np.array(path)))
    parts.append(Points(np.nonzero(is_kept)[0], times[is_kept], codes[is_kept]))
    return Points.concatenate(parts).to_padded(len(times))
