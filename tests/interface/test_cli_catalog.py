"""The command line takes its models from the registry of families."""

from dataclasses import dataclass
from pathlib import Path

import pytest
from scipy import stats
from typer.testing import CliRunner

import mixzoo as mz
from mixzoo.cli.app import app
from mixzoo.cli.readers.dispatch import READERS
from mixzoo.core.serialization import Saveable
from mixzoo.models.encoders.base import DataKind
from mixzoo.models.registry import get_families


def run_cli(command):
    result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return " ".join(result.stdout.split())


@pytest.fixture
def new_family():
    @dataclass(frozen=True, repr=False)
    class EventRate(mz.Poisson, tag="event-rate"):
        description = "events per unit of time"

    yield EventRate
    del Saveable.registry[EventRate.tag]


def test_every_data_kind_has_a_reader():
    assert set(READERS) == set(DataKind)


@pytest.mark.parametrize("command", ["fit", "sample"])
def test_help_lists_every_registered_family(command, new_family):
    model_list = run_cli(f"{command} --help").partition("Models:")[2]
    assert {"mixed", "zero-inflated-poisson", *get_families()} - {"zero-inflated"} <= set(model_list.split())
    assert "event-rate events per unit of time (--exposure)" in model_list


@pytest.mark.parametrize("option", ["--model Event_Rate", "--family n=event-rate"])
def test_new_family_is_fitted_with_the_options_of_its_fields(option, new_family, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data.csv").write_text("n,years\n0,1\n3,4\n2,5\n")
    run_cli(f"fit data.csv {option} --exposure years --clusters 1 --no-report")
    fit = mz.load("results/fit.nc")
    assert "EventRate" in repr(fit.model.family)
    assert fit.loglik == pytest.approx(stats.poisson.logpmf([0, 3, 2], [0.5, 2, 2.5]).sum())
    assert run_cli("predict results/fit.nc data.csv") == "line,cluster,p_0 2,0,1.0 3,0,1.0 4,0,1.0"
