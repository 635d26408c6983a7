"""A directory of Parquet files gives the results of the same rows in one file."""

import dask
import numpy as np
import pandas as pd
import pytest
from distributed import LocalCluster
from pandas.testing import assert_frame_equal
from typer.testing import CliRunner

import mixzoo as mz
from mixzoo.cli.app import app
from mixzoo.inference.partitioned import subsample


@pytest.fixture(autouse=True)
def write_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(subsample, "MAX_SAMPLE_ROWS", 300)
    monkeypatch.setattr(subsample, "MIN_SAMPLE_ROWS", 300)
    rng, labels = np.random.default_rng(0), np.arange(900) // 540
    table = pd.DataFrame({"person": [f"p{i // 3}" for i in range(900)], "t": rng.normal(size=900)})
    table["y"] = 6 * labels + table["t"] * (1 - 2 * labels) + rng.normal(size=900)
    table["answer"] = np.where(rng.random(900) < 0.2 + 0.6 * labels, "Yes", "No")
    table["site"] = rng.choice(["a", "b", "c"], 900, p=[0.6, 0.39, 0.01])
    table["weight"] = rng.uniform(1, 3, 300).repeat(3)
    table.loc[[10, 700], "answer"], table.loc[333, "answer"], table.loc[5, "y"] = "yes", "Unsure", -99
    table.to_parquet("one.parquet")
    (tmp_path / "parts").mkdir()
    for index, (start, stop) in enumerate([(0, 300), (300, 300), (300, 900)]):
        table[start:stop].to_parquet(f"parts/{index}.parquet", index=False)
    with dask.config.set(scheduler="synchronous"):
        yield


def run_command(command, exit_code=0):
    result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


@pytest.mark.parametrize(
    "options",
    [
        "--columns y,answer --family y=gaussian --id person",
        "--model gaussian --covariance VVV --columns y --covariates t --groups site --weights weight --no-report",
        "--formula y~t --unit person --weights weight --sampling-weights --no-report",
    ],
)
def test_fit_and_predict_equal_those_of_one_file(options):
    for path, output in [("one.parquet", "expected"), ("parts", "actual")]:
        run_command(f"fit {path} {options} --missing -99 --clusters 1:2 --seed 0 --out {output}")
        run_command(f"predict {output}/fit.nc {path} --out {output}/predictions.csv")
    actual, expected = mz.load("actual/fit.nc"), mz.load("expected/fit.nc")
    assert isinstance(actual, mz.PartitionedFit)
    assert (actual.n_obs, actual.n_params) == (expected.n_obs, expected.n_params)
    assert actual.loglik == pytest.approx(expected.loglik, abs=1e-3)
    tolerances = {"atol": 2e-3, "check_dtype": False}
    assert_frame_equal(pd.read_parquet("actual/clusters.parquet"), pd.read_csv("expected/clusters.csv"), **tolerances)
    assert_frame_equal(*(pd.read_csv(f"{name}/predictions.csv") for name in ("actual", "expected")), **tolerances)


def test_scheduler_runs_the_tasks():
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard": False}}
    with (
        dask.config.set(scheduler=None),
        LocalCluster(n_workers=1, processes=False, protocol="tcp", **options) as cluster,
    ):
        command = (
            f"fit parts --model gaussian --columns t --clusters 1 --no-report --scheduler {cluster.scheduler_address}"
        )
        run_command(command)
        assert cluster.scheduler.n_tasks > 0
    assert mz.load("results/fit.nc").params["mean"].item() == pytest.approx(pd.read_parquet("one.parquet")["t"].mean())


@pytest.mark.parametrize(
    ("command", "exit_code", "cause"),
    [
        ("fit parts --psu person", 2, "does not apply to a directory"),
        ("fit one.parquet --scheduler tcp://127.0.0.1:1", 2, "does not apply to one file"),
        ("fit parts --model poisson --columns y", 1, "Column 'y', row"),
        ("fit empty", 1, "not a directory of Parquet files"),
        ("sample parts --columns y", 1, "directory"),
    ],
)
def test_error_names_the_cause(tmp_path, command, exit_code, cause):
    (tmp_path / "empty").mkdir()
    assert cause in " ".join(run_command(command, exit_code).output.replace("│", "").split())
