"""The encoder of state sequences."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mixzoo.core.arrays import Array
from mixzoo.core.errors import DataError
from mixzoo.core.messages import Argument
from mixzoo.datasets.sequences.points import MISSING
from mixzoo.datasets.sequences.sequences import StateSequences, require_sequences
from mixzoo.models.encoders.base import DataKind, Encoder


def join_rows(times: Array, codes: Array) -> Array:
    """Encoded rows from padded `times` and `codes` (sequence, point)."""
    rows = np.empty((len(times), 2 * times.shape[1]))
    rows[:, ::2], rows[:, 1::2] = times, codes
    rows[:, 1::2][codes == MISSING] = np.nan
    return rows


@dataclass(frozen=True)
class SequenceEncoder(Encoder):
    """An encoded row alternates the time and the state code of each point. Padding and unknown states are NaN."""

    states: tuple[Hashable, ...]
    timing: str
    step: float
    has_dates: bool

    @property
    def data_kind(self) -> DataKind:
        return DataKind.SEQUENCES

    @property
    def is_discrete(self) -> bool:
        return self.timing != "continuous"

    @property
    def has_masses(self) -> bool:
        return True

    @property
    def variables(self) -> tuple[Hashable, ...]:
        return ("state",)

    def get_sample_space(self) -> set[Hashable]:
        return {("sequences", self.is_discrete)}

    def align_sequences(self, data: Any) -> StateSequences:
        """`data` validated against the timing of the fit, and coded by its states."""
        sequences = require_sequences(data)
        if (sequences.timing, sequences.step) != (self.timing, self.step):
            raise DataError(
                t"The fit has {Argument('timing', self.timing)} and {Argument('step', self.step)}, but these sequences"
                t" have {sequences.timing!r} and {sequences.step}. Read them as the training data were read."
            )
        if sequences.dated != self.has_dates:
            raise DataError(f"The times must be {'dates' if self.has_dates else 'numbers'}, as in the training data.")
        return sequences._with_states(self.states)

    def encode(self, data: Any) -> Array:
        sequences = self.align_sequences(data)
        return join_rows(sequences.times, sequences.codes)

    def decode(self, rows: Array) -> StateSequences:
        codes, index = np.nan_to_num(rows[:, 1::2], nan=MISSING).astype(np.int16), pd.RangeIndex(len(rows))
        return StateSequences(rows[:, ::2].copy(), codes, self.states, index, self.timing, self.step, self.has_dates)

    def to_numeric_columns(self, rows: Array) -> dict[Hashable, Array]:
        """The proportion of the observed time in each state, and the number of changes between consecutive points."""
        proportions = self.decode(rows)._compute_time_proportions()
        change_counts = (abs(np.diff(rows[:, 1::2])) > 0).sum(axis=1)
        columns: dict[Hashable, Array] = {
            f"share of time in {state}": values for state, values in zip(self.states, proportions.T, strict=True)
        }
        return columns | {"number of changes": np.where(np.isnan(proportions[:, 0]), np.nan, change_counts)}
