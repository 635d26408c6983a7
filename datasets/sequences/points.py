"""Observations of sequences as flat arrays: validation, and conversion to padded arrays."""

from collections.abc import Hashable
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mixzoo.core.arrays import Array
from mixzoo.core.errors import DataError
from mixzoo.core.formatting import format_values, to_python_scalar
from mixzoo.core.messages import Argument
from mixzoo.core.validation import validate_choice
from mixzoo.datasets.tables.frames import create_cell_error

MISSING = -1  # the code of an unknown state, and of the padding
TIMINGS = ("discrete", "spells", "continuous", "panel")
MAX_STATES = 200
MAX_CELLS = 50_000_000  # sequences times the points of the longest


class Points(NamedTuple):
    """A sequence index, a time and a state code for each point, sorted by sequence and then by time."""

    sequence_indices: Array
    times: Array
    codes: Array

    @property
    def is_last(self) -> Array:
        return np.diff(self.sequence_indices, append=-1) != 0

    @classmethod
    def concatenate(cls, parts: list[Points]) -> Points:
        """The points of all `parts`, sorted."""
        indices, times, codes = map(np.concatenate, zip(*parts, strict=True))
        order = np.lexsort([times, indices])
        return cls(indices[order], times[order], codes[order])

    def to_padded(self, sequence_count: int) -> tuple[Array, Array]:
        """The times and the codes (sequence, point), padded with NaN and `MISSING`."""
        lengths = np.bincount(self.sequence_indices, minlength=sequence_count)
        _check_size(sequence_count, int(lengths.max(initial=1)))
        is_used = np.arange(lengths.max(initial=1)) < lengths[:, np.newaxis]
        times, codes = np.full(is_used.shape, np.nan), np.full(is_used.shape, MISSING, np.int16)
        times[is_used], codes[is_used] = self.times, self.codes
        return times, codes


def _check_size(sequence_count: int, length: float) -> None:
    if sequence_count * length > MAX_CELLS:
        raise DataError(
            t"{sequence_count:,} sequences of up to {length:,.0f} points exceed the limit of {MAX_CELLS:,} cells. Use a"
            t" longer {Argument('step')}, {Argument('timing', 'continuous')}, or shorter sequences."
        )


def encode_states(columns: list[pd.Series], states: Any) -> tuple[list[Array], tuple[Hashable, ...]]:
    """The codes of each column, and the states: those given, else the categories, else the sorted values."""
    if states is None:
        values: dict[Hashable, None] = {}
        for column in columns:
            is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
            values |= dict.fromkeys(column.cat.categories if is_categorical else column.dropna().unique())
        states = [to_python_scalar(value) for value in values]
        states = [int(state) if isinstance(state, float) and state.is_integer() else state for state in states]
        if not all(isinstance(column.dtype, pd.CategoricalDtype) for column in columns):
            states.sort(key=lambda state: (0, state) if isinstance(state, Real) else (1, str(state)))
    if not pd.api.types.is_list_like(states) or len(set(states := list(states))) < len(states):
        raise DataError(t"{Argument('states')} must list each state once, not {states!r}.")
    if len(states) > MAX_STATES:
        raise DataError(f"There are {len(states):,} states; the limit is {MAX_STATES}. Merge rare states.")
    lookup, codes = {state: code for code, state in enumerate(states)}, []
    for column in columns:
        inverse_indices, unique_values = pd.factorize(column)
        column_codes = np.array([*(lookup.get(v, MISSING) for v in unique_values), MISSING], np.int16)[inverse_indices]
        if (is_unknown := (column_codes == MISSING) & (inverse_indices >= 0)).any():
            problem = f"is none of the states {format_values(states)}. Correct it, or make it missing."
            raise create_cell_error(column, is_unknown, problem)
        codes.append(column_codes)
    return codes, tuple(map(to_python_scalar, states))


def resolve_timing(points: Points, labels: pd.Index, timing: str | None, step: float | None) -> str:
    """The validated `timing`. It may be None only if every sequence has a point at each step."""
    if step is not None and not (isinstance(step, Real) and 0 < float(step) < np.inf):
        raise DataError(t"{Argument('step')} must be a positive number, not {step!r}.", value=step)
    if timing is not None:
        if validate_choice("timing", timing, TIMINGS) in ("continuous", "panel") and step is not None:
            raise DataError(t"{Argument('step')} does not apply to {Argument('timing', timing)}; leave it out.")
        return timing
    intervals = np.diff(points.times)
    is_irregular = ~points.is_last[:-1] & ~np.isclose(intervals, step or 1, rtol=1e-6, atol=0)
    if is_irregular.any():
        index = is_irregular.argmax()
        label = to_python_scalar(labels[points.sequence_indices[index]])
        raise DataError(
            t"Sequence {label!r} has consecutive times that are {intervals[index]:g} apart, not one step of"
            t" {step or 1:g}. Give {Argument('timing')}: 'spells' (discrete time) or 'continuous' if a state lasts"
            t" until the next time; 'discrete' or 'panel' (continuous time) if the states in between are unknown."
            t" For steps of another length, give {Argument('step')}.",
            row=label,
        )
    return "discrete"


def require_closed_spells(points: Points, labels: pd.Index) -> None:
    """Raise `DataError` if the points list only changes of state, so that the ends of observation are unknown."""
    is_last, codes = points.is_last, points.codes
    is_repeat = np.r_[False, ~is_last[:-1] & (codes[1:] == codes[:-1])]
    if is_repeat.any() or (codes[is_last] == MISSING).any():
        return
    is_open = is_last & np.isin(codes, codes[~is_last]) & (points.times < points.times.max(initial=-np.inf))
    if is_open.any():
        label = to_python_scalar(labels[points.sequence_indices[is_open.argmax()]])
        raise DataError(
            t"The rows list only changes of state, so the last spell of sequence {label!r} has no end. Give"
            t" {Argument('end')}: the time at which observation stops, or a column of such times. If it stops at each"
            t" sequence's last row, name the time column.",
            row=label,
        )


def append_ends(points: Points, labels: pd.Index, ends: Array) -> Points:
    """`points` with each sequence's last state repeated at its time in `ends`."""
    indices, times, codes = (values[points.is_last] for values in points)
    if (is_early := ~(ends >= times)).any():
        label = to_python_scalar(labels[is_early.argmax()])
        raise DataError(t"{Argument('end')} is missing or before the last time of sequence {label!r}.", row=label)
    is_later = ends > times
    return Points.concatenate([points, Points(indices[is_later], ends[is_later], codes[is_later])])


def expand_steps(points: Points, labels: pd.Index, step: float, carries_forward: bool) -> Points:
    """A point at every step. An added one has the previous state if `carries_forward`, and otherwise none."""
    step_counts = np.where(points.is_last, 1, np.diff(points.times, append=0) / step)
    repeat_counts = np.rint(step_counts)
    if (is_fractional := (abs(step_counts - repeat_counts) > 1e-6) | (repeat_counts < 1)).any():
        index = is_fractional.argmax()
        label = to_python_scalar(labels[points.sequence_indices[index]])
        raise DataError(
            t"Sequence {label!r} has times that are {step_counts[index] * step:g} apart, which is not a multiple of"
            t" {step:g}. Give {Argument('step')}, number the periods, or use a continuous {Argument('timing')}.",
            row=label,
        )
    if (repeat_counts == 1).all():
        return points
    _check_size(len(labels), np.bincount(points.sequence_indices, repeat_counts).max())
    repeat_counts = repeat_counts.astype(np.int64)
    indices, times, codes = (values.repeat(repeat_counts) for values in points)
    offsets = np.arange(len(times)) - (repeat_counts.cumsum() - repeat_counts).repeat(repeat_counts)
    return Points(indices, times + offsets * step, codes if carries_forward else np.where(offsets, MISSING, codes))
