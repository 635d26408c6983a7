"""Simulated data of two clusters for any family, chosen by its kind of data and its support."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from mixzoo.core.arrays import Array
from mixzoo.datasets import Curves, Rankings
from mixzoo.datasets.tables.numbers import Support
from mixzoo.inference.fit import fit
from mixzoo.inference.results import Fit
from mixzoo.models.capabilities import HasPseudoLikelihood
from mixzoo.models.encoders.base import DataKind
from mixzoo.models.family import Family
from mixzoo.models.mixture import Mixture
from mixzoo.testing.sequences import enumerate_sequences, mask_sequences, reexpress_sequences, simulate_sequences

Rng = np.random.Generator
LEVEL_COUNTS = {"a": 3, "b": 5, "c": 4, "d": 2}
ITEMS = "abcdefghijkl"


def mask_table(table: pd.DataFrame, rng: Rng) -> pd.DataFrame:
    """`table` with a tenth of its cells, and its whole first row, missing."""
    is_missing = rng.random(table.shape) < 0.1
    is_missing[0] = True
    return table.mask(is_missing)


def rename_and_reverse(table: pd.DataFrame) -> pd.DataFrame:
    return table.iloc[:, ::-1].rename(columns=lambda name: f"other {name}")


@dataclass(frozen=True)
class Case:
    """A family and the data to check it on.

    Attributes
    ----------
    family
        A family, or a mapping of families as `Mixture` takes it.
    simulate
        Returns complete data from an array of cluster labels (0 or 1) and a random generator.
    enumerate_support
        Returns every possible complete row, if they are few enough.
    mask
        Returns the data with some values, and the whole first row, missing.
    reexpress
        Returns the data with other names, order or units, which must not change the clusters.
    has_marginal_columns
        False if a row with a missing value has a conditional likelihood and not a marginal one.
    noise
        As in `Mixture`.
    """

    family: Any
    simulate: Callable[[Array, Rng], Any]
    enumerate_support: Callable[[], Any] | None = None
    mask: Callable[[Any, Rng], Any] = mask_table
    reexpress: Callable[[Any], Any] = rename_and_reverse
    has_marginal_columns: bool = True
    noise: bool = False

    def create_data(self, row_count: int = 120, seed: int = 0, has_missing: bool = True) -> Any:
        rng = np.random.default_rng(seed)
        data = self.simulate((rng.random(row_count) < 0.35).astype(int), rng)
        return self.mask(data, rng) if has_missing else data

    def fit_to(self, data: Any, **options: Any) -> Fit:
        """A seeded fit of two clusters, with any `options` of `fit`."""
        options = {"random_state": 0} | options
        return fit(Mixture(self.family, 2, self.noise), data, **options)

    @cached_property
    def default_fit(self) -> Fit:
        return self.fit_to(self.create_data())

    @cached_property
    def has_pseudo_likelihood(self) -> bool:
        """Whether `logp` is not a log-likelihood, so that the rules about one do not apply."""
        blocks = Mixture(self.family).bind(self.create_data(), np.ones(120))
        return any(isinstance(model, HasPseudoLikelihood) for model in blocks.models)


def simulate_table(sample: Callable[[Rng, Array], Array], labels: Array, rng: Rng) -> pd.DataFrame:
    """Three columns from ``sample(rng, is_high)``, where `is_high` (row, column) is 0 or 1 and differs by cluster."""
    return pd.DataFrame(sample(rng, labels[:, np.newaxis] ^ np.array([0, 1, 0])), columns=list("xyz"))


def enumerate_counts(max_count: int) -> pd.DataFrame:
    return pd.DataFrame(itertools.product(range(max_count + 1), repeat=3), columns=list("xyz"))


def _sample_in_support(support: Support, rng: Rng, is_high: Array) -> Array:
    if np.isfinite([support.low, support.high]).all():
        width = support.high - support.low
        if support.whole:
            return np.asarray(support.low + rng.binomial(int(width), 0.1 + 0.8 * is_high))
        return np.asarray(support.low + width * rng.beta(3 + 9 * is_high, 12 - 9 * is_high))
    if support.whole:
        return np.asarray(max(support.low, 0) + rng.poisson(0.5 + 4 * is_high))
    if np.isfinite(support.low):
        return np.asarray(support.low + rng.gamma(3 + 12 * is_high))
    values = 4 * is_high + rng.normal(size=is_high.shape) @ np.array([[1, 0.5, 0], [0, 1, 0.3], [0, 0, 1]])
    return np.asarray(support.high - np.exp(values / 4) if np.isfinite(support.high) else values)


def create_numeric_simulator(support: Support) -> Callable[[Array, Rng], pd.DataFrame]:
    return partial(simulate_table, partial(_sample_in_support, support))


def _to_ordinal(codes: Any) -> pd.DataFrame:
    columns = LEVEL_COUNTS.items()
    return pd.DataFrame({name: pd.Categorical.from_codes(codes[name], range(1, m + 1), True) for name, m in columns})


def simulate_levels(labels: Array, rng: Rng) -> pd.DataFrame:
    return _to_ordinal({name: rng.binomial(count - 1, 0.15 + 0.7 * labels) for name, count in LEVEL_COUNTS.items()})


def enumerate_levels() -> pd.DataFrame:
    return _to_ordinal(pd.DataFrame(itertools.product(*map(range, LEVEL_COUNTS.values())), columns=list(LEVEL_COUNTS)))


def simulate_rankings(labels: Array, rng: Rng, n_items: int = 5) -> Rankings:
    means = np.array([np.arange(n_items), np.roll(np.arange(n_items), 2)[::-1]])
    utilities = means[labels] + rng.normal(size=(len(labels), n_items)) * n_items / 6
    return Rankings.from_ranks(utilities.argsort().argsort() + 1, items=list(ITEMS[:n_items]))


def enumerate_rankings() -> Rankings:
    return Rankings.from_orderings(list(itertools.permutations(ITEMS[:5])), items=list(ITEMS[:5]))


def mask_rankings(rankings: Rankings, rng: Rng) -> Rankings:
    """Truncate some rankings to their top three, remove middle ranks from others, and empty the first."""
    ranks, pattern = rankings.to_ranks(), rng.integers(6, size=(len(rankings), 1))
    is_missing = ((pattern == 0) & (ranks > 3)) | ((pattern == 1) & ranks.isin([2, 4]))
    is_missing.iloc[0] = True
    return Rankings.from_ranks(ranks.mask(is_missing))


def _reexpress_rankings(rankings: Rankings) -> Rankings:
    return Rankings.from_ranks(rename_and_reverse(rankings.to_ranks()))


def simulate_subspaces(labels: Array, rng: Rng, n_columns: int) -> pd.DataFrame:
    """Two clusters that each vary along one direction, plus isotropic noise."""
    trend, labels = np.linspace(-1, 1, n_columns), labels[:, np.newaxis]
    signal = 2 * labels + 3 * rng.normal(size=labels.shape) * np.where(labels, trend, trend**2)
    return pd.DataFrame(signal + rng.normal(size=signal.shape) * 0.5).rename(columns=str)


def _simulate_curves(labels: Array, rng: Rng) -> Curves:
    channels = [simulate_subspaces(labels, rng, 14), 50 * simulate_subspaces(1 - labels, rng, 14)]
    return Curves(np.dstack(channels), np.arange(14), channels=["u", "v"])


def _mask_curves(curves: Any, rng: Rng) -> Any:
    is_missing = rng.random(curves.values.shape) < 0.1
    is_missing[0] = is_missing[7, :, 1] = True
    return curves.with_values(np.where(is_missing, np.nan, curves.values))


def _reexpress_curves(curves: Any) -> Curves:
    return Curves((curves.values * [1e3, 1e-2])[..., ::-1], 12 * curves.times + 5, channels=["p", "q"])


def create_case(family: Family) -> Case:
    """The default case for `family`, from its `data_kind` and, for numeric data, its `support`."""
    match family.data_kind:
        case DataKind.CATEGORICAL | DataKind.ORDINAL:
            return Case(family, simulate_levels, enumerate_levels)
        case DataKind.RANKING:
            return Case(family, simulate_rankings, enumerate_rankings, mask_rankings, _reexpress_rankings)
        case DataKind.SEQUENCES:
            return Case(family, simulate_sequences, enumerate_sequences, mask_sequences, reexpress_sequences)
        case DataKind.CURVES:
            return Case(family, _simulate_curves, None, _mask_curves, _reexpress_curves)
    return Case(family, create_numeric_simulator(getattr(family, "support", Support())))
