"""Compiled probabilities and M step of the latent Gaussian family, for one column of `m` levels at a time.

A cluster's standardized thresholds are z = scale · threshold - shift, with scale = 1 / sd and shift = mean / sd. The
log-likelihood is concave in z, and so in the scales and shifts given the thresholds, and conversely. A `point` holds
the scales, then the shifts, then the thresholds; Newton's method updates them jointly.
"""

import math
from typing import NamedTuple

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.jit import inline, kernel
from mixzoo.models.solvers.newton import Ridge, StepControl, compute_dot, run_newton

PSEUDOCOUNT = 1e-10  # the fraction of a cluster's size that is added to each level, so that the optimum is finite
MIN_MASS = 1e-280


@inline
def _compute_interval_mass(z: float, below: float, tail: float) -> tuple[float, float]:
    """Φ(z) - Φ(`below`), given the smaller `tail` probability at `below`; and the smaller tail probability at z."""
    z_tail = 0.5 * math.erfc(abs(z) * 0.7071067811865476)
    mass = z_tail - tail if z <= 0 else tail - z_tail if below > 0 else 1 - z_tail - tail
    return max(mass, 0.0), z_tail


@kernel
def compute_masses(mean: Array, sd: Array, thresholds: Array, n_levels: Array) -> Array:
    """The probabilities (case, cell), from `mean` and `sd` (case, column) and `thresholds` (case, threshold)."""
    out = np.empty((len(mean), n_levels.sum()))
    for i in range(len(mean)):
        start = 0
        for j, m in enumerate(n_levels):
            below, tail = -np.inf, 0.0
            for x in range(start, start + m):
                z = (thresholds[i, x - j] - mean[i, j]) / sd[i, j] if x < start + m - 1 else np.inf
                out[i, x], tail = _compute_interval_mass(z, below, tail)
                below = z
            start += m
    return out


@kernel
def _compute_loglik(counts: Array, point: Array, mass: Array) -> float:
    """The log-likelihood of `counts` (cluster, level) at `point`. Writes the probabilities to `mass`."""
    n_clusters, m = counts.shape
    loglik = 0.0
    for k in range(n_clusters):
        below, tail = -np.inf, 0.0
        for x in range(m):
            z = point[k] * point[2 * n_clusters + x] - point[n_clusters + k] if x < m - 1 else np.inf
            mass[k, x], tail = _compute_interval_mass(z, below, tail)
            below = z
            loglik += counts[k, x] * math.log(max(mass[k, x], MIN_MASS))
    return loglik


@kernel
def _compute_derivatives(
    counts: Array, point: Array, mass: Array, score: Array, information: Array, cross_terms: Array
) -> None:
    """Write the gradient to `score`, and the lower triangle of the negative Hessian as `information` + `cross_terms`.

    `information` is positive semidefinite. `cross_terms` (parameter, cluster) come from the second derivative of z in a
    scale and a threshold.
    """
    n_clusters, m = counts.shape
    score[:], information[:], cross_terms[:] = 0.0, 0.0, 0.0
    for k in range(n_clusters):
        # `point` holds this cluster's scale at k, its shift at b, and the threshold above level x at t.
        scale, b = point[k], n_clusters + k
        low, z_low, density_low = 0.0, 0.0, 0.0
        for x in range(m):
            t, high, z, density = 2 * n_clusters + x, 0.0, 0.0, 0.0
            if x < m - 1:
                high = point[t]
                z = scale * high - point[b]
                density = 0.3989422804014327 * math.exp(-0.5 * z * z)
            if mass[k, x] > MIN_MASS:
                n, upper_ratio, lower_ratio = counts[k, x], density / mass[k, x], density_low / mass[k, x]
                upper_curvature, lower_curvature = z * upper_ratio, -z_low * lower_ratio
                scale_score, shift_score = upper_ratio * high - lower_ratio * low, lower_ratio - upper_ratio
                score[k] += n * scale_score
                score[b] += n * shift_score
                information[k, k] += n * (scale_score**2 + upper_curvature * high**2 + lower_curvature * low**2)
                information[b, k] += n * (scale_score * shift_score - upper_curvature * high - lower_curvature * low)
                information[b, b] += n * (shift_score**2 + upper_curvature + lower_curvature)
                for index, ratio, curvature, threshold in (
                    (t, upper_ratio, upper_curvature, high),
                    (t - 1, -lower_ratio, lower_curvature, low),
                ):
                    if ratio != 0:
                        score[index] += n * scale * ratio
                        cross_terms[index, k] -= n * ratio
                        information[index, index] += n * scale**2 * (ratio**2 + curvature)
                        information[index, k] += n * scale * (ratio * scale_score + curvature * threshold)
                        information[index, b] += n * scale * (ratio * shift_score - curvature)
                if 0 < x < m - 1:
                    information[t, t - 1] -= n * scale**2 * upper_ratio * lower_ratio
            low, z_low, density_low = high, z, density


@kernel
def _solve_newton_system(
    information: Array,
    cross_terms: Array,
    cross_weight: float,
    score: Array,
    fixed_indices: tuple[int, int],
    factor: Array,
    step: Array,
) -> bool:
    """Solve (`information` + `cross_weight` `cross_terms`) `step` = `score` by Cholesky factorization into `factor`.

    The step is 0 at `fixed_indices`. Returns False if `cross_weight` is positive and the matrix is indefinite.
    """
    size, n_clusters = cross_terms.shape
    for i in range(size):
        pivot, residual = information[i, i] * (1 + 1e-13), score[i]
        for j in range(i):
            entry = information[i, j] + (cross_weight * cross_terms[i, j] if j < n_clusters else 0.0)
            if i < 2 * n_clusters and j != i - n_clusters:  # different clusters do not interact
                factor[i, j] = 0.0
                continue
            for h in range(j):
                entry -= factor[i, h] * factor[j, h]
            factor[i, j] = entry = entry * factor[j, j]
            pivot -= entry * entry
            residual -= entry * step[j]
        is_fixed = i == fixed_indices[0] or i == fixed_indices[1] or information[i, i] <= 0
        if pivot <= 0 and cross_weight > 0 and not is_fixed:
            return False
        factor[i, i] = 0.0 if is_fixed or pivot <= 0 else 1 / math.sqrt(pivot)  # the diagonal holds reciprocals
        step[i] = residual * factor[i, i]
    for i in range(size - 1, -1, -1):
        step[i] *= factor[i, i]
        for j in range(i):
            step[j] -= factor[i, j] * step[i]
    return True


class _NewtonData(NamedTuple):
    """The `counts` (cluster, level), and buffers that each Newton step overwrites."""

    counts: Array
    mass: Array
    score: Array
    information: Array
    cross_terms: Array
    factor: Array
    step: Array


@inline
def _evaluate_point(data: _NewtonData, point: Array) -> tuple[float, Array]:
    return _compute_loglik(data.counts, point, data.mass), point


@inline
def _differentiate_point(data: _NewtonData, point: Array) -> tuple[Array, Array]:
    _compute_derivatives(data.counts, point, data.mass, data.score, data.information, data.cross_terms)
    return data.score, data.information


@inline
def _solve_step(
    loglik: float,
    score: Array,
    information: Array,
    point: Array,
    ridge: Ridge,
    penalty: float,
    options: tuple[_NewtonData, tuple[int, int]],
) -> tuple[Array, float, float, float]:
    """The step's size is the largest fraction by which it shrinks a scale or the distance between two thresholds."""
    data, fixed_indices = options
    step, n_clusters, size = data.step, len(data.counts), 0.0
    if not _solve_newton_system(information, data.cross_terms, 1.0, score, fixed_indices, data.factor, step):
        _solve_newton_system(information, data.cross_terms, 0.0, score, fixed_indices, data.factor, step)
    for i in range(n_clusters):
        size = max(size, -step[i] / point[i])
    for i in range(2 * n_clusters + 1, len(point)):
        size = max(size, (step[i - 1] - step[i]) / (point[i] - point[i - 1]))
    return step, size, compute_dot(score, step), penalty


@kernel
def _maximize_point(
    data: _NewtonData, point: Array, fixed_indices: tuple[int, int], ridge: Ridge, tolerance: float
) -> None:
    """In place on `point`. The `ridge` has no penalty, and the counts are proportions."""
    control, options = StepControl(0.95, tolerance, True, 1e-15), (data, fixed_indices)
    run_newton(_evaluate_point, _differentiate_point, data, _solve_step, options, point, ridge, 0.0, control, 200)


@kernel
def _initialize_point(counts: Array, point: Array) -> None:
    """Set thresholds near the pooled normal quantiles, and match moments as if each interval were uniform."""
    n_clusters, m = counts.shape
    thresholds, cumulative, total = point[2 * n_clusters :], 0.0, counts.sum()
    for x in range(m - 1):
        cumulative += counts[:, x].sum() / total
        thresholds[x] = 4.91 * (cumulative**0.14 - max(1 - cumulative, 0.0) ** 0.14)  # Tukey's approximation
    for k in range(n_clusters):
        size = total_x = total_square = 0.0
        for x in range(m):
            low = thresholds[x - 1] if x > 0 else thresholds[0] - 1
            high = thresholds[x] if x < m - 1 else thresholds[x - 1] + 1
            size += counts[k, x]
            total_x += counts[k, x] * (low + high) / 2
            total_square += counts[k, x] * (low * low + low * high + high * high) / 3
        point[k] = 1 / math.sqrt(max(total_square / size - (total_x / size) ** 2, 1e-4))
        point[n_clusters + k] = point[k] * total_x / size


@kernel
def _find_fixed_thresholds(counts: Array) -> tuple[int, int]:
    """The outermost thresholds with responses on both sides, or two adjacent ones if fewer than two qualify."""
    m = counts.shape[1]
    low, high = 0, m - 1
    while low < m - 3 and counts[:, low].sum() <= 0:
        low += 1
    while high > low + 2 and counts[:, high].sum() <= 0:
        high -= 1
    return low, high - 1


@kernel
def maximize_params(
    counts: Array, mean: Array, sd: Array, thresholds: Array, n_levels: Array, search_level: int, tolerance: float
) -> None:
    """The M step for the columns of three or more levels, in place on the parameters (run, cluster, ...).

    At `search_level` 0 it starts from the current parameters, at 1 from the better of these and a moment estimate,
    and at 2 from both.
    """
    n_clusters, start = counts.shape[1], 0
    for j, m in enumerate(n_levels):
        first, start = start, start + m
        size = 2 * n_clusters + m - 1
        if m < 3:
            continue
        smoothed, mass = np.empty((n_clusters, m)), np.empty((n_clusters, m))
        proportions, point, other_point = np.empty((n_clusters, m)), np.empty(size), np.empty(size)
        information, cross_terms, factor = np.empty((size, size)), np.empty((size, n_clusters)), np.empty((size, size))
        data = _NewtonData(smoothed, mass, np.empty(size), information, cross_terms, factor, np.empty(size))
        ridge = Ridge(np.zeros(size), np.zeros(size, np.bool_), 0.0)
        for run in range(len(counts)):
            total = counts[run, :, first:start].sum()
            if total <= 0:
                continue
            for k in range(n_clusters):
                pseudocount = PSEUDOCOUNT * max(counts[run, k, first:start].sum() / total, 1e-9)
                for x in range(m):
                    proportions[k, x] = counts[run, k, first + x] / total
                    smoothed[k, x] = proportions[k, x] + pseudocount
                point[k], point[n_clusters + k] = 1 / sd[run, k, j], mean[run, k, j] / sd[run, k, j]
            for x in range(m - 1):
                point[2 * n_clusters + x] = thresholds[run, 0, first - j + x]
            low, high = _find_fixed_thresholds(proportions)
            fixed_indices = 2 * n_clusters + low, 2 * n_clusters + high
            if search_level == 2:
                _maximize_point(data, point, fixed_indices, ridge, tolerance)
            if search_level:
                _initialize_point(smoothed, other_point)
                if search_level == 2:
                    _maximize_point(data, other_point, fixed_indices, ridge, tolerance)
                if _compute_loglik(smoothed, other_point, mass) > _compute_loglik(smoothed, point, mass) + 1e-13:
                    for index in range(len(point)):
                        point[index] = other_point[index]
            if search_level < 2:
                _maximize_point(data, point, fixed_indices, ridge, tolerance)
            # Map the two fixed thresholds onto the scale of the levels' positions.
            origin = point[fixed_indices[0]]
            rescaling = (high - low) / (point[fixed_indices[1]] - origin)
            for k in range(n_clusters):
                mean[run, k, j] = low + 1.5 + rescaling * (point[n_clusters + k] / point[k] - origin)
                sd[run, k, j] = rescaling / point[k]
                for x in range(m - 1):
                    thresholds[run, k, first - j + x] = low + 1.5 + rescaling * (point[2 * n_clusters + x] - origin)
