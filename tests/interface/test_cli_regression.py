"""The command line fits the regressions of the Python calls, and predicts as the formulas of a mixed model do."""

import io
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special, stats
from typer.testing import CliRunner

import mixzoo as mz
from mixzoo.cli.app import app


@pytest.fixture(autouse=True)
def visits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng, units = np.random.default_rng(1), np.arange(240) % 60
    t, labels = np.arange(240) // 60 + rng.random(240), units % 3 == 0
    frame = pd.DataFrame(
        {
            "id": [f"{unit:03}" for unit in units],
            "t": t,
            "y": np.where(labels, 12 - 2 * t, t) + rng.normal(size=60)[units] + rng.normal(0, 0.5, 240),
            "arm": np.where(units % 2, "drug", "placebo"),
            "w": 1 + units % 4,
            "school": units // 5,
            "count": rng.poisson(1 + t),
            "grade": np.array(["low", "mid", "high"])[np.digitize(rng.logistic(t), [1, 3])],
            "unused": "#DIV/0!",
        }
    )
    frame.to_csv("visits.csv", index=False)
    return frame


def run_cli(arguments, exit_code=0):
    result = CliRunner().invoke(app, shlex.split(arguments), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


def run_fit(options, exit_code=0):
    result = run_cli(f"fit visits.csv --seed 0 --no-report --force {options}", exit_code)
    return " ".join(result.output.split()) if exit_code else mz.load("results/fit.nc")


def run_predict(frame, options=""):
    frame.to_csv("new.csv", index=False)
    return pd.read_csv(io.StringIO(run_cli(f"predict results/fit.nc new.csv {options}").stdout), dtype={"id": str})


def test_column_names_with_spaces_and_dots_need_no_quotes(visits):
    expected = smf.poisson("count ~ np.log(t) + arm", visits).fit(disp=0)
    visits.rename(columns={"t": "time.years", "count": "visit count"}).to_csv("visits.csv", index=False)
    fit = run_fit("--formula 'visit count ~ log(time.years) + arm' --distribution poisson --clusters 1")
    assert fit.loglik == pytest.approx(expected.llf)
    assert run_fit("--formula 'y ~ time.years' --clusters 1").loglik == pytest.approx(
        smf.ols("y ~ t", visits).fit().llf
    )


def test_units_with_design_covariates_and_outcomes_match_python(visits):
    options = "--weights w --psu school --covariates arm --outcomes school=continuous --names up,down --tables xlsx"
    fit = run_fit(f"--formula 'y ~ t' --unit id --random 1 --clusters 2 {options}")
    model = mz.Mixture(mz.Regression("y ~ t", group="id", random="~ 1"), 2)
    expected = mz.fit(model, visits, covariates=["arm"], design=mz.SurveyDesign("w", psu="school"), random_state=0)
    assert fit.loglik == pytest.approx(expected.loglik)
    clusters = pd.read_csv("results/clusters.csv", dtype={"id": str})
    assert clusters["id"].tolist() == visits["id"][:60].tolist()
    pd.testing.assert_frame_equal(run_predict(visits), clusters)
    assert {"Coefficients", "Random effects", "Three-step"} <= set(
        pd.read_excel("results/tables.xlsx", None, engine="calamine")
    )


def test_rows_without_a_response_get_least_squares_predictions(visits):
    run_fit("--formula 'y ~ t + arm' --clusters 1")
    new = visits[:4].assign(y=[1, np.nan, np.nan, np.nan], t=[0, 1, 2, np.nan])
    table, expected = run_predict(new, "--level 0.8"), smf.ols("y ~ t + arm", visits).fit()
    assert table["cluster"].notna().tolist() == [True, False, False, False]
    assert table["prediction"].notna().tolist() == [False, True, True, False]
    limits = stats.norm.interval(0.8, expected.predict(new[1:3]), np.sqrt(expected.ssr / 240))
    assert_allclose(table[["low", "high"]][1:3].T, limits, atol=1e-5)
    assert list(run_predict(new.drop(columns="y"))) == ["line", "prediction", "low", "high"]


def test_growth_prediction_conditions_on_the_other_rows_of_the_unit(visits):
    params = run_fit("--formula 'y ~ t' --unit id --random '1 + t' --clusters 1").params.sel(cluster=0)
    new = pd.DataFrame({"id": list("abaa"), "t": [5.0, 5, 0, 1], "y": [np.nan, np.nan, 11, 9]})
    table, design = run_predict(new), np.c_[np.ones(3), [5, 0, 1]]
    mean = design @ params["beta"].values
    covariance = design @ params["random_covariance"].values @ design.T + params["sd"].values ** 2 * np.eye(3)
    gain = np.linalg.solve(covariance[1:, 1:], covariance[0, 1:])
    means = [mean[0] + gain @ ([11, 9] - mean[1:]), mean[0]]
    deviations = np.sqrt([covariance[0, 0] - gain @ covariance[0, 1:], covariance[0, 0]])
    assert_allclose(table[["low", "high"]][:2].T, stats.norm.interval(0.9, means, deviations), atol=1e-6)


def test_parameters_by_group_predict_each_group_separately(visits):
    run_fit("--formula 'y ~ t' --clusters 1 --groups arm --invariant none")
    expected = smf.ols("y ~ t * arm", visits).fit().fittedvalues
    assert_allclose(run_predict(visits.drop(columns="y"))["prediction"], expected, atol=1e-5)


def test_ordinal_levels_are_declared_and_predicted(visits):
    fit = run_fit("--formula 'grade ~ t' --distribution ordinal --levels low,mid,high --clusters 1")
    table, params = run_predict(visits[["t"]]), fit.params.sel(cluster=0)
    expected = special.expit(params["threshold"].item(0) - params["beta"].item() * visits["t"])
    assert list(table)[1:] == ["prediction", "p_grade=low", "p_grade=mid", "p_grade=high"]
    assert_allclose(table["p_grade=low"], expected)


def test_ranking_prediction_is_the_probability_of_each_first_choice(visits):
    ranks = np.random.default_rng(0).random((240, 3)).argsort() + 1
    visits.join(pd.DataFrame(ranks, columns=["r.a", "r.b", "r.c"])).to_csv("visits.csv", index=False)
    fit = run_fit("--formula 'r.a + r.b + r.c ~ t' --distribution ranking --clusters 1")
    table = run_predict(pd.DataFrame({"t": [0.5, 2]}))
    assert_allclose(
        table.filter(like="p_first="), special.softmax([[1, 0.5], [1, 2]] @ fit.params["beta"].values[0], 1)
    )


@pytest.mark.parametrize(
    ("options", "exit_code", "expected"),
    [
        ("--unit id", 2, "--formula: a regression requires it"),
        ("--formula 'y ~ t' --random 1", 2, "--random needs --unit"),
        ("--formula 'y ~ t + (1 | id)'", 2, "--unit and --random"),
        ("--formula 'y ~ t' --trials 3", 2, "--trials needs --distribution binomial"),
        ("--formula 'y ~ t' --distribution beta", 2, "'beta' is not one of gaussian"),
        ("--formula 'y ~ t' --model gaussian", 2, "does not apply"),
        ("--formula 'y ~ t' --target y", 2, "does not apply to KFC"),
        ("--formula 'y ~ t' --columns y", 2, "does not apply"),
        ("--formula 'y ~ t' --levels 1:3", 2, "Check --distribution"),
        ("--formula 'y ~ tt'", 1, "no column 'tt'"),
        ("--formula 'count ~ t' --distribution binomial", 1, "with --trials"),
        ("--formula 'grade ~ t' --distribution ordinal", 1, "--levels"),
        ("--formula 'y ~ t' --unit id --covariates t", 1, "line 62 gives the unit '000' a second t"),
    ],
)
def test_errors_name_options(options, exit_code, expected):
    assert expected in run_fit(f"--clusters 1 {options}", exit_code)


def test_formula_cannot_call_other_functions():
    assert "it calls open" in run_fit("""--formula 'y ~ open("created.txt", "w")'""", 2)
    assert not Path("created.txt").exists()
