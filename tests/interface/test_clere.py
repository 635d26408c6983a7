"""`CLERERegressor`: recovery, invariances, edge cases, and use with the rest of the package."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from plot_checks import SPECIAL_NAMES, draw_all_kinds, extract_texts
from real_data import read_real_data
from sklearn.linear_model import LassoCV, LinearRegression, RidgeCV
from sklearn.model_selection import KFold, cross_val_score
from sklearn.utils.estimator_checks import check_estimator

import mixzoo as mz

COEFFICIENTS = np.repeat([2.0, 0], [4, 56])


def simulate_data(row_count=40, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(row_count, 60))).add_prefix("x")
    return X, 5 + X.to_numpy() @ COEFFICIENTS + rng.normal(size=row_count)


def fit_clere(X, y, **options):
    return mz.CLERERegressor(**{"n_iter": 200, "random_state": 0} | options).fit(X, y)


@pytest.mark.slow
def test_estimator_checks_pass():
    check_estimator(mz.CLERERegressor(n_iter=20))


@pytest.mark.parametrize("sparse", [False, True])
def test_groups_are_recovered(sparse):
    X, y = simulate_data()
    model = fit_clere(X, y, sparse=sparse)
    assert list(model.coefficients_.query("group == 1").index) == ["x0", "x1", "x2", "x3"]
    assert_allclose(model.means_, [0, 2], atol=0.25)
    assert (model.means_[0] == 0) == sparse
    assert_allclose(model.memberships_.sum(axis=1), 1)
    assert_allclose(model.predict(X), model.intercept_ + X @ model.coef_)
    assert "60 coefficients in 2 groups" in model.summary()
    assert "x3" in model.summary()


def test_predictions_beat_lasso_and_ridge_and_intervals_cover():
    test_X, test_y = simulate_data(150, 99)
    scores, coverages = [], []
    for seed in range(4):
        X, y = simulate_data(seed=seed)
        models = fit_clere(X, y), LassoCV(alphas=20, eps=0.02).fit(X, y), RidgeCV(np.logspace(-2, 3, 20)).fit(X, y)
        scores.append([model.score(test_X, test_y) for model in models])
        low, high = models[0].predict_interval(test_X).T
        coverages.append(np.mean((low < test_y) & (test_y < high)))
    assert np.mean(scores, axis=0).argmax() == 0
    assert np.mean(coverages) == pytest.approx(0.9, abs=0.06)


def test_one_group_predictive_matches_gaussian_conditioning():
    (X, y), (new_X, _) = simulate_data(), simulate_data(5, 1)
    model = fit_clere(X, y, n_groups=1, standardize=True)
    centred, new_centred = (((table - X.mean()) / X.std()).to_numpy() for table in (X, new_X))
    covariance = np.linalg.inv(centred.T @ centred / model.noise_sd_**2 + np.eye(60) / model.group_sd_**2)
    mean = covariance @ (centred.T @ y / model.noise_sd_**2 + model.means_[0] / model.group_sd_**2)
    sds = np.sqrt(np.vecdot(new_centred @ covariance, new_centred) + model.noise_sd_**2 * (1 + 1 / len(y)))
    assert_allclose(model.predictive(new_X).quantile(0.841344746), y.mean() + new_centred @ mean + sds, rtol=1e-6)


@pytest.mark.parametrize("factor", [1e-100, 1, 1e100])
def test_fit_is_invariant_to_units_and_column_order(factor):
    X, y = simulate_data(25)
    expected, shuffled = fit_clere(X, y), X.sample(frac=1, axis=1, random_state=0)
    model = fit_clere(shuffled / factor + 3 / factor, factor * (y - 7))
    assert_allclose(model.coefficients_["coefficient"][X.columns] / factor**2, expected.coef_, atol=1e-8)
    assert_allclose(model.memberships_.loc[X.columns], expected.memberships_, atol=1e-8)


def test_recorded_seed_reproduces_the_fit():
    X, y = simulate_data(25)
    model = fit_clere(X, y, n_groups=3, random_state=None)
    assert_array_equal(fit_clere(X, y, n_groups=3, random_state=model.random_state_).coef_, model.coef_)


def test_only_columns_in_mixed_units_are_standardized():
    X, y = simulate_data()
    mixed = X * np.geomspace(1e-3, 1e3, 60)
    model = fit_clere(mixed, y)
    assert model.standardized_
    assert not fit_clere(X, y).standardized_
    assert_allclose(model.predict(mixed), fit_clere(X, y, standardize=True).predict(X))


def test_constant_columns_do_not_change_the_fit():
    X, y = simulate_data()
    model = fit_clere(X.assign(constant=0.1), y)
    assert model.coefficients_.loc["constant"].tolist() == [0, -1, 0]
    assert_allclose(model.coef_[:-1], fit_clere(X, y).coef_)


@pytest.mark.parametrize("column_count", [1, 6])
def test_many_rows_give_least_squares(column_count):
    X, y = simulate_data(3000)
    X = X.iloc[:, :column_count] * np.geomspace(1e-2, 1e2, column_count)
    assert fit_clere(X, y).score(X, y) == pytest.approx(LinearRegression().fit(X, y).score(X, y), abs=1e-3)


@pytest.mark.parametrize("n_groups", [None, 3])
@pytest.mark.parametrize("slope", [0, 1], ids=["constant", "linear"])
def test_noiseless_response_is_reproduced(slope, n_groups):
    X, _ = simulate_data(80)
    X = X.assign(copy=X["x0"])
    y = 0.1 + slope * X["x0"]
    assert_allclose(fit_clere(X, y, n_groups=n_groups).predict_interval(X), np.c_[y, y], atol=1e-3)


@pytest.mark.parametrize("value", [np.nan, np.inf, "text"])
def test_invalid_cell_error_names_the_column_and_row(value):
    X, y = simulate_data()
    X["x7"] = [value if row == 13 else 1.5 for row in X.index]
    with pytest.raises(mz.DataError, match=r"x7.*13|13.*x7"):
        fit_clere(X, y)


@pytest.mark.parametrize(
    "options", [{"n_groups": 0}, {"n_groups": 61}, {"sparse": "no"}, {"standardize": "yes"}, {"n_iter": 0}], ids=str
)
def test_invalid_option_is_rejected(options):
    with pytest.raises(mz.MixzooError, match=next(iter(options))):
        fit_clere(*simulate_data(), **options)


def test_only_constant_columns_are_rejected():
    with pytest.raises(mz.DataError, match="constant"):
        fit_clere(np.ones((5, 3)), np.arange(5))


def test_cobra_accepts_clere_as_a_candidate():
    candidates = [mz.CLERERegressor(n_iter=100), RidgeCV()]
    model = mz.CobraRegressor(candidates, random_state=0).fit(*simulate_data(50))
    assert model.score(*simulate_data(200, 1)) > 0.8


def test_plots_are_legible_and_show_column_names():
    X, y = simulate_data()
    X = X.rename(columns=dict(zip(X.columns, SPECIAL_NAMES[:4], strict=False))).assign(constant=1)
    model = fit_clere(X, y)
    assert draw_all_kinds(model, X, y) == ["coefficients", "memberships", "predictions"]
    assert set(SPECIAL_NAMES[:4]) <= set(extract_texts(mz.plot(model, "memberships")))


def test_coffee_spectra_predict_the_species():
    table = read_real_data("curves/coffee")
    X, y = table.pivot(index="id", columns="t", values="value"), table.groupby("id")["label"].first()
    model = mz.CLERERegressor(n_iter=100, random_state=0)
    assert cross_val_score(model, X, y, cv=KFold(3, shuffle=True, random_state=0)).mean() > 0.9
