"""What a prior contributes to a PyMC model. A new kind of prior registers one function with `build_block`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from mixzoo.core.arrays import Array, Params
from mixzoo.core.errors import MixzooError
from mixzoo.core.messages import Argument
from mixzoo.models.priors import Prior


class PyMCBlock(NamedTuple):
    """The mapping between one block's random variables and its component model's parameters.

    By Fisher's identity, the gradient of the log-likelihood is that of EM's expected log-likelihood
    at the current parameters, so it needs only the E step.
    """

    inputs: Sequence[Any]  # tensors (cluster, ...) that determine the parameters
    to_params: Callable[..., Params]  # values of the inputs (run, cluster, ...) -> parameters
    compute_gradients: Callable[
        ..., Sequence[Array]
    ]  # `EStepResult` and values of the inputs -> gradient in each float input
    to_random_variables: Callable[
        [Params], dict[Any, Array]
    ]  # parameters (cluster, ...) -> value of each free random variable


@dataclass(frozen=True, eq=False)
class Scope:
    """The namespace of one block's variables in the current PyMC model."""

    prefix: str
    n_clusters: int
    fitted_params: Params  # the maximum-likelihood estimate (cluster, ...)
    tensors: Mapping[str, Any] = field(default_factory=dict)  # the hyperparameters that the user gave as tensors
    shared_dims: tuple[str, ...] = ("cluster",)  # they get no prefix
    suffix: str = ""  # of variables, but not of dimensions
    used_names: set[str] = field(default_factory=set)  # those passed to `get_hyperparameter`

    def get_hyperparameter(self, prior: Prior, name: str) -> Any:
        """The user's tensor, or else the array in `prior`. It may have a leading cluster axis."""
        self.used_names.add(name)
        if (tensor := self.tensors.get(name)) is None:
            return np.asarray(prior.hyperparameters[name], float)
        shape = prior.get_hyperparameter_shape(name)
        return pt.broadcast_to(tensor.astype("float64"), (self.n_clusters,) * (tensor.ndim > len(shape)) + shape)

    def get_by_cluster(self, prior: Prior, name: str) -> Any:
        """A cluster's scalar or vector hyperparameter, as a matrix with one row or a row for each cluster."""
        values = self.get_hyperparameter(prior, name)
        values = values if prior.get_hyperparameter_shape(name) else values[..., np.newaxis]
        return values if values.ndim == 2 else values[np.newaxis]

    def qualify_name(self, name: str) -> str:
        return f"{self.prefix}{name}{self.suffix}".replace("/", "_")  # PyMC forbids the slash

    def qualify_dims(self, *names: str) -> tuple[str, ...]:
        dims = (name if name in self.shared_dims else self.prefix + name for name in names)
        return ("cluster", *(dim.replace("/", "_") for dim in dims))

    def add_deterministic(self, name: str, tensor: Any, *dims: str) -> Any:
        """Add `tensor` as a deterministic variable (cluster, *dims), broadcasting it if the clusters share it."""
        lengths = [len(pm.modelcontext(None).coords[dim]) for dim in self.qualify_dims(*dims)]
        return pm.Deterministic(
            self.qualify_name(name), pt.broadcast_to(tensor, lengths), dims=self.qualify_dims(*dims)
        )


@singledispatch
def build_block(prior: Prior, scope: Scope) -> PyMCBlock:
    """Add the prior's variables to the current model, under the names that they have in the posterior."""
    raise MixzooError(t"{type(prior).__name__} has no PyMC model; sample it with {Argument('engine', 'gibbs')}.")
