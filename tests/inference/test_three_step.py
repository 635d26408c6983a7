"""`fit_three_step` against StepMix, closed forms and the jackknife."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cases import CASES
from scipy import stats
from scipy.special import softmax

import mixzoo as mz

METHODS = ["bch", "ml", "two-step"]
ESTIMATORS = [(method, "modal") for method in METHODS] + [("bch", "proportional"), ("ml", "proportional")]
OUTCOMES = ["income", "employed", "region", "visits"]
COVARIATES = ["age", "sex"]
MODEL = mz.Mixture(mz.Bernoulli(), 3)
STEP = 1e-3  # of the weights in the infinitesimal jackknife


@cache
def simulate_survey(row_count=1500, seed=0):
    """Six binary items, the other variables, and the true classes."""
    rng = np.random.default_rng(seed)
    age, is_male = rng.normal(40, 10, row_count), rng.random(row_count) < 0.5
    logits = np.outer((age - 40) / 10, [0, 0.6, -0.6]) + np.outer(is_male, [0, -0.5, 0.3]) + [0.5, 0.2, -0.6]
    labels = (rng.random((row_count, 1)) > softmax(logits, axis=1).cumsum(axis=1)).sum(axis=1)
    items = rng.random((row_count, 6)) < np.where([[1] * 6, [1] * 3 + [0] * 3, [0] * 6], 0.83, 0.17)[labels]
    variables = {
        "income": rng.normal(10 + labels, 1 + labels / 4),
        "employed": (rng.random(row_count) < 0.3 + 0.2 * labels).astype(int),
        "region": np.array(["east", "north", "west"])[rng.binomial(2, 0.35 + 0.15 * labels)],
        "visits": rng.poisson(1 + labels),
        "age": age,
        "sex": np.where(is_male, "male", "female"),
    }
    return pd.DataFrame(items.astype(int)), pd.DataFrame(variables), labels


def fit_items(items, model=MODEL, **options):
    return mz.fit(model, items, n_init=4, random_state=0, tol=1e-11, **options)


@pytest.fixture(scope="module")
def fit():
    return fit_items(simulate_survey()[0])


@pytest.fixture
def variables():
    return simulate_survey()[1].copy()


def run_all(fit, variables, method="bch", **options):
    return mz.fit_three_step(fit, variables[OUTCOMES], variables[COVARIATES], method, **options)


@pytest.mark.parametrize(("method", "assignment"), ESTIMATORS[:4])
def test_estimates_match_stepmix(fit, variables, method, assignment):
    reference = json.loads((Path(__file__).parents[1] / "reference/three_step.json").read_text())
    estimates = run_all(fit, variables, method, assignment=assignment).table["estimate"]
    for key, expected in reference[f"{method}, {assignment}"].items():
        np.testing.assert_allclose(estimates.xs(tuple(key.split(": "))), expected, atol=2e-4, err_msg=key)


@pytest.mark.parametrize(
    ("method", "assignment", "has_covariates"),
    [(method, "modal", False) for method in METHODS] + [("two-step", "modal", True)],
)
def test_standard_errors_match_the_infinitesimal_jackknife(method, assignment, has_covariates):
    """A PSU's total influence is the derivative of the estimates of all three steps with respect to its weight."""
    table, fits = compute_jackknife_fits(has_covariates)
    estimates = [run_all(fit, table, method, assignment=assignment).table for fit in fits]
    derivatives = (np.array([table["estimate"] for table in estimates[1:]]) - estimates[0]["estimate"].values) / STEP
    expected = np.sqrt(derivatives.var(axis=0, ddof=1) * len(derivatives))
    np.testing.assert_allclose(estimates[0]["se"], expected, rtol=0.01)


@cache
def compute_jackknife_fits(has_covariates):
    """The variables, and the fit, followed by one for each PSU with its weights raised by `STEP`."""
    items, variables, _ = simulate_survey()
    variables = variables.assign(income=variables["income"].mask(variables.index % 7 == 0))
    psu, weights = np.arange(len(items)) % 5, np.random.default_rng(0).uniform(0.5, 2, len(items))
    covariates = variables[["age"]] if has_covariates else None
    designs = [mz.SurveyDesign(weights * (1 + STEP * (psu == index)), psu=psu) for index in range(-1, 5)]
    return variables, [fit_items(items, design=design, covariates=covariates) for design in designs]


@pytest.mark.parametrize(("method", "assignment"), ESTIMATORS)
def test_known_labels_give_group_means_and_log_odds_ratios(method, assignment):
    items, variables, labels = simulate_survey(400)
    fit = fit_items(items, labels=labels)
    result = mz.fit_three_step(fit, variables[["income", "visits"]], variables["sex"], method, assignment=assignment)
    for name in ("income", "visits"):
        groups = variables[name].groupby(labels)
        means, errors = groups.mean(), groups.std(ddof=0) / np.sqrt(groups.size() * 399 / 400)
        np.testing.assert_allclose(result.table.xs(("mean", name))[["estimate", "se"]], np.c_[means, errors], rtol=1e-6)
        statistic = np.sum(((means - np.average(means, weights=errors**-2)) / errors) ** 2)
        test = result.tests.loc["mean", name, "all"]
        np.testing.assert_allclose(
            test[["statistic", "df", "p_value"]], [statistic, 2, stats.chi2.sf(statistic, 2)], 1e-4
        )
    cells = pd.crosstab(labels, variables["sex"]).to_numpy()[:2]
    assert result.odds_ratios.loc[("sex=male", 1), "estimate"] == pytest.approx(
        stats.contingency.odds_ratio(cells, kind="sample").statistic, 1e-5
    )
    assert result.table.loc[("coefficient", "sex=male", 1), "se"] == pytest.approx(
        np.sqrt(np.sum(1 / cells) * 400 / 399), 1e-5
    )


@pytest.mark.parametrize(("method", "assignment"), ESTIMATORS)
def test_frequencies_equal_repeated_rows(method, assignment):
    items, variables, _ = simulate_survey(600)
    counts = np.random.default_rng(0).integers(0, 4, len(items))
    repeated_items, repeated = (
        table.loc[table.index.repeat(counts)].reset_index(drop=True) for table in (items, variables)
    )
    actual = run_all(fit_items(items, sample_weight=counts), variables, method, assignment=assignment)
    expected = run_all(fit_items(repeated_items), repeated, method, assignment=assignment)
    pd.testing.assert_frame_equal(actual.table, expected.table, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("method", METHODS)
def test_covariate_of_the_fit_is_recovered(fit, method):
    items, variables, _ = simulate_survey()
    one_step = fit_items(items, covariates=variables[["age"]])
    table = mz.fit_three_step(one_step, covariates=variables["age"], method=method).table.xs(("coefficient", "age"))
    assert (abs(table["estimate"] - one_step.params["coefficient"].sel(covariate="age").values) <= table["se"]).all()


def test_rows_are_matched_by_label_and_missing_values_affect_one_outcome(fit, variables):
    expected = mz.fit_three_step(fit, variables[["income", "visits"]]).table
    variables.loc[:99, "visits"] = np.nan
    result = mz.fit_three_step(fit, variables[["income", "visits"]].sample(frac=1, random_state=0))
    pd.testing.assert_frame_equal(result.table.xs("income", level="of"), expected.xs("income", level="of"))
    np.testing.assert_allclose(
        result.table.loc["mean", "visits"], mz.fit_three_step(fit, variables["visits"].dropna()).table
    )
    assert "1,400 rows; 100 more with a missing value" in result.summary()
    unnamed = mz.fit_three_step(fit, variables["income"].to_numpy()).table
    np.testing.assert_allclose(unnamed.xs(("mean", "outcome")), expected.iloc[:3])


def test_extra_rows_are_ignored_unless_the_fitted_rows_were_renumbered(variables):
    items = simulate_survey()[0].iloc[::2]
    fit = fit_items(items)
    expected = mz.fit_three_step(fit, variables["income"].to_numpy()[::2]).table
    np.testing.assert_allclose(mz.fit_three_step(fit, variables["income"]).table, expected)
    with pytest.raises(mz.DataError, match="do not label the same rows"):
        mz.fit_three_step(fit_items(items.reset_index(drop=True)), variables["income"])


def test_types_are_inferred_or_declared(fit, variables):
    variables["vote"] = pd.factorize(variables["region"], sort=True)[0] + 1.0
    variables["years"] = variables["age"].round()
    result = mz.fit_three_step(fit, variables)
    assert list(result.outcome_types.values()) == [
        *("continuous", "binary", "categorical", "count", "continuous", "binary", "categorical", "continuous")
    ]
    np.testing.assert_allclose(
        result.table.xs(("probability", "vote, 3")), result.table.xs(("probability", "region, west"))
    )
    assert result.tests.loc[("probability", "region", "all"), "df"] == 4
    declared = mz.fit_three_step(fit, variables["vote"], outcome_type={"vote": "continuous"})
    np.testing.assert_allclose(declared.table.xs(("mean", "vote"))["se"], result.table.xs(("mean", "vote"))["se"])


def test_named_reference_changes_the_contrasts_and_not_the_tests():
    items, variables, labels = simulate_survey()
    names = pd.Series(np.array(["high", "low", "none"])[labels]).where(items.index % 10 == 0)
    fit = fit_items(items, labels=names)
    first, last = (mz.fit_three_step(fit, covariates=variables[COVARIATES], reference=name) for name in (None, "none"))
    np.testing.assert_allclose(
        first.odds_ratios.loc["age", "none"], 1 / last.odds_ratios.loc["age", "high"].values[[0, 2, 1]]
    )
    pd.testing.assert_frame_equal(first.tests, last.tests)
    assert ("coefficient", "sex", "low vs none") in first.tests.index
    assert last.table.loc["coefficient", "age", "none"].tolist() == [0, 0, 0, 0]


@pytest.mark.parametrize("method", METHODS)
def test_one_cluster_gives_the_sample_mean(variables, method):
    fit = mz.fit(mz.Mixture(mz.Bernoulli(), 1), simulate_survey()[0])
    result = mz.fit_three_step(fit, variables["income"], method=method)
    np.testing.assert_allclose(result.table.iloc[0, :2], [variables["income"].mean(), variables["income"].sem()])
    assert result.tests.empty
    assert "Wald" not in result.summary()
    with pytest.raises(mz.MixzooError, match="at least 2"):
        mz.fit_three_step(fit, covariates=variables["age"])


def test_negative_bch_probability_is_reported(fit, variables):
    outcome = pd.Series((fit.labels == 0) & (variables["employed"] == 1), name="rare")
    with pytest.warns(mz.DataWarning, match="outside its range"):
        result = mz.fit_three_step(fit, outcome)
    assert result.table["estimate"].min() < 0
    assert result.table["low"].min() == 0
    assert "out of range" in result.status.values
    bounded = mz.fit_three_step(fit, outcome, method="ml")
    assert bounded.status.tolist() == ["estimated", "boundary", "boundary"]
    assert bounded.table["se"].isna().tolist() == [False, True, True]


def test_negative_bch_variance_leaves_the_means_estimated(fit, variables):
    outcome = (variables["age"] - 40) * np.where(fit.labels == 0, 1, 0.01)
    with pytest.warns(mz.DataWarning, match="variance of 'age' is outside its range"):
        result = mz.fit_three_step(fit, outcome)
    assert (result.status["mean"] == "estimated").all()
    assert (result.table.loc["variance", "low"] >= 0).all()


def test_only_overdispersed_counts_warn(fit, variables):
    assert "Poisson" not in mz.fit_three_step(fit, variables["visits"], method="ml").summary()
    with pytest.warns(mz.DataWarning, match="Poisson"):
        mz.fit_three_step(fit, np.random.default_rng(0).geometric(0.3, 1500) - 1, method="ml")


def test_unidentified_fit_has_no_standard_errors(variables):
    fit = fit_items(simulate_survey()[0][[0, 1]], mz.Mixture(mz.Bernoulli(), 2))
    result = mz.fit_three_step(fit, variables["income"])
    assert result.table["se"].isna().all()
    assert result.tests["p_value"].isna().all()
    assert "fit is not identified" in result.summary()


def test_ill_conditioned_classification_matrix_warns():
    rng = np.random.default_rng(0)
    labels = np.where(np.arange(1000) < 40, np.arange(1000) % 2, -1)
    fit = fit_items(pd.Series(np.arange(1000) // 2 % 2), mz.Mixture(mz.Bernoulli(), 2), labels=labels)
    with pytest.warns(mz.DataWarning, match="ill-conditioned"):
        result = mz.fit_three_step(fit, rng.normal(size=1000), assignment="proportional")
    assert "unreliable" in result.summary()


@pytest.mark.parametrize("name", ["ISR", "DSO", "FunHDDC", "Funclust", "mixed"])
def test_any_family_gives_finite_standard_errors(name):
    fit = CASES[name].default_fit
    outcome = np.random.default_rng(0).normal(size=len(fit.index))
    means = mz.fit_three_step(fit, outcome).table.loc["mean", "outcome"]
    assert (abs(means["estimate"]) < 4 * means["se"]).all()
    assert fit.sample_weight @ fit.memberships @ means["estimate"] == pytest.approx(fit.sample_weight @ outcome)


def test_separation_has_no_standard_error(fit, variables):
    covariates = variables[["age"]].assign(flag=(fit.labels == 0) & (variables["employed"] == 1))
    with pytest.raises(mz.FitError, match="covariate 'flag'"):
        mz.fit_three_step(fit, covariates=covariates)
    with pytest.warns(mz.DataWarning, match="separates the clusters"):
        result = mz.fit_three_step(fit, covariates=covariates, method="ml")
    assert result.table.xs(("coefficient", "flag"))["se"].iloc[1:].isna().all()
    assert result.table.xs(("coefficient", "age"))["se"].notna().all()
    assert np.isnan(result.tests.loc[("coefficient", "flag", "all"), "p_value"])


def test_singular_classification_matrix_is_rejected():
    items = pd.DataFrame({"item": [0, 1] * 50})
    fit = mz.fit(MODEL, items.assign(other=[0, 0, 1, 1] * 25), random_state=0)
    with pytest.raises(mz.FitError, match="singular"):
        mz.fit_three_step(fit, np.arange(100) / 3)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("noise_count", [3, 300])
def test_noise_does_not_bias_the_means(method, noise_count):
    rng = np.random.default_rng(0)
    labels = np.repeat([0, 1, 2], [700, 400, noise_count])
    data = np.where(
        labels[:, None] < 2, rng.normal(3 * labels[:, None], 1, (len(labels), 2)), rng.uniform(-9, 12, (len(labels), 2))
    )
    fit = mz.fit(mz.Mixture(mz.Gaussian(), 2, noise=True), data, n_init=4, random_state=0)
    result = mz.fit_three_step(fit, rng.normal(np.array([0, 1, 8])[labels]), method=method)
    means = result.table.xs(("mean", "outcome"))
    assert (abs(means["estimate"] - [0, 1]) < 3 * means["se"]).all()
    assert ("further component" if noise_count > 20 else "left out") in result.summary()


def test_step_one_without_information_is_treated_as_known(fit, variables):
    cem_fit = mz.fit(MODEL, simulate_survey()[0], method="cem", random_state=0)
    result = mz.fit_three_step(cem_fit, variables["income"])
    assert "treated as known" in result.summary()
    assert (result.table["se"] > 0).all()
    assert "include the uncertainty of step one" in mz.fit_three_step(fit, variables["income"]).summary()


def test_loaded_fit_needs_its_data(fit, variables, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded = mz.load(tmp_path / "fit.nc")
    with pytest.raises(mz.MixzooError, match="with_data"):
        mz.fit_three_step(loaded, variables["income"])
    restored = loaded.with_data(simulate_survey()[0])
    pd.testing.assert_frame_equal(run_all(restored, variables).table, run_all(fit, variables).table)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "or both"),
        ({"outcome": "income"}, "takes values"),
        ({"outcome": [1.5, 2.5]}, "2 rows, but the fit has 1,500"),
        ({"outcome": np.ones(1500)}, "is constant"),
        ({"outcome": np.full(1500, np.nan)}, "has no value"),
        ({"outcome": np.r_[np.inf, np.arange(1499)]}, "row 0: inf"),
        ({"outcome": np.arange(1500) - 1, "outcome_type": "count"}, "row 0: -1"),
        ({"outcome": np.arange(1500) % 3, "outcome_type": "binary"}, "at most 2"),
        ({"outcome": np.arange(1500).astype(str)}, "at most 50"),
        ({"outcome": np.arange(1500), "outcome_type": {"age": "count"}}, "names 'age'"),
        ({"outcome": np.arange(1500), "method": "naive"}, "method must be one of"),
        ({"covariates": np.ones(1500)}, "constant or collinear"),
        ({"covariates": np.arange(1500), "reference": 3}, "one of the clusters 0, 1, 2"),
    ],
)
def test_invalid_arguments_are_rejected(fit, arguments, message):
    with pytest.raises(mz.MixzooError, match=message):
        mz.fit_three_step(fit, **arguments)
