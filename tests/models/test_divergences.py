"""Divergences against their closed forms in SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from scipy.special import kl_div, logsumexp, softmax, xlogy

from mixzoo.core.errors import MixzooError
from mixzoo.models.divergences import Divergence, Mahalanobis


@pytest.mark.parametrize("scale", [1e-20, 1e-5, 1, 1e9])
def test_numerical_gradient_is_accurate_at_any_scale(scale):
    x = np.random.default_rng(0).gamma(1, scale, (20, 3))
    assert_allclose(Divergence(lambda x: -np.log(x)).slopes(x), -1 / x, rtol=1e-7)


def test_numerical_gradient_handles_zero_and_row_generators():
    x = np.array([[0, 1e-17, -2], [1, 5, 0.3]])
    assert_allclose(Divergence(np.exp).slopes(x), np.exp(x), rtol=1e-8)
    assert_allclose(Divergence(lambda x: logsumexp(x, axis=1)).slopes(x), softmax(x, axis=1), rtol=1e-7)


@pytest.mark.parametrize("gradient", [None, lambda x: np.log(x) + 1])
def test_divergence_handles_zeros_in_rows_and_centers(gradient):
    rows, centers = np.array([[0.0, 2], [3, 0]]), np.array([[0.0, 1], [2, 5]])
    actual = Divergence(lambda x: xlogy(x, x), gradient, low=0)(rows, centers)
    expected = kl_div(rows[:, None], centers).sum(axis=2)
    assert_allclose(actual[np.isfinite(expected)], expected[np.isfinite(expected)], rtol=1e-8)
    assert 50 < actual[1, 0] < np.inf


def test_mahalanobis_inverts_the_weighted_covariance_and_ignores_a_constant_column():
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=(50, 3)) @ rng.normal(size=(3, 3)) * [1e-6, 1, 1e6], rng.integers(4, size=50)
    expected = cdist(x, x[:2], "mahalanobis", VI=np.linalg.inv(np.cov(x.T, fweights=weights, ddof=0))) ** 2
    x = np.c_[x, np.full(50, 0.1)]
    assert_allclose(Mahalanobis().bind(x, weights)(x, x[:2]), expected, atol=1e-8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Divergence("square"), "functions"),
        (lambda: Divergence(np.exp, low=1, high=0), "low must be below"),
        (lambda: Divergence(np.exp, closed=True), "each bound"),
        (lambda: Divergence(np.sum)([[1, 2]], [[1, 2]]), "per cell or per row"),
        (lambda: Divergence(np.exp, np.sum)([[1, 2]], [[1, 2]]), "gradient"),
        (lambda: Divergence(np.square, statistic=np.log)([[1, 0]], [[1, 2]]), "Column 1, row 0: 0 has no finite"),
        (lambda: Mahalanobis(np.eye(3)).bind(np.eye(2), np.ones(2)), "2 by 2"),
        (lambda: Mahalanobis([[1, 2], [2, 1]]).bind(np.eye(2), np.ones(2)), "semidefinite"),
    ],
)
def test_invalid_arguments_raise_errors(call, message):
    with pytest.raises(MixzooError, match=message):
        call()
