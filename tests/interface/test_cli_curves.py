import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score
from typer.testing import CliRunner

import mixzoo as mz
from mixzoo.cli.app import app

GROWTH = mz.datasets.load_growth()[::2]
LONG = GROWTH.to_long()
WIDE = pd.DataFrame(GROWTH.values[..., 0], GROWTH.index, GROWTH.times)
LONG_LAYOUT = "--id child --time time"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_cli(command):
    return CliRunner().invoke(app, command.split(), catch_exceptions=False)


def fit_and_load(content, layout, options="", clusters=1):
    """The best fit, after checking that `predict` reproduces the training memberships."""
    Path("data.csv").write_text(content, "utf-8")
    result = run_cli(f"fit data.csv --seed 0 --force --no-report --clusters {clusters} {layout} {options}")
    assert result.exit_code == 0, result.output
    format_options = "".join(
        re.findall(r"--(?:separator|header-line) .", layout)
    )  # the other options are saved with the fit
    predicted = run_cli(f"predict results/fit.nc data.csv {format_options}")
    assert predicted.exit_code == 0, predicted.output
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(predicted.stdout)), pd.read_csv("results/clusters.csv"))
    return mz.load("results/fit.nc")


def compute_expected_loglik(family, data=GROWTH, clusters=1, **options):
    return pytest.approx(mz.select(family, data, clusters, random_state=0, **options).best.loglik)


def test_default_for_short_curves_separates_even_and_odd_people():
    content = (Path(__file__).parents[1] / "inputs/sparse_visits.csv").read_text()
    fit = fit_and_load(content, "--id person --time year --columns score", clusters=2)
    assert fit.model.family == mz.SparseCurves()
    assert adjusted_rand_score(np.arange(150) % 2, fit.labels) > 0.8


@pytest.mark.parametrize(
    ("options", "family"),
    [
        ("", mz.FunPCA()),
        ("--basis bspline:8", mz.FunPCA(basis=mz.BSplineBasis(8))),
        ("--components 2", mz.FunPCA(2)),
        ("--model funpca --components 2,4 --covariance eee", mz.FunPCA.grid(n_components=[2, 4], covariance=["EEE"])),
        ("--model funhddc", mz.FunHDDC()),
        ("--basis fourier:7 --submodel abqkd --dimension 2", mz.FunHDDC(mz.FourierBasis(7), "ABQkD", dimension=2)),
        ("--model funclust --basis bspline:8 --threshold 0.1", mz.Funclust(mz.BSplineBasis(8), 0.1)),
        ("--model sparsecurves --basis bspline:5 --dimension 1", mz.SparseCurves(mz.BSplineBasis(5), 1)),
    ],
)
def test_models_match_python(options, family):
    assert fit_and_load(LONG.to_csv(index=False), LONG_LAYOUT, options, 2).loglik == compute_expected_loglik(
        family, clusters=2
    )


@pytest.mark.parametrize(
    ("content", "layout"),
    [
        (LONG.sample(frac=1, random_state=0).to_csv(index=False, sep=";", decimal=","), LONG_LAYOUT),
        (WIDE.to_csv(), "--wide --id child"),
        (WIDE.iloc[::-1, ::-1].to_csv(sep=";").replace(".", ","), "--wide --id child --separator ;"),
        (WIDE.to_csv(index=False), "--wide --header-line 1"),
    ],
    ids=["shuffled", "wide", "wide with commas", "bare"],
)
def test_long_and_wide_layouts_give_the_same_fit(content, layout):
    assert fit_and_load(content, layout).loglik == compute_expected_loglik(mz.FunPCA())


@pytest.mark.parametrize("date_format", ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d %b %Y"])
def test_date_formats_give_the_same_fit(date_format):
    dated = mz.Curves(GROWTH, GROWTH.times * 100, dated=True)
    content = dated.to_long().to_csv(index=False, date_format=date_format)
    assert fit_and_load(content, LONG_LAYOUT).loglik == compute_expected_loglik(mz.FunPCA(), dated)


def test_predict_matches_channels_by_name():
    two_channels = LONG.assign(mass=np.random.default_rng(0).normal(LONG.height**2 / 500))
    fit = fit_and_load(two_channels.to_csv(index=False), LONG_LAYOUT, clusters=2)
    two_channels.iloc[:, ::-1].to_csv("new.csv", index=False)
    for columns in ("", "--columns mass,height"):
        result = run_cli(f"predict results/fit.nc new.csv {LONG_LAYOUT} {columns}")
        assert pd.read_csv(io.StringIO(result.stdout)).cluster.tolist() == list(fit.labels)


def test_weights_apply_per_curve():
    weights = np.arange(len(GROWTH)) % 3 + 1
    content = LONG.assign(n=weights.repeat(31)).to_csv(index=False)
    assert fit_and_load(content, LONG_LAYOUT, "--weights n").loglik == compute_expected_loglik(
        mz.FunPCA(), sample_weight=weights
    )


def test_hddc_compares_every_combination():
    fit = fit_and_load(WIDE.to_csv(), "--id child", "--model hddc --submodel AkjBkQkDk,ABQkDk --threshold 0.01,0.2")
    assert len(pd.read_csv("results/selection.csv")) == 4
    assert fit.loglik == compute_expected_loglik(fit.model.family, WIDE)


@pytest.mark.parametrize(
    ("rows", "options", "exit_code", "message"),
    [
        ("a,1,2", "--model funhddc", 2, "give exactly one"),
        ("a,1,2", "--wide --components 0", 2, "not a positive integer"),
        ("a,1,2", "--time time", 2, "identifies each row's curve"),
        ("a,1,2", "--model gaussian --wide", 2, "does not apply"),
        ("a,1,2", "--model gaussian --dimension 2", 2, "does not apply"),
        ("a,1,2", f"{LONG_LAYOUT} --model funclust --submodel all", 2, "does not apply"),
        ("a,1,2", f"{LONG_LAYOUT} --basis wavelet:3", 2, "bspline:20"),
        ("a,1,2", f"{LONG_LAYOUT} --threshold 0,2", 2, "with a point"),
        ("a,1,2", "--wide --id child", 1, "column names are times"),
        ("a,1,2\na,1.0,3", LONG_LAYOUT, 1, "twice, in rows 2, 3"),
        ("a,1,2\na.,2,3", LONG_LAYOUT, 1, "'a.' may be a misspelling of 'a'"),
        ("a,1,2\n,2,3", LONG_LAYOUT, 1, "'child', row 3"),
        ("a,1,2\na,,3", LONG_LAYOUT, 1, "'time', row 3"),
        ("a,01/02/2024,2\na,01/03/2024,3", LONG_LAYOUT, 1, "year-month-day"),
        ("a,2024-01-02,2\na,2024-02-30,3", LONG_LAYOUT, 1, "'2024-02-30'"),
    ],
)
def test_invalid_input_exits_with_a_message(rows, options, exit_code, message):
    Path("data.csv").write_text(f"child,time,y\n{rows}\n")
    result = run_cli(f"fit data.csv {options}")
    assert result.exit_code == exit_code
    assert message in " ".join(result.output.split())


def test_similar_identifiers_with_a_common_time_are_distinct_curves():
    LONG.replace({"child": dict(zip(LONG["child"].unique(), ["a", "A"], strict=False))}).to_csv("data.csv", index=False)
    assert run_cli(f"fit data.csv {LONG_LAYOUT} --clusters 1 --no-report").exit_code == 0
    assert pd.read_csv("results/clusters.csv")["child"].tolist()[:2] == ["a", "A"]
