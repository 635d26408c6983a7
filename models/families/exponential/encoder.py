"""The encoder of exponential families, which also validates exposures and numbers of trials."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.datasets.tables.frames import as_frame, create_cell_error
from mixzoo.datasets.tables.numbers import Support, as_numbers
from mixzoo.models.encoders.numeric import NumericEncoder

if TYPE_CHECKING:
    from mixzoo.models.families.exponential.family import ExponentialFamily


@dataclass(frozen=True, eq=False)
class ExponentialEncoder(NumericEncoder):
    """If the family reads its size from a column, that is the last entry of an encoded row."""

    family: "ExponentialFamily" = field(kw_only=True)  # noqa: UP037

    def get_sizes(self, rows: Array) -> Array:
        """The size n of each of `rows`, shaped (row, 1), or (1, 1) if it is constant."""
        return rows[:, -1:] if self.extra_columns else np.full((1, 1), self.family.size, float)

    def compute_bounds(self, rows: Array) -> tuple[Array, Array] | None:
        """None if the size of some row rules out the largest counts."""
        if (bounds := super().compute_bounds(rows)) is None:
            return None
        largest = np.where(np.isnan(rows[:, : len(self.columns)]), np.nan, bounds[1])
        return None if np.any(self.family.check_sizes(largest, self.get_sizes(rows))[0]) else bounds

    def encode(self, data: Any) -> Array:
        frame, n_columns = as_frame(data, self.inputs), len(self.columns)
        rows = as_numbers(frame.iloc[:, :n_columns], self.support, self.family_name)
        if self.extra_columns:
            sizes = as_numbers(frame.iloc[:, n_columns:], Support(0), self.family_name)
            lacks_size = np.isnan(sizes[:, 0]) & ~np.isnan(rows).all(axis=1)
            if lacks_size.any():
                problem = "is missing, but the row has a count. Supply the value."
                raise create_cell_error(frame.iloc[:, -1], lacks_size, problem)
            rows = np.hstack([rows, sizes])
        is_invalid, problem = self.family.check_sizes(rows[:, :n_columns], self.get_sizes(rows))
        if np.any(is_invalid):
            column = int(np.argmax(np.any(is_invalid, axis=0)))
            raise create_cell_error(frame.iloc[:, column], np.asarray(is_invalid)[:, column], problem)
        return rows
