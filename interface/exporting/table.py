"""A titled table, and the formats of its numbers."""

import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

import pandas as pd

MIN_P_VALUE = 0.001  # that text shows as a number
MAX_FIXED_POINT = 1e9


class NumberFormat(Enum):
    """How a column's numbers are displayed. The stored values are never rounded."""

    GENERAL = "general"  # three decimals, or scientific notation where those would show under two digits
    COUNT = "count"  # an integer, or one decimal for a weighted count
    STATISTIC = "statistic"  # two decimals
    PROBABILITY = "probability"  # three decimals
    P_VALUE = "p-value"
    LABEL = "label"  # a level or a name, as it is

    def get_specification(self, value: float) -> str:
        """The Python format specification for a finite `value`."""
        if self is NumberFormat.LABEL:
            return ""
        if abs(value) >= MAX_FIXED_POINT or (self is NumberFormat.GENERAL and 0 < abs(value) < 0.001):
            return ".2e"
        if self is NumberFormat.COUNT:
            return ".0f" if math.isclose(value, round(value), abs_tol=1e-6) else ".1f"
        if self is NumberFormat.GENERAL and 0 < abs(value) < 0.01:
            return ".4f"
        return ".2f" if self is NumberFormat.STATISTIC else ".3f"

    def format_value(self, value: Any) -> str:
        """The text of a cell; empty for a missing value."""
        if is_missing(value):
            return ""
        if not is_number(value):
            return str(value)
        if math.isinf(value):
            return "-∞" if value < 0 else "∞"
        if self is NumberFormat.P_VALUE and value < MIN_P_VALUE:
            return f"<{MIN_P_VALUE}"
        return format(value, self.get_specification(value))


def is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def is_missing(value: Any) -> bool:
    return bool(pd.api.types.is_scalar(value) and pd.isna(value))


@dataclass(frozen=True, eq=False)
class Table:
    """One table of a paper.

    Attributes
    ----------
    name
        A short identifier of the kind of table, such as ``"Item probabilities"``. It holds no text of the user's.
    frame
        The values, unrounded. The named levels of its index label the rows, and its columns are text headings.
    formats
        By heading, for the columns that are not `NumberFormat.GENERAL`.
    split_heading
        The column before which to split the table, if it is too wide for a page.
    """

    name: str
    title: str
    frame: pd.DataFrame
    notes: tuple[str, ...] = ()
    formats: Mapping[str, NumberFormat] = field(default_factory=dict)
    split_heading: str | None = None

    @property
    def label_count(self) -> int:
        """How many leading entries of `headings`, and of each row, come from the index."""
        return int(self.frame.index.nlevels)

    @property
    def headings(self) -> list[str]:
        return ["" if name is None else str(name) for name in (*self.frame.index.names, *self.frame.columns)]

    @property
    def column_formats(self) -> list[NumberFormat]:
        """The format of the column under each of `headings`."""
        formats = [self.formats.get(heading, NumberFormat.GENERAL) for heading in self.frame.columns]
        return [NumberFormat.LABEL] * self.label_count + formats

    def list_columns(self) -> list[list[Any]]:
        """The values under each of `headings`."""
        labels = [self.frame.index.get_level_values(level).tolist() for level in range(self.label_count)]
        return labels + [column.tolist() for _, column in self.frame.items()]

    def format_columns(self) -> list[list[str]]:
        """`list_columns` as text."""
        pairs = zip(self.column_formats, self.list_columns(), strict=True)
        return [[number_format.format_value(value) for value in column] for number_format, column in pairs]

    def to_text_frame(self) -> pd.DataFrame:
        """`frame` with its values as text."""
        columns = self.format_columns()[self.label_count :]
        return pd.DataFrame(dict(enumerate(columns)), self.frame.index).set_axis(self.frame.columns, axis=1)
