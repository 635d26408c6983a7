"""Compiled probabilities, M step and MCMC steps of DSO with a step limit or a precision trend.

A case is one column of one cluster of one run. A SIMD vector holds eight sets of parameters.
"""

import math
from typing import Any

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.jit import inline, kernel
from mixzoo.core.simd import (
    SIMD_WIDTH,
    aligned_zeros,
    broadcast,
    load,
    load_full,
    maximum,
    reduce_max,
    reduce_sum,
    select_if_less,
    store_full,
)
from mixzoo.models.solvers.trend_newton import maximize_trend, to_logit


@kernel
def _create_workspace(n_levels: int) -> Array:
    """Two tables (low, high) of the masses of intervals, then a table whose first row receives the probabilities."""
    return aligned_zeros((3, n_levels, n_levels))


@inline
def _run_search(mode: Any, accurate: Any, blind: Any, odds_ratio: Any, n_steps: int, workspace: Array) -> None:
    """Write each level's probability to ``workspace[2, 0]``. The first step's odds are `accurate` / `blind`.

    Whether the part below a cut point is nearest the mode does not depend on the interval's upper end, so running
    sums over that end, and likewise over the lower end, make a step quadratic in the number of levels.
    """
    n_levels, zero = workspace.shape[1], broadcast(0.0)
    for low in range(n_levels):
        store_full(workspace, (2, 0, low, 0), zero)
        for high in range(low, n_levels):
            store_full(workspace, (0, low, high, 0), zero)
    store_full(workspace, (0, 0, n_levels - 1, 0), broadcast(1 / n_levels))  # masses are divided by their lengths
    for step in range(n_steps):
        source, target, max_length = step & 1, 1 - (step & 1), n_levels - step
        inverse = 1.0 / (accurate + blind)
        precision, complement = accurate * inverse, blind * inverse
        accurate = accurate * odds_ratio
        for low in range(n_levels):  # the cut point, and the part below it
            total, blind_total = zero, zero
            for cut in range(min(low + max_length, n_levels) - 1, low, -1):
                mass = load_full(workspace, (source, low, cut, 0))
                total, blind_total = total + mass, blind_total + mass * (1 / (cut - low + 1))
                at_cut = select_if_less(mode, cut - 0.5, zero, select_if_less(mode, cut + 0.5, total, mass))
                point = load_full(workspace, (2, 0, cut, 0)) + precision * at_cut + complement * blind_total
                store_full(workspace, (2, 0, cut, 0), point)
                below = precision * select_if_less(mode, cut - 0.5, total, zero) * (1 / (cut - low))
                store_full(workspace, (target, low, cut - 1, 0), below + complement * blind_total)
            store_full(workspace, (target, low, min(low + max_length, n_levels) - 1, 0), zero)
            point = precision * select_if_less(mode, low + 0.5, total, zero) + complement * blind_total
            store_full(workspace, (2, 0, low, 0), load_full(workspace, (2, 0, low, 0)) + point)
        for high in range(n_levels):  # the part above the cut point
            total, blind_total = zero, zero
            for cut in range(max(high - max_length + 1, 0), high):
                mass = load_full(workspace, (source, cut, high, 0))
                total, blind_total = total + mass, blind_total + mass * (1 / (high - cut + 1))
                above = precision * select_if_less(mode, cut + 0.5, zero, total) * (1 / (high - cut))
                above += load_full(workspace, (target, cut + 1, high, 0)) + complement * blind_total
                store_full(workspace, (target, cut + 1, high, 0), above)
            point = load_full(workspace, (2, 0, high, 0)) + load_full(workspace, (target, high, high, 0))
            store_full(workspace, (2, 0, high, 0), point)
    for low in range(n_levels):  # the answer is uniform on any interval that remains
        total = zero
        for high in range(min(low + n_levels - n_steps, n_levels) - 1, low - 1, -1):
            if high > low:
                total += load_full(workspace, (n_steps & 1, low, high, 0))
            store_full(workspace, (2, 0, high, 0), load_full(workspace, (2, 0, high, 0)) + total)


@kernel
def compute_level_probabilities(modes: Array, precisions: Array, ratios: Array, n_levels: int, n_steps: int) -> Array:
    """The probabilities (case, level). `modes` are floats, and `ratios` are the exponentials of the trends."""
    out, workspace = np.empty((len(modes), n_levels)), _create_workspace(n_levels)
    for first in range(0, len(modes), SIMD_WIDTH):
        precision = load(precisions, (first,))
        _run_search(load(modes, (first,)), precision, 1.0 - precision, load(ratios, (first,)), n_steps, workspace)
        for lane in range(min(SIMD_WIDTH, len(modes) - first)):
            for level in range(n_levels):
                out[first + lane, level] = workspace[2, 0, level, lane]
    return out


@kernel
def _compute_loglik(odds: Any, odds_ratio: Any, data: tuple[Array, int, int, int, Array]) -> Any:
    counts, i, mode, n_steps, workspace = data
    _run_search(broadcast(mode * 1.0), odds, broadcast(1.0), odds_ratio, n_steps, workspace)
    loglik = broadcast(0.0)
    for level in range(counts.shape[1]):
        loglik += math.log(maximum(load_full(workspace, (2, 0, level, 0)), 1e-300)) * counts[i, level]
    return loglik


@kernel
def maximize_params(
    counts: Array,
    modes: Array,
    precisions: Array,
    trends: Array,
    n_steps: int,
    max_trend: float,
    n_candidates: int,
    relative_tolerance: float,
    grid: Array,
    grid_log_probability: Array,
) -> None:
    """Increase Σ count ln p for `counts` (case, level), in place.

    Newton's method runs from the previous parameters, and from `n_candidates` points of `grid` (point, logit and
    trend): the best ones, at most one for each mode and block of `SIMD_WIDTH` points.
    `grid_log_probability` is shaped (mode, level, point).
    """
    n_cases, n_levels = counts.shape
    workspace, n_blocks = _create_workspace(n_levels), len(grid) // SIMD_WIDTH
    grid_maxima, grid_logliks = np.empty(n_levels * n_blocks), aligned_zeros(n_levels * n_blocks)
    for i in range(n_cases):
        size, modal_level = 0.0, modes[i]
        for level in range(n_levels):
            size += counts[i, level]
            modal_level = level if n_candidates and counts[i, level] > counts[i, modal_level] else modal_level
        if size == 0 or (n_steps == n_levels - 1 and size - counts[i, modal_level] <= 1e-14 * size):  # a point mass
            modes[i], precisions[i], trends[i] = modal_level, 1.0 if size > 0 else 0.0, 0.0
            continue
        for mode in range(n_levels if n_candidates else 0):
            for block in range(n_blocks):
                logliks = broadcast(0.0)
                for level in range(n_levels):
                    logliks += load_full(grid_log_probability, (mode, level, block * SIMD_WIDTH)) * counts[i, level]
                grid_maxima[mode * n_blocks + block] = reduce_max(logliks)
                store_full(grid_logliks, (mode * n_blocks + block, 0), logliks)
        mode, logit, trend, best_loglik = modes[i], to_logit(precisions[i]), trends[i], -np.inf
        for candidate in range(min(n_candidates, len(grid_maxima)) + 1):
            if candidate:
                best = int(grid_maxima.argmax())
                mode, point = best // n_blocks, best % n_blocks * SIMD_WIDTH + int(grid_logliks[best].argmax())
                if n_candidates == 1 and mode == modes[i] and grid_maxima[best] <= best_loglik:
                    break
                logit, trend, grid_maxima[best] = grid[point, 0], grid[point, 1], -np.inf
            data = counts, i, mode, n_steps, workspace
            logit, trend, loglik = maximize_trend(
                _compute_loglik, data, logit, trend, max_trend, relative_tolerance, best_loglik
            )
            if loglik > best_loglik + 1e-10:
                best_loglik, modes[i], precisions[i], trends[i] = loglik, mode, 1 / (1 + math.exp(-logit)), trend


@kernel
def run_collapsed_metropolis(
    targets: Array, thresholds: Array, changes: Array, offsets: Array, rows: Array, counts: Array, memberships: Array
) -> Array:
    """Accept or reject in turn, with the labels marginalized, the proposals at `targets` (run, cluster, column).

    `changes` (run, cluster, cell) are the relative changes of the cells' probabilities, and `offsets` each column's
    first cell. A proposal is accepted if its log-likelihood ratio exceeds its entry of `thresholds`; `memberships`
    (run, cluster, row) are then updated in place. Returns whether each proposal was accepted.
    """
    is_accepted, increments = np.zeros(len(targets), np.bool_), np.empty(len(rows))
    for index in range(len(targets)):
        run, k, j = targets[index, 0], targets[index, 1], targets[index, 2]
        for i in range(len(rows)):
            increments[i] = memberships[run, k, i] * changes[run, k, offsets[j] + rows[i, j]] if rows[i, j] >= 0 else 0
        terms = broadcast(0.0)
        for i in range(0, len(rows), SIMD_WIDTH):
            terms += math.log(maximum(load(increments, (i,)) + 1.0, 1e-300)) * load(counts, (i,))
        if reduce_sum(terms) > thresholds[index]:
            is_accepted[index] = True
            for i in range(len(rows)):
                memberships[run, k, i] += increments[i]
                for cluster in range(memberships.shape[1]):
                    memberships[run, cluster, i] /= 1 + increments[i]
    return is_accepted
