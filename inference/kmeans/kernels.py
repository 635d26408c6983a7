"""Kernels of Bregman k-means, on rows packed as (block, column, lane): a block holds `SIMD_WIDTH` rows.

A centre is given by the tangent of the generator there: `gradients` (cluster, column) and `intercepts` (cluster).
The nearest centre of a row is the one whose tangent has the largest value, or score, at that row.
"""

from typing import Any

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.jit import inline, kernel
from mixzoo.core.simd import SIMD_WIDTH, broadcast, load_full, maximum, reduce_max, select_if_less, store, store_full


def pack_rows(points: Array, origin: Array) -> Array:
    """`points - origin` as (block, column, lane), aligned to 64 bytes. The last block is padded with the last row."""
    shape = (-(-len(points) // SIMD_WIDTH), points.shape[1], SIMD_WIDTH)
    buffer = np.empty((shape[0] * shape[1] + 1) * SIMD_WIDTH)  # NumPy, unlike Numba, requests huge pages
    start = -buffer.ctypes.data % 64 // 8
    packed = buffer[start : start + len(buffer) - SIMD_WIDTH].reshape(shape)
    view = points.view()
    view.flags.writeable = False  # one compiled version serves both kinds of input
    _fill_blocks(view, origin, packed)
    return packed


@kernel
def _fill_blocks(points: Array, origin: Array, packed: Array) -> None:
    for block in range(len(packed)):
        for i in range(SIMD_WIDTH):
            row = min(block * SIMD_WIDTH + i, len(points) - 1)
            for j in range(points.shape[1]):
                packed[block, j, i] = points[row, j] - origin[j]


@inline
def _group_tangents(gradients: Array, intercepts: Array) -> tuple[Array, Array]:
    """Gradients (group, column, 8) and intercepts (group, 8), padded with intercepts of -inf."""
    group_count = -(-len(gradients) // 8)
    group_gradients = np.zeros((group_count, gradients.shape[1], 8))
    group_intercepts = np.full((group_count, 8), -np.inf)
    for k in range(len(gradients)):
        group_intercepts[k // 8, k % 8] = intercepts[k]
        for j in range(gradients.shape[1]):
            group_gradients[k // 8, j, k % 8] = gradients[k, j]
    return group_gradients, group_intercepts


@inline
def _select_larger(first: Any, first_label: Any, second: Any, second_label: Any) -> tuple[Any, Any]:
    return maximum(second, first), select_if_less(first, second, second_label, first_label)


@inline
def _find_max_score(packed: Array, block: int, group_gradients: Array, group_intercepts: Array) -> tuple[Any, Any]:
    """The largest score of each row in `block`, and its cluster. Eight accumulators stay in registers."""
    max_score, label = broadcast(-np.inf), broadcast(0.0)
    for g in range(len(group_gradients)):
        s0, s1 = broadcast(group_intercepts[g, 0]), broadcast(group_intercepts[g, 1])
        s2, s3 = broadcast(group_intercepts[g, 2]), broadcast(group_intercepts[g, 3])
        s4, s5 = broadcast(group_intercepts[g, 4]), broadcast(group_intercepts[g, 5])
        s6, s7 = broadcast(group_intercepts[g, 6]), broadcast(group_intercepts[g, 7])
        for j in range(packed.shape[1]):
            x = load_full(packed, (block, j, 0))
            s0, s1 = s0 + x * group_gradients[g, j, 0], s1 + x * group_gradients[g, j, 1]
            s2, s3 = s2 + x * group_gradients[g, j, 2], s3 + x * group_gradients[g, j, 3]
            s4, s5 = s4 + x * group_gradients[g, j, 4], s5 + x * group_gradients[g, j, 5]
            s6, s7 = s6 + x * group_gradients[g, j, 6], s7 + x * group_gradients[g, j, 7]
        s0, k0 = _select_larger(s0, 0.0, s1, 1.0)
        s2, k2 = _select_larger(s2, 2.0, s3, 3.0)
        s4, k4 = _select_larger(s4, 4.0, s5, 5.0)
        s6, k6 = _select_larger(s6, 6.0, s7, 7.0)
        s0, k0 = _select_larger(s0, k0, s2, k2)
        s4, k4 = _select_larger(s4, k4, s6, k6)
        s0, k0 = _select_larger(s0, k0, s4, k4)
        max_score, label = _select_larger(max_score, label, s0, k0 + 8.0 * g)
    return max_score, label


@kernel
def find_nearest_centers(packed: Array, gradients: Array, intercepts: Array, scores: Array, labels: Array) -> None:
    """Write each row's largest score to `scores` and its cluster to `labels`. Ties go to the first cluster."""
    group_gradients, group_intercepts = _group_tangents(gradients, intercepts)
    for block in range(len(packed)):
        max_score, label = _find_max_score(packed, block, group_gradients, group_intercepts)
        store(scores, (block * SIMD_WIDTH,), max_score)
        store(labels, (block * SIMD_WIDTH,), label)


@kernel
def reassign_rows(
    packed: Array, weights: Array, gradients: Array, intercepts: Array, labels: Array, sums: Array
) -> int:
    """Assign each row to its nearest centre, in place, and return the number of labels that changed.

    `labels` (block, lane) are floats, -1 for an unassigned row. Only rows whose label changes update `sums`
    (cluster, column + 1), the weighted sums of the rows followed by the sum of the weights.
    """
    group_gradients, group_intercepts = _group_tangents(gradients, intercepts)
    n_columns, changed_count, new_labels = packed.shape[1], 0, np.empty(SIMD_WIDTH)
    changed_lanes = np.empty(SIMD_WIDTH + 1, np.uint64)
    for block in range(len(packed)):
        label = _find_max_score(packed, block, group_gradients, group_intercepts)[1]
        change = label - load_full(labels, (block, 0))
        if reduce_max(change * change) == 0:
            continue
        store_full(new_labels, (0,), label)
        count = 0
        # Collect the changed lanes without a branch, which would be mispredicted.
        for i in range(min(SIMD_WIDTH, len(weights) - block * SIMD_WIDTH)):
            changed_lanes[count] = i
            count += new_labels[i] != labels[block, i]
        for m in range(count):
            lane = changed_lanes[m]
            new_label, old_label = np.uint64(new_labels[lane]), labels[block, lane]
            weight = weights[block * SIMD_WIDTH + np.int64(lane)]
            for j in range(n_columns):
                sums[new_label, j] += weight * packed[block, j, lane]
            sums[new_label, n_columns] += weight
            if old_label >= 0:
                for j in range(n_columns):
                    sums[np.uint64(old_label), j] -= weight * packed[block, j, lane]
                sums[np.uint64(old_label), n_columns] -= weight
        changed_count += count
        store_full(labels, (block, 0), label)
    return changed_count


@kernel
def has_cancellation(sums: Array, peaks: Array) -> bool:
    """Whether a running sum is under 1e-6 of its largest magnitude so far, which `peaks` tracks in place."""
    is_cancelled = False
    for k in range(sums.shape[0]):
        for j in range(sums.shape[1]):
            is_cancelled |= abs(sums[k, j]) < 1e-6 * peaks[k, j]
            peaks[k, j] = max(peaks[k, j], abs(sums[k, j]))
    return is_cancelled


@kernel
def select_best_candidate(
    packed: Array, weights: Array, potentials: Array, gradients: Array, intercepts: Array, distances: Array
) -> int:
    """The index of the candidate centre that minimizes the weighted sum of `distances`, which are updated in place.

    `distances` are the rows' divergences from their nearest seed, and `potentials` their generator values.
    """
    n_columns, best_index, min_loss = packed.shape[1], 0, np.inf
    trial_distances, best_distances = np.empty(len(packed) * SIMD_WIDTH), np.empty(len(packed) * SIMD_WIDTH)
    for k in range(len(gradients)):
        for block in range(len(packed)):
            score = broadcast(intercepts[k])
            for j in range(n_columns):
                score = score + load_full(packed, (block, j, 0)) * gradients[k, j]
            store_full(trial_distances, (block * SIMD_WIDTH,), score)
        loss = 0.0
        for i in range(len(weights)):
            trial_distances[i] = min(distances[i], max(potentials[i] - trial_distances[i], 0.0))
            loss += weights[i] * trial_distances[i]
        # The margin keeps rounding error, which depends on the row order, from breaking a tie.
        if k == 0 or loss < min_loss * (1 - 1e-10):
            best_index, min_loss = k, loss
            trial_distances, best_distances = best_distances, trial_distances
    for i in range(len(weights)):
        distances[i] = best_distances[i]
    return best_index
