"""Comparison of observed statistics with those of replicated data."""

import itertools
from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from mixzoo.core.arrays import Array
from mixzoo.inference.weighted_data import WeightedData
from mixzoo.models.encoders.statistics import SummaryStatistics

MAX_REPLICATE_ROWS = 1_000_000
MAX_PAIRED_VARIABLES = 40  # pairwise statistics use only the first variables


def compute_correlations(columns: Sequence[Array], weights: Array) -> Array:
    """The weighted correlation matrix of `columns`, with missing values replaced by the column's mean."""
    values = np.array(columns)
    means = np.nan_to_num(values) @ weights / (~np.isnan(values) @ weights)
    residuals = np.nan_to_num(values - means[:, np.newaxis])
    covariance = residuals * weights @ residuals.T
    variances = covariance.diagonal()
    return np.asarray(covariance / np.sqrt(np.outer(variances, variances) + 1e-300))


def compute_check_statistics(problem: WeightedData) -> SummaryStatistics:
    """The summary statistics of each block, and the correlation of each pair of variables."""
    columns = dict(itertools.islice(problem.blocks.to_numeric_columns(problem.rows).items(), MAX_PAIRED_VARIABLES))
    matrix = compute_correlations(list(columns.values()), problem.counts / problem.total_weight)
    pairs = itertools.combinations(enumerate(columns), 2)
    correlations = {(f"correlation with {second}", first): matrix[i, j] for (i, first), (j, second) in pairs}
    return problem.blocks.compute_summary_statistics(problem.rows, problem.counts) | correlations


def compute_p_value(observed: Array, replicates: Array) -> Array:
    """The upper-tail Monte Carlo p-value of each `observed` statistic among its `replicates` (replicate, ...)."""
    is_as_extreme = replicates >= observed - 1e-9 * abs(observed)
    return np.asarray((1 + is_as_extreme.sum(axis=0)) / (1 + (~np.isnan(replicates)).sum(axis=0)))


def compare_with_replicates(keys: Sequence[tuple[str, Hashable]], observed: Array, replicates: Array) -> pd.DataFrame:
    """A row for each (statistic, variable) in `keys`: observed, replicated mean and 95% range, two-sided p-value."""
    frame = pd.DataFrame(replicates)
    tail = np.minimum(compute_p_value(observed, replicates), compute_p_value(-observed, -replicates))
    columns = {
        "observed": observed,
        "expected": frame.mean(),
        "low": frame.quantile(0.025),
        "high": frame.quantile(0.975),
        "p_value": np.minimum(2 * tail, 1),
    }
    labels = [(str(variable), statistic) for statistic, variable in keys]
    return pd.DataFrame(columns).set_axis(pd.MultiIndex.from_tuples(labels, names=["variable", "statistic"]))
