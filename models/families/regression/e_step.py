"""The E step of a regression. Its statistics are the normal equations of one Newton step, so partitions add up."""

from collections.abc import Callable
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from mixzoo.core.arrays import Array, Params
from mixzoo.models.component import EStep
from mixzoo.models.e_steps.linear import FeatureCache
from mixzoo.models.families.regression.coefficients import CoefficientLayout
from mixzoo.models.families.regression.responses.base import Derivatives, Outcomes, Response

MAX_CHUNK_VALUES = 200_000  # of the curvatures that are held at once


@cache
def get_pair_indices(size: int) -> tuple[Array, Array, Array]:
    """The row and the column of each entry of a packed symmetric matrix, and the packed index of each entry."""
    rows, columns = np.tril_indices(size)
    entries = np.empty((size, size), np.intp)
    entries[rows, columns] = entries[columns, rows] = np.arange(len(rows))
    return rows, columns, entries


def _compute_outer_products(design: Array) -> Array:
    terms = np.ascontiguousarray(design.T)
    products = np.empty((len(terms) * (len(terms) + 1) // 2, len(design)))
    for index, term in enumerate(terms):
        start = index * (index + 1) // 2
        np.multiply(terms[: index + 1], term, out=products[start : start + index + 1])
    return products.T


class Observations:
    """The observations that have a response, unit after unit. `design` (observation, term) is standardized."""

    def __init__(self, outcomes: Outcomes, design: Array, unit_sizes: Array) -> None:
        self.outcomes, self.design, self.unit_sizes = outcomes, design, unit_sizes
        self.starts, self.is_ungrouped = np.r_[0, unit_sizes.cumsum()], bool((unit_sizes == 1).all())

    @cached_property
    def products(self) -> FeatureCache:
        """The packed outer product of each row of the design."""
        return FeatureCache(self.design, _compute_outer_products, len(get_pair_indices(self.design.shape[1])[0]))

    @cached_property
    def extent(self) -> tuple[Array, Array]:
        """A matrix S and a vector m such that |x'b| is at most both √(b'Sb) and m'|b|, for every design row x."""
        moments = self.design.T @ self.design
        leverages = np.vecdot(self.design @ np.linalg.pinv(moments, hermitian=True), self.design)
        return moments * leverages.max(initial=0), abs(self.design).max(axis=0, initial=0)

    def sum_by_unit(self, values: Array, span: slice) -> Array:
        """The sums (..., unit) of `values` (..., observation) of the units in `span`."""
        if self.is_ungrouped:
            return values
        is_observed, sums = self.unit_sizes[span] > 0, np.zeros((*values.shape[:-1], span.stop - span.start))
        if is_observed.any():
            sums[..., is_observed] = np.add.reduceat(
                values, self.starts[span][is_observed] - self.starts[span.start], -1
            )
        return sums


class NormalEquations(NamedTuple):
    """The statistics, each shaped (run, cluster, ...). A full Newton step solves `information` b = `targets`."""

    information: Array
    targets: Array
    sizes: Array  # the sums of the observations' memberships
    square_sums: Array  # and of their squares
    terms: Array  # (term, run, cluster)

    @classmethod
    def from_statistics(cls, statistics: Array, layout: CoefficientLayout) -> NormalEquations:
        count = len(layout.term_indices)
        information, others = statistics[..., : count**2], statistics[..., count * (count + 1) :].transpose(2, 0, 1)
        information = information.reshape(*statistics.shape[:2], count, count)
        return cls(information, statistics[..., count**2 : count * (count + 1)], others[0], others[1], others[2:])

    def compute_quadratic(self, coefficients: Array) -> Array:
        return np.asarray(np.vecdot(np.matvec(self.information, coefficients) - 2 * self.targets, coefficients))


class RegressionEStep(EStep):
    is_divisible = True

    def __init__(self, observations: Observations, response: Response, layout: CoefficientLayout, params: Params):
        self.observations, self.response, self.layout, self.params = observations, response, layout, params
        coefficients = layout.expand_coefficients(layout.join_coefficients(params))
        self.shape, term_count = coefficients.shape[:3], coefficients.shape[3]
        self.coefficients = coefficients.reshape(-1, term_count)
        self.information = np.zeros((*self.shape, self.shape[2], term_count * (term_count + 1) // 2))
        self.targets, self.sums = np.zeros(coefficients.shape), np.zeros((*self.shape[:2], 2 + response.term_count))
        self.chunk_size = max(128, MAX_CHUNK_VALUES // (len(self.coefficients) * self.shape[2]))
        self._last_chunk: tuple[slice, Outcomes, Array, Callable[[], Derivatives]] | None = None

    def _split_observations(self, span: slice) -> list[slice]:
        first, last = self.observations.starts[span.start], self.observations.starts[span.stop]
        return [slice(start, min(start + self.chunk_size, last)) for start in range(first, last, self.chunk_size)]

    def _compute_predictors(self, rows: slice) -> tuple[Outcomes, Array]:
        outcomes = Outcomes(*(values[..., rows] for values in self.observations.outcomes))
        predictors = (self.coefficients @ self.observations.design[rows].T).reshape(*self.shape, -1)
        predictors += self.response.slope_sign * outcomes.offsets
        return outcomes, predictors

    def compute_log_density(self, span: slice) -> Array:
        first = self.observations.starts[span.start]
        values = np.empty((*self.shape[:2], self.observations.starts[span.stop] - first))
        for rows in self._split_observations(span):
            outcomes, predictors = self._compute_predictors(rows)
            log_density, differentiate = self.response.evaluate(outcomes, predictors, self.params)
            np.add(log_density, outcomes.constants, out=values[..., rows.start - first : rows.stop - first])
            self._last_chunk = rows, outcomes, predictors, differentiate
        return self.observations.sum_by_unit(values, span)

    def accumulate_statistics(self, span: slice, memberships: Array) -> None:
        observations, is_first = self.observations, self.params["is_start"] > 0
        if not observations.is_ungrouped:
            memberships = memberships.repeat(observations.unit_sizes[span], axis=2)
        first, has_starts = observations.starts[span.start], is_first.any()
        for rows in self._split_observations(span):
            if self._last_chunk and self._last_chunk[0] == rows and not has_starts:
                _, outcomes, predictors, differentiate = self._last_chunk
            else:
                outcomes, predictors = self._compute_predictors(rows)
                if has_starts and (start := self.response.compute_start_predictors(outcomes)) is not None:
                    predictors[is_first] = start
                differentiate = self.response.evaluate(outcomes, predictors, self.params)[1]
            scores, curvatures, terms = differentiate()
            weights = memberships[..., rows.start - first : rows.stop - first]
            working = curvatures * (predictors - self.response.slope_sign * outcomes.offsets)[:, :, np.newaxis]
            working = working[:, :, 0] if self.shape[2] == 1 else working.sum(axis=3)
            working += scores
            working *= weights[:, :, np.newaxis]
            self.targets += np.dot(working.reshape(-1, weights.shape[2]), observations.design[rows]).reshape(
                self.targets.shape
            )
            weighted = (curvatures * weights[:, :, np.newaxis, np.newaxis]).reshape(-1, weights.shape[2])
            self.information += np.dot(weighted, observations.products[rows]).reshape(self.information.shape)
            self.sums[..., 0] += weights.sum(axis=2)
            for index, values in enumerate([weights, *terms], 1):
                self.sums[..., index] += np.vecdot(weights, np.broadcast_to(values, weights.shape))

    def get_statistics(self) -> Array:
        expansion, batch_shape = self.layout.expansion, self.shape[:2]
        information = self.information[..., get_pair_indices(self.targets.shape[3])[2]].swapaxes(3, 4)
        information = expansion @ information.reshape(*batch_shape, expansion.shape[1], -1) @ expansion.T
        targets = self.targets.reshape(*batch_shape, -1) @ expansion.T
        return np.concatenate([information.reshape(*batch_shape, -1), targets, self.sums], axis=2)
