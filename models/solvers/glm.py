"""Weighted, ridge-penalized generalized linear models.

Each fit updates its coefficients in place from a warm start and takes a bounded number of Newton steps, as the
M step of a generalized EM does. The first coefficient of a model is its intercept; the others are its slopes.
"""

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.jit import kernel
from mixzoo.models.solvers.adaptive_ridge import PenaltyOptions, solve_adaptive_ridge_step
from mixzoo.models.solvers.newton import Ridge, StepControl, compute_dot, run_newton, solve_fixed_ridge_step
from mixzoo.models.solvers.responses import (
    GAUSSIAN,
    RESPONSE_SETTINGS,
    MultinomialData,
    UnivariateData,
    differentiate_multinomial,
    differentiate_univariate,
    evaluate_multinomial,
    evaluate_univariate,
)

MIN_ROW_WEIGHT = 1e-3  # `fit_glm` skips rows at or below this weight
MULTINOMIAL_CONTROL = StepControl(max_step_size=20.0, tolerance=1.0, uses_line_search=True)
MULTINOMIAL_JITTER = 1e-9  # separated classes make the information singular


@kernel
def fit_glm(
    inputs: Array,
    targets: Array,
    weights: Array,
    coefficients: Array,
    penalties: Array,
    prior_coefficients: Array,
    response: int,
    estimates_penalty: bool,
    max_steps: int,
) -> None:
    """Fit a regression of each target under each set of row weights.

    Each fit minimizes deviance / 2 + penalty |slopes - prior slopes|² / 2.

    Parameters
    ----------
    inputs : (row, input)
    targets : (target, row)
    weights : (model, row)
    coefficients : (model, target, 1 + input)
        The warm start, overwritten with the result.
    penalties : (model, target)
        The ridge penalties. With `estimates_penalty` they are overwritten by MacKay's fixed-point iteration for
        the maximum of the marginal likelihood.
    prior_coefficients : (target, 1 + input)
        The centre of the penalty, and the result for a model without rows.
    response
        The distribution of the targets: an index from `responses`, such as `GAUSSIAN` or `BERNOULLI`.
    max_steps
        The maximum number of Newton steps, at least 1. A `GAUSSIAN` regression takes one.
    """
    term_count = inputs.shape[1] + 1
    control, intercept_penalty = RESPONSE_SETTINGS[response]
    is_slope = np.arange(term_count) > 0
    for k in range(len(weights)):
        rows = np.flatnonzero(weights[k] > MIN_ROW_WEIGHT)
        if not len(rows):
            for t in range(len(targets)):
                for j in range(term_count):
                    coefficients[k, t, j] = prior_coefficients[t, j]
            continue
        row_weights = weights[k][rows]
        design, means = _create_centered_design(inputs, rows, row_weights)
        buffer = np.empty(design.shape)
        options = PenaltyOptions(estimates_penalty, response == GAUSSIAN, row_weights.sum())
        for t in range(len(targets)):
            estimate, prior = coefficients[k, t].copy(), prior_coefficients[t].copy()
            estimate[0] += compute_dot(estimate, means)
            prior[0] += compute_dot(prior, means)
            penalties[k, t] = run_newton(
                evaluate_univariate,
                differentiate_univariate,
                UnivariateData(response, design, targets[t][rows], row_weights, buffer),
                solve_adaptive_ridge_step,
                options,
                estimate,
                Ridge(prior, is_slope, intercept_penalty),
                penalties[k, t],
                control,
                max_steps,
            )
            estimate[0] -= compute_dot(estimate, means)
            for j in range(term_count):
                coefficients[k, t, j] = estimate[j]


@kernel
def _create_centered_design(inputs: Array, rows: Array, weights: Array) -> tuple[Array, Array]:
    """The design matrix (term, row) of ones and centred inputs, and the weighted means (term,) subtracted."""
    term_count, total_weight = inputs.shape[1] + 1, weights.sum()
    design, means = np.ones((term_count, len(rows))), np.zeros(term_count)
    for i, row in enumerate(rows):
        for j in range(1, term_count):
            design[j, i] = inputs[row, j - 1]
            means[j] += weights[i] * inputs[row, j - 1]
    for j in range(1, term_count):
        mean = means[j] = means[j] / total_weight
        for i in range(len(rows)):
            design[j, i] -= mean
    return design, means


@kernel
def fit_multinomial_logit(design: Array, counts: Array, coefficients: Array, penalty: float, max_steps: int) -> None:
    """Increase log-likelihood - penalty |slopes|² / 2 by Newton steps with a backtracking line search.

    The iteration stops after `max_steps`, or after a step whose squared Newton decrement is at most 1.

    Parameters
    ----------
    design : (term, row)
        Its first term is 1.
    counts : (model, class, row)
        The weight of each class in each row.
    coefficients : (model, class, term)
        The warm start, overwritten with the result. Those of the first class are held fixed.
    """
    class_count, term_count = coefficients.shape[1:]
    buffer, is_slope = np.empty(design.shape), np.arange((class_count - 1) * term_count) % term_count > 0
    ridge = Ridge(np.zeros(len(is_slope)), is_slope, 0.0)
    for m in range(len(counts) if class_count > 1 else 0):
        run_newton(
            evaluate_multinomial,
            differentiate_multinomial,
            MultinomialData(design, counts[m].sum(axis=0), counts[m] @ design.T, coefficients[m, 0], buffer),
            solve_fixed_ridge_step,
            MULTINOMIAL_JITTER,
            coefficients[m, 1:].reshape(-1),
            ridge,
            penalty,
            MULTINOMIAL_CONTROL,
            max_steps,
        )
