"""Compiled probabilities, score and M step of CUB.

At a fixed feeling, the log-likelihood is concave in the weights of the components. The M step profiles them out and
searches the feeling for every local maximum. `weight` is that of the binomial, 1 - uncertainty. A case is one cluster
of one run, `m` is a number of levels, and `shelter_code` is -1 without a shelter. `best` holds the feeling,
uncertainty, shelter and log-likelihood of the best candidate so far.
"""

import math

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.jit import inline, kernel
from mixzoo.models.solvers.scalar_newton import maximize_precision

EPSILON = 1e-12  # the distance from 0 and 1 that keeps every probability positive and every derivative finite


@inline
def _fill_binomial(feeling: float, m: int, out: Array) -> None:
    # The recurrence starts at the more probable end, so that only negligible terms underflow.
    larger = max(feeling, 1 - feeling)
    term, odds = larger ** (m - 1), (1 - larger) / larger
    for x in range(m):
        out[m - 1 - x if feeling > 0.5 else x] = term
        term *= odds * (m - 1 - x) / (x + 1)


@inline
def _fill_masses(feeling: float, uncertainty: float, shelter: float, shelter_code: int, m: int, out: Array) -> None:
    _fill_binomial(feeling, m, out)
    for x in range(m):
        out[x] = (1 - shelter) * ((1 - uncertainty) * out[x] + uncertainty / m) + shelter * (x == shelter_code)


@kernel
def compute_masses(feeling: Array, uncertainty: Array, shelter: Array, shelter_codes: Array, n_levels: Array) -> Array:
    """The probabilities (case, cell) under parameters (case, column)."""
    out = np.empty((len(feeling), n_levels.sum()))
    for i in range(len(feeling)):
        start = 0
        for j, m in enumerate(n_levels):
            _fill_masses(feeling[i, j], uncertainty[i, j], shelter[i, j], shelter_codes[j], m, out[i, start:])
            start += m
    return out


@kernel
def compute_gradients(counts: Array, values: Array, shelter_codes: Array, n_levels: Array) -> Array:
    """The gradient of the log-likelihood of `counts` (case, cell) in `values` (case, column, parameter)."""
    out, reduced = np.zeros(values.shape), np.empty(counts.shape[1])
    for i in range(len(counts)):
        start = 0
        for j, m in enumerate(n_levels):
            feeling, uncertainty, shelter = values[i, j, 0], values[i, j, 1], values[i, j, 2]
            # The binomial and its derivative both follow from the binomial with one trial fewer.
            _fill_binomial(feeling, m - 1, reduced)
            for x in range(m):
                below, at = reduced[x - 1] if x > 0 else 0.0, reduced[x] if x < m - 1 else 0.0
                binomial, indicator = feeling * below + (1 - feeling) * at, x == shelter_codes[j]
                mixture = (1 - uncertainty) * binomial + uncertainty / m
                ratio = counts[i, start + x] / max((1 - shelter) * mixture + shelter * indicator, 1e-300)
                out[i, j, 0] += ratio * (1 - shelter) * (1 - uncertainty) * (m - 1) * (below - at)
                out[i, j, 1] += ratio * (1 - shelter) * (1 / m - binomial)
                out[i, j, 2] += ratio * (indicator - mixture)
            start += m
    return out


@inline
def _compute_weight_derivatives(weight: float, data: tuple[Array, Array, float, float, int]) -> tuple[float, float]:
    counts, binomial, scale, uniform, excluded_level = data
    score = hessian = 0.0
    for x in range(len(counts)):
        if x != excluded_level:
            difference = scale * binomial[x] - uniform
            ratio = difference / (uniform + weight * difference)
            score += counts[x] * ratio
            hessian -= counts[x] * ratio * ratio
    return score, hessian


@inline
def _maximize_weight(
    counts: Array, binomial: Array, scale: float, uniform: float, excluded_level: int, weight: float
) -> float:
    """The optimal weight of `scale` times `binomial` against the constant `uniform`, starting from `weight`."""
    score_at_zero = score_at_one = 0.0
    for x in range(len(counts)):
        if x != excluded_level:
            difference = scale * binomial[x] - uniform
            score_at_zero += counts[x] * difference
            score_at_one += counts[x] * difference / (scale * binomial[x] + EPSILON * uniform)
    if score_at_zero <= 0:
        return 0.0
    if score_at_one >= 0:
        return 1 - EPSILON
    data, start = (counts, binomial, scale, uniform, excluded_level), min(max(weight, 0.01), 0.999)
    return min(maximize_precision(_compute_weight_derivatives, data, start, 0.0), 1 - EPSILON)


@kernel
def _compute_profile(
    counts: Array, shelter_code: int, feeling: float, weight: float, binomial: Array
) -> tuple[float, float, float]:
    """The optimal weight and shelter at `feeling`, and a score with the sign of the profile likelihood's derivative.

    The score omits the factor `weight`. Where that is 0 and the profile is constant, the score still gives the
    direction in which a maximum can lie. `counts` must sum to 1, and `binomial` is overwritten.
    """
    m, shelter = len(counts), 0.0
    _fill_binomial(feeling, m, binomial)
    if shelter_code >= 0:
        # The shelter fits its level exactly, which leaves the distribution conditional on the other levels.
        other_mass = 0.0
        for x in range(m):
            other_mass += binomial[x] * (x != shelter_code)
        conditional_weight = _maximize_weight(counts, binomial, 1 / other_mass, 1 / (m - 1), shelter_code, weight)
        total = conditional_weight / other_mass + (1 - conditional_weight) * m / (m - 1)
        weight = conditional_weight / other_mass / total
        shelter = min(1 - (1 - counts[shelter_code]) * total, 1 - EPSILON)
    if shelter <= 0:
        weight, shelter = _maximize_weight(counts, binomial, 1.0, 1 / m, -1, weight), 0.0
    score = 0.0
    for x in range(m):
        mass = (1 - shelter) * (weight * binomial[x] + (1 - weight) / m) + shelter * (x == shelter_code)
        score += counts[x] * binomial[x] * (x - (m - 1) * feeling) / mass
    return weight, shelter, score / (feeling * (1 - feeling))


@kernel
def _find_score_root(
    counts: Array,
    shelter_code: int,
    low: float,
    low_score: float,
    high: float,
    high_score: float,
    weight: float,
    buffer: Array,
) -> float:
    """The feeling between `low` and `high` at which the profile score changes sign, by the Illinois method."""
    feeling, last_side = low, 0
    for iteration in range(80):
        fraction = low_score / (low_score - high_score)
        # Scores near 0 and 1 can be so large that interpolation is uninformative, so bisect.
        fraction = 0.5 if iteration < 3 and not 1e-3 < fraction < 1 - 1e-3 else fraction
        previous, feeling = feeling, low + (high - low) * fraction
        weight, _, score = _compute_profile(counts, shelter_code, feeling, weight, buffer)
        if abs(score) < 1e-7 or (abs(feeling - previous) < 1e-9 and abs(score) < 1e-3):
            break
        if score > 0:
            high_score /= 2 if last_side > 0 else 1
            low, low_score, last_side = feeling, score, 1
        else:
            low_score /= 2 if last_side < 0 else 1
            high, high_score, last_side = feeling, score, -1
        if max(low_score, -high_score) > 1e4 * min(low_score, -high_score) and iteration % 4 == 3:
            low_score, high_score, last_side = 1.0, -1.0, 0
    return feeling


@kernel
def _compute_loglik(
    counts: Array, shelter_code: int, feeling: float, uncertainty: float, shelter: float, buffer: Array
) -> float:
    _fill_masses(feeling, uncertainty, shelter, shelter_code, len(counts), buffer)
    loglik = 0.0
    for x in range(len(counts)):
        loglik += counts[x] * math.log(buffer[x] + 1e-300)
    return loglik


@kernel
def _update_best(counts: Array, shelter_code: int, feeling: float, weight: float, best: Array, buffer: Array) -> None:
    """Replace `best` by the profile at `feeling`, unless that has a lower log-likelihood."""
    weight, shelter, _ = _compute_profile(counts, shelter_code, feeling, weight, buffer)
    loglik = _compute_loglik(counts, shelter_code, feeling, 1 - weight, shelter, buffer)
    if loglik >= best[3]:
        best[0], best[1], best[2], best[3] = feeling, 1 - weight, shelter, loglik


@kernel
def _search_locally(counts: Array, shelter_code: int, best: Array, buffer: Array) -> None:
    """Update `best` with the nearest local maximum uphill, which is bracketed by doubling steps."""
    feeling, step = min(max(best[0], EPSILON), 1 - EPSILON), 0.01
    weight, _, score = _compute_profile(counts, shelter_code, feeling, 1 - best[1], buffer)
    while abs(score) > 1e-7 and feeling != (1 - EPSILON if score > 0 else EPSILON):
        next_feeling = min(max(feeling + math.copysign(step, score), EPSILON), 1 - EPSILON)
        weight, _, next_score = _compute_profile(counts, shelter_code, next_feeling, weight, buffer)
        if score * next_score < 0:
            low, low_score = min(feeling, next_feeling), max(score, next_score)
            high, high_score = max(feeling, next_feeling), min(score, next_score)
            feeling = _find_score_root(counts, shelter_code, low, low_score, high, high_score, weight, buffer)
            break
        feeling, score, step = next_feeling, next_score, 2 * step
    _update_best(counts, shelter_code, feeling, weight, best, buffer)


@kernel
def _search_grid(counts: Array, shelter_code: int, grid: Array, best: Array, buffer: Array) -> None:
    """Update `best` with every local maximum that `grid` brackets, and with its endpoints."""
    weight, previous_score, mean = 0.5, 0.0, 0.0
    for x in range(len(counts)):
        mean += counts[x] * x / (len(counts) - 1)
    # The maximum of the pure binomial can be closer to a local minimum than any grid resolves.
    _update_best(counts, shelter_code, min(max(mean, EPSILON), 1 - EPSILON), weight, best, buffer)
    for index, feeling in enumerate(grid):
        weight, _, score = _compute_profile(counts, shelter_code, feeling, weight, buffer)
        if (index == 0 and score <= 0) or (index == len(grid) - 1 and score > 0):
            _update_best(counts, shelter_code, feeling, weight, best, buffer)
        elif previous_score > 0 >= score:
            low = grid[index - 1]
            root = _find_score_root(counts, shelter_code, low, previous_score, feeling, score, weight, buffer)
            _update_best(counts, shelter_code, root, weight, best, buffer)
        previous_score = score


@kernel
def maximize_params(counts: Array, values: Array, shelter_codes: Array, n_levels: Array, grid_density: int) -> None:
    """The M step for `counts` (case, cell), in place on `values` (case, column, parameter).

    The parameters are the feeling, the uncertainty and the shelter. The grid has about `grid_density` √m points;
    a `grid_density` of 0 selects the local search.
    """
    start, best = 0, np.empty(4)
    for j, m in enumerate(n_levels):
        proportions, buffer = np.empty(m), np.empty(m)
        # The grid is uniform on the arcsine scale, which stabilizes the binomial variance.
        angles = np.linspace(0, np.pi / 2, 2 + int(grid_density * math.sqrt(m)))
        grid = np.clip(np.sin(angles) ** 2, EPSILON, 1 - EPSILON)
        for i in range(len(counts)):
            total = counts[i, start : start + m].sum()
            if total <= 0:
                continue
            for x in range(m):
                proportions[x] = counts[i, start + x] / total
            best[0], best[1], best[2] = values[i, j, 0], values[i, j, 1], values[i, j, 2]
            best[3] = _compute_loglik(proportions, shelter_codes[j], best[0], best[1], best[2], buffer)
            if m == 2:  # the binomial alone is saturated
                best[0], best[1], best[2] = min(max(proportions[1], EPSILON), 1 - EPSILON), 0.0, 0.0
            elif grid_density:
                _search_grid(proportions, shelter_codes[j], grid, best, buffer)
            else:
                _search_locally(proportions, shelter_codes[j], best, buffer)
            values[i, j, 0], values[i, j, 1], values[i, j, 2] = best[0], best[1], best[2]
        start += m
