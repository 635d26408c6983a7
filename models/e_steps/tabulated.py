"""The E step of a model whose M step needs the weight of each unique observation."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.jit import kernel
from mixzoo.models.component import EStep


class TabulatedEStep(EStep):
    """An E step whose statistics are the weights of the unique observations.

    Parameters
    ----------
    inverse_indices
        The index of each row's observation.
    shape
        (run, cluster, observation).
    compute_table
        Returns the observations' log-densities, of that shape, and their Monte Carlo variances or None.
    """

    def __init__(
        self, inverse_indices: Array, shape: tuple[int, ...], compute_table: Callable[[], tuple[Array, Array | None]]
    ):
        self.inverse_indices, self.compute_table = inverse_indices, compute_table
        self.weights = np.zeros(shape)

    @cached_property
    def table(self) -> tuple[Array, Array | None]:
        return self.compute_table()

    def compute_log_density(self, span: slice) -> Array:
        return self.table[0].reshape(self.weights.shape).take(self.inverse_indices[span], axis=2)

    def compute_variance(self, span: slice) -> Array | None:
        variances = self.table[1]
        return None if variances is None else variances.reshape(self.weights.shape)[..., self.inverse_indices[span]]

    def accumulate_statistics(self, span: slice, memberships: Array) -> None:
        _accumulate_weights(self.weights, self.inverse_indices[span], memberships)

    def get_statistics(self) -> Array:
        return self.weights


@kernel
def _accumulate_weights(weights: Array, inverse_indices: Array, memberships: Array) -> None:
    for run in range(weights.shape[0]):
        for k in range(weights.shape[1]):
            for i in range(len(inverse_indices)):
                weights[run, k, np.uint64(inverse_indices[i])] += memberships[run, k, i]
