"""Frequencies, sampling weights and wholly empty rows."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cases import CASES
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from typer.testing import CliRunner

import mixzoo as mz
from mixzoo.cli.app import app

INPUTS = Path(__file__).parents[1] / "inputs"
SURVEY = pd.read_csv(INPUTS / "survey_weights.csv")
ITEMS, WEIGHTS = SURVEY.drop(columns="pweight"), SURVEY["pweight"]


def fit_mixture(family, data, n_clusters, **options):
    return mz.fit(mz.Mixture(family, n_clusters), data, random_state=0, **options)


def test_fractional_weights_give_400_rows_and_2_clusters_at_any_scale():
    first, *others = (
        mz.select(mz.Bernoulli(), ITEMS, range(1, 5), sample_weight=WEIGHTS * scale, n_init=8, random_state=0)
        for scale in (1, 1e-6, 7.3)
    )
    assert (first.best.n_obs, first.best.n_clusters, first.best.weight_kind) == (400, 2, "sampling")
    assert_allclose(first.best.loglik, 400 * np.average(first.best.logp(ITEMS), weights=WEIGHTS))
    assert_allclose(first.best.bic, -2 * first.best.loglik + 13 * np.log(400))
    assert "read as sampling weights" in first.summary()
    for other in others:
        assert_allclose(other.table["bic"], first.table["bic"], atol=0.01)
        assert_allclose(other.best.memberships, first.best.memberships, atol=1e-4)


def test_sampling_weights_sum_to_the_rows_with_positive_weight_and_a_value():
    fit = fit_mixture(mz.Gaussian(), [1, 2, np.nan, 4, 9], 1, sample_weight=[0.5, 1.5, 40.5, 0, 4])
    assert fit.n_obs == 3
    assert_allclose(fit.sample_weight, [0.25, 0.75, 0, 0, 2])
    assert_allclose(fit.params["mean"].item(), (0.5 + 3 + 36) / 6)
    assert_allclose(fit.design_effect, 3 * (0.25 + 2.25 + 16) / 36)


@pytest.mark.parametrize("form", ["name", "series", "array", "mapping"])
def test_design_declares_integer_sampling_weights(form):
    weights = WEIGHTS.round().astype(int)
    data, declared = {
        "name": (ITEMS.assign(w=weights), "w"),
        "series": (ITEMS, weights[::-1]),
        "array": (ITEMS, weights.to_numpy()),
        "mapping": ({"items": ITEMS, "w": weights}, "w"),
    }[form]
    fit = fit_mixture(mz.Bernoulli(), data, 2, design=mz.SurveyDesign(weights=declared))
    frequency_fit = fit_mixture(mz.Bernoulli(), ITEMS, 2, sample_weight=weights)
    assert (fit.n_obs, frequency_fit.n_obs) == (400, weights.sum())
    assert_allclose(fit.loglik, frequency_fit.loglik * 400 / weights.sum())
    assert "read as frequencies" in frequency_fit.summary()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"design": WEIGHTS}, "must be a SurveyDesign"),
        ({"design": mz.SurveyDesign(WEIGHTS), "sample_weight": WEIGHTS}, "both given"),
        ({"design": mz.SurveyDesign("absent")}, "lack the column 'absent'"),
        ({"design": mz.SurveyDesign(-WEIGHTS)}, "row 0"),
    ],
)
def test_invalid_design_is_rejected(options, message):
    with pytest.raises(mz.MixzooError, match=message):
        fit_mixture(mz.Bernoulli(), ITEMS, 2, **options)


def test_ranking_counts_remain_frequencies_under_sampling_weights():
    orderings, counts, weights = ["abc", "bca", "cab", "acb"], [5, 3, 1, 2], [10.5, 2.5, 7.0, 1.0]
    counted = mz.Rankings.from_orderings(list(map(list, orderings)), counts=counts)
    repeated = mz.Rankings.from_orderings(list(map(list, np.repeat(orderings, counts))))
    fit = fit_mixture(mz.Mallows(), counted, 1, sample_weight=weights)
    expected = fit_mixture(mz.Mallows(), repeated, 1, sample_weight=np.repeat(weights, counts))
    assert fit.n_obs == 11
    assert_allclose([fit.loglik, fit.design_effect], [expected.loglik, expected.design_effect])


@pytest.mark.parametrize("kind", ["nonparametric", "parametric"])
def test_bootstrap_matches_the_linearized_standard_error(kind):
    rng = np.random.default_rng(0)
    values, weights = rng.poisson(3, 500), 200 * rng.lognormal(0, 1, 500)
    fit = fit_mixture(mz.Poisson(), values, 1, sample_weight=weights)
    mean = np.average(values, weights=weights)
    variances = (values - mean) ** 2 if kind == "nonparametric" else mean
    expected = np.sqrt(np.sum(weights**2 * variances)) / weights.sum()
    assert_allclose(mz.bootstrap(fit, 400, kind=kind, random_state=0).table.loc["rate", "se"], expected, rtol=0.12)


def test_cross_validation_holds_out_whole_rows():
    values, weights = np.array([0, 1, 1, 2, 3, 5, 8]), np.array([0.5, 9.5, 1, 2, 0.25, 3, 1])
    table = mz.select(mz.Poisson(), values, 1, criterion="cv", n_folds=7, sample_weight=weights).table
    rates = (weights @ values - weights * values) / (weights.sum() - weights)
    assert_allclose(table["cv"][0], -2 * 7 * np.average(stats.poisson.logpmf(values, rates), weights=weights))


@pytest.mark.filterwarnings("ignore:The pointwise log-likelihood")
def test_posterior_and_loo_match_the_conjugate_pseudo_posterior():
    values, weights = np.arange(12), np.tile([100, 400], 6)
    options = {"priors": {"rate_a": 2, "rate_b": 3}, "design": mz.SurveyDesign(weights), "random_state": 0}
    posterior = mz.Posterior(mz.sample(mz.Mixture(mz.Poisson(), 1), values, draws=2000, **options))
    scaled = weights / weights.mean()
    shape, rate = 2 + scaled @ values, 3 + 12
    assert_allclose(posterior.intervals.loc["rate", "sd"], np.sqrt(shape) / rate, rtol=0.05)
    held_out = stats.nbinom.logpmf(values, shape - scaled * values, 1 - 1 / (rate - scaled + 1))
    assert_allclose(posterior.loo()["elpd"], scaled @ held_out, atol=0.3)


def simulate_one_population(seed, is_informative, row_count=200):
    """Independent binary items, with log-normal weights or with extreme totals sampled 8 times less often."""
    rng = np.random.default_rng(seed)
    items = (rng.random((20 * row_count, 6)) < 0.4).astype(int)
    if not is_informative:
        weights = rng.lognormal(0, 1.2, row_count)
        return items[:row_count], weights / weights.mean()
    weights = np.where(np.isin(items.sum(axis=1), [1, 2, 3]), 0.5, 4.0)
    indices = np.flatnonzero(rng.random(len(items)) < 0.5 / weights)[:row_count]
    return items[indices], weights[indices]


@pytest.mark.slow
@pytest.mark.parametrize("is_informative", [False, True])
def test_lr_test_has_nominal_size_under_sampling_weights(is_informative):
    p_values = []
    for seed in range(25):
        items, weights = simulate_one_population(seed, is_informative)
        fit = fit_mixture(mz.Bernoulli(), items, 1, sample_weight=weights)
        p_values.append(mz.lr_test(fit, 19, n_init=2, random_state=seed).p_value)
    assert np.sum(np.array(p_values) <= 0.05) <= stats.binom(25, 0.05).ppf(0.99)


def test_lr_test_detects_the_second_cluster_and_equal_weights_change_nothing():
    test = mz.lr_test(fit_mixture(mz.Bernoulli(), ITEMS, 1, sample_weight=WEIGHTS), 19, random_state=0)
    assert test.p_value == 0.05
    assert "design effect" in test.summary()
    equal, unweighted = (
        mz.lr_test(fit_mixture(mz.Bernoulli(), ITEMS, 1, sample_weight=weights), 2, random_state=0).statistic
        for weights in (np.full(400, 2.5), None)
    )
    assert_allclose(equal, unweighted, atol=0.01)


def test_select_does_not_overfit_under_unequal_weights():
    tables = []
    for seed in range(8):
        items, weights = simulate_one_population(seed, False, 300)
        choice = mz.select(mz.Bernoulli(), items, [1, 2, 3], sample_weight=weights, n_init=4, random_state=0)
        assert (choice.best.n_clusters, choice.best.n_obs) == (1, 300)
        design_effect, table = 1 + stats.variation(weights) ** 2, choice.table
        assert_allclose(table["design_bic"], -2 * table["loglik"] / design_effect + table["n_params"] * np.log(300))
        tables.append(table)
    assert any(table["bic"].idxmin() > 0 for table in tables)  # the unadjusted criterion does


@pytest.mark.parametrize("weights", [WEIGHTS, WEIGHTS.round()], ids=["fractional", "integer"])
def test_saved_fit_keeps_its_sampling_weights(tmp_path, weights):
    fit = fit_mixture(mz.Bernoulli(), ITEMS, 2, design=mz.SurveyDesign(weights))
    fit.save(tmp_path / "fit.nc")
    loaded = mz.load(tmp_path / "fit.nc")
    assert loaded.summary() == fit.summary()
    actual, expected = (mz.bootstrap(result, 5, random_state=0).table for result in (loaded.with_data(ITEMS), fit))
    assert_allclose(actual, expected, atol=1e-3)


def test_fit_saved_with_unscaled_weights_keeps_its_values_and_resamples_rows():
    fit = fit_mixture(mz.Bernoulli(), ITEMS, 2, sample_weight=WEIGHTS)
    restored = replace(fit, sample_weight=WEIGHTS.to_numpy(), weight_kind=None, training_data=None).with_data(ITEMS)
    assert_allclose(restored.n_obs, WEIGHTS.sum())
    assert_allclose(*(mz.bootstrap(result, 5, random_state=0).table for result in (restored, fit)), atol=1e-3)


def test_command_line_and_report_state_how_weights_were_read(tmp_path):
    def run_command(command, name, table, options):
        table.to_csv(tmp_path / "data.csv", index=False)
        arguments = [command, str(tmp_path / "data.csv"), "--model", "bernoulli", "--out", str(tmp_path / name)]
        result = CliRunner().invoke(app, [*arguments, "--seed", "0", "--weights", "pweight", *options.split()])
        assert result.exit_code == 0, result.output
        return result.output

    expected = "read as sampling weights, scaled to sum to the 400 rows"
    assert expected in run_command("fit", "fractional", SURVEY, "--clusters 1:4")
    assert mz.load(tmp_path / "fractional" / "fit.nc").n_clusters == 2
    assert expected in (tmp_path / "fractional" / "report.html").read_text("utf-8")
    rounded, options = SURVEY.round().astype(int), "--clusters 1 --no-report"
    assert "read as frequencies" in run_command("fit", "integer", rounded, options)
    assert expected in run_command("fit", "declared", rounded, f"{options} --sampling-weights")
    assert expected in run_command("sample", "sampled", rounded, f"{options} --sampling-weights")


def test_blank_rows_do_not_count():
    data = pd.read_csv(INPUTS / "blank_rows.csv", index_col="who")
    choice = mz.select(mz.Bernoulli(), data, [2], random_state=0)
    fit, expected = choice.best, fit_mixture(mz.Bernoulli(), data.dropna(how="all"), 2)
    assert (fit.n_obs, round(fit.bic, 2)) == (200, 1431.20)
    assert_allclose([fit.icl, fit.entropy], [expected.icl, expected.entropy])
    assert fit.format_overview().sections[-1].loc["rows"].tolist() == ["138", "62"]
    assert choice.table["smallest"][0] == 62
    assert_allclose(fit.memberships[data.isna().all(axis=1)], np.tile(fit.weights, (100, 1)))


@pytest.mark.filterwarnings("ignore::mixzoo.ConvergenceWarning")
@pytest.mark.parametrize(
    "name", ["Gaussian", "DSO", "Poisson with exposure", "Mallows", "FunHDDC", "SparseCurves", "mixed"]
)
def test_empty_rows_of_every_kind_keep_their_memberships_only(name):
    data = CASES[name].create_data(40)  # the first row is empty, and others are incomplete
    fit = fit_mixture(CASES[name].family, data, 2, n_init=1)
    is_empty = np.isclose(fit.logp(data), 0)
    assert is_empty[0]
    assert (fit.n_obs, len(fit.memberships)) == (np.sum(~is_empty), 40)
    assert_array_equal(fit.sample_weight, ~is_empty)


def test_a_known_label_is_an_observed_value_and_a_covariate_is_not():
    data = pd.DataFrame({"x": [0, 1, 9, 8, 1, 7, np.nan, np.nan]})
    assert fit_mixture(mz.Poisson(), data, 2, labels=[0, 0, 1, 1, -1, -1, 1, -1]).n_obs == 7
    assert fit_mixture(mz.Poisson(), data.assign(z=[1, 2] * 4), 2, covariates=["z"]).n_obs == 6
