"""Parameter specifications, and the counts, labels and unconstrained vector that follow from them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import xarray as xr

from mixzoo.core.arrays import Array, Params
from mixzoo.models.parameters.constraints import REAL, Constraint


@dataclass(frozen=True)
class ParameterSpec:
    """One array of a component model's parameters. Its name in `parameter_specs` is its key in saved files.

    Attributes
    ----------
    dims
        The names of its axes after (run, cluster).
    constraint
        The space that it lies in.
    is_shared
        Whether all clusters have the same value. It is then repeated in each, and counted once.
    """

    dims: tuple[str, ...] = ()
    constraint: Constraint = REAL
    is_shared: bool = False

    def count_free(self, shape: tuple[int, ...]) -> int:
        """The number of free continuous parameters in a value of `shape` (cluster, ...)."""
        return self.constraint.count_free((1, *shape[1:]) if self.is_shared else shape)


ParameterSpecs = Mapping[str, ParameterSpec]


class ParameterTransform(Protocol):
    """A bijection between continuous parameters (run, cluster, ...) and vectors (run, free parameter)."""

    def to_unconstrained(self, params: Params) -> Array: ...

    def from_unconstrained(self, vector: Array) -> Params: ...


@dataclass(frozen=True, eq=False)
class SpecTransform:
    """The `ParameterTransform` of `specs`. Discrete and fixed parameters keep their `reference` values."""

    specs: ParameterSpecs
    reference: Params  # (cluster, ...)

    def to_unconstrained(self, params: Params) -> Array:
        vectors = []
        for name, spec in self.specs.items():
            clusters = slice(1 if spec.is_shared else None)
            vectors.append(spec.constraint.to_unconstrained(params[name][:, clusters], self.reference[name][clusters]))
        return np.hstack(vectors)

    def from_unconstrained(self, vector: Array) -> Params:
        params, start = {}, 0
        for name, spec in self.specs.items():
            reference = self.reference[name]
            stop = start + spec.count_free(reference.shape)
            values = spec.constraint.from_unconstrained(
                vector[:, start:stop], reference[: 1 if spec.is_shared else None]
            )
            params[name], start = np.broadcast_to(values, (len(vector), *reference.shape)).copy(), stop
        return params


def label_params(specs: ParameterSpecs, params: Params, coords: Mapping[str, Any]) -> xr.Dataset:
    """`params` (cluster, ...) with the dimensions of their `specs`, and those of `coords` that they use."""
    dataset = xr.Dataset({name: (("cluster", *specs[name].dims), values) for name, values in params.items()})
    return dataset.assign_coords({dim: labels for dim, labels in coords.items() if dim in dataset.dims})
