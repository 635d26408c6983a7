"""Structural models of one distal outcome. The parameters are each component's means of the sufficient statistics."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from mixzoo.core.arrays import Array
from mixzoo.core.errors import DataError, FitError
from mixzoo.core.formatting import format_values, to_python_scalar
from mixzoo.core.messages import Argument
from mixzoo.datasets.tables.numbers import Support, as_numbers
from mixzoo.inference.three_step.structural import Linearization, Quantity
from mixzoo.inference.three_step.variables import infer_outcome_type

MAX_LEVELS = 50
MIN_MEAN = 1e-100  # of a probability or a count, so that its logarithm is finite
MIN_RELATIVE_VARIANCE = 1e-10
OVERDISPERSION_THRESHOLD = 3.0  # of a standard normal statistic


@dataclass(frozen=True, eq=False)
class Outcome(ABC):
    name: Hashable
    outcome_type: str
    statistics: Array  # (row, term)

    @property
    def is_conditional(self) -> bool:
        return False

    @property
    def title(self) -> str:
        return f"Outcome {self.name!r} ({self.outcome_type})"

    def take(self, indices: Array) -> Self:
        return replace(self, statistics=self.statistics[indices])

    def estimate_params(self, counts: Array, previous: Array | None = None) -> Array:
        return np.asarray(counts @ self.statistics / counts.sum(axis=1, keepdims=True))

    @abstractmethod
    def compute_log_density(self, params: Array) -> Array: ...

    @abstractmethod
    def compute_gradients(self, params: Array) -> Array:
        """The derivatives (component, row, term) of the log-density."""

    @abstractmethod
    def list_quantities(self, params: Array) -> list[Quantity]: ...

    def describe_misfit(self, params: Array, counts: Array) -> str:
        return ""

    def linearize(self, params: Array, counts: Array) -> Linearization:
        information = np.diag(counts.sum(axis=1).repeat(params.shape[1]))
        residuals = self.statistics - params[:, np.newaxis]
        return Linearization(residuals, 0.0, self.compute_gradients(params), information, np.ones(params.size, bool))


def _create_jacobian(params: Array, gradients: Array) -> Array:
    """The Jacobian of a quantity that depends only on its component's `params`, with `gradients` (..., term)."""
    return (np.eye(len(params))[..., np.newaxis] * np.broadcast_to(gradients, params.shape)).reshape(len(params), -1)


@dataclass(frozen=True, eq=False)
class ContinuousOutcome(Outcome):
    """Normal, with a variance for each component. The statistics are the standardized value and its square."""

    location: float
    scale: float

    def compute_log_density(self, params: Array) -> Array:
        means, variances = params[:, :1], params[:, 1:] - params[:, :1] ** 2
        if not variances.min() > MIN_RELATIVE_VARIANCE:
            raise FitError(
                t"Outcome {self.name!r} has variance 0 in a cluster, so its normal likelihood is unbounded."
                t" Set {Argument('method')} to 'bch', or declare another {Argument('outcome_type')}.",
                column=self.name,
            )
        return np.asarray(-((self.statistics[:, 0] - means) ** 2 / variances + np.log(variances)) / 2)

    def compute_gradients(self, params: Array) -> Array:
        means, variances = params[:, :1], params[:, 1:] - params[:, :1] ** 2
        standardized = (self.statistics[:, 0] - means) / variances
        by_variance = (standardized**2 - 1 / variances) / 2
        return np.stack([standardized - 2 * means * by_variance, by_variance], axis=-1)

    def list_quantities(self, params: Array) -> list[Quantity]:
        means, variances = params[:, 0], params[:, 1] - params[:, 0] ** 2
        mean_jacobian = _create_jacobian(params, np.array([self.scale, 0]))
        variance_jacobian = _create_jacobian(params, np.c_[-2 * means, np.ones(len(params))] * self.scale**2)
        name = str(self.name)
        return [
            Quantity("mean", name, self.location + self.scale * means, mean_jacobian, tested_variable=name),
            Quantity("variance", name, variances * self.scale**2, variance_jacobian, low=0.0),
        ]


@dataclass(frozen=True, eq=False)
class CountOutcome(Outcome):
    """Poisson. The statistic is the count."""

    def compute_log_density(self, params: Array) -> Array:
        return np.asarray(np.log(np.maximum(params, MIN_MEAN)) * self.statistics[:, 0] - params)

    def compute_gradients(self, params: Array) -> Array:
        return np.asarray(self.statistics / np.maximum(params, MIN_MEAN)[:, np.newaxis] - 1)

    def describe_misfit(self, params: Array, counts: Array) -> str:
        """A score test of overdispersion, with the posterior probabilities as the components."""
        values, proportions = self.statistics[:, 0], counts / counts.sum()
        excess = np.sum(proportions * ((values - params) ** 2 - values))
        effective_count = 1 / np.sum(proportions.sum(axis=0) ** 2)
        if excess < OVERDISPERSION_THRESHOLD * np.sqrt(2 * np.sum(proportions * params**2) / effective_count):
            return ""
        return (
            f"Outcome {self.name!r} varies more within the clusters than a Poisson count, which biases this method."
            " The method 'bch' assumes no distribution."
        )

    def list_quantities(self, params: Array) -> list[Quantity]:
        return [Quantity("mean", str(self.name), params[:, 0], np.eye(len(params)), 0.0, np.inf, str(self.name))]


@dataclass(frozen=True, eq=False)
class CategoricalOutcome(Outcome):
    """A probability for each of `levels`. The statistics are the indicators of all levels."""

    levels: tuple[Hashable, ...]
    reports_mean: bool  # of numeric levels

    @property
    def title(self) -> str:
        if self.outcome_type == "binary":
            return f"Outcome {self.name!r} (binary; the mean is the probability of {self.levels[1]!r})"
        return super().title

    def compute_log_density(self, params: Array) -> Array:
        return np.asarray(np.log(np.maximum(params, MIN_MEAN)) @ self.statistics.T)

    def compute_gradients(self, params: Array) -> Array:
        return np.asarray(self.statistics / np.maximum(params, MIN_MEAN)[:, np.newaxis])

    def list_quantities(self, params: Array) -> list[Quantity]:
        def combine(parameter: str, of: str, values: Array, is_tested: bool) -> Quantity:
            jacobian, variable = _create_jacobian(params, values), str(self.name) if is_tested else None
            return Quantity(parameter, of, params @ values, jacobian, values.min(), values.max(), variable)

        indicators = np.eye(len(self.levels))
        if self.outcome_type == "binary":
            return [combine("mean", str(self.name), indicators[1], True)]
        # The first probability is determined by the others, so the test omits it.
        quantities = [
            combine("probability", f"{self.name}, {level}", indicators[index], index > 0)
            for index, level in enumerate(self.levels)
        ]
        if self.reports_mean:
            quantities.append(combine("mean", str(self.name), np.array(self.levels, float), True))
        return quantities


def create_outcome(column: pd.Series, declared_type: str | None) -> Outcome:
    """The model of a `column` without missing values."""
    name, column = to_python_scalar(column.name), column.infer_objects()
    if column.nunique() < 2:
        problem = "is constant" if len(column) else "has no value"
        raise DataError(f"Outcome {name!r} {problem} in the fitted rows; leave it out.", column=name)
    outcome_type = declared_type or infer_outcome_type(column)
    if outcome_type == "count":
        counts = as_numbers(column.to_frame(), Support(0, whole=True), "a count outcome")
        return CountOutcome(name, outcome_type, counts)
    if outcome_type == "continuous":
        values = as_numbers(column.to_frame(), Support(), "a continuous outcome")
        location, scale = values.mean(), values.std()
        return ContinuousOutcome(name, outcome_type, ((values - location) / scale) ** [1, 2], location, scale)
    codes, unique_values = pd.factorize(column, sort=True)
    is_binary, is_numeric = outcome_type == "binary", column.dtype.kind in "iuf"
    if len(unique_values) > (max_levels := 2 if is_binary else MAX_LEVELS):
        raise DataError(
            t"Outcome {name!r} has {len(unique_values):,} values ({format_values(unique_values)}); a {outcome_type}"
            t" outcome has at most {max_levels}. Merge levels, or declare another {Argument('outcome_type')}.",
            column=name,
        )
    levels = tuple(int(value) if is_numeric and value % 1 == 0 else to_python_scalar(value) for value in unique_values)
    reports_mean = is_numeric and declared_type is None
    return CategoricalOutcome(name, outcome_type, np.eye(len(levels))[codes], levels, reports_mean)
