"""`LogNormal` against SciPy, and against `Gaussian` on the logarithms."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import mixzoo as mz
from mixzoo.models.families.gaussian.covariance_types import COVARIANCE_TYPES

COVARIANCE = np.array([[0.5, 0.3], [0.3, 2.0]])


def create_partial_model():
    model = mz.Mixture(mz.LogNormal("VVV", ["income"]), 1)
    return model.with_params(log_mean=[[1, -2]], log_covariance=[COVARIANCE], columns=["income", "balance"])


def simulate_logs(row_count=150):
    rng = np.random.default_rng(0)
    logs = rng.normal(3 * (np.arange(row_count) % 3 == 0)[:, np.newaxis], [0.5, 0.7, 0.6])
    return pd.DataFrame(logs, columns=list("abc")).mask(rng.random(logs.shape) < 0.05)


def test_independent_density_matches_scipy():
    model = mz.Mixture(mz.LogNormal(), 1).with_params(log_mean=[[0.5, 2]], log_variance=[[0.25, 4]])
    values = np.array([[0.1, 30], [2, np.nan], [np.nan, 1e-4]])
    expected = np.nansum(stats.lognorm.logpdf(values, [0.5, 2], scale=np.exp([0.5, 2])), axis=1)
    assert_allclose(model.logp(values), expected)
    assert_allclose(model.params["median"], np.exp([[0.5, 2]]))
    assert_allclose(model.impute(values)[1, 1], stats.lognorm.mean(2, scale=np.exp(2)))


def test_partial_transform_matches_marginal_times_conditional():
    data = pd.DataFrame({"income": [0.5, 3, 20], "balance": [-4, 0, 1.5]})
    conditional = stats.norm(-2 + 0.6 * (np.log(data.income) - 1), np.sqrt(2 - 0.18))
    expected = stats.lognorm.logpdf(data.income, np.sqrt(0.5), scale=np.e) + conditional.logpdf(data.balance)
    assert_allclose(create_partial_model().logp(data), expected)


def test_imputed_value_is_conditional_mean():
    model, data = create_partial_model(), pd.DataFrame({"income": [np.nan, np.e], "balance": [0, np.nan]})
    expected = stats.lognorm.mean(np.sqrt(0.5 - 0.045), scale=np.exp(1 + 0.15 * 2))
    assert_allclose(model.impute(data), [[expected, 0], [np.e, -2]])
    predictive = model.blocks.models[0].predict_conditional(data.values[:1], model.block_params[0], np.ones((1, 1)), 0)
    assert_allclose(predictive.mean, expected)


@pytest.mark.parametrize("covariance", COVARIANCE_TYPES)
def test_fit_equals_gaussian_fit_of_logarithms(covariance):
    logs, options = simulate_logs(), {"init": np.arange(150) % 3 == 0}
    expected = mz.fit(mz.Mixture(mz.Gaussian(covariance), 2), logs, **options)
    fit = mz.fit(mz.Mixture(mz.LogNormal(covariance), 2), np.exp(logs), **options)
    assert_allclose(fit.loglik, expected.loglik - np.nansum(logs), atol=1e-4)
    assert_allclose(fit.params["log_covariance"], expected.params["covariance"], atol=1e-4)
    assert fit.n_params == expected.n_params


def test_selection_compares_with_gaussian():
    data = np.random.default_rng(0).lognormal(size=(300, 2))
    best = mz.select([mz.Gaussian("VVI"), mz.LogNormal()], data, [1, 2], random_state=0).best
    assert (best.model.family, best.n_clusters) == (mz.LogNormal(), 1)
    assert "median (sd of log)" in best.summary()


def test_posterior_is_centered_on_estimate():
    data, model = np.exp(simulate_logs()), mz.Mixture(mz.LogNormal(), 2)
    posterior = mz.sample(model, data, draws=100, tune=50, chains=1, random_state=0)
    means = posterior["posterior"]["log_mean"].mean(["chain", "draw"])
    assert_allclose(means, mz.fit(model, data, n_init=2, random_state=0).params["log_mean"], atol=0.05)


@pytest.mark.parametrize("value", [0, -3])
def test_error_names_nonpositive_cell(value):
    data = pd.DataFrame({"a": [1.0, 2, 3], "b": [4, value, 6]}, index=list("xyz"))
    with pytest.raises(mz.DataError, match=f"Column 'b', row 'y': {value} is not positive.*ZeroInflated"):
        mz.fit(mz.Mixture(mz.LogNormal(), 1), data)


def test_unknown_log_column_is_rejected():
    with pytest.raises(mz.DataError, match="log_columns names 'd'"):
        mz.fit(mz.Mixture(mz.LogNormal(log_columns="d"), 1), simulate_logs())
