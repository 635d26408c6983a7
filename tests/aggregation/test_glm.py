"""The GLM solvers against scikit-learn and their optimality conditions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_softmax, softmax
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge

from mixzoo.models.solvers import newton
from mixzoo.models.solvers.adaptive_ridge import PenaltyOptions, solve_adaptive_ridge_step
from mixzoo.models.solvers.glm import fit_glm, fit_multinomial_logit
from mixzoo.models.solvers.responses import BERNOULLI, GAUSSIAN
from mixzoo.models.solvers.ridge_path import fit_ridge_path

RNG = np.random.default_rng(0)
INPUTS, WEIGHTS = RNG.normal(1, 1, (80, 3)), RNG.uniform(0.5, 2, 80)
Y = INPUTS @ [1, -2, 0] + RNG.normal(size=80)


def test_linear_regression_matches_weighted_ridge_around_the_prior():
    prior, coefficients = np.array([[0.0, 0.5, 0.5, 0.5]]), np.ones((2, 1, 4))
    weights = np.array([WEIGHTS, np.zeros(80)])
    fit_glm(INPUTS, Y[np.newaxis], weights, coefficients, np.full((2, 1), 7.0), prior, GAUSSIAN, False, 1)
    reference = Ridge(7).fit(INPUTS, Y - INPUTS @ prior[0, 1:], WEIGHTS)
    assert_allclose(coefficients[0, 0], np.r_[reference.intercept_, reference.coef_] + prior[0], atol=1e-8)
    assert_allclose(coefficients[1], prior)


def test_logistic_regression_matches_weighted_scikit_learn():
    labels, coefficients = (Y > 0) * 1.0, np.zeros((1, 1, 4))
    penalties, prior = np.full((1, 1), 2.0), np.zeros((1, 4))
    for _ in range(3):
        fit_glm(INPUTS, labels[np.newaxis], WEIGHTS[np.newaxis], coefficients, penalties, prior, BERNOULLI, False, 25)
    # The intercept at the mean input has a penalty of 0.01, which scaling its column turns into 2.
    means, scale = np.average(INPUTS, 0, WEIGHTS), np.sqrt(2 / 0.01)
    reference = LogisticRegression(alpha=2, fit_intercept=False, solver="newton-cholesky", tol=1e-12)
    expected = reference.fit(np.c_[np.full(80, scale), INPUTS - means], labels, WEIGHTS).coef_[0]
    assert_allclose(coefficients[0, 0], np.r_[expected[0] * scale - expected[1:] @ means, expected[1:]], atol=1e-7)


def test_multinomial_line_search_increases_loglik_from_a_distant_start():
    design = np.vstack([np.ones(80), INPUTS.T]).copy(order="C")
    counts = np.ascontiguousarray(softmax(np.outer([0, 1, -1], Y), axis=0) * WEIGHTS)
    coefficients, logliks = np.random.default_rng(1).normal(0, 10, (1, 3, 4)), []
    for _ in range(8):
        logliks.append((counts * log_softmax(coefficients[0] @ design, axis=0)).sum())
        fit_multinomial_logit(design, counts[np.newaxis], coefficients, 0.0, 1)
    assert (np.diff(logliks) > 0).all()


@pytest.mark.parametrize("penalty", [0.0, 5.0])
def test_warm_started_multinomial_logit_converges_to_zero_gradient(penalty):
    design = np.vstack([np.ones(80), INPUTS.T]).copy(order="C")
    counts = np.ascontiguousarray(softmax(np.outer([0, 1, -1], Y), axis=0) * WEIGHTS)
    coefficients = np.zeros((1, 3, 4))
    for _ in range(20):
        fit_multinomial_logit(design, counts[np.newaxis], coefficients, penalty, 1)
    residuals = counts - softmax(coefficients[0] @ design, axis=0) * WEIGHTS
    gradient = residuals @ design.T - penalty * coefficients[0] * [0, 1, 1, 1]
    assert_allclose(gradient[1:], 0, atol=1e-4)
    assert not coefficients[0, 0].any()


def test_newton_solver_fits_another_likelihood_like_scikit_learn():
    design, y = np.c_[np.ones(80), INPUTS], np.random.default_rng(2).poisson(np.exp(4 + Y / 3))

    def evaluate(_, coefficients):
        means = np.exp(design @ coefficients)
        return y @ (design @ coefficients) - means.sum(), means

    def differentiate(_, means):
        return (y - means) @ design, (design.T * means) @ design

    coefficients, ridge = np.zeros(4), newton.Ridge(np.zeros(4), np.arange(4) > 0, 0.0)
    options, control = PenaltyOptions(False, False, 80.0), newton.StepControl(np.inf, 1e-8, True)
    newton.run_newton.py_func(
        evaluate, differentiate, None, solve_adaptive_ridge_step, options, coefficients, ridge, 8.0, control, 50
    )
    reference = PoissonRegressor(alpha=8 / 80, solver="newton-cholesky", tol=1e-12).fit(INPUTS, y)
    assert_allclose(coefficients, np.r_[reference.intercept_, reference.coef_], atol=1e-6)


def test_ridge_path_matches_explicit_leave_one_out_fits():
    weights, penalties = WEIGHTS / WEIGHTS.mean(), (20, 0.5)
    for penalty, fit in zip(penalties, fit_ridge_path(INPUTS, Y[:, np.newaxis], WEIGHTS, penalties), strict=True):
        reference = Ridge(penalty).fit(INPUTS, Y, weights)
        assert_allclose(np.r_[fit.intercept, fit.slopes[:, 0]], np.r_[reference.intercept_, reference.coef_])
        without_first_row = Ridge(penalty).fit(INPUTS[1:], Y[1:], weights[1:])
        assert_allclose(fit.loo_residuals[0], Y[0] - without_first_row.predict(INPUTS[:1]))
