import io
import os
from importlib import resources
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from typer.testing import CliRunner

import mixzoo as mz
from mixzoo.cli.app import app

BUNDLED = resources.files("mixzoo.datasets") / "data"
PROSTATE = Path(os.environ.get("MIXZOO_DATA", "absent")).absolute() / "tables" / "byar_prostate.csv"
VISITS = "n,years,sick,pain\n0,1,0,low\n3,4,1,high\n2,5,1,mid\n1,2,0,low\n6,8,1,high\n"
N, YEARS = np.array([0, 3, 2, 1, 6]), np.array([1, 4, 5, 2, 8])


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_cli(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def run_fit(content, options):
    Path("data.csv").write_text(content, "utf-8")
    return run_cli("fit", "data.csv", "--seed", "0", "--no-report", "--clusters", "1", *options.split())


def fit_and_load(content, options=""):
    """The best fit, after checking that `predict` reproduces the training memberships."""
    result = run_fit(content, options)
    assert result.exit_code == 0, result.output
    predicted = run_cli("predict", "results/fit.nc", "data.csv")
    assert predicted.exit_code == 0, predicted.output
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(predicted.stdout)), pd.read_csv("results/clusters.csv"))
    return mz.load("results/fit.nc")


@pytest.mark.parametrize(
    ("options", "logp"),
    [
        ("--model poisson --columns n", stats.poisson.logpmf(N, 2.4)),
        ("--model poisson --columns n --exposure YEARS", stats.poisson.logpmf(N, 0.6 * YEARS)),
        ("--family n=poisson --columns n --exposure years", stats.poisson.logpmf(N, 0.6 * YEARS)),
        ("--model binomial --columns n --trials years", stats.binom.logpmf(N, YEARS, 0.6)),
        ("--model binomial --columns n --trials 8", stats.binom.logpmf(N, 8, 0.3)),
        ("--model geometric --columns n", stats.geom.logpmf(N + 1, 1 / 3.4)),
        ("--model exponential --columns years", stats.expon.logpdf(YEARS, scale=4)),
        ("--model gamma --columns years", stats.gamma.logpdf(YEARS, *stats.gamma.fit(YEARS, floc=0))),
        ("--model gaussian --columns years", stats.norm.logpdf(YEARS, 4, YEARS.std())),
        ("--model bernoulli --columns sick", np.log([0.4, 0.6, 0.6, 0.4, 0.6])),
        ("--model categorical --columns pain", np.log([0.4, 0.4, 0.2, 0.4, 0.4])),
        ("--model multinomial --columns n,years", stats.binom.logpmf(N, N + YEARS, 12 / 32)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_single_cluster_loglik_matches_scipy(options, logp):
    assert fit_and_load(VISITS, options).loglik == pytest.approx(logp.sum(), abs=1e-5)


@pytest.mark.parametrize(
    ("options", "count"),
    [
        ("--model poisson,negative-binomial --model geometric --columns n", 3),
        ("--model poisson,geometric --columns n --exposure years", 2),
        ("--model categorical,dso --columns pain --levels low,mid,high", 2),
        ("--model gaussian --covariance all --columns n,years", 14),
        ("--family n,years=gaussian --covariance vvv,diag", 2),
    ],
)
def test_several_models_are_compared(options, count):
    best = fit_and_load(VISITS, options)
    table = pd.read_csv("results/selection.csv")
    assert table["model"].nunique() == count
    assert best.bic == pytest.approx(table["bic"].min())


def test_default_options_recover_penguin_species():
    best = fit_and_load((BUNDLED / "penguins.csv").read_text(), "--clusters 3")
    assert len(best.columns) == 8
    counts = pd.crosstab(best.labels, mz.datasets.load_penguins()["species"])
    assert counts.max(axis=1).sum() >= 340


@pytest.mark.skipif(not PROSTATE.exists(), reason="needs MIXZOO_DATA")
def test_prostate_data_require_only_the_id_option():
    assert fit_and_load(PROSTATE.read_text(), "--clusters 2 --id Observation").n_obs == 475


def test_declared_families_are_used_and_printed():
    result = run_fit(VISITS, "--family n=poisson --family years=gamma --levels pain=low,mid,high")
    for line in ("Poisson: n", "Gamma: years", "DSO: pain"):
        assert line in result.stderr
    assert mz.load("results/fit.nc").model.family["years"] == mz.Gamma()


def test_levels_for_all_columns_imply_the_ordinal_model():
    assert isinstance(fit_and_load(VISITS, "--columns pain --levels low,mid,high").model.family, mz.DSO)


@pytest.mark.parametrize("options", ["", "--id pain --model poisson"])
@pytest.mark.parametrize(
    ("last_row", "exit_code", "message"),
    [
        ("12,20,3,Total", 1, "line 7 is a total"),
        ("12,,,TOTAL:", 1, "line 7 is a total"),
        ("12,20,3,Summe", 1, "line 7 is a total"),
        ("2,4,1,Mean", 0, "line 7 says 'Mean'"),
        ("12,3,1,low", 0, "Wrote"),
    ],
)
def test_row_of_totals_is_rejected(options, last_row, exit_code, message):
    result = run_fit(f"{VISITS}{last_row}\n", options)
    assert result.exit_code == exit_code
    assert message in result.stderr


@pytest.mark.parametrize("options", ["", "--model gaussian --columns n,years", "--target n"])
@pytest.mark.parametrize("units", ["-,-,-,", "visits,yr,,", "-,(yr),-,-", "count,yr,NA,Unit"])
def test_row_of_units_is_rejected(options, units):
    result = run_fit(VISITS.replace("\n", f"\n{units}\n", 1), options)
    assert result.exit_code == 1
    assert "line 2 looks like a row of units" in result.stderr


@pytest.mark.parametrize(
    ("rows", "options"),
    [("NA,NA,NA,NA", ""), ("-,-,-,low", ""), ("-,-,,\n-,-,1,low", ""), ("lost,-,,", "--missing lost,-")],
)
def test_first_row_of_missing_values_is_data(rows, options):
    best = fit_and_load(VISITS.replace("\n", f"\n{rows}\n", 1), options)
    assert len(best.index) == 6 + rows.count("\n")


def test_option_applies_to_the_families_with_that_field():
    best = fit_and_load(VISITS, "--model gaussian,hddc --columns n,years,sick --covariance diag --submodel ABQkD")
    assert set(pd.read_csv("results/selection.csv")["model"]) == {mz.Gaussian("diag").name, mz.HDDC("ABQkD").name}
    assert best.n_clusters == 1


def test_spellings_of_a_category_are_merged():
    best = fit_and_load("town\nNew York\nnew  york\n New York \nNew York.\nRome\nrome\n\uff32\uff4fme\nRome\n")
    assert best.blocks.models[0].encoder.get_levels(0) == ("New York", "Rome")
    assert best.loglik == pytest.approx(8 * np.log(0.5))


@pytest.mark.parametrize(
    ("content", "options", "exit_code", "expected_phrases"),
    [
        ("a,b\n1.5,x\n2.5,y\nlost,x\n3.5,y\n", "", 1, ["line 4", "'a'", "'lost'", "--missing"]),
        ("a,b\n1.5,x\n2.5,y\n" + "lost,x\n" * 5, "", 1, ["line 4", "'lost'"]),
        ("a,b\n5%,x\n7%,y\n5%,x\n", "", 1, ["line 2", "'5%'"]),
        ("a,b\n5 mm,x\n7.5 mm,y\n6 mm,x\n", "", 1, ["line 2", "'5 mm'"]),
        (VISITS, "--model gaussian", 1, ["'pain'", "--model mixed"]),
        (VISITS, "--model poisson,gaussian --columns n", 1, ["cannot be compared"]),
        (VISITS, "--model mixed,poisson", 2, ["--model"]),
        (VISITS, "--model binomial --columns n", 2, ["--trials"]),
        (VISITS, "--model poisson --covariance all", 2, ["--covariance"]),
        (VISITS, "--model gaussian --columns n --covariance round", 2, ["--covariance", "VVV"]),
        (VISITS, "--model dso --ranks", 2, ["--ranks: it does not apply"]),
        (VISITS, "--exposure years", 2, ["--exposure"]),
        (VISITS, "--family poisson", 2, ["COLUMNS=NAME"]),
        (VISITS, "--family n=isr", 2, ["poisson"]),
        (VISITS, "--family n=poisson --family n:years=gamma", 2, ["twice"]),
        (VISITS, "--family n=poisson --columns years", 2, ["'n'"]),
        (VISITS, "--family n=poisson --levels n=0:6", 2, ["no levels"]),
        (VISITS, "--model mixed --levels 0:6", 2, ["name the columns"]),
    ],
    ids=lambda value: "visits" if value == VISITS else None,
)
def test_invalid_input_exits_with_a_message_and_no_output(content, options, exit_code, expected_phrases):
    result = run_fit(content, options)
    assert result.exit_code == exit_code, result.output
    for phrase in expected_phrases:
        assert phrase in result.stderr
    assert not Path("results").exists()


def test_superscript_is_a_distinct_category():
    assert fit_and_load("area\nm2\nm²\nm2\nm²\n").blocks.models[0].encoder.get_levels(0) == ("m2", "m²")
