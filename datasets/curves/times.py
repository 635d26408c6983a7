"""Times as floats: numbers as they are, dates as days since 1970-01-01 UTC, durations as days."""

import datetime
import re
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mixzoo.core.errors import DataError
from mixzoo.core.formatting import format_values

Floats = NDArray[np.float64]

_EPOCH, _DAY = np.datetime64("1970-01-01"), np.timedelta64(1, "D")
_CLOCK_TIME = r"\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?"
_YEAR_FIRST = r"\d{4}-\d\d|\d{4}[-/.]\d\d?[-/.]\d\d?(?:[T ].+)?"
_YEAR_LAST = re.compile(r"(\d\d?)[-/.](\d\d?)[-/.](\d{4})((?:[T ].+)?)")
_MONTH_NAME = r"(?i)(?=.*(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec))(?=.*\d{4}).+"
_ISO_HINT = "Write dates as year-month-day, such as 2024-03-31."


def as_times(times: Any) -> tuple[Floats, bool]:
    """Numbers, dates, durations or their text as floats of the same shape, and whether they were dates.

    A missing time is NaN. A date without a time zone is taken as UTC.
    """
    if isinstance(getattr(times, "dtype", None), pd.DatetimeTZDtype):
        times = pd.DatetimeIndex(times).tz_convert(None)
    array = np.asarray(times)
    if array.dtype.kind in "iuf":
        return array.astype(float), False
    if array.dtype.kind in "mM":
        dated = array.dtype.kind == "M"
        return np.asarray((array - _EPOCH if dated else array) / _DAY), dated
    codes, unique_values = pd.factorize(array.astype(object).ravel())
    values, dated = _parse_objects(unique_values)
    return np.asarray(np.append(values, np.nan)[codes]).reshape(array.shape), dated


def from_times(times: Any, dated: bool) -> NDArray[Any]:
    """The inverse of `as_times`: floats, or dates in UTC with NaT for NaN."""
    array = np.asarray(times, float)
    if not dated:
        return array
    # A float of days resolves a few microseconds, so finer digits are rounding error.
    return np.asarray(np.rint(array * 8.64e9) * 10).astype("datetime64[us]")


def format_duration(duration: datetime.timedelta) -> str:
    """Hours, minutes and seconds, such as 26:05:00."""
    minutes, seconds = divmod(abs(duration.total_seconds()), 60)
    clock = f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:06.3f}".removesuffix(".000")
    return "-" * (duration.days < 0) + clock


def _parse_objects(unique_values: NDArray[Any]) -> tuple[Floats, bool]:
    kind = pd.api.types.infer_dtype(unique_values)
    if kind in ("empty", "integer", "floating", "mixed-integer-float", "decimal"):
        return unique_values.astype(float), False
    if kind == "period":
        return as_times(pd.PeriodIndex(unique_values).to_timestamp())
    if kind in ("timedelta", "timedelta64"):
        return as_times(pd.to_timedelta(unique_values))
    if kind in ("date", "datetime", "datetime64"):
        return as_times(pd.to_datetime(unique_values, utc=True))
    texts = pd.Series([str(value).strip() for value in unique_values], dtype=object)
    numbers = pd.to_numeric(texts, errors="coerce")
    if numbers.notna().all():
        return numbers.to_numpy(float), False
    if (is_clock_time := texts.str.fullmatch(_CLOCK_TIME)).all():
        return as_times(pd.to_timedelta([text + ":00" * (text.count(":") == 1) for text in texts]))
    dates = _parse_dates(texts)
    if dates.notna().all():
        return as_times(dates)
    has_majority_type = max(dates.notna(), numbers.notna(), is_clock_time, key=sum)
    invalid = texts[~has_majority_type]
    raise DataError(
        f"{format_values(invalid, 3)} is not a time. Times are all numbers or all dates. {_ISO_HINT}",
        value=invalid.iloc[0],
    )


def _parse_dates(texts: pd.Series) -> pd.Series:
    """NaT for a text that is not a date. The order of day and month is the one that fits every text."""

    def parse_texts(candidates: pd.Series, date_format: str = "ISO8601") -> pd.Series:
        return pd.to_datetime(candidates, format=date_format, utc=True, errors="coerce")

    if texts.str.fullmatch(_MONTH_NAME).any():
        return parse_texts(texts.where(texts.str.fullmatch(f"{_MONTH_NAME}|{_YEAR_FIRST}")), "mixed")
    reorderings = (
        texts.str.replace(f"^{_YEAR_LAST.pattern}$", order, regex=True) for order in (r"\3-\2-\1\4", r"\3-\1-\2\4")
    )
    day_first, month_first = (
        parse_texts(reordered.where(reordered.str.fullmatch(_YEAR_FIRST))) for reordered in reorderings
    )
    if day_first.notna().all() and month_first.notna().all() and (is_ambiguous := day_first != month_first).any():
        text = texts[is_ambiguous].iloc[0]
        raise DataError(f"{text!r} could have the day or the month first. {_ISO_HINT}", value=text)
    return max(day_first, month_first, key=pd.Series.count)
