"""The base class of ordinal families."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import xarray as xr

from mixzoo.core.arrays import Array
from mixzoo.core.errors import MixzooError
from mixzoo.core.messages import Advice
from mixzoo.datasets.tables.frames import as_frame, reject_empty_columns
from mixzoo.datasets.tables.levels import Levels, find_levels, parse_declared_levels
from mixzoo.models.encoders.base import DataKind
from mixzoo.models.families.levels import LevelModel
from mixzoo.models.family import Family


@dataclass(frozen=True, repr=False)
class OrdinalFamily(Family):
    levels: Any = None

    data_kind = DataKind.ORDINAL

    @property
    def name(self) -> str:
        return type(self).__name__

    def _find_scales(self, data: Any, weights: Array) -> tuple[tuple[Hashable, ...], tuple[Levels, ...]]:
        """The columns of `data`, and the levels of each."""
        frame = as_frame(data)
        reject_empty_columns(frame, weights)
        return tuple(frame.columns), find_levels(frame, self.levels)

    def _get_declared_levels(self, columns: tuple[Hashable, ...]) -> tuple[Levels, ...]:
        levels = parse_declared_levels(self.levels, columns)
        if len(levels) < len(columns):
            example = Advice(f"{type(self).__name__}(levels=[...])", "--levels")
            raise MixzooError(t"Without data, every column needs its levels: {example}.", parameter="levels")
        return tuple(levels[name] for name in columns)


def label_modes(model: LevelModel, codes: Array) -> xr.Variable:
    """The levels at `codes` (cluster, column). An attribute marks them as discrete, since levels may be floats."""
    return xr.Variable(("cluster", "column"), model.get_level_names(codes), {"discrete": 1})
