import numpy as np
import pytest

from mixzoo.core.errors import DataError, DataWarning
from mixzoo.datasets import read_table

CLEAN = "id,size,grade\n007,1.5,A\nNA,2,B\n1e3,,A+\n"


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, **options)

    return write_and_read


def assert_clean(table):
    table = table.with_id("id")
    assert table.index.tolist() == ["007", "NA", "1e3"]
    assert table.columns == ["size", "grade"]
    assert table.text()["grade"].tolist() == ["A", "B", "A+"]
    np.testing.assert_array_equal(table.numbers(["size"])["size"], [1.5, 2, np.nan])


VARIANTS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": CLEAN.replace("1.5", '"1,5"'),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line break": CLEAN.strip(),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "extra spaces": CLEAN.replace(",", " , ").replace("\n", "\N{NO-BREAK SPACE}\n"),
    "space before a quote": CLEAN.replace(",B", ', "B"'),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "trailing separator on rows only": CLEAN.replace("\n", ",\n").replace("grade,", "grade"),
    "empty first column": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    **{
        f"missing as {spelling}": CLEAN.replace(",,", f",{spelling},")
        for spelling in ["NA", "n/a", "#N/A", "NULL", "."]
    },
}


@pytest.mark.parametrize("content", VARIANTS.values(), ids=VARIANTS)
def test_file_variants_give_the_same_table(read, content):
    assert_clean(read(content))


@pytest.mark.parametrize("title", ["Survey\n", "Survey,,\n,,\n", "# exported\n# by hand\n\n"])
def test_title_is_skipped_with_a_warning(read, title):
    with pytest.warns(DataWarning, match="skipped"):
        assert_clean(read(title + CLEAN))


def test_options_override_format_detection(read):
    assert_clean(read("a,wide,title\n" + CLEAN, header_line=2))
    assert_clean(read(CLEAN.encode("utf-16"), encoding="utf-16"))
    assert_clean(read(CLEAN.replace(",", ":"), separator=":"))
    assert read("1,2\n3,4\n", header_line=1).columns == ["1", "2"]


def test_rows_are_labelled_with_their_lines(read):
    table = read('a,b\n\n"two\nlines",x\n"say ""hi"", then",y\n')
    assert table.index.tolist() == [3, 5]
    assert table.text()["a"].tolist() == ["two\nlines", 'say "hi", then']


def test_unnamed_column_of_row_labels_is_kept(read):
    assert read(",a\nx,1\ny,2\n").with_id("column1").index.tolist() == ["x", "y"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("a,b\n", "no rows of data"),
        (",,\n,,\n", "no rows of data"),
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", "line 3 has 2 cells.*'4,5'"),
        ("a,b,c\n1,2,3\n4,5,6,7\n6,7,8\n", "line 3 has 4 cells"),
        ("a,b,c\nx,2,3\nSmith, J,5,\ny,7,8\n", "line 3 has 4 cells"),
        ("a,b\nx,1,2\ny,3,4\n", "line 2 has 3 cells"),
        ('a,b\n1,2\n"3,4\n5,6\n7,8\n', "line 3 opens a double quote"),
        ('a,b\n1,2\n3,"4\n5,6\n', "line 3 opens a double quote"),
        ("1,2\n3,4\n", "looks like data"),
        ("Pau,A,B\nLyon,A,B\n", "looks like data"),
        ("size\n1,5\n2,5\n", "looks like data"),
        ("a,b\n1,2\na,b\n3,4\n", "is repeated on line 3"),
        ("a,x;b,y\n1,5;2,5\n", "Specify separator"),
        ("a,b\nx,1\nNîmes,2\n".encode("cp1252"), "line 3 is not utf-8.*specify encoding"),
        (CLEAN.encode("utf-16-le"), "specify encoding"),
    ],
)
def test_malformed_file_raises_an_error_with_its_cause(read, content, message):
    with pytest.raises(DataError, match=message):
        read(content)


def test_invalid_arguments_raise_data_errors(read, tmp_path):
    with pytest.raises(DataError, match="cannot be read"):
        read_table(tmp_path / "absent.csv")
    with pytest.raises(DataError, match="not a text encoding"):
        read(CLEAN, encoding="klingon")
    with pytest.raises(DataError, match="one character"):
        read(CLEAN, separator=";;")
    with pytest.raises(DataError, match="line 9 holds no header"):
        read(CLEAN, header_line=9)
    with pytest.raises(DataError, match="Did you mean 'grade'"):
        read(CLEAN).find("grades")


def test_missing_codes_match_any_spelling_of_the_number(read):
    table = read("a;b\n99;1\n99,0;2\n-9;3\nRefused;4\n9;5\n")
    values = table.numbers(missing=[99, "-9", "refused"])["a"]
    np.testing.assert_array_equal(values, [np.nan] * 4 + [9])


def test_levels_that_look_missing_can_be_kept(read):
    frame = read("a,b\n-,-\nNone,None\n").text(keep={"a": ["-", "+"]})
    assert frame["a"].tolist() == ["-", "None"]
    assert frame["b"].isna().tolist() == [True, False]


@pytest.mark.parametrize(
    ("cells", "decimal", "expected"),
    [
        (["1,234", "0,5"], None, [1.234, 0.5]),
        (["1,234", "0.5"], None, [1234, 0.5]),
        (["1.234,5", "1 000"], None, [1234.5, 1000]),
        (["1,234", "2"], ",", [1.234, 2]),
        (["1,234", "2"], ".", [1234, 2]),
        (["\N{MINUS SIGN}2", "+1,5E2"], None, [-2, 150]),
    ],
)
def test_numbers_follow_the_decimal_mark_in_use(read, cells, decimal, expected):
    table = read("a;b\n" + "".join(f"{cell};x\n" for cell in cells))
    assert table.numbers(["a"], decimal=decimal)["a"].tolist() == expected


@pytest.mark.parametrize(
    ("cell", "cause"),
    [("1,234", "with decimal"), ("1.234", "with decimal"), ("x", "with missing"), ("inf", "not a"), ("1_0", "not a")],
)
def test_invalid_number_error_identifies_the_cell(read, cell, cause):
    with pytest.raises(DataError, match=f"line 3, column 'a': '{cell}'.*{cause}") as error:
        read(f"a;b\n2;1\n{cell};1\n").numbers()
    assert (error.value.column, error.value.row, error.value.value) == ("a", 3, cell)


def test_mixed_decimal_marks_are_rejected(read):
    with pytest.raises(DataError, match=r"line 3.*one mark throughout"):
        read("a;b\n2.5;1\n2,5;1\n").numbers()
