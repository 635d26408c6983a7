"""The likelihoods of the response distributions, as the `evaluate` and `differentiate` functions of `run_newton`.

A distribution with one linear predictor is an index, an entry of `RESPONSE_SETTINGS` and a branch of
`_compute_row_terms`. One with several predictors, such as the multinomial, is a pair of functions.
"""

from typing import NamedTuple

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.jit import inline, kernel
from mixzoo.models.e_steps.memberships import normalize_memberships
from mixzoo.models.solvers.newton import StepControl


class ResponseSettings(NamedTuple):
    control: StepControl  # in units of the linear predictor
    intercept_penalty: float  # keeps the intercept finite if the responses are all at one end of their range


GAUSSIAN, BERNOULLI = range(2)
RESPONSE_SETTINGS = (
    # GAUSSIAN: the first step is exact.
    ResponseSettings(StepControl(max_step_size=np.inf, tolerance=np.inf, uses_line_search=False), 1e-9),
    # BERNOULLI: the quadratic approximation holds only in a trust region.
    ResponseSettings(StepControl(max_step_size=3.0, tolerance=0.03, uses_line_search=False), 0.01),
)


@inline
def _compute_row_terms(response: int, y: float, predictor: float) -> tuple[float, float, float]:
    """The log-likelihood of `y` up to a constant, its derivative in `predictor`, and its negated second derivative.

    Only a line search and least squares read the log-likelihood. It is NaN for a `response` that uses neither.
    """
    if response == BERNOULLI:
        mean = 1 / (1 + np.exp(-predictor))
        return np.nan, y - mean, mean * (1 - mean) + 1e-9
    return -((y - predictor) ** 2) / 2, y - predictor, 1.0


class UnivariateData(NamedTuple):
    response: int  # an index into `RESPONSE_SETTINGS`
    design: Array  # (term, row)
    y: Array  # (row,)
    weights: Array  # (row,)
    buffer: Array  # (term, row), overwritten


@kernel
def evaluate_univariate(data: UnivariateData, coefficients: Array) -> tuple[float, tuple[Array, Array]]:
    """The log-likelihood at `coefficients` (term,), and the weighted scores and curvatures (row,)."""
    response, design, y, weights, _ = data
    loglik, predictors, scores, curvatures = 0.0, coefficients @ design, np.empty(len(y)), np.empty(len(y))
    for i in range(len(y)):
        row_loglik, score, curvature = _compute_row_terms(response, y[i], predictors[i])
        loglik += weights[i] * row_loglik
        scores[i], curvatures[i] = weights[i] * score, weights[i] * curvature
    return loglik, (scores, curvatures)


@kernel
def differentiate_univariate(data: UnivariateData, row_terms: tuple[Array, Array]) -> tuple[Array, Array]:
    scores, curvatures = row_terms
    return data.design @ scores, _compute_information(data.design, curvatures, data.buffer)


class MultinomialData(NamedTuple):
    design: Array  # (term, row)
    totals: Array  # (row,): the counts, summed over the classes
    moments: Array  # (class, term): the counts times the transposed design
    reference_coefficients: Array  # (term,): those of the first class, which are fixed
    buffer: Array  # (term, row), overwritten


@kernel
def evaluate_multinomial(data: MultinomialData, free_coefficients: Array) -> tuple[float, Array]:
    """The log-likelihood, and the expected counts (class, row).

    `free_coefficients` are the flattened coefficients (class, term) of all classes but the first.
    """
    design, totals, moments, reference_coefficients, _ = data
    coefficients, term_count = np.empty(moments.shape), len(design)
    for j in range(term_count):
        coefficients[0, j] = reference_coefficients[j]
        for k in range(1, len(moments)):
            coefficients[k, j] = free_coefficients[(k - 1) * term_count + j]
    values, shape = coefficients @ design, (1, len(coefficients))
    maxima, log_normalizers = np.empty((1, len(totals))), np.empty((1, len(totals)))
    batch = values.reshape((*shape, len(totals)))
    normalize_memberships(batch, np.zeros(shape), totals, maxima, log_normalizers, np.zeros(shape))
    return (moments * coefficients).sum() - (log_normalizers * totals).sum(), values


@kernel
def differentiate_multinomial(data: MultinomialData, expected_counts: Array) -> tuple[Array, Array]:
    design, totals, moments, _, buffer = data
    term_count, class_count = len(design), len(expected_counts)
    size = (class_count - 1) * term_count
    information, curvatures = np.zeros((size, size)), np.empty(len(totals))
    for k in range(1, class_count):
        for j in range(1, k + 1):
            for i in range(len(totals)):
                curvatures[i] = expected_counts[k, i] * ((k == j) - expected_counts[j, i] / (totals[i] + 1e-300))
            block = _compute_information(design, curvatures, buffer)
            row, column = (k - 1) * term_count, (j - 1) * term_count
            for a in range(term_count):
                for b in range(term_count):
                    information[row + a, column + b] = information[column + b, row + a] = block[a, b]
    return (moments - expected_counts @ design.T)[1:].ravel(), information


@kernel
def _compute_information(design: Array, curvatures: Array, buffer: Array) -> Array:
    """X diag(`curvatures`) X' for the `design` X (term, row). `buffer` has the shape of X and is overwritten."""
    for j in range(len(design)):
        for i in range(len(curvatures)):
            buffer[j, i] = design[j, i] * curvatures[i]
    return buffer @ design.T
