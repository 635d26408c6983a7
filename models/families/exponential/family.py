"""Exponential families: one definition gives the density, EM and the Bregman divergence."""

from abc import abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from mixzoo.core.arrays import Array, Params
from mixzoo.core.errors import MixzooError
from mixzoo.datasets.tables.frames import as_frame
from mixzoo.datasets.tables.numbers import Support, as_numbers, reject_constant_columns
from mixzoo.models.component import ComponentModel
from mixzoo.models.divergences import Divergence
from mixzoo.models.families.exponential.model import ExponentialModel, unstack_means
from mixzoo.models.families.exponential.priors import ExponentialPrior, Marginal
from mixzoo.models.families.numeric import read_training_numbers
from mixzoo.models.family import Family
from mixzoo.models.parameters.constraints import REAL, Constraint, Interval, Range
from mixzoo.models.parameters.labels import resolve_column_names, validate_parameter
from mixzoo.models.priors import Prior

RELATIVE_STEP = 1e-6  # of central differences in the means
MAX_CHUNK_VALUES = 100_000  # bounds the memory for features while the pooled means are computed


@dataclass(frozen=True, repr=False)
class ExponentialFamily(Family):
    """Columns that are independent within a cluster, each with ln p(x) = η · T(x) - n A(η) + ln h(x).

    A subclass declares its `support` and implements the methods below, which work elementwise on arrays.
    The size n is 1, unless the family has an exposure or a number of trials.
    """

    support: ClassVar[Support] = Support()
    max_mean: ClassVar[float] = np.inf  # of a count, per unit of size
    # The bounds that the intervals of `parameters` respect, by name.
    parameter_ranges: ClassVar[dict[str, Range]] = {"rate": (0, np.inf), "shape": (0, np.inf), "probability": (0, 1)}

    @abstractmethod
    def statistics(self, x: Array) -> Sequence[Array]:
        """The sufficient statistics T(x)."""

    @abstractmethod
    def natural(self, *means: Array) -> Sequence[Array]:
        """The natural parameters η under which the statistics have these `means`."""

    @abstractmethod
    def log_partition(self, *natural: Array) -> Array:
        """The log-partition function A(η)."""

    def log_base(self, x: Array, size: Array) -> Array | float:
        """The log base measure ln h(x)."""
        return 0.0

    @abstractmethod
    def parameters(self, *means: Array) -> dict[str, Array]:
        """The reported parameters by name, from the `means` of the statistics."""

    @abstractmethod
    def sample(self, rng: np.random.Generator, size: Array, *means: Array) -> Array:
        """One random value for each entry of `means`."""

    def means(self, **parameters: Array) -> Sequence[Array]:
        """The inverse of `parameters`. `Mixture.with_params` and `marginals` need it."""
        raise MixzooError(f"{self.name} defines no `means` method, so it cannot be built from given parameters.")

    def marginals(self, *pooled: Array) -> dict[str, Marginal]:
        """A weak prior for each of `parameters`, given the statistics' means over all the data. It needs `means`."""
        raise MixzooError(f"{self.name} defines no `marginals` method.")

    def increments(self, *totals: Array) -> tuple[Array, Array] | None:
        """For a single conjugate marginal, the increments of a and b from the sums of the statistics and sizes."""
        return None

    @property
    def size(self) -> Hashable:
        """The size n: a number, or the name of the column that holds it."""
        return 1

    def check_sizes(self, values: Array, sizes: Array) -> tuple[Array | bool, str]:
        """A mask of the `values` that are impossible at their `sizes`, and the reason for the error message."""
        return False, ""

    def expected(self, means: Array) -> Array:
        """The mean of x per unit of size, from the `means` of the statistics (..., statistic)."""
        if self._has_identity_statistic:
            return means[..., 0]
        replicated_means = np.moveaxis(np.broadcast_to(means, (4000, *means.shape)), -1, 0)
        return np.asarray(self.sample(np.random.default_rng(0), np.ones(1), *replicated_means).mean(axis=0))

    def compute_natural_jacobian(self, means: Array) -> Array:
        """The derivatives (..., statistic, statistic) of η in `means` (..., statistic); by default, numerical."""
        derivatives = []
        for index, direction in enumerate(np.eye(means.shape[-1])):
            step = RELATIVE_STEP * np.where(means[..., [index]] == 0, 1, abs(means[..., [index]]))
            upper = np.stack(self.natural(*unstack_means(means + step * direction)), axis=-1)
            lower = np.stack(self.natural(*unstack_means(means - step * direction)), axis=-1)
            derivatives.append((upper - lower) / (2 * step))
        return np.stack(derivatives, axis=-1)

    @property
    def extra_columns(self) -> tuple[Hashable, ...]:
        return (self.size,) if isinstance(self.size, str) else ()

    @property
    def value_range(self) -> tuple[float, float]:
        # The bounds of x per unit of size.
        return self.support.low, min(self.support.high, self.max_mean)

    @property
    def mean_constraint(self) -> Constraint:
        # The range of any statistic other than x is unknown, so its mean is used as a local coordinate.
        return Interval(*self.value_range) if self._has_identity_statistic and self._n_statistics == 1 else REAL

    @property
    def has_marginals(self) -> bool:
        return (
            type(self).marginals is not ExponentialFamily.marginals
            or type(self).create_prior is not ExponentialFamily.create_prior
        )

    def create_prior(self, model: ExponentialModel) -> Prior:
        return ExponentialPrior(model, self.marginals(*model.pooled_means.T))

    def bind(self, data: Any, weights: Array) -> ComponentModel:
        frame = as_frame(data)
        typical_sizes = np.ones(1)
        if self.extra_columns:
            sizes = as_numbers(as_frame(frame, self.extra_columns), Support(0), self.name)[:, 0]
            typical_sizes = compute_typical_values(np.nan_to_num(sizes), weights)
        responses = frame.drop(columns=list(self.extra_columns))
        columns, values, _ = read_training_numbers(responses, weights, self.support, self.name)
        if not self.support.whole and len(self.statistics(values[:1])) > 1:
            reject_constant_columns(values, columns)
        provisional_model = ExponentialModel(columns, self, np.zeros(0), typical_sizes)
        rows = provisional_model.encoder.encode(frame)[weights > 0]
        pooled_means = _compute_pooled_means(provisional_model, rows, weights[weights > 0])
        return ExponentialModel(columns, self, pooled_means, typical_sizes)

    def declare(self, *, columns: Sequence[Hashable] | None = None, **parameters: Any) -> tuple[ComponentModel, Params]:
        with np.errstate(all="ignore"):
            names = list(self.parameters(*(0.5 * statistic for statistic in self.statistics(np.array(1.0)))))
            usage = f"{self.name} takes the parameters {', '.join(names)}."
            if not parameters or not parameters.keys() <= set(names):
                raise MixzooError(usage)
            template = max(parameters.values(), key=np.ndim)
            columns = resolve_column_names(template, columns)
            shape = len(template), len(columns)
            arrays = {name: validate_parameter(name, values, shape) for name, values in parameters.items()}
            try:
                means = np.stack(self.means(**arrays), axis=-1)
            except TypeError:
                raise MixzooError(usage) from None
            model = ExponentialModel(columns, self, means.mean(axis=0), np.ones(1))
            if np.isnan(model.compute_coefficients(means)[0]).any():
                raise MixzooError(f"The values of {', '.join(parameters)} are outside the range of {self.name}.")
        return model, {"mean": means}

    def divergence(self) -> Divergence:
        """The Bregman divergence whose generator is the convex conjugate of the log-partition function."""
        if self._n_statistics > 1:
            return super().divergence()
        is_closed = self.support.closed and self.support.whole
        low, high = self.value_range
        return Divergence(
            generator=self._compute_conjugate,
            gradient=self._compute_link,
            low=low,
            high=high,
            closed=(is_closed, is_closed),
            statistic=None if self._has_identity_statistic else self._compute_statistic,
            name=self.name,
            is_elementwise=True,
        )

    @property
    def _n_statistics(self) -> int:
        return len(self.statistics(np.ones(1)))

    @property
    def _has_identity_statistic(self) -> bool:
        """Whether the first statistic is x itself."""
        probe = np.array([0.25, 0.75])
        return np.array_equal(self.statistics(probe)[0], probe)

    def _compute_statistic(self, x: Array) -> Array:
        return self.statistics(x)[0]

    def _compute_link(self, mean: Array) -> Array:
        with np.errstate(all="ignore"):
            return self.natural(mean)[0]

    def _compute_conjugate(self, mean: Array) -> Array:
        natural = self._compute_link(mean)
        if self.support.whole:  # a mean on the boundary has an infinite natural parameter
            natural = np.clip(natural, -700, 700)
        return natural * mean - self.log_partition(natural)


def compute_typical_values(values: Array, weights: Array) -> Array:
    """64 equally spaced weighted quantiles of `values`, from which simulation samples uniformly."""
    return np.quantile(values, (np.arange(64) + 0.5) / 64, method="inverted_cdf", weights=weights)


def _compute_pooled_means(model: ExponentialModel, rows: Array, weights: Array) -> Array:
    """The weighted means (column, statistic) of the statistics, per unit of size."""
    n_chunks = 1 + rows.size // MAX_CHUNK_VALUES
    chunks = zip(np.array_split(weights, n_chunks), np.array_split(rows, n_chunks), strict=True)
    totals = model.split_sums(sum(chunk_weights @ model.compute_features(chunk) for chunk_weights, chunk in chunks))
    return (totals[:-1] / np.maximum(totals[-1], 1e-300)).T
