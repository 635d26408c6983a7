"""A component model whose free parameters are those of a link from fixed source parameters."""

from abc import abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr

from mixzoo.core.arrays import Array, Params
from mixzoo.inference.adaptation.link import Link
from mixzoo.models.component import ComponentModel, MStepOptions
from mixzoo.models.parameters.constraints import FIXED, Range
from mixzoo.models.parameters.specs import ParameterSpec, ParameterSpecs, SpecTransform

MAX_STEP_HALVINGS = 30
JITTER = 1e-10  # keeps a parameter that the rows do not determine at its previous value
MIN_EIGENVALUE = 1e-9  # of an information matrix with a unit diagonal


class Objective(NamedTuple):
    """EM's expected log-likelihood as a function of the link's entries, and its derivatives at the current ones."""

    evaluate: Callable[[Array], Array]  # (run, cluster, entry) -> (run,)
    gradient: Array  # (run, cluster, entry)
    information: Array  # (run, cluster, entry, entry), positive semidefinite


@dataclass(frozen=True, eq=False, kw_only=True)
class LinkedModel(ComponentModel):
    """A mixin that precedes a family's model, from which it inherits the E step, the score and the predictions.

    The parameter `link` (entry) holds the log-scales, then the shifts. It determines the family's own arrays from
    those named ``source_...``, which are parameters too so that they follow a permutation of the clusters.
    """

    link: Link

    @classmethod
    def from_model(cls, model: ComponentModel, **changes: Any) -> Self:
        """The linked model with the fields of `model`, under the identity link."""
        names = {field.name for field in fields(model)} & {field.name for field in fields(cls)}  # type: ignore[arg-type]
        values = {name: getattr(model, name) for name in names}
        return cls(**values | {"link": Link()} | changes)

    @classmethod
    @abstractmethod
    def from_source(cls, model: Any, params: Params, sizes: Array) -> tuple[LinkedModel, Params]:
        """The linked model and its source arrays, from `params` (cluster, ...) fitted to clusters of `sizes`."""

    @property
    @abstractmethod
    def is_scale(self) -> Array:
        """Whether each entry of the link is a log-scale."""

    @property
    def is_shared(self) -> Array:
        """Whether each entry of the link acts on a parameter that the source's clusters share."""
        return np.zeros_like(self.is_scale)

    @property
    def dispersion_specs(self) -> ParameterSpecs:
        """The family's parameters that are estimated again."""
        return {}

    @abstractmethod
    def apply_link(self, params: Params, entries: Array) -> Params:
        """`params` under the link `entries` (..., cluster, entry)."""

    @abstractmethod
    def create_objective(self, prepared_data: Any, statistics: Array, sizes: Array, params: Params) -> Objective:
        """The objective of the M step, from the `statistics` of an E step at `params`."""

    @abstractmethod
    def match_moments(self, rows: Array, counts: Array, source: Params, weights: Array) -> Array:
        """Entries (entry) for all clusters under which the mixture has about the moments of `rows`."""

    @abstractmethod
    def compute_centers(self, params: Params, weights: Array) -> Array:
        """Unit-free points (cluster, feature) that locate the clusters relative to each other."""

    @abstractmethod
    def label_link(self, scales: Array, shifts: Array) -> xr.Dataset:
        """`link_scale` and `link_shift` in the user's names and units."""

    @cached_property
    def parameter_specs(self) -> ParameterSpecs:
        names = ("link", "source_center", "source_location", "source_spread")
        return {**super().parameter_specs, **dict.fromkeys(names, ParameterSpec((), FIXED))}  # type: ignore[safe-super]

    @cached_property
    def _bases(self) -> dict[int, Array]:
        return {}

    def get_basis(self, n_clusters: int) -> Array:
        """The 0/1 array (cluster, entry, free parameter) that maps the free parameters to the link's entries."""
        if n_clusters not in self._bases:
            indices = self.link.index_free_params(n_clusters, self.is_scale, self.is_shared)
            self._bases[n_clusters] = 1.0 * (indices[..., np.newaxis] == np.arange(indices.max(initial=-1) + 1))
        return self._bases[n_clusters]

    def to_free_params(self, entries: Array) -> Array:
        """The free parameters (run, parameter) that are nearest to `entries` (run, cluster, entry)."""
        basis = self.get_basis(entries.shape[1])
        return np.asarray(np.tensordot(entries, basis) / basis.sum(axis=(0, 1)))

    def to_entries(self, free_params: Array, n_clusters: int) -> Array:
        return np.tensordot(free_params, self.get_basis(n_clusters), (1, 2))

    def count_params(self, params: Params) -> int:
        count = sum(spec.count_free(params[name].shape[1:]) for name, spec in self.dispersion_specs.items())
        return count + self.get_basis(params["link"].shape[1]).shape[2]

    def create_transform(self, reference: Params) -> LinkTransform:
        return LinkTransform(self, reference)

    def _reduce_information(self, information: Array) -> Array:
        basis = self.get_basis(information.shape[1])
        return np.asarray((basis.mT @ information @ basis).sum(axis=1))

    def has_redundant_params(self, objective: Objective) -> bool:
        """Whether free parameters are confounded with each other in the single run of `objective`."""
        information = self._reduce_information(objective.information)[0]
        is_informed = information.diagonal() > 0
        scale = np.sqrt(information.diagonal()[is_informed])
        correlations = information[np.ix_(is_informed, is_informed)] / np.outer(scale, scale)
        return bool((np.linalg.eigvalsh(correlations) < MIN_EIGENVALUE).any())

    def run_m_step(
        self, prepared_data: Any, statistics: Array, sizes: Array, previous: Params, options: MStepOptions
    ) -> Params:
        """One damped Gauss-Newton step, halved until it does not lower the objective."""
        entries, n_clusters = previous["link"], sizes.shape[1]
        if not (basis := self.get_basis(n_clusters)).size:
            return dict(previous)
        objective = self.create_objective(prepared_data, statistics, sizes, previous)
        gradient = np.nan_to_num(np.tensordot(objective.gradient, basis))
        information = np.nan_to_num(self._reduce_information(objective.information))
        # The gradient's term is the curvature of exp, which limits the step of a log-scale to about 1.
        damping = abs(gradient) * basis[:, self.is_scale].any(axis=(0, 1))
        diagonal = np.arange(basis.shape[2])
        information[:, diagonal, diagonal] += damping + JITTER * (1 + abs(information[:, diagonal, diagonal]))
        step = self.to_entries(np.linalg.solve(information, gradient[..., np.newaxis])[..., 0], n_clusters)
        current = objective.evaluate(entries)
        for _ in range(MAX_STEP_HALVINGS):
            is_worse = ~(objective.evaluate(entries + step) >= current - 1e-13 * abs(current))
            if not is_worse.any():
                break
            step[is_worse] /= 2
        step[is_worse] = 0
        return self.apply_link(previous, entries + step)

    def is_degenerate(self, params: Params) -> Array:
        """The M step marks a collapsed cluster with a link of NaN."""
        return np.asarray(np.isnan(params["link"]).any(axis=(1, 2)))

    def is_fitted_statistic(self, statistic: str, variable: Hashable) -> bool:
        return False

    def get_reported_ranges(self) -> dict[str, Range]:
        return super().get_reported_ranges() | {"link_scale": (0, np.inf)}

    def _label_entries(self, params: Params) -> xr.Dataset:
        """Only the parts of the link that are estimated."""
        dataset = self.label_link(np.exp(params["link"][:, self.is_scale]), params["link"][:, ~self.is_scale])
        is_free = self.get_basis(len(params["link"])).any(axis=(0, 2))
        masks = {"link_scale": self.is_scale, "link_shift": ~self.is_scale}
        return dataset[[name for name, mask in masks.items() if is_free[mask].any()]]

    def params_to_dataset(self, params: Params) -> xr.Dataset:
        return super().params_to_dataset(params).assign(self._label_entries(params).data_vars)

    def format_summary(self, params: Params) -> dict[Hashable, list[str]]:
        summary = super().format_summary(params)  # type: ignore[safe-super]
        for name, variable in self._label_entries(params).data_vars.items():
            for column, values in zip(self.encoder.variables, variable.to_numpy().T, strict=True):
                summary[f"{column}: {name}"] = [f"{value:.4g}" for value in values]
        return summary


@dataclass(frozen=True, eq=False)
class LinkTransform:
    """The `ParameterTransform` of a linked model: the link's free parameters, then any of the dispersion."""

    model: LinkedModel
    reference: Params

    @cached_property
    def _dispersion_transform(self) -> SpecTransform:
        specs = dict.fromkeys(self.reference, ParameterSpec((), FIXED)) | dict(self.model.dispersion_specs)
        return SpecTransform(specs, self.reference)

    def to_unconstrained(self, params: Params) -> Array:
        free_params = self.model.to_free_params(params["link"])
        return np.hstack([free_params, self._dispersion_transform.to_unconstrained(params)])

    def from_unconstrained(self, vector: Array) -> Params:
        n_clusters = len(self.reference["link"])
        free_params, dispersion = np.hsplit(vector, [self.model.get_basis(n_clusters).shape[2]])
        params = self._dispersion_transform.from_unconstrained(dispersion)
        return self.model.apply_link(params, self.model.to_entries(free_params, n_clusters))
