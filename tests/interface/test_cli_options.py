import pytest
from typer.testing import CliRunner

from mixzoo.cli import commands
from mixzoo.cli.app import app


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("data.csv --weights w", ("w", False)),
        ("data.csv --weights w --sampling-weights", ("w", True)),
        ("--sampling-weights data.csv --weights=w", ("w", True)),
        ("data.csv --sampling-weights w", ("w", True)),
        ("--sampling-weights=w data.csv", ("w", True)),
        ("data.csv", (None, False)),
    ],
)
def test_sampling_weights_is_a_flag_or_takes_the_column(monkeypatch, arguments, expected):
    sources = []
    monkeypatch.setattr(commands, "run_fit", lambda source, *args, **kwargs: sources.append(source))
    result = CliRunner().invoke(app, ["fit", *arguments.split()])
    assert result.exit_code == 0, result.output
    assert (sources[0].weights, sources[0].sampling_weights) == expected


def test_sampling_weights_requires_a_column():
    result = CliRunner().invoke(app, ["fit", "data.csv", "--sampling-weights", "--force"])
    assert result.exit_code == 2
    assert "--sampling-weights COLUMN" in result.output
