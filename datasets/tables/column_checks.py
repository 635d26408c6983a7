"""Rejects columns that must not be clustered on by default: dates, identifiers and undeclared missing codes."""

import re
import warnings

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import pdtr

from mixzoo.core.errors import DataError, DataWarning
from mixzoo.core.formatting import to_python_scalar
from mixzoo.core.messages import Advice, Message
from mixzoo.datasets.tables.frames import create_cell_error, format_missing_code_advice

MIN_IDENTIFIER_COUNT = 21  # fewer distinct values are no evidence of an identifier
MAX_INSPECTED_VALUES = 1000

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"""((19|20)\d\d[-/.]\d\d?[-/.]\d\d? | (19|20)\d\d[-/](0[1-9]|1[0-2]) | \d\d?[-/.]\d\d?[-/.](19|20)?\d\d
        | \d\d?[-/.\ ]*{_MONTH}[-/,\ ]*(19|20)?\d\d | {_MONTH}[-\ ]+(\d\d?(st|nd|rd|th)?,?\ +)?(19|20)\d\d)
        ([T,\ ]+\d\d?:\d\d.*)?""",
    re.IGNORECASE | re.VERBOSE,
)
_COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])")
_ZERO_PADDED_CODE = re.compile(r"0\d{2,}")
_MISSING_CODE = re.compile(r"-\d|-?9+[6-9]|-?77+|-?88+|[89]")
_NAME_TOKEN = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_IDENTIFIER_TOKENS = {"id", "uid", "identifier", "caseid", "serial", "seqn", "mrn", "ssn", "phone"}
_GENERIC_TOKENS = {"code", "no", "nr", "num", "number"}
_POSTAL_TOKENS = {"zip", "zipcode", "postcode", "postal", "postalcode", "plz", "fips"}
FAMILY_ADVICE = Advice("name its family", "name its family with --family")
_OVERRIDE = Message(t"To cluster on it all the same, {FAMILY_ADVICE}.")


def check_text_column(column: pd.Series) -> None:
    """Raise `DataError` if a non-numeric column holds dates or zero-padded codes."""
    texts = [str(value).strip() for value in column.dropna().unique()[:MAX_INSPECTED_VALUES]]
    dates = [text for text in texts if _DATE.fullmatch(text)]
    if 2 * len(dates) > len(texts):
        raise _create_date_error(column, dates[0])
    padded = [text for text in texts if _ZERO_PADDED_CODE.fullmatch(text)]
    if padded and 2 * sum(map(str.isdecimal, texts)) > len(texts):
        raise _create_identifier_error(column, f"holds zero-padded codes such as {padded[0]!r}")


def check_integer_column(column: pd.Series, values: NDArray[np.float64], is_only_column: bool) -> None:
    """Raise `DataError` if an integer column with the sorted distinct `values` holds dates or identifiers.

    The only column of a table may list each value once, as a frequency table does.
    """
    if len(values) > 2 and all(_COMPACT_DATE.fullmatch(f"{value:.0f}") for value in values[[0, len(values) // 2, -1]]):
        raise _create_date_error(column, f"{values[0]:.0f}")
    # The last word says what a column holds: patient_id and zip_code are codes, phone_calls and zip_income are not.
    tokens = [token.lower() for token in _NAME_TOKEN.findall(str(column.name))]
    head = next((token for token in reversed(tokens) if token not in _GENERIC_TOKENS), None)
    if head in _POSTAL_TOKENS and values[-1] >= 1000:
        raise _create_identifier_error(column, "is named like a postal code")
    if len(values) < MIN_IDENTIFIER_COUNT or is_only_column:
        return
    row_count = column.count()
    if head in _IDENTIFIER_TOKENS or "id" in tokens[:1]:
        raise _create_identifier_error(column, f"is named like an identifier and has {len(values):,} distinct values")
    if _has_too_few_repeats(values, row_count):
        raise _create_identifier_error(column, f"has {len(values):,} distinct integers in {row_count:,} rows")
    if len(values) == len(column) and column.is_monotonic_increasing:
        message = (
            f"Column {to_python_scalar(column.name)!r} increases from row to row. If it is an identifier, leave it out."
        )
        warnings.warn(message, DataWarning, skip_file_prefixes=(__file__,))


def check_missing_codes(column: pd.Series, values: NDArray[np.float64], counts: NDArray[np.float64]) -> None:
    """Raise `DataError` if an extreme value such as 99 or -9 is isolated from the other sorted distinct `values`."""
    for code_count in range(1, min(3, len(values) - 2) + 1):
        for codes, others in (
            (slice(-code_count, None), values[:-code_count]),
            (slice(code_count), values[code_count:]),
        ):
            if _are_missing_codes(values[codes], counts[codes].sum(), others):
                advice = format_missing_code_advice(*values[codes].astype(int))
                raise create_cell_error(
                    column,
                    column.isin(values[codes]),
                    t"is far from the other values ({others[0]:g} to {others[-1]:g}), like a code for a missing value."
                    t" {advice} If it is a real value, {FAMILY_ADVICE}.",
                )


def _are_missing_codes(codes: NDArray[np.float64], cell_count: float, others: NDArray[np.float64]) -> bool:
    if not all(code.is_integer() and _MISSING_CODE.fullmatch(f"{code:.0f}") for code in codes):
        return False
    is_below = codes[-1] < others[0]
    distance = others[0] - codes[-1] if is_below else codes[0] - others[-1]
    has_one_digit = abs(codes).min() < 10
    if is_below and (codes[-1] > 0 or (has_one_digit and others[0] < 0)):
        return False
    if distance > others[-1] - others[0] and (is_below or not has_one_digit):
        return True
    # A real extreme value seldom repeats when several values next to it never occur.
    spacing = max(1.0, np.diff(others[:6] if is_below else others[-6:]).mean())
    min_steps = 2 if is_below else 3 if has_one_digit else 4
    return bool(cell_count >= 3 and distance >= min_steps * spacing)


def _has_too_few_repeats(values: NDArray[np.float64], row_count: int) -> bool:
    """Whether independent draws would repeat more, even from the uniform distribution, which repeats least."""
    grid_size = values[-1] - values[0] + 1
    expected_repeats = row_count + grid_size * np.expm1(row_count * np.log1p(-1 / grid_size))
    return bool(len(values) > 0.9 * row_count and pdtr(row_count - len(values), max(expected_repeats, 0)) < 1e-3)


def _create_date_error(column: pd.Series, example: str) -> DataError:
    name = to_python_scalar(column.name)
    return DataError(
        t"Column {name!r} holds dates such as {example!r}. Convert them to numbers, such as days since a start date,"
        t" or leave the column out. {_OVERRIDE}",
        column=name,
        value=example,
    )


def _create_identifier_error(column: pd.Series, evidence: str) -> DataError:
    name, advice = to_python_scalar(column.name), Advice("make it the index", "name it with --id")
    return DataError(
        t"Column {name!r} {evidence}, so it is taken for an identifier. Leave it out, or {advice}. {_OVERRIDE}",
        column=name,
    )
