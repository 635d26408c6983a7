import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import mixzoo as mz

pytestmark = pytest.mark.filterwarnings("ignore")  # short chains
OPTIONS = {"draws": 12, "tune": 4, "chains": 2, "thin": 1, "posterior_predictive": True, "random_state": 0}


def create_counts(columns):
    rates = np.c_[np.arange(20) % 2] * 6 + 1
    return pd.DataFrame(np.random.default_rng(0).poisson(rates, (20, len(columns))), columns=columns)


def test_only_the_arviz_result_renames_the_column_dimension():
    model, data = mz.Mixture(mz.Gaussian(), 2), mz.datasets.load_faithful()[:40]
    tree = mz.sample(model, data, **OPTIONS)
    assert tree.posterior["covariance"].dims == ("chain", "draw", "cluster", "feature", "feature2")
    assert list(tree.posterior["feature"].values) == list(data.columns)
    assert mz.Posterior(tree).best_draw.params["mean"].dims == ("cluster", "column")


@pytest.mark.parametrize("order", [("draw", "chain", ...), (..., "draw", "chain"), ()], ids=str)
def test_dimension_order_does_not_change_the_posterior(order):
    data = mz.datasets.load_faithful()[:40]
    tree = mz.sample(mz.Mixture(mz.Gaussian(), 2), data, **OPTIONS)
    transposed = tree.map_over_datasets(lambda table: table.transpose(*order, missing_dims="ignore"))
    posterior = mz.Posterior(transposed)
    xr.testing.assert_equal(posterior.to_arviz().posterior, tree.posterior)
    assert_array_equal(posterior.logp(data), mz.Posterior(tree).logp(data))


@pytest.mark.parametrize("by_block", [False, True])
@pytest.mark.parametrize(
    ("columns", "expected_names"),
    [
        (["a/b", "a_b"], ["a_b_", "a_b"]),
        (["a/b_c", "a_b/c"], ["a_b_c", "a_b_c_"]),
        (["row", "row_", "sample"], ["row__", "row_", "sample_"]),
    ],
)
def test_colliding_names_stay_distinct(columns, expected_names, by_block, tmp_path):
    def sample_posterior(data):
        family = dict.fromkeys(data, mz.Poisson()) if by_block else mz.Poisson()
        return mz.sample(mz.Mixture(family, 2), data, **OPTIONS)

    data = create_counts(columns)
    renamed_data = data.set_axis(list("xyz")[: len(columns)], axis=1)
    sample_posterior(data).to_netcdf(tmp_path / "draws.nc")
    tree, expected = az.from_netcdf(tmp_path / "draws.nc"), sample_posterior(renamed_data)
    for column, name, simple_name in zip(columns, expected_names, renamed_data, strict=True):
        assert_array_equal(tree.observed_data[name], data[column])
        assert_array_equal(tree.posterior_predictive[name], expected.posterior_predictive[simple_name])
    assert_allclose(az.summary(tree)["mean"].astype(float), az.summary(expected)["mean"].astype(float))
    assert_array_equal(mz.Posterior(tree).logp(data), mz.Posterior(expected).logp(renamed_data))


@pytest.mark.parametrize("family", [mz.Poisson(), mz.NegativeBinomial(), mz.DSO([1, 2, 3, 4]), mz.Categorical()])
def test_rootogram_draws_discrete_data_with_missing_values(family):
    data = create_counts(["a", "column"]).clip(1, 4).astype(float)
    data.iloc[[2, 5], 0] = np.nan
    tree = mz.sample(mz.Mixture(family, 2), data, **OPTIONS)
    assert tree.observed_data["a"].to_series().to_dict() == data["a"].dropna().to_dict()
    assert tree.posterior_predictive["a"].sizes == {"chain": 2, "draw": 12, "a_row": 18}
    assert tree.observed_data["column_"].dims == ("row",)
    plt.switch_backend("agg")
    assert sum(axes.has_data() for axes in az.plot_ppc_rootogram(tree).get_viz("figure").axes) == 2
    plt.close("all")


def test_integer_valued_measurements_and_tied_ranks_stay_floats():
    assert mz.sample(mz.Mixture(mz.Gaussian(), 1), create_counts(["a"]), **OPTIONS).observed_data["a"].dtype == float
    rankings = mz.Rankings.from_orderings([["a", "b", "c"], ["c"], ["b", "a", "c"]], omitted="last")
    tree = mz.sample(mz.Mixture(mz.ISR(), 1), rankings, **OPTIONS)
    assert_array_equal(tree.observed_data["a"], [1, 2.5, 2])
