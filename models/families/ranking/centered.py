"""The base class of models whose parameters are a central ordering and a precision."""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from mixzoo.core.arrays import Array, Params
from mixzoo.core.errors import MixzooError
from mixzoo.core.messages import Argument
from mixzoo.datasets.rankings.rankings import Rankings
from mixzoo.models.capabilities import EStepResult
from mixzoo.models.families.ranking.base import RankingModel
from mixzoo.models.families.ranking.centered_prior import CenteredPrior
from mixzoo.models.families.ranking.completions import count_orderings
from mixzoo.models.identification import DiscreteStructure, Parameterization
from mixzoo.models.parameters.constraints import DISCRETE, Interval
from mixzoo.models.parameters.labels import validate_parameter
from mixzoo.models.parameters.specs import ParameterSpec, ParameterSpecs
from mixzoo.models.priors import Prior


def parse_centers(center: Any, items: Sequence[Hashable] | None) -> tuple[tuple[Hashable, ...], Array]:
    """The items and the centers (cluster, item), from central orderings given as lists of item names."""
    rankings = center if isinstance(center, Rankings) else Rankings.from_orderings(center, items, omitted="last")
    if not rankings.is_complete.all():
        raise MixzooError(t"Each {Argument('center')} must order all of the items, best first, with no tie.")
    return rankings.items, rankings.codes.astype(np.int64) - 1


def create_centered_params(centers: Array, precision: Any) -> Params:
    """Validate a user's `precision`. A value π below 1/2 is equivalent to 1 - π with the reversed center."""
    precisions = validate_parameter("precision", precision, centers.shape[:1], 0, 1)
    centers = np.where(precisions[:, np.newaxis] < 0.5, centers.shape[1] - 1 - centers, centers)
    return {"center": centers, "precision": np.maximum(precisions, 1 - precisions)}


def differentiate_in_precision(log_density: Callable[[Array], Array], precisions: Array) -> Array:
    """The derivative (case, row) of `log_density`, which maps precisions (2, case) to values (2, case, row).

    The kernels return values only. They are smooth, so central differences are accurate to about eight digits.
    """
    step = np.maximum(1e-5 * np.minimum(precisions, 1 - precisions), 1e-15)
    endpoints = np.clip(precisions + np.array([[-1], [1]]) * step, 0, 1)
    return np.asarray(np.diff(log_density(endpoints), axis=0)[0] / np.diff(endpoints, axis=0).T)


class CenteredModel(RankingModel):
    """`center` holds each item's position from 0. A `precision` of 1/2 is uniform, and 1 always gives the center."""

    @cached_property
    def parameter_specs(self) -> ParameterSpecs:
        return {"center": ParameterSpec(("item",), DISCRETE), "precision": ParameterSpec((), Interval(0.5, 1))}

    def compute_centers(self, params: Params) -> Array:
        return params["center"]

    def get_default_params(self) -> Params:
        return {"center": np.arange(len(self.items)), "precision": np.array(0.5)}

    def compute_score(self, e_step: EStepResult) -> Params:
        """The gradient in `precision`. It is a finite difference, so it requires an exact likelihood."""
        centers, precisions = e_step.params["center"], e_step.params["precision"]
        n_rows = e_step.memberships.shape[2]

        def compute_log_density(endpoints: Array) -> Array:
            params = {"center": np.vstack([centers, centers]), "precision": endpoints.reshape(-1, centers.shape[1])}
            log_density = self.create_e_step(e_step.prepared_data, params).compute_log_density(slice(0, n_rows))
            return log_density.reshape(2, -1, n_rows)

        derivatives = differentiate_in_precision(compute_log_density, precisions.ravel())
        return {"precision": (derivatives.reshape(e_step.memberships.shape) * e_step.memberships).sum(axis=2)}

    def get_discrete_structure(self, rows: Array, params: Params) -> DiscreteStructure:
        def to_params(coordinates: Array) -> Params:
            centers = np.broadcast_to(params["center"], (len(coordinates), *params["center"].shape))
            return {"center": centers, "precision": 0.75 + coordinates[..., 0] / 9}

        has_presentation = rows.shape[1] > len(self.items)
        outcome_count = math.inf if has_presentation else count_orderings(len(self.items))
        return DiscreteStructure(outcome_count, Parameterization(1, to_params))

    def flatten_params(self, params: Params) -> tuple[Array, Array]:
        """Copies of the centers (case, item) and the precisions (case)."""
        return params["center"].reshape(-1, len(self.items)).copy(), params["precision"].flatten()

    def unflatten_params(self, centers: Array, precisions: Array, shape: tuple[int, ...]) -> Params:
        """The inverse of `flatten_params`, for the `shape` (run, cluster)."""
        return {"center": centers.reshape(*shape, -1), "precision": precisions.reshape(shape)}

    def create_prior(self, rows: Array, counts: Array, fitted: Params, weights: Array) -> Prior:
        return CenteredPrior(self)

    def params_to_dataset(self, params: Params) -> xr.Dataset:
        return super().params_to_dataset(params).assign(precision=("cluster", params["precision"]))

    def format_summary(self, params: Params) -> dict[Hashable, list[str]]:
        return {"precision": [f"{value:.3f}" for value in params["precision"]], **super().format_summary(params)}
