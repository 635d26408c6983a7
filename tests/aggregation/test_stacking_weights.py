"""Stacking weights against closed forms and their optimality condition."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

from mixzoo.aggregation.averaging import compute_stacking_weights


def test_models_with_disjoint_supports_get_their_proportions_of_the_counts():
    counts = np.array([1.0, 300.0, 10_000.0])
    assert_allclose(compute_stacking_weights(np.where(np.eye(3), 0, -np.inf), counts), counts / counts.sum(), atol=1e-7)


def test_identical_models_get_equal_weights_and_a_dominated_model_gets_none():
    elpd = np.random.default_rng(0).normal(size=50) - np.c_[[0, 0, 0.001]]
    assert_allclose(compute_stacking_weights(elpd, np.ones(50)), [0.5, 0.5, 0], atol=1e-7)


@pytest.mark.parametrize("model_count", [1, 2, 6, 20])
@pytest.mark.parametrize("scale", [0.03, 2.0])
def test_stacking_weights_have_a_small_duality_gap(model_count, scale):
    rng = np.random.default_rng(model_count)
    locations, log_scales = rng.normal(0, scale, (2, model_count, 1))
    elpd, counts = norm.logpdf(rng.standard_t(3, 300), locations, np.exp(log_scales / 2)), rng.uniform(0.5, 2, 300)
    weights, densities = compute_stacking_weights(elpd, counts), np.exp(elpd - elpd.max(axis=0))
    assert weights.min() >= 0
    assert_allclose(weights.sum(), 1)
    assert (densities @ (counts / (weights @ densities))).max() - counts.sum() < 1e-4
