"""The CLERE kernels against enumeration of the groups, with dense covariance matrices."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, special, stats

from mixzoo.inference.clere.model import Params, RotatedData


def create_problem(row_count, column_count, group_count):
    rng = np.random.default_rng(row_count)
    X = rng.normal(size=(row_count, column_count)) + rng.normal(size=(row_count, 1))
    weights = np.array([5.0, 3, 2])[:group_count]
    params = Params(np.array([0.2, 1.5, -1])[:group_count], weights / weights.sum(), np.array([0.5, 0.05]))
    y = X @ rng.choice(params.means, column_count) + rng.normal(0, 0.7, row_count)
    return X, y, params, RotatedData.from_centred(X - X.mean(axis=0), y - y.mean(), row_count - 1)


def enumerate_groups(X, y, params):
    """Every labelling, its posterior probability and its mean coefficients, and the log-likelihood."""
    contrasts = linalg.null_space(np.ones((1, len(y)))).T
    X, y = contrasts @ X, contrasts @ y
    labels = np.array(list(itertools.product(range(len(params.means)), repeat=X.shape[1])))
    covariance = params.variances[0] * np.eye(len(y)) + params.variances[1] * X @ X.T
    residuals = y - params.means[labels] @ X.T
    log_joint = stats.multivariate_normal(cov=covariance).logpdf(residuals) + np.log(params.weights)[labels].sum(axis=1)
    coefficients = params.means[labels] + params.variances[1] * residuals @ np.linalg.solve(covariance, X)
    return labels, special.softmax(log_joint), coefficients, special.logsumexp(log_joint)


@pytest.mark.parametrize("shape", [(5, 7, 2), (4, 5, 3), (9, 4, 3), (6, 8, 1)], ids=str)
def test_sampler_and_loglik_match_enumeration(shape):
    X, y, params, data = create_problem(*shape)
    labels, probabilities, coefficients, loglik = enumerate_groups(X, y, params)
    rng = np.random.default_rng(0)
    memberships, draws = data.sample_labels(params, labels[0], 20_000, 1, rng)
    assert_allclose(memberships, np.einsum("l,ljk->jk", probabilities, np.eye(shape[2])[labels]), atol=0.015)
    counts = np.bincount(np.ravel_multi_index(draws.T, [shape[2]] * shape[1]), minlength=len(labels))
    assert_allclose(counts / len(draws), probabilities, atol=0.015)
    mean = data.compute_coefficients(params, memberships @ params.means)
    assert_allclose(mean, probabilities @ coefficients, atol=0.03)
    assert data.estimate_loglik(params, draws[-1], 20_000, rng) == pytest.approx(loglik, abs=0.1)
