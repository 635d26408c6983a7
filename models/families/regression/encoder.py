"""The conversion between a table and the encoded units of a regression."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mixzoo.core.arrays import Array
from mixzoo.core.errors import DataError
from mixzoo.core.serialization import Saveable
from mixzoo.datasets.tables.frames import as_frame, create_cell_error, require_columns
from mixzoo.datasets.tables.numbers import Support, as_numbers
from mixzoo.datasets.tables.units import expand_units, holds_units
from mixzoo.models.encoders.base import DataKind, Encoder
from mixzoo.models.families.regression.design import Design
from mixzoo.models.families.regression.formula import TRIALS_OPTION, Term, list_columns
from mixzoo.models.families.regression.predictors import Predictors
from mixzoo.models.families.regression.responses.base import Response
from mixzoo.models.families.regression.responses.counts import BinomialResponse

MAX_ENCODED_VALUES = 1_000_000_000


class Fields(NamedTuple):
    """Views of encoded observations (..., field). Every field is NaN in the padding of a unit."""

    responses: Array  # (..., response column)
    trials: Array
    offsets: Array
    design: Array  # (..., term); NaN, like the offset, if a predictor is missing
    random_design: Array  # (..., random term)
    predictors: Array  # (..., predictor column)


@dataclass(frozen=True, eq=False)
class RegressionEncoder(Encoder, Saveable, tag="regression.encoder"):
    """An encoded row is a unit: the `Fields` of each of its observations, padded to the size of the largest unit.

    A unit is one row of a table, or with `group` one row of the unit table that `collect_units` makes.
    """

    response: Response
    response_terms: tuple[Term, ...]
    predictors: Predictors
    design: Design
    offset_design: Design
    random_design: Design
    trials: str | int = 1
    group: Hashable | None = None

    @property
    def data_kind(self) -> DataKind:
        return DataKind.REGRESSION

    @property
    def is_discrete(self) -> bool:
        return self.response.is_discrete

    @property
    def variables(self) -> tuple[Hashable, ...]:
        return tuple(term[0][0] for term in self.response_terms)

    @property
    def inputs(self) -> tuple[Hashable, ...]:
        return (*self.variables, *self.predictors.columns, *[self.group] * (self.group is not None))

    @property
    def unit_column(self) -> Hashable | None:
        return self.group

    def get_sample_space(self) -> set[Hashable]:
        return {key if self.group is None else (key, self.group) for key in super().get_sample_space()}

    def get_levels(self, index: int) -> tuple[Hashable, ...] | None:
        return self.response.levels

    def compute_bounds(self, rows: Array) -> tuple[Array, Array] | None:
        if self.group is not None or self.is_discrete:
            return None
        return np.nanmin(rows[:, :1], axis=0), np.nanmax(rows[:, :1], axis=0)

    @cached_property
    def _field_ends(self) -> list[int]:
        sizes = [len(self.variables), 1, 1, len(self.design.names), len(self.random_design.names)]
        return np.cumsum([*sizes, len(self.predictors.columns)]).tolist()

    def split_units(self, rows: Array) -> Array:
        """A view (unit, observation, field) of encoded `rows`."""
        return rows.reshape(len(rows), rows.shape[1] // self._field_ends[-1], self._field_ends[-1])

    def split_fields(self, observations: Array) -> Fields:
        responses, trials, offsets, *others = np.split(observations, self._field_ends[:-1], axis=-1)
        return Fields(responses, trials[..., 0], offsets[..., 0], *others)

    def encode(self, data: Any) -> Array:
        """Each row of a long table is a unit of its own, also with `group`."""
        frame, sizes = read_observations(data, self.group)
        observations = self.encode_observations(frame)
        return observations if sizes is None else self.pad_units(observations, sizes)

    def pad_units(self, observations: Array, sizes: Array) -> Array:
        """The encoded rows of consecutive `observations` (observation, field), for units of `sizes`."""
        if len(sizes) * sizes.max() * observations.shape[1] > MAX_ENCODED_VALUES:
            raise DataError(
                f"{len(sizes):,} groups of up to {sizes.max():,} rows need over {MAX_ENCODED_VALUES:,} values, which is"
                " the limit. Use a sample of the rows of the largest groups.",
                parameter="group",
            )
        units = np.full((len(sizes), sizes.max(), observations.shape[1]), np.nan)
        units[np.arange(sizes.max()) < sizes[:, np.newaxis]] = observations
        return units.reshape(len(sizes), -1)

    def encode_observations(self, frame: pd.DataFrame) -> Array:
        """The fields (row, field) of a long table."""
        require_columns(frame, self.predictors.columns)
        response_frame = read_responses(frame, self.response_terms)
        observations = self.encode_predictors(self.predictors.encode(frame), frame.index)
        fields = self.split_fields(observations)
        fields.responses[:] = self.response.encode(response_frame)
        is_observed = find_observed(fields)
        for name, codes in zip(self.predictors.columns, fields.predictors.T, strict=True):
            if (is_missing := np.isnan(codes) & is_observed).any():
                problem = "is missing, but its row has a response. Drop such rows, or impute the predictor."
                raise create_cell_error(frame[name], is_missing, problem)
        if isinstance(self.trials, str):
            as_numbers(frame[[self.trials]], Support(0, whole=True), "a number of trials")
        if isinstance(self.response, BinomialResponse) and (is_excess := fields.responses[:, 0] > fields.trials).any():
            advice = (
                t"exceeds the number of trials, {self.trials!r}. Give that number, or its column, with {TRIALS_OPTION}."
            )
            raise create_cell_error(response_frame.iloc[:, 0], is_excess, advice)
        return observations

    def encode_predictors(self, codes: Array, index: pd.Index) -> Array:
        """The fields (row, field) of observations that have the predictors `codes` and no response."""
        observations = np.full((len(codes), self._field_ends[-1]), np.nan)
        fields, is_complete = self.split_fields(observations), ~np.isnan(codes).any(axis=1)
        frame = self.predictors.decode(codes[is_complete], index[is_complete])
        fields.predictors[:], fields.trials[:] = codes, 1 if isinstance(self.trials, str) else self.trials
        if isinstance(self.trials, str):
            fields.trials[is_complete] = frame[self.trials]
        fields.offsets[is_complete] = self.offset_design.evaluate(frame).sum(axis=1)
        fields.design[is_complete] = self.design.evaluate(frame)
        fields.random_design[is_complete] = self.random_design.evaluate(frame)
        return observations

    def decode(self, rows: Array) -> pd.DataFrame:
        """A long table. With `group`, that column numbers the units."""
        units = self.split_units(rows)
        is_present = ~np.isnan(self.split_fields(units).trials)
        fields = self.split_fields(units[is_present])
        columns = dict(zip(self.variables, self.response.decode(fields.responses), strict=True))
        frame = pd.concat([pd.DataFrame(columns), self.predictors.decode(fields.predictors)], axis=1)
        if self.group is not None:
            frame[self.group] = is_present.nonzero()[0]
        return frame

    def to_numeric_columns(self, rows: Array) -> dict[Hashable, Array]:
        """Each unit's mean response. A level counts as its position, from 1."""
        responses = self.split_fields(self.split_units(rows)).responses + (self.response.levels is not None)
        counts = (~np.isnan(responses)).sum(axis=1)
        means = np.nansum(responses, axis=1) / np.where(counts > 0, counts, np.nan)
        return dict(zip(self.variables, means.T, strict=True))


def find_observed(fields: Fields) -> Array:
    return np.asarray(~np.isnan(fields.responses).all(axis=-1))


def read_observations(data: Any, group: Hashable | None) -> tuple[pd.DataFrame, Array | None]:
    """The long table of `data`; and if that is a unit table, the number of rows of each unit."""
    frame = as_frame(data)
    if group is not None and group in frame.columns and holds_units(frame[group]):
        return expand_units(frame[group])
    return frame, None


def read_responses(frame: pd.DataFrame, terms: tuple[Term, ...]) -> pd.DataFrame:
    """The response columns. An expression such as log(y) is evaluated, unless a column has it as its name."""
    names = [term[0][0] for term in terms]
    if not terms[0][0][1] or names[0] in frame.columns:
        require_columns(frame, names)
        return frame[names]
    require_columns(frame, columns := list(list_columns(terms)))
    numbers = pd.DataFrame(as_numbers(frame[columns], Support(), "a transformed response"), frame.index, columns)
    is_complete, values = numbers.notna().all(axis=1).to_numpy(), np.full(len(frame), np.nan)
    if is_complete.any():
        values[is_complete] = Design.from_frame(terms, numbers[is_complete])[1][:, 0]
    return pd.DataFrame({names[0]: values}, frame.index)
