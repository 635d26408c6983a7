"""What standard errors need of rows that stay in partitions: sums in place of a score for each row."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from mixzoo.core.arrays import Array, add_tuples
from mixzoo.datasets.survey import sum_outer_products
from mixzoo.inference.standard_errors.chart import Chart
from mixzoo.inference.standard_errors.scores import differentiate_rows, list_parts
from mixzoo.inference.weighted_data import WeightedData

MAX_CHUNK_VALUES = 2_000_000  # of the scores that a worker holds at once
MIN_CHUNK_ROWS = 2000


@dataclass(frozen=True, eq=False)
class Moments:
    """For a vector s of each row, whose weight is w: Σ w s, Σ w s s' and Σ w² s s'."""

    total: Array
    products: Array
    squared_weight_products: Array

    @classmethod
    def from_rows(cls, values: Array, weights: Array) -> Moments:
        return cls(weights @ values, sum_outer_products(values, weights), sum_outer_products(values, weights**2))

    def __add__(self, other: Moments) -> Moments:
        return Moments(*(value + getattr(other, name) for name, value in vars(self).items()))

    def compute_total_covariance(self, row_count: float, has_sampling_weights: bool) -> Array:
        """The sampling covariance of `total`, as `RowWeights.compute_total_covariance` gives it without strata."""
        products = self.squared_weight_products if has_sampling_weights else self.products
        return (products - np.outer(self.total, self.total) / row_count) * (row_count / max(row_count - 1, 1))


def sum_scores(problem: WeightedData, chart: Chart) -> tuple[Moments, Array]:
    """The moments of the rows' scores, and the derivatives of `differentiate_rows`, in one pass."""
    return problem.sum_partitions(partial(_sum_chunks, partial(_differentiate, chart), len(chart)))


def sum_moments(problem: WeightedData, compute_values: Callable[[WeightedData], Array]) -> Moments:
    """The moments of the values (row, value) that `compute_values` returns for a partition."""
    return problem.sum_partitions(lambda rows: (Moments.from_rows(compute_values(rows), rows.counts),))[0]


def _sum_chunks(
    function: Callable[[WeightedData], tuple[Moments, Array]], width: int, problem: WeightedData
) -> tuple[Moments, Array]:
    chunk_count = -(-len(problem) // max(MIN_CHUNK_ROWS, MAX_CHUNK_VALUES // max(width, 1)))
    chunks = np.array_split(np.arange(len(problem)), chunk_count)
    return reduce(add_tuples, (function(problem.take(indices, problem.counts[indices])) for indices in chunks))


def _differentiate(chart: Chart, problem: WeightedData) -> tuple[Moments, Array]:
    row_scores, derivatives = differentiate_rows(problem, chart, list_parts(problem, chart))
    return Moments.from_rows(row_scores, problem.counts), derivatives
