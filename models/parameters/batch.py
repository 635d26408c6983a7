"""A mixture's parameters for several runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mixzoo.core.arrays import Array, Params
from mixzoo.core.serialization import Saveable


@dataclass(frozen=True, eq=False)
class ParameterBatch(Saveable, tag="param-batch"):
    """Mixing weights (run, cluster), and each block's parameters (run, cluster, ...)."""

    weights: Array
    block_params: tuple[Params, ...]

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def nbytes(self) -> int:
        return self.weights.nbytes + sum(array.nbytes for params in self.block_params for array in params.values())

    def map(self, function: Callable[..., Array], *others: ParameterBatch) -> ParameterBatch:
        """Apply a function to each array, together with its counterparts in `others`."""
        batches, block_params = (self, *others), []
        for index, params in enumerate(self.block_params):
            blocks = [batch.block_params[index] for batch in batches]
            block_params.append({name: function(*[block[name] for block in blocks]) for name in params})
        return ParameterBatch(function(*[batch.weights for batch in batches]), tuple(block_params))

    def merge_leading_axes(self) -> ParameterBatch:
        """Flatten the first two axes, such as (chain, draw). Unlike a length of -1, this allows an empty array."""
        return self.map(lambda array: array.reshape(array.shape[0] * array.shape[1], *array.shape[2:]))

    def take(self, runs: Any) -> ParameterBatch:
        block_params = [{name: array[runs] for name, array in params.items()} for params in self.block_params]
        return ParameterBatch(self.weights[runs], tuple(block_params))

    def put(self, runs: Any, other: ParameterBatch) -> ParameterBatch:
        """A copy in which `other` replaces the given runs."""

        def replace(old: Array, new: Array) -> Array:
            result = old.copy()
            result[runs] = new
            return result

        return self.map(replace, other)

    def reorder(self, order: Array) -> ParameterBatch:
        """Permute the clusters of each run; `order` is shaped (run, cluster)."""
        runs = np.arange(len(self))[:, None]
        return self.map(lambda array: array[runs, order])

    def repeat_clusters(self, count: int) -> ParameterBatch:
        """The same mixtures expressed with `count` clusters, by splitting some in equal parts."""
        source = np.arange(count) % self.weights.shape[1]
        repeated = self.reorder(source[np.newaxis])
        return ParameterBatch(repeated.weights / np.bincount(source)[source], repeated.block_params)

    @staticmethod
    def join(batches: Sequence[ParameterBatch]) -> ParameterBatch:
        return batches[0].map(lambda *arrays: np.concatenate(arrays), *batches[1:])
