import io
from importlib import resources
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

import mixzoo as mz
from mixzoo.cli.app import app

GAME = str(resources.files("mixzoo.datasets") / "data" / "game.csv")
ORDERINGS = "who,first,second,third\nu,b,c,a\nv,b,C,\nw,c,a,b\nx,b,c,a\n"
TWO_RANKINGS = "who,t.a,t.b,t.c,x_p,y_p\nu,3,1,2,1,2\nv,3,1,2,2,1\nw,2,3,1,2,1\n"
TWO_RANKING_OPTIONS = ["--ranks", "--id", "who", "--ranking", "t=t.a:t.c", "--ranking", "p=x_p,y_p"]
SOI = "# NUMBER ALTERNATIVES: 3\n50: 2,3,1\n7: 3\n2: 1,2\n"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_cli(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def write_input(content, name=None):
    name = name or ("data.soi" if content.startswith("#") else "data.csv")
    Path(name).write_text(content, "utf-8")
    return name


def fit_and_load(path, *options, clusters="1"):
    result = run_cli("fit", path, "--model", "isr", "--seed", "0", "--no-report", "--clusters", clusters, *options)
    assert result.exit_code == 0, result.output
    return mz.load("results/fit.nc")


def run_predict(path, *options):
    result = run_cli("predict", "results/fit.nc", path, *options)
    assert result.exit_code == 0, result.output
    return pd.read_csv(io.StringIO(result.stdout), index_col=0)


def test_ranks_fit_and_predict_in_any_column_order():
    fit = fit_and_load(GAME, "--ranks", "--columns", "ch.Xbox:ch.PC", clusters="2")
    game = pd.read_csv(GAME)
    assert fit.loglik == pytest.approx(fit.logp(mz.Rankings.from_ranks(game.iloc[:, :6])).sum())
    game.iloc[:, ::-1].to_csv("new.csv", index=False)
    pd.testing.assert_frame_equal(run_predict("new.csv", "--ranks"), pd.read_csv("results/clusters.csv", index_col=0))


def test_orderings_ignore_letter_case_and_keep_unranked_items():
    options = ["--orderings", "--id", "who", "--omitted", "last"]
    orderings = [list("bca"), list("bc"), list("cab"), list("bca")]
    for items, extra_options in [("abc", []), ("abcd", ["--items", "a,b,c,d", "--force"])]:
        fit = fit_and_load(write_input(ORDERINGS), *options, *extra_options)
        assert fit.loglik == pytest.approx(fit.logp(mz.Rankings.from_orderings(orderings, list(items), "last")).sum())
    assert run_predict(write_input("who,first\nz,D\n"), *options).index.tolist() == ["z"]


def test_rare_items_emit_a_warning_and_unicode_forms_are_merged():
    rows = "tea,caf\u00e9,ok\ncaf\u00e9,tea,ok\n" * 5 + "cafe\u0301,tee,ok\n"
    path = write_input("first,second,note\n" + rows)
    result = run_cli(
        "fit", path, "--model", "isr", "--orderings", "--omitted", "last", "--clusters", "1", "--no-report"
    )
    assert "Warning: 'tee', 'ok' counted among the items" in result.stderr
    assert mz.load("results/fit.nc").blocks.models[0].encoder.variables == ("caf\u00e9", "ok", "tea", "tee")


def test_row_may_hold_several_rankings():
    fit = fit_and_load(write_input(TWO_RANKINGS), *TWO_RANKING_OPTIONS)
    assert [model.encoder.variables for model in fit.blocks.models] == [("a", "b", "c"), ("x", "y")]
    assert run_predict("data.csv").index.tolist() == ["u", "v", "w"]
    assert "rankings 't', 'p'" in run_cli("predict", "results/fit.nc", "data.csv", "--ranks", "--afresh").output


@pytest.mark.parametrize("omitted", ["last", "unknown"])
def test_preflib_counts_are_weights(omitted):
    fit = fit_and_load(write_input(SOI), "--omitted", omitted)
    assert fit.loglik == pytest.approx(fit.logp(mz.read_preflib("data.soi", omitted)) @ [50, 7, 2])
    assert run_predict("data.soi").index.tolist() == [2, 3, 4]
    assert len(run_predict(write_input("first,second,third\n2,3.0,1\n"), "--orderings", "--header-line", "1")) == 1


def test_weight_column_multiplies_log_probabilities():
    fit = fit_and_load(write_input("a,b,c,n\n3,1,2,9\n1,2,3,2\n"), "--ranks", "--weights", "n")
    assert fit.loglik == pytest.approx(fit.logp(mz.Rankings.from_ranks([[3, 1, 2], [1, 2, 3]], list("abc"))) @ [9, 2])


@pytest.mark.parametrize(
    ("content", "options", "exit_code", "message"),
    [
        (ORDERINGS, [], 2, "give exactly one"),
        (ORDERINGS, ["--ranks", "--orderings"], 2, "give exactly one"),
        (ORDERINGS, ["--ranks", "--id", "who"], 1, "use --orderings"),
        (ORDERINGS, ["--orderings", "--id", "who"], 1, "Row 'v' omits 'a'"),
        (ORDERINGS, ["--orderings", "--omitted", "last"], 1, "Column 'who'"),
        (ORDERINGS, ["--orderings", "--id", "who", "--items", "a,b"], 1, "'c' is not one of the items"),
        ("a,b,c\n1,2,3\n1,3,3\n", ["--ranks"], 1, "Row 3 (1, 3, 3)"),
        (TWO_RANKINGS, [*TWO_RANKING_OPTIONS, "--omitted", "unknown"], 2, "--omitted: it does not apply"),
        (TWO_RANKINGS, [*TWO_RANKING_OPTIONS, "--levels", "1:3"], 2, "--levels: it does not apply"),
        (TWO_RANKINGS, [*TWO_RANKING_OPTIONS, "--ranking", "q=t.a,x_p"], 2, "in two rankings"),
        (TWO_RANKINGS, ["--ranks", "--ranking", "t.a:t.c"], 2, "NAME=COLUMNS"),
        (TWO_RANKINGS, ["--ranks", "--model", "dso"], 2, "cannot be compared"),
        (SOI, [], 1, "--omitted"),
        (SOI, ["--weights", "n"], 2, "--weights: it does not apply"),
    ],
)
def test_ambiguous_or_invalid_input_is_rejected(content, options, exit_code, message):
    result = run_cli("fit", write_input(content), "--model", "isr", *options)
    assert result.exit_code == exit_code
    assert message in result.output
    assert not Path("results").exists()
