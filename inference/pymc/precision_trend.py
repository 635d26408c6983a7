"""The prior of a precision trend, in PyMC."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from mixzoo.core.arrays import Array, Params
from mixzoo.inference.pymc.block import PyMCBlock, Scope
from mixzoo.models.capabilities import EStepResult
from mixzoo.models.families.precision_trend import MAX_TREND

BOUNDARY_MARGIN = 1e-12  # keeps the unconstrained value of a trend finite


def add_trend(block: PyMCBlock, prior: Any, scope: Scope, is_free: Array | None = None) -> PyMCBlock:
    """Extend `block`, whose only float input is `precision`, by a trend for each cluster.

    With `is_free` (column,), there is a trend for each column too, which is 0 where that is false.
    """
    get_value = scope.get_hyperparameter if is_free is None else scope.get_by_cluster
    location, scale = (get_value(prior, name) for name in ("trend_location", "trend_scale"))
    dims, mask = ((), 1.0) if is_free is None else (("column",), is_free.astype(float))
    name = scope.qualify_name("unmasked_trend" if dims else "trend")
    variable = pm.TruncatedNormal(
        name, location, scale, lower=-MAX_TREND, upper=MAX_TREND, dims=scope.qualify_dims(*dims)
    )
    trend = scope.add_deterministic("trend", variable * pt.constant(mask), *dims) if dims else variable

    def to_params(*values: Array) -> Params:
        return block.to_params(*values[:-1]) | {"trend": values[-1]}

    def compute_gradients(e_step: EStepResult, *values: Array) -> list[Array]:
        score = prior.model.compute_score(e_step)
        return [score["precision"], score["trend"]]

    def to_variable_values(params: Params) -> dict[Any, Array]:
        bound = MAX_TREND - BOUNDARY_MARGIN
        return block.to_random_variables(params) | {variable: np.clip(params["trend"], -bound, bound)}

    return PyMCBlock([*block.inputs, trend], to_params, compute_gradients, to_variable_values)
