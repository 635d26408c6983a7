"""Parsing and normalization of words, numbers and missing-value markers."""

import math
import re
import unicodedata
from collections.abc import Collection, Hashable, Iterable

DASHES = frozenset({"-", "\N{EN DASH}", "\N{EM DASH}"})
DEFAULT_MISSING_MARKERS = DASHES | {"na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "null", "\\n", ".", "?"}
# The workbook reader's marker for a formula that has no saved result.
UNCALCULATED = "#UNCALCULATED!"
SPREADSHEET_ERRORS = frozenset(
    {"#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!", "#ERROR!"}
)
_SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"
_GROUPED = {
    decimal: re.compile(rf"[+-]?[1-9]\d{{0,2}}(?:[{mark}'{_SPACES}]\d{{3}})+(?:[{decimal}]\d*)?")
    for decimal, mark in (".,", ",.")
}
AMBIGUOUS_NUMBER = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"
# Normalising all of a text in this way would also make 10² the same as 102.
_OTHER_WIDTH = re.compile("[\uff00-\uffef]+")


def normalize_text(value: object) -> str:
    """A value's text, whatever its letter case, its spaces, the width of its letters and how its accents are typed."""
    text = str(value)
    if not text.isascii():
        text = unicodedata.normalize("NFC", _OTHER_WIDTH.sub(lambda run: unicodedata.normalize("NFKC", run[0]), text))
    return " ".join(text.casefold().split())


def normalize_word(value: object) -> str:
    """`normalize_text`, without a final stop, comma or semicolon."""
    text = normalize_text(value)
    return text.rstrip(".,; ") or text


def get_match_key(value: object) -> Hashable:
    """A key that is equal for all spellings of one category, level or item: its number, or else its normalized text."""
    text = normalize_word(value)
    return float(text) if re.fullmatch(r"[+-]?\d{1,15}(\.\d*)?", text) else text


def parse_number(text: str, decimal: str = ".") -> float:
    """The number that `text` spells with this decimal mark, or NaN if it spells none."""
    text = text.replace("\N{MINUS SIGN}", "-")
    if _GROUPED[decimal].fullmatch(text):
        text = "".join(char for char in text if char.isdigit() or char in ("-", decimal))
    elif "_" in text or (decimal == "," and "." in text):
        return math.nan
    try:
        return float(text.replace(decimal, "."))
    except ValueError:
        return math.nan


def is_number(text: str) -> bool:
    """Whether `text` spells a finite number with either decimal mark."""
    return any(math.isfinite(parse_number(text, mark)) for mark in ".,")


def detect_decimal_mark(text: str) -> str | None:
    """The decimal mark that `text` can only be using; None for 12, for 1,234 and for words."""
    if is_ambiguous(text):
        return None
    marks = [mark for mark in ".," if not math.isnan(parse_number(text, mark))]
    return marks[0] if len(marks) == 1 else None


def is_ambiguous(text: str) -> bool:
    """Whether the mark in `text` could group thousands as well as start the decimals."""
    return re.fullmatch(AMBIGUOUS_NUMBER, text) is not None


def find_missing(texts: Iterable[str], codes: Collection[object], keep: Collection[object]) -> list[bool]:
    """Which texts mean "no value": empty ones, the declared `codes`, and usual spellings not in `keep`."""
    words = (DEFAULT_MISSING_MARKERS - set(map(normalize_text, keep))) | set(map(normalize_text, codes)) | {""}
    numbers = parse_missing_codes(codes)
    return [
        normalize_text(text) in words or (bool(numbers) and _parse_with_either_mark(text) in numbers) for text in texts
    ]


def parse_missing_codes(codes: Collection[object]) -> set[float]:
    """The codes that are numbers. A code of 99 also matches the 99.0 and 99,00 that other programs write."""
    return {number for code in codes if not math.isnan(number := _parse_with_either_mark(normalize_text(code)))}


def _parse_with_either_mark(text: str) -> float:
    return parse_number(text, "," if "," in text else ".")
