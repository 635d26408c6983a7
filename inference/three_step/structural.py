"""The protocol of a structural model, which relates the clusters to one outcome or to the covariates.

Its parameters are shaped (component, term) and solve Σ_i w_i (c_ki - e_ki) F_kit = 0. The component weights c are BCH
weights or posterior probabilities, e is their expected value and F holds the features.
"""

from collections.abc import Hashable
from typing import NamedTuple, Protocol, Self

import numpy as np

from mixzoo.core.arrays import Array


class Linearization(NamedTuple):
    """The terms of the estimating equations at given parameters."""

    features: Array  # (component, row, term)
    expected_weights: Array | float  # (component, row)
    gradients: Array  # (component, row, term): of the log-density, up to a term that all components share
    information: Array  # (parameter, parameter): minus the equations' Jacobian at fixed component weights
    is_free: Array  # (parameter,)


class Quantity(NamedTuple):
    """A reported quantity, which has a value in each component."""

    parameter: str
    of: str
    values: Array  # (component,)
    jacobian: Array  # (component, parameter)
    low: float = -np.inf
    high: float = np.inf
    tested_variable: Hashable = None  # quantities that share one are tested jointly


class StructuralModel(Protocol):
    @property
    def is_conditional(self) -> bool:
        """Whether the log-density is that of the component given the row, so that it replaces the mixing weights."""

    @property
    def title(self) -> str: ...

    def take(self, indices: Array) -> Self:
        """The model of the rows at `indices`."""

    def estimate_params(self, counts: Array, previous: Array | None = None) -> Array:
        """The M step for `counts` (component, row). Without `previous` it is iterated to convergence."""

    def compute_log_density(self, params: Array) -> Array:
        """Shaped (component, row), up to a term that all components share."""

    def linearize(self, params: Array, counts: Array) -> Linearization: ...

    def describe_misfit(self, params: Array, counts: Array) -> str:
        """A sentence on evidence against the distribution that the likelihood assumes; empty if there is none."""

    def list_quantities(self, params: Array) -> list[Quantity]: ...


def sum_softmax_derivatives(probabilities: Array, weights: Array, left: Array, right: Array) -> Array:
    """Σ_i w_i (δ_kj p_ki - p_ki p_ji) left_kit right_jiu, as a matrix ((k, t), (j, u)).

    `probabilities` is shaped (component, row), and `left` and `right` (component, row, term).
    """
    weighted_left = (probabilities * weights)[..., np.newaxis] * left
    weighted_right = probabilities[..., np.newaxis] * right
    total = -np.tensordot(weighted_left, weighted_right, (1, 1))
    diagonal = np.arange(len(probabilities))
    total[diagonal, :, diagonal] += weighted_left.mT @ right
    return total.reshape(len(probabilities) * left.shape[2], -1)
