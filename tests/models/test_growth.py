"""Growth mixtures against SciPy, statsmodels and lcmm, and on simulated classes."""

import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import optimize, stats
from scipy.special import logsumexp, softmax
from statsmodels.tools.numdiff import approx_hess

import mixzoo as mz
from mixzoo.core.errors import ConvergenceWarning, DataError, MixzooError
from tests.growth_data import COEFFICIENTS, RANDOM_COVARIANCE, simulate_visits
from tests.real_data import read_real_data


def create_family(formula="y ~ t", **options):
    return mz.Regression(formula, **{"shared": "~ z + x", "group": "id", "random": "~ 1 + t"} | options)


def fit_growth(visits, n_clusters, *arguments, **options):
    return mz.fit(mz.Mixture(create_family(*arguments, **options), n_clusters), visits, random_state=0)


def simulate_classes(unit_count=100, class_count=2, seed=0, **options):
    return simulate_visits(np.arange(unit_count) % class_count, np.random.default_rng(seed), **options)


def compute_moments(params, unit):
    """The means (cluster, visit), covariances (cluster, visit, visit) and Cov(b, y) of a unit, by dense algebra."""
    unit = unit.assign(intercept=1.0)
    design, random_design = (unit[list(params[dim].values)].to_numpy() for dim in ("term", "random_term"))
    cross = params["random_covariance"].values @ random_design.T
    covariances = random_design @ cross + params["sd"].values[:, None, None] ** 2 * np.eye(len(unit))
    return params["beta"].values @ design.T, covariances, cross


@pytest.mark.parametrize(
    "options",
    [{}, {"separate_variances": True}, {"random": "~ 1"}, {"random": "~ 0 + t"}, {"random": "~ 1 + t + x"}],
    ids=str,
)
def test_densities_effects_and_imputations_match_dense_algebra(options):
    fit, visits = fit_growth(simulate_classes(), 2, **options), simulate_classes(20, seed=1, visit_range=(1, 9))
    visits.loc[visits["id"] == 3, "t"] = 1.0  # a random design of deficient rank
    visits["y"] = visits["y"].mask((visits.index % 4 == 1) & visits["id"].duplicated())
    params, logp, imputed = fit.params, fit.logp(visits), fit.impute(visits)
    effects, cluster_effects = (mz.predict_random_effects(fit, visits, cluster=cluster) for cluster in (None, 1))
    for index, unit in visits.groupby("id"):
        means, covariances, cross = compute_moments(params, unit)
        is_observed, y = unit["y"].notna().to_numpy(), unit["y"].dropna().to_numpy()
        observed, residuals = covariances[:, is_observed][:, :, is_observed], y - means[:, is_observed]
        joint = np.log(fit.weights) + [stats.multivariate_normal(cov=observed[k]).logpdf(residuals[k]) for k in (0, 1)]
        assert_allclose(logp[index], logsumexp(joint), rtol=1e-10)
        solved = np.matvec(np.linalg.inv(observed), residuals)
        expected = np.matvec(cross[:, :, is_observed], solved)
        assert_allclose(cluster_effects.loc[index], expected[1], atol=1e-9)
        assert_allclose(effects.loc[index], softmax(joint) @ expected, atol=1e-9)
        predictions = softmax(joint) @ (means + np.matvec(covariances[:, :, is_observed], solved))
        assert_allclose(imputed.loc[unit.index, "y"], predictions, atol=1e-8)


def assert_matches_statsmodels(fit, visits, formula, time, group):
    with warnings.catch_warnings(action="ignore"):
        model = smf.mixedlm(formula, visits, groups=visits[group], re_formula=f"~ {time}")
        expected = model.fit(reml=False, method="bfgs", gtol=1e-9)
    params, errors = fit.params.sel(cluster=0), mz.compute_standard_errors(fit).table
    assert_allclose(fit.loglik, expected.llf, atol=1e-5)
    assert_allclose(params["beta"], expected.fe_params, rtol=1e-4)
    assert_allclose(params["random_covariance"], expected.cov_re, rtol=1e-3)
    assert_allclose(params["sd"] ** 2, expected.scale, rtol=1e-4)
    assert_allclose(errors.loc["beta", "se"], expected.bse_fe, rtol=2e-3)
    assert_allclose(mz.predict_random_effects(fit, visits), list(expected.random_effects.values()), atol=2e-3)


def test_one_cluster_matches_statsmodels():
    visits = simulate_classes(80, 1)
    assert_matches_statsmodels(fit_growth(visits, 1), visits, "y ~ t + z + x", "t", "id")


@pytest.mark.slow
def test_paquid_matches_nlme_statsmodels_and_lcmm():
    visits = read_real_data("regression/paquid").dropna()
    one, two = (fit_growth(visits, k, "MMSE ~ age65", shared="~ CEP", group="ID", random="~ age65") for k in (1, 2))
    assert (one.loglik, one.n_params) == (pytest.approx(-5730.2896, abs=1e-4), 7)
    assert_matches_statsmodels(one, visits, "MMSE ~ age65 + CEP", "age65", "ID")
    assert (two.loglik, two.n_params) == (pytest.approx(-5624.069, abs=1e-3), 10)


def compute_dense_loglik(visits, coefficients, covariance, sd):
    """For `y ~ t` with one cluster, where every unit has the same number of visits."""
    times, y = (visits[name].to_numpy().reshape(visits["id"].nunique(), -1) for name in "ty")
    design = np.stack([np.ones(times.shape), times], axis=2)
    covariances, residuals = design @ covariance @ design.mT + sd**2 * np.eye(y.shape[1]), y - design @ coefficients
    distances = np.vecdot(residuals, np.matvec(np.linalg.inv(covariances), residuals))
    return -(distances + np.linalg.slogdet(2 * np.pi * covariances)[1]).sum() / 2


def test_standard_errors_of_variances_match_numerical_hessian():
    visits = simulate_classes(80, 1, visit_range=(5, 6))
    table = mz.compute_standard_errors(fit_growth(visits, 1, shared=None)).table
    table = pd.concat([table.loc["beta"], table.loc["random_covariance"].iloc[[0, 1, 3]], table.loc["sd"]])
    hessian = approx_hess(
        table["estimate"].to_numpy(), lambda x: compute_dense_loglik(visits, x[:2], x[[[2, 3], [3, 4]]], x[5])
    )
    assert_allclose(table["se"], np.sqrt(np.linalg.inv(-hessian).diagonal()), rtol=2e-3)


@pytest.mark.parametrize("covariance", [np.zeros((2, 2)), np.diag([1.0, 0]), np.ones((2, 2)), 1e4 * np.eye(2)], ids=str)
@pytest.mark.parametrize("seed", range(2))
def test_extreme_covariance_converges_quickly_to_maximum(covariance, seed):
    visits = simulate_classes(60, 1, seed, covariance=covariance, visit_range=(5, 6)).eval("y = y - 0.8 * z")
    fit = fit_growth(visits, 1, shared=None)
    params = fit.params.sel(cluster=0)
    factor = np.linalg.cholesky(params["random_covariance"].values + 0.01 * np.eye(2))

    def compute_loss(x):
        return -compute_dense_loglik(visits, x[:2], x[2:6].reshape(2, 2) @ x[2:6].reshape(2, 2).T, x[6])

    assert fit.loglik > -optimize.minimize(compute_loss, np.r_[params["beta"], factor.ravel(), 1]).fun - 1e-4
    assert fit.n_iter < 100
    assert np.isfinite(mz.compute_standard_errors(fit).table.loc["beta", "se"]).all()


def test_zero_variance_is_reported_on_boundary():
    visits = simulate_classes(60, 1, covariance=np.zeros((2, 2)))
    visits["y"] = visits["t"] + visits["x"] - visits.groupby("id")["x"].transform("mean")
    fit = fit_growth(visits, 1, shared=None, random="~ 1")
    assert_allclose(fit.loglik, smf.ols("y ~ t", visits).fit().llf, atol=1e-5)
    assert mz.compute_standard_errors(fit).status.loc["random_covariance"].tolist() == ["boundary"]


@pytest.mark.slow
def test_simulated_classes_and_mixing_covariate_are_recovered():
    rng = np.random.default_rng(0)
    risk = rng.normal(size=600)
    labels = 1 * (rng.logistic(size=600) < risk - 1)
    visits = simulate_visits(labels, rng).assign(risk=lambda table: risk[table["id"]])
    fit = mz.fit(mz.Mixture(create_family(), 2), visits, covariates=["risk"], random_state=0)
    # The Bayes classifier, under the true parameters, bounds the agreement with the true labels.
    log_odds = risk - 1
    for index, unit in visits.groupby("id"):
        design, y = np.c_[np.ones(len(unit)), unit["t"]], unit["y"] - 0.8 * unit["z"] - 0.3 * unit["x"]
        normal = stats.multivariate_normal(cov=design @ RANDOM_COVARIANCE @ design.T + 0.49 * np.eye(len(unit)))
        log_odds[index] += np.diff(normal.logpdf(y.to_numpy() - COEFFICIENTS[:2] @ design.T))[0]
    assert np.mean(fit.labels == (log_odds > 0)) > 0.98
    assert_allclose(fit.params["beta"], np.c_[COEFFICIENTS[:2], [[0.8, 0.3]] * 2], atol=0.25)
    assert_allclose(fit.params["random_covariance"][0], RANDOM_COVARIANCE, rtol=0.3, atol=0.03)
    known = smf.logit("label ~ risk", pd.DataFrame({"label": labels, "risk": risk})).fit(disp=False)
    risks = pd.DataFrame({"risk": [0.0, 1.0]})
    assert_allclose(fit.prior_proba(risks)[:, 1], known.predict(risks), atol=0.04)


@pytest.mark.slow
@pytest.mark.parametrize("class_count", [1, 3])
def test_select_finds_number_of_classes(class_count):
    selection = mz.select(
        create_family(), simulate_classes(150, class_count), n_clusters=range(1, class_count + 2), random_state=0
    )
    assert selection.best.n_clusters == class_count


def test_separate_variances_are_recovered():
    rng = np.random.default_rng(0)
    noisy = simulate_visits(np.ones(200, int), rng, 4 * RANDOM_COVARIANCE, sd=2).eval("id = id + 300")
    fit = fit_growth(pd.concat([simulate_visits(np.zeros(300, int), rng), noisy]), 2, separate_variances=True)
    assert fit.n_params == 15
    assert_allclose(fit.params["sd"], [0.7, 2], rtol=0.1)
    assert_allclose(fit.params["random_covariance"][:, 1, 1], [0.09, 0.36], rtol=0.4)


def test_separate_variances_do_not_collapse_on_one_unit():
    visits = simulate_classes(40, 1, visit_range=(4, 7))
    visits.loc[visits["id"] == 0, "y"] = 10 + visits["t"]
    assert fit_growth(visits, 2, shared=None, separate_variances=True).params["sd"].min() > 0.1


def test_offset_equals_subtraction():
    visits = simulate_classes()
    offset, subtracted = fit_growth(visits, 2, "y ~ t + offset(x)", shared="~ z"), visits.eval("y = y - x")
    assert_allclose(offset.loglik, fit_growth(subtracted, 2, shared="~ z").loglik, atol=1e-5)


def test_penalized_coefficients_solve_ridge_equations():
    visits, names = simulate_classes(40, 1), ["intercept", "t", "z", "x"]
    params = fit_growth(visits, 1, penalty=200).params
    information, targets = np.diag(200 * np.r_[0, visits[names[1:]].var(ddof=0)] / visits["y"].var(ddof=0)), 0
    for _, unit in visits.assign(intercept=1.0).groupby("id"):
        weighted = np.linalg.solve(compute_moments(params, unit)[1][0], unit[names]).T
        information, targets = information + weighted @ unit[names].to_numpy(), targets + weighted @ unit["y"]
    assert_allclose(params["beta"][0], np.linalg.solve(information, targets), rtol=1e-3)


def test_simulation_and_prediction_have_model_moments():
    fit = fit_growth(simulate_classes(60, 1), 1)
    unit = pd.DataFrame({"t": [0.0, 2, 5], "z": 1.0, "x": [0.0, 1, -1]})
    means, covariances, _ = compute_moments(fit.params, unit)
    schedule = unit.iloc[np.tile(range(3), 5000)].assign(id=np.arange(5000).repeat(3))
    draws = fit.simulate(5000, random_state=0, covariates=schedule)["y"].to_numpy().reshape(-1, 3)
    assert_allclose(draws.mean(axis=0), means[0], atol=0.1)
    assert_allclose(np.cov(draws.T), covariances[0], rtol=0.1)
    predictive = mz.Conditional(fit, "y").predictive(unit)
    expected = stats.norm(means[0], np.sqrt(covariances[0].diagonal())).interval(0.9)
    assert_allclose(predictive.interval(0.9), np.transpose(expected), atol=1e-4)


def test_statistics_add_over_partitions():
    fit, rng = fit_growth(simulate_classes(), 2), np.random.default_rng(0)
    model, memberships = fit.blocks.models[0], rng.random((1, 2, 100))
    rows = fit.blocks.encode(fit.blocks.align(simulate_classes())[0])[0]

    def sum_statistics(span):
        e_step = model.create_e_step(model.prepare_data(rows[span]), fit.param_batch.block_params[0])
        e_step.accumulate_statistics(slice(0, len(rows[span])), memberships[..., span])
        return e_step.get_statistics()

    assert_allclose(sum_statistics(slice(30)) + sum_statistics(slice(30, 100)), sum_statistics(slice(100)), atol=1e-8)


def test_summary_shows_coefficients_and_covariances():
    headings = ["intercept", "t", "z", "x", "var(intercept)", "var(t)", "cov(intercept, t)", "sd"]
    assert fit_growth(simulate_classes(), 2).profile().index.tolist() == ["weight", *(f"y: {h}" for h in headings)]


def test_term_that_is_constant_in_a_cluster_is_reported():
    visits = simulate_classes(visit_range=(6, 8)).assign(treated=lambda table: 1.0 * (table["id"] % 4 == 0))
    with pytest.warns(ConvergenceWarning, match="'treated' are not determined"):
        mz.fit(mz.Mixture(create_family("y ~ t + treated"), 2), visits, labels=visits["id"] % 2, random_state=0)


@pytest.mark.parametrize(
    ("transform", "random", "message"),
    [
        (lambda v: v.eval("months = 12 * t"), "~ t + months", "'t', 'months' of random are collinear"),
        (lambda v: v.drop_duplicates("id"), "~ 1", "Every unit of 'id' has one row"),
        (lambda v: v.assign(y=v["y"].mask(v["id"].duplicated())), "~ t", "Every unit of 'id' has one row"),
        (lambda v: v.assign(t=v["t"] // 1).query("t < 2"), "~ t", "not identified"),
        (lambda v: v.assign(sex=v["id"] % 2), "~ sex", "not identified"),
        (lambda v: v.assign(y=v["z"] ** 2), "~ 1", "residual variance is 0"),
        (lambda v: v.assign(y=v["z"] ** 2 + v["t"]), "~ 1", "residual variance is 0"),
        (lambda v: v, "~ bs(t, df=13)", "limits are 12 random terms"),
    ],
)
def test_undetermined_variances_are_rejected(transform, random, message):
    with pytest.raises(DataError, match=message):
        fit_growth(transform(simulate_classes()), 2, random=random)


def test_invalid_arguments_are_rejected():
    visits = simulate_classes(30)
    with pytest.raises(MixzooError, match="separate_variances needs random"):
        create_family(random=None, separate_variances=True)
    with pytest.raises(MixzooError, match="True or False"):
        create_family(separate_variances="no")
    with pytest.raises(MixzooError, match="with random="):
        mz.predict_random_effects(fit_growth(visits, 1, random=None), visits)
    with pytest.raises(MixzooError, match="cluster must be one of"):
        mz.predict_random_effects(fit_growth(visits, 1), visits, cluster=3)
