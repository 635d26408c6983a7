"""Standard errors against closed forms, published values, the bootstrap and a numerical Hessian."""

import numpy as np
import pandas as pd
import pytest
from cases import CASES
from numpy.testing import assert_allclose
from real_data import read_real_data
from scipy import stats
from scipy.special import expit, logit

import mixzoo as mz
from mixzoo.inference.standard_errors import scores
from mixzoo.inference.standard_errors.differences import compute_hessian
from mixzoo.inference.standard_errors.information import compute_information
from mixzoo.inference.standard_errors.scores import evaluate_params
from mixzoo.inference.uncertainty.training_rows import get_weighted_data
from mixzoo.models.capabilities import HasScore

# Stouffer and Toby (1951): the frequencies of the 16 patterns of four binary items.
VALUES = pd.DataFrame(np.indices([2] * 4).reshape(4, -1).T + 1, columns=list("ABCD"))
VALUE_COUNTS = [20, 2, 9, 2, 6, 1, 4, 1, 38, 7, 24, 6, 25, 6, 23, 42]


def fit_values(n_clusters):
    return mz.fit(mz.Mixture(mz.Categorical(), n_clusters), VALUES, sample_weight=VALUE_COUNTS, random_state=0)


def assert_matches_numerical_hessian(fit):
    problem = get_weighted_data(fit)
    information = compute_information(problem, fit.param_batch)
    chart, indices = information.chart, np.flatnonzero(~information.is_boundary)
    hessian = compute_hessian(
        lambda offsets: evaluate_params(problem, chart.to_param_batch(offsets)).state.loglik, indices, len(chart), 1000
    )
    scale = np.outer(information.scale[indices], information.scale[indices])
    assert_allclose(information.observed[np.ix_(indices, indices)] / scale, -hessian / scale, atol=2e-3)


@pytest.mark.parametrize("name", [name for name in CASES if name not in ("Funclust", "SparseCurves")])
def test_observed_information_matches_numerical_hessian(name):
    assert_matches_numerical_hessian(CASES[name].default_fit)


@pytest.mark.parametrize("name", CASES)
def test_builtin_family_has_score_and_declares_ranges(name):
    fit = CASES[name].default_fit
    if CASES[name].has_pseudo_likelihood:
        return assert_raises_without_information(fit)
    assert all(isinstance(model, HasScore) for model in fit.blocks.models)
    errors = mz.compute_standard_errors(fit)
    table = errors.intervals(1 - 1e-15).dropna()
    names = table.index.get_level_values("parameter").str
    assert (table.loc[names.contains("weight|probability|precision|worth|preference"), "high"] <= 1).all()
    assert (table.loc[names.contains("weight|probability|rate|shape|sd|median|(?<!co)variance"), "low"] >= 0).all()


def assert_raises_without_information(fit):
    with pytest.raises(mz.MixzooError, match=r"no information matrix.*bootstrap"):
        mz.compute_standard_errors(fit)


@pytest.mark.parametrize("covariance", ["EVV", "VEV", "VEE", "VVE", "EEV", "EVI"])
def test_curved_covariance_constraint_enters_information(covariance):
    data = mz.datasets.load_faithful()
    assert_matches_numerical_hessian(mz.fit(mz.Mixture(mz.Gaussian(covariance), 2), data, tol=1e-10, random_state=0))


@pytest.mark.parametrize("noise", [False, True])
def test_covariates_noise_and_labels_enter_information(noise):
    rng = np.random.default_rng(0)
    z = rng.normal(size=(400, 2))
    labels = (rng.random(400) < expit(z[:, 0])).astype(int)
    x = np.where(rng.random(400) < 0.1 * noise, rng.uniform(-15, 15, 400), rng.normal(3 * labels))
    known = np.where((np.arange(400) < 30) & (abs(x - 3 * labels) < 2), labels, -1)
    fit = mz.fit(mz.Mixture(mz.Gaussian(), 2, noise=noise), x, covariates=z, labels=known, tol=1e-10, random_state=0)
    assert_matches_numerical_hessian(fit)
    assert set(mz.compute_standard_errors(fit).status) == {"estimated", "fixed"}


def test_model_without_score_gets_same_errors(monkeypatch):
    fit = CASES["mixed"].default_fit
    expected = mz.compute_standard_errors(fit).table
    scored_types = tuple(map(type, fit.blocks.models[2:]))
    monkeypatch.setattr(scores, "HasScore", scored_types)
    assert_allclose(mz.compute_standard_errors(fit).table, expected, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_one_gaussian_matches_closed_form(scale):
    x = np.random.default_rng(0).normal(5, 2, 200) * scale
    table = mz.compute_standard_errors(mz.fit(mz.Mixture(mz.Gaussian(), 1), x)).table
    assert_allclose(table.loc["mean"]["se"], x.std() / np.sqrt(200), rtol=1e-6)
    assert_allclose(table.loc["variance"]["se"], x.var() * np.sqrt(2 / 200), rtol=1e-6)
    assert_allclose(table.loc["variance"]["low"], x.var() * np.exp(-stats.norm.isf(0.025) * 0.1), rtol=1e-6)
    assert table.loc["weight"].to_numpy().tolist() == [[1, 0, 1, 1]]


def test_sandwich_allows_for_overdispersion():
    counts = np.random.default_rng(0).negative_binomial(1, 0.2, 500)
    fit = mz.fit(mz.Mixture(mz.Poisson(), 1), counts)
    errors = {method: mz.compute_standard_errors(fit, method).table.loc["rate"]["se"] for method in (None, "sandwich")}
    assert_allclose(errors[None], np.sqrt(counts.mean() / 500), rtol=1e-6)
    assert_allclose(errors["sandwich"], stats.sem(counts), rtol=1e-6)


def test_values_match_polca():
    fit = fit_values(2)
    estimate, error, low, _ = mz.compute_standard_errors(fit, "empirical").table.loc["weight", "", 0]
    assert_allclose([fit.loglik, estimate, error], [-504.46767, 0.72075, 0.05614], rtol=1e-3)
    assert_allclose(low, expit(logit(estimate) - 1.959964 * error / estimate / (1 - estimate)))


def test_election_matches_polca_for_any_reference():
    frame = read_real_data("surveys/election")
    data = frame[[*frame.columns[:12], "PARTY"]].dropna()
    fit = mz.fit(mz.Mixture(mz.Categorical(), 3), data, covariates="PARTY", random_state=0)
    errors, rebased = (mz.compute_standard_errors(fit, "empirical", reference=cluster) for cluster in (0, 2))
    assert_allclose(errors.table.loc["coefficient"]["se"]["PARTY"], [0, 0.0623, 0.0640], rtol=0.01)
    assert_allclose(rebased.odds_ratios["odds_ratio"]["PARTY", 0], 1 / errors.odds_ratios["odds_ratio"]["PARTY", 2])
    assert_allclose(rebased.table.loc["probability"], errors.table.loc["probability"], atol=1e-7)
    statistics = [result.run_wald_test("coefficient", "PARTY").statistic for result in (errors, rebased)]
    assert_allclose(*statistics, rtol=1e-6)


def test_known_labels_give_binomial_errors_of_weight_and_log_odds():
    cells = np.array([[30, 10], [20, 40]])  # (covariate, cluster)
    z, labels = np.indices((2, 2)).reshape(2, -1).repeat(cells.ravel(), axis=1)
    x = np.random.default_rng(0).normal(labels)
    errors = mz.compute_standard_errors(
        mz.fit(mz.Mixture(mz.Gaussian(), 2), x, labels=labels, covariates=pd.DataFrame({"z": z}), tol=1e-12)
    )
    assert_allclose(errors.table.loc["coefficient", "z", 1]["se"], np.sqrt(np.sum(1 / cells)), rtol=1e-5)
    assert_allclose(errors.odds_ratios["odds_ratio"], 6, rtol=1e-5)
    assert_allclose(errors.table.loc["weight"]["se"], 0.05, rtol=2e-3)


@pytest.mark.parametrize("name", ["Gaussian", "DSO", "ISR"])
def test_table_resembles_that_of_bootstrap(name):
    fit = CASES[name].default_fit
    expected, actual = mz.bootstrap(fit, 150, n_init=0, random_state=0).table, mz.compute_standard_errors(fit).table
    assert actual.index.equals(expected.index)
    assert actual.columns.equals(expected.columns)
    assert 0.85 < (actual["se"] / expected["se"]).median() < 1.15


def test_frequencies_equal_repeated_rows():
    repeated = mz.fit(mz.Mixture(mz.Categorical(), 2), VALUES.loc[VALUES.index.repeat(VALUE_COUNTS)], random_state=0)
    for method in ("observed", "empirical", "sandwich"):
        assert_allclose(*(mz.compute_standard_errors(f, method).table for f in (repeated, fit_values(2))), atol=1e-3)


def test_boundary_estimate_has_no_error_and_leaves_others_exact():
    labels = np.repeat([0, 1], 50)
    data = pd.DataFrame({"x": np.repeat(["b", "c", "a", "b", "c"], [20, 30, 10, 15, 25])})
    errors = mz.compute_standard_errors(mz.fit(mz.Mixture(mz.Categorical(), 2), data, labels=labels))
    assert errors.status[errors.status != "estimated"].to_dict() == {("probability", "x, a", 0): "boundary"}
    assert errors.table.loc["probability", "x, a", 0].isna().tolist() == [False, True, True, True]
    assert_allclose(errors.table.loc["probability", "x, b", 0]["se"], np.sqrt(0.4 * 0.6 / 50), rtol=1e-6)
    assert "0 (boundary)" in errors.summary()
    with pytest.raises(mz.MixzooError, match=r"no standard error \(boundary\)"):
        errors.run_wald_test("probability", "x")


@pytest.mark.parametrize("options", [{"init": [0, 0, 1, 1]}, {"n_init": 1, "random_state": 2}, {"random_state": 0}])
@pytest.mark.parametrize("method", ["observed", "empirical", "sandwich"])
def test_unidentified_model_has_no_errors(method, options):
    data = pd.DataFrame(np.indices((2, 2)).reshape(2, -1).T)
    fit = mz.fit(mz.Mixture(mz.Bernoulli(), 2), data, sample_weight=[40, 20, 15, 35], **options)
    errors = mz.compute_standard_errors(fit, method)
    assert errors.table["se"].isna().all()
    assert "singular" in errors.summary()


def test_wald_test_matches_two_sample_z_test():
    rng, labels = np.random.default_rng(0), np.repeat([0, 1], [60, 40])
    data = pd.DataFrame({"x": rng.normal(0.4 * labels, 1 + labels)})
    errors = mz.compute_standard_errors(mz.fit(mz.Mixture(mz.Gaussian(), 2), data, labels=labels))
    by_cluster = data["x"].groupby(labels)
    z = by_cluster.mean().diff()[1] / np.sqrt((by_cluster.var(ddof=0) / by_cluster.size()).sum())
    for test in (
        errors.run_wald_test("mean"),
        errors.run_wald_test(contrasts={("mean", "x", 0): 2, ("mean", "x", 1): -2}),
    ):
        assert_allclose([test.statistic, test.df, test.p_value], [z**2, 1, 2 * stats.norm.sf(abs(z))], rtol=1e-6)
    assert errors.run_wald_test("mean", value=0).df == 2
    assert_allclose(np.sqrt(np.diag(errors.covariance)), errors.table["se"])


def test_wald_test_counts_independent_restrictions():
    errors = mz.compute_standard_errors(fit_values(2))
    assert [errors.run_wald_test("probability", of).df for of in ("B", ["B", "C"], None)] == [1, 2, 4]
    shared = mz.fit(mz.Mixture(mz.Gaussian("EEE"), 2), mz.datasets.load_faithful(), random_state=0)
    with pytest.raises(mz.MixzooError, match="nothing to test"):
        mz.compute_standard_errors(shared).run_wald_test("variance")
    with pytest.raises(mz.MixzooError, match="of 'E' is none of"):
        errors.run_wald_test("probability", "E")


def test_invalid_arguments_are_rejected():
    data = mz.datasets.load_faithful()
    assert_raises_without_information(mz.fit(mz.Mixture(mz.Gaussian(), 2), data, method="cem", random_state=0))
    with pytest.raises(mz.MixzooError, match="reference must be one of the clusters"):
        mz.compute_standard_errors(fit_values(2), reference=5)
    with pytest.raises(mz.MixzooError, match=r"result of mz\.fit"):
        mz.compute_standard_errors(data)
    wide = np.random.default_rng(0).normal(size=(300, 110))
    with pytest.raises(mz.MixzooError, match="limited to 5,000 parameters"):
        mz.compute_standard_errors(mz.fit(mz.Mixture(mz.Gaussian("VVV"), 1), wide))


def test_singular_direction_spares_other_parameters():
    """With tied leading variances, a rotation within the subspace changes the directions and nothing else."""
    data = np.random.default_rng(0).normal(size=(300, 6)) * [5, 5, 1, 1, 1, 1]
    errors = mz.compute_standard_errors(mz.fit(mz.Mixture(mz.HDDC("AkBkQkDk", dimension=2), 1), data))
    assert set(errors.status["direction"]) == {"not identified"}
    assert_allclose(errors.table.loc["mean"]["se"], data.std(axis=0) / np.sqrt(300), rtol=0.1)
