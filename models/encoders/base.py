"""The conversion between users' data and the arrays that a component model works on."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from enum import StrEnum
from typing import Any

import xarray as xr

from mixzoo.core.arrays import Array
from mixzoo.models.encoders.statistics import SummaryStatistics, compute_moments


class DataKind(StrEnum):
    """What a family describes. It selects the command line's reader, the plots and the report's text."""

    NUMERIC = "numeric"
    CATEGORICAL = "categorical"
    ORDINAL = "ordinal"
    RANKING = "ranking"
    CURVES = "curves"
    SEQUENCES = "sequences"
    REGRESSION = "regression"


class Encoder(ABC):
    """Everything about one block of data that does not depend on parameters. It is fixed at fit time."""

    @property
    @abstractmethod
    def data_kind(self) -> DataKind:
        """The kind of data."""

    @property
    @abstractmethod
    def is_discrete(self) -> bool:
        """Whether the likelihood is a mass and not a density."""

    @property
    @abstractmethod
    def variables(self) -> tuple[Hashable, ...]:
        """The columns, items or channels."""

    @property
    def point_masses(self) -> tuple[float, ...]:
        """The values of a continuous variable at which the likelihood is a mass and not a density."""
        return ()

    @property
    def has_masses(self) -> bool:
        """Whether the likelihood has a factor that is a probability, which can be 0."""
        return self.is_discrete or bool(self.point_masses)

    @property
    def inputs(self) -> tuple[Hashable, ...]:
        """The variables, then any columns that their distribution is conditional on."""
        return self.variables

    @property
    def unit_column(self) -> Hashable | None:
        """The column of a long table that identifies units of several rows. A unit is then one observation."""
        return None

    def get_sample_space(self) -> set[Hashable]:
        """A key for what the likelihood is defined on. Likelihoods are comparable if their keys are equal."""
        return {(name, self.is_discrete) for name in self.variables}

    def get_levels(self, index: int) -> tuple[Hashable, ...] | None:
        """The levels of the variable at `index`, if it takes one of a finite list."""
        return None

    def compute_bounds(self, rows: Array) -> tuple[Array, Array] | None:
        """The lowest and highest encoded value of each variable, for a uniform distribution that covers `rows`.

        None if no such distribution is defined.
        """
        return None

    @abstractmethod
    def encode(self, data: Any) -> Array:
        """Validate `data` and return one array row per observation. Equal rows are equal observations."""

    def encode_sparse(self, data: Any) -> Any:
        """`encode`, except that sparse data may stay `SparseRows`."""
        return self.encode(data)

    @abstractmethod
    def decode(self, rows: Array) -> Any:
        """The data that `encode` converts to `rows`."""

    def check_training_data(self, rows: Array) -> None:  # noqa: B027
        """Warn of anything suspicious in the unique training `rows`."""

    @abstractmethod
    def to_numeric_columns(self, rows: Array) -> dict[Hashable, Array]:
        """`rows` as named numeric columns in the user's units, with NaN for missing values."""

    def to_observed_data(self, rows: Array) -> dict[Hashable, xr.DataArray]:
        """`rows` for ArviZ, with `row` as the first dimension."""
        return {name: xr.DataArray(values, dims="row") for name, values in self.to_numeric_columns(rows).items()}

    def compute_summary_statistics(self, rows: Array, counts: Array) -> SummaryStatistics:
        """Statistics of `rows`, weighted by `counts`, that an adequate fit reproduces."""
        return compute_moments(self.to_numeric_columns(rows), counts)
