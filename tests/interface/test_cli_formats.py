"""File formats and layouts on the command line: the data that reach the fit."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from typer.testing import CliRunner

from mixzoo.cli import commands
from mixzoo.cli.app import app
from mixzoo.cli.readers.columns import find_text_columns, read_columns
from mixzoo.cli.readers.dispatch import read_training_data
from mixzoo.cli.source import Source

INPUTS = Path(__file__).parents[1] / "inputs"


@pytest.fixture
def read(monkeypatch):
    """Run `mixzoo fit` up to the fit. Returns its data, or None after an error, and its output."""

    def read_data(path, options=""):
        data = [None]

        def record_data(source, family_classes, *args, **kwargs):
            data[0] = read_training_data(source, family_classes, [1], is_bayesian=False).data

        monkeypatch.setattr(commands, "run_fit", record_data)
        result = CliRunner().invoke(app, ["fit", str(INPUTS / path), *options.split()], catch_exceptions=False)
        return data[0], result.output

    return read_data


@pytest.mark.parametrize(
    ("name", "options", "remedy", "row_count"),
    [
        ("three_header_rows.csv", "--id ResponseId", "--header-rows 3", 80),
        ("two_header_rows.csv", "--ranks --columns apple:fig", "--header-rows 2", 60),
        ("fixed_width.dat", "", "--separator whitespace --no-header", 120),
        ("ballots.csv", "--orderings --omitted last --id ballot", "--clean-ballots", 60),
        ("dense_ranks_zero.csv", "--ranks", "--ties dense", 4),
    ],
)
def test_error_names_the_options_that_read_the_file(read, name, options, remedy, row_count):
    data, output = read(name, options)
    assert data is None
    assert all(f"--{option.strip()}" in output for option in remedy.split("--"))
    assert "=" not in output
    data, output = read(name, f"{options} {remedy}")
    assert len(data) == row_count, output


def test_duplicate_names_of_unused_columns_are_accepted(read):
    data, _ = read("repeated_name.csv", "--id who --columns item1:item4")
    np.testing.assert_array_equal(data, pd.read_csv(INPUTS / "repeated_name.csv").iloc[:, 1:5])
    assert len(data) == 120
    assert "names two columns 'Region'" in read("repeated_name.csv", "--id who")[1]


def test_ballot_cleaning_is_reported_and_saved(tmp_path):
    ballots = str(INPUTS / "ballots.csv")
    options = "--orderings --omitted last --id ballot --clean-ballots --model plackett-luce --clusters 1 --no-report"
    fit = CliRunner().invoke(app, ["fit", ballots, *options.split(), "--out", str(tmp_path)])
    assert "Cleaned 2 of 60 ballots" in fit.output
    assert "undervote" not in fit.output
    prediction = CliRunner().invoke(app, ["predict", str(tmp_path / "fit.nc"), ballots])
    assert len(prediction.stdout.splitlines()) == 61


def read_mixed_columns(path):
    source = Source(path)
    columns = source.table.columns
    return read_columns(source.table, source, columns, text_columns=find_text_columns(source.table, source, columns))


def test_zero_padded_codes_are_categories(read, tmp_path):
    expected = pd.read_csv(INPUTS / "postal_codes.csv", dtype={"zip": str})
    assert read_mixed_columns(INPUTS / "postal_codes.csv").to_numpy().tolist() == expected.to_numpy().tolist()
    assert "'02139' is a zero-padded code" in read("postal_codes.csv", "--model gaussian")[1]
    (tmp_path / "months.csv").write_text("month,dose\n12,0.5\n01,007.5\n10,0\n")
    assert read_mixed_columns(tmp_path / "months.csv").to_dict("list") == {
        "month": ["12", "01", "10"],
        "dose": [0.5, 7.5, 0],
    }
    data, _ = read(tmp_path / "months.csv", "--columns month --levels 1:12")
    assert data["month"].tolist() == [12, 1, 10]


def test_value_labels_are_categories_or_ordinal_codes(read, tmp_path):
    path = tmp_path / "survey.sav"
    frame = pd.DataFrame({"answer": [3, 1, 9, 2], "age": [34, 90, 51, 18]})
    labels = {"answer": {1: "never", 2: "sometimes", 3: "always", 9: "refused"}, "age": {90: "90 or older"}}
    pyreadstat.write_sav(frame, path, variable_value_labels=labels, missing_ranges={"answer": [9]})
    data = read_mixed_columns(path)
    assert data["answer"].cat.categories.tolist() == ["never", "sometimes", "always"]
    assert data["age"].tolist() == [34, 90, 51, 18]
    np.testing.assert_array_equal(read(path, "--model dso --columns answer")[0]["answer"], [3, 1, np.nan, 2])
