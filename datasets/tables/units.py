"""Long tables in which several rows, such as one person's visits, form one unit that has a single cluster.

The unit table has a row for each unit. A column that is constant within every unit keeps its values there. The
others, and the column that identifies the units, hold a `UnitRows` for each unit.
"""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mixzoo.core.arrays import Array
from mixzoo.core.errors import DataError
from mixzoo.datasets.tables.frames import as_frame, create_cell_error, require_columns
from mixzoo.datasets.tables.interchange import to_pandas


class UnitRows:
    """The rows at `positions` of the long table `source`."""

    __slots__ = ("positions", "source")

    def __init__(self, source: pd.DataFrame, positions: Array) -> None:
        self.source, self.positions = source, positions

    def __repr__(self) -> str:
        return f"<{len(self.positions)} rows>"


def holds_units(column: pd.Series) -> bool:
    return len(column) > 0 and isinstance(column.iloc[0], UnitRows)


class Units:
    """The units of the long table `data` that its column `unit_column` identifies, in order of appearance."""

    def __init__(self, data: Any, unit_column: Hashable) -> None:
        self.frame = as_frame(data)
        require_columns(self.frame, [unit_column])
        self.identifiers = self.frame[unit_column]
        if self.identifiers.isna().any():
            raise create_cell_error(self.identifiers, self.identifiers.isna(), "is missing. Every row needs its group.")
        self.codes, labels = pd.factorize(self.identifiers)
        self.index = pd.Index(np.asarray(labels), name=unit_column)
        self.first_positions = np.unique(self.codes, return_index=True)[1]

    def _find_changes(self, column: pd.Series) -> Array:
        codes = pd.factorize(column)[0]
        return np.asarray(codes != codes[self.first_positions][self.codes])

    def to_table(self) -> pd.DataFrame:
        order, ends = np.argsort(self.codes, kind="stable"), np.bincount(self.codes).cumsum().tolist()
        cells = np.empty(len(self.index), object)
        cells[:] = [UnitRows(self.frame, order[start:end]) for start, end in zip([0, *ends], ends, strict=False)]
        table = self.frame.take(self.first_positions).set_axis(self.index)
        for name, column in self.frame.items():
            if name == self.index.name or self._find_changes(column).any():
                table[name] = cells
        return table

    def convert_argument(self, name: str, values: Any) -> Any:
        """An argument that describes units. It may name columns, or have a value for each unit or for each row."""
        names = list(values) if isinstance(values, list | tuple) and len(values) != len(self.frame) else [values]
        if all(isinstance(column, str) and column in self.frame.columns for column in names):
            for column in names:
                self._check_constant(name, self.frame[column])
            return self.index.to_series() if values == self.index.name else values
        values = to_pandas(values)
        is_labelled = isinstance(values, pd.Series | pd.DataFrame)
        if np.ndim(values) == 0 or len(values) != len(self.frame) or (is_labelled and values.index.equals(self.index)):
            return values
        table = as_frame(values)
        if is_labelled and table.index.is_unique and self.frame.index.isin(table.index).all():
            table = table.loc[self.frame.index]
        for _, column in table.set_axis(self.frame.index).items():
            self._check_constant(name, column)
        table = table.take(self.first_positions).set_axis(self.index)
        return table if np.ndim(values) == 2 else table.iloc[:, 0].rename(getattr(values, "name", None))

    def _check_constant(self, name: str, column: pd.Series) -> None:
        if (is_changed := self._find_changes(column)).any():
            problem = f"differs from an earlier row of the same {self.index.name!r}; {name} needs one value for each."
            raise create_cell_error(column, is_changed, problem)


def collect_units(data: Any, unit_column: Hashable | None, **arguments: Any) -> tuple[Any, dict[str, Any]]:
    """The unit table of `data`, and the `arguments` with a value for each unit. Without `unit_column`, no change."""
    if unit_column is None:
        return data, arguments
    if isinstance(data, dict):
        raise DataError(f"A model with group={unit_column!r} takes one long table, not a mapping.")
    if unit_column in (frame := as_frame(data)).columns and holds_units(frame[unit_column]):
        return frame, arguments
    units = Units(frame, unit_column)
    return units.to_table(), {name: units.convert_argument(name, values) for name, values in arguments.items()}


def expand_units(cells: pd.Series) -> tuple[pd.DataFrame, Array]:
    """The long table of the units `cells`, unit after unit, and the number of rows of each."""
    units: list[UnitRows] = cells.tolist()
    sizes = np.array([len(unit.positions) for unit in units])
    if all(unit.source is units[0].source for unit in units):
        return units[0].source.take(np.concatenate([unit.positions for unit in units])), sizes
    return pd.concat([unit.source.take(unit.positions) for unit in units]), sizes


def restore_rows(data: Any, unit_column: Hashable, tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """A copy of the long table `data` with the columns of `tables`, whose rows are its units or follow their order."""
    units = Units(data, unit_column)
    frame, row_positions = units.frame.copy(), np.argsort(units.codes, kind="stable").argsort()
    for table in tables:
        for name, column in table.take(row_positions if len(table) == len(frame) else units.codes).items():
            frame[name] = column.array
    return frame
