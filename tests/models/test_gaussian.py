import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import logsumexp
from sklearn.datasets import load_iris
from sklearn.mixture import GaussianMixture

import mixzoo as mz
from mixzoo.models.families.gaussian.covariance_types import COVARIANCE_TYPES, SCALE_EQUIVARIANT_TYPES

MCLUST = json.loads((Path(__file__).parents[1] / "reference/gaussian_fits.json").read_text())["cases"]
IRIS = load_iris().data


def fit_gaussian(data, n_clusters, covariance="VVV", **options):
    return mz.fit(mz.Mixture(mz.Gaussian(covariance), n_clusters), data, **{"random_state": 0} | options)


def compute_scipy_logp(rows, weights, means, covariances):
    def compute_row_logp(row):
        is_observed = ~np.isnan(row)
        models = (
            stats.multivariate_normal(m[is_observed], c[is_observed][:, is_observed])
            for m, c in zip(means, covariances, strict=True)
        )
        return logsumexp([model.logpdf(row[is_observed]) for model in models], b=weights) if is_observed.any() else 0

    return np.array([compute_row_logp(row) for row in rows])


@pytest.mark.parametrize("case", MCLUST, ids=lambda case: case["data"] + case["covariance"])
def test_fit_reaches_mclust_loglik_and_satisfies_constraints(case):
    data = IRIS if case["data"] == "iris" else mz.datasets.load_faithful().to_numpy(float)
    fit = fit_gaussian(data, case["n_clusters"], case["covariance"])
    assert fit.loglik > case["loglik"] - 1e-5
    assert fit.n_params == case["n_params"]
    assert fit.weights.min() > 0.15
    matrices = fit.params.covariance.values
    assert_allclose(fit.logp(data[:9]), compute_scipy_logp(data[:9], fit.weights, fit.params["mean"].values, matrices))
    volume, shape, axes = case["covariance"]
    values = np.linalg.eigvalsh(matrices)
    volumes = np.exp(np.log(values).mean(axis=1, keepdims=True))
    assert volume == "V" or np.allclose(volumes, volumes[0])
    assert shape == "V" or np.allclose(values / volumes, 1 if shape == "I" else (values / volumes)[0])
    assert axes == "V" or np.allclose(matrices @ matrices[0], matrices[0] @ matrices)
    assert axes != "I" or not np.triu(matrices, 1).any()


@pytest.mark.parametrize("n_columns", [1, 2, 5, 8, 19])
@pytest.mark.parametrize("shape", ["VVV", "VVI"])
def test_log_density_with_missing_values_matches_scipy(n_columns, shape):
    rng = np.random.default_rng(n_columns)
    means, factors = rng.normal(size=(3, n_columns)), rng.normal(size=(3, n_columns, n_columns + 3))
    covariances = factors @ factors.mT * (np.eye(n_columns) if shape == "VVI" else 1)
    model = mz.Mixture(mz.Gaussian(shape), 3).with_params([0.2, 0.3, 0.5], mean=means, covariance=covariances)
    rows = model.simulate(141, 0).to_numpy(copy=True)
    for missing_fraction in (0, 0.3):
        rows[rng.random(rows.shape) < missing_fraction] = np.nan
        assert_allclose(model.logp(rows), compute_scipy_logp(rows, model.weights, means, covariances), atol=1e-9)


@pytest.mark.parametrize("covariance", ["full", "diag", "tied", "spherical"])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_iterations_match_scikit_learn(covariance):
    data = np.random.default_rng(0).gamma(2, size=(9001, 7))
    labels = np.arange(9001) % 3
    first, last = (fit_gaussian(data, 3, covariance, init=labels, max_iter=n, tol=0) for n in (1, 6))
    precisions = np.linalg.inv(first.params.covariance.values)
    initial_precisions = {
        "full": precisions,
        "tied": precisions[0],
        "diag": precisions.diagonal(0, 1, 2),
        "spherical": precisions[:, 0, 0],
    }
    options = {"weights_init": first.weights, "means_init": first.params["mean"].values, "init_params": "random"}
    baseline = GaussianMixture(3, covariance_type=covariance, precisions_init=initial_precisions[covariance], **options)
    baseline.set_params(max_iter=5, tol=0, reg_covar=0).fit(data)
    assert_allclose(last.logp(data), baseline.score_samples(data), rtol=1e-9)


def test_monotone_missingness_gives_closed_form_estimates_and_imputations():
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    y = np.where(x > 0.3, np.nan, 2 * x + rng.normal(size=200))
    fit, is_observed = fit_gaussian(np.c_[x, y], 1, tol=1e-12), ~np.isnan(y)
    coefficients = np.polyfit(x[is_observed], y[is_observed], 1)
    variance = np.var(y[is_observed] - np.polyval(coefficients, x[is_observed])) + coefficients[0] ** 2 * x.var()
    assert_allclose(fit.params["mean"][0], [x.mean(), np.polyval(coefficients, x.mean())], atol=1e-5)
    assert_allclose(fit.params.variance[0], [x.var(), variance], rtol=1e-5)
    assert_allclose(fit.impute(np.c_[x, y])[~is_observed, 1], np.polyval(coefficients, x[~is_observed]), atol=1e-4)


@pytest.mark.parametrize("shape", COVARIANCE_TYPES)
def test_em_is_monotone_with_missing_values(shape):
    data = np.where(np.random.default_rng(0).random(IRIS.shape) < 0.15, np.nan, IRIS)
    values = [fit_gaussian(data, 3, shape, init=np.arange(150) % 3, max_iter=n, tol=0).loglik for n in range(1, 12)]
    assert np.diff(values).min() > -1e-8


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2, 5))
@pytest.mark.filterwarnings("ignore:Every one of")
def test_fit_rejects_cluster_collapsed_on_duplicate_rows(seed):
    data = np.append(np.random.default_rng(seed).normal(size=80), np.ones(20))
    fit = fit_gaussian(data, 3, random_state=seed).params
    assert not ((abs(fit["mean"] - 1) < 0.1) & (fit.variance < 0.01)).any()
    assert fit.variance.min() > 1e-3


def test_fit_keeps_large_cluster_with_small_variance():
    rng = np.random.default_rng(0)
    fit = fit_gaussian(np.r_[rng.normal(size=200), rng.normal(0.5, 1e-3, 50), rng.normal(1e3, 1, 30)], 3)
    assert_allclose(np.sqrt(fit.params.variance[:, 0]), [1, 1e-3, 1], rtol=0.25)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
def test_bic_selects_one_cluster_for_white_noise(seed):
    noise = np.random.default_rng(seed).normal(size=(100, 1 + seed % 3))
    assert mz.select(mz.Gaussian(), noise, [1, 2, 3], random_state=0).best.n_clusters == 1


def test_float32_input_is_fitted_in_double_precision():
    assert_allclose(fit_gaussian(np.float32([9998.5, 9999, 9999.5]), 1).params.variance, 1 / 6)


@pytest.mark.parametrize("seed", range(4))
def test_default_tolerance_reaches_converged_loglik(seed):
    rng = np.random.default_rng(seed)
    data = np.r_[rng.normal(0, 1, 300), rng.normal(1.5, 1, 100)]
    assert fit_gaussian(data, 2).loglik > fit_gaussian(data, 2, tol=1e-13, max_iter=100_000).loglik - 0.01


@pytest.mark.parametrize("shape", SCALE_EQUIVARIANT_TYPES)
def test_partition_is_invariant_to_column_scales(shape):
    assert_array_equal(fit_gaussian(IRIS * [1e6, 1, 1e-6, 1], 3, shape).labels, fit_gaussian(IRIS, 3, shape).labels)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (0.1, "'c' is constant"),
        (np.nan, "'c' is wholly empty"),
        (IRIS[:, 0] - IRIS[:, 1], "'a', 'b', 'c' are linearly"),
    ],
)
def test_error_names_constant_empty_or_dependent_columns(column, message):
    with pytest.raises(mz.DataError, match=message):
        fit_gaussian(pd.DataFrame({"a": IRIS[:, 0], "b": IRIS[:, 1], "c": column}), 2)
