"""The candidate families of each column, and their BIC given cluster memberships."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import gammaln

from mixzoo.core.arrays import Array
from mixzoo.core.errors import DataError
from mixzoo.core.formatting import to_python_scalar
from mixzoo.datasets.tables.column_checks import check_integer_column, check_missing_codes, check_text_column
from mixzoo.datasets.tables.levels import MAX_LEVELS
from mixzoo.datasets.tables.numbers import MAX_COUNT
from mixzoo.models.component import ComponentModel, MStepOptions
from mixzoo.models.families.exponential.categorical import Categorical
from mixzoo.models.families.exponential.counts import Bernoulli, Poisson
from mixzoo.models.families.exponential.negative_binomial import NegativeBinomial
from mixzoo.models.families.exponential.positive import Gamma
from mixzoo.models.families.gaussian.gaussian import Gaussian
from mixzoo.models.families.lognormal import LogNormal
from mixzoo.models.families.ordinal.dso import DSO
from mixzoo.models.families.zero_inflated.family import ZeroInflated
from mixzoo.models.family import Family

GAUSSIAN = Gaussian()
COUNT_FAMILIES = (Poisson(), NegativeBinomial())
INFLATED_FAMILIES = tuple(ZeroInflated(family) for family in COUNT_FAMILIES)
HURDLE_FAMILIES = tuple(ZeroInflated(family) for family in (Gaussian("VVI"), LogNormal(), Gamma()))
MIN_ZERO_EXCESS = 4  # a measurement has a point mass at 0 if that is this many times as frequent as any other value
MIN_ZERO_PROPORTION = 0.05  # rarer zeros do not justify the loss of the column's correlations under a hurdle
MAX_RATING_LEVELS = 11  # a 0 to 10 scale


@dataclass(eq=False)
class Column:
    """A column and its candidate `families`.

    If it has several, `values` are its sorted distinct numbers, `counts` their total weights, and
    `codes` each row's index into them, or -1 where the cell is missing.
    """

    name: Hashable
    families: list[Family]
    values: Array = field(default_factory=lambda: np.empty(0))
    counts: Array = field(default_factory=lambda: np.empty(0))
    codes: Array = field(default_factory=lambda: np.empty(0, int))
    may_be_skewed: bool = False  # whether it is positive, so that the Gaussian block may model its logarithm

    @property
    def is_integer(self) -> bool:
        """Whether it holds integers that may be measurements, in which case its first family is `GAUSSIAN`."""
        return len(self.families) > 1 and self.families[0] == GAUSSIAN

    @property
    def scale(self) -> tuple[int, ...] | None:
        """The consecutive integers that span the column, if they are few enough for a rating scale."""
        if not self.is_integer or self.values[-1] - self.values[0] >= MAX_RATING_LEVELS:
            return None
        return tuple(range(int(self.values[0]), int(self.values[-1]) + 1))

    @cached_property
    def unit(self) -> int:
        """The rounding unit: the common divisor of the differences among the values of 95% of the cells."""
        order = np.argsort(-self.counts, kind="stable")
        frequent = self.values[order[: np.searchsorted(self.counts[order].cumsum(), 0.95 * self.counts.sum()) + 1]]
        return max(1, int(np.gcd.reduce((frequent - frequent[0]).astype(np.int64))))

    def excludes_minimum(self, family: Family) -> bool:
        """Whether `family` is for counts and must omit the column's one negative value."""
        return family in COUNT_FAMILIES and self.values[0] < 0

    def mask_excluded(self, series: pd.Series, family: Family) -> pd.Series:
        return series.mask(series < 0) if self.excludes_minimum(family) else series

    def get_bic_offset(self, family: Family, observed_weight: float) -> float:
        """The term that makes the BIC under `family` comparable with that of a mass on the integers."""
        if not self.is_integer:
            return 0.0
        if family == GAUSSIAN:  # the mass of a rounded value is its density times the unit
            return float(-2 * observed_weight * np.log(self.unit))
        if self.excludes_minimum(family):  # the minimum is an outcome of its own, with one more parameter
            proportions = np.array([self.counts[0], self.counts[1:].sum()]) / self.counts.sum()
            return float(-2 * observed_weight * proportions @ np.log(proportions) + np.log(observed_weight))
        if family != Categorical():
            return 0.0
        # A categorical model is given the values that occur, so it is penalized for that subset of the grid.
        level_count = len(self.values)
        grid_size = max(level_count, np.ptp(self.values) / self.unit + 1)
        return float(2 * (gammaln(grid_size + 1) - gammaln(level_count + 1) - gammaln(grid_size - level_count + 1)))

    @cached_property
    def _discrete_models(self) -> dict[Family, tuple[ComponentModel, object]]:
        """Each discrete candidate bound to the distinct values, with its prepared data."""
        weights, models = np.maximum(self.counts, 2), {}  # distinct values are not rows of an identifier
        for family in self.families[self.is_integer :]:
            frame = self.mask_excluded(pd.Series(self.values), family).to_frame()
            model = family.bind(frame, weights)
            models[family] = model, model.prepare_data(model.encoder.encode(frame))
        return models

    def compute_discrete_bics(self, rows: Array, memberships: Array) -> dict[Family, float]:
        """The BIC of each discrete candidate, given the weighted `memberships` (cluster, row) of `rows`."""
        codes, span = self.codes[rows] + 1, slice(0, len(self.values))
        table = np.array([[np.bincount(codes, cluster, span.stop + 1)[1:] for cluster in memberships]])
        sizes, bics = table.sum(axis=2), {}
        for family, (model, prepared_data) in self._discrete_models.items():
            params = {
                name: np.full((*sizes.shape, *value.shape), value) for name, value in model.get_default_params().items()
            }
            e_step = model.create_e_step(prepared_data, params)
            e_step.accumulate_statistics(span, table)
            params = model.run_m_step(prepared_data, e_step.get_statistics(), sizes, params, MStepOptions(True, 1))
            loglik = np.vdot(model.create_e_step(prepared_data, params).compute_log_density(span), table)
            penalty = model.count_params(params) * np.log(memberships.sum())
            bics[family] = float(-2 * loglik + penalty + self.get_bic_offset(family, sizes.sum()))
        return bics


def list_columns(frame: pd.DataFrame, weights: Array, is_bayesian: bool = False) -> list[Column]:
    """Check the columns of `frame` and list their candidates. `weights` must be positive.

    If `is_bayesian`, the candidates are the families that have a prior.
    """
    columns = [_create_column(series, weights, frame.shape[1] == 1, is_bayesian) for _, series in frame.items()]
    scale_counts = Counter(column.scale for column in columns)
    for column in columns:
        if column.scale and scale_counts[column.scale] > 1:  # a rating scale is one that several items share
            column.families.append(DSO(column.scale))
    return columns


def _create_column(series: pd.Series, weights: Array, is_only_column: bool, is_bayesian: bool) -> Column:
    name = series.name
    if series.dtype.kind in "mMc":
        name = to_python_scalar(name)
        raise DataError(f"Column {name!r} holds {series.dtype}. Convert it to numbers, or leave it out.", column=name)
    if isinstance(series.dtype, pd.CategoricalDtype) and series.cat.ordered and len(series.cat.categories) > 1:
        return Column(name, [DSO()])
    observed = series.dropna().infer_objects()
    if observed.dtype.kind not in "biuf" or observed.empty:
        check_text_column(series)
        return Column(name, [Categorical()])
    codes, values = pd.factorize(series.to_numpy(float, na_value=np.nan), sort=True)
    counts = np.bincount(codes + 1, weights)[1:]
    if not np.isfinite(values).all():
        return Column(name, [GAUSSIAN])  # which names the infinite cell in its error
    if len(values) <= 2:
        return Column(name, [Bernoulli() if np.isin(values, [0, 1]).all() else Categorical()])
    check_missing_codes(series, values, counts)
    may_be_skewed, zero_count = values[0] > 0 and not is_bayesian, 0 if is_bayesian else counts[values == 0].sum()
    if (values != np.rint(values)).any():
        min_zero_count = max(MIN_ZERO_EXCESS * counts[values != 0].max(), MIN_ZERO_PROPORTION * counts.sum())
        if zero_count >= min_zero_count and len(values) > MAX_RATING_LEVELS:
            return Column(name, [*HURDLE_FAMILIES[: 3 if values[0] == 0 else 1]], values, counts, codes)
        return Column(name, [GAUSSIAN], may_be_skewed=may_be_skewed)
    check_integer_column(series, values, is_only_column)
    if abs(values).max() > MAX_COUNT:
        return Column(name, [GAUSSIAN], may_be_skewed=may_be_skewed)
    families: list[Family] = [GAUSSIAN]
    if len(values) <= MAX_LEVELS and 2 * len(values) <= counts.sum():
        families.append(Categorical())
    # With one negative value the count families stay candidates: if one wins, that value is reported.
    if values[0] >= 0 or (values[1] >= 0 and np.ptp(values) >= MAX_RATING_LEVELS):
        families += COUNT_FAMILIES
        families += INFLATED_FAMILIES if values[0] == 0 and zero_count else ()
    return Column(name, families, values, counts, codes, may_be_skewed)
