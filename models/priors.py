"""The protocol between a component model's prior and the Bayesian engines."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import xarray as xr
from scipy.special import gammaln, xlogy

from mixzoo.core.arrays import Array, Params
from mixzoo.core.errors import MixzooError
from mixzoo.core.formatting import format_values
from mixzoo.core.serialization import Saveable
from mixzoo.models.component import ComponentModel, EStep
from mixzoo.models.parameters.constraints import MIN_POSITIVE


class Variable(NamedTuple):
    """A parameter in the user's units, shaped (..., cluster, *dims). A discrete one holds integers."""

    dims: tuple[str, ...]
    values: Array
    is_discrete: bool = False


class GibbsContext(NamedTuple):
    """The data and sampler state that one block's Gibbs steps receive."""

    prepared_data: Any
    rows: Array
    counts: Array
    rng: np.random.Generator
    is_tuning: bool
    adaptation_state: dict[str, Any]  # the prior's storage across iterations; it may adapt only during tuning


@dataclass(frozen=True, eq=False)
class Prior(Saveable, ABC):
    """The prior of the clusters of `model`. The other fields are hyperparameters, in the user's units."""

    model: ComponentModel

    has_collapsed_step: ClassVar[bool] = False
    """Whether the prior implements a collapsed step."""

    @property
    def hyperparameters(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)[1:]}

    def get_hyperparameter_shape(self, name: str) -> tuple[int, ...]:
        """The shape of a hyperparameter for one cluster. A value with one more, leading axis differs by cluster."""
        return np.shape(self.hyperparameters[name])

    def is_shared_hyperparameter(self, name: str) -> bool:
        """Whether a hyperparameter must be the same in every cluster."""
        return True

    def _select_by_cluster(self, values: Mapping[str, Any]) -> dict[str, Array]:
        """Those of the hyperparameter `values` that have a cluster axis."""
        return {name: v for name, v in values.items() if np.ndim(v) > len(self.get_hyperparameter_shape(name))}

    @property
    def is_exchangeable(self) -> bool:
        """Whether every cluster has the same prior, so that permuting the labels leaves the posterior unchanged."""
        return all((values == values[0]).all() for values in self._select_by_cluster(self.hyperparameters).values())

    def validate_cluster_count(self, n_clusters: int, values: Mapping[str, Any] | None = None) -> None:
        """Raise unless the cluster axes of the hyperparameters, or of `values`, have length `n_clusters`."""
        for name, array in self._select_by_cluster(self.hyperparameters if values is None else values).items():
            if len(array) != n_clusters:
                raise MixzooError(
                    f"The prior's {name} has values for {len(array)} clusters, but n_clusters is {n_clusters}.",
                    parameter="priors",
                )

    def override_hyperparameters(self, overrides: Mapping[str, Any]) -> Self:
        """A copy with the user's `overrides`, validated."""
        values = self.hyperparameters
        if unknown_names := overrides.keys() - values.keys():
            raise MixzooError(
                f"This prior has no hyperparameter {format_values(unknown_names)}; it has {format_values(values)}.",
                parameter="priors",
            )
        values |= {name: self.parse_hyperparameter(name, value) for name, value in overrides.items()}
        return self.with_hyperparameters(values)

    def parse_hyperparameter(self, name: str, value: Any) -> Array:
        """The user's `value`, validated and broadcast over the columns. An extra leading axis is that of clusters."""
        shape, is_shared = self.get_hyperparameter_shape(name), self.is_shared_hyperparameter(name)
        try:
            array = np.asarray(value, float)
            if array.ndim == 0 == np.ndim(self.hyperparameters[name]):
                array = array.copy()
            else:
                has_cluster_axis = array.ndim > len(shape) and not is_shared
                array = np.broadcast_to(array, array.shape[:has_cluster_axis] + shape).copy()
        except TypeError, ValueError:
            suffix = "" if is_shared else ", with an optional leading axis of clusters"
            message = f"The prior's {name} must be numbers that broadcast to shape {shape}{suffix}, not {value!r}."
            raise MixzooError(message, parameter="priors", value=value) from None
        is_signed = name.endswith("location")
        if not (np.isfinite(array) & ((array > 0) | is_signed)).all():
            message = f"The prior's {name} must be {'finite' if is_signed else 'finite and positive'}, not {value!r}."
            raise MixzooError(message, parameter="priors", value=value)
        return array

    def with_hyperparameters(self, values: dict[str, Any]) -> Self:
        """A copy with these valid `values` of all the `hyperparameters`."""
        return dataclasses.replace(self, **values)

    @abstractmethod
    def sample_params(self, shape: tuple[int, int], rng: np.random.Generator) -> Params:
        """Sample parameters from the prior, with leading axes of `shape` (run, cluster)."""

    def compute_log_prior(self, params: Params) -> Array:
        """The log prior density (run,) of `params` (run, cluster, ...), in the variables that it is stated on."""
        raise NotImplementedError(f"{type(self).__name__} defines no `compute_log_prior`.")

    def project_to_support(self, params: Params) -> Params:
        """Project the maximum-likelihood `params` into the prior's support."""
        return params

    def create_e_step(self, context: GibbsContext, params: Params) -> EStep:
        """The E step that gives a Gibbs step its statistics. It samples missing values that it cannot marginalize."""
        return self.model.create_e_step(context.prepared_data, params)

    @abstractmethod
    def sample_conditional(self, context: GibbsContext, statistics: Array, sizes: Array, previous: Params) -> Params:
        """Sample parameters given the `statistics` and `sizes` (run, cluster) of sampled labels. A size may be 0."""

    def run_collapsed_step(self, context: GibbsContext, params: Params, memberships: Array) -> Params:
        """An MCMC step with the labels marginalized. It updates `memberships` (run, cluster, row) in place."""
        return params

    def to_unconstrained(self, params: Params) -> Array | None:
        """`params` as unconstrained vectors (run, parameter), or None if the prior has no such form."""
        return None

    def from_unconstrained(self, vector: Array, n_clusters: int) -> tuple[Params, Array]:
        """The parameters at the unconstrained `vector`, and its log prior density for each run, up to a constant."""
        raise NotImplementedError

    @abstractmethod
    def get_variables(self, params: Params) -> dict[str, Variable]:
        """`params` in the user's names and units. They may have any axes before the cluster axis."""

    @abstractmethod
    def get_coords(self) -> dict[str, Any]:
        """The labels along each dimension of the posterior variables."""

    def compute_discrete_probabilities(self, params: Params) -> xr.Dataset | None:
        """The posterior probabilities of the discrete parameters, from draws (draw, cluster, ...)."""
        return None


def compute_normal_log_density(values: Array, location: Any, scale: Any) -> Array:
    return np.asarray(-np.square((values - location) / scale) / 2 - np.log(np.sqrt(2 * np.pi) * scale))


def compute_gamma_log_density(values: Array, shape: Any, rate: Any) -> Array:
    return np.asarray(shape * np.log(rate) - gammaln(shape) + xlogy(shape - 1, values) - rate * values)


def compute_inverse_gamma_log_density(values: Array, shape: Any, scale: Any) -> Array:
    return np.asarray(compute_gamma_log_density(1 / values, shape, scale) - 2 * np.log(values))


def compute_beta_log_density(values: Array, a: Any, b: Any) -> Array:
    values, a, b = np.broadcast_arrays(values, a, b)
    return compute_dirichlet_log_density(np.stack([values, 1 - values], axis=-1), np.stack([a, b], axis=-1))


def compute_dirichlet_log_density(values: Array, concentrations: Any) -> Array:
    """The log-density of each vector along the last axis. It is finite for a draw that has underflowed to 0."""
    concentrations = np.broadcast_to(concentrations, values.shape)
    terms = (concentrations - 1) * np.log(np.maximum(values, MIN_POSITIVE)) - gammaln(concentrations)
    return np.asarray(terms.sum(axis=-1) + gammaln(concentrations.sum(axis=-1)))


def sample_scaled_gammas(shapes: Array, rng: np.random.Generator) -> Array:
    """Gamma draws divided by their maximum along the last axis, so that tiny `shapes` do not underflow."""
    log_gammas = np.log(rng.standard_gamma(shapes + 1)) - rng.standard_exponential(shapes.shape) / shapes
    return np.exp(np.maximum(log_gammas - log_gammas.max(axis=-1, keepdims=True), -600))
