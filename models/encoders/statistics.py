"""Statistics on which observed and simulated rows are compared."""

from collections.abc import Hashable, Mapping
from typing import Protocol, runtime_checkable

import numpy as np

from mixzoo.core.arrays import Array

SummaryStatistics = dict[tuple[str, Hashable], float]  # by statistic and variable


@runtime_checkable
class HasFittedStatistics(Protocol):
    def is_fitted_statistic(self, statistic: str, variable: Hashable) -> bool:
        """Whether the likelihood equations make a fit reproduce this statistic, so that a test of it cannot fail."""


def compute_proportion(is_match: Array, is_observed: Array, counts: Array) -> float:
    """The weighted proportion of the observed rows that match; NaN if none is observed."""
    return float(counts @ is_match / (counts @ is_observed or np.nan))


def compute_moments(columns: Mapping[Hashable, Array], counts: Array) -> SummaryStatistics:
    """The weighted mean, standard deviation and skewness of each column's observed values, and their range."""
    statistics: SummaryStatistics = {}
    for name, values in columns.items():
        is_observed, weights = ~np.isnan(values), counts
        if is_observed.any():
            values, weights = values[is_observed], counts[is_observed] / counts[is_observed].sum()
        mean = weights @ values
        deviations = values - mean
        sd = np.sqrt(weights @ deviations**2)
        skewness = weights @ (deviations**2 * deviations) / sd**3 if sd else 0.0
        moments = {"mean": mean, "sd": sd, "skewness": skewness, "minimum": values.min(), "maximum": values.max()}
        statistics |= {(statistic, name): value for statistic, value in moments.items()}
    return statistics
