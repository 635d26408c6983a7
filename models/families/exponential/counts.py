"""Exponential families for counts."""

import numbers
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from scipy.special import gammaln, xlogy

from mixzoo.core.arrays import Array
from mixzoo.core.errors import MixzooError
from mixzoo.core.messages import Argument, Message
from mixzoo.core.sparse import SparseRows, is_high_dimensional
from mixzoo.datasets.tables.numbers import Support
from mixzoo.models.component import ComponentModel
from mixzoo.models.families.exponential.family import ExponentialFamily
from mixzoo.models.families.exponential.model import ExponentialModel, ExponentialTermModel
from mixzoo.models.families.exponential.priors import Marginal
from mixzoo.models.families.numeric import compute_weighted_mean, read_training_counts
from mixzoo.models.families.terms.model import DEFAULT_FLOOR_COUNT, compute_floor_counts, validate_floor_count

COUNT_SUPPORT = Support(0, whole=True)


class _SparseCountFamily(ExponentialFamily):
    """A family whose only statistic is x and whose ln h(0) is 0, so that zeros need not be stored if its size is 1."""

    floor_count: float

    @property
    def accepts_sparse_rows(self) -> bool:
        return self.size == 1

    def bind(self, data: Any, weights: Array) -> ComponentModel:
        if not self.accepts_sparse_rows:
            return super().bind(data, weights)
        columns, rows, row_weights = read_training_counts(data, weights, self.support, self.name)
        if isinstance(rows, SparseRows):
            pooled_means = row_weights @ rows.matrix / row_weights.sum()
        else:
            pooled_means = compute_weighted_mean(rows, row_weights)
        fields = columns, self, pooled_means.clip(*self.value_range)[:, np.newaxis], np.ones(1)
        if not is_high_dimensional(rows):
            return ExponentialModel(*fields)
        floor = compute_floor_counts(rows, self.floor_count) / (row_weights.sum() + 2 * self.floor_count)
        return ExponentialTermModel(*fields, floor=floor)


@dataclass(frozen=True, repr=False)
class Poisson(_SparseCountFamily, tag="poisson"):
    """Counts with mean λ = `rate` times the exposure: p(x) = λ^x exp(-λ) / x!.

    Parameters
    ----------
    exposure
        The name of the column that holds each row's exposure, such as a time at risk.
    floor_count
        For data with over 100 columns and over 75% zeros, like term counts: no rate is below that of this many
        occurrences in all the training rows. 0 gives the unconstrained estimate.
    """

    exposure: str | None = None
    floor_count: float = field(default=DEFAULT_FLOOR_COUNT, kw_only=True)

    description = "counts"

    support = COUNT_SUPPORT

    def __post_init__(self) -> None:
        validate_floor_count(self.floor_count)
        if not isinstance(self.exposure, str | None):
            raise MixzooError(
                t"{Argument('exposure')} must be the name of a column. Add the exposures to the data as a column.",
                value=self.exposure,
            )

    @property
    def size(self) -> Hashable:
        return self.exposure or 1

    def check_sizes(self, values: Array, sizes: Array) -> tuple[Array | bool, str]:
        return (values > 0) & (sizes == 0), "is impossible with an exposure of 0."

    def statistics(self, x: Array) -> Sequence[Array]:
        return [x]

    def natural(self, *means: Array) -> Sequence[Array]:
        return [np.log(means[0])]

    def compute_natural_jacobian(self, means: Array) -> Array:
        return (1 / means)[..., np.newaxis]

    def log_partition(self, *natural: Array) -> Array:
        return np.exp(natural[0])

    def log_base(self, x: Array, size: Array) -> Array:
        return (xlogy(x, size) if self.exposure else 0) - gammaln(x + 1)

    def parameters(self, *means: Array) -> dict[str, Array]:
        return {"rate": means[0]}

    def means(self, rate: Array) -> Sequence[Array]:  # type: ignore[override]
        return [rate]

    def marginals(self, *pooled: Array) -> dict[str, Marginal]:
        return {"rate": Marginal("gamma", 1.0, 1 / np.where(pooled[0] > 0, pooled[0], 1))}

    def increments(self, *totals: Array) -> tuple[Array, Array]:
        return totals[0], totals[1]

    def sample(self, rng: np.random.Generator, size: Array, *means: Array) -> Array:
        return rng.poisson(size * means[0])


@dataclass(frozen=True, repr=False)
class Bernoulli(_SparseCountFamily, tag="bernoulli"):
    """0 or 1, or False and True. With `probability` π, p(x) = π^x (1 - π)^(1 - x).

    Parameters
    ----------
    floor_count
        For data with over 100 columns and over 75% zeros, like term counts: no probability is below that of this many
        occurrences in all the training rows. 0 gives the unconstrained estimate.
    """

    floor_count: float = field(default=DEFAULT_FLOOR_COUNT, kw_only=True)

    description = "0 or 1"

    support = Support(0, 1, whole=True)
    max_mean = 1.0

    def __post_init__(self) -> None:
        validate_floor_count(self.floor_count)

    def statistics(self, x: Array) -> Sequence[Array]:
        return [x]

    def natural(self, *means: Array) -> Sequence[Array]:
        return [np.log(means[0] / (1 - means[0]))]

    def compute_natural_jacobian(self, means: Array) -> Array:
        return (1 / (means * (1 - means)))[..., np.newaxis]

    def log_partition(self, *natural: Array) -> Array:
        return np.log1p(np.exp(natural[0]))

    def parameters(self, *means: Array) -> dict[str, Array]:
        return {"probability": means[0]}

    def means(self, probability: Array) -> Sequence[Array]:  # type: ignore[override]
        return [probability]

    def marginals(self, *pooled: Array) -> dict[str, Marginal]:
        return {"probability": Marginal("beta", 1.0, 1.0)}

    def increments(self, *totals: Array) -> tuple[Array, Array]:
        return totals[0], totals[1] - totals[0]

    def sample(self, rng: np.random.Generator, size: Array, *means: Array) -> Array:
        return rng.binomial(size.astype(np.int64), means[0])


@dataclass(frozen=True, repr=False)
class Binomial(Bernoulli, tag="binomial"):
    """Successes in n independent trials with `probability` π: p(x) = C(n, x) π^x (1 - π)^(n - x).

    Parameters
    ----------
    trials
        The number of trials, or the name of the column that holds it.
    """

    trials: int | str | None = None
    floor_count: ClassVar[float] = 0.0  # type: ignore[misc]  # not an option of this family

    description = "successes out of a number of trials"

    support = COUNT_SUPPORT

    def __post_init__(self) -> None:
        if not (isinstance(self.trials, str) or (isinstance(self.trials, numbers.Integral) and self.trials >= 1)):
            raise MixzooError(
                t"Binomial needs {Argument('trials')}: a positive integer, or the name of the column that holds it.",
                value=self.trials,
            )

    @property
    def size(self) -> Hashable:
        return self.trials

    @property
    def accepts_sparse_rows(self) -> bool:
        return False

    def check_sizes(self, values: Array, sizes: Array) -> tuple[Array | bool, str]:
        is_invalid = (values > sizes) | ((sizes != np.rint(sizes)) & (values >= 0))
        argument = Argument("trials", self.trials)
        return is_invalid, Message(t"needs an integer number of trials that is at least as large ({argument}).")

    def log_base(self, x: Array, size: Array) -> Array:
        return gammaln(size + 1) - gammaln(x + 1) - gammaln(size - x + 1)


@dataclass(frozen=True, repr=False)
class Geometric(ExponentialFamily, tag="geometric"):
    """Failures before the first success of `probability` π: p(x) = π (1 - π)^x, for x = 0, 1, ..."""

    description = "failures before a success"

    support = COUNT_SUPPORT

    def statistics(self, x: Array) -> Sequence[Array]:
        return [x]

    def natural(self, *means: Array) -> Sequence[Array]:
        return [np.where(means[0] < 0, np.nan, -np.log1p(1 / means[0]))]

    def compute_natural_jacobian(self, means: Array) -> Array:
        return (1 / (means * (1 + means)))[..., np.newaxis]

    def log_partition(self, *natural: Array) -> Array:
        return -np.log(-np.expm1(natural[0]))

    def parameters(self, *means: Array) -> dict[str, Array]:
        return {"probability": 1 / (1 + means[0])}

    def means(self, probability: Array) -> Sequence[Array]:  # type: ignore[override]
        return [np.where(probability > 0, 1 / probability - 1, np.nan)]

    def marginals(self, *pooled: Array) -> dict[str, Marginal]:
        return {"probability": Marginal("beta", 1.0, np.maximum(pooled[0], 1))}

    def increments(self, *totals: Array) -> tuple[Array, Array]:
        return totals[1], totals[0]

    def sample(self, rng: np.random.Generator, size: Array, *means: Array) -> Array:
        return rng.geometric(1 / (1 + means[0])) - 1
