"""The labelled rows that KFC's candidates are trained and evaluated on."""

from typing import Any, NamedTuple

import numpy as np

from mixzoo.core.arrays import Array


class Dataset(NamedTuple):
    features: Array  # (row, feature), in the units of the data
    inputs: Array  # the standardized `features`
    y: Array  # the standardized response, or class indices
    weights: Array
    n_classes: int  # 0 for regression

    def take(self, rows: Any) -> Dataset:
        return Dataset(self.features[rows], self.inputs[rows], self.y[rows], self.weights[rows], self.n_classes)

    def encode_targets(self) -> Array:
        """GLM targets (target, row): `y`, the indicator of the second of two classes, or that of every class."""
        if not self.n_classes:
            return self.y[np.newaxis]
        first_class = int(self.n_classes == 2)
        return np.asarray(np.arange(first_class, self.n_classes)[:, np.newaxis] == self.y, float)

    def compute_squared_errors(self, predictions: Array) -> Array:
        """The squared errors (row,) of means (row,), or the Brier scores of probabilities (row, class)."""
        if not self.n_classes:
            return np.square(predictions - self.y)
        return np.asarray(np.square(predictions - np.eye(self.n_classes)[self.y]).sum(axis=1))
