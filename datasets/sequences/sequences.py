"""Sequences of states, in discrete or continuous time."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from mixzoo.core.arrays import Array
from mixzoo.core.errors import DataError, prefix_data_errors
from mixzoo.core.formatting import format_values, to_python_scalar
from mixzoo.core.messages import Argument
from mixzoo.datasets.curves.times import as_times, from_times
from mixzoo.datasets.sequences.points import (
    MISSING,
    Points,
    append_ends,
    encode_states,
    expand_steps,
    require_closed_spells,
    resolve_timing,
)
from mixzoo.datasets.tables.blocks import parse_row_subscript
from mixzoo.datasets.tables.frames import as_frame, create_cell_error, require_columns


@dataclass(frozen=True, eq=False, repr=False)
class StateSequences:
    """A sequence of states for each row. Create it with `from_long` or `from_wide`.

    Attributes
    ----------
    times : float array, shape (sequence, point)
        Increasing, and padded at the end with NaN. Dates are days since 1970-01-01 UTC.
    codes : integer array, shape (sequence, point)
        Indices into `states`; -1 for an unknown state and for the padding.
    timing
        ``"discrete"``, with a point at every `step`; ``"continuous"``; or ``"panel"``.
    """

    times: Array
    codes: Array
    states: tuple[Hashable, ...]
    index: pd.Index
    timing: str
    step: float = 1.0
    dated: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.times, np.ndarray) and self.times.shape == np.shape(self.codes)):
            raise DataError("Create StateSequences with StateSequences.from_long or StateSequences.from_wide.")
        self.times.flags.writeable = self.codes.flags.writeable = False

    @classmethod
    def from_long(
        cls,
        frame: Any,
        *,
        id: Hashable,
        time: Hashable,
        state: Hashable,
        timing: str | None = None,
        step: float | None = None,
        end: Any = None,
        states: Any = None,
    ) -> StateSequences:
        """Sequences, in order of first appearance, from a table with a row per sequence and time.

        A sequence starts at its first row, and is censored at its last.

        Parameters
        ----------
        timing
            Required unless there is a row at every step. In discrete time, a step without a row is unknown
            (``"discrete"``) or has the previous state (``"spells"``). In continuous time, the state between two rows
            is unknown (``"panel"``) or that of the first (``"continuous"``).
        step
            The length of a step of discrete time, in days for dates. By default, 1.
        end
            With spells or continuous timing, when observation stops: a time, or a column of times.
        states
            All the states, in order. By default, the column's categories or its sorted values.
        """
        frame = as_frame(frame)
        if any(name not in frame.columns and name in frame.index.names for name in (id, time)):
            frame = frame.reset_index()
        require_columns(frame, [id, time, state])
        if len({id, time, state}) < 3:
            raise DataError(t"{Argument('id')}, {Argument('time')} and {Argument('state')} need different columns.")
        indices, labels = pd.factorize(frame[id])
        if (indices < 0).any():
            raise create_cell_error(frame[id], indices < 0, "identifies no sequence. Fill it in, or drop the row.")
        labels = pd.Index(np.asarray(labels), name=id)
        with prefix_data_errors(f"Column {to_python_scalar(time)!r}"):
            times, dated = as_times(frame[time])
        if not np.isfinite(times).all():
            raise create_cell_error(frame[time], ~np.isfinite(times), "is not a time. Fill it in, or drop the row.")
        (codes,), states = encode_states([frame[state]], states)
        order = np.lexsort([times, indices])
        points = Points(indices[order], times[order], codes[order])
        if (is_repeated := ~points.is_last[:-1] & (np.diff(points.times) == 0)).any():
            is_invalid = np.isin(np.arange(len(frame)), order[1:][is_repeated])
            raise create_cell_error(frame[time], is_invalid, "occurs twice in its sequence. Keep one row per time.")
        timing = resolve_timing(points, labels, timing, step)
        if timing not in ("spells", "continuous"):
            if end is not None:
                raise DataError(t"{Argument('end')} needs {Argument('timing')} to be 'spells' or 'continuous'.")
        elif end is None:
            require_closed_spells(points, labels)
        else:
            points = append_ends(points, labels, _read_ends(frame, end, indices, dated))
        return cls._from_points(points, states, labels, timing, step, dated)

    @classmethod
    def from_wide(
        cls, frame: Any, *, times: Any = None, timing: str | None = None, step: float | None = None, states: Any = None
    ) -> StateSequences:
        """Sequences from a table with a row per sequence and a column per time. An empty cell is an unknown state.

        Parameters
        ----------
        times
            The time of each column. By default, the column labels, which must then be numbers or dates.
        timing, step, states
            As in `from_long`.
        """
        frame = as_frame(frame)
        try:
            grid, dated = as_times(frame.columns if times is None else times)
        except DataError as error:
            raise DataError(t"{error.message} Give the time of each column with {Argument('times')}.") from None
        if grid.shape != frame.shape[1:] or not np.isfinite(grid).all() or len(np.unique(grid)) < len(grid):
            raise DataError(t"{Argument('times')} needs a different time for each of the {frame.shape[1]} columns.")
        codes, states = encode_states([frame.iloc[:, index] for index in grid.argsort()], states)
        indices = np.arange(len(frame)).repeat(len(grid))
        points = Points(indices, np.tile(np.sort(grid), len(frame)), np.column_stack(codes).ravel())
        timing = resolve_timing(points, frame.index, timing, step)
        return cls._from_points(points, states, frame.index, timing, step, dated)

    @classmethod
    def _from_points(
        cls, points: Points, states: tuple[Hashable, ...], index: pd.Index, timing: str, step: float | None, dated: bool
    ) -> StateSequences:
        step = float(step or 1)
        if timing in ("discrete", "spells"):
            points, timing = expand_steps(points, index, step, timing == "spells"), "discrete"
        return cls(*points.to_padded(len(index)), states, index, timing, step, dated)

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def shape(self) -> tuple[int]:
        """(sequences,): a sequence is one observation."""
        return (len(self),)

    def take(self, positions: Any) -> StateSequences:
        """The sequences at these positions, with their labels."""
        return self[positions]

    def __getitem__(self, rows: Any) -> StateSequences:
        rows = parse_row_subscript(rows, self.index, "StateSequences", "For times or states, use to_long().")
        return replace(self, times=self.times[rows], codes=self.codes[rows], index=self.index[rows])

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        raise DataError("StateSequences are not a table. Use MarkovChain, or the scores from fpca.")

    def __repr__(self) -> str:
        return f"<StateSequences: {len(self):,} of {self.timing} timing, with the states {format_values(self.states)}>"

    def to_long(self) -> pd.DataFrame:
        """A row for each point: the label ("id" if the index has no name), "time" and "state"."""
        rows, columns = np.nonzero(~np.isnan(self.times))
        states = pd.Categorical.from_codes(self.codes[rows, columns], pd.Index(self.states, tupleize_cols=False))
        frame = pd.DataFrame({"time": from_times(self.times[rows, columns], self.dated), "state": states})
        name = "id" if self.index.name is None else self.index.name
        frame.insert(0, name, self.index.to_flat_index()[rows], allow_duplicates=True)
        return frame

    def _compute_spell_ends(self) -> Array:
        """The time (sequence, point) until which each point's state is known to last."""
        if self.timing == "panel":
            return self.times
        next_times = np.column_stack([self.times[:, 1:], np.full(len(self), np.nan)])
        return np.where(np.isnan(next_times), self.times + self.step * (self.timing == "discrete"), next_times)

    def _compute_time_proportions(self) -> Array:
        """The proportion (sequence, state) of the observed time, or of the observed points if they have no duration."""
        is_observed = self.codes != MISSING
        durations = np.where(is_observed, self._compute_spell_ends() - self.times, 0)
        durations += is_observed & ~durations.any(axis=1, keepdims=True)
        totals = np.zeros((len(self), len(self.states)))
        np.add.at(totals, (np.arange(len(self))[:, np.newaxis], np.maximum(self.codes, 0)), durations)
        return totals / np.where(is_observed.any(axis=1), totals.sum(axis=1), np.nan)[:, np.newaxis]

    def _with_states(self, states: tuple[Hashable, ...]) -> StateSequences:
        """The same sequences coded by the `states` of a fit."""
        lookup = {state: code for code, state in enumerate(states)}
        codes = np.array([*(lookup.get(state, MISSING) for state in self.states), MISSING], np.int16)[self.codes]
        if len(unknown_cells := np.argwhere((codes == MISSING) & (self.codes != MISSING))):
            label, state = to_python_scalar(self.index[unknown_cells[0, 0]]), self.states[self.codes[*unknown_cells[0]]]
            raise DataError(
                f"Sequence {label!r} has the state {state!r}, but the fit has only {format_values(states)}."
                " Correct it, or make it missing.",
                row=label,
                value=state,
            )
        return replace(self, codes=codes, states=states)


def _read_ends(frame: pd.DataFrame, end: Any, sequence_indices: Array, dated: bool) -> Array:
    """For each sequence, the latest time in the column `end`, or `end` itself if it names no column."""
    if not pd.api.types.is_scalar(end):
        raise DataError(t"{Argument('end')} must be one time or a column name, not {type(end).__name__}.")
    with prefix_data_errors(Argument("end")):
        ends, are_dates = as_times(frame[end] if end in frame.columns else [end])
    if are_dates != dated or np.isinf(ends).any():
        raise DataError(t"{Argument('end')} must hold {'dates' if dated else 'finite numbers'}, like the times.")
    return np.asarray(pd.Series(np.broadcast_to(ends, len(frame))).groupby(sequence_indices).max())


def require_sequences(data: Any) -> StateSequences:
    if not isinstance(data, StateSequences):
        raise DataError(
            f"This model takes StateSequences, not {type(data).__name__}. Convert a table with"
            " StateSequences.from_long or StateSequences.from_wide."
        )
    return data
