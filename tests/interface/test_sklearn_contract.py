"""The estimators follow scikit-learn's conventions on input that its estimator checks do not cover."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_regressor
from sklearn.ensemble import AdaBoostRegressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mixzoo as mz


def create_regression(row_count=60):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(row_count, 2)), columns=["a", "b"])
    return X, X.to_numpy() @ [3, -2] + rng.normal(0, 0.2, row_count), rng.uniform(0.5, 2, row_count)


def fit_default_candidates(X, y, estimator_class=mz.CobraRegressor, **fit_params):
    return estimator_class(n_folds=2, random_state=0).fit(X, y, **fit_params)


@pytest.mark.parametrize("index", [range(59, -1, -1), range(100, 160), [0] * 60], ids=["reversed", "other", "repeated"])
@pytest.mark.parametrize(
    "estimator",
    [
        mz.CobraRegressor([Ridge()], n_folds=2, random_state=0),
        mz.KFCRegressor(2, generative=False, random_state=0),
        mz.KFCClassifier(2, generative=False, random_state=0),
        mz.MixtureClassifier(mz.Gaussian(), random_state=0),
        mz.BregmanKMeans(2, random_state=0),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_targets_and_weights_pair_with_rows_by_position(estimator, index):
    X, y, weights = create_regression()
    y = y if is_regressor(estimator) else y > 0
    expected = clone(estimator).fit(X, y, sample_weight=weights)
    y_series, weight_series = pd.Series(y, index), pd.Series(weights, index)
    fitted = clone(estimator).fit(X, y_series, sample_weight=weight_series)
    assert_array_equal(fitted.predict(X), expected.predict(X))
    assert fitted.score(X, y_series, weight_series) == expected.score(X, y, weights)
    assert isinstance(estimator, mz.BregmanKMeans) or fitted.score(X, y_series) > 0.9


def test_cobra_accepts_integer_column_names():
    X, y, _ = create_regression()
    X.insert(0, "text", np.where(y > 0, "up", "down"))
    expected = fit_default_candidates(X, y).predict(X)
    for names in ([2020, 2021, 2022], [2, 0, 1]):
        renamed = X.set_axis(names, axis=1)
        assert_allclose(fit_default_candidates(renamed, y).predict(renamed), expected)


@pytest.mark.parametrize("estimator_class", [mz.CobraRegressor, mz.CobraClassifier])
def test_cobra_treats_nan_and_pandas_na_equally(estimator_class):
    X, y, _ = create_regression()
    is_missing = np.arange(len(X)) % 7 == 0
    X = X.assign(text=pd.Series(np.where(y > 1, "up", "down")).mask(is_missing), b=X["b"].mask(is_missing))
    y = y if estimator_class is mz.CobraRegressor else (y > 0).astype(int)
    expected = fit_default_candidates(X, y, estimator_class).predict(X)
    nullable = X.convert_dtypes()
    assert nullable["text"][0] is pd.NA
    for table in (nullable, nullable.astype({"text": object})):
        assert_allclose(fit_default_candidates(table, y, estimator_class).predict(table), expected)


@pytest.mark.parametrize(
    "estimator",
    [
        mz.CobraRegressor(n_folds=2, random_state=0),
        mz.CobraRegressor([AdaBoostRegressor(n_estimators=3)], n_folds=2, random_state=0),
        mz.KFCRegressor(2, local_model=make_pipeline(StandardScaler(), Ridge()), generative=False, random_state=0),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_metadata_routing_does_not_change_a_weighted_fit(estimator):
    X, y, weights = create_regression()
    expected = clone(estimator).fit(X, y, sample_weight=weights).predict(X)
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(clone(estimator).set_fit_request(sample_weight=True))
        assert_allclose(pipeline.fit(X, y, sample_weight=weights).predict(X), expected)


def test_predictions_are_invariant_to_the_scale_of_sampling_weights():
    X, y, weights = create_regression()
    estimator = mz.KFCRegressor(2, generative=False, random_state=0)
    assert_allclose(*(clone(estimator).fit(X, y, factor * weights).predict(X) for factor in (1, 200)))


def test_explicit_metadata_routing_of_a_candidate_is_preserved():
    X, y, weights = create_regression()
    with sklearn.config_context(enable_metadata_routing=True):
        candidate = make_pipeline(*(step.set_fit_request(sample_weight=True) for step in (StandardScaler(), Ridge())))
        fitted = mz.CobraRegressor([("ridge", candidate)], random_state=0).fit(X, y, sample_weight=weights)
    assert_allclose(fitted.estimators_["ridge"][0].mean_, np.average(X, axis=0, weights=weights))
