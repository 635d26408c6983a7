"""The result of `compute_standard_errors`."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtr

from mixzoo.core.arrays import Array
from mixzoo.core.errors import MixzooError
from mixzoo.core.formatting import format_values
from mixzoo.core.serialization import Saveable
from mixzoo.inference.standard_errors.intervals import compute_intervals
from mixzoo.inference.standard_errors.wald import WaldTest, compute_wald_test
from mixzoo.inference.summary import Summarized, Summary
from mixzoo.models.parameters.labels import validate_parameter

ESTIMATED, FIXED, BOUNDARY, NOT_IDENTIFIED, PLUG_IN = "estimated", "fixed", "boundary", "not identified", "plug-in"
LOG_ODDS_PARAMETER, INTERCEPT = "coefficient", "intercept"
METHOD_NAMES = {
    "observed": "the observed information",
    "empirical": "the empirical information",
    "sandwich": "the sandwich estimator",
}

Contrast = Mapping[tuple[Hashable, str, Hashable], float]


@dataclass(frozen=True, eq=False, repr=False)
class StandardErrors(Summarized, Saveable, tag="standard-errors"):
    """The result of `compute_standard_errors`.

    Attributes
    ----------
    degrees_of_freedom
        Under strata or primary sampling units, those of the t intervals and F tests; otherwise infinity.
    """

    method: str
    keys: pd.DataFrame  # the levels of the index of `table`
    estimates: Array
    factor: Array  # (parameter, any): its product with its transpose is the covariance
    ranges: Array  # (2, parameter)
    statuses: Array
    degrees_of_freedom: float = np.inf
    caveats: tuple[str, ...] = ()

    @cached_property
    def _index(self) -> pd.MultiIndex:
        codes, levels = zip(*(pd.factorize(column) for _, column in self.keys.items()), strict=True)
        return pd.MultiIndex(levels, codes, names=self.keys.columns)  # levels in order of appearance keep it sorted

    @cached_property
    def _is_available(self) -> Array:
        return np.isin(self.statuses, [ESTIMATED, FIXED])

    @cached_property
    def _errors(self) -> Array:
        return np.where(self._is_available, np.hypot.reduce(self.factor, axis=1, initial=0), np.nan)

    def intervals(self, level: float = 0.95) -> pd.DataFrame:
        """Each continuous parameter's `estimate`, `se` and interval, which stays within the parameter's range."""
        level = float(validate_parameter("level", level, (), 0, 1))
        lowest, highest = self.ranges
        low, high = compute_intervals(self.estimates, self._errors, lowest, highest, level, self.degrees_of_freedom)
        return pd.DataFrame({"estimate": self.estimates, "se": self._errors, "low": low, "high": high}, self._index)

    @property
    def table(self) -> pd.DataFrame:
        """`intervals` at 95%. Where `status` is neither "estimated" nor "fixed", there is only an estimate."""
        return self.intervals()

    @property
    def status(self) -> pd.Series:
        """By row of `table`: "estimated", "fixed" by the model, on the "boundary", "not identified" or "plug-in"."""
        return pd.Series(self.statuses, self._index, name="status")

    @property
    def covariance(self) -> pd.DataFrame:
        """The covariance of the rows of `table`."""
        factor = np.where(self._is_available[:, np.newaxis], self.factor, np.nan)
        return pd.DataFrame(factor @ factor.T, self._index, self._index)

    @property
    def odds_ratios(self) -> pd.DataFrame:
        """For each covariate term and cluster, the odds ratio against the reference cluster, its interval and p."""
        is_slope = (self.keys["parameter"] == LOG_ODDS_PARAMETER) & (self.keys["of"] != INTERCEPT)
        table = self.table[is_slope.to_numpy() & (self.statuses != FIXED)].droplevel("parameter")
        with np.errstate(over="ignore"):
            ratios = np.exp(table[["estimate", "low", "high"]]).rename(columns={"estimate": "odds_ratio"})
        return ratios.assign(p_value=2 * stdtr(self.degrees_of_freedom, -abs(table["estimate"] / table["se"])))

    def run_wald_test(
        self,
        parameter: Hashable | None = None,
        of: Hashable | Sequence[Hashable] | None = None,
        clusters: Sequence[Hashable] | None = None,
        *,
        value: float | None = None,
        contrasts: Contrast | Sequence[Contrast] | None = None,
    ) -> WaldTest:
        """Test that a parameter is equal in the clusters, or equal to `value`, or test any linear `contrasts`.

        Parameters
        ----------
        parameter, of, clusters
            The rows of `table` to test jointly; by default all of the parameter's. `of` is one label or several. A
            column's name stands for all of its levels. For ``"coefficient"``, equality means no effect.
        value
            The value under the null hypothesis of each of those rows, or of each contrast.
        contrasts
            In place of `parameter`, mappings from keys of `table` to their multipliers.
        """
        if (parameter is None) == (contrasts is None):
            raise MixzooError("Give either parameter or contrasts.", parameter="parameter")
        if contrasts is None:
            matrix = self._create_restrictions(self._select_rows(parameter, of, clusters), is_equality=value is None)
        else:
            matrix = self._parse_contrasts([contrasts] if isinstance(contrasts, Mapping) else contrasts)
        is_used = matrix.any(axis=0)
        if (is_missing := is_used & ~self._is_available).any():
            key, status = self._index[is_missing][0], self.statuses[is_missing][0]
            raise MixzooError(f"{key} has no standard error ({status}), so it cannot be in a Wald test.")
        matrix = matrix[:, is_used]
        factor, values = matrix @ self.factor[is_used], matrix @ self.estimates[is_used] - (value or 0)
        factor[np.linalg.norm(factor, axis=1) < 1e-7 * (abs(matrix) @ self._errors[is_used])] = 0  # shared parameters
        return compute_wald_test(values, factor @ factor.T, self.degrees_of_freedom)

    def _select_rows(self, parameter: Hashable, of: Any, clusters: Sequence[Hashable] | None) -> pd.DataFrame:
        rows = self.keys
        labels = None if of is None else [str(label) for label in (of if isinstance(of, list | tuple) else [of])]
        for name, expected in {"parameter": [parameter], "of": labels, "cluster": clusters}.items():
            masks = [_match_label(rows[name], label, name == "of") for label in (() if expected is None else expected)]
            for label, mask in zip(() if expected is None else expected, masks, strict=True):
                if not mask.any():
                    raise MixzooError(f"{name} {label!r} is none of {format_values(rows[name].unique())}.", value=label)
            rows = rows[np.any(masks, axis=0)] if masks else rows
        return rows

    def _create_restrictions(self, rows: pd.DataFrame, is_equality: bool) -> Array:
        """A restriction for each of `rows`: the row itself, or its difference from the first cluster's."""
        matrix = np.zeros((len(rows), len(self.keys)))
        matrix[np.arange(len(rows)), rows.index] = 1
        if is_equality:
            matrix[np.arange(len(rows)), rows.index.to_series().groupby(rows["of"]).transform("first")] -= 1
        return matrix

    def _parse_contrasts(self, contrasts: Sequence[Contrast]) -> Array:
        matrix, positions = np.zeros((len(contrasts), len(self.keys))), {key: i for i, key in enumerate(self._index)}
        for row, contrast in zip(matrix, contrasts, strict=True):
            for key, multiplier in contrast.items():
                if key not in positions:
                    raise MixzooError(f"{key!r} is not a key of the table, such as {self._index[-1]!r}.", value=key)
                row[positions[key]] = multiplier
        return matrix

    def describe(self) -> list[str]:
        """Sentences on the method, on what it assumes, and on the parameters that have no standard error."""
        design = f", with {self.degrees_of_freedom:,.0f} degrees of freedom" * bool(
            np.isfinite(self.degrees_of_freedom)
        )
        texts = {
            BOUNDARY: "Estimates on the boundary of their range, which are held fixed and have no standard error",
            NOT_IDENTIFIED: "The information matrix is singular. Estimates that the data do not determine",
            PLUG_IN: "Values that depend on those earlier estimates, and have no standard error",
        }
        counts = {text: int(np.sum(self.statuses == status)) for status, text in texts.items()}
        return [
            " ".join([f"Standard errors are from {METHOD_NAMES[self.method]}{design}.", *self.caveats]),
            *(f"{text}: {count:,}." for text, count in counts.items() if count),
        ]

    def format_table(self) -> pd.DataFrame:
        """The text "estimate (se)", with a row for each parameter and a column for each cluster.

        It omits rows that are 0 by definition, and those that repeat another, as in a symmetric matrix.
        """
        texts = map(_format_estimate, self.estimates, self._errors, self.statuses, strict=True)
        # Equal estimates that are also perfectly correlated are the same parameter.
        projections = self.factor @ np.random.default_rng(0).normal(size=self.factor.shape[1])
        signatures = pd.DataFrame({"cluster": self.keys["cluster"], "estimate": self.estimates, "error": projections})
        is_repeated = signatures.map(lambda x: f"{x:.6g}" if isinstance(x, float) else x).duplicated()
        is_omitted = np.where(self.statuses == FIXED, self.estimates == 0, is_repeated & (self.statuses == ESTIMATED))
        cells = self.keys.assign(text=list(texts), is_omitted=is_omitted)
        is_shown = ~cells.groupby(["parameter", "of"], sort=False)["is_omitted"].transform("all")
        table = cells[is_shown].set_index(["parameter", "of", "cluster"])["text"].unstack(sort=False, fill_value="")
        return table.reindex(columns=self.keys["cluster"].unique()).rename_axis(columns="cluster")

    def summary(self) -> Summary:
        ratios = self.odds_ratios
        return Summary(
            "Estimates (standard errors)",
            *self.describe(),
            self.format_table(),
            *(["Odds ratios, with 95% intervals:", ratios.map("{:.4g}".format)] if len(ratios) else []),
        )


def _match_label(labels: pd.Series, label: Hashable, matches_levels: bool) -> Array:
    is_equal = (labels == label).to_numpy()
    return (
        labels.str.startswith((f"{label}, ", f"{label}=")).to_numpy()
        if matches_levels and not is_equal.any()
        else is_equal
    )


def _format_estimate(estimate: float, error: float, status: str) -> str:
    """The estimate and its standard error with the same decimals: at least three for small numbers."""
    if status != ESTIMATED or not error > 0:
        return f"{round(estimate, 4) if status == BOUNDARY else estimate:.4g} ({status})"
    exponent = int(np.floor(np.log10(error)))
    decimals = max(-exponent, 3) if max(abs(estimate), error) < 10 else max(1 - exponent, 0)
    return f"{estimate:.{decimals}f} ({error:.{decimals}f})" if decimals < 8 else f"{estimate:.4g} ({error:.2g})"
