import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_diabetes, load_iris
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils.estimator_checks import check_estimator

import mixzoo as mz
from mixzoo import CobraClassifier, CobraRegressor, DataError, MixzooError

X, Y = load_diabetes(return_X_y=True)
IRIS_X, IRIS_Y = load_iris(return_X_y=True)
REGRESSORS = [Ridge(0.01), DecisionTreeRegressor(max_depth=3)]
CLASSIFIERS = [GaussianNB(), DecisionTreeClassifier(max_depth=3)]


@pytest.mark.parametrize("model", [CobraRegressor(REGRESSORS, n_folds=2), CobraClassifier(CLASSIFIERS, n_folds=2)])
def test_check_estimator(model):
    results = check_estimator(model, on_fail=None, on_skip=None)
    assert not [(result["check_name"], result["exception"]) for result in results if result["status"] == "failed"]


def test_candidates_are_cross_fitted_then_refitted():
    model = CobraRegressor([("linear", LinearRegression())], n_folds=40).fit(X[:40], Y[:40])
    loo_predictions = cross_val_predict(LinearRegression(), X[:40], Y[:40], cv=LeaveOneOut())
    assert_allclose(model.candidates_["error"], np.sqrt(np.mean((loo_predictions - Y[:40]) ** 2)))
    assert_allclose(model.predict_candidates(X)["linear"], LinearRegression().fit(X[:40], Y[:40]).predict(X))


def test_fitted_candidates_equal_their_precomputed_predictions():
    fitted = [clone(estimator).fit(X[:200], Y[:200]) for estimator in REGRESSORS]
    model = CobraRegressor(fitted, "kernel", bandwidth=20).fit(X[200:], Y[200:])
    assert list(model.estimators_.values()) == fitted
    predictions = np.transpose([estimator.predict(X) for estimator in fitted])
    precomputed = CobraRegressor("precomputed", "kernel", bandwidth=20).fit(predictions[200:], Y[200:])
    assert_allclose(model.predict(X), precomputed.predict(predictions))


@pytest.mark.parametrize(("split", "train_count"), [(0.5, 50), (0.7, 70)])
def test_split_partitions_rows_between_candidates_and_consensus(split, train_count):
    model = CobraRegressor([KNeighborsRegressor(1)], "cobra", split=split, random_state=0).fit(X[:100], Y[:100])
    assert model.estimators_["KNeighborsRegressor"].n_samples_fit_ == train_count
    assert model.consensus_.aggregator.weights.sum() == 100 - train_count
    assert model.candidates_["error"].iloc[0] > 40


@pytest.mark.parametrize("rule", ["auto", "cobra", "kernel", "mixcobra"])
def test_predictions_are_affine_equivariant(rule):
    model = CobraRegressor([Ridge(0.01), KNeighborsRegressor()], rule, random_state=0)
    expected, shifted, scaled = (model.fit(X[:150], y[:150]).predict(X[150:]) for y in (Y, Y + 1000, Y * 0.001))
    assert_allclose(shifted - 1000, expected)
    assert_allclose(scaled * 1000, expected)


@pytest.mark.parametrize("rule", ["auto", "cobra", "kernel", "mixcobra"])
@pytest.mark.parametrize("names", [[1, 2, 2], ["setosa", "versicolor", "virginica"]])
def test_classifier_accepts_integer_and_string_labels(rule, names):
    y = np.array(names)[IRIS_Y]
    model = CobraClassifier([*CLASSIFIERS, RidgeClassifier()], rule, random_state=0).fit(IRIS_X[::2], y[::2])
    assert model.score(IRIS_X[1::2], y[1::2]) > 0.9
    assert np.ptp(model.predict_proba(IRIS_X), axis=0).min() > 0.5
    assert set(model.predict_candidates(IRIS_X)["RidgeClassifier"]) == set(names)


def test_classifier_accepts_a_single_row_class():
    model = CobraClassifier([LogisticRegression()], random_state=0).fit(IRIS_X[:51], IRIS_Y[:51])
    assert (model.predict(IRIS_X[:50]) == 0).all()


def test_classifier_accepts_precomputed_labels_and_probabilities():
    votes = pd.DataFrame({"first": list("aaabbb"), "second": list("aaaabb")})
    model = CobraClassifier("precomputed", "cobra").fit(votes, list("aabbbb"))
    assert_allclose(model.predict_proba(votes)[:, 0], [2 / 3] * 3 + [0] * 3)
    probabilities = np.stack([np.eye(3)[IRIS_Y], np.full((150, 3), 1 / 3)], axis=1)
    assert_allclose(
        CobraClassifier("precomputed").fit(probabilities, IRIS_Y).predict_proba(probabilities), probabilities[:, 0]
    )


def test_data_frames_are_passed_to_pipelines_unchanged():
    table = pd.DataFrame({"town": ["NA", "Lyon", "Pau"] * 20, "size": [np.nan, *range(59)]}, index=range(100, 160))
    y = table["town"].map({"NA": 1.0, "Lyon": 5.0, "Pau": 9.0})
    pipeline = make_pipeline(make_column_transformer((OneHotEncoder(), ["town"])), LinearRegression())
    for estimators in ([pipeline], None):
        predictive = CobraRegressor(estimators, n_folds=2, random_state=0).fit(table, y).predictive(table)
        assert predictive.index.equals(table.index)
        assert_allclose(predictive.mean, y, atol=0.01)


def test_posterior_draws_widen_the_intervals():
    class BayesianCandidate:
        def predict(self, X):
            return X[:, 0]

        def predict_draws(self, X, n):
            return X[:, 0] + np.linspace(-1, 1, n)[:, None] * X[:, 1]

    x = np.c_[np.linspace(0, 10, 300), np.zeros(300)]
    model = CobraRegressor([BayesianCandidate()], random_state=0).fit(x, np.random.default_rng(0).normal(x[:, 0], 0.1))
    assert_allclose(model.predict([[5, 0], [5, 10]]), 5, atol=0.1)
    assert_allclose(np.ptp(model.predict_interval([[5, 0], [5, 10]]), axis=1), [0.33, 18.4], rtol=0.15)


def test_predictions_do_not_depend_on_n_jobs():
    with parallel_config("threading"):
        one, two = (CobraRegressor(REGRESSORS, random_state=0, n_jobs=n).fit(X, Y).predict(X) for n in (1, 2))
    assert (one == two).all()


def test_errors_name_the_invalid_input():
    with pytest.raises(DataError, match="Column 'b', row 1"):
        CobraRegressor("precomputed").fit(pd.DataFrame({"a": [3, 2, 1], "b": [1, np.nan, 2]}), [1, 2, 3])
    with pytest.raises(DataError, match="row 1: 'x'"):
        CobraRegressor().fit(X[:3], [1, "x", 3])
    with pytest.raises(MixzooError, match="not an estimator"):
        CobraRegressor([Ridge]).fit(X, Y)
    with pytest.raises(MixzooError, match="takes no sample_weight"):
        CobraRegressor([KNeighborsRegressor()]).fit(X, Y, np.linspace(0.5, 2, len(Y)))


def test_fits_and_posteriors_are_accepted_as_candidates():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=460)}).assign(y=lambda frame: rng.normal(2 * frame["x"], 0.5))
    mixture, train, test = mz.Mixture(mz.Gaussian(), 1), table[60:260], table[260:]
    posterior = mz.sample(mixture, table[:60], draws=500, chains=2, random_state=0)
    widths = []
    for result in (mz.fit(mixture, table[:60]), posterior):
        model = CobraRegressor([result], random_state=0).fit(train[["x"]], train["y"])
        assert model.score(test[["x"]], test["y"]) > 0.9
        widths.append(np.ptp(model.predict_interval(pd.DataFrame({"x": [40.0]}))))
    assert widths[1] > 2 * widths[0]
