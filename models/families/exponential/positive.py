"""Exponential families for positive numbers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import digamma, gammaln, zeta

from mixzoo.core.arrays import Array
from mixzoo.datasets.tables.numbers import Support
from mixzoo.models.divergences import Divergence
from mixzoo.models.families.exponential.family import ExponentialFamily
from mixzoo.models.families.exponential.model import ExponentialModel
from mixzoo.models.families.exponential.polygamma import solve_gamma_shapes
from mixzoo.models.families.exponential.priors import GammaPrior, Marginal
from mixzoo.models.parameters.constraints import Constraint
from mixzoo.models.priors import Prior


@dataclass(frozen=True, repr=False)
class Exponential(ExponentialFamily, tag="exponential"):
    """Waiting times with density `rate` exp(-`rate` x), and mean 1 / `rate`."""

    description = "waiting times"

    support = Support(0)

    def statistics(self, x: Array) -> Sequence[Array]:
        return [x]

    def natural(self, *means: Array) -> Sequence[Array]:
        return [-1 / means[0]]

    def compute_natural_jacobian(self, means: Array) -> Array:
        return (1 / means**2)[..., np.newaxis]

    def log_partition(self, *natural: Array) -> Array:
        return -np.log(-natural[0])

    def parameters(self, *means: Array) -> dict[str, Array]:
        return {"rate": 1 / means[0]}

    def means(self, rate: Array) -> Sequence[Array]:  # type: ignore[override]
        return [np.where(rate > 0, 1 / rate, np.nan)]

    def marginals(self, *pooled: Array) -> dict[str, Marginal]:
        return {"rate": Marginal("gamma", 1.0, pooled[0] / 10)}

    def increments(self, *totals: Array) -> tuple[Array, Array]:
        return totals[1], totals[0]

    def sample(self, rng: np.random.Generator, size: Array, *means: Array) -> Array:
        return rng.exponential(means[0])


class GammaMeans(Constraint):
    """Pairs (E[x], E[ln x]) on the last axis. By Jensen's inequality, s = ln E[x] - E[ln x] is positive.

    The unconstrained coordinates are ln E[x] and ln s.
    """

    def count_free(self, shape: tuple[int, ...]) -> int:
        return math.prod(shape)

    def to_unconstrained(self, values: Array, reference: Array) -> Array:
        log_mean = np.log(values[..., 0])
        return np.stack([log_mean, np.log(log_mean - values[..., 1])], axis=-1).reshape(len(values), -1)

    def from_unconstrained(self, vector: Array, reference: Array) -> Array:
        log_mean, log_s = np.unstack(vector.reshape(len(vector), *reference.shape), axis=-1)
        return np.stack([np.exp(log_mean), log_mean - np.exp(log_s)], axis=-1)


@dataclass(frozen=True, repr=False)
class Gamma(ExponentialFamily, tag="gamma"):
    """Positive numbers with density proportional to x^(`shape` - 1) exp(-`rate` x)."""

    description = "positive amounts"

    support = Support(0, closed=False)

    @property
    def mean_constraint(self) -> Constraint:
        return GammaMeans()

    def statistics(self, x: Array) -> Sequence[Array]:
        return [x, np.log(x)]

    def natural(self, *means: Array) -> Sequence[Array]:
        log_mean_ratio = np.log(means[0]) - means[1]
        shape = solve_gamma_shapes(np.ravel(log_mean_ratio)).reshape(np.shape(log_mean_ratio))
        return [-shape / means[0], shape]

    def compute_natural_jacobian(self, means: Array) -> Array:
        # The inverse of the covariance matrix of (x, ln x).
        negative_rate, shape = self.natural(means[..., 0], means[..., 1])
        trigamma = zeta(2, shape)
        entries = np.stack([trigamma * negative_rate**2, negative_rate, negative_rate, shape], axis=-1)
        return (entries / (shape * trigamma - 1)[..., np.newaxis]).reshape(*shape.shape, 2, 2)

    def log_partition(self, *natural: Array) -> Array:
        return gammaln(natural[1]) - natural[1] * np.log(-natural[0])

    def log_base(self, x: Array, size: Array) -> Array:
        return -np.log(x)

    def parameters(self, *means: Array) -> dict[str, Array]:
        natural = self.natural(*means)
        return {"shape": natural[1], "rate": -natural[0]}

    def means(self, shape: Array, rate: Array) -> Sequence[Array]:  # type: ignore[override]
        return [shape / rate, digamma(shape) - np.log(rate)]

    def sample(self, rng: np.random.Generator, size: Array, *means: Array) -> Array:
        natural = self.natural(*means)
        return np.maximum(rng.gamma(natural[1], -1 / natural[0]), 1e-300)

    def create_prior(self, model: ExponentialModel) -> Prior:
        mean_marginal = Marginal("gamma", 1.0, 0.5 / model.pooled_means[:, 0])
        return GammaPrior(model, {"shape": Marginal("gamma", 1.0, 0.05), "mean": mean_marginal})

    def divergence(self) -> Divergence:
        """At any fixed shape, the divergence is proportional to that of `Exponential`."""
        return Exponential().divergence()
