"""Compiled log-probabilities and the exact M step of zero-inflated counts.

With mean μ per unit of size s, and dispersion φ, every count family has

    ln f(x) = x ln(μ / (1 + φ μ)) - s A + (terms free of μ),    A = ln(1 + φ μ) / φ,

where φ is 0 for a Poisson, 1 for a geometric, -1 for a binomial and 1 / shape for a negative binomial distribution.

A case is one cluster of one run. A cell is a distinct (count, size) of one column. Those of column j start at
`bounds[j, 0]`; the zeros come first and end at `bounds[j, 1]`, and the others end at `bounds[j, 2]`.
"""

import math

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.jit import inline, kernel
from mixzoo.models.component import LOG_ZERO
from mixzoo.models.families.exponential.negative_binomial_kernels import MAX_SHAPE, MIN_SHAPE
from mixzoo.models.families.exponential.polygamma import compute_polygammas
from mixzoo.models.solvers.scalar_newton import take_newton_step

MAX_STEPS = 60
MIN_ZERO_MASS = 1e-100  # its inverse square is still a float
MIN_NONZERO_FRACTION = 1e-10  # below this, 1 - π has too few digits, and the column is fitted without inflation


@inline
def _compute_log_partition(mean: float, dispersion: float) -> float:
    """A, which is finite even for a binomial probability of 1."""
    return math.log1p(max(dispersion * mean, 2.0**-53 - 1)) / dispersion if dispersion else mean


@kernel
def compute_plain_log_masses(
    values: Array, sizes: Array, log_bases: Array, bounds: Array, means: Array, dispersion: float
) -> Array:
    """ln f (case, cell) under `means` (case, column), where `log_bases` are the terms free of μ."""
    out = np.empty((len(means), len(values)))
    for i in range(len(means)):
        for j in range(len(bounds)):
            log_partition = _compute_log_partition(means[i, j], dispersion)
            natural = max(math.log(means[i, j]) - dispersion * log_partition, LOG_ZERO)
            for cell in range(bounds[j, 0], bounds[j, 2]):
                out[i, cell] = max(values[cell] * natural - sizes[cell] * log_partition + log_bases[cell], LOG_ZERO)
    return out


@kernel
def inflate_log_masses(log_masses: Array, bounds: Array, probabilities: Array) -> None:
    """Add structural zeros of `probabilities` (case, column) to `log_masses` (case, cell), in place."""
    for i in range(len(probabilities)):
        for j in range(len(bounds)):
            probability = probabilities[i, j]
            if probability > 0:
                for cell in range(bounds[j, 0], bounds[j, 1]):
                    log_masses[i, cell] = math.log(probability + (1 - probability) * math.exp(log_masses[i, cell]))
                log_complement = max(math.log1p(-probability), LOG_ZERO)
                for cell in range(bounds[j, 1], bounds[j, 2]):
                    log_masses[i, cell] += log_complement


@kernel
def _fit_probability(zero_counts: Array, zero_masses: Array, total: float, start: float) -> float:
    """The π that maximizes the likelihood of `total` values, given f(0) in each cell of zeros.

    It is 0 or solves 1 / Σ(count / p(0)) = 1 / `total`. The left side is concave in π, and linear for one cell.
    """
    zero_total = inverse_sum = 0.0
    for cell in range(len(zero_counts)):
        zero_total += zero_counts[cell]
        inverse_sum += zero_counts[cell] / zero_masses[cell]
    if inverse_sum <= total:
        return 0.0
    if len(zero_counts) == 1:
        return max((zero_total / total - zero_masses[0]) / (1 - zero_masses[0]), 0.0)
    probability = start if start > 0 else zero_total / total
    for _ in range(MAX_STEPS):
        inverse_sum = slope = 0.0
        for cell in range(len(zero_counts)):
            inverse = 1 / (probability + (1 - probability) * zero_masses[cell])
            inverse_sum += zero_counts[cell] * inverse
            slope += zero_counts[cell] * inverse * inverse * (1 - zero_masses[cell])
        step = (inverse_sum / total - 1) * inverse_sum / slope
        probability = min(max(probability + step, probability / 10), zero_total / total)
        if abs(step) < 1e-6 * probability:
            break
    return probability


@kernel
def _fit_mean(
    zero_counts: Array,
    zero_sizes: Array,
    zero_masses: Array,
    nonzero_sums: tuple[float, float, float],
    dispersion: float,
    mean: float,
    probability: float,
) -> tuple[float, float, float]:
    """The joint maximum over μ and π from a start at `mean` and `probability`. `zero_masses` is a work array.

    `nonzero_sums` are the number of nonzero values, their total size and their sum. The unknown is the total size m of
    the values that are not structural zeros: μ = sum / m. The third result is dm/dA at the root, through A alone.
    """
    nonzero_count, nonzero_size, value_sum = nonzero_sums
    total, max_size = nonzero_count, nonzero_size
    for cell in range(len(zero_counts)):
        total += zero_counts[cell]
        max_size += zero_counts[cell] * zero_sizes[cell]
    if nonzero_count <= MIN_NONZERO_FRACTION * total or max_size == nonzero_size:
        return value_sum / max_size if max_size else mean, 0.0, 0.0
    low, high, sensitivity = nonzero_size, max_size, 0.0
    size = min(max(value_sum / mean, low), high)
    for _ in range(MAX_STEPS):
        mean = value_sum / size
        log_partition = _compute_log_partition(mean, dispersion)
        for cell in range(len(zero_counts)):
            zero_masses[cell] = max(math.exp(-zero_sizes[cell] * log_partition), MIN_ZERO_MASS)
        probability = _fit_probability(zero_counts, zero_masses, total, probability)
        expected_size, size_slope = max_size, 0.0  # m as the E step gives it, and its derivative in A
        if probability > 0:
            expected_size, cross_term, information = nonzero_size, 0.0, nonzero_count / (1 - probability) ** 2
            for cell in range(len(zero_counts)):
                mass, cell_size = zero_masses[cell], zero_counts[cell] * zero_sizes[cell]
                inverse = 1 / (probability + (1 - probability) * mass)
                sampled_fraction = (1 - probability) * mass * inverse
                expected_size += cell_size * sampled_fraction
                size_slope -= cell_size * zero_sizes[cell] * sampled_fraction * (1 - sampled_fraction)
                cross_term += cell_size * mass * inverse * inverse
                information += zero_counts[cell] * ((1 - mass) * inverse) ** 2
            size_slope -= cross_term / information * cross_term
        residual = expected_size - size
        derivative = -size_slope * mean / (size * max(1 + dispersion * mean, 2.0**-53)) - 1
        sensitivity = -size_slope / derivative
        low, high = (size, high) if residual > 0 else (low, size)
        proposal = take_newton_step(size, residual, derivative, nonzero_size, max_size)
        if not low <= proposal <= high or (derivative >= 0 and proposal != max_size):
            proposal = math.sqrt(low) * math.sqrt(high)
        if abs(proposal - size) <= 1e-9 * size:
            break
        size = proposal
    return mean, probability, sensitivity


@kernel
def _compute_rising_derivatives(values: Array, counts: Array, shape: float) -> tuple[float, float]:
    """The first two derivatives in `shape` of Σ count (ln Γ(shape + value) - ln Γ(shape)), for increasing `values`."""
    digamma, trigamma = compute_polygammas(shape)
    first = second = first_sum = second_sum = previous = 0.0
    for cell in range(len(values)):
        if values[cell] == previous + 1:
            inverse = 1 / (shape + previous)
            first, second = first + inverse, second - inverse * inverse
        else:
            first, second = compute_polygammas(shape + values[cell])
            first, second = first - digamma, second - trigamma
        first_sum, second_sum = first_sum + counts[cell] * first, second_sum + counts[cell] * second
        previous = values[cell]
    return first_sum, second_sum


@kernel
def fit_inflated_counts(
    values: Array,
    sizes: Array,
    bounds: Array,
    counts: Array,
    means: Array,
    probabilities: Array,
    dispersions: Array,
    is_dispersion_free: bool,
) -> None:
    """Maximize the likelihood of `counts` (case, cell) over the three parameter arrays (case, column), in place.

    A free dispersion is found by Newton's method on the profile likelihood of ln shape, within a bracket.
    """
    work = np.empty(len(values))
    for i in range(len(means)):
        for j in range(len(bounds)):
            zeros, others = slice(bounds[j, 0], bounds[j, 1]), slice(bounds[j, 1], bounds[j, 2])
            nonzero_count = nonzero_size = value_sum = 0.0
            for cell in range(bounds[j, 1], bounds[j, 2]):
                nonzero_count += counts[i, cell]
                nonzero_size += counts[i, cell] * sizes[cell]
                value_sum += counts[i, cell] * values[cell]
            sums = nonzero_count, nonzero_size, value_sum
            mean, probability, dispersion = means[i, j], probabilities[i, j], dispersions[i, j]
            low, high, is_final = 0.0, math.inf, not (is_dispersion_free and value_sum > 0)
            for step_index in range(MAX_STEPS + 1):
                mean, probability, sensitivity = _fit_mean(
                    counts[i, zeros], sizes[zeros], work, sums, dispersion, mean, probability
                )
                if is_final or step_index == MAX_STEPS:
                    break
                shape, size, log_term = 1 / dispersion, value_sum / mean, math.log1p(mean * dispersion)
                score, hessian = _compute_rising_derivatives(values[others], counts[i, others], shape)
                score -= size * log_term
                hessian += value_sum / (shape * (shape + mean)) - sensitivity * (log_term - mean / (shape + mean)) ** 2
                low, high = (shape, high) if score > 0 else (low, shape)
                log_step = take_newton_step(0.0, score, score + shape * hessian, -2.0, 2.0)
                proposal = min(max(shape * math.exp(log_step), MIN_SHAPE), MAX_SHAPE)
                is_final = abs(proposal - shape) < 1e-4 * shape
                dispersion = 1 / (proposal if is_final or low < proposal < high else math.sqrt(low * high))
            means[i, j], probabilities[i, j], dispersions[i, j] = mean, probability, dispersion
