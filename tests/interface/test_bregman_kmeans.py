"""The scikit-learn interface of BregmanKMeans."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.cluster import KMeans
from sklearn.utils.estimator_checks import check_estimator

import mixzoo as mz
from mixzoo.core.errors import ConvergenceWarning, DataError, DataWarning
from mixzoo.inference.kmeans.lloyd import DIVERGENCES

ROWS = np.random.default_rng(0).random((200, 2))


@pytest.mark.filterwarnings("ignore::mixzoo.core.errors.DataWarning")
@pytest.mark.parametrize("divergence", DIVERGENCES)
def test_check_estimator(divergence):
    model = mz.BregmanKMeans(divergence=divergence, n_init=2)
    results = check_estimator(model, on_fail=None, on_skip=None)
    failed = [result for result in results if result["status"] == "failed"]
    if divergence in ("euclidean", "mahalanobis"):
        assert failed == []
    # No tag declares a bounded or open domain, and the clustering check ignores the one for positive data.
    for result in failed:
        assert "the domain of" in f"{result['exception']} {result['exception'].__context__}", result
        assert divergence != "gkl" or result["check_name"] == "check_clustering"


def test_euclidean_divergence_matches_scikit_learn():
    weights = np.random.default_rng(1).random(200) * (np.arange(200) % 3)
    model, reference = (
        cls(5, init=ROWS[:5], tol=0).fit(ROWS, sample_weight=weights) for cls in (mz.BregmanKMeans, KMeans)
    )
    order = np.argsort(-np.bincount(reference.labels_, weights))
    assert_array_equal(order[model.labels_], reference.labels_)
    assert_allclose(model.transform(ROWS), reference.transform(ROWS)[:, order] ** 2, atol=1e-12)
    assert model.inertia_ == pytest.approx(reference.inertia_)
    assert model.set_output(transform="pandas").score(ROWS) == pytest.approx(reference.score(ROWS))


@pytest.mark.parametrize("divergence", DIVERGENCES)
def test_pickle_round_trip_preserves_labels(divergence):
    model = mz.BregmanKMeans(3, divergence, random_state=0).fit(ROWS)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(ROWS), model.labels_)


@pytest.mark.parametrize(
    ("divergence", "value"),
    [
        ("gkl", -1),
        ("logistic", 1.5),
        ("itakura_saito", 0),
        ("euclidean", np.inf),
        ("mahalanobis", np.nan),
        ("gkl", "x"),
    ],
)
def test_errors_name_the_cell(divergence, value):
    valid_table = pd.DataFrame({"a": [0.1, 0.2, 0.3], "b": [0.5, 0.6, 0.9]}, index=list("pqr"))
    model = mz.BregmanKMeans(2, divergence).fit(valid_table)
    for method in (model.predict, model.transform, model.fit):
        with pytest.raises(DataError, match=f"Column 'b', row 'q': {value!r} "):
            method(valid_table.assign(b=[0.5, value, 0.9]))


def test_fit_warns_of_empty_clusters_and_non_convergence():
    with pytest.warns(DataWarning, match="only 2 of 4"):
        mz.BregmanKMeans(4).fit(ROWS[:2].repeat(5, axis=0))
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        mz.BregmanKMeans(max_iter=1, random_state=0).fit(ROWS)
