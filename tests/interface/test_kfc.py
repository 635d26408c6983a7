import io
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_classification
from sklearn.linear_model import LinearRegression, LogisticRegression, LogisticRegressionCV
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import check_estimator
from typer.testing import CliRunner

import mixzoo as mz
from mixzoo.aggregation.kfc.dataset import Dataset
from mixzoo.aggregation.kfc.local_models import LocalLinearModels
from mixzoo.cli.app import app
from mixzoo.estimators.supervised import assign_folds

DATA = mz.datasets.make_kfc("poisson", n_train=450, n_test=600, random_state=0)
PENGUINS = mz.datasets.load_penguins()


def compute_rmse(predicted):
    return np.sqrt(np.mean((predicted - DATA.y_test) ** 2))


@pytest.fixture(scope="module")
def model():
    return mz.KFCRegressor(random_state=0).fit(DATA.X_train, DATA.y_train)


@pytest.mark.slow
@pytest.mark.parametrize("estimator_class", [mz.KFCRegressor, mz.KFCClassifier])
def test_check_estimator(estimator_class):
    check_estimator(estimator_class(2, n_folds=2), on_skip=None)


@pytest.mark.slow
def test_default_fit_recovers_the_true_model_with_nominal_coverage(model):
    assert compute_rmse(model.predict(DATA.X_test)) < 1.25 * compute_rmse(DATA.best_test)
    low, high = model.predict_interval(DATA.X_test).T
    assert 0.85 < np.mean((low <= DATA.y_test) & (DATA.y_test <= high)) < 0.95
    slopes = model.coefficients(model.candidates_.weight.idxmax())[[0, 1]].to_numpy()
    assert all(abs(slopes - expected).max(axis=1).min() < 0.6 for expected in ([-8, 3], [-6, -5], [5, -7]))


@pytest.mark.parametrize(("shift", "scale"), [(1000, 1), (0, 0.001)])
def test_predictions_are_affine_equivariant(model, shift, scale):
    other = mz.KFCRegressor(random_state=0).fit(DATA.X_train, shift + scale * DATA.y_train)
    assert_allclose((other.predict(DATA.X_test) - shift) / scale, model.predict(DATA.X_test), atol=1e-4)


def test_published_procedure_matches_reference_implementation():
    order = np.lexsort([*DATA.X_train.T, DATA.y_train])
    X, y = DATA.X_train[order], DATA.y_train[order]
    model = mz.KFCRegressor(3, procedure="published", bandwidth=4.0, random_state=1).fit(X, y)
    is_train = assign_folds(y, 2, np.random.default_rng(1), False) == 0
    clusters = model.predict_clusters(X).to_numpy()
    candidates = np.empty(clusters.shape)
    for j, labels in enumerate(clusters.T):
        for members in labels == np.c_[:3]:
            local_model = LinearRegression().fit(X[members & is_train], y[members & is_train])
            candidates[members, j] = local_model.predict(X[members])
    assert_allclose(model.predict_candidates(X), candidates, atol=1e-4)
    weights = np.exp(-np.square((candidates[:, None] - candidates[~is_train]) / 4).sum(axis=2) / 2)
    has_neighbors = weights.sum(axis=1) > 0.01
    expected = weights[has_neighbors] @ y[~is_train] / weights[has_neighbors].sum(axis=1)
    assert_allclose(model.predict(X)[has_neighbors], expected, atol=1e-3)


def test_local_logistic_models_match_scikit_learn():
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(400, 3)), rng.integers(1, 4, 400).astype(float)
    y = (X @ [1, -2, 0] + rng.logistic(size=400) > 0.5).astype(int)
    reference = LogisticRegression(alpha=0, tol=1e-9).fit(X, y, weights)
    coefficients = LocalLinearModels.fit_pooled(Dataset(X, X, y, weights, 2), is_regularized=False).coefficients[0, 0]
    assert_allclose(coefficients, np.r_[reference.intercept_, reference.coef_[0]], atol=2e-3)


def test_predictions_are_finite_outside_the_training_range(model):
    assert np.isfinite(model.predict([[0, 0], [-50, 1e4]])).all()
    counts = DATA.X_train - 1
    assert np.isfinite(mz.KFCRegressor([2, 3], divergences="gkl").fit(counts, DATA.y_train).predict(-counts)).all()
    assert_allclose(model.predict(DATA.X_test[:1]), model.predict(DATA.X_test)[:1])


@pytest.mark.parametrize("local_model", [None, DecisionTreeClassifier(random_state=0)])
def test_classifier_handles_text_missing_values_and_single_class_clusters(local_model):
    X, y = PENGUINS.drop(columns="species"), PENGUINS["species"]
    model = mz.KFCClassifier([2, 4], local_model=local_model, random_state=0).fit(X[::2], y[::2])
    assert model.score(X[1::2], y[1::2]) > 0.95
    assert np.ptp(model.predict_proba(X.assign(island="Atlantis")), axis=0).min() > 0.5
    assert list(model.candidates_.n_clusters[:2]) == [2, 4]


def test_save_and_load_preserve_intervals(model, tmp_path):
    model.save(tmp_path / "kfc.nc")
    assert (tmp_path / "kfc.nc").read_bytes().startswith(b"CDF")
    assert_array_equal(mz.load(tmp_path / "kfc.nc").predict_interval(DATA.X_test), model.predict_interval(DATA.X_test))


@pytest.mark.parametrize(("target", "second_column"), [("body_mass_g", "low"), ("species", "p_Adelie")])
def test_command_line_fits_and_predicts_a_target(target, second_column, tmp_path):
    table = PENGUINS.dropna(subset=target)
    table.to_csv(tmp_path / "a.csv", index=False)
    table.assign(island=table.island.str.upper()).to_csv(tmp_path / "b.csv", index=False, sep=";", decimal=",")
    run = CliRunner().invoke
    arguments = ["fit", f"{tmp_path}/a.csv", "--target", target, "--seed", "0", "--no-report", "--out", f"{tmp_path}"]
    assert run(app, arguments).exit_code == 0
    output, other_output = (
        run(app, ["predict", f"{tmp_path}/fit.nc", f"{tmp_path}/{name}.csv"]).stdout for name in "ab"
    )
    predictions = pd.read_csv(io.StringIO(output))
    assert output == other_output
    assert list(predictions.columns[1:3]) == ["prediction", second_column]
    assert (
        np.mean(predictions.prediction.astype(str).str[0].to_numpy() == table[target].astype(str).str[0].to_numpy())
        > 0.7
    )


@pytest.mark.parametrize(
    "convert", [pd.DataFrame.to_numpy, lambda X: X.to_numpy().tolist(), pd.DataFrame.convert_dtypes]
)
def test_object_arrays_are_encoded_like_data_frames(convert):
    penguins = PENGUINS.iloc[::3]
    X, y = penguins[["island", "sex", "bill_length_mm", "body_mass_g"]], penguins["bill_depth_mm"].fillna(17).to_numpy()
    other = convert(X)
    other = other.astype(object) if isinstance(other, pd.DataFrame) else other  # whose missing values are pandas.NA
    table, objects = (mz.KFCRegressor(2, generative=False, random_state=0).fit(inputs, y) for inputs in (X, other))
    assert len(objects.model_.encoder.levels) == 2
    assert_allclose(objects.predict(other), table.predict(X))


def compute_log_loss(estimator, X, y):
    splitter = StratifiedKFold(3, shuffle=True, random_state=0)
    return -cross_val_score(estimator, X, y, cv=splitter, scoring="neg_log_loss").mean()


def test_log_loss_on_sonar_is_near_that_of_penalized_logistic_regression():
    path = Path(os.environ.get("MIXZOO_DATA", ""), "tables", "sonar.csv")
    if not path.is_file():
        pytest.skip("MIXZOO_DATA lacks tables/sonar.csv")
    X = pd.read_csv(path)
    assert compute_log_loss(mz.KFCClassifier(random_state=0), X.drop(columns="Class"), X["Class"]) < 1.1 * 0.47


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_log_loss_on_wide_data_is_near_that_of_penalized_logistic_regression():
    X, y = make_classification(200, 50, n_informative=8, flip_y=0.05, random_state=1)
    baseline = make_pipeline(StandardScaler(), LogisticRegressionCV(scoring="neg_log_loss"))
    assert compute_log_loss(mz.KFCClassifier(random_state=0), X, y) < 1.1 * compute_log_loss(baseline, X, y)


def test_cross_validated_errors_do_not_leak_the_held_out_responses():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, 60))
    y = X.sum(axis=1) + rng.normal(size=150)
    # Least squares on p inputs and n rows has a test RMSE has_neighbors sqrt(n / (n - p)) = 1.4 for a fold's 120 rows.
    # Its training RMSE, which a leak would report, is has_neighbors 0.8.
    assert mz.KFCRegressor(random_state=0).fit(X, y).candidates_["error"].between(1.15, 1.7).all()
