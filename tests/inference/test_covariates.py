import numpy as np
import pandas as pd
import pytest
from cases import CASES
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import mixzoo as mz

MODEL = mz.Mixture(mz.Poisson(), 3)


def simulate_visits(n=500):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.normal(40, 10, n), "sex": rng.choice(["f", "m"], n)})
    design = np.c_[np.ones(n), table.age, table.sex == "m"]
    labels = (design @ [[0, -3, 1], [0, 0.07, -0.05], [0, -1, 1]] + rng.gumbel(size=(n, 3))).argmax(axis=1)
    return table.assign(visits=rng.poisson(np.array([1, 8, 20])[labels])), design


DATA, DESIGN = simulate_visits()


@pytest.fixture(scope="module")
def fit():
    return mz.fit(MODEL, DATA, covariates=["age", "sex"], tol=1e-9, random_state=0)


def compute_loss(x):
    weights = special.log_softmax(DESIGN @ np.c_[np.zeros(3), x[3:].reshape(2, 3).T], axis=1)
    return -special.logsumexp(weights + stats.poisson.logpmf(np.c_[DATA.visits], x[:3]), axis=1).sum()


def to_vector(fit):
    return np.r_[fit.params["rate"].values.ravel(), fit.params["coefficient"].values[1:].ravel()]


def test_fit_maximizes_the_reference_likelihood(fit):
    data, design, estimate = DATA, DESIGN, to_vector(fit)
    assert_allclose(-compute_loss(estimate), fit.loglik)
    assert_allclose(optimize.minimize(compute_loss, estimate + 0.01).x, estimate, atol=2e-3)
    assert fit.n_params == 9
    assert list(fit.params.covariate) == ["intercept", "age", "sex=m"]
    assert_allclose(fit.prior_proba(data), special.softmax(design @ fit.params["coefficient"].values.T, axis=1))
    assert_allclose(fit.prior_proba(data).mean(axis=0), fit.weights, atol=1e-5)


def test_prediction_simulation_and_saving(fit, tmp_path):
    data = DATA
    fit.save(tmp_path / "fit.nc")
    loaded = mz.load(tmp_path / "fit.nc")
    assert_allclose(loaded.predict_proba(data[["visits"]], covariates=data[::-1]), fit.memberships)
    assert_allclose(loaded.predict_proba(data.assign(visits=np.nan)), fit.prior_proba(data))
    assert not loaded.impute(data.assign(visits=np.nan)).isna().any(axis=None)
    labels = fit.simulate(20_000, 0, True, covariates=data[:1])[1]
    assert_allclose(np.bincount(labels) / 20_000, fit.prior_proba(data[:1])[0], atol=0.015)
    with pytest.raises(mz.DataError, match="needs covariates"):
        fit.predict(data[["visits"]])


@pytest.mark.slow
def test_bootstrap_standard_errors_match_the_observed_information(fit):
    table = mz.bootstrap(fit, 200, n_init=0, random_state=0).table.loc["coefficient"].drop(0, level="cluster")
    point, steps = to_vector(fit), 1e-4 * np.eye(9)
    hessian = [
        [
            compute_loss(point + a + b) - compute_loss(point + a) - compute_loss(point + b) + compute_loss(point)
            for a in steps
        ]
        for b in steps
    ]
    assert_allclose(table.se, 1e-4 * np.sqrt(np.linalg.inv(hessian).diagonal()[3:]), rtol=0.2)


@pytest.mark.parametrize("name", ["ISR", "FunHDDC", "mixed", "DSO"])
def test_every_data_kind_accepts_covariates(name):
    data, z = CASES[name].create_data(), np.random.default_rng(1).normal(size=120)
    without_covariates, with_covariates = (
        mz.select(CASES[name].family, data, [1, 2], covariates=covariates, n_init=6, random_state=0)
        for covariates in (None, z)
    )
    assert_allclose(with_covariates.table.loglik[0], without_covariates.table.loglik[0])
    assert 0 <= with_covariates.table.loglik[1] - without_covariates.table.loglik[1] < 5
    assert_allclose(with_covariates.best.logp(data, covariates=z).sum(), with_covariates.best.loglik)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"age": 3}, "constant"),
        ({"age": [np.nan, *range(499)]}, "row 0"),
        ({"sex": list(map(str, range(500)))}, "limit"),
    ],
)
def test_fit_rejects_invalid_covariates(change, message):
    with pytest.raises(mz.DataError, match=message):
        mz.fit(MODEL, DATA.assign(**change), covariates=["age", "sex"])
