"""The ISR family."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mixzoo.core.arrays import Array, Params
from mixzoo.core.errors import DataError, MixzooError
from mixzoo.core.messages import Argument
from mixzoo.core.validation import validate_integer
from mixzoo.models.component import ComponentModel
from mixzoo.models.encoders.base import DataKind
from mixzoo.models.families.precision_trend import parse_trend, validate_trend_option
from mixzoo.models.families.ranking.centered import create_centered_params, parse_centers
from mixzoo.models.families.ranking.encoder import validate_training_items
from mixzoo.models.families.ranking.isr.model import ISRModel
from mixzoo.models.families.ranking.isr.trend import MIN_TREND_ITEMS, ISRTrendModel
from mixzoo.models.family import Family


@dataclass(frozen=True, repr=False)
class ISR(Family, tag="isr"):
    """The insertion sorting rank model (Biernacki and Jacques 2013), for `Rankings`.

    Items arrive in a uniformly random order. Each is compared with the sorted list from its head,
    and is inserted before the first item that it is judged to precede. A comparison agrees with the
    central ordering `center` (μ) with probability `precision` (π), from 1/2 to 1:

        p(x) = 1/m! Σ over arrival orders of π^concordant (1 - π)^discordant

    A partial ranking has the summed probability of its completions. If the rankings include their
    presentation order, the likelihood is conditional on it.

    Parameters
    ----------
    exact
        By default the likelihood is exact where that is tractable, and otherwise estimated with a
        standard error, the fit then being made by SEM-Gibbs. True or False forces either.
    n_particles
        The number of particles for each row and cluster in an estimated likelihood.
    seed
        The random seed of those particles.
    precision_trend
        Whether the logit of π changes by a parameter `trend` with each insertion. `precision` is then that of the
        middle insertion. It needs at least 3 items and an exact likelihood.
    """

    exact: bool | None = None
    n_particles: int = 512
    seed: int = 0
    precision_trend: bool = False

    data_kind = DataKind.RANKING
    description = "rankings, with a central ordering and a precision for each"

    def __post_init__(self) -> None:
        if self.exact not in (None, True, False):
            raise MixzooError(t"{Argument('exact')} must be True, False or None, not {self.exact!r}.", value=self.exact)
        validate_integer("n_particles", self.n_particles, 64, 10**7)
        validate_integer("seed", self.seed, 0, 2**62)
        object.__setattr__(self, "precision_trend", validate_trend_option(self.precision_trend))
        if self.precision_trend and self.exact is False:
            raise MixzooError(t"{Argument('precision_trend')} needs an exact likelihood; omit exact=False.")

    def _create_model(self, items: tuple[Hashable, ...]) -> ISRModel:
        if self.precision_trend and len(items) < MIN_TREND_ITEMS:
            raise DataError(
                t"A trend is not identified on {len(items)} items, which take one insertion."
                t" Omit {Argument('precision_trend')}.",
                parameter="precision_trend",
            )
        return (ISRTrendModel if self.precision_trend else ISRModel)(items, self)

    def bind(self, data: Any, weights: Array) -> ComponentModel:
        return self._create_model(validate_training_items(data, weights))

    def declare(  # type: ignore[override]
        self, *, center: Any, precision: Any, trend: Any = None, items: Sequence[Hashable] | None = None
    ) -> tuple[ComponentModel, Params]:
        names, centers = parse_centers(center, items)
        params = create_centered_params(centers, precision)
        for name, values in parse_trend(trend, self.precision_trend, centers.shape[:1]).items():
            is_reversed = (params["center"] != centers).any(axis=1)
            params[name] = np.where(is_reversed, -values, values)
        return self._create_model(names), params
