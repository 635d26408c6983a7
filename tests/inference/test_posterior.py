from dataclasses import replace

import arviz as az
import matplotlib
import numpy as np
import pandas as pd
import pytest
from calibration import CASES_WITH_PRIOR
from cases import CASES
from markers import mark_slow
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import mixzoo as mz
from mixzoo.inference.bayes import arviz_data
from mixzoo.inference.bayes.diagnostics import compute_diagnostics
from mixzoo.inference.summary import Summary, format_table_head

pytestmark = pytest.mark.filterwarnings("ignore::mixzoo.ConvergenceWarning")
SHORT_RUN = {"draws": 60, "tune": 30, "chains": 2, "random_state": 0}
MODEL = mz.Mixture(mz.Gaussian("diag"), 2)


def create_separated_clusters(n=200):
    return np.random.default_rng(0).normal(size=(n, 2)) + np.outer(np.where(np.arange(n) % 2, 3, -3), [0, 1])


@pytest.fixture(scope="module")
def fitted_posterior():
    return mz.Posterior(mz.sample(MODEL, create_separated_clusters(), random_state=0))


def test_relabelling_undoes_label_switching(fitted_posterior):
    order = np.where(np.arange(4000)[:, None] < 2000, [0, 1], [1, 0])
    diagnostics = compute_diagnostics(
        replace(fitted_posterior.draws, param_batch=fitted_posterior.draws.param_batch.reorder(order))
    )
    assert diagnostics.is_converged
    assert_array_equal(diagnostics.relabelled_draws.param_batch.weights, fitted_posterior.draws.param_batch.weights)
    assert az.rhat(mz.Posterior(diagnostics.relabelled_draws).to_arviz())["mean"].max() < 1.01


def test_diagnostics_detect_chain_in_another_mode(fitted_posterior):
    param_batch = fitted_posterior.draws.param_batch.map(np.copy)
    param_batch.block_params[0]["mean"][3000:] = param_batch.block_params[0]["mean"][3000:, :, ::-1].copy()
    diagnostics = compute_diagnostics(replace(fitted_posterior.draws, param_batch=param_batch))
    assert diagnostics.has_separated_chains
    assert "two modes" in diagnostics.message


def test_short_run_warns_with_advice():
    with pytest.warns(mz.ConvergenceWarning, match="Raise"):
        mz.sample(MODEL, create_separated_clusters(), draws=20, random_state=0)


@pytest.mark.filterwarnings("ignore")
def test_arviz_accepts_posterior_of_mixed_table(tmp_path):
    rng, labels = np.random.default_rng(0), np.arange(30) % 2
    data = pd.DataFrame({"x": rng.normal(5 * labels), "n/day": rng.poisson(2 + 6 * labels), "row": 1 + 3 * labels})
    family = {"x": mz.Gaussian(), "n/day": mz.Poisson(), "row": mz.DSO([1, 2, 3, 4])}
    one_cluster, two_clusters = (
        mz.sample(mz.Mixture(family, k), data, posterior_predictive=True, **SHORT_RUN) for k in (1, 2)
    )
    (values,) = two_clusters.log_likelihood.data_vars.values()
    assert values.shape == (2, 60, 30)
    draw = two_clusters.posterior.isel(chain=1, draw=7)
    block_params = {
        "x": {"mean": draw["x_mean"].values, "variance": draw["x_variance"].values},
        "n/day": {"rate": draw["n_day_rate"].values},
        "row": {"mode": draw["row_mode"].values, "precision": draw["row_precision"].values},
    }
    assert_allclose(values[1, 7], mz.Mixture(family, 2).with_params(draw["weight"].values, block_params).logp(data))
    assert az.compare({"one": one_cluster, "two": two_clusters}).index[0] == "two"
    assert len(az.summary(two_clusters)) == 12
    assert mz.Posterior(two_clusters).probabilities["row_mode"].max() == 1
    matplotlib.use("agg")
    az.plot_trace(two_clusters)
    two_clusters.to_netcdf(tmp_path / "draws.nc")
    assert_allclose(
        mz.Posterior(az.from_netcdf(tmp_path / "draws.nc")).logp(data), mz.Posterior(two_clusters).logp(data)
    )
    assert len(mz.Posterior(two_clusters.sel(draw=slice(10, None))).draws.param_batch) == 100


def test_memberships_do_not_depend_on_units(fitted_posterior):
    rescaled = mz.Posterior(mz.sample(MODEL, 1000 * create_separated_clusters() + 5000, random_state=0))
    assert_allclose(rescaled.memberships, fitted_posterior.memberships, atol=0.005)
    assert_allclose(rescaled.priors["mean_scale"], 1000 * fitted_posterior.priors["mean_scale"])
    assert "prior_mean_scale" in rescaled.to_arviz().constant_data


def test_predictive_density_and_loo_match_conjugate_forms():
    counts, weights = np.array([0, 1, 2, 5]), np.array([3, 6, 4, 1])
    options = {"priors": {"rate_a": 2, "rate_b": 3}, "sample_weight": weights, "random_state": 0}
    result = mz.sample(mz.Mixture(mz.Poisson(), 1), counts, **options)
    posterior, a, b = mz.Posterior(result), 2 + counts @ weights, 3 + weights.sum()
    assert_allclose(posterior.logp(counts), stats.nbinom.logpmf(counts, a, b / (b + 1)), atol=0.03)
    assert_allclose(posterior.loo()["elpd"], weights @ stats.nbinom.logpmf(counts, a - counts, (b - 1) / b), atol=0.1)
    assert result.log_likelihood["rows"].shape[2] == weights.sum()


def test_coclustering_and_save_round_trip(fitted_posterior, tmp_path):
    assert_allclose(fitted_posterior.coclustering(range(6)), np.equal.outer(*[np.arange(6) % 2] * 2), atol=0.02)
    fitted_posterior.save(tmp_path / "posterior.nc")
    assert_array_equal(mz.load(tmp_path / "posterior.nc").memberships, fitted_posterior.memberships)
    assert "R-hat" in fitted_posterior.summary()


@pytest.mark.slow
def test_sparse_prior_recovers_cluster_count():
    result = mz.sample(
        replace(MODEL, n_clusters=6), create_separated_clusters(), concentration=0.01, thin=1, random_state=0
    )
    assert mz.Posterior(result).n_occupied[2] > 0.7


def test_known_labels_fix_cluster_names():
    labels = ["low", "high"] + [None] * 198
    posterior = mz.Posterior(mz.sample(MODEL, create_separated_clusters(), labels=labels, **SHORT_RUN))
    assert list(posterior.predict([[0, -3], [0, 3]])) == ["low", "high"]


def test_predictive_check_detects_overdispersion():
    counts = np.random.default_rng(0).negative_binomial(1, 0.2, 300)
    p_values = [
        mz.Posterior(mz.sample(mz.Mixture(family, 1), counts, **SHORT_RUN)).check(random_state=0).p_value["0", "sd"]
        for family in (mz.Poisson(), mz.NegativeBinomial())
    ]
    assert p_values[0] < 0.02 < 0.1 < p_values[1]


@pytest.mark.parametrize("name", mark_slow(CASES_WITH_PRIOR))
def test_replicates_and_log_likelihood_are_consistent_for_every_family(name):
    case = CASES_WITH_PRIOR[name]
    data = case.create_data(50)
    result = mz.sample(
        mz.Mixture(case.family, 2), data, posterior_predictive=True, **SHORT_RUN | {"draws": 8, "tune": 4}
    )
    for key, observed in result.observed_data.data_vars.items():
        assert_array_equal(result.posterior_predictive[key][1, 3].isnull(), observed.isnull())
    posterior = mz.Posterior(result)
    expected = np.log(np.exp(result.log_likelihood["rows"]).mean(["chain", "draw"]))
    assert_allclose(posterior.logp(data)[posterior.sample_weight > 0], expected, atol=1e-9)  # empty rows have weight 0
    assert posterior.check(4, 0).p_value.between(0, 1).all()


def test_large_log_likelihood_is_omitted_with_warning(monkeypatch):
    monkeypatch.setattr(arviz_data, "MAX_DEFAULT_VALUES", 1000)
    with pytest.warns(mz.DataWarning, match="left out"):
        result = mz.sample(MODEL, create_separated_clusters(), **SHORT_RUN)
    assert not hasattr(result, "log_likelihood")
    assert np.isfinite(mz.Posterior(result).loo()["elpd"])


def test_select_by_loo_prefers_true_cluster_count(tmp_path):
    data, sampling = CASES["Poisson"].create_data(), {"draws": 200, "tune": 50}
    selection = mz.select(mz.Poisson(), data, [1, 2], criterion="loo", sampling=sampling, random_state=0)
    assert selection.best.n_clusters == len(selection.posterior.clusters) == 2
    assert selection.table.delta[0] > 4 * selection.table.delta_se[0] > 0
    assert_allclose(selection.table.loo, selection.table.aic, atol=15)
    selection.save(tmp_path / "selection.nc")
    assert_allclose(mz.load(tmp_path / "selection.nc").posterior.loo(), selection.posterior.loo())


def test_summary_refers_to_attribute_or_file_for_omitted_rows():
    table = pd.DataFrame({"mean": [1.0, 2.0, 3.0]})
    summary = Summary("Title", *format_table_head(table, "intervals", max_rows=1, file_name="parameters.csv"))
    assert summary == "Title\n\nmean\n   1\n\nand 2 more in .intervals"
    assert summary.parts[-1].command_line == "parameters.csv"
