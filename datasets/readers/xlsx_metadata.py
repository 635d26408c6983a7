"""The properties of an xlsx worksheet that calamine does not expose: visibility, formulas and number formats."""

import posixpath
import re
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

# Two or more zeros with literal text, such as 000 or "P-"00-00.
_IDENTIFIER_FORMAT = re.compile(r'(?:(?:"[^"]*"|\\.|[-/() ])*0){2,}(?:"[^"]*"|\\.|[-/() ])*(?:;.*)?')
_TRUE = ("1", "true")


@dataclass
class SheetMetadata:
    """Rows and columns count from 0."""

    hidden_rows: set[int] = field(default_factory=set)
    hidden_columns: set[int] = field(default_factory=set)
    uncalculated_cells: list[tuple[int, int]] = field(default_factory=list)
    formula_results: list[str] = field(default_factory=list)
    identifier_formats: dict[tuple[int, int], str] = field(default_factory=dict)


def read_sheet_metadata(path: Path, sheet_name: str) -> SheetMetadata:
    """Elements are matched in any namespace, so that Strict Open XML is read too."""
    metadata = SheetMetadata()
    with zipfile.ZipFile(path) as archive:
        sheet_path, styles_path = _find_parts(archive, sheet_name)
        formats = _read_identifier_formats(archive, styles_path) if styles_path else {}
        row = -1
        with archive.open(sheet_path) as stream:
            for _, element in ElementTree.iterparse(stream):
                tag = element.tag.rpartition("}")[2]
                if tag == "col" and element.get("hidden") in _TRUE:
                    metadata.hidden_columns.update(range(int(element.attrib["min"]) - 1, int(element.attrib["max"])))
                elif tag == "row":
                    row = int(element.get("r", row + 2)) - 1
                    _read_row(element, row, formats, metadata)
                    element.clear()
    return metadata


def _find_parts(archive: zipfile.ZipFile, sheet_name: str) -> tuple[str, str | None]:
    """The archive paths of the worksheet and of the styles."""
    sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind("{*}sheets/{*}sheet")
    sheet = next(sheet for sheet in sheets if sheet.get("name") == sheet_name)
    sheet_id = next(value for key, value in sheet.items() if key.endswith("}id"))
    paths = {}
    for relationship in ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels")):
        key = "styles" if relationship.attrib["Type"].endswith("/styles") else relationship.attrib["Id"]
        paths[key] = posixpath.normpath(posixpath.join("/xl", relationship.attrib["Target"])).lstrip("/")
    return paths[sheet_id], paths.get("styles")


def _read_identifier_formats(archive: zipfile.ZipFile, styles_path: str) -> dict[str | None, str]:
    """The number formats that format integers as identifiers, by style index."""
    styles = ElementTree.fromstring(archive.read(styles_path))
    codes = {item.get("numFmtId"): item.get("formatCode", "") for item in styles.iterfind("{*}numFmts/{*}numFmt")}
    formats = (codes.get(style.get("numFmtId"), "") for style in styles.iterfind("{*}cellXfs/{*}xf"))
    return {str(index): code for index, code in enumerate(formats) if _IDENTIFIER_FORMAT.fullmatch(code)}


def _read_row(element: ElementTree.Element, row: int, formats: dict[str | None, str], metadata: SheetMetadata) -> None:
    if element.get("hidden") in _TRUE:
        metadata.hidden_rows.add(row)
    namespace = element.tag.removesuffix("row")
    column = -1
    for cell in element:
        column = _parse_column_index(cell.attrib["r"]) if "r" in cell.attrib else column + 1
        value = cell.findtext(f"{namespace}v")
        if value and cell.get("s") in formats:
            metadata.identifier_formats[row, column] = formats[cell.get("s")]
        if cell.find(f"{namespace}f") is not None:
            metadata.formula_results.append(value or "")
            # A formula whose result is "" has no value either, but it has a string type.
            if not value and cell.get("t", "n") == "n":
                metadata.uncalculated_cells.append((row, column))


def _parse_column_index(reference: str) -> int:
    """0 for A1, 27 for AB5."""
    number = 0
    for letter in reference.rstrip("0123456789").upper():
        number = 26 * number + ord(letter) - ord("A") + 1
    return number - 1
