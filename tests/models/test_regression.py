"""Mixtures of regressions against statsmodels, SciPy, enumeration and flexmix's values."""

import itertools

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from real_data import read_real_data
from regression_cases import create_family, create_regression_case, simulate_regression
from scipy import stats
from scipy.special import logsumexp
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import adjusted_rand_score
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.miscmodels.tmodel import TLinearModel

import mixzoo as mz
from mixzoo.models.families.regression.family import DISTRIBUTIONS
from mixzoo.testing import check_family


def create_data(distribution, row_count=400, has_two_clusters=False, seed=0):
    rng = np.random.default_rng(seed)
    return simulate_regression(distribution, (rng.random(row_count) < 0.35) & has_two_clusters, rng)


def fit_pooled(family, data, **options):
    return mz.fit(mz.Mixture(family, 1), data, tol=1e-11, **options)


def assert_coefficients_match(fit, coefficients, errors, loglik, tolerance=1e-4):
    table = mz.compute_standard_errors(fit).table.loc["beta"].query("se > 0")
    assert_allclose(table["estimate"], np.ravel(coefficients), rtol=tolerance, atol=1e-6)
    assert_allclose(table["se"], np.ravel(errors), rtol=tolerance)
    assert_allclose(fit.loglik, loglik, rtol=1e-7)


@pytest.mark.parametrize("distribution", ["student-t", "gamma", "negative-binomial", "binomial", "ranking"])
def test_distribution_conforms(distribution):
    check_family(create_regression_case(distribution))


def test_gaussian_matches_statsmodels():
    data = create_data("gaussian")
    expected = smf.ols("y ~ z + x + x:z + I(x**2)", data).fit()
    fit = fit_pooled(mz.Regression("y ~ z + x + x:z + I(x**2)"), data)
    assert_coefficients_match(fit, expected.params, expected.bse * np.sqrt(395 / 400), expected.llf)


def test_poisson_with_offset_matches_statsmodels():
    data = create_data("poisson").assign(t=np.resize([1, 2, 5], 400))
    expected = smf.poisson("y ~ z + x", data, exposure=data["t"]).fit(disp=0)
    fit = fit_pooled(mz.Regression("y ~ z + x + offset(log(t))", "poisson"), data)
    assert_coefficients_match(fit, expected.params, expected.bse, expected.llf)


def test_negative_binomial_matches_statsmodels():
    data = create_data("negative-binomial", has_two_clusters=True)
    expected = smf.negativebinomial("y ~ z + x", data).fit(disp=0, gtol=1e-9, maxiter=500)
    fit = fit_pooled(create_family("negative-binomial", "z + x"), data)
    assert_coefficients_match(fit, expected.params[:3], expected.bse[:3], expected.llf, 1e-3)
    assert_allclose(fit.params["shape"], 1 / expected.params["alpha"], rtol=1e-4)


def test_binomial_matches_statsmodels():
    data = create_data("binomial").assign(total=np.resize([20, 30], 400)).eval("failures = total - y")
    expected = smf.glm("y + failures ~ z + x", data, family=sm.families.Binomial()).fit()
    fit = fit_pooled(mz.Regression("y ~ z + x", "binomial", trials="total"), data)
    assert_coefficients_match(fit, expected.params, expected.bse, expected.llf)


def test_gamma_matches_statsmodels():
    data = create_data("gamma")
    fit = fit_pooled(create_family("gamma", "z + x"), data)
    model = smf.glm("y ~ z + x", data, family=sm.families.Gamma(sm.families.links.Log()))
    coefficients = model.fit(tol=1e-13).params
    shape = stats.gamma.fit(data["y"] / model.predict(coefficients), floc=0)[0]
    errors = np.sqrt(np.diag(np.linalg.inv(-model.hessian(coefficients, 1 / shape, observed=True))))
    assert_coefficients_match(fit, coefficients, errors, model.loglike(coefficients, 1 / shape))


def test_student_t_matches_statsmodels():
    data = create_data("student-t")
    model = TLinearModel(data["y"], sm.add_constant(data["x"]))
    expected = model.fit(method="nm", xtol=1e-9, ftol=1e-12, maxiter=5000, maxfun=5000, disp=0)
    fit = fit_pooled(create_family("student-t"), data)
    assert_coefficients_match(fit, expected.params[:2], expected.bse[:2], expected.llf, 1e-3)


def test_multinomial_matches_statsmodels():
    data = create_data("multinomial")
    expected = smf.mnlogit("code ~ z + x", data.assign(code=pd.factorize(data["y"], sort=True)[0])).fit(disp=0)
    assert_coefficients_match(
        fit_pooled(create_family("multinomial", "z + x"), data), expected.params, expected.bse, expected.llf
    )


def test_ordinal_matches_statsmodels():
    data = create_data("ordinal", has_two_clusters=True)
    model = OrderedModel(data["y"], data[["x"]].assign(z=1.0 * (data["z"] == "yes")), distr="logit")
    expected = model.fit(method="newton", disp=0)
    fit = fit_pooled(create_family("ordinal", "x + z"), data)
    assert_coefficients_match(fit, expected.params[:2], expected.bse[:2], expected.llf, 1e-3)
    assert_allclose(fit.params["threshold"][0], model.transform_threshold_params(expected.params)[1:-1], atol=1e-4)


def test_ranking_matches_plackett_luce_and_enumeration():
    data = create_data("ranking", has_two_clusters=True)
    ranks = data[list("abcde")].mask(lambda table: table.gt(np.resize([5, 2, 1], 400), axis=0))
    expected = mz.fit(mz.Mixture(mz.PlackettLuce(), 1), mz.Rankings.from_ranks(ranks), tol=1e-11)
    assert_allclose(fit_pooled(create_family("ranking", "1"), ranks).loglik, expected.loglik, rtol=1e-6)
    fit = mz.fit(mz.Mixture(create_family("ranking"), 2), data, random_state=0)
    support = pd.DataFrame(itertools.permutations(range(1, 6)), columns=list("abcde")).assign(x=0.3)
    assert_allclose(logsumexp(fit.logp(support)), 0, atol=1e-12)
    top_two = pd.DataFrame({"a": [2], "b": 1, "x": 0.3}, columns=support.columns)
    assert_allclose(fit.logp(top_two), logsumexp(fit.logp(support.query("a == 2 and b == 1"))))


@pytest.mark.parametrize(
    ("name", "family", "n_clusters", "loglik", "n_params"),
    [
        # flexmix's value is -642.5452, below the maximum, since it corrects the variance for degrees of freedom.
        ("npreg", mz.Regression("yn ~ x + I(x**2)"), 2, -642.532, 9),
        ("npreg", mz.Regression("yp ~ x", "poisson"), 2, -440.6403, 5),
        ("biochemists", mz.Regression("art ~ fem + mar + kid5 + phd + ment", "poisson"), 2, -1561.0709, 13),
        (
            "betablocker",
            mz.Regression("Deaths ~ 1", "binomial", shared="~ Treatment", group="Center", trials="Total"),
            3,
            -159.3605,
            6,
        ),
    ],
)
def test_default_fit_reaches_flexmix(name, family, n_clusters, loglik, n_params):
    fit = mz.fit(mz.Mixture(family, n_clusters), read_real_data(f"regression/{name}"), random_state=0)
    assert (fit.loglik, fit.n_params) == (pytest.approx(loglik, abs=0.002), n_params)


def test_likelihood_of_groups_matches_scipy():
    rng = np.random.default_rng(0)
    ids = rng.integers(60, size=400)
    data = simulate_regression("gaussian", ids < 20, rng).assign(id=[f"p{i}" for i in ids])
    data.loc[::7, "y"] = np.nan
    fit = mz.fit(mz.Mixture(create_family("gaussian", shared="~ z", group="id"), 2), data, random_state=0)
    means = np.c_[np.ones(400), data["x"], data["z"] == "yes"] @ fit.params["beta"].T.to_numpy()
    by_group = (
        pd.DataFrame(stats.norm.logpdf(data[["y"]], means, fit.params["sd"])).groupby(data["id"], sort=False).sum()
    )
    expected = logsumexp(by_group + np.log(fit.weights), axis=1)
    assert_allclose(fit.logp(data), expected, atol=1e-10)
    assert fit.to_frame().index.tolist() == by_group.index.tolist()
    assert_allclose(fit.bic, -2 * expected.sum() + 8 * np.log(data.dropna()["id"].nunique()))
    imputed = fit.impute(data)
    assert_allclose(imputed["y"][::7], np.vecdot(fit.to_frame().loc[data["id"]].iloc[:, 1:], means)[::7])
    assert imputed.drop(index=data.index[::7]).equals(data.drop(index=data.index[::7]))


@pytest.mark.slow
@pytest.mark.parametrize("distribution", ["multinomial", "ordinal", "poisson", "ranking"])
def test_groups_reveal_clusters_with_covariates_and_weights(distribution):
    rng = np.random.default_rng(0)
    ages, ids = rng.normal(size=120), np.arange(120).repeat(10)
    labels = ages + rng.logistic(size=120) > 0.5
    data = simulate_regression(distribution, labels[ids], rng).assign(id=ids, age=ages[ids], w=1 + ids % 2)
    model = mz.Mixture(create_family(distribution, group="id"), 2)
    fit = mz.fit(model, data, covariates="age", design=mz.SurveyDesign("w", psu="id"), random_state=0)
    assert adjusted_rand_score(labels, fit.labels) > 0.85
    assert mz.compute_standard_errors(fit).run_wald_test("coefficient", "age").p_value < 0.01
    assert_allclose(fit.predict_proba(data), fit.memberships)
    by_row = mz.fit(model, data, covariates=data[["age"]], design=mz.SurveyDesign(data["w"].to_numpy()), random_state=0)
    assert_allclose(by_row.loglik, fit.loglik)
    with pytest.raises(mz.DataError, match=r"'x'.*same 'id'; covariates needs one value"):
        mz.fit(model, data, covariates="x")


@pytest.mark.slow
@pytest.mark.parametrize("distribution", ["gaussian", "poisson", "gamma", "binomial"])
@pytest.mark.parametrize("n_clusters", [1, 2])
def test_select_finds_number_of_clusters(distribution, n_clusters):
    data = create_data(distribution, 300, n_clusters == 2)
    assert (
        mz.select(create_family(distribution, "x + z"), data, [1, 2, 3], random_state=0).best.n_clusters == n_clusters
    )


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_em_never_lowers_likelihood_with_extreme_predictors(distribution):
    data = create_data(distribution, 150, True)
    data.loc[:2, "x"] = [40, -25, 15]
    model, init = mz.Mixture(create_family(distribution, shared="~ z"), 2), np.arange(150) % 2
    logliks = [mz.fit(model, data, init=init, max_iter=count, tol=0).loglik for count in (1, 2, 3, 4, 6, 9, 14)]
    assert (np.diff(logliks) > -1e-7).all()


@pytest.mark.parametrize("distribution", [name for name in DISTRIBUTIONS if name != "ranking"])
def test_predictive_distribution_matches_simulation(distribution):
    fit = mz.fit(
        mz.Mixture(create_family(distribution), 2), create_data(distribution, 300, True), n_init=1, random_state=0
    )
    new_row = pd.DataFrame({"x": [0.3]})
    predictive, draws = mz.Conditional(fit).predictive(new_row), fit.simulate(20_000, 0, covariates=new_row)["y"]
    if predictive.classes is not None:
        assert_allclose(predictive.probabilities.iloc[0], draws.value_counts(normalize=True, sort=False), atol=0.015)
        return
    for level, quantile in zip([0.1, 0.5, 0.9], predictive.quantile([0.1, 0.5, 0.9])[0], strict=True):
        assert (draws < quantile).mean() - 0.015 < level < (draws <= quantile).mean() + 0.015
    assert_allclose(predictive.mean, draws.mean(), atol=4 * draws.sem())


def test_mixture_of_experts_predicts_and_joins_consensus():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.uniform(-2, 2, 900)}).eval("y = abs(x)")
    data["y"] += 0.1 * rng.normal(size=900)
    fit = mz.fit(mz.Mixture(mz.Regression("y ~ x"), 2), data[:300], covariates="x", random_state=0)
    X, y = data[["x"]], data["y"]
    assert np.std(mz.Conditional(fit).predict(X[600:]) - y[600:]) < 0.115
    consensus = mz.CobraRegressor([fit, LinearRegression()], random_state=0).fit(X[300:600], y[300:600])
    assert np.std(consensus.predict(X[600:]) - y[600:]) < 0.13


def test_product_simulates_response_from_simulated_predictor():
    rng = np.random.default_rng(0)
    x = rng.normal(np.resize([0, 5], 300))
    data = pd.DataFrame({"x": x, "y": 3 * x * np.resize([1, -1], 300) + 0.1 * rng.normal(size=300)})
    fit = mz.fit(mz.Mixture({"x": mz.Gaussian(), "y": mz.Regression("y ~ x")}, 2), data, random_state=0)
    simulated = fit.simulate(200, 0)
    assert (abs(simulated["y"].abs() - 3 * simulated["x"].abs()) < 0.6).all()


def test_penalty_matches_scikit_learn_and_resolves_separation():
    data = create_data("gaussian").assign(y=lambda table: np.where(table["x"] > 0, "high", "above"))
    with pytest.warns(mz.ConvergenceWarning, match=r"In cluster 0, the coefficients of .*'x'.* \(separation\)"):
        separated = mz.fit(mz.Mixture(mz.Regression("y ~ x", "binomial"), 1), data)
    assert "separation" in separated.summary()
    assert mz.compute_standard_errors(separated).status["beta", "x", 0] != "estimated"
    fit = fit_pooled(mz.Regression("y ~ x", "binomial", penalty=2), data)
    standardized = stats.zscore(data[["x"]].to_numpy())
    expected = LogisticRegression(C=0.5, tol=1e-10).fit(standardized, data["y"]).predict_proba(standardized)
    assert_allclose(mz.Conditional(fit, "y").predict_proba(data), expected, atol=1e-5)
    assert fit.diagnostics == []


def test_shared_intercept_matches_least_squares():
    data, labels = create_data("gaussian").assign(x=lambda table: table["x"] + 3), np.arange(400) % 2
    fit = mz.fit(mz.Mixture(mz.Regression("y ~ 0 + x", shared="~ z"), 2), data, labels=labels, tol=1e-12)
    weights = 1 / fit.params["sd"].to_numpy()[labels] ** 2
    expected = smf.wls("y ~ z + C(k):x", data.assign(k=labels), weights=weights).fit().params.to_numpy()
    assert_allclose(fit.params["beta"], expected[[[0, 2, 1], [0, 3, 1]]], rtol=1e-5)


@pytest.mark.parametrize(
    ("change", "family", "message"),
    [
        ({"w": lambda t: 2 * t["x"] + 1}, mz.Regression("y ~ x + z + w"), "terms 'x', 'w' are collinear"),
        ({"w": 3.0}, mz.Regression("y ~ x + w"), "terms 'intercept', 'w' are collinear"),
        ({"x": lambda t: t["x"].mask(t.index == 5)}, mz.Regression("y ~ x"), "'x', row 5: nan is missing"),
        (
            {"x": lambda t: t["x"].astype(object).mask(t.index == 5, "n/a")},
            mz.Regression("y ~ x"),
            "row 5: 'n/a' is not",
        ),
        ({}, mz.Regression("y ~ log(x)"), r"'x', row \d+.* no finite value of log\(x\)"),
        ({}, mz.Regression("y ~ age"), "lack the column 'age'"),
        ({}, mz.Regression("y ~ x", "poisson"), "is not a whole number"),
        ({"y": 2}, mz.Regression("y ~ x", "binomial"), "exceeds the number of trials, 1"),
        ({"y": 2}, mz.Regression("y ~ x"), "is constant"),
        ({"a": 1, "b": 1}, mz.Regression("a + b ~ x", "ranking"), "tied or skips"),
    ],
)
def test_invalid_data_are_rejected(change, family, message):
    with pytest.raises(mz.DataError, match=message):
        mz.fit(mz.Mixture(family, 2), create_data("gaussian").assign(**change))
