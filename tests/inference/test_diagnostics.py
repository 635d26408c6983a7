"""The diagnostics of a result: replication of the optimum, the range of clusters, and goodness of fit."""

import os
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cases import CASES
from numpy.testing import assert_allclose

import mixzoo as mz

INPUTS = Path(__file__).parents[1] / "inputs"
ELECTION = Path(os.environ.get("MIXZOO_DATA", "absent")) / "surveys" / "election.csv"
INITIALIZATION_KINDS = ["k-means", "seeds", "random", "hierarchical"]


def fit_mixture(family, data, n_clusters, **options):
    return mz.fit(mz.Mixture(family, n_clusters), data, **{"random_state": 0} | options)


def render_report(result, directory):
    mz.report(result, directory / "report.html")
    return (directory / "report.html").read_text("utf-8")


def assert_only_independent_starts_count(fit):
    independent_starts = fit.starts[fit.starts["kind"].isin(INITIALIZATION_KINDS)]
    reached_count = (independent_starts["loglik"] > fit.loglik - 0.01).sum()
    assert reached_count < fit.starts["reached_best"].sum()
    expected = f"{reached_count} of {len(independent_starts)} independent starts reached the best value"
    assert expected in fit.summary()
    return reached_count, expected


def test_perturbations_do_not_count_as_replication(tmp_path):
    choice = mz.select(mz.DSO(), mz.datasets.load_aeres(), [5], random_state=0)
    reached_count, expected = assert_only_independent_starts_count(choice.best)
    assert choice.table["reached_best"][0] == reached_count
    assert expected in render_report(choice, tmp_path)
    assert any(expected in text.get_text() for text in mz.plot(choice.best, "starts").texts)


@pytest.mark.skipif(not ELECTION.exists(), reason="needs MIXZOO_DATA")
def test_election_with_six_clusters_is_not_replicated():
    fit = fit_mixture(mz.Categorical(), pd.read_csv(ELECTION).loc[:, "MORALG":"INTELB"], 6)
    assert assert_only_independent_starts_count(fit)[0] <= 1
    assert fit.is_identified


def test_starts_screened_on_a_subsample_count_through_their_optimum():
    fit = fit_mixture(mz.Gaussian(), np.random.default_rng(0).normal(8 * (np.arange(8000) % 2)), 2)
    reached_count, start_count = fit.count_independent_starts()
    assert start_count == fit.starts.query("status == 'screening'")["kind"].isin(INITIALIZATION_KINDS).sum()
    assert 1 < reached_count <= start_count


@pytest.mark.parametrize("name", ["Gaussian", "Poisson"])
def test_best_at_the_largest_number_of_clusters_is_stated(name, tmp_path):
    family, data = CASES[name].family, CASES[name].create_data()
    choice = mz.select(family, data, [1, 2], random_state=0)
    assert "largest tried" in choice.table["note"][1]
    assert "largest tried" in choice.summary()
    assert "largest tried" in render_report(choice, tmp_path)
    for cluster_counts in ([1, 2, 3], [2]):
        choice = mz.select(family, data, cluster_counts, random_state=0)
        assert choice.best.n_clusters == 2
        assert "largest tried" not in choice.summary()


def simulate_zero_inflated_table():
    rng = np.random.default_rng(1)
    return np.c_[rng.gamma(2, 10, 150) * (rng.random(150) < 0.5), rng.normal(size=150)]


@pytest.mark.parametrize("data", [pd.read_csv(INPUTS / "zero_spend.csv"), simulate_zero_inflated_table()])
def test_ridge_fit_converges_to_a_fixed_point(data):
    with warnings.catch_warnings(action="error", category=mz.ConvergenceWarning):
        fit = fit_mixture(mz.Gaussian(ridge=0.001), data, 2)
    assert fit.converged
    iterated = fit_mixture(mz.Gaussian(ridge=0.001), data, 2, init=fit.labels, max_iter=300, tol=0)
    assert_allclose(fit.loglik, iterated.loglik, atol=0.01)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::mixzoo.ConvergenceWarning")
@pytest.mark.parametrize(("n_clusters", "options"), [(4, {}), (5, {"n_init": 4, "max_iter": 60})])
def test_funclust_gives_occupied_clusters_or_an_error(n_clusters, options):
    try:
        outcome = len(
            set(fit_mixture(mz.Funclust(), mz.datasets.load_canadian_weather(), n_clusters, **options).labels)
        )
    except mz.FitError as error:
        outcome = str(error)
    assert outcome == n_clusters or "fixed dimension" in outcome


def test_categorical_margins_are_not_tested(tmp_path):
    fit = fit_mixture(mz.Categorical(), CASES["Categorical"].create_data(), 2)
    check = mz.goodness_of_fit(fit, 5, random_state=0)
    assert check.margins.empty
    assert list(check.p_values.index) == ["pairs"]
    assert "14 of the margins by construction" in check.summary()
    page = render_report(fit, tmp_path)
    assert "Margins." not in page
    assert "Dependence within clusters." in page


@pytest.mark.parametrize(
    "name",
    ["Categorical", "DSO", "Poisson", "Bernoulli", "Binomial", "Gamma", "Gaussian", "Gaussian VEI", "PairedComparison"],
)
def test_omitted_margins_are_those_that_the_fit_reproduces(name):
    data = CASES[name].create_data(200, has_missing=False)
    fit = fit_mixture(CASES[name].family, data, 2, n_init=4)
    observed, simulated = (
        fit.blocks.compute_summary_statistics(fit.blocks.encode(table), np.ones(len(table)))
        for table in (data, fit.simulate(100_000, 0))
    )
    omitted = fit.blocks.find_fitted_statistics(fit.blocks.encode(data), np.ones(200))
    assert omitted
    assert_allclose([simulated[key] for key in omitted], [observed[key] for key in omitted], rtol=0.015, atol=0.02)


def test_margins_that_can_fail_are_still_tested():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"count": rng.negative_binomial(1, 0.2, 300), "answer": rng.integers(3, size=300)})
    fit = fit_mixture({"count": mz.Poisson(), "answer": mz.Categorical()}, data, 1)
    check = mz.goodness_of_fit(fit, 19, random_state=0)
    assert set(check.margins.index) == {
        ("count", statistic) for statistic in ("sd", "skewness", "minimum", "maximum", "share of zeros")
    }
    assert check.p_values["margins"] == 0.05


def test_saturated_model_has_no_test_of_fit():
    check = mz.goodness_of_fit(fit_mixture(mz.Bernoulli(), pd.read_csv(INPUTS / "three_items.csv"), 2), 5)
    assert check.p_values.empty
    assert "no degrees of freedom" in check.summary()
