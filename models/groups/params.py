"""Parameters that have a group axis after the cluster axis."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mixzoo.core.arrays import Array, Params
from mixzoo.models.parameters.constraints import Constraint, Range
from mixzoo.models.parameters.specs import ParameterTransform


def select_group(params: Params, group_index: int, axis: int = 2) -> Params:
    """One group's parameters. The group `axis` is 1 for parameters without a run axis."""
    return {name: values.take(group_index, axis) for name, values in params.items()}


def stack_groups(group_params: Sequence[Params], axis: int = 2) -> Params:
    return {name: np.stack([params[name] for params in group_params], axis) for name in group_params[0]}


@dataclass(frozen=True)
class GroupedConstraint(Constraint):
    """The values (cluster, group, ...) of each group obey `constraint`."""

    constraint: Constraint

    @property
    def is_discrete(self) -> bool:
        return getattr(self.constraint, "is_discrete", False)

    def get_range(self) -> Range:
        return self.constraint.get_range()

    def count_free(self, shape: tuple[int, ...]) -> int:
        return shape[1] * self.constraint.count_free((shape[0], *shape[2:]))

    def to_unconstrained(self, values: Array, reference: Array) -> Array:
        pairs = zip(np.unstack(values, axis=2), np.unstack(reference, axis=1), strict=True)
        return np.hstack([self.constraint.to_unconstrained(*pair) for pair in pairs])

    def from_unconstrained(self, vector: Array, reference: Array) -> Array:
        pairs = zip(np.hsplit(vector, reference.shape[1]), np.unstack(reference, axis=1), strict=True)
        return np.stack([self.constraint.from_unconstrained(*pair) for pair in pairs], axis=2)


@dataclass(frozen=True, eq=False)
class GroupedTransform:
    """The concatenation of each group's transform. `stops` are the ends of their vectors."""

    transforms: list[ParameterTransform]
    stops: Array

    def to_unconstrained(self, params: Params) -> Array:
        pairs = enumerate(self.transforms)
        return np.hstack([transform.to_unconstrained(select_group(params, index)) for index, transform in pairs])

    def from_unconstrained(self, vector: Array) -> Params:
        pairs = zip(self.transforms, np.split(vector, self.stops[:-1], axis=1), strict=True)
        return stack_groups([transform.from_unconstrained(part) for transform, part in pairs])
