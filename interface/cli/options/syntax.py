"""The syntax of the lists and ranges in option values."""

import csv
import re

import typer

_RANGE = re.compile(r"([+-]?\d{1,9})\s*:\s*([+-]?\d{1,9})")
_MAX_RANGE_LENGTH = 1000


def split_list(text: str) -> list[str]:
    """The items between commas. Double quotes enclose an item that contains a comma."""
    return [item.strip() for item in next(csv.reader([" ".join(text.splitlines())], skipinitialspace=True))]


def join_list(items: list[str]) -> str:
    """The inverse of `split_list`."""
    return ",".join('"' + item.replace('"', '""') + '"' for item in items)


def expand_ranges(text: str, flag: str) -> list[str]:
    """The items of a list, with each range such as 1:5 expanded, both ends included."""
    items: list[str] = []
    for item in split_list(text):
        if not item:
            raise typer.BadParameter(f"{text!r} has an empty item.", param_hint=flag)
        if match := _RANGE.fullmatch(item):
            first, last = map(int, match.groups())
            if abs(last - first) >= _MAX_RANGE_LENGTH:
                raise typer.BadParameter(f"{item} spans over {_MAX_RANGE_LENGTH} values.", param_hint=flag)
            step = 1 if first <= last else -1
            items += map(str, range(first, last + step, step))
        else:
            items.append(item)
    return items


def parse_cluster_counts(text: str) -> list[int]:
    """The sorted numbers of clusters in 3, 1:6 or 2,4."""
    items = expand_ranges(text, "--clusters")
    if not items or not all(item.isdecimal() and int(item) > 0 for item in items):
        message = f"{text!r} is not a list of positive integers, such as 3, 1:6 or 2,4."
        raise typer.BadParameter(message, param_hint="--clusters")
    return sorted(set(map(int, items)))
