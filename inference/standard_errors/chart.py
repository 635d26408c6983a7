"""A mixture's free continuous parameters, as one unconstrained vector of offsets from an estimate."""

import numpy as np

from mixzoo.core.arrays import Array, Params
from mixzoo.models.blocks import IndependentBlocks
from mixzoo.models.parameters.batch import ParameterBatch
from mixzoo.models.parameters.constraints import Simplex


class Chart:
    """The coordinates of the mixing weights, then those of each block, around the single run of `estimate`."""

    def __init__(self, blocks: IndependentBlocks, estimate: ParameterBatch) -> None:
        self.blocks, self.estimate = blocks, estimate
        self.reference_weights = blocks.get_component_weights(estimate.weights)
        references = estimate.take(0).block_params
        self.transforms = [model.create_transform(p) for model, p in zip(blocks.models, references, strict=True)]
        origins = [
            Simplex().to_unconstrained(self.reference_weights[np.newaxis], self.reference_weights),
            *(t.to_unconstrained(p) for t, p in zip(self.transforms, estimate.block_params, strict=True)),
        ]
        self.origin = np.hstack(origins)[0]
        boundaries = np.cumsum([origin.shape[1] for origin in origins])
        self.weight_indices, *self.block_indices = np.split(np.arange(len(self.origin)), boundaries[:-1])
        self.estimate = self.to_param_batch(np.zeros((1, len(self))))  # a transform may flip or rotate axes

    def __len__(self) -> int:
        return len(self.origin)

    @property
    def mixing_indices(self) -> Array:
        """The coordinates on which the rows' prior probabilities depend."""
        return np.concatenate([self.weight_indices, *self.block_indices[len(self.blocks.encoders) :]])

    def create_offsets(self, indices: Array, step: float) -> Array:
        """Offsets (run, coordinate) of `step` along each coordinate in `indices`, then those of -`step`."""
        offsets = np.zeros((len(indices), len(self)))
        offsets[np.arange(len(indices)), indices] = step
        return np.vstack([offsets, -offsets])

    def to_block_params(self, block_index: int, offsets: Array) -> Params:
        """The parameters (run, cluster, ...) of one block at `offsets` (run, coordinate)."""
        indices = self.block_indices[block_index]
        if not offsets[:, indices].any() and len(offsets) > 1:
            params = self.to_block_params(block_index, offsets[:1])
            return {name: values.repeat(len(offsets), axis=0) for name, values in params.items()}
        params = self.transforms[block_index].from_unconstrained(self.origin[indices] + offsets[:, indices])
        return {name: np.ascontiguousarray(params[name]) for name in self.estimate.block_params[block_index]}

    def to_param_batch(self, offsets: Array) -> ParameterBatch:
        """The parameters at `offsets` (run, coordinate)."""
        vector = self.origin[self.weight_indices] + offsets[:, self.weight_indices]
        weights = Simplex().from_unconstrained(vector, self.reference_weights)[:, 0, : self.estimate.weights.shape[1]]
        weights = self.blocks.get_effective_weights(weights)
        block_params = tuple(self.to_block_params(index, offsets) for index in range(len(self.transforms)))
        return ParameterBatch(weights, block_params)
