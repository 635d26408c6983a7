"""The options for survey designs, groups, three-step analyses and tables give the results of the Python calls."""

import io
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import mixzoo as mz
from mixzoo.cli.app import app

ITEMS = list("abcde")
MODEL = mz.Mixture(mz.Categorical(), 2)


@pytest.fixture(autouse=True)
def survey(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng, labels = np.random.default_rng(0), (np.arange(240) % 3 == 0).astype(int)
    answers = (rng.random((240, 5)) < np.c_[0.15 + 0.7 * labels]).astype(int)
    frame = pd.DataFrame(answers, columns=ITEMS).assign(
        w=rng.integers(1, 4, 240),
        region=np.where(np.arange(240) < 120, "north", "south"),
        school=90 + np.arange(240) // 8,
        sex=rng.integers(1, 3, 240),
        income=np.where(np.arange(240) == 7, np.nan, rng.normal(2 * labels).round(2)),
        age=rng.normal(labels).round(2),
    )
    frame.to_csv("survey.csv", index=False)
    return frame


def run_cli(arguments):
    return CliRunner().invoke(app, shlex.split(arguments), catch_exceptions=False)


def run_fit(options, exit_code=0, base="--model categorical --columns a:e --clusters 2"):
    result = run_cli(f"fit survey.csv --seed 0 --no-report --force {base} {options}")
    assert result.exit_code == exit_code, result.output
    return result


def read_parameters():
    return pd.read_csv("results/parameters.csv")


def test_design_and_three_step_columns_are_not_clustered_and_match_python(survey):
    result = run_fit(
        "--weights w --strata region --psu school --missing 99 --outcomes income --outcomes sex=categorical"
        " --predictors age --three-step ml --order 1,0 --names =rare,common --reference common --tables xlsx,tex",
        base="--model categorical --clusters 2",
    )
    design = mz.SurveyDesign(survey["w"], survey["region"], survey["school"])
    fit = mz.fit(MODEL, survey[ITEMS], design=design, random_state=0)
    fit = fit.reorder_clusters([1, 0]).rename_clusters(["=rare", "common"])
    parameters = read_parameters()
    assert list(parameters["cluster"].unique()) == ["'=rare", "common"]
    assert_allclose(parameters[["estimate", "se", "low", "high"]], mz.compute_standard_errors(fit).table, atol=1e-4)
    expected = mz.fit_three_step(fit, survey["income"], survey[["age"]], "ml", reference="common")
    latex = Path("results/tables.tex").read_text("utf-8")
    assert all(f"{abs(value):.3f}" in latex for value in expected.table["estimate"] if abs(value) > 0.01)
    assert "Odds ratios against cluster 'common'" in result.stdout
    assert "Three-step tests" in pd.ExcelFile("results/tables.xlsx", engine="calamine").sheet_names
    assert "p_common" in run_cli("predict results/fit.nc survey.csv").stdout


def test_groups_are_tested_for_invariance_and_used_by_predict(survey):
    result = run_fit("--groups sex --invariant a:c --covariates age --test-invariance")
    options = {"groups": survey["sex"], "covariates": survey[["age"]], "random_state": 0}
    fits = [mz.fit(MODEL, survey[ITEMS], invariant=invariant, **options) for invariant in (True, ITEMS[:3], False)]
    assert all(f"{value:.2f}" in result.stdout for value in mz.compare_invariance(*fits)["statistic"][1:])
    survey[::-1].rename(columns={"sex": "gender"}).to_csv("new.csv", index=False)
    predicted = pd.read_csv(io.StringIO(run_cli("predict results/fit.nc new.csv --groups gender").stdout))
    assert_allclose(predicted["p_0"][::-1], pd.read_csv("results/clusters.csv")["p_0"], atol=1e-9)
    survey.assign(sex=3).to_csv("new.csv", index=False)
    assert "line 2, column 'sex': '3' is none of the fit's groups" in run_cli("predict results/fit.nc new.csv").stderr


def test_bootstrap_test_is_in_the_enumeration_table():
    assert "BLRT" in run_fit("--clusters 1:2 --lr-replicates 3").stdout


def test_parameters_include_discrete_ones():
    run_fit("", base="--model dso --columns a:e --clusters 2")
    modes = read_parameters().query("parameter == 'mode'")
    assert (modes["status"] == "discrete").all()
    assert modes["value"].tolist() == [0, 1] * 5


@pytest.mark.parametrize(
    ("options", "exit_code", "expected"),
    [
        ("--method cem", 0, "Warning: There are no standard errors"),
        ("--method cem --standard-errors sandwich", 1, "Error: There are no standard errors"),
        ("--standard-errors none --outcomes income=count", 1, "The three-step analysis is missing"),
        ("--standard-errors none --clusters 1:3 --names x,y,z", 1, "the best fit has 2 clusters, not 3"),
    ],
)
def test_fit_is_written_without_standard_errors_or_a_failed_analysis(options, exit_code, expected):
    assert expected in run_fit(options, exit_code).stderr
    parameters = read_parameters()
    assert parameters["se"].isna().all()
    assert_allclose(parameters.query("parameter == 'weight'")["estimate"], mz.load("results/fit.nc").weights)


@pytest.mark.parametrize("error", [MemoryError, np.linalg.LinAlgError, KeyboardInterrupt])
def test_fit_is_written_if_standard_errors_raise(monkeypatch, error):
    def raise_error(*args, **kwargs):
        raise error

    monkeypatch.setattr(mz, "compute_standard_errors", raise_error)
    run_fit("", 130 if error is KeyboardInterrupt else 0)
    assert (read_parameters()["status"] == "no standard error").all()


@pytest.mark.parametrize(
    ("options", "exit_code", "expected"),
    [
        ("--invariant a", 2, "needs --groups"),
        ("--three-step ml", 2, "needs --outcomes"),
        ("--outcomes income=normal", 2, "'normal' is not one of"),
        ("--names x,y,z", 2, "--clusters has no such number"),
        ("--names x,x", 2, "distinct"),
        ("--order 1,2", 2, "from 0 to 1"),
        ("--reference 2", 2, "not one of 0, 1"),
        ("--tables docx", 2, "not one of xlsx, tex"),
        ("--psu income", 1, "line 9, column 'income'"),
        ("--groups income", 1, "line 9, column 'income'"),
        ("--outcomes wage", 1, "'wage'"),
    ],
)
def test_invalid_options_are_rejected_before_the_fit(options, exit_code, expected):
    result = run_fit(options, exit_code)
    assert expected in result.stderr
    assert "Fitting" not in result.stderr


@pytest.mark.parametrize("levels", ["0:2", "a=0:2 --levels 0:1", "e=0:2 --levels 0:1"])
def test_joined_columns_accept_declared_levels(levels):
    run_fit(f"--join a,b --levels {levels} --standard-errors none")
    level_counts = [len(entry) for encoder in mz.load("results/fit.nc").blocks.encoders for entry in encoder.levels]
    assert level_counts == [3 if levels[0] in ("0", name) else 2 for name in ITEMS]


def test_joined_columns_are_fitted_and_predicted(survey):
    run_fit("--join A,b --join c,d")
    fit, frame = mz.load("results/fit.nc"), pd.read_csv("survey.csv")
    assert [family.joint for family in fit.model.list_families()] == [True, True, False]
    predicted = pd.read_csv(io.StringIO(run_cli("predict results/fit.nc survey.csv").stdout))
    assert predicted["cluster"].tolist() == fit.predict(frame).tolist()
