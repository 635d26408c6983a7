"""The cluster-weighted model of KFC's generative candidates, as the shared EM fits it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

from mixzoo.aggregation.kfc.cluster_weighted import ClusterWeightedModel
from mixzoo.aggregation.kfc.dataset import Dataset
from mixzoo.aggregation.kfc.gating import GatingModel
from mixzoo.aggregation.kfc.local_models import LocalLinearModels

RNG = np.random.default_rng(0)
LABELS = np.arange(200) % 2
INPUTS = RNG.normal(2 * LABELS - 1, 0.5)[:, np.newaxis]
Y = np.where(LABELS, 2, -1) * INPUTS[:, 0] + RNG.normal(0, 0.1, 200)
DATASET = Dataset(INPUTS, INPUTS, Y, np.ones(200), 0)


def fit_model(memberships, max_iter):
    pooled_model = LocalLinearModels.fit_pooled(DATASET)
    model = ClusterWeightedModel(GatingModel.create_gaussian(INPUTS), pooled_model, DATASET)
    return model.fit(memberships, pooled_model, max_iter)


def test_em_recovers_slopes_and_reports_the_joint_log_likelihood():
    params, loglik = fit_model(np.array([INPUTS[:, 0] < 0.3, INPUTS[:, 0] >= 0.3], float), 30)
    intercepts, slopes = params.local_models.coefficients[:, 0].T
    assert_allclose(slopes, [-1, 2], atol=0.1)
    gating = params.gating_model.param_batch
    means, variances = (gating.block_params[0][name].ravel() for name in ("mean", "variance"))
    input_densities = norm.pdf(INPUTS, means, np.sqrt(variances))
    response_densities = norm.pdf(np.c_[Y], intercepts + slopes * INPUTS, np.sqrt(params.noise_variances))
    expected = np.log((input_densities * response_densities) @ gating.weights[0]).sum()
    assert loglik - len(Y) * np.log(2 * np.pi) / 2 == pytest.approx(expected)


def test_em_continues_from_an_empty_cluster():
    memberships = np.array([INPUTS[:, 0] < 0.3, INPUTS[:, 0] >= 0.3, np.zeros(200)], float)
    assert fit_model(memberships, 10)[1] > fit_model(memberships, 1)[1]
