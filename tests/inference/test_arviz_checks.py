"""Prior sensitivity and LOO-PIT against closed forms."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from cases import CASES
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import mixzoo as mz

pytestmark = pytest.mark.filterwarnings("ignore::mixzoo.ConvergenceWarning", "ignore:Estimated shape parameter")
OPTIONS = {"draws": 100, "tune": 10, "chains": 2, "random_state": 0}
COUNTS = pd.DataFrame(np.random.default_rng(0).poisson(np.c_[[2, 9] * 15], (30, 2)), columns=["a", "b"])


def test_log_prior_matches_scipy():
    options = OPTIONS | {"priors": {"rate_a": 2, "rate_b": 3}, "concentration": [2, 5]}
    tree = mz.sample(mz.Mixture(mz.Poisson(), 2), COUNTS, **options)
    assert_allclose(tree.log_prior["weight"], stats.beta(2, 5).logpdf(tree.posterior["weight"][..., 0]))
    expected = stats.gamma(2, scale=1 / 3).logpdf(tree.posterior["rate"]).sum(axis=(2, 3))
    assert_allclose(tree.log_prior["parameters"], expected)


def test_power_scaling_detects_a_prior_that_conflicts_with_the_data():
    def compute_sensitivity(priors):
        tree = mz.sample(mz.Mixture(mz.Poisson(), 1), COUNTS["a"], priors=priors, random_state=0)
        return float(az.psense_summary(tree, var_names=["rate"])["prior"].iloc[0])

    assert compute_sensitivity(None) < 0.05 < compute_sensitivity({"rate_a": 30, "rate_b": 30})


def test_loo_pit_matches_the_conjugate_predictive_distribution():
    data = pd.DataFrame(np.random.default_rng(0).exponential([1, 5], (20, 2)), columns=["a", "b"])
    options = {"priors": {"rate_a": 2, "rate_b": 3}, "posterior_predictive": True, "random_state": 0}
    tree = mz.sample(mz.Mixture(mz.Exponential(), 1), data, **options)
    expected = stats.lomax(2 + 19, scale=3 + data.sum() - data).cdf(data)
    assert_allclose(az.loo_pit(tree).to_dataarray().T, expected, atol=0.04)


def test_loo_pit_omits_missing_values():
    data = COUNTS.astype(float).mask(np.eye(30, 2, dtype=bool)).set_axis(range(100, 130))
    tree = mz.sample(mz.Mixture(mz.Poisson(), 2), data, posterior_predictive=True, **OPTIONS)
    variable_tree = mz.Posterior(tree).to_arviz(variable="b")
    assert_array_equal(variable_tree.log_likelihood["b"], tree.log_likelihood["rows"].drop_sel(row=101))
    xr.testing.assert_equal(az.loo_pit(tree, var_names="b")["b"], az.loo_pit(variable_tree)["b"])


def test_loo_pit_of_curves_has_a_value_for_each_time(tmp_path):
    case = CASES["FunHDDC"]
    tree = mz.sample(mz.Mixture(case.family, 1), case.create_data(12), posterior_predictive=True, **OPTIONS)
    tree.to_netcdf(tmp_path / "draws.nc")
    for name, values in az.loo_pit(az.from_netcdf(tmp_path / "draws.nc")).items():
        assert values.sizes == tree.observed_data[name].sizes
        assert 0.3 < values.mean() < 0.7


def test_replicates_change_neither_loo_nor_power_scaling():
    trees = [mz.sample(mz.Mixture(mz.Poisson(), 2), COUNTS, posterior_predictive=p, **OPTIONS) for p in (False, True)]
    assert az.loo(trees[0]).elpd == az.loo(trees[1]).elpd
    xr.testing.assert_equal(*(az.psense(tree, group="likelihood") for tree in trees))
    with pytest.raises(mz.MixzooError, match="variable must be one of 'a', 'b', not 'c'"):
        mz.Posterior(trees[0]).to_arviz(variable="c")
