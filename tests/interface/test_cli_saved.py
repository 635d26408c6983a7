"""Bayesian fits, covariates, and the read options saved with a fit."""

import io
import os
from importlib import resources
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from typer.testing import CliRunner

import mixzoo as mz
from mixzoo.cli.app import app

BUNDLED = resources.files("mixzoo.datasets") / "data"
FAITHFUL = mz.datasets.load_faithful().iloc[:60].reset_index(drop=True)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_cli(command, exit_code=0):
    result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


def fit_and_load(content, options):
    Path("data.csv").write_text(content, "utf-8")
    run_cli(f"fit data.csv --seed 0 --no-report {options}")
    return mz.load("results/fit.nc")


def run_predict(content, options=""):
    Path("new.csv").write_text(content, "utf-8")
    return pd.read_csv(io.StringIO(run_cli(f"predict results/fit.nc new.csv {options}").stdout), index_col=0)


def get_memberships(frame):
    return frame.filter(like="p_").to_numpy()


@pytest.mark.filterwarnings("ignore::mixzoo.ConvergenceWarning")
def test_sample_matches_python_and_predicts():
    FAITHFUL.set_axis(["=length", "wait/min"], axis=1).to_csv("data.csv", index=False)
    result = run_cli("sample data.csv --model gaussian --clusters 2 --draws 200 --chains 2 --concentration 2 --seed 0")
    assert "hold the observed data" in result.stderr
    assert sorted(os.listdir("results")) == ["arviz.nc", "clusters.csv", "fit.nc", "parameters.csv", "report.html"]
    draws = mz.sample(mz.Mixture(mz.Gaussian(), 2), FAITHFUL, draws=200, chains=2, concentration=2, random_state=0)
    expected, parameters = mz.Posterior(draws), pd.read_csv("results/parameters.csv")
    np.testing.assert_allclose(parameters["mean"], expected.intervals["mean"])
    assert "'=length" in Path("results/parameters.csv").read_text()
    np.testing.assert_allclose(get_memberships(pd.read_csv("results/clusters.csv")), expected.memberships)
    with xr.open_dataset("results/arviz.nc", group="posterior") as saved:
        np.testing.assert_allclose(saved["weight"], draws.posterior["weight"])
    assert type(mz.load("results/fit.nc")) is mz.Posterior
    np.testing.assert_allclose(
        get_memberships(run_predict(Path("data.csv").read_text())), expected.predict_proba(FAITHFUL)
    )


def test_parameters_hold_the_modes_and_central_orderings():
    answers = pd.DataFrame({"pain": ["low"] * 2 + ["mid"] * 30 + ["high"] * 2, "mood": [1] * 30 + [2, 3] * 2})
    answers.to_csv("data.csv", index=False)
    short_run = "--clusters 1 --draws 50 --chains 1 --thin 1 --seed 0 --force"
    run_cli(f"sample data.csv --model dso --levels pain=low,mid,high --levels mood=1:3 {short_run}")
    table = pd.read_csv("results/parameters.csv").set_index(["parameter", "of"]).sort_index()
    assert table.loc["mode", "value"].to_dict() == {"pain": "mid", "mood": "1"}
    assert (table.loc["mode", "probability"] > 0.95).all()
    assert table.loc["precision", "mean"].notna().all()
    assert "most probable values" in Path("results/report.html").read_text("utf-8")
    Path("data.csv").write_text("t.a,t.b,t.c,p.a,p.b\n" + "3,1,2,1,2\n" * 20 + "3,2,1,2,1\n")
    run_cli(f"sample data.csv --ranks --ranking t=t.a:t.c --ranking p=p.a:p.b --no-report {short_run}")
    centers = pd.read_csv("results/parameters.csv", index_col=0)["value"].dropna()
    assert centers.to_dict() == {"t_center": "b > c > a", "p_center": "a > b"}


def test_sample_takes_covariates_and_groups():
    table = FAITHFUL.assign(shift=np.where(FAITHFUL.index % 3 == 0, "day", "night"), hour=FAITHFUL.index % 7)
    table.to_csv("data.csv", index=False)
    options = "--covariates hour --groups shift --invariant none --draws 40 --tune 20 --chains 2 --seed 0"
    run_cli(f"sample data.csv --model gaussian --clusters 2 {options}")
    posterior = mz.load("results/fit.nc")
    assert (posterior.blocks.groups, posterior.blocks.invariant) == (("day", "night"), False)
    assert "coefficient,hour,1" in Path("results/parameters.csv").read_text()
    np.testing.assert_allclose(get_memberships(run_predict(table.to_csv(index=False))), posterior.memberships)


def test_sample_compares_by_loo():
    FAITHFUL.to_csv("data.csv", index=False)
    run_cli("sample data.csv --model gaussian --clusters 1,2 --draws 200 --chains 2 --seed 0 --no-report")
    assert pd.read_csv("results/selection.csv")["loo"].idxmin() == 1
    assert len(mz.load("results/fit.nc").clusters) == 2


@pytest.mark.parametrize("option", ["--concentration 0", "--draws 1", "--engine stan", "--invariant none"])
def test_sample_rejects_an_invalid_option(option):
    assert option.split()[0] in run_cli(f"sample data.csv {option}", 2).stderr


def test_table_covariates_match_python():
    shift = np.where((FAITHFUL.iloc[:, 0] > 3) ^ (FAITHFUL.index % 4 == 0), "day", "night")
    table = FAITHFUL.assign(shift=shift, hour=FAITHFUL.index % 7)
    saved_fit = fit_and_load(table.to_csv(index=False), "--model gaussian --clusters 2 --covariates shift:hour")
    expected = mz.fit(mz.Mixture(mz.Gaussian(), 2), table, covariates=["shift", "hour"], random_state=0)
    assert saved_fit.loglik == pytest.approx(expected.loglik)
    np.testing.assert_allclose(
        get_memberships(run_predict(table.iloc[:, ::-1].to_csv(index=False).upper())), saved_fit.memberships
    )
    renamed = table.rename(columns={"shift": "team"}).to_csv(index=False)
    np.testing.assert_allclose(get_memberships(run_predict(renamed, "--covariates team,hour")), saved_fit.memberships)
    table.assign(shift="dusk").to_csv("new.csv", index=False)
    assert "line 2, column 'shift': 'dusk'" in run_cli("predict results/fit.nc new.csv", 1).stderr
    table.assign(hour=table["hour"].where(table.index != 3)).to_csv("new.csv", index=False)
    assert "line 5, column 'hour'" in run_cli("fit new.csv --covariates hour --out other", 1).stderr


def test_ranking_covariates_match_python():
    game = (BUNDLED / "game.csv").read_text()
    saved_fit = fit_and_load(game, "--ranks --columns ch.Xbox:ch.PC --covariates own.PC --clusters 2")
    votes, students = mz.datasets.load_game(covariates=True)
    expected = mz.fit(mz.Mixture(mz.ISR(), 2), votes, covariates=students[["own.PC"]], random_state=0)
    assert saved_fit.loglik == pytest.approx(expected.loglik, abs=1e-3)
    np.testing.assert_allclose(get_memberships(run_predict(game)), saved_fit.memberships, atol=1e-9)


def test_curve_covariates_are_read_per_curve():
    growth = (BUNDLED / "growth.csv").read_text()
    saved_fit = fit_and_load(growth, "--id id --time t --covariates label --clusters 2")
    assert saved_fit.params["coefficient"].size == 4
    np.testing.assert_allclose(get_memberships(run_predict(growth)), saved_fit.memberships, atol=1e-9)
    assert "a second t" in run_cli("fit data.csv --id id --time t --covariates label,t --force", 1).stderr


def test_predict_applies_the_saved_missing_code_and_identifier():
    saved_fit = fit_and_load(
        FAITHFUL.set_axis(["a", "b"], axis=1).to_csv(index_label="id"),
        "--id id --missing 99 --clusters 2 --model gaussian",
    )
    as_missing, as_value = (saved_fit.predict_proba(pd.DataFrame({"a": [2.5], "b": [b]})) for b in (np.nan, 99))
    assert abs(as_missing - as_value).max() > 0.01
    assert run_predict("b,ID,a\n99,x,2.5\n").index.tolist() == ["x"]
    for options, expected in [("", as_missing), ("--missing -9", as_missing), ("--afresh", as_value)]:
        np.testing.assert_allclose(get_memberships(run_predict("a,b\n2.5,99\n", options)), expected)


@pytest.mark.parametrize("columns", ["", "--columns first:third"])
def test_predict_finds_ordering_columns_by_name(columns):
    content = "first,second,third,n\nb,c,a,9\nb,c,,2\na,c,b,7\nc,a,b,1\n"
    saved_fit = fit_and_load(content, f"--orderings --omitted last --weights n --clusters 2 {columns}")
    reordered = pd.read_csv("data.csv")[["third", "n", "first", "second"]].assign(note="unused")
    np.testing.assert_allclose(
        get_memberships(run_predict(reordered.to_csv(index=False))), saved_fit.memberships, atol=1e-9
    )
    np.testing.assert_allclose(
        get_memberships(run_predict("a,b,c\n3,1,2\n", "--ranks")), saved_fit.memberships[:1], atol=1e-9
    )


def test_kfc_writes_a_report_and_saves_its_missing_code():
    FAITHFUL.set_axis(["y", "x"], axis=1).to_csv("data.csv", index=False)
    run_cli("fit data.csv --target y --missing 99 --clusters 2 --seed 0")
    assert "mixzoo fit data.csv --target y" in Path("results/report.html").read_text("utf-8")
    assert type(mz.load("results/fit.nc")) is mz.KFCRegressor
    coded, empty = run_predict("x,other\n99,1\n,1\n").to_numpy()
    np.testing.assert_allclose(coded, empty)


def test_kfc_predicts_with_an_ignored_text_column():
    content = FAITHFUL.set_axis(["y", "x"], axis=1).assign(note=[f"n{i}" for i in FAITHFUL.index]).to_csv(index=False)
    model = fit_and_load(content, "--target y --clusters 2")
    np.testing.assert_allclose(
        run_predict(content)["prediction"], model.predict(pd.read_csv("data.csv")[["x", "note"]])
    )
