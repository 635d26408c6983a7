"""The result of `fit_three_step`."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
import pandas as pd

from mixzoo.core.arrays import Array
from mixzoo.inference.standard_errors.intervals import compute_intervals
from mixzoo.inference.standard_errors.wald import compute_wald_test
from mixzoo.inference.summary import Summarized, Summary, format_table_head
from mixzoo.models.parameters.labels import create_index, validate_parameter

METHOD_TITLES = {"bch": "Three-step BCH", "ml": "Three-step ML", "two-step": "Two-step"}
TEST_COLUMNS = ["statistic", "df", "denominator_df", "p_value"]


def create_sorted_index(keys: Sequence[tuple[Hashable, ...]], names: list[str]) -> tuple[pd.MultiIndex, Array]:
    """An index of `keys`, sorted by the first occurrences of their parts, and the order of the keys in it.

    pandas warns about a partial key unless the codes of the index are sorted.
    """
    levels: list[dict[Hashable, int]] = [{} for _ in names]
    codes = np.array([[level.setdefault(key[i], len(level)) for key in keys] for i, level in enumerate(levels)], int)
    order = np.lexsort(codes[::-1])
    values = [pd.Index(list(level), tupleize_cols=False) for level in levels]
    return pd.MultiIndex(values, codes[:, order], names=names, verify_integrity=False), order


@dataclass(frozen=True, eq=False, repr=False)
class ThreeStep(Summarized):
    """The result of `fit_three_step`.

    Attributes
    ----------
    method, assignment, reference
        As in the call. `assignment` is None for the two-step estimator.
    outcome_types
        The type of each outcome, declared or inferred.
    classification
        The probability of each assigned cluster (column) given the true one (row); None for the two-step estimator.
    """

    method: str
    assignment: str | None
    clusters: tuple[Hashable, ...]
    reference: Hashable
    outcome_types: dict[Hashable, str]
    classification: pd.DataFrame | None
    estimates: pd.DataFrame  # estimate, status, the range from minimum to maximum, and tested_variable
    covariance_matrix: Array  # 0 for an estimate at the end of its range, NaN for one that is not estimable
    degrees_of_freedom: float
    notes: tuple[str, ...]

    @property
    def status(self) -> pd.Series:
        """For each row of `table`: "estimated", "fixed", "out of range", "boundary" or "not identified"."""
        return self.estimates["status"].copy()

    @property
    def covariance(self) -> pd.DataFrame:
        """The covariance of the estimates in `table`."""
        return pd.DataFrame(self.covariance_matrix, self.estimates.index, self.estimates.index, copy=True)

    def intervals(self, level: float = 0.95) -> pd.DataFrame:
        """Each parameter's `estimate`, `se` and confidence interval, which lies within the parameter's range."""
        level = float(validate_parameter("level", level, (), 0, 1))
        values, minimum, maximum = (self.estimates[name].to_numpy() for name in ("estimate", "minimum", "maximum"))
        errors = np.where(
            self.estimates["status"].to_numpy() == "boundary", np.nan, np.sqrt(abs(self.covariance_matrix.diagonal()))
        )
        # A BCH estimate is a linear statistic that can leave its range, so its interval is symmetric, then truncated.
        infinity = np.full(len(values), np.inf)
        low, high = (-infinity, infinity) if self.method == "bch" else (minimum, maximum)
        bounds = compute_intervals(values, errors, low, high, level, self.degrees_of_freedom)
        low, high = np.clip(bounds, minimum, maximum)
        return pd.DataFrame({"estimate": values, "se": errors, "low": low, "high": high}, self.estimates.index)

    @property
    def table(self) -> pd.DataFrame:
        """`intervals` at 95%."""
        return self.intervals()

    @property
    def odds_ratios(self) -> pd.DataFrame:
        """For one more unit of each covariate: the factor on a cluster's odds against `reference`, and its interval."""
        rows = self.estimates.reset_index()
        is_slope = (rows["parameter"] == "coefficient") & rows["tested_variable"].notna() & (rows["status"] != "fixed")
        with np.errstate(over="ignore"):
            return self.table[is_slope.to_numpy()].drop(columns="se").droplevel("parameter").apply(np.exp)

    @property
    def tests(self) -> pd.DataFrame:
        """Wald tests that a variable is alike in all clusters, then in each pair, with no multiplicity adjustment."""
        return self._tests.copy()

    @cached_property
    def _tests(self) -> pd.DataFrame:
        count, values = len(self.clusters), self.estimates["estimate"].to_numpy()
        comparisons = [("all", np.arange(count))] if count > 1 else []
        comparisons += [
            (f"{self.clusters[a]} vs {self.clusters[b]}", np.array([a, b])) for a, b in combinations(range(count), 2)
        ]
        groups = self.estimates.reset_index().groupby(["parameter", "tested_variable"], sort=False)
        keys, records = [], []
        for key, rows in groups:
            indices = rows.index.to_numpy().reshape(-1, count)
            for name, cluster_indices in comparisons:
                compared = indices[:, cluster_indices].ravel()
                contrasts = np.kron(np.eye(len(indices)), np.diff(np.eye(len(cluster_indices)), axis=0))
                covariance = contrasts @ self.covariance_matrix[np.ix_(compared, compared)] @ contrasts.T
                result = [np.nan, len(contrasts), self.degrees_of_freedom, np.nan]
                if np.isfinite(covariance).all() and covariance.any():
                    test = compute_wald_test(contrasts @ values[compared], covariance, self.degrees_of_freedom)
                    result = [getattr(test, column) for column in TEST_COLUMNS]
                keys.append((*key, name))
                records.append(result)
        index, order = create_sorted_index(keys, ["parameter", "of", "clusters"])
        return pd.DataFrame([records[row] for row in order], index, TEST_COLUMNS)

    def format_table(self) -> pd.DataFrame:
        """The text "estimate (se)", with a row for each parameter and a column for each cluster."""
        table, count = self.table, len(self.clusters)
        texts = [
            "reference" if status == "fixed" else f"{value:.4g} ({status if np.isnan(error) else f'{error:.3g}'})"
            for value, error, status in zip(table["estimate"], table["se"], self.status, strict=True)
        ]
        columns = create_index(self.clusters).rename("cluster")
        return pd.DataFrame(np.reshape(texts, (-1, count)), table.index.droplevel("cluster")[::count], columns)

    def describe(self) -> list[str]:
        """The method, then notes on the variables and the standard errors."""
        assignment = f" with {self.assignment} assignment" if self.assignment else ""
        return [f"{METHOD_TITLES[self.method]} estimates{assignment}, and sandwich standard errors", *self.notes]

    def summary(self) -> Summary:
        sections: list[str | pd.DataFrame] = [*self.describe(), self.format_table()]
        if len(odds_ratios := self.odds_ratios):
            sections += [f"Odds ratios against cluster {self.reference!r}, with 95% intervals:"]
            sections += format_table_head(odds_ratios, "odds_ratios")
        if len(tests := self.tests):
            tests = tests.drop(columns=["denominator_df"] * bool(np.isinf(self.degrees_of_freedom)))
            sections += ["Wald tests of equality:", *format_table_head(tests, "tests")]
        return Summary(*sections)
