"""A Newton step that can also estimate the ridge penalty, by MacKay's iteration on the marginal likelihood."""

from typing import NamedTuple

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.jit import kernel
from mixzoo.models.solvers.newton import Ridge, compute_dot

MIN_PENALTY, MAX_PENALTY = 1e-6, 1e6


class PenaltyOptions(NamedTuple):
    estimates_penalty: bool
    is_least_squares: bool  # the log-likelihood is -(residual sum of squares) / 2, and the dispersion is unknown
    total_weight: float  # of the rows


@kernel
def solve_adaptive_ridge_step(
    loglik: float,
    gradient: Array,
    information: Array,
    coefficients: Array,
    ridge: Ridge,
    penalty: float,
    options: PenaltyOptions,
) -> tuple[Array, float, float, float]:
    """A `solve_step` of `run_newton`, for `coefficients` whose first entry is the only intercept.

    The size and the error are both the root mean square change of the linear predictor, weighted by the curvatures.
    For least squares they are 0, because the step is exact.
    """
    offset = coefficients - ridge.prior
    prior_gradient = gradient + information @ offset  # of the quadratic approximation, at `ridge.prior`

    # In the eigenbasis of the intercept's Schur complement, the slopes' equations are diagonal for any penalty.
    pivot, cross_terms = information[0, 0] + ridge.intercept_penalty, information[0, 1:].copy()
    complement, ratios = np.empty((len(cross_terms), len(cross_terms))), cross_terms / pivot
    for a in range(len(complement)):
        for b in range(len(complement)):
            complement[a, b] = information[a + 1, b + 1] - cross_terms[a] * ratios[b]
    eigenvalues, eigenvectors = np.linalg.eigh(complement)
    eigenvalues = np.maximum(eigenvalues, 0)
    rotated_gradient = (prior_gradient[1:] - cross_terms * (prior_gradient[0] / pivot)) @ eigenvectors
    if options.estimates_penalty:
        prior_error = -2 * loglik + compute_dot(offset, gradient + prior_gradient) - prior_gradient[0] ** 2 / pivot
        penalty = _estimate_penalty(penalty, eigenvalues, rotated_gradient, prior_error, options)

    slope_offsets = eigenvectors @ (rotated_gradient / (eigenvalues + penalty))
    step = -offset
    step[0] += (prior_gradient[0] - compute_dot(cross_terms, slope_offsets)) / pivot
    for j in range(1, len(step)):
        step[j] += slope_offsets[j - 1]
    if options.is_least_squares:
        return step, 0.0, 0.0, penalty
    predictor_change = np.sqrt(max(compute_dot(step, information @ step), 0.0) / pivot)
    return step, predictor_change, predictor_change, penalty


@kernel
def _estimate_penalty(
    penalty: float, eigenvalues: Array, gradient: Array, prior_error: float, options: PenaltyOptions
) -> float:
    """MacKay's update: effective degrees of freedom * dispersion / |slopes - prior slopes|².

    `gradient` is in the eigenbasis, and `prior_error` is the residual sum of squares at the prior slopes.
    """
    for _ in range(12 if options.is_least_squares else 1):
        offsets, degrees_of_freedom = gradient / (eigenvalues + penalty), (eigenvalues / (eigenvalues + penalty)).sum()
        dispersion = 1.0
        if options.is_least_squares:
            squared_error = max(prior_error - compute_dot(offsets, gradient + penalty * offsets), 0.0)
            dispersion = (squared_error + 0.01) / max(options.total_weight - degrees_of_freedom - 1, 1.0)
        proposal = (degrees_of_freedom + 1e-3) * dispersion / (compute_dot(offsets, offsets) + 1e-12)
        penalty = min(max(proposal, MIN_PENALTY, penalty / 10), MAX_PENALTY)
    return penalty
