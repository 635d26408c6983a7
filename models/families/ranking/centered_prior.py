"""The prior of a central ordering and a precision, and its Markov chain updates."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import xarray as xr

from mixzoo.core.arrays import Array, Params
from mixzoo.core.errors import MixzooError
from mixzoo.core.formatting import format_values
from mixzoo.models.families.ranking.kemeny import apply_move
from mixzoo.models.families.ranking.kendall import (
    compute_kendall_distances,
    compute_mallows_log_probabilities,
    sample_mallows,
)
from mixzoo.models.parameters.labels import create_index
from mixzoo.models.priors import GibbsContext, Prior, Variable, compute_beta_log_density

MAX_REPORTED_CENTERS = 10  # for each cluster
MOVE_ITEM, SHIFT_PRECISION, SAMPLE_PRIOR = range(3)  # the kinds of proposal


@dataclass(frozen=True, eq=False)
class CenteredPrior(Prior, tag="central-ranking.prior"):
    """Centers are Mallows about the ordering `center`, and 2 π - 1 is Beta(`precision_a`, `precision_b`).

    Each pair of items that a center orders unlike `center` multiplies its probability by exp(-`center_concentration`).

    Updates marginalize the labels and any arrival orders: conditional on either, the center would hardly move.
    """

    model: Any  # a CenteredModel
    precision_a: Any = 1.0
    precision_b: Any = 1.0
    center: Any = None  # items from first to last; None for their order in the model
    center_concentration: Any = 0.0

    has_collapsed_step = True

    @property
    def hyperparameters(self) -> dict[str, Any]:
        items = create_index(self.model.items).to_numpy()
        return super().hyperparameters | {"center": items[self.center_positions.argsort(axis=-1)]}

    def get_hyperparameter_shape(self, name: str) -> tuple[int, ...]:
        return (len(self.model.items),) if name == "center" else ()

    def is_shared_hyperparameter(self, name: str) -> bool:
        return False

    @cached_property
    def center_positions(self) -> Array:
        """Each item's position in `center`, shaped (item,) or (cluster, item)."""
        if self.center is None:
            return np.arange(len(self.model.items))
        indices = create_index(self.model.items).get_indexer(np.ravel(self.center))
        return np.asarray(indices.reshape(np.shape(self.center)).argsort(axis=-1))

    def parse_hyperparameter(self, name: str, value: Any) -> Array:
        if name == "center_concentration":  # 0 is valid: the uniform distribution
            is_zero = np.equal(np.array(value, object), 0)
            if not is_zero.any():
                return super().parse_hyperparameter(name, value)
            return np.asarray(
                super().parse_hyperparameter(name, np.where(is_zero, 1, np.array(value, object)).tolist()) * ~is_zero
            )
        if name != "center":
            return super().parse_hyperparameter(name, value)
        orderings, items = np.array(value, object), list(self.model.items)
        if not (
            orderings.ndim in (1, 2)
            and orderings.shape[-1] == len(items)
            and all(item in ordering for ordering in np.atleast_2d(orderings).tolist() for item in items)
        ):
            raise MixzooError(
                f"The prior's center must list each of {format_values(items)} once, from first to last, or be one"
                f" such list for each cluster, not {value!r}.",
                parameter="priors",
                value=value,
            )
        return orderings

    def override_hyperparameters(self, overrides: Mapping[str, Any]) -> Self:
        """A `center` has a `center_concentration` of 1 by default."""
        defaults = {"center_concentration": 1.0} if "center" in overrides else {}
        prior = super().override_hyperparameters(defaults | dict(overrides))
        if "center" not in overrides and not np.any(self.center_concentration) and np.any(prior.center_concentration):
            raise MixzooError("The prior's center_concentration needs a center: an ordering.", parameter="priors")
        return prior

    def _select_cluster(self, cluster: int) -> Self:
        """The prior in which every cluster has the hyperparameters of `cluster`."""
        values = {name: getattr(self, name) for name in self.hyperparameters}
        return replace(self, **{name: array[cluster] for name, array in self._select_by_cluster(values).items()})

    def sample_params(self, shape: tuple[int, int], rng: np.random.Generator) -> Params:
        size = (*shape, len(self.model.items))
        if np.any(self.center_concentration):
            origins = np.broadcast_to(self.center_positions, size).reshape(-1, size[2])
            centers = sample_mallows(origins, np.broadcast_to(self.center_concentration, shape).ravel(), rng)
            centers = np.array(centers.reshape(size), int, order="C")
        else:
            centers = rng.random(size).argsort(axis=2)
        return {"center": centers, "precision": (1 + rng.beta(self.precision_a, self.precision_b, shape)) / 2}

    def compute_log_prior(self, params: Params) -> Array:
        thetas = np.asarray(self.center_concentration, float)
        center_terms = compute_mallows_log_probabilities(params["center"], self.center_positions, thetas)
        precision_terms = compute_beta_log_density(2 * params["precision"] - 1, self.precision_a, self.precision_b)
        return np.asarray((center_terms + precision_terms + np.log(2)).sum(axis=1))

    def project_to_support(self, params: Params) -> Params:
        return params | {"precision": np.clip(params["precision"], 0.505, 0.995)}

    def sample_conditional(self, context: GibbsContext, statistics: Array, sizes: Array, previous: Params) -> Params:
        is_empty = sizes == 0
        if not is_empty.any():
            return previous
        prior_draw = self.sample_params((len(sizes), sizes.shape[1]), context.rng)
        params = {name: array.copy() for name, array in previous.items()}
        for name, array in params.items():
            array[is_empty] = prior_draw[name][is_empty]
        return params

    def _compute_precision_log_kernel(self, precisions: Array) -> Array:
        """The log prior density of `precisions`, up to a constant."""
        return np.asarray(
            (self.precision_a - 1) * np.log(precisions - 0.5) + (self.precision_b - 1) * np.log(1 - precisions)
        )

    def _propose_candidates(self, context: GibbsContext, current: Params) -> tuple[Params, Array, int]:
        """Candidates (run, candidate) for one cluster, their log prior weights, and the index of the current state.

        A candidate set is equally likely to be proposed from any of its members, so sampling within it is exact.
        """
        center, precision = current["center"], current["precision"]
        rng, (n_runs, n_items) = context.rng, center.shape
        iteration_cost = self.model.estimate_iteration_cost(context.prepared_data)
        is_cheap = context.adaptation_state.setdefault("is_cheap", iteration_cost < 20_000)
        kind = rng.choice(3, p=[0.55, 0.3, 0.15] if is_cheap else [0.3, 0.68, 0.02])
        if kind == SAMPLE_PRIOR:  # mixes well for a cluster with few rows
            candidates = self.sample_params((n_runs, 24 if is_cheap else 4), rng)
            for name, array in candidates.items():
                array[:, 0] = current[name]
            return candidates, np.zeros(candidates["precision"].shape), 0

        centers, center_index, grid_size = center[:, np.newaxis], 0, 12 if is_cheap else 6
        if kind == MOVE_ITEM:  # from one position to each position of a window
            width, position = n_items if is_cheap else 2, rng.integers(n_items)
            center_index = int(position if is_cheap else rng.integers(width))
            targets = np.arange(width)[:, np.newaxis] + position - center_index
            centers, grid_size = apply_move(centers, position, targets), 3 if is_cheap else 2
        grid_index = rng.integers(grid_size)
        spacing = min(0.15, np.exp(rng.uniform(-1.2, 1)) / np.sqrt(context.counts.sum() * n_items))
        grid = precision[:, np.newaxis] + (np.arange(grid_size) - grid_index) * spacing
        precisions, centers = np.tile(grid, centers.shape[1]), np.repeat(centers, grid_size, axis=1)

        is_permutation = (centers.min(axis=2) == 0) & (centers.max(axis=2) == n_items - 1)
        is_valid = (precisions > 0.5) & (precisions < 1) & is_permutation
        precisions = np.where(is_valid, precisions, 0.75)
        centers = np.where(is_valid[..., np.newaxis], centers, center[:, np.newaxis])
        log_prior = self._compute_precision_log_kernel(precisions)
        if self.center_concentration:
            log_prior -= self.center_concentration * compute_kendall_distances(centers, self.center_positions)
        candidates = {"center": centers, "precision": precisions}
        for name in current.keys() - candidates.keys():  # a subclass's further parameters are unchanged
            candidates[name] = np.repeat(current[name][:, np.newaxis], precisions.shape[1], axis=1)
        return candidates, np.where(is_valid, log_prior, -np.inf), int(center_index * grid_size + grid_index)

    def run_collapsed_step(self, context: GibbsContext, params: Params, memberships: Array) -> Params:
        params, runs = {name: array.copy() for name, array in params.items()}, np.arange(len(memberships))
        if "cluster_priors" not in context.adaptation_state:
            context.adaptation_state["cluster_priors"] = list(map(self._select_cluster, range(memberships.shape[1])))
        for k, prior in enumerate(context.adaptation_state["cluster_priors"]):
            cluster_params = {name: array[:, k] for name, array in params.items()}
            candidates, log_prior, current = prior._propose_candidates(context, cluster_params)
            e_step = self.model.create_e_step(context.prepared_data, candidates)
            log_density = e_step.compute_log_density(slice(0, len(context.counts)))
            cluster_ratios = np.exp(np.minimum(log_density - log_density[:, [current]], 600))
            other_memberships = np.delete(memberships, k, axis=1).sum(axis=1, keepdims=True)
            mixture_ratios = other_memberships + memberships[:, [k]] * cluster_ratios
            log_posterior = log_prior + np.log(mixture_ratios) @ context.counts
            selected = (log_posterior + context.rng.gumbel(size=log_prior.shape)).argmax(axis=1)
            for name in params:
                params[name][:, k] = candidates[name][runs, selected]
            memberships[:, k] *= cluster_ratios[runs, selected]
            memberships /= mixture_ratios[runs, selected, np.newaxis]
        return params

    def get_variables(self, params: Params) -> dict[str, Variable]:
        return {
            "center_rank": Variable(("item",), params["center"] + 1, True),
            "precision": Variable((), params["precision"]),
        }

    def get_coords(self) -> dict[str, Any]:
        return {"item": create_index(self.model.items)}

    def compute_discrete_probabilities(self, params: Params) -> xr.Dataset:
        n_draws, n_clusters, n_items = params["center"].shape
        center_labels = np.full((n_clusters, MAX_REPORTED_CENTERS), "", object)
        center_probabilities = np.zeros(center_labels.shape)
        for k in range(n_clusters):
            centers, counts = np.unique(params["center"][:, k], axis=0, return_counts=True)
            for rank, i in enumerate(np.argsort(-counts, kind="stable")[:MAX_REPORTED_CENTERS]):
                center_labels[k, rank] = " > ".join(str(self.model.items[j]) for j in np.argsort(centers[i]))
                center_probabilities[k, rank] = counts[i] / n_draws
        position_probabilities = (params["center"][..., np.newaxis] == np.arange(n_items)).mean(axis=0)
        return xr.Dataset(
            {
                "center": (("cluster", "candidate"), center_labels),
                "center_probability": (("cluster", "candidate"), center_probabilities),
                "position_probability": (("cluster", "item", "position"), position_probabilities),
            },
            self.get_coords() | {"position": np.arange(1, n_items + 1)},
        )
