"""Common variations in how a file is saved do not transform the result."""

import io
from importlib import resources
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from typer.testing import CliRunner

import mixzoo as mz
from mixzoo.cli.app import app

BUNDLED = resources.files("mixzoo.datasets") / "data"


def read_bundled(name):
    return pd.read_csv(io.BytesIO((BUNDLED / f"{name}.csv").read_bytes()))


def prepare_sample(frame, missing_column):
    """Add a missing value to `missing_column`, and zero-padded identifiers."""
    frame = frame.reset_index(drop=True).astype({missing_column: object})
    frame.loc[2, missing_column] = None
    numbers = pd.factorize(frame.pop("id"))[0] if "id" in frame else frame.index
    return pd.concat([pd.Series([f"{number:03d}" for number in numbers], name="id"), frame], axis=1)


RANKS = read_bundled("game").iloc[:25, :4].rank(axis=1).astype(int)
ORDERINGS = pd.DataFrame(RANKS.columns.to_numpy()[RANKS.to_numpy().argsort()], columns=["a", "b", "c", "d"])
GROWTH = read_bundled("growth").drop(columns="label")
SAMPLES = {
    "ordinal": (prepare_sample(read_bundled("aeres").iloc[:, 1:], "EP"), "--levels C,B,A,A+"),
    "mixed": (prepare_sample(read_bundled("penguins").iloc[4::9, :-1], "bill_depth_mm"), ""),
    "ranks": (prepare_sample(RANKS, "ch.Xbox"), "--ranks"),
    "orderings": (prepare_sample(ORDERINGS, "d"), "--orderings --omitted last"),
    "curves": (prepare_sample(GROWTH[GROWTH["id"].str.endswith("1")], "height_cm"), "--time t"),
    "kfc": (prepare_sample(read_bundled("concrete").iloc[::25, [0, 3, 8]], "water"), "--target compressive_strength"),
}


def to_csv_text(frame, **options):
    return frame.infer_objects().to_csv(index=False, lineterminator="\n", **options)


def vary_spelling(frame, transform):
    """The CSV text with `transform` applied to the text cells of every third row."""
    frame = frame.copy()
    frame.iloc[1::3, 1:] = frame.iloc[1::3, 1:].map(lambda cell: transform(cell) if isinstance(cell, str) else cell)
    return to_csv_text(frame)


def to_workbook(frame, is_formatted=False, has_hidden_column=False):
    book = openpyxl.Workbook()
    sheet = book.active
    if is_formatted:
        sheet.append(["Survey, spring"])
        sheet.merge_cells("A1:C1")
        sheet.append([])
        book.create_sheet("Empty")
    if has_hidden_column:
        frame = frame.copy()
        frame.insert(2, "scratch", range(len(frame)))
        sheet.column_dimensions["C"].hidden = True
    sheet.append(list(frame.columns))
    for label, *cells in frame.astype(object).where(frame.notna(), None).itertuples(index=False):
        sheet.append([int(label) if is_formatted else label, *cells])
        sheet.cell(sheet.max_row, 1).number_format = "000" if is_formatted else "@"
    book.save(content := io.BytesIO())
    return content.getvalue()


FULL_WIDTH = {code: code + 0xFEE0 for code in range(0x21, 0x7F)}
VARIANTS = {
    "semicolons and decimal commas": lambda frame: to_csv_text(frame, sep=";", decimal=","),
    "byte-order mark": lambda frame: "\ufeff" + to_csv_text(frame),
    "CRLF": lambda frame: to_csv_text(frame).replace("\n", "\r\n"),
    "letter case": lambda frame: vary_spelling(frame, str.swapcase),
    "final stops": lambda frame: vary_spelling(frame, "{}.".format),
    "full-width letters": lambda frame: vary_spelling(frame, lambda word: word.translate(FULL_WIDTH)),
    "extra spaces": lambda frame: vary_spelling(frame, " {}  ".format),
    "blank rows": lambda frame: to_csv_text(frame).replace("\n", "\n\n,,\n", 4),
    "title": lambda frame: "Survey of 2024\n\n" + to_csv_text(frame),
    **{
        word: lambda frame, word=word: to_csv_text(frame, na_rep=word)
        for word in ["NA", "n/a", "#N/A", "NaN", "null", "."]
    },
    "workbook": to_workbook,
    "workbook with a hidden column": lambda frame: to_workbook(frame, has_hidden_column=True),
    "workbook with a merged title and formatted identifiers": lambda frame: to_workbook(frame, is_formatted=True),
}


def fit_and_predict(directory, content, options):
    path = directory / ("data.csv" if isinstance(content, str) else "data.xlsx")
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    output_directory = directory / "results"
    fit = [
        "fit",
        str(path),
        "--out",
        str(output_directory),
        *f"--id id --seed 0 --clusters 1 --no-report {options}".split(),
    ]
    for command in (
        fit,
        ["predict", str(output_directory / "fit.nc"), str(path), "--out", str(output_directory / "new.csv")],
    ):
        result = CliRunner().invoke(app, command, catch_exceptions=False)
        assert result.exit_code == 0, result.output
    return [
        pd.read_csv(output_directory / name, dtype={"id": str}) for name in ("selection.csv", "clusters.csv", "new.csv")
    ]


@pytest.fixture(scope="module", params=SAMPLES)
def sample(request, tmp_path_factory):
    frame, options = SAMPLES[request.param]
    return frame, options, fit_and_predict(Path(tmp_path_factory.mktemp("clean")), to_csv_text(frame), options)


@pytest.mark.parametrize("save", VARIANTS.values(), ids=VARIANTS)
def test_file_variant_matches_the_clean_file(sample, save, tmp_path):
    frame, options, clean = sample
    outputs = fit_and_predict(tmp_path, save(frame), options)
    for table, expected in zip(outputs, clean, strict=True):
        pd.testing.assert_frame_equal(table, expected, rtol=1e-9)
    assert outputs[1]["id"].tolist() == outputs[2]["id"].tolist() == frame["id"].unique().tolist()


@pytest.mark.parametrize(("columns", "expected"), [("a:b", ("a", "b")), ("a,scratch", ("a", "scratch"))])
def test_hidden_column_is_read_only_when_named(columns, expected, tmp_path):
    frame = pd.DataFrame({"id": list("uvwxyz"), "a": [1.5, 4, 2, 8, 5, 7], "b": [3.5, 1, 4, 1, 5, 9]})
    fit_and_predict(tmp_path, to_workbook(frame, has_hidden_column=True), f"--model gaussian --columns {columns}")
    assert mz.load(tmp_path / "results" / "fit.nc").blocks.models[0].encoder.variables == expected
