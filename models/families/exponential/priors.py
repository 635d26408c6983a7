"""Priors with an independent gamma or beta distribution for each named parameter, cluster and column."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import expit, logit

from mixzoo.core.arrays import Array, Params
from mixzoo.core.serialization import Saveable
from mixzoo.models.parameters.labels import create_index
from mixzoo.models.priors import GibbsContext, Prior, Variable, compute_beta_log_density, compute_gamma_log_density
from mixzoo.models.solvers.slice_sampling import run_slice_step


@dataclass(frozen=True, eq=False)
class Marginal(Saveable, tag="marginal-prior"):
    """Gamma(a, rate b) on a positive parameter, or Beta(a, b) on a probability."""

    kind: str  # "gamma" or "beta"
    a: Any
    b: Any

    def draw(self, rng: np.random.Generator, more_a: Array, more_b: Array) -> Array:
        """Samples from the distribution with `more_a` added to a and `more_b` added to b."""
        a, b = self.a + more_a, self.b + more_b
        if self.kind == "beta":
            return np.clip(rng.beta(a, b), 1e-300, 1 - 1e-16)
        return np.maximum(rng.standard_gamma(a) / b, 1e-300)

    def to_unconstrained(self, values: Array) -> Array:
        return logit(values) if self.kind == "beta" else np.log(values)

    def from_unconstrained(self, unconstrained: Array) -> Array:
        return expit(unconstrained) if self.kind == "beta" else np.exp(unconstrained)

    def log_density(self, free: Array) -> Array:
        """The log-density of `free`, the logarithm or logit of the parameter, up to a constant."""
        if self.kind == "beta":
            return self.a * free - (self.a + self.b) * np.logaddexp(0, free)
        return self.a * free - self.b * np.exp(free)


@dataclass(frozen=True, eq=False)
class MarginalPrior(Prior):
    """The Gibbs step is conjugate if `compute_increments` allows, and otherwise slice sampling of each parameter."""

    marginals: dict[str, Marginal]

    @property
    def hyperparameters(self) -> dict[str, Any]:
        zeros = np.zeros(len(self.model.encoder.variables))
        return {
            f"{name}_{field}": getattr(marginal, field) + zeros
            for name, marginal in self.marginals.items()
            for field in ("a", "b")
        }

    def get_hyperparameter_shape(self, name: str) -> tuple[int, ...]:
        return (len(self.model.encoder.variables),)

    def is_shared_hyperparameter(self, name: str) -> bool:
        return False

    def with_hyperparameters(self, values: dict[str, Any]) -> Self:
        marginals = {
            name: Marginal(marginal.kind, values[f"{name}_a"], values[f"{name}_b"])
            for name, marginal in self.marginals.items()
        }
        return type(self)(self.model, marginals)

    def to_marginal_values(self, params: Params) -> Params:
        """From the model's `params`, the values (..., cluster, column) of the parameters that have `marginals`."""
        return {name: params[name] for name in self.marginals}

    def from_marginal_values(self, values: Params) -> Params:
        """The inverse of `to_marginal_values`."""
        return dict(values)

    @abstractmethod
    def compute_log_likelihood(self, prepared_data: Any, statistics: Array, values: Params) -> Array:
        """The complete-data log-likelihood (run, cluster, column) at the marginals' `values`, up to a constant."""

    def compute_increments(self, statistics: Array) -> tuple[Array, Array] | None:
        """The posterior increments of a and b, if there is one marginal and it is conjugate."""
        return None

    def sample_params(self, shape: tuple[int, int], rng: np.random.Generator) -> Params:
        zeros = np.zeros((*shape, len(self.model.encoder.variables)))
        return self._sample_conjugate(rng, zeros, zeros)

    def compute_log_prior(self, params: Params) -> Array:
        densities = {"beta": compute_beta_log_density, "gamma": compute_gamma_log_density}
        values = self.to_marginal_values(params)
        terms = [
            densities[marginal.kind](values[name], marginal.a, marginal.b) for name, marginal in self.marginals.items()
        ]
        return np.asarray(np.sum(terms, axis=(0, 2, 3)))

    def _sample_conjugate(self, rng: np.random.Generator, a_increments: Array, b_increments: Array) -> Params:
        values = {name: marginal.draw(rng, a_increments, b_increments) for name, marginal in self.marginals.items()}
        return self.from_marginal_values(values)

    def sample_conditional(self, sweep: GibbsContext, statistics: Array, sizes: Array, previous: Params) -> Params:
        if (increments := self.compute_increments(statistics)) is not None:
            return self._sample_conjugate(sweep.rng, *increments)
        values = self.to_marginal_values(previous)
        width = 0.1 + 16 / np.sqrt(sizes[..., np.newaxis] + 4)
        for name, marginal in self.marginals.items():

            def compute_log_posterior(unconstrained: Array, name: str = name, marginal: Marginal = marginal) -> Array:
                proposal = values | {name: marginal.from_unconstrained(unconstrained)}
                log_likelihood = self.compute_log_likelihood(sweep.prepared_data, statistics, proposal)
                return log_likelihood + marginal.log_density(unconstrained)

            start = marginal.to_unconstrained(values[name])
            values[name] = marginal.from_unconstrained(run_slice_step(compute_log_posterior, start, width, sweep.rng))
        return self.from_marginal_values(values)

    def to_unconstrained(self, params: Params) -> Array:
        values = self.to_marginal_values(params)
        arrays = (marginal.to_unconstrained(values[name]) for name, marginal in self.marginals.items())
        return np.hstack([array.reshape(len(array), -1) for array in arrays])

    def from_unconstrained(self, vector: Array, n_clusters: int) -> tuple[Params, Array]:
        arrays = vector.reshape(len(vector), len(self.marginals), n_clusters, -1).swapaxes(0, 1)
        values, log_densities = {}, []
        for (name, marginal), unconstrained in zip(self.marginals.items(), arrays, strict=True):
            values[name] = marginal.from_unconstrained(unconstrained)
            log_densities.append(marginal.log_density(unconstrained).sum(axis=(1, 2)))
        return self.from_marginal_values(values), np.sum(log_densities, axis=0)

    def get_variables(self, params: Params) -> dict[str, Variable]:
        return {name: Variable(("column",), values) for name, values in self.to_marginal_values(params).items()}

    def get_coords(self) -> dict[str, Any]:
        return {"column": create_index(self.model.encoder.variables)}


class ExponentialPrior(MarginalPrior, tag="exponential-family.prior"):
    """Marginals on the reported parameters of an exponential family."""

    model: Any  # an ExponentialModel

    def to_marginal_values(self, params: Params) -> Params:
        return dict(self.model.compute_reported_params(params))

    def from_marginal_values(self, values: Params) -> Params:
        return {"mean": np.stack(self.model.family.means(**values), axis=-1)}

    def compute_log_likelihood(self, prepared_data: Any, statistics: Array, values: Params) -> Array:
        family, (*totals, size) = self.model.family, self.model.split_sums(statistics)
        natural = family.natural(*family.means(**values))
        inner_product = sum(eta * total for eta, total in zip(natural, totals, strict=True))
        return inner_product - size * family.log_partition(*natural)

    def compute_increments(self, statistics: Array) -> tuple[Array, Array] | None:
        return self.model.family.increments(*self.model.split_sums(statistics))


class GammaPrior(ExponentialPrior, tag="gamma.prior"):
    """Marginals on the shape and the mean, which are orthogonal parameters, unlike the shape and the rate."""

    def to_marginal_values(self, params: Params) -> Params:
        return {"shape": self.model.compute_reported_params(params)["shape"], "mean": params["mean"][..., 0]}

    def from_marginal_values(self, values: Params) -> Params:
        shape = np.clip(values["shape"], 1e-3, 1e8)
        return super().from_marginal_values({"shape": shape, "rate": shape / values["mean"]})

    def compute_log_likelihood(self, prepared_data: Any, statistics: Array, values: Params) -> Array:
        total, log_total, size = self.model.split_sums(statistics)
        shape, rate = values["shape"], values["shape"] / values["mean"]
        return shape * log_total - rate * total - size * self.model.family.log_partition(-rate, shape)

    def get_variables(self, params: Params) -> dict[str, Variable]:
        variables = super().get_variables(params)
        return variables | {"rate": Variable(("column",), variables["shape"].values / variables["mean"].values)}


class NegativeBinomialPrior(MarginalPrior, tag="negative-binomial.prior"):
    """Marginals on the mean, and on the shape unless that is fixed."""

    model: Any  # a NegativeBinomialModel

    def from_marginal_values(self, values: Params) -> Params:
        shape = values["shape"] if "shape" in values else np.full_like(values["mean"], self.model.shape)
        return {"mean": values["mean"], "shape": shape}

    def compute_log_likelihood(self, prepared_data: Any, statistics: Array, values: Params) -> Array:
        log_probabilities = self.model.compute_log_probabilities(prepared_data, self.from_marginal_values(values))
        return np.asarray(prepared_data.sum_by_column(statistics * log_probabilities))
