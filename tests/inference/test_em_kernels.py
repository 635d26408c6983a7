"""The kernels of the EM loop against plain NumPy."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from mixzoo.inference.em import kernels


def test_runs_with_empty_clusters_or_non_finite_statistics_are_degenerate():
    statistics = np.random.default_rng(0).uniform(1, 2, (5, 3, 4))
    statistics[1, 2, 0], statistics[2, 0, 3], statistics[3, 1, 1] = 1e-3, np.nan, -np.inf
    weights, is_degenerate = np.empty((5, 3)), np.empty(5, bool)
    assert kernels.compute_mixing_weights(statistics, 1e-3, weights, is_degenerate) == 3
    assert_array_equal(is_degenerate, [False, True, True, True, False])
    assert_allclose(weights, statistics[..., 0] / statistics[..., 0].sum(axis=1, keepdims=True))


def test_extrapolation_reaches_the_limit_of_a_geometric_sequence():
    limit, error = np.random.default_rng(0).normal(size=(2, 2, 3, 4))
    step_length, extrapolated = np.empty(2), np.empty(limit.shape)
    sequence = [limit + 0.9**power * error for power in range(3)]
    kernels.extrapolate_statistics(*sequence, np.array([100.0, 4.0]), step_length, extrapolated)
    assert_allclose(step_length, [10, 4])
    assert_allclose(extrapolated, limit + np.array([0, 0.36])[:, None, None] * error, atol=1e-10)
