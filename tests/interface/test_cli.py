import csv
import io
import os
import shlex
import subprocess
import sys
from importlib import resources
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import mixzoo as mz
from mixzoo.cli.app import app
from mixzoo.cli.outputs import write_csv

BUNDLED = resources.files("mixzoo.datasets") / "data"
AERES = (BUNDLED / "aeres.csv").read_text("utf-8")
GRADES = ["--levels", "C,B,A,A+", "--id", "university"]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_cli(*arguments):
    # An exception that would reach the user as a traceback fails the test.
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def run_fit(content, *options, report=False):
    Path("data.csv").write_bytes(content.encode())
    return run_cli(
        "fit",
        "data.csv",
        "--model",
        "dso",
        "--seed",
        "0",
        "--clusters",
        "1",
        *[] if report else ["--no-report"],
        *options,
    )


def fit_and_load(content, *options):
    result = run_fit(content, "--force", *options)
    assert result.exit_code == 0, result.output
    return mz.load("results/fit.nc")


def test_demo_lists_the_members_of_four_clusters():
    result = run_cli("demo")
    assert result.exit_code == 0
    assert result.stdout.count("\nCluster ") == 4
    assert "Nîmes" in result.stdout
    assert result.stdout.endswith(f"{Path('mixzoo-demo.html').absolute()}\n")
    assert "AERES" in Path("mixzoo-demo.html").read_text("utf-8")


def test_demo_does_not_overwrite_an_existing_report(monkeypatch):
    monkeypatch.setattr(mz, "report", lambda _, path, title: path.write_text(title))
    Path("mixzoo-demo.html").write_text("existing")
    assert run_cli("demo").stdout.endswith("mixzoo-demo-2.html\n")
    assert "--force" in run_cli("demo", "--out", "mixzoo-demo.html").stderr
    assert Path("mixzoo-demo.html").read_text() == "existing"


def test_fit_selects_four_clusters_for_aeres():
    result = run_fit(AERES, *GRADES, "--clusters", "1:6")
    assert result.exit_code == 0
    assert sorted(os.listdir("results")) == ["clusters.csv", "fit.nc", "parameters.csv", "selection.csv"]
    table = pd.read_csv("results/selection.csv")
    assert sorted(table["n_clusters"]) == [1, 2, 3, 4, 5, 6]
    assert table["bic"].min() == pytest.approx(2 * 104.253, abs=0.01)
    assert "208.5" in result.stdout
    best = mz.load("results/fit.nc")
    modes = {" ".join(row) for row in best.params["mode"].to_numpy()}
    assert modes == {"B B B B", "A A A B", "B A A+ A", "C B B C"}
    clusters = pd.read_csv("results/clusters.csv")
    assert list(clusters) == ["university", "cluster", "p_0", "p_1", "p_2", "p_3"]
    assert clusters["cluster"].tolist() == best.labels.tolist()


def test_fit_accepts_missing_values():
    best = fit_and_load((BUNDLED / "bfi.csv").read_text("utf-8"), "--columns", "A1:O5", "--clusters", "2")
    assert best.loglik == pytest.approx(best.logp(mz.datasets.load_bfi()).sum())
    assert pd.read_csv("results/clusters.csv")["line"].tolist() == list(range(2, 2802))


def test_spreadsheet_export_matches_the_clean_file():
    exported = "\ufeffGrades;;;;\r\n\r\n" + AERES.lower().replace(",", " ; ").replace("\n", "\r\n;;;;\r\n")
    result = run_fit(exported, *GRADES)
    assert result.stderr.startswith("Warning: data.csv: the header is on line 3")
    assert mz.load("results/fit.nc").loglik == pytest.approx(fit_and_load(AERES, *GRADES).loglik)


def test_levels_may_differ_by_column():
    content = "a;b;c;d\n1,0;-;<=5;x\n2;+;6-9;x\n99;-;>=10;y\n3;NA;<=5;y\n"
    levels = ["1:5", "B=-,+", "c=<=5,6-9,>=10"]
    best = fit_and_load(content, "--columns", "a:b,c", "--missing", "99", *(f"--levels={text}" for text in levels))
    frame = pd.DataFrame({"a": [1, 2, None, 3], "b": ["-", "+", "-", None], "c": ["<=5", "6-9", ">=10", "<=5"]})
    family = mz.DSO({"a": [1, 2, 3, 4, 5], "b": ["-", "+"], "c": ["<=5", "6-9", ">=10"]})
    assert best.loglik == pytest.approx(mz.fit(mz.Mixture(family, 1), frame).loglik)

    predicted = run_cli("predict", "results/fit.nc", "data.csv", "--missing", "99")
    assert predicted.stdout.splitlines()[1] == "2,0,1.0"


@pytest.mark.parametrize("levels", ["<=5,>5", "1=poor,2=good", '"no, never",yes'])
def test_levels_may_contain_equals_signs_and_commas(levels):
    low, high = next(csv.reader([levels]))
    best = fit_and_load(f"id;a\nx;{low}\ny;{high}\nz;{low}\n", "--id", "id", "--levels", levels)
    assert best.params["level"].to_numpy().tolist() == [low, high]


def test_weights_equal_repeated_rows():
    weighted = fit_and_load("a,b,n\n1,2,99\n2,3,1\n3,1,2\n", "--weights", "n", "--missing", "99")
    assert weighted.bic == pytest.approx(fit_and_load("a,b\n" + "1,2\n" * 99 + "2,3\n3,1\n3,1\n").bic)


def test_empty_row_emits_a_warning():
    result = run_fit(AERES + "Source: AERES,,,,\n", *GRADES)
    assert result.exit_code == 0
    assert "no values on line 24" in result.stderr


def test_predict_is_invariant_to_column_order():
    fit_and_load(AERES, *GRADES, "--clusters", "3")
    new = pd.read_csv("data.csv").iloc[:, ::-1].rename(columns=str.lower).assign(note="ignored")
    new.to_csv("new.csv", index=False, sep=";")
    command = ["predict", "results/fit.nc", "new.csv", "--id", "university"]
    printed = run_cli(*command).stdout
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(printed)), pd.read_csv("results/clusters.csv"))
    assert run_cli(*command, "--out", "out/new.csv").exit_code == 0
    assert Path("out/new.csv").read_text("utf-8") == printed
    assert "--force" in run_cli(*command, "--out", "out/new.csv").stderr
    assert "is an input" in run_cli(*command, "--out", "new.csv", "--force").stderr


def test_predict_runs_in_a_new_process():
    fit_and_load(AERES, *GRADES)
    command = [sys.executable, "-m", "mixzoo", "predict", "results/fit.nc", "data.csv", "--id", "university"]
    result = subprocess.run(command, capture_output=True, encoding="utf-8")
    assert "Nîmes,0,1.0" in result.stdout.splitlines(), result.stderr


def test_predict_reads_a_fit_made_in_python():
    rows = np.array([[1, 1], [1, 2], [3, 3], [2, 3], [3, 3]])
    best = mz.fit(mz.Mixture(mz.DSO(), 2), rows, random_state=0)
    best.save("fit.nc")
    pd.DataFrame(rows).to_csv("new.csv", index=False)
    printed = run_cli("predict", "fit.nc", "new.csv", "--header-line", "1").stdout
    assert pd.read_csv(io.StringIO(printed))["cluster"].tolist() == best.labels.tolist()


@pytest.mark.parametrize(
    ("fit_path", "message"), [("results/fit.nc", "no column 'EP'"), ("new.csv", "new.csv"), ("no.nc", "no.nc")]
)
def test_predict_error_names_the_invalid_input(fit_path, message):
    fit_and_load(AERES, *GRADES)
    Path("new.csv").write_text("PT,SS\nA,B\n")
    result = run_cli("predict", fit_path, "new.csv")
    assert result.exit_code == 1
    assert message in result.stderr


def test_user_text_is_escaped_in_csv_and_html():
    ids = ["007", "007", "NA", "-5", "=1+1", "+A1", "-A1", "@A1", "x;=A1"]
    rows = "".join(f"{name},{1 + i % 3},{1 + i // 3}\n" for i, name in enumerate(ids))
    result = run_fit("=id,[/bold],<script>\n" + rows, "--id", "=id", report=True)
    assert "[/bold]" in result.stdout
    with open("results/clusters.csv", newline="") as file:
        written = [row[0] for row in csv.reader(file)]
    assert written == ["'=id", "007", "007", "NA", "-5", "'=1+1", "'+A1", "'-A1", "'@A1", "x;'=A1"]
    report = Path("results/report.html").read_text("utf-8")
    assert "&lt;script&gt;" in report
    assert "<script" not in report


def test_existing_outputs_are_rejected_before_fitting(monkeypatch):
    Path("results").mkdir()
    Path("results/report.html").write_text("existing")
    with monkeypatch.context() as patch:
        patch.setattr(mz, "select", lambda *_, **__: pytest.fail("the fit was started"))
        result = run_fit(AERES, *GRADES, report=True)
    assert result.exit_code == 1
    assert "--force" in result.stderr
    assert Path("results/report.html").read_text() == "existing"
    assert "report.html, not from this run" in run_fit(AERES, *GRADES).stderr
    monkeypatch.setattr(mz, "report", lambda _, path, **__: path.write_text("new"))
    assert run_fit(AERES, *GRADES, "--force", report=True).exit_code == 0
    assert Path("results/report.html").read_text() == "new"


def test_reported_command_reproduces_the_run(monkeypatch):
    monkeypatch.setattr(mz, "report", lambda _, path, code, **__: path.write_text(code))
    Path("my data.csv").write_text(AERES, "utf-8")
    run_cli("fit", "my data.csv", *GRADES, "--clusters", "2")
    code, first = Path("results/report.html").read_text(), mz.load("results/fit.nc")
    assert code == f"mixzoo fit 'my data.csv' {' '.join(GRADES)} --clusters 2 --seed {first.random_state}"
    run_cli(*shlex.split(code)[1:], "--out", "again")
    pd.testing.assert_frame_equal(mz.load("again/fit.nc").starts, first.starts)


def test_interrupt_leaves_no_partial_output(monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(mz, "report", interrupt)
    assert run_fit(AERES, *GRADES, "--out", "new/results", report=True).exit_code == 130
    assert os.listdir() == ["data.csv"]


@pytest.mark.skipif(os.name != "posix", reason="sends a POSIX signal")
def test_ctrl_c_writes_the_finished_candidates():
    Path("data.csv").write_text(AERES, "utf-8")
    code = """
import signal
from mixzoo.cli.app import main
from mixzoo.inference.selection import candidates

def fit_or_interrupt(fitter, candidate, *arguments, fit=candidates._fit_candidate):
    if candidate.mixture.n_clusters == 3:
        signal.raise_signal(signal.SIGINT)
    return fit(fitter, candidate, *arguments)

candidates._fit_candidate = fit_or_interrupt
main()
"""
    command = [sys.executable, "-c", code, "fit", "data.csv", "--model", "dso", "--no-report", *GRADES]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 130, process.stderr
    assert "Warning: The selection was interrupted" in process.stderr
    assert "<- best" in process.stdout
    table = pd.read_csv("results/selection.csv")
    assert table["loglik"].notna().tolist() == [True] * 2 + [False] * 4
    assert table["screened"][1]
    assert mz.load("results/fit.nc").n_clusters <= 2


def test_selection_file_describes_screened_candidates():
    mz.datasets.load_faithful().to_csv("data.csv", index=False)
    result = run_cli("fit", "data.csv", "--model", "gaussian", "--covariance", "all", "--seed", "0", "--no-report")
    table = pd.read_csv("results/selection.csv")
    assert table["screened"].any()
    assert table["note"].str.contains("only screened", na=False).equals(table["screened"])
    assert "selection.csv has all" in result.stdout


def test_write_csv_preserves_floats():
    rng = np.random.default_rng(0)
    values = np.r_[rng.normal(size=500) * 10.0 ** rng.integers(-300, 300, 500), np.nan, np.inf, -np.inf]
    frame = pd.DataFrame({"value": values, "whole": np.arange(len(values)) - 3.0})
    write_csv(frame, Path("out.csv"))
    pd.testing.assert_frame_equal(pd.read_csv("out.csv"), frame, check_exact=True)


def test_write_csv_escapes_formulas_in_multiindex_labels():
    labels = pd.MultiIndex.from_tuples([("=a", "@b")], names=["+c", None])
    write_csv(pd.DataFrame([[-1.5]], labels, labels), Path("out.csv"))
    assert Path("out.csv").read_text() == "'+c,level_1,'=a @b\n'=a,'@b,-1.5\n"


@pytest.mark.parametrize(
    ("content", "options", "exit_code", "expected_phrases"),
    [
        (AERES, ["--id", "university"], 1, ["line 2", "'PT'", "--levels"]),
        (AERES, ["--levels", "C,B,A,A+"], 1, ["'university'", "Bordeaux 1", "--id"]),
        (AERES, ["--levels", "C,B,A", "--id", "university"], 1, ["'PT'", "Bordeaux 2", "'A+'"]),
        (AERES, ["--levels", "PT=C,B,A,A+", "--id", "university"], 1, ["No levels", "'EP'"]),
        (AERES, [*GRADES, "--levels", "PTT=1:4"], 1, ["Did you mean 'PT'"]),
        (AERES, [*GRADES, "--columns", "[/x]"], 1, ["no column '[/x]'"]),
        (AERES, [*GRADES, "--out", "data.csv"], 1, ["not a writable directory"]),
        (AERES, [*GRADES, "--levels", "1:4"], 2, ["twice"]),
        (AERES, ["--levels", "C B A"], 2, ["two levels or more"]),
        (AERES, ["--levels", "1:999999999"], 2, ["--levels"]),
        (AERES, [*GRADES, "--clusters", "0:3"], 2, ["--clusters"]),
        (AERES, [*GRADES, "--clusters", "1-3"], 2, ["1:6"]),
        (AERES, [*GRADES, "--model", "other"], 2, ["dso"]),
        (AERES, [*GRADES, "--jobs", "0"], 2, ["--jobs"]),
        ("a,b\n1,2\n2,99\n", ["--levels", "1:5"], 1, ["'b'", "99", "--missing"]),
        ("a,n\n1,2\n2,-1\n", ["--weights", "n"], 1, ["line 3", "'-1'"]),
        ("a,n\n1,2\n2,\n", ["--weights", "n"], 1, ["line 3", "weight"]),
        ("a\nx\n", ["--id", "a"], 1, ["no column left"]),
    ],
    ids=lambda value: "aeres" if value == AERES else None,
)
def test_invalid_input_exits_with_a_message_and_no_output(content, options, exit_code, expected_phrases):
    result = run_fit(content, *options)
    assert result.exit_code == exit_code
    for phrase in expected_phrases:
        assert phrase in result.stderr
    assert not Path("results").exists()


@pytest.mark.parametrize(
    ("arguments", "expected"), [("--help", "sample"), ("--version", mz.__version__), ("predict --help", "--afresh")]
)
def test_help_imports_no_numerical_library(arguments, expected):
    command = [sys.executable, "-X", "importtime", "-m", "mixzoo", *arguments.split()]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert expected in result.stdout
    assert "typer" in loaded
    assert not loaded & {"numpy", "pandas", "numba", "xarray"}
