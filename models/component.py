"""The protocol between a family's mathematics and every algorithm.

Parameters are dictionaries of arrays shaped (run, cluster, ...), where a run is a start, a chain or a posterior draw.
Methods that simulate or display take the parameters of one run, shaped (cluster, ...).
Optional capabilities are the protocols in `mixzoo.models.capabilities`.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from mixzoo.core.arrays import Array, Params
from mixzoo.core.serialization import Saveable
from mixzoo.models.encoders.base import Encoder
from mixzoo.models.parameters.constraints import Range
from mixzoo.models.parameters.labels import create_index
from mixzoo.models.parameters.specs import ParameterSpecs, ParameterTransform, SpecTransform, label_params

# Replaces ln 0, so that 0 ln 0 is 0 and a row of probability 0 in every cluster still has memberships.
LOG_ZERO = -1e12


class MStepOptions(NamedTuple):
    """What an M step may do beyond maximizing over the continuous parameters."""

    select_dimension: bool  # change the number of parameters, even if the likelihood decreases
    search_level: int  # over costly discrete parameters: 0 no search, 1 a local one, 2 the widest affordable
    is_generalized: bool = False  # increase the objective without reaching its maximum


class EStep(ABC):
    """One pass over the rows under one batch of parameters, a slice of rows at a time.

    Statistics are sums over rows, so those of row partitions add up. If `is_divisible`, an instance is deterministic
    and does work only for the slices that it is given, so that several can share the rows, each in its own thread.
    """

    is_divisible: bool = False

    @abstractmethod
    def compute_log_density(self, span: slice) -> Array:
        """A new C-ordered array (run, cluster, row): the log-density of the observed values of the rows in `span`."""

    def compute_variance(self, span: slice) -> Array | None:
        """The Monte Carlo variance of `compute_log_density`, or None if that is exact."""
        return None

    @abstractmethod
    def accumulate_statistics(self, span: slice, memberships: Array) -> None:
        """Add the expected statistics of the rows in `span`, weighted by `memberships` (run, cluster, row)."""

    @abstractmethod
    def get_statistics(self) -> Array:
        """The accumulated statistics (run, cluster, statistic). They are linear in the memberships."""


class ComponentModel(Saveable, ABC):
    """A family bound to its variables. Subclasses are frozen dataclasses, and are saved field by field."""

    @property
    @abstractmethod
    def encoder(self) -> Encoder:
        """The conversion between the data and encoded rows."""

    @property
    @abstractmethod
    def parameter_specs(self) -> ParameterSpecs:
        """The specification of each parameter, by name."""

    @property
    def accepts_sparse_rows(self) -> bool:
        """Whether `prepare_data` also takes `SparseRows`, which the encoder's `encode_sparse` then returns."""
        return False

    def prepare_data(self, rows: Array) -> Any:
        """Whatever `create_e_step` and `run_m_step` need computed once for the encoded `rows`."""
        return rows

    @abstractmethod
    def compute_initialization_features(self, rows: Array) -> Array:
        """Points (row, feature) of scale about 1 that are close for similar rows, with NaN for missing values."""

    @abstractmethod
    def get_default_params(self) -> Params:
        """Valid placeholder parameters of one cluster, without the run and cluster axes."""

    @abstractmethod
    def create_e_step(self, prepared_data: Any, params: Params) -> EStep:
        """An E step on the result of `prepare_data`."""

    @abstractmethod
    def run_m_step(
        self, prepared_data: Any, statistics: Array, sizes: Array, previous: Params, options: MStepOptions
    ) -> Params:
        """Parameters at least as good as `previous`, for clusters of positive `sizes` (run, cluster).

        Acceleration extrapolates `statistics`, so an entry that is a sum of memberships can be slightly negative.
        """

    def is_degenerate(self, params: Params) -> Array | bool:
        """For each run, whether a cluster has collapsed."""
        return False

    def count_params(self, params: Params) -> Array | int:
        """For each run, the number of free continuous parameters."""
        return sum(spec.count_free(params[name].shape[1:]) for name, spec in self.parameter_specs.items())

    def create_transform(self, reference: Params) -> ParameterTransform:
        """The unconstrained parameterization around the parameters `reference` (cluster, ...)."""
        return SpecTransform(self.parameter_specs, reference)

    @abstractmethod
    def sample_observations(self, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        """An encoded row from the cluster of each of `labels`."""

    def sample_replicate(self, rows: Array, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        """Like `sample_observations`, with the missing values of `rows` and whatever the model is conditional on."""
        return np.where(np.isnan(rows), np.nan, self.sample_observations(params, labels, rng))

    @abstractmethod
    def impute(self, data: Any, rows: Array, params: Params, memberships: Array) -> Any:
        """A copy of `data`, encoded as `rows`, with missing values predicted from `memberships` (row, cluster)."""

    def params_to_dataset(self, params: Params) -> xr.Dataset:
        """The parameters in the user's names and units, with a `cluster` dimension."""
        return label_params(self.parameter_specs, params, {"column": create_index(self.encoder.variables)})

    def get_reported_ranges(self) -> dict[str, Range]:
        """The bounds that intervals respect, for the variables of `params_to_dataset` that have any."""
        return {name: spec.constraint.get_range() for name, spec in self.parameter_specs.items()}

    @abstractmethod
    def format_summary(self, params: Params) -> dict[Hashable, list[str]]:
        """The rows of the summary table: a heading, and a short text for each cluster."""
