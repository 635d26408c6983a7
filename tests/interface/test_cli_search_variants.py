import pandas as pd
import pytest
from typer.testing import CliRunner

import mixzoo as mz
from mixzoo.cli.app import app


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    truth = mz.Mixture(mz.DSO(range(1, 7), 3, True), 1).with_params(mode=[[2, 5]], precision=0.9, trend=-2)
    truth.simulate(1000, 0).set_axis(["a", "b"], axis=1).to_csv("answers.csv", index=False)


def run_fit(*arguments):
    return CliRunner().invoke(app, ["fit", *arguments, "--clusters", "1", "--no-report"], catch_exceptions=False)


def test_options_compare_dso_variants():
    result = run_fit("answers.csv", "--model", "dso", "--max-steps", "3,none", "--precision-trend", "no,yes")
    assert result.exit_code == 0, result.output
    families = mz.DSO.grid(max_steps=[3, None], precision_trend=[False, True])
    expected = mz.select(families, pd.read_csv("answers.csv"), n_clusters=[1]).best
    actual = mz.load("results/fit.nc")
    assert actual.model.name == expected.model.name
    assert actual.loglik == pytest.approx(expected.loglik)
    assert (actual.params["trend"] < 0).all()


def test_isr_takes_a_trend():
    pd.DataFrame([[1, 2, 3, 4], [2, 1, 3, 4], [1, 3, 4, 2]] * 5, columns=list("abcd")).to_csv("ranks.csv", index=False)
    result = run_fit("ranks.csv", "--model", "isr", "--ranks", "--precision-trend", "yes")
    assert result.exit_code == 0, result.output
    assert mz.load("results/fit.nc").n_params == 2


@pytest.mark.parametrize(
    "options",
    [("dso", "--max-steps", "0"), ("dso", "--precision-trend", "maybe"), ("cub", "--precision-trend", "yes")],
)
def test_invalid_options_are_usage_errors(options):
    result = run_fit("answers.csv", "--model", *options)
    assert result.exit_code == 2
    assert options[1] in result.output
