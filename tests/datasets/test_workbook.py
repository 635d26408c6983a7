import datetime
import zipfile
from pathlib import Path

import openpyxl
import pytest

from mixzoo.core.errors import DataError, DataWarning
from mixzoo.datasets import read_table

INPUTS = Path(__file__).parents[1] / "inputs"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "book.xlsx"


def create_workbook(*rows):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    return workbook


def replace_in_archive(path, replacements):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    for old, new in replacements.items():
        assert any(old in content for content in parts.values())
        parts = {name: content.replace(old, new) for name, content in parts.items()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)


def replace_in_sheet(path, old, new):
    """Edit the sheet's XML, to add content that openpyxl cannot write."""
    with zipfile.ZipFile(path) as file:
        parts = {name: file.read(name).decode() for name in file.namelist()}
    sheet = parts["xl/worksheets/sheet1.xml"].replace("<v></v>", "<v/>").replace("<v />", "<v/>")
    assert old in sheet
    with zipfile.ZipFile(path, "w") as file:
        for name, content in (parts | {"xl/worksheets/sheet1.xml": sheet.replace(old, new)}).items():
            file.writestr(name, content)


@pytest.mark.parametrize(
    ("value", "number_format", "expected"),
    [
        ("007", "@", "007"),
        (7, "000", "007"),
        (1234, "000", "1234"),
        (1203, '"P-"000\\-00', "P-012-03"),
        (7.25, "000", "7.25"),
        (1.1, "0.00", "1.1"),
        (2, "0.000", "2"),
        (1.23456789012345, "0.00", "1.23456789012345"),
        (1234567, "#,##0", "1234567"),
        (12, '0 "kg"', "12"),
        (0.25, "0%", "0.25"),
        (1e-20, "General", "1e-20"),
        (3.000000000000001, "General", "3"),
        (True, "General", "TRUE"),
        (datetime.date(2024, 2, 1), "dd/mm/yy", "2024-02-01"),
        (datetime.datetime(2024, 2, 1, 8, 30), "m/d/yy h:mm", "2024-02-01 08:30:00"),
        (datetime.time(8, 30), "h:mm", "08:30:00"),
        (datetime.timedelta(hours=26, minutes=5), "[h]:mm", "26:05:00"),
        (' say "a, b"\nthen', "General", 'say "a, b" then'),
    ],
)
def test_cell_text_follows_its_value_and_format(path, value, number_format, expected):
    workbook = create_workbook(["a", "b"], [value, "x"])
    workbook.active["A2"].number_format = number_format
    workbook.save(path)
    assert read_table(path).cells["a"].tolist() == [expected]


def test_decimal_mark_applies_only_to_text_cells(path):
    create_workbook(["a", "b"], [1.234, "1,234"], ["2,5", 0.5]).save(path)
    table = read_table(path)
    assert table.numbers(["a"])["a"].tolist() == [1.234, 2.5]
    assert table.numbers(["b"], decimal=",")["b"].tolist() == [1.234, 0.5]
    with pytest.raises(DataError, match="decimals or thousands"):
        table.numbers(["b"])


def test_formulas_give_their_saved_results(path):
    create_workbook(["a", "b"], [1, "=A2/4"], [2, '=""']).save(path)
    assert read_table(path).numbers(["a"])["a"].tolist() == [1, 2]
    for read_column in (read_table(path).numbers, lambda: read_table(path).with_id("b")):
        with pytest.raises(DataError, match=r"line 2, column 'b'.*no saved result"):
            read_column()
    replace_in_sheet(path, "<f>A2/4</f><v/>", "<f>A2/4</f><v>0.25</v>")
    replace_in_sheet(path, '<c r="B3">', '<c r="B3" t="str">')
    assert read_table(path).cells["b"].tolist() == ["0.25", ""]


def test_error_cell_is_rejected_unless_declared_missing(path):
    create_workbook(["a", "b"], [], ["x", "#N/A"], ["#DIV/0!", 1]).save(path)
    with pytest.raises(DataError, match="line 4, column 'a': '#DIV/0!'"):
        read_table(path).text()
    assert read_table(path).text(missing=["#DIV/0!"]).isna().sum().tolist() == [1, 1]


def test_merged_and_hidden_cells(path):
    workbook = create_workbook([None, "Heights"], [None, "child", "t"], [None, "u", 1], [None, None, 2], [None, "v", 1])
    workbook.active.merge_cells("B1:C1")
    workbook.active.merge_cells("B3:B4")
    workbook.active.row_dimensions[5].hidden = True
    workbook.active["Z1000000"].number_format = "0.0"
    workbook.save(path)
    with pytest.warns(DataWarning, match="skipped"), pytest.warns(DataWarning, match=r"hidden.*\(5\)"):
        assert read_table(path).cells["child"].to_dict() == {3: "u", 4: "u", 5: "v"}


def test_hidden_columns_are_left_out_unless_named(path):
    workbook = create_workbook(["a", "old", "a", "b", None], [1, 2, 3, 4, "note"], [5, 6, 7, 8, "note"])
    workbook.active.column_dimensions.group("B", "C", hidden=True)
    workbook.active.column_dimensions["E"].hidden = True
    workbook.save(path)
    with pytest.warns(DataWarning, match=r"hidden columns are left out.*\('old'\)"):
        table = read_table(path)
    assert table.numbers().to_dict("list") == {"a": [1, 5], "b": [4, 8]}
    assert table.numbers(["Old"])["Old"].tolist() == [2, 6]


def test_several_sheets_need_a_name(path):
    workbook = create_workbook(["a"], [1])
    workbook.create_sheet("Notes").append(["b"])
    workbook["Notes"].append([2])
    workbook.save(path)
    assert read_table(path, sheet="notes").columns == ["b"]
    with pytest.raises(DataError, match=r"'Sheet', 'Notes'.*Specify sheet"):
        read_table(path)
    with pytest.raises(DataError, match="no sheet 'Data'"):
        read_table(path, sheet="Data")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("old.xls", {}, "not an xls workbook"),
        ("open.ODS", {}, "not an ods workbook"),
        ("apple.numbers", {}, r"\.numbers format"),
        ("text.sav", {}, "not an SPSS file"),
        ("text.parquet", {}, "not a Parquet file"),
        ("text.csv.gz", {}, r"not a \.gz file"),
        ("text.dta", {"header_rows": 2}, "stores its column names"),
        ("renamed.xlsx", {}, "not an xlsx workbook"),
        ("renamed.xlsx", {"separator": ";"}, "no separator"),
        ("text.csv", {"sheet": "a"}, "only a workbook"),
    ],
)
def test_format_mismatch_raises_an_error_with_its_cause(tmp_path, name, options, message):
    (tmp_path / name).write_text("a,b\n1,2\n")
    with pytest.raises(DataError, match=message):
        read_table(tmp_path / name, **options)


def test_formatted_integer_is_its_stored_value():
    frame = read_table(INPUTS / "formatted_integer.xlsx").with_id("id").numbers()
    assert frame.to_dict("list") == {"y": [61.5, 60, 62], "x": [1.25, 2, 3.125]}


def test_stored_number_and_equal_text_are_read_separately(path):
    workbook = create_workbook(["a"], [2], [1.234], ["1.234"], ["0,5"])
    workbook.active["A2"].number_format = "0.000"
    workbook.save(path)
    assert read_table(path).numbers()["a"].tolist() == [2, 1.234, 1234, 0.5]


def test_escaped_carriage_return_is_a_line_break(path):
    create_workbook(["a", "b"], [1, 2]).save(path)
    replace_in_sheet(path, '<c r="A2" t="n"><v>1</v>', '<c r="A2" t="inlineStr"><is><t>two_x000D_\nlines</t></is>')
    assert read_table(path).cells["a"].tolist() == ["two lines"]


@pytest.mark.parametrize("format_id", [14, 27, 31, 36, 50, 57, 58])
def test_builtin_date_formats_give_dates(path, format_id):
    workbook = create_workbook(["a", "b"], [45323, 2])
    workbook.active["A2"].number_format = "mm-dd-yy"
    workbook.save(path)
    replace_in_archive(path, {'numFmtId="14"': f'numFmtId="{format_id}"'})
    assert read_table(path).cells["a"].tolist() == ["2024-02-01"]


def test_strict_open_xml(path):
    workbook = create_workbook(["id", "mass", "old"], [7, 1.5, 0], [8, 2, 0])
    workbook.active["A2"].number_format = "000"
    workbook.active.column_dimensions["C"].hidden = True
    workbook.save(path)
    namespaces = {
        "schemas.openxmlformats.org/spreadsheetml/2006/main": "purl.oclc.org/ooxml/spreadsheetml/main",
        "schemas.openxmlformats.org/officeDocument/2006/": "purl.oclc.org/ooxml/officeDocument/",
    }
    replace_in_archive(path, namespaces)
    with pytest.warns(DataWarning, match="hidden columns"):
        assert read_table(path).with_id("id").numbers().to_dict() == {"mass": {"007": 1.5, "8": 2}}


def test_merged_group_names_are_a_second_header_row(path):
    workbook = create_workbook(["id", "before", None, "after", None], [None, "x", "y", "x", "y"], ["u", 1, 2, 3, 4])
    for cell_range in ("A1:A2", "B1:C1", "D1:E1"):
        workbook.active.merge_cells(cell_range)
    workbook.save(path)
    expected = {"before.x": [1], "before.y": [2], "after.x": [3], "after.y": [4]}
    assert read_table(path, header_rows=2).with_id("id").numbers().to_dict("list") == expected
