"""The declaration of a mixture."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mixzoo.core.arrays import Array
from mixzoo.core.errors import MixzooError
from mixzoo.core.formatting import format_values
from mixzoo.core.messages import Argument
from mixzoo.core.serialization import Saveable
from mixzoo.core.validation import validate_integer
from mixzoo.datasets.tables.blocks import align_blocks, select_block
from mixzoo.datasets.tables.sparse import check_sparse_columns
from mixzoo.models.blocks import IndependentBlocks, is_variable_name
from mixzoo.models.component import ComponentModel
from mixzoo.models.distribution import Distribution
from mixzoo.models.family import Family
from mixzoo.models.parameters.batch import ParameterBatch
from mixzoo.models.parameters.labels import validate_parameter

MAX_CLUSTERS = 1000


@dataclass(frozen=True)
class Mixture(Saveable, tag="mixture"):
    """A finite mixture. It holds no data, and every algorithm runs it.

    Parameters
    ----------
    family
        The distribution within a cluster. A mapping gives each column, tuple of columns or entry of the
        data its own family; they are independent within the cluster. One family with a mapping of
        data applies to each entry, with parameters of its own. None compares the models that suit the data
        by BIC; `Fit.model` and `Fit.explanation` then show the choice.
    n_clusters
        The number of clusters.
    noise
        Whether to add a component that is uniform over the range of the training data. Its rows get the label -1.
    """

    family: Family | Mapping[Hashable, Family] | None = None
    n_clusters: int = 2
    noise: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.noise, bool | np.bool_):
            raise MixzooError(t"{Argument('noise')} must be True or False, not {self.noise!r}.", value=self.noise)
        object.__setattr__(self, "noise", bool(self.noise))
        object.__setattr__(self, "n_clusters", validate_integer("n_clusters", self.n_clusters, 1, MAX_CLUSTERS))
        if isinstance(self.family, Mapping):
            object.__setattr__(self, "family", dict(self.family))
            names = [name for key in self.family for name in (key if isinstance(key, tuple) else [key])]
            if duplicates := {name for name in names if names.count(name) > 1}:
                raise MixzooError(f"{format_values(duplicates)} belongs to more than one family.")
        families: Any = self.family.values() if isinstance(self.family, Mapping) else [self.family]
        for family in families or [self.family]:
            if not isinstance(family, Family) and self.family is not None:
                raise MixzooError(f"A family is an instance such as mz.DSO(), not {family!r}.")

    def __repr__(self) -> str:
        return f"Mixture(family={self.family!r}, n_clusters={self.n_clusters}{', noise=True' * self.noise})"

    @property
    def name(self) -> str:
        families = self.family.values() if isinstance(self.family, Mapping) else [self.family]
        names = dict.fromkeys("inferred" if family is None else family.name for family in families)
        return " x ".join(names) + " + noise" * self.noise

    def list_families(self) -> list[Family]:
        return list(self.family.values()) if isinstance(self.family, Mapping) else [self.family] if self.family else []

    def list_unit_columns(self) -> list[Hashable | None]:
        """Those of the families that name one, or None alone."""
        return [family.unit_column for family in self.list_families() if family.unit_column is not None] or [None]

    def bind(self, data: Any, weights: Array) -> IndependentBlocks:
        """Fix levels, items and bases on aligned training data. `family` must not be None."""
        blocks = self._bind_families(data, weights)
        return blocks.with_noise(data, weights > 0) if self.noise else blocks

    def _bind_families(self, data: Any, weights: Array) -> IndependentBlocks:
        def bind_family(family: Family, block: Any) -> ComponentModel:
            if isinstance(block, pd.DataFrame) and not family.accepts_sparse_rows:
                check_sparse_columns(block)
            return family.bind_robustly(block, weights) if self.noise else family.bind(block, weights)

        families: Any = self.family
        if isinstance(families, Family):
            if not isinstance(data, Mapping):
                return IndependentBlocks((bind_family(families, data),))
            families = dict.fromkeys(data, families)
        models = tuple(
            bind_family(family, select_block(data, key, family.extra_columns)) for key, family in families.items()
        )
        return IndependentBlocks(models, tuple(families), not isinstance(data, Mapping))

    def with_params(
        self,
        weights: Any = None,
        parts: Mapping[Hashable, Mapping[str, Any]] | None = None,
        *,
        noise_bounds: Any = None,
        **params: Any,
    ) -> Distribution:
        """The mixture with chosen parameters, to score or simulate without a fit.

        Parameters are named as in `Fit.params`, clusters first. A mixture of several families
        takes them as `parts`, a mapping with the same keys. `weights` default to equal ones.

        With noise, its weight is 1 minus the sum of `weights`, and its range is that of `noise_bounds`:
        any rows of data, such as one of minima and one of maxima.
        """
        proportions = validate_parameter(
            "weights", 1 / self.n_clusters if weights is None else weights, (self.n_clusters,), 0, 1
        )
        if self.noise != (noise_bounds is not None):
            raise MixzooError(t"Give {Argument('noise_bounds')} if the Mixture has noise=True, and only then.")
        if self.noise and not 0 < proportions.sum() < 1 - 1e-12:
            raise MixzooError(
                t"{Argument('weights')} must sum to between 0 and 1, not {proportions.sum():g}; the noise has the rest."
            )
        if not self.noise and abs(proportions.sum() - 1) > 1e-6:
            raise MixzooError(f"weights must sum to 1, not {proportions.sum():g}.")
        if (families := self.family) is None:
            raise MixzooError("with_params needs a Mixture whose family is not None.")
        if isinstance(families, Family):
            families = dict.fromkeys(parts or [None], families)
        params_by_block = parts or {None: params}
        if params_by_block.keys() != families.keys() or (parts and params):
            raise MixzooError(f"Give the parameters as parts=, with the keys {format_values(families)}.")
        models, values = zip(
            *(family.declare_for(key, params_by_block[key]) for key, family in families.items()), strict=True
        )
        if any(len(array) != self.n_clusters for block in values for array in block.values()):
            raise MixzooError(f"Each parameter needs {self.n_clusters} entries, one for each cluster.")
        is_tabular = bool(parts) and all(map(is_variable_name, families, models, strict=True))
        blocks = IndependentBlocks(models, tuple(families) if parts else None, is_tabular)
        if self.noise:
            blocks = blocks.with_noise(align_blocks(noise_bounds)[0])
        else:
            proportions /= proportions.sum()
        param_batch = ParameterBatch(proportions, values).map(lambda array: array[np.newaxis])
        return Distribution(blocks, param_batch, tuple(range(self.n_clusters)))
