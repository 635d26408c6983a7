"""Gibbs sweeps over the groups of the coefficients, and the SEM, tempering and annealing loops built on them.

`columns` (column, rank) and `response` (rank,) are in the basis of the left singular vectors. There the elements of
`residuals = response - means[labels] @ columns` are independent given `labels`, with variances
`noise_variance + coefficient_variance * eigenvalues`. `variances` holds those two parameters, in that order.
Kernels update `labels` in place.
"""

from typing import Any

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.jit import fused, kernel, reassociated

MIN_VARIANCE = 1e-10  # relative to the variance of the response; an exact linear relation reaches it
VARIANCE_PRIOR_DF = 2.0  # offsets the downward drift of a log variance in SEM, about 1 degree of freedom, and adds 1
AVERAGING_DELAY = 10  # iterations after the burn-in at which the step size has fallen to 1/2


@reassociated
def _compute_score(columns: Array, j: int, precisions: Array, residuals: Array) -> tuple[float, float]:
    """The gradient and the negative second derivative of the log-likelihood in the mean of coefficient `j`."""
    gradient = curvature = 0.0
    for i in range(len(residuals)):
        weighted = columns[j, i] * precisions[i]
        gradient += weighted * residuals[i]
        curvature += weighted * columns[j, i]
    return gradient, curvature


@fused
def _run_sweep(
    columns: Array, precisions: Array, means: Array, weights: Array, labels: Array, residuals: Array, rng: Any
) -> Array:
    """Draw each label given the others, update `residuals`, and return the conditional probabilities."""
    group_count, log_weights = len(means), np.log(weights)
    probabilities = np.empty((len(labels), group_count))
    for j in range(len(labels)):
        gradient, curvature = _compute_score(columns, j, precisions, residuals)
        previous_mean, maximum, total = means[labels[j]], -np.inf, 0.0
        for k in range(group_count):
            change = means[k] - previous_mean
            probabilities[j, k] = log_weights[k] + change * (gradient - 0.5 * change * curvature)
            maximum = max(maximum, probabilities[j, k])
        for k in range(group_count):
            probabilities[j, k] = 1.0 if probabilities[j, k] == maximum else np.exp(probabilities[j, k] - maximum)
            total += probabilities[j, k]
        threshold, label = rng.random(), 0
        for k in range(group_count):
            probabilities[j, k] /= total
            threshold -= probabilities[j, k]
            label += threshold >= 0 and k < group_count - 1
        if label != labels[j]:
            labels[j], change = label, means[label] - previous_mean
            for i in range(len(residuals)):
                residuals[i] -= change * columns[j, i]
    return probabilities


@fused
def _sum_by_group(columns: Array, labels: Array, group_count: int) -> Array:
    sums = np.zeros((group_count, columns.shape[1]))
    for j in range(len(labels)):
        label = labels[j]
        for i in range(columns.shape[1]):
            sums[label, i] += columns[j, i]
    return sums


@fused
def _estimate_means(sums: Array, response: Array, precisions: Array, prior_precision: float) -> tuple[Array, Array]:
    """Generalized least squares on the summed columns of each group, with a normal prior.

    Also returns the posterior variance of each fitted value.
    """
    weighted = sums * precisions
    information = weighted @ sums.T
    for k in range(len(sums)):
        information[k, k] += prior_precision + 1e-14 * information[k, k]  # nonsingular in floating point too
    solution = np.linalg.inv(information) @ sums
    return solution @ (precisions * response), (solution * sums).sum(axis=0)


@fused
def _estimate_variances(
    eigenvalues: Array, squares: Array, null_count: float, null_squares: float, variances: Array
) -> Array:
    """One fixed-point step toward the mode of the log variances, from the expected squared residuals `squares`.

    Each variance has a beta prime prior with median 1, the variance of the response, which keeps it from 0.
    """
    observed = np.array([VARIANCE_PRIOR_DF + null_squares / variances[0], VARIANCE_PRIOR_DF])
    expected = 2 * VARIANCE_PRIOR_DF * variances / (1 + variances)
    expected[0] += null_count
    for i in range(len(squares)):
        precision = 1 / (variances[0] + variances[1] * eigenvalues[i])
        for k, proportion in enumerate((variances[0] * precision, variances[1] * eigenvalues[i] * precision)):
            observed[k] += proportion * squares[i] * precision
            expected[k] += proportion
    return np.maximum(variances * observed / expected, MIN_VARIANCE)


@kernel
def run_sem(
    columns: Array,
    response: Array,
    eigenvalues: Array,
    null_count: float,
    null_squares: float,
    means: Array,
    weights: Array,
    variances: Array,
    labels: Array,
    fixed_count: int,
    iteration_count: int,
    rng: Any,
) -> None:
    """Alternate sweeps and M steps, updating the parameters in place. The first `fixed_count` means stay 0.

    In the second half, a decreasing step size averages the M steps.
    """
    column_count, group_count = len(labels), len(means)
    residuals = response - means @ _sum_by_group(columns, labels, group_count)
    for iteration in range(iteration_count):
        step = 1 / (1 + max(iteration - iteration_count // 2, 0) / AVERAGING_DELAY)
        precisions = 1 / (variances[0] + variances[1] * eigenvalues)
        if group_count > 1:
            _run_sweep(columns, precisions, means, weights, labels, residuals, rng)
        sums = _sum_by_group(columns, labels, group_count)
        fitted_variances = np.zeros(len(response))
        if group_count > fixed_count:
            # Under the prior, one column alone explains about as much variance as the response has.
            estimates, fitted_variances = _estimate_means(sums[fixed_count:], response, precisions, 1 / column_count)
            for k in range(fixed_count, group_count):
                means[k] += step * (estimates[k - fixed_count] - means[k])
        residuals = response - means @ sums
        # Without `fitted_variances`, the variances would shrink at every iteration until the labels stop moving.
        squares = residuals**2 + fitted_variances
        estimates = _estimate_variances(eigenvalues, squares, null_count, null_squares, variances)
        variances += step * (estimates - variances)
        # A pseudo-count of 1/2 keeps an empty group from being an absorbing state.
        counts = np.bincount(labels, minlength=group_count) + 0.5
        weights += step * (counts / counts.sum() - weights)


@kernel
def run_parallel_tempering(
    columns: Array,
    residuals: Array,
    precisions: Array,
    means: Array,
    weights: Array,
    labels: Array,
    powers: Array,
    draw_count: int,
    thinning: int,
    rng: Any,
) -> tuple[Array, Array]:
    """Rao-Blackwellized memberships (column, group), and the labels (draw, column) of every `thinning`-th sweep.

    `labels` and `residuals` have one row for each of the `powers` of the likelihood, the last of which is 1.
    Even and odd pairs of adjacent powers propose to exchange their states in turn.
    """
    column_count, rows, energies = len(columns), np.arange(len(powers)), np.empty(len(powers))
    memberships, draws = np.zeros((column_count, len(means))), np.empty((draw_count, column_count), np.intp)
    for iteration in range(draw_count * thinning):
        for level, row in enumerate(rows):
            tempered = powers[level] * precisions
            probabilities = _run_sweep(columns, tempered, means, weights, labels[row], residuals[row], rng)
            energies[level] = 0.5 * (residuals[row] @ (precisions * residuals[row]))
        memberships += probabilities
        for j in range(column_count):
            draws[iteration // thinning, j] = labels[rows[-1], j]
        for level in range(iteration % 2, len(powers) - 1, 2):
            if np.log(rng.random()) < (powers[level + 1] - powers[level]) * (energies[level + 1] - energies[level]):
                rows[level], rows[level + 1] = rows[level + 1], rows[level]
    return memberships / (draw_count * thinning), draws


@kernel
def run_annealing(
    columns: Array,
    residuals: Array,
    precisions: Array,
    means: Array,
    weights: Array,
    labels: Array,
    powers: Array,
    rng: Any,
) -> float:
    """The log importance weight of one path along which the likelihood is raised to each of `powers`."""
    log_weight = 0.0
    for index in range(1, len(powers)):
        log_weight -= 0.5 * (powers[index] - powers[index - 1]) * (residuals @ (precisions * residuals))
        _run_sweep(columns, powers[index] * precisions, means, weights, labels, residuals, rng)
    return log_weight
