"""`MixtureClusterer` in scikit-learn's checks and meta-estimators, and against `GaussianMixture`."""

import pickle

import numpy as np
import pandas as pd
import pytest
from cases import CASES
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import mixzoo as mz

LABELS = np.arange(150) % 3 == 0
X = np.random.default_rng(0).normal(6 * LABELS[:, np.newaxis], [1, 2])


@pytest.mark.filterwarnings("ignore::mixzoo.MixzooWarning")
@parametrize_with_checks([mz.MixtureClusterer()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_density_and_bic_match_scikit_learn():
    expected = GaussianMixture(2, tol=1e-10, reg_covar=0, random_state=0).fit(X)
    model = mz.MixtureClusterer(n_clusters=2, random_state=0).fit(X)
    assert_allclose(model.score_samples(X), expected.score_samples(X), atol=1e-3)
    assert_allclose([model.score(X), model.bic(X[:50])], [expected.score(X), expected.bic(X[:50])], atol=1e-2)
    rows, labels = model.sample(2000)
    assert_allclose(rows[labels == 1].mean(axis=0), X[LABELS].mean(axis=0), atol=0.25)


def test_lists_are_chosen_from_by_bic():
    model = mz.MixtureClusterer(mz.Gaussian.grid(covariance=["EII", "EEI"]), range(1, 4), random_state=0).fit(X)
    assert (model.fit_.model.family.covariance, model.n_clusters_) == ("EEI", 2)
    assert_allclose(model.bic(X), model.selection_.table["bic"].min())
    assert_array_equal(model.labels_, LABELS)
    assert_array_equal(model.fit_.training_data.rows[0], X)
    for fit in model.selection_.fits:
        assert_allclose(fit.memberships, fit.predict_proba(X), atol=1e-10)


def test_noise_rows_are_labelled_minus_one():
    rows = np.r_[X, [[40, -30], [-25, 35]]]
    model = mz.MixtureClusterer(n_clusters=2, noise=True, random_state=0)
    assert_array_equal(model.fit_predict(rows), [*LABELS, -1, -1])
    assert model.predict_proba(rows).shape == (152, 3)


def test_weights_pair_with_rows_by_position():
    weights, frame = np.resize([3, 0, 1, 2], 150), pd.DataFrame(X, columns=["a", "b"])
    model = mz.MixtureClusterer(mz.Gaussian(), 2, random_state=0)
    expected = model.fit(frame.loc[frame.index.repeat(weights)]).score_samples(frame)
    model.fit_predict(frame, sample_weight=pd.Series(weights, frame.index[::-1]))
    assert_allclose(model.score_samples(frame), expected, atol=1e-4)


def test_grid_search_over_pipeline_finds_cluster_count():
    pipeline = make_pipeline(StandardScaler(), mz.MixtureClusterer(n_init=2, random_state=0))
    grid = {"mixtureclusterer__n_clusters": [1, 2], "mixtureclusterer__family": [mz.Gaussian("EEI"), mz.Gaussian()]}
    search = GridSearchCV(pipeline, grid, cv=3, error_score="raise").fit(X)
    assert adjusted_rand_score(search.predict(X), LABELS) == 1


@pytest.mark.parametrize("name", ["PlackettLuce", "FunHDDC", "Categorical"])
def test_grid_search_and_saving_on_other_data(name, tmp_path):
    case, folds = CASES[name], KFold(2, shuffle=True, random_state=0)
    data, model = case.create_data(400, has_missing=False), mz.MixtureClusterer(case.family, n_init=3, random_state=0)
    best = GridSearchCV(model, {"n_clusters": [1, 2]}, cv=folds, error_score="raise").fit(data).best_estimator_
    assert best.n_clusters_ == 2
    assert type(best.sample(3)[0]) is type(data)
    assert_array_equal(pickle.loads(pickle.dumps(best)).predict(data), best.labels_)
    best.fit_.save(tmp_path / "fit.nc")
    assert_array_equal(mz.load(tmp_path / "fit.nc").logp(data), best.score_samples(data))


def test_score_gives_impossible_row_a_fraction_of_its_pooled_probability():
    model = mz.MixtureClusterer(mz.Bernoulli(), 2, random_state=0).fit([[0, 0, 0]] * 30 + [[1, 1, 1]] * 10)
    assert model.score_samples([[0, 0, 1]])[0] == -np.inf
    assert_allclose(model.score([[0, 0, 1]]), np.log(0.75 * 0.75 * 0.25 / 40))
