"""Bregman k-means against a reference Lloyd's algorithm on closed-form divergences, and against scikit-learn."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import kl_div
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from mixzoo.core.errors import MixzooError
from mixzoo.inference.kmeans.lloyd import DIVERGENCES, run_kmeans
from mixzoo.models.divergences import Divergence, Mahalanobis
from mixzoo.models.families.exponential.counts import Poisson

MATRIX = np.array([[2, 1, 0], [1, 3, 0], [0, 0, 0.5]])
CLOSED_FORMS = [
    ("euclidean", lambda x, c: (x - c) ** 2),
    ("gkl", kl_div),
    (Poisson(), kl_div),
    ("logistic", lambda x, c: kl_div(x, c) + kl_div(1 - x, 1 - c)),
    ("itakura_saito", lambda x, c: x / c - np.log(x / c) - 1),
    (Mahalanobis(MATRIX), lambda x, c: (x - c) @ MATRIX * (x - c)),
    (np.exp, lambda x, c: np.exp(x) - np.exp(c) * (1 + x - c)),
]


def run_reference_lloyd(rows, weights, centers, closed_form, n_iter):
    for _ in range(n_iter):
        labels = closed_form(rows[:, None], centers).sum(axis=2).argmin(axis=1)
        centers = np.array([np.average(rows[labels == k], 0, weights[labels == k]) for k in range(len(centers))])
    distances = closed_form(rows[:, None], centers).sum(axis=2)
    order = np.argsort(-np.bincount(distances.argmin(axis=1), weights))
    return centers[order], distances[:, order]


@pytest.mark.parametrize(("n_clusters", "n_iter"), [(1, 2), (3, 60), (8, 3), (19, 4)])
@pytest.mark.parametrize(("divergence", "closed_form"), CLOSED_FORMS)
def test_iterations_match_reference_lloyd(divergence, closed_form, n_clusters, n_iter):
    rng = np.random.default_rng(n_clusters)
    rows, weights = rng.random((403, 3)), rng.random(403)
    centers, distances = run_reference_lloyd(rows, weights, rows[:n_clusters], closed_form, n_iter)
    result = run_kmeans(rows, n_clusters, divergence, weights=weights, init=rows[:n_clusters], max_iter=n_iter, tol=0)
    assert_allclose(result.centers, centers, rtol=1e-10)
    assert_allclose(result.compute_distances(rows), distances, atol=1e-8)
    assert_array_equal(result.labels, distances.argmin(axis=1))
    assert_array_equal(result.predict(rows), result.labels)
    assert result.inertia == pytest.approx(weights @ distances.min(axis=1))


@pytest.mark.parametrize("divergence", DIVERGENCES)
def test_integer_weights_equal_shuffled_repeated_rows(divergence):
    rng = np.random.default_rng(0)
    rows, weights = rng.random((60, 3)), rng.integers(4, size=60)
    weighted = run_kmeans(rows, 6, divergence, weights=weights, n_init=2, random_state=1)
    repeated = run_kmeans(rng.permutation(rows.repeat(weights, axis=0)), 6, divergence, n_init=2, random_state=1)
    assert_allclose(weighted.centers, repeated.centers)
    assert_array_equal(weighted.labels, repeated.predict(rows))


def test_seeding_recovers_many_tight_clusters_far_from_origin():
    rng = np.random.default_rng(0)
    true_labels = np.arange(500) % 25
    rows = np.c_[true_labels // 5, true_labels % 5] + rng.normal(0, 1e-4, (500, 2)) + 1e9
    result = run_kmeans(rows, 25, n_init=1, random_state=0)
    assert adjusted_rand_score(true_labels, result.labels) == 1
    assert result.inertia == pytest.approx(KMeans(25, random_state=0).fit(rows - 1e9).inertia_, rel=1e-6)


@pytest.mark.parametrize("divergence", ["gkl", "logistic"])
def test_centers_can_lie_on_domain_boundary(divergence):
    rng = np.random.default_rng(0)
    true_labels = np.arange(300) % 3
    rows = rng.random((300, 12)) < np.array([[1, 0.7, 0.7, 0.7]]).repeat(3, 1) * (
        np.arange(12) % 3 == true_labels[:, None]
    )
    result = run_kmeans(rows, 3, divergence, weights=rng.random(300), random_state=0)
    assert adjusted_rand_score(true_labels, result.labels) == 1
    assert (result.centers == 0).sum() == 24
    assert np.isfinite(result.compute_distances(np.ones((1, 12)))).all()


def test_running_sums_stay_accurate_over_forty_orders_of_magnitude():
    rows = 10 ** np.random.default_rng(0).uniform(-20, 20, (200, 1))
    initial_centers = np.sort(rows, axis=0)[[0, 150, 199]]
    centers, _ = run_reference_lloyd(rows, np.ones(200), initial_centers, CLOSED_FORMS[4][1], 25)
    assert_allclose(
        run_kmeans(rows, 3, "itakura_saito", init=initial_centers, max_iter=25, tol=0).centers, centers, rtol=1e-8
    )


@pytest.mark.parametrize("divergence", DIVERGENCES)
def test_empty_clusters_are_relocated(divergence):
    rows = np.random.default_rng(0).random((40, 2))
    assert run_kmeans(rows, 6, divergence, init=np.full((6, 2), 0.999), max_iter=1).sizes.all()
    result = run_kmeans(rows[:2].repeat([7, 3], axis=0), 4, divergence, random_state=0)
    assert_array_equal(result.sizes, [7, 3, 0, 0])
    assert result.converged
    assert result.inertia == pytest.approx(0, abs=1e-12)


def test_statistic_is_applied_before_clustering():
    rows = np.random.default_rng(0).lognormal(size=(90, 2))
    result = run_kmeans(rows, 3, Divergence(np.square, statistic=np.log), random_state=0)
    assert_allclose(result.centers, run_kmeans(np.log(rows), 3, random_state=0).centers)
    assert_array_equal(result.predict(rows), result.labels)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"divergence": "kl"}, "'gkl'"),
        ({"divergence": Poisson}, "such as Poisson"),
        ({"divergence": np.sqrt}, "not convex"),
        ({"divergence": lambda x: -np.log(x - 1)}, "Column 0, row 0: 1 gives"),
        ({"init": [[1, 2]]}, r"shaped \(2, 2\)"),
        ({"init": [[1, 2], [3, -4]], "divergence": "gkl"}, "-4 in init"),
        ({"tol": -1}, "tol"),
        ({"n_clusters": 7}, "cannot fill 7"),
    ],
)
def test_invalid_options_raise_errors(options, message):
    with pytest.raises(MixzooError, match=message):
        run_kmeans(np.arange(1.0, 13).reshape(6, 2), **{"n_clusters": 2, "random_state": 0} | options)
