"""Detects a first row of units and a last row of totals, which would otherwise be clustered as observations."""

import math
import re
import warnings
from collections.abc import Collection

import numpy as np

from mixzoo.core.errors import DataError, DataWarning
from mixzoo.core.formatting import format_values
from mixzoo.datasets import Table
from mixzoo.datasets.readers.column import Column
from mixzoo.datasets.tables.spelling import DASHES, find_missing, is_number

_SUMMARY_LABELS = {"total", "totals", "grand total", "sum", "mean", "average"}
_MIN_TERM_COUNT = 10  # over all the sums of an unlabelled row: fewer terms could add up by coincidence
_UNIT_PATTERN = re.compile(r"(?i)units?:?|\(.*\)|\[.*\]")
_SAMPLE_ROW_COUNT = 50


def check_first_row(table: Table, missing: Collection[str]) -> None:
    """Reject a first row without numbers whose cells are all units, or dashes that mean no unit."""
    cells = {name: text for name in table.columns if (text := table.data[name].get_text(0))}
    if len(table.lines) < 3 or any(map(is_number, cells.values())):
        return
    units = []
    for (name, text), is_missing in zip(cells.items(), find_missing(cells.values(), missing, ()), strict=True):
        if is_missing and (text not in DASHES or text in missing):
            continue
        column = table.data[name]
        if not (is_missing or _UNIT_PATTERN.fullmatch(text) or _is_numeric_below_first_row(column, missing)):
            return
        if column.count_text(text) == 1:
            units.append(text)
    if units:
        line = int(table.lines[0])
        raise DataError(
            f"{table.path}: line {line} looks like a row of units ({format_values(units)}). Read it as part of the "
            "header with --header-rows 2; if it is data, use --header-rows 1, or declare its codes with --missing.",
            row=line,
        )


def _is_numeric_below_first_row(column: Column, missing: Collection[str]) -> bool:
    cells = column.get_texts(slice(1, 1 + _SAMPLE_ROW_COUNT))
    observed = [
        text for text, is_missing in zip(cells, find_missing(cells, missing, ()), strict=True) if not is_missing
    ]
    return 2 * sum(map(is_number, observed)) > len(observed)


def check_last_row(table: Table) -> None:
    """Reject a last row of column sums, and warn of any other that is labelled as a summary."""
    line = int(table.lines[-1])
    cells = {name: table.data[name].get_text(-1) for name in table.columns}
    labels = [
        text
        for name, text in cells.items()
        if text.casefold().rstrip(": ") in _SUMMARY_LABELS and table.data[name].count_text(text) == 1
    ]
    is_labelled = bool(labels)
    term_counts = {
        name: max(_count_terms(table.data[name], decimal, is_labelled) for decimal in ".,")
        for name, text in cells.items()
        if is_number(text)
    }
    sums = {name: count for name, count in term_counts.items() if count >= (2 if is_labelled else 3)}
    has_enough_sums = 2 * len(sums) >= len(term_counts) and sum(sums.values()) >= _MIN_TERM_COUNT
    if sums and (is_labelled or has_enough_sums):
        name = next(iter(sums))
        raise DataError(
            f"{table.path}: line {line} is a total: its {name!r}, {cells[name]}, is the sum of the rows above. "
            "Delete the line; if it is data, move it higher up.",
            column=name,
            row=line,
            value=cells[name],
        )
    if is_labelled:
        message = (
            f"{table.path}: line {line} says {labels[0]!r}, but counts as a row of data. "
            "Delete it if it summarizes the others."
        )
        warnings.warn(DataWarning(message, row=line, value=labels[0]), stacklevel=2)


def _count_terms(column: Column, decimal: str, is_labelled: bool) -> int:
    """The number of nonzero cells above the last one if they sum to it, and otherwise 0."""
    sample_rows = range(min(_SAMPLE_ROW_COUNT, len(column.codes) - 1))
    *sample, total = column.select_rows([*sample_rows, -1]).to_numbers(decimal)
    # An unlabelled total must exceed every sampled value, which avoids parsing most columns in full.
    if not math.isfinite(total) or (not is_labelled and (total == 0 or (np.abs(sample) >= abs(total)).any())):
        return 0
    values = column.to_numbers(decimal)[:-1]
    values = values[np.isfinite(values) & (values != 0)]
    # The tolerance allows for rounding of the total or of its terms.
    return len(values) if math.isclose(values.sum(), total, rel_tol=5e-3 if is_labelled else 1e-4) else 0
