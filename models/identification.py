"""What a discrete component model declares so that the local identification of its mixtures can be checked."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, runtime_checkable

from mixzoo.core.arrays import Array


class Parameterization(NamedTuple):
    """A smooth map from unconstrained coordinates onto the interior of the parameter space.

    Attributes
    ----------
    coordinate_count
        The coordinates of one cluster. They may be redundant.
    to_params
        Maps coordinates (run, cluster, coordinate) between about -2 and 2 to parameters whose probabilities
        are not extreme. Discrete parameters keep their fitted values.
    shared_count
        How many of the last coordinates are equal in all clusters.
    """

    coordinate_count: int
    to_params: Callable[[Array], dict[str, Array]]
    shared_count: int = 0


class DiscreteStructure(NamedTuple):
    """The sample space and parameter space of one block.

    Attributes
    ----------
    outcome_count
        An upper bound on the number of distinct complete rows; it may be infinite.
    parameterization
        None if only the degrees of freedom can be checked.
    informative_mask
        For columns that are independent within a cluster and identify their parameters: whether each cell
        (row, column) is observed and has at least two possible values. None for any other block.
    identifies_mixture
        Whether a mixture of this block alone is known to be identified with this many clusters.
    """

    outcome_count: float
    parameterization: Parameterization | None = None
    informative_mask: Array | None = None
    identifies_mixture: bool = False


@runtime_checkable
class HasDiscreteStructure(Protocol):
    def get_discrete_structure(self, rows: Array, params: dict[str, Array]) -> DiscreteStructure:
        """The structure on the encoded training `rows`, with fitted `params` shaped (cluster, ...)."""
