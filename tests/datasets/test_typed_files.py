"""SPSS, Stata, SAS, Parquet, older workbooks and compressed text give their stored values."""

import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import xlwt

from mixzoo.core.errors import DataError
from mixzoo.datasets import read_table

INPUTS = Path(__file__).parents[1] / "inputs"
FRAME = pd.DataFrame(
    {
        "id": [123456789012.0, 2, 3, 4],
        "mass": [1.234, np.nan, 2, -0.1],
        "zip": ["01234", "94103", "01234", "60601"],
        "city": ["Pau", "Lyon", None, "Pau"],
    }
)


def write_xls(frame, path):
    workbook = xlwt.Workbook()
    sheet = workbook.add_sheet("Data")
    for row, values in enumerate([frame.columns, *frame.itertuples(index=False)]):
        for column, value in enumerate(values):
            if pd.notna(value):
                sheet.write(row, column, value)
    workbook.save(path)


WRITERS = {
    "sav": pyreadstat.write_sav,
    "zsav": lambda frame, path: pyreadstat.write_sav(frame, path, compress=True),
    "por": pyreadstat.write_por,
    "dta": lambda frame, path: frame.fillna({"city": ""}).to_stata(path, write_index=False),
    "xpt": pyreadstat.write_xport,
    "parquet": lambda frame, path: frame.set_axis([5, 3, 9, 1]).to_parquet(path),
    "xls": write_xls,
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "ods": lambda frame, path: frame.to_excel(path, index=False, engine="odf"),
    **dict.fromkeys(
        ["csv.gz", "csv.bz2", "csv.xz", "csv.zip"],
        lambda frame, path: frame.to_csv(path, index=False, float_format="%.15g"),
    ),
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_every_format_gives_the_same_table(tmp_path, suffix):
    path = tmp_path / f"table.{suffix}"
    WRITERS[suffix](FRAME, path)
    table = read_table(path).with_id("id")
    assert [name.lower() for name in table.columns] == ["mass", "zip", "city"]
    assert table.index.tolist() == ["123456789012", "2", "3", "4"]
    np.testing.assert_allclose(table.numbers(["mass"])["mass"], FRAME["mass"], rtol=1e-15)
    text = table.text(["zip", "city"])
    assert text["zip"].tolist() == FRAME["zip"].tolist()
    assert text["city"].tolist() == ["Pau", "Lyon", np.nan, "Pau"]
    with pytest.raises(DataError, match="'01234' is a zero-padded code"):
        table.numbers(["zip"])


def test_stata_file_matches_pandas():
    expected = pd.read_stata(INPUTS / "answers.dta")
    assert expected.shape == (60, 4)
    np.testing.assert_array_equal(read_table(INPUTS / "answers.dta").numbers(), expected)


@pytest.mark.parametrize("suffix", ["sav", "dta", "parquet", "csv"])
def test_random_doubles_are_read_exactly(tmp_path, suffix):
    rng = np.random.default_rng(0)
    values = rng.normal(size=500) * 10.0 ** rng.integers(-30, 30, 500)
    frame, path = pd.DataFrame({"x": values}), tmp_path / f"table.{suffix}"
    writers = {"sav": pyreadstat.write_sav, "dta": pyreadstat.write_dta, "parquet": pd.DataFrame.to_parquet}
    writers.get(suffix, lambda frame, path: frame.to_csv(path, index=False))(frame, path)
    np.testing.assert_array_equal(read_table(path).numbers()["x"], values)


LABELS = {1: "never", 2: "sometimes", 3: "always", 4: "NA"}


@pytest.fixture(params=["sav", "dta"])
def labelled_table(request, tmp_path):
    path = tmp_path / f"survey.{request.param}"
    code = 9 if request.param == "sav" else "a"
    frame = pd.DataFrame({"answer": [3, 1, code, 2, 4], "age": [34, 90, 51, code, 18]})
    labels = {"answer": LABELS | {code: "refused"}, "age": {90: "90 or older", code: "refused"}}
    if request.param == "sav":
        ranges = {"answer": [9], "age": [{"lo": 8, "hi": 10}]}
        pyreadstat.write_sav(frame, path, variable_value_labels=labels, missing_ranges=ranges)
    else:
        codes = {"answer": ["a"], "age": ["a"]}
        pyreadstat.write_dta(frame, path, variable_value_labels=labels, missing_user_values=codes)
    return read_table(path)


def test_value_labels_are_categories_in_code_order(labelled_table):
    answers = labelled_table.text(["answer"])["answer"]
    assert answers.cat.categories.tolist() == list(LABELS.values())
    assert answers.tolist() == ["always", "never", np.nan, "sometimes", "NA"]
    np.testing.assert_array_equal(labelled_table.numbers(["answer"])["answer"], [3, 1, np.nan, 2, 4])


def test_partly_labelled_column_stays_numeric(labelled_table):
    np.testing.assert_array_equal(labelled_table.numbers(["age"])["age"], [34, 90, 51, np.nan, 18])
    assert labelled_table.text(["age"])["age"].tolist() == ["34", "90", "51", np.nan, "18"]


@pytest.mark.parametrize("code", [4, "na"])
def test_missing_matches_a_code_or_its_label(labelled_table, code):
    answers = labelled_table.text(["answer"], missing=[code])["answer"]
    assert answers.cat.categories.tolist() == ["never", "sometimes", "always"]


def test_codes_with_one_label_stay_distinct(tmp_path):
    frame = pd.DataFrame({"answer": [1, 2, 3], "sex": ["m", "f", ""]})
    labels = {"answer": {1: "low", 2: "mid", 3: "mid"}, "sex": {"f": "female", "m": "male"}}
    pyreadstat.write_sav(frame, tmp_path / "survey.sav", variable_value_labels=labels)
    text = read_table(tmp_path / "survey.sav").text()
    assert text.to_dict("list") == {"answer": ["low", "mid (2)", "mid (3)"], "sex": ["male", "female", np.nan]}


def test_parquet_types(tmp_path):
    frame = pd.DataFrame(
        {
            "id": pd.array([2**62 + 1, None], "Int64"),
            "flag": [True, False],
            "day": pd.to_datetime(["2024-02-01 00:00", "2024-02-01 08:30"]),
            "duration": [datetime.timedelta(hours=26), None],
            "grade": pd.Categorical(["high", "low"], ["low", "mid", "high"], ordered=True),
            "tags": [["a"], []],
        }
    )
    frame.to_parquet(tmp_path / "table.parquet")
    table = read_table(tmp_path / "table.parquet")
    text = table.text(table.columns[:-1])
    assert text.iloc[0].tolist() == [str(2**62 + 1), "TRUE", "2024-02-01", "26:00:00", "high"]
    assert text.iloc[1].tolist() == [np.nan, "FALSE", "2024-02-01 08:30:00", np.nan, "low"]
    assert (text["grade"] < "mid").tolist() == [False, True]
    with pytest.raises(DataError, match="column 'tags' has the type list"):
        table.text()
