"""The smoothing of training curves, computed once for all the families that a selection binds to them."""

import weakref
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.models.families.functional.basis import Basis
from mixzoo.models.families.functional.principal_axes import PrincipalAxes
from mixzoo.models.families.functional.smoothing import Smoother, require_curves, resolve_channel_bases


@dataclass(frozen=True, eq=False)
class SmoothedCurves:
    """The `smoother` and the `coordinates` that `bases` and `weights` give. Do not modify the arrays."""

    bases: list[Basis | None]
    weights: Array
    smoother: Smoother
    coordinates: Array

    @cached_property
    def principal_axes(self) -> PrincipalAxes:
        return PrincipalAxes.fit(self.coordinates, self.weights)


# The keys are the ids of `Curves`, which are immutable. An entry is deleted with its curves.
_LATEST_RESULTS: dict[int, SmoothedCurves] = {}


def smooth_training_curves(data: Any, weights: Array, basis: Any) -> SmoothedCurves:
    """Fit a smoother to `data` and apply it, unless the latest call for `data` had the same `weights` and `basis`."""
    curves = require_curves(data)
    bases, result = resolve_channel_bases(curves.channels, basis), _LATEST_RESULTS.get(id(curves))
    if result is None or result.bases != bases or not np.array_equal(result.weights, weights):
        smoother = Smoother.fit(curves, weights, basis)
        if result is None:
            weakref.finalize(curves, _LATEST_RESULTS.pop, id(curves), None)
        result = SmoothedCurves(bases, np.array(weights, float), smoother, smoother.compute_coordinates(curves))
        _LATEST_RESULTS[id(curves)] = result
    return result


def get_coordinates(smoother: Smoother, data: Any) -> Array:
    """``smoother.compute_coordinates(data)``, which is cached if `data` are the curves that it was fitted to."""
    result = _LATEST_RESULTS.get(id(data))
    return result.coordinates if result and result.smoother is smoother else smoother.compute_coordinates(data)
