"""Links for binary columns (Jacques and Biernacki 2010).

Each column thresholds a latent normal variable, so an affine map of that variable gives the new probability
Φ(d Φ⁻¹(p) + b), for the source's probability p, a positive scale d and a shift b.
"""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import log_ndtr, ndtr, ndtri

from mixzoo.core.arrays import Array, Params
from mixzoo.inference.adaptation.base import LinkedModel, Objective
from mixzoo.models.families.exponential.categorical import CategoricalModel
from mixzoo.models.families.exponential.model import ExponentialModel
from mixzoo.models.parameters.labels import create_index

MAX_PROBIT = 8.0  # beyond, a probability rounds to 1


@dataclass(frozen=True, eq=False)
class LinkedBinaryModel(LinkedModel):
    """`source_location` (column) holds the source's probits."""

    @abstractmethod
    def get_probabilities(self, params: Params) -> Array:
        """The probability (..., cluster, column) of a success, which is 1 or the second level."""

    @abstractmethod
    def convert_probits(self, probits: Array) -> Params:
        """The family's own parameters."""

    @abstractmethod
    def count_outcomes(self, statistics: Array) -> tuple[Array, Array]:
        """The expected numbers (run, cluster, column) of successes and of failures."""

    @classmethod
    def from_source(cls, model: Any, params: Params, sizes: Array) -> tuple[LinkedModel, Params]:
        """A probability of 0 or 1 has no probit, so each stays half a source row away from those."""
        linked, margins = cls.from_model(model), 0.5 / (sizes[:, np.newaxis] + 1)
        return linked, {"source_location": ndtri(linked.get_probabilities(params).clip(margins, 1 - margins))}

    @cached_property
    def is_scale(self) -> Array:
        return np.repeat([True, False], len(self.encoder.variables))

    def _compute_probits(self, params: Params, entries: Array) -> Array:
        probits = np.exp(entries[..., self.is_scale]) * params["source_location"] + entries[..., ~self.is_scale]
        return np.asarray(probits.clip(-MAX_PROBIT, MAX_PROBIT))

    def apply_link(self, params: Params, entries: Array) -> Params:
        return params | {"link": entries} | self.convert_probits(self._compute_probits(params, entries))

    def create_objective(self, prepared_data: Any, statistics: Array, sizes: Array, params: Params) -> Objective:
        successes, failures = (np.maximum(counts, 0) for counts in self.count_outcomes(statistics))

        def evaluate(entries: Array) -> Array:
            probits = self._compute_probits(params, entries)
            return np.asarray((successes * log_ndtr(probits) + failures * log_ndtr(-probits)).sum(axis=(1, 2)))

        probits = self._compute_probits(params, params["link"])
        densities = np.exp(-(probits**2) / 2) / np.sqrt(2 * np.pi)
        upper, lower = densities / ndtr(probits), densities / ndtr(-probits)  # the inverse Mills ratios
        curvatures = successes * upper * (upper + probits) + failures * lower * (lower - probits)
        scaled = np.exp(params["link"][..., self.is_scale]) * params["source_location"]
        derivatives = np.concatenate([scaled, np.ones_like(scaled)], axis=2)  # of each entry's probit
        information = (derivatives * np.tile(curvatures, 2))[..., np.newaxis] * derivatives[..., np.newaxis, :]
        information *= np.tile(np.eye(probits.shape[2]), (2, 2))
        return Objective(evaluate, derivatives * np.tile(successes * upper - failures * lower, 2), information)

    def match_moments(self, rows: Array, counts: Array, source: Params, weights: Array) -> Array:
        expected = weights @ self.get_probabilities(source)
        # One row at the source's probabilities keeps the proportions strictly between 0 and 1.
        proportions = (counts @ (rows == 1) + expected) / (counts @ (rows >= 0) + 1)
        return np.concatenate([np.zeros(len(expected)), ndtri(proportions) - ndtri(expected)])

    def compute_centers(self, params: Params, weights: Array) -> Array:
        return 2 * self.get_probabilities(params)  # 1/2 is the largest standard deviation

    def label_link(self, scales: Array, shifts: Array) -> xr.Dataset:
        dims, coords = ("cluster", "column"), {"column": create_index(self.encoder.variables)}
        return xr.Dataset({"link_scale": (dims, scales), "link_shift": (dims, shifts)}, coords)


@dataclass(frozen=True, eq=False)
class LinkedBernoulliModel(LinkedBinaryModel, ExponentialModel, tag="adaptation.bernoulli"):
    @property
    def accepts_sparse_rows(self) -> bool:
        return False

    def get_probabilities(self, params: Params) -> Array:
        return params["mean"][..., 0]

    def convert_probits(self, probits: Array) -> Params:
        return {"mean": ndtr(probits)[..., np.newaxis]}

    def count_outcomes(self, statistics: Array) -> tuple[Array, Array]:
        successes, totals = self.split_sums(statistics)
        return successes, totals - successes


@dataclass(frozen=True, eq=False)
class LinkedCategoricalModel(LinkedBinaryModel, CategoricalModel, tag="adaptation.categorical"):
    """Every column has two levels."""

    def get_probabilities(self, params: Params) -> Array:
        return params["probability"][..., 1::2]

    def convert_probits(self, probits: Array) -> Params:
        return {"probability": ndtr(probits[..., np.newaxis] * [-1, 1]).reshape(*probits.shape[:-1], -1)}

    def count_outcomes(self, statistics: Array) -> tuple[Array, Array]:
        return statistics[..., 1::2], statistics[..., ::2]
