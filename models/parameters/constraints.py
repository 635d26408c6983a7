"""The spaces that parameters lie in, each with a bijection onto unconstrained real numbers."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from mixzoo.core.arrays import Array

Range = tuple[Array | float, Array | float]  # the lowest and the highest value

MIN_POSITIVE = 1e-300  # keeps the logarithm of an estimate on the boundary finite


class Constraint(ABC):
    """The space of one parameter, over all clusters.

    `values` are shaped (run, cluster, ...) and `vector` (run, free parameter). `reference` (cluster, ...) is one
    valid value: it gives the shape, whatever is not free, and the centre of a chart that is only local.
    """

    @abstractmethod
    def count_free(self, shape: tuple[int, ...]) -> int:
        """The number of free continuous parameters in a value of `shape` (cluster, ...)."""

    @abstractmethod
    def to_unconstrained(self, values: Array, reference: Array) -> Array:
        """The vector of `values`."""

    @abstractmethod
    def from_unconstrained(self, vector: Array, reference: Array) -> Array:
        """The values of `vector`."""

    def get_range(self) -> Range:
        """The bounds of every entry."""
        return -math.inf, math.inf


@dataclass(frozen=True)
class Interval(Constraint):
    """Each entry lies between `low` and `high`. The transform is the identity, a logarithm or a logit."""

    low: float = -math.inf
    high: float = math.inf

    def get_range(self) -> Range:
        return self.low, self.high

    def count_free(self, shape: tuple[int, ...]) -> int:
        return math.prod(shape)

    def to_unconstrained(self, values: Array, reference: Array) -> Array:
        vector = values.reshape(len(values), -1)
        match math.isfinite(self.low), math.isfinite(self.high):
            case True, True:
                return logit(np.clip((vector - self.low) / (self.high - self.low), MIN_POSITIVE, 1 - 2**-53))
            case True, False:
                return np.log(np.maximum(vector - self.low, MIN_POSITIVE))
            case False, True:
                return np.log(np.maximum(self.high - vector, MIN_POSITIVE))
        return vector

    def from_unconstrained(self, vector: Array, reference: Array) -> Array:
        values = vector.reshape(len(vector), *reference.shape)
        match math.isfinite(self.low), math.isfinite(self.high):
            case True, True:
                return self.low + (self.high - self.low) * expit(values)
            case True, False:
                return self.low + np.exp(values)
            case False, True:
                return self.high - np.exp(values)
        return values


@dataclass(frozen=True)
class Simplex(Constraint):
    """The last axis is consecutive segments of `sizes` entries, by default one, that each sum to 1.

    The transform is the log-odds of each entry against that which is largest in its segment of the reference, so
    that a probability near 0 affects one coordinate only.
    """

    sizes: tuple[int, ...] | None = None

    def get_range(self) -> Range:
        return 0.0, 1.0

    def count_free(self, shape: tuple[int, ...]) -> int:
        return math.prod(shape[:-1]) * (shape[-1] - len(self.sizes or shape[-1:]))

    def to_unconstrained(self, values: Array, reference: Array) -> Array:
        starts, sizes = self._get_segments(reference)
        logs = np.log(np.maximum(values, MIN_POSITIVE))
        is_pivot = self._find_pivots(reference)
        pivots = logs[:, is_pivot].reshape(*values.shape[:-1], len(starts))
        return np.asarray(logs - pivots.repeat(sizes, -1))[:, ~is_pivot]

    def from_unconstrained(self, vector: Array, reference: Array) -> Array:
        starts, sizes = self._get_segments(reference)
        log_odds = np.zeros((len(vector), *reference.shape))
        log_odds[:, ~self._find_pivots(reference)] = vector
        odds = np.exp(log_odds - np.maximum.reduceat(log_odds, starts, -1).repeat(sizes, -1))
        return odds / np.add.reduceat(odds, starts, -1).repeat(sizes, -1)

    def _find_pivots(self, reference: Array) -> Array:
        """A mask of the largest entry of each segment."""
        starts, sizes = self._get_segments(reference)
        order = np.lexsort([-reference, np.broadcast_to(starts.repeat(sizes), reference.shape)])
        is_pivot = np.zeros(reference.shape, bool)
        np.put_along_axis(is_pivot, order[..., starts], True, -1)
        return is_pivot

    def _get_segments(self, reference: Array) -> tuple[Array, Array]:
        sizes = np.array(self.sizes or reference.shape[-1:])
        return sizes.cumsum() - sizes, sizes


@dataclass(frozen=True)
class Fixed(Constraint):
    """No free continuous parameter: a value that is given, derived from others or, if `is_discrete`, a discrete one."""

    is_discrete: bool = False

    def count_free(self, shape: tuple[int, ...]) -> int:
        return 0

    def to_unconstrained(self, values: Array, reference: Array) -> Array:
        return np.empty((len(values), 0))

    def from_unconstrained(self, vector: Array, reference: Array) -> Array:
        return np.repeat(reference[np.newaxis], len(vector), axis=0)


REAL = Interval()
POSITIVE = Interval(0)
PROBABILITY = Interval(0, 1)
FIXED = Fixed()
DISCRETE = Fixed(is_discrete=True)


def get_covariance_range(size: int) -> Range:
    """The bounds of the entries of a covariance matrix."""
    return np.where(np.eye(size), 0, -np.inf), np.inf
