"""The constraint of a parameter that is free in some columns only."""

from dataclasses import dataclass

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.models.parameters.constraints import Constraint, Range


@dataclass(frozen=True)
class PartiallyFixed(Constraint):
    """The entries at `free_indices` of the last axis obey `constraint`. The others keep their reference values."""

    constraint: Constraint
    free_indices: tuple[int, ...]

    def get_range(self) -> Range:
        return self.constraint.get_range()

    def count_free(self, shape: tuple[int, ...]) -> int:
        return self.constraint.count_free((*shape[:-1], len(self.free_indices)))

    def to_unconstrained(self, values: Array, reference: Array) -> Array:
        indices = list(self.free_indices)
        return self.constraint.to_unconstrained(values[..., indices], reference[..., indices])

    def from_unconstrained(self, vector: Array, reference: Array) -> Array:
        indices = list(self.free_indices)
        values = np.repeat(reference[np.newaxis].astype(float), len(vector), axis=0)
        values[..., indices] = self.constraint.from_unconstrained(vector, reference[..., indices])
        return values
