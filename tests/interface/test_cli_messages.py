"""The command line's messages name its options and contain no Python syntax."""

import re
import warnings
from pathlib import Path

import pytest
from typer.testing import CliRunner

from mixzoo.cli.app import app
from mixzoo.cli.messages import format_message, report_messages
from mixzoo.core.errors import DataError, DataWarning, prefix_data_errors
from mixzoo.core.messages import Advice, Argument, Message

PYTHON_SYNTAX = re.compile(r"\b[a-z_]+=[^a-z0-9]|mz\.|numpy|\b(from|n|max|sample)_[a-z]+|\(--[a-z]+\)|\.rank\(")
COLLINEAR = "a,b\n" + "".join(f"{row}.5,{2 * row + 1}\n" for row in range(12))

# Case -> the file, the command, and a pattern that its error must contain.
FUNCLUST_CURVES = "id,t,y\n" + "".join(f"{i},{t},{(i + 2) * (t + 3) ** 2 % 17}\n" for i in range(12) for t in range(8))

ERROR_CASES = {
    "unknown_level": ("a,b\n1,2\n2,7\n", "fit --levels 1:5", "--missing"),
    "undeclared_levels": ("a,b\n1,2\n2,7\n3,4\n", "fit --model dso", "--levels"),
    "decimal": ("a;b\n1,234;2\n2,567;7\n", "fit", "--decimal"),
    "separator": ("a,b;c\n1,2;3\n", "fit", "--separator"),
    "header": ("1,2\n3,4\n", "fit", "--no-header.*--header-line"),
    "sheet": ("a,b\n1,2\n", "fit --sheet x", "--sheet"),
    "encoding": ("a,b\né,2\n", "fit --encoding ascii", "--encoding"),
    "invalid_rank": ("a,b,c\n1,2,7\n", "fit --ranks", "--orderings"),
    "dense_ties": ("a,b,c\n1,1,2\n", "fit --ranks", "--ties dense"),
    "ambiguous_ties": ("a,b,c,d,e\n2,2,2,,\n", "fit --ranks", "--ties min.*--ties average"),
    "omitted": ("a,b,c\nx,y,z\ny,,\n", "fit --orderings", "--omitted"),
    "skipped_position": (
        "a,b,c\nx,y,z\ny,,\nx,,z\n",
        "fit --orderings --items x,y,z,w --omitted unknown",
        "--omitted last",
    ),
    "zero_weights": ("a,n\n1,0\n2,0\n", "fit --weights n", "weight"),
    "trials": ("a\n1\n5\n", "fit --model binomial --trials 3", "--trials"),
    "kfc_rows": ("x,y\n1,2\n2,3\n4,7\n", "fit --target y", "4 rows"),
    "collinear": (COLLINEAR, "fit --model gaussian", "--covariance diag"),
    "cluster_limit": (COLLINEAR, "fit --model gaussian --covariance diag --clusters 1001", "--clusters.*1001"),
    "thin": (COLLINEAR, "sample --model gaussian --engine pymc --thin 2", "--thin"),
    "no_prior": (FUNCLUST_CURVES, "sample --id id --time t --model funclust", "mixzoo fit"),
}


@pytest.mark.parametrize(("content", "command", "pattern"), ERROR_CASES.values(), ids=ERROR_CASES)
def test_error_names_options_without_python_syntax(content, command, pattern, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data.csv").write_text(content, "utf-8")
    name, *options = command.split()
    result = CliRunner().invoke(app, [name, "data.csv", "--clusters", "1", *options], catch_exceptions=False)
    assert result.exit_code == 1
    error_text = result.stderr.partition("Error: ")[2]
    assert re.search(pattern, error_text)
    assert not PYTHON_SYNTAX.search(result.stderr)


@pytest.mark.parametrize(
    ("part", "expected"),
    [
        (Argument("header_line"), "--header-line"),
        (Argument("header_rows", 0), "--header-rows 0"),
        (Argument("clean_ballots", True), "--clean-ballots"),
        (Argument("n_clusters", [2, 4]), "--clusters 2,4"),
        (Argument("separator", ";"), "--separator ';'"),
        (Advice("mz.fit", "mixzoo fit"), "mixzoo fit"),
    ],
)
def test_message_part_is_formatted_as_shell_syntax(part, expected):
    assert format_message(Message(t"Use {part}.")) == f"Use {expected}."


def test_argument_without_an_option_is_not_formatted_as_one():
    assert format_message(Message(t"Raise {Argument('max_iter')}.")) == "Raise max_iter."


def test_prefixed_error_keeps_its_parts_and_user_text():
    cell = 'ties="min"'
    with pytest.raises(DataError) as error, prefix_data_errors("data.csv"):
        raise DataError(t"{cell} needs {Argument('ties', 'min')}.")
    assert format_message(error.value) == 'data.csv: ties="min" needs --ties min.'


def test_repeated_warning_is_printed_once(capsys):
    with report_messages():
        for _ in range(2):
            warnings.warn(DataWarning(t"Check\n{Argument('sample_weight')}."), stacklevel=1)
    assert capsys.readouterr().err == "Warning: Check --weights.\n"
