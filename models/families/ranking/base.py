"""The base class of the component models for rankings."""

from abc import abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from mixzoo.core.arrays import Array, Params
from mixzoo.core.unique_rows import find_unique_rows
from mixzoo.datasets.rankings.rankings import Rankings
from mixzoo.models.component import ComponentModel
from mixzoo.models.families.ranking.completions import (
    censor_ranks,
    compute_mean_positions,
    count_completions,
    enumerate_completions,
    find_nearest_completion,
)
from mixzoo.models.families.ranking.encoder import RankingEncoder
from mixzoo.models.parameters.labels import DERIVED, ORDERING, create_index

MAX_SCORED_COMPLETIONS = 5040  # of one ranking in `impute`


@dataclass(frozen=True, eq=False)
class RankingModel(ComponentModel):
    """A distribution on the orderings of `items`."""

    items: tuple[Hashable, ...]

    @cached_property
    def encoder(self) -> RankingEncoder:
        return RankingEncoder(self.items)

    @abstractmethod
    def compute_centers(self, params: Params) -> Array:
        """The position, from 0, of each item in each cluster's modal ranking, shaped (cluster, item)."""

    def compute_initialization_features(self, rows: Array) -> Array:
        return compute_mean_positions(rows[:, : len(self.items)]) * (3.5 / len(self.items))

    def compute_log_densities(self, rows: Array, params: Params) -> Array:
        """Log-densities (cluster, row) under `params` that have no run axis."""
        batch = {name: array[np.newaxis] for name, array in params.items()}
        return self.create_e_step(self.prepare_data(rows), batch).compute_log_density(slice(0, len(rows)))[0]

    def sample_replicate(self, rows: Array, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        return censor_ranks(self.sample_observations(params, labels, rng), rows)

    def impute(self, data: Any, rows: Array, params: Params, memberships: Array) -> Rankings:
        """The most probable candidate completion of each row, with its conditional probability."""
        n_items = len(self.items)
        imputed, probability = rows[:, :n_items].copy(), np.ones(len(rows))
        partial_rows = np.flatnonzero(~data.is_complete)
        unique_indices, inverse_indices = find_unique_rows([rows[partial_rows]])
        for unique_index, row in enumerate(partial_rows[unique_indices]):
            candidates = self._get_candidate_completions(rows[row, :n_items], params)
            scored_rows = np.tile(rows[row], (1 + len(candidates), 1))  # the partial ranking, then its completions
            scored_rows[1:, :n_items] = candidates
            logp = self.compute_log_densities(scored_rows, params)
            conditionals = np.exp(np.minimum(logp[:, 1:] - logp[:, :1], 0))
            equal_rows = partial_rows[inverse_indices == unique_index]
            for chunk in np.array_split(equal_rows, 1 + len(equal_rows) // 1000):
                posterior = memberships[chunk] @ conditionals
                imputed[chunk], probability[chunk] = candidates[posterior.argmax(axis=1)], posterior.max(axis=1)
        data_order = np.argsort(self.encoder.get_item_indices(data))
        return replace(data, codes=imputed[:, data_order], probability=probability)

    def _get_candidate_completions(self, codes: Array, params: Params) -> Array:
        """All completions of one row or, if there are too many, the nearest to each cluster's center."""
        order = np.argsort(codes, kind="stable")
        shape = tuple(codes[order].tolist())
        if count_completions(shape) <= (MAX_SCORED_COMPLETIONS if len(codes) <= 12 else 24):
            return enumerate_completions(shape)[:, np.argsort(order)]
        return np.array([find_nearest_completion(codes, center) for center in self.compute_centers(params)])

    def params_to_dataset(self, params: Params) -> xr.Dataset:
        centers = self.compute_centers(params)
        return xr.Dataset(
            {
                "center": (
                    ("cluster", "position"),
                    create_index(self.items).to_numpy()[np.argsort(centers)],
                    {ORDERING: 1},
                ),
                "center_rank": (("cluster", "item"), centers + 1, {DERIVED: 1}),
            },
            coords={"item": create_index(self.items), "position": np.arange(1, len(self.items) + 1)},
        )

    def format_summary(self, params: Params) -> dict[Hashable, list[str]]:
        orderings = np.argsort(self.compute_centers(params)).T
        return {f"position {i + 1}": [str(self.items[j]) for j in items] for i, items in enumerate(orderings)}
