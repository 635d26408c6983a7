"""The predictive distribution of one variable in each of several rows."""

from typing import Any, NamedTuple

import numpy as np

from mixzoo.core.arrays import Array


class PredictiveMixture(NamedTuple):
    """A mixture of point masses or normal distributions for each row.

    Attributes
    ----------
    values
        The location of each atom, broadcastable to `weights`.
    weights : (row, atom)
        They sum to 1 in each row.
    scales
        The standard deviation of each atom, broadcastable to `weights`; 0 for a point mass.
    """

    values: Array
    weights: Array
    scales: Any = 0.0

    @property
    def mean(self) -> Array:
        return np.asarray(np.vecdot(self.values, self.weights))

    def broadcast_fields(self) -> PredictiveMixture:
        """The same mixture with every field shaped (row, atom)."""
        return PredictiveMixture(*np.broadcast_arrays(*self))
