"""The base class of priors in which each column has a mode with given probabilities."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from mixzoo.core.arrays import Array
from mixzoo.models.priors import Prior


@dataclass(frozen=True, eq=False)
class ModePrior(Prior):
    """A mode's probabilities are proportional to `mode_probability` (column, level), up to the column's last level.

    The other hyperparameters have a value for each column, and all may differ by cluster.
    """

    model: Any  # a LevelModel
    mode_probability: Any = field(default=1.0, kw_only=True)

    def get_hyperparameter_shape(self, name: str) -> tuple[int, ...]:
        n_levels = self.model.n_levels
        return (len(n_levels), int(n_levels.max())) if name == "mode_probability" else (len(n_levels),)

    def is_shared_hyperparameter(self, name: str) -> bool:
        return False

    @cached_property
    def mode_log_probabilities(self) -> Array:
        """Normalized, shaped (column, level) or (cluster, column, level), and -inf after a column's last level."""
        n_levels = self.model.n_levels
        weights = self.mode_probability * (np.arange(n_levels.max()) < n_levels[:, np.newaxis])
        logs = np.log(weights, where=weights > 0, out=np.full(weights.shape, -np.inf))
        return np.asarray(logs - np.log(weights.sum(axis=-1, keepdims=True)))

    def sample_modes(self, shape: tuple[int, int], rng: np.random.Generator) -> Array:
        """Level indices (run, cluster, column) from the prior."""
        noise = rng.gumbel(size=(*shape, *self.mode_log_probabilities.shape[-2:]))
        return np.asarray((self.mode_log_probabilities + noise).argmax(axis=3))

    def compute_mode_log_prior(self, modes: Array) -> Array:
        """The log-probabilities of level indices `modes` (run, cluster, column)."""
        table = np.broadcast_to(self.mode_log_probabilities, (*modes.shape, self.mode_log_probabilities.shape[-1]))
        return np.take_along_axis(table, modes[..., np.newaxis], axis=3)[..., 0]

    def tabulate_modes(self, modes: Array) -> xr.Dataset:
        """The frequency of each level in `modes` (draw, cluster, column)."""
        frequencies = [
            (modes[..., [j]] == np.arange(n_levels)).mean(axis=0) for j, n_levels in enumerate(self.model.n_levels)
        ]
        dataset: xr.Dataset = self.model.label_cells(np.hstack(frequencies)).to_dataset(name="mode")
        return dataset
