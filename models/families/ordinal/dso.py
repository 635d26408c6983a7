"""DSO: an ordinal response as the outcome of a noisy binary search."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from mixzoo.core.arrays import Array, Params
from mixzoo.core.errors import DataError, MixzooError
from mixzoo.core.formatting import format_values
from mixzoo.core.messages import Argument
from mixzoo.core.validation import validate_integer
from mixzoo.datasets.tables.levels import Levels
from mixzoo.models.component import ComponentModel
from mixzoo.models.families.ordinal.dso_model import DSOModel
from mixzoo.models.families.ordinal.dso_variant import MIN_TREND_LEVELS, DSOVariantModel
from mixzoo.models.families.ordinal.family import OrdinalFamily
from mixzoo.models.families.precision_trend import parse_trend, validate_trend_option
from mixzoo.models.parameters.labels import resolve_column_names, validate_parameter


@dataclass(frozen=True, repr=False)
class DSO(OrdinalFamily, tag="dso"):
    """The dichotomic search model for ordinal data, also called BOS (Biernacki and Jacques 2016).

    A respondent starts from the whole scale and picks a cut point uniformly, which splits it into
    the levels below, the point itself and the levels above. With probability `precision` (π) they
    keep the part nearest the `mode` (μ); otherwise they keep a part in proportion to its size.
    The search ends at one level, whose probability is a polynomial in π. π = 0 gives the uniform
    distribution and π = 1 a point mass at μ. Columns are independent within a cluster.

    Parameters
    ----------
    levels
        The levels from lowest to highest: one list, a list per column, or a mapping from columns
        to lists. Ordered categoricals need none, nor do integer columns that all span one range.
    max_steps
        The search stops after this many comparisons, and the answer is uniform on the remaining interval.
    precision_trend
        Whether the logit of π changes by a parameter `trend` with each step. `precision` is then that of the
        first step. A column with fewer than 4 levels does not identify a trend, and keeps a trend of 0.
    """

    max_steps: int | None = None
    precision_trend: bool = False

    description = "ordinal answers, with a mode and a precision for each column"

    def __post_init__(self) -> None:
        object.__setattr__(self, "precision_trend", validate_trend_option(self.precision_trend))
        if self.max_steps is not None:
            object.__setattr__(self, "max_steps", validate_integer("max_steps", self.max_steps, 1))
        if self.precision_trend and self.max_steps == 1:
            raise MixzooError(
                t"One step does not identify a trend: {Argument('precision_trend')} needs {Argument('max_steps')}"
                t" of at least 2."
            )

    @property
    def name(self) -> str:
        return repr(replace(self, levels=None)).removesuffix("()")

    def _create_model(self, columns: tuple[Hashable, ...], levels: tuple[Levels, ...]) -> DSOModel:
        if self.max_steps is None and not self.precision_trend:
            return DSOModel(columns, levels)
        return DSOVariantModel(columns, levels, self.max_steps, self.precision_trend)

    def bind(self, data: Any, weights: Array) -> ComponentModel:
        columns, levels = self._find_scales(data, weights)
        if self.precision_trend and max(map(len, levels)) < MIN_TREND_LEVELS:
            raise DataError(
                t"A trend is not identified on fewer than {MIN_TREND_LEVELS} levels, as in {format_values(columns)}."
                t" Omit {Argument('precision_trend')}.",
                parameter="precision_trend",
            )
        return self._create_model(columns, levels)

    def declare(  # type: ignore[override]
        self, *, mode: Any, precision: Any, trend: Any = None, columns: Sequence[Hashable] | None = None
    ) -> tuple[ComponentModel, Params]:
        names = resolve_column_names(mode, columns)
        model = self._create_model(names, self._get_declared_levels(names))
        codes = model.encoder.encode(mode if isinstance(mode, pd.DataFrame) else pd.DataFrame(mode).to_numpy(object))
        if (codes < 0).any():
            raise MixzooError(t"Every cluster needs a {Argument('mode')} in every column.")
        precisions = validate_parameter("precision", precision, codes.shape, 0, 1)
        trends = parse_trend(trend, self.precision_trend, codes.shape)
        return model, {"mode": codes.astype(int), "precision": precisions} | trends
