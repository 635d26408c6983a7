"""Several header rows, no header, repeated names, whitespace separators and zero-padded codes."""

import csv
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mixzoo.core.errors import DataError
from mixzoo.datasets import read_table
from mixzoo.datasets.tables.spelling import parse_number

INPUTS = Path(__file__).parents[1] / "inputs"


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, **options):
        (tmp_path / "table.csv").write_text(content, encoding="utf-8")
        return read_table(tmp_path / "table.csv", **options)

    return write_and_read


@pytest.mark.parametrize(
    ("name", "header_rows", "row_count", "columns"),
    [
        ("three_header_rows.csv", 3, 80, ["ResponseId", "Q1_1", "Q1_2", "Q1_3", "Q1_4"]),
        ("two_header_rows.csv", 2, 60, ["Respondent", "Do you cook?", "Do you bake?", "apple", "pear", "plum", "fig"]),
    ],
)
def test_survey_export_error_gives_the_header_row_count(name, header_rows, row_count, columns):
    with pytest.raises(DataError, match=f"header_rows={header_rows}"):
        read_table(INPUTS / name)
    table = read_table(INPUTS / name, header_rows=header_rows)
    assert (len(table.index), table.columns) == (row_count, columns)
    expected = np.loadtxt(INPUTS / name, delimiter=",", skiprows=header_rows, usecols=range(-4, 0))
    np.testing.assert_array_equal(table.numbers(columns[-4:]), expected)


TEXT_ANSWERS = "".join(f"R{row},{['yes', 'no'][row % 2]},{['tea', 'milk', 'ale'][row % 3]}\n" for row in range(15))


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        ("id,Q1,Q2\nResponse ID,Do you cook?,What do you drink?\n", ["id", "Q1", "Q2"]),
        ("id,Cook?,Drink?\n,Response,Response\n", ["id", "Cook?", "Drink?"]),
        ("id,Habits,\n,cook,drink\n", ["id", "cook", "drink"]),
    ],
)
def test_second_header_row_above_text_answers(read, header, columns):
    with pytest.raises(DataError, match="header_rows"):
        read(header + TEXT_ANSWERS)
    table = read(header + TEXT_ANSWERS, header_rows=2)
    assert (len(table.index), table.columns) == (15, columns)


def test_first_row_of_rare_values_can_be_data(read):
    assert len(read("id,Q1,Q2\nR99,maybe,tea\n" + TEXT_ANSWERS).index) == 16
    assert len(read("id,Q1,Q2\nR99,maybe,gin\n" + TEXT_ANSWERS, header_rows=1).index) == 16
    table = read("a,b\nrefused,refused\n1,2\n3,4\n")
    assert table.numbers(missing=["refused"]).sum().tolist() == [4, 6]


def test_fixed_width_error_gives_the_required_arguments():
    with pytest.raises(DataError, match="separator='whitespace' and header_rows=0"):
        read_table(INPUTS / "fixed_width.dat")
    frame = read_table(INPUTS / "fixed_width.dat", separator="whitespace", header_rows=0).numbers(decimal=".")
    assert frame.columns.tolist() == ["column1", "column2", "column3", "column4"]
    assert len(frame) == 120
    np.testing.assert_array_equal(frame, np.loadtxt(INPUTS / "fixed_width.dat"))


def test_whitespace_file_with_header_and_quotes(read):
    content = ' city   mass\n"Le  Mans" \t 1.5 \n\n  Pau -2\nLyon 3\n'
    with pytest.raises(DataError, match="separator='whitespace'"):
        read(content)
    table = read(content, separator="whitespace")
    assert table.index.tolist() == [2, 4, 5]
    assert table.with_id("city").numbers()["mass"].to_dict() == {"Le  Mans": 1.5, "Pau": -2, "Lyon": 3}


def test_single_column_of_phrases_is_not_split(read):
    assert read("my answer\nstrongly agree\nnot sure\nstrongly agree\n").columns == ["my answer"]


def test_no_header_keeps_a_first_row_with_empty_cells(read):
    frame = read("1,,\n4,5,6\n7,8,9\n", header_rows=0).numbers()
    np.testing.assert_array_equal(frame, [[1, np.nan, np.nan], [4, 5, 6], [7, 8, 9]])


def test_repeated_name_is_an_error_only_when_used(read):
    table = read("a,b,a\n1,2,3\n")
    assert table.numbers(["b"])["b"].tolist() == [2]
    for use_column in (table.numbers, table.text, lambda: table.with_id("A")):
        with pytest.raises(DataError, match="line 1 names two columns 'a'"):
            use_column()


def test_zero_padded_codes_are_not_numbers(read):
    table = read("month,dose,code\n12,0.5,00\n01,007.5,1\n10,0,2\n")
    with pytest.raises(DataError, match="line 3, column 'month': '01' is a zero-padded code"):
        table.numbers(["month"])
    assert table.numbers(["month"], allow_zero_padded=True)["month"].tolist() == [12, 1, 10]
    np.testing.assert_array_equal(
        table.numbers(["dose", "code"], missing=["00"]).T, [[0.5, 7.5, np.nan], [np.nan, 1, 2]]
    )


@pytest.mark.parametrize("decimal", [".", ","])
def test_vectorized_parser_matches_the_scalar_parser(read, decimal):
    rng = np.random.default_rng(0)
    texts = ["".join(rng.choice(list("0011223399..,,+-e x_"), rng.integers(1, 7))).strip() for _ in range(4000)]
    for subset in (texts, [text for text in texts if np.isfinite(parse_number(text, decimal))]):
        table = read("a;b\n" + "".join(f"{text};1\n" for text in subset), separator=";")
        np.testing.assert_array_equal(
            table.data["a"].to_numbers(decimal), [parse_number(text, decimal) for text in subset]
        )


@pytest.mark.parametrize("seed", range(10))
def test_random_text_cells_and_line_numbers_round_trip(tmp_path, seed):
    rng = np.random.default_rng(seed)
    rows = [[f"x{''.join(rng.choice(list('a, "\n;é'), 4))}y" for _ in range(3)] for _ in range(30)]
    with (tmp_path / "table.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow("abc")
        for row in rows:
            writer.writerows([[""] * 6, row])
    line_counts = np.array([2 + "".join(row).count("\n") for row in rows])
    expected = pd.DataFrame(rows, 3 + np.cumsum(line_counts) - line_counts, list("abc"))
    assert read_table(tmp_path / "table.csv", separator=",").cells.to_dict() == expected.to_dict()
