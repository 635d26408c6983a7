"""State sequences on the command line."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import mixzoo as mz
from mixzoo.cli.app import app
from mixzoo.testing.sequences import mask_sequences, simulate_sequences


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_cli(command):
    return CliRunner().invoke(app, command.split(), catch_exceptions=False)


def create_sequences(timing):
    rng = np.random.default_rng(0)
    return mask_sequences(simulate_sequences(np.arange(40) % 2, rng, timing), rng)


def check_fit_and_predict(sequences, options, **arguments):
    result = run_cli(f"fit data.csv {options} --clusters 2")
    assert result.exit_code == 0, result.output
    fit = mz.load("results/fit.nc")
    assert_allclose(fit.loglik, mz.fit(fit.model, sequences, random_state=0, **arguments).loglik, atol=1e-3)
    predictions = pd.read_csv(io.StringIO(run_cli("predict results/fit.nc data.csv").stdout))
    assert_allclose(predictions["p_0"], fit.memberships[:, 0], atol=1e-6)


def test_long_file_with_weights_and_end():
    table = create_sequences("continuous").to_long().assign(stop=7.5, weight=lambda rows: 1 + rows["id"] % 3)
    table.to_csv("data.csv", index=False)
    sequences = mz.StateSequences.from_long(table, id="id", time="time", state="state", timing="continuous", end=7.5)
    options = "--id id --time time --state state --timing continuous --end stop --weights weight"
    check_fit_and_predict(sequences, options, sample_weight=1 + np.arange(40) % 3)
    assert "share of time in a" in Path("results/report.html").read_text("utf-8")


def test_wide_file_with_missing_code():
    sequences = create_sequences("discrete")
    pd.DataFrame(sequences.codes).rename_axis("id").to_csv("data.csv")
    check_fit_and_predict(sequences, "--id id --wide --model markov-chain --missing=-1 --no-report")


@pytest.mark.parametrize(
    ("options", "expected"),
    [("--state s", "--timing"), ("--timing panel", "--state"), ("--state s --model funpca", "not for sequences")],
)
def test_error_names_the_option(options, expected):
    Path("data.csv").write_text("id,t,s\n1,0,a\n1,4,b\n2,0,a\n2,2,a\n")
    result = run_cli(f"fit data.csv --id id --time t {options}")
    assert result.exit_code != 0
    assert expected in " ".join(result.output.split())
