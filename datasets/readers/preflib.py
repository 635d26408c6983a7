"""The reader of PrefLib's order files: ``# KEY: value`` headers, then lines such as ``12: 3,1,{2,4}``."""

import os
import re
from collections.abc import Hashable
from pathlib import Path

import pandas as pd

from mixzoo.core.errors import DataError, prefix_data_errors
from mixzoo.core.validation import validate_choice
from mixzoo.datasets.rankings.codes import Items, validate_item_count
from mixzoo.datasets.rankings.orderings import OMITTED_HINT
from mixzoo.datasets.rankings.rankings import Rankings
from mixzoo.datasets.readers.text import format_excerpt, read_text

ORDER_TYPES = ("soc", "soi", "toc", "toi")

# Bounded digits keep every count exact as a float.
_COUNT = r"\s*+[0-9]{1,15}\s*+"
_ENTRY = rf"(?:{_COUNT}|\s*+\{{{_COUNT}(?:,{_COUNT})*+\}}\s*+)"
_ORDER = re.compile(rf"({_COUNT}):((?:{_ENTRY}(?:,{_ENTRY})*+)?)", re.ASCII)
_GROUP = re.compile(r"\{[^}]*\}|[0-9]+")
_NAME = re.compile(r"ALTERNATIVE NAME ([0-9]{1,15})")
_HEADER_KEYS = ("DATA TYPE", "NUMBER ALTERNATIVES", "NUMBER VOTERS", "NUMBER UNIQUE ORDERS")


def read_preflib(path: str | os.PathLike[str], omitted: str | None = None, *, encoding: str = "utf-8") -> Rankings:
    """Read a .soc, .soi, .toc or .toi file (Mattei and Walsh 2013).

    Parameters
    ----------
    omitted
        Required if an order omits an item, as the format does not define what that means: "last" if the item is
        ranked below those listed, "unknown" if its rank is missing.

    Returns
    -------
    Rankings
        A row for each line of the file, labelled by its line number, with the number of voters as `counts`.
    """
    if omitted is not None:
        validate_choice("omitted", omitted, ["last", "unknown"])
    path = Path(path)
    with prefix_data_errors(path):
        return _parse_file(read_text(path, encoding).split("\n"), path.suffix[1:].lower(), omitted)


def _parse_file(raw_lines: list[str], suffix: str, omitted: str | None) -> Rankings:
    lines = {number: line for number, raw_line in enumerate(raw_lines, 1) if (line := raw_line.strip())}
    header = _parse_header({number: line for number, line in lines.items() if line.startswith("#")})
    order_type = header.get("DATA TYPE", "").lower() or (suffix if suffix in ORDER_TYPES else "toi")
    if order_type not in ORDER_TYPES:
        raise DataError(
            f"its data type is {format_excerpt(order_type)}. Only the order types {', '.join(ORDER_TYPES)} are read."
        )
    items = _parse_items(header)
    counts, orders = [], {}
    for number, line in lines.items():
        if not line.startswith("#"):
            try:
                count, orders[number] = _parse_order(line, items, order_type, omitted)
            except DataError as error:
                message = t"line {number}, {format_excerpt(line)}, {error.message}"
                raise DataError(message, row=number, value=line) from None
            counts.append(count)
    if not orders:
        raise DataError("the file holds no orders. Each needs a line such as '12: 3,1,2'.")
    _check_total(header, counts)
    rows = pd.Series(list(orders.values()), pd.Index(list(orders), name="line"), object)
    return Rankings.from_orderings(rows, items, omitted, counts)


def _parse_header(lines: dict[int, str]) -> dict[str, str]:
    header: dict[str, str] = {}
    for number, line in lines.items():
        key, _, value = line[1:].partition(":")
        key, value = " ".join(key.upper().split()), value.strip()
        if (key in _HEADER_KEYS or _NAME.fullmatch(key)) and header.setdefault(key, value) != value:
            message = f"line {number} gives {key} a second value. Keep one data set in each file."
            raise DataError(message, row=number, value=value)
    return header


def _parse_header_count(header: dict[str, str], key: str) -> int | None:
    if not header.get(key):
        return None
    if not re.fullmatch("[0-9]{1,30}", header[key]):
        raise DataError(f"{key} is {format_excerpt(header[key])}. It must be an integer.", value=header[key])
    return int(header[key])


def _parse_items(header: dict[str, str]) -> Items:
    names_by_number = {int(match[1]): name for key, name in header.items() if (match := _NAME.fullmatch(key))}
    item_count = _parse_header_count(header, "NUMBER ALTERNATIVES")
    if item_count is None:
        if not names_by_number:
            raise DataError("there is no line such as '# NUMBER ALTERNATIVES: 4'. Add it, if this is a PrefLib file.")
        item_count = len(names_by_number)
    validate_item_count(item_count)
    for number in names_by_number:
        if not 1 <= number <= item_count:
            raise DataError(f"ALTERNATIVE NAME {number} is not among the alternatives 1 to {item_count}. Correct it.")
    if not any(names_by_number.values()):
        return tuple(range(1, item_count + 1))
    names = [names_by_number.get(number) or str(number) for number in range(1, item_count + 1)]
    # Names can repeat: a ballot may have several alternatives called "Write In".
    return tuple(f"{name} ({number})" if names.count(name) > 1 else name for number, name in enumerate(names, 1))


def _parse_order(line: str, items: Items, order_type: str, omitted: str | None) -> tuple[int, list[Hashable]]:
    """The number of voters and their ordering, in which a tuple holds tied items."""
    match = _ORDER.fullmatch(line)
    if not match:
        raise DataError("is not a count and an order. Write it as in '12: 3,1,{2,4}'.")
    groups = [[int(number) for number in group.strip("{}").split(",")] for group in _GROUP.findall(match[2])]
    listed = set()
    for group in groups:
        for number in group:
            if not 1 <= number <= len(items):
                raise DataError(f"lists {number}, but the alternatives are 1 to {len(items)}. Correct the line.")
            if number in listed:
                raise DataError(f"lists {number} more than once. Correct the line.")
            listed.add(number)
    # The first letter of the type is s (strict) or t (ties); the last is c (complete) or i (incomplete).
    if order_type.startswith("s") and len(groups) < len(listed):
        raise DataError(f"has a tie, which the type {order_type} forbids. Correct the line or the DATA TYPE.")
    if order_type.endswith("c") and len(listed) < len(items):
        raise DataError(f"omits an item, which the type {order_type} forbids. Correct the line or the DATA TYPE.")
    if omitted is None and 0 < len(listed) < len(items):
        raise DataError(t"omits an item. {OMITTED_HINT}")
    item_groups = [tuple(items[number - 1] for number in group) for group in groups]
    return int(match[1]), [group[0] if len(group) == 1 else group for group in item_groups]


def _check_total(header: dict[str, str], counts: list[int]) -> None:
    """Compare `counts` with the header's total, the only way to detect truncation at the end of a line."""
    if header.get("NUMBER VOTERS"):
        key, actual = "NUMBER VOTERS", sum(counts)
    else:
        key, actual = "NUMBER UNIQUE ORDERS", len(counts)
    if (expected := _parse_header_count(header, key)) not in (None, actual):
        raise DataError(
            f"{key} is {expected:,}, but the file holds {actual:,}, so it may be truncated or damaged. "
            "If you edited it, correct or delete that header line."
        )
