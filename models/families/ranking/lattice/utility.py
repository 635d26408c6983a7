"""The base class of random utility models, and the validation of parameters that have an item axis."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mixzoo.core.arrays import Array, Params
from mixzoo.core.errors import MixzooError
from mixzoo.core.formatting import to_python_scalar
from mixzoo.core.messages import Argument
from mixzoo.models.families.ranking.kemeny import count_wins
from mixzoo.models.families.ranking.lattice.model import ContinuousModel, LatticeData
from mixzoo.models.parameters.constraints import Constraint
from mixzoo.models.parameters.labels import validate_parameter


@dataclass(frozen=True)
class Contrasts(Constraint):
    """Values (cluster, item) that are identified up to an additive constant, which `normalize` fixes.

    The transform is the difference of each entry from the first.
    """

    normalize: Callable[[Array], Array]

    def count_free(self, shape: tuple[int, ...]) -> int:
        return shape[0] * (shape[1] - 1)

    def to_unconstrained(self, values: Array, reference: Array) -> Array:
        return (values[..., 1:] - values[..., :1]).reshape(len(values), -1)

    def from_unconstrained(self, vector: Array, reference: Array) -> Array:
        return self.normalize(expand_contrasts(vector, len(reference)))


def expand_contrasts(vector: Array, n_clusters: int) -> Array:
    """The values (run, cluster, item) of a vector of `Contrasts`, with the first item at 0."""
    return np.pad(vector.reshape(len(vector), n_clusters, -1), ((0, 0), (0, 0), (1, 0)))


class UtilityModel(ContinuousModel):
    """Items are ranked by decreasing utility: the item's coefficient plus independent noise."""

    is_subset_consistent = True

    @abstractmethod
    def compute_pair_information(self, differences: Array) -> Array:
        """The weight in `approximate_information` of a win by an item whose coefficient is higher by `differences`."""

    @abstractmethod
    def sample_noise(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array: ...

    def approximate_information(self, prepared_data: LatticeData, coefficients: Array, weights: Array) -> Array:
        """(I + L)⁻¹ L, for the Laplacian L of the ordered pairs.

        That is below I, since a ranking holds no more information than the utilities themselves.
        """
        differences = coefficients[:, :, np.newaxis] - coefficients[:, np.newaxis]
        pair_weights = count_wins(prepared_data.mean_positions, weights) * self.compute_pair_information(differences)
        pair_weights += pair_weights.transpose(0, 2, 1)
        identity = np.eye(len(self.items))
        laplacian = pair_weights.sum(axis=2, keepdims=True) * identity - pair_weights
        return np.linalg.solve(identity + laplacian, laplacian)

    def compute_centers(self, params: Params) -> Array:
        return np.argsort(-params["score"], axis=-1, kind="stable").argsort(axis=-1)

    def get_default_params(self) -> Params:
        return {"score": np.zeros(len(self.items))}

    def sample_observations(self, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        utilities = params["score"][labels] + self.sample_noise((len(labels), len(self.items)), rng)
        return (np.argsort(-utilities, axis=1).argsort(axis=1) + 1).astype(np.int16)

    def format_item_values(self, name: str, values: Array) -> dict[Hashable, list[str]]:
        """One summary row for each item of `values` (cluster, item)."""
        columns = zip(self.items, values.T, strict=True)
        return {f"{name} of {item}": [f"{value:.3f}" for value in column] for item, column in columns}


def parse_item_parameter(name: str, values: Any, items: Sequence[Hashable] | None, ndim: int) -> tuple[Any, Array]:
    """The items and the validated `values` (cluster, item, ...), which may be a DataFrame with a column per item."""
    try:
        shape = np.shape(values)
    except ValueError:
        shape = ()
    if len(shape) != ndim or len(set(shape[1:])) != 1 or shape[1] < 2:
        dims = "cluster" + ", item" * (ndim - 1)
        raise MixzooError(t"{Argument(name)} must be numbers shaped ({dims}), for two items or more.")
    columns = list(values.columns) if isinstance(values, pd.DataFrame) else None
    names = tuple(map(to_python_scalar, (columns or range(shape[1])) if items is None else items))
    if not len(set(names)) == len(names) == shape[1]:
        raise MixzooError(
            t"{Argument('items')} must be {shape[1]} different names, one for each column of {Argument(name)}."
        )
    if columns and set(columns) == set(names):
        values = values[list(names)]
    return names, validate_parameter(name, values, shape)
