"""The Funclust family: a pseudo-density of each cluster's leading principal component scores."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from mixzoo.core.arrays import Array, Params
from mixzoo.core.errors import MixzooError
from mixzoo.core.messages import Argument
from mixzoo.models.component import ComponentModel, EStep
from mixzoo.models.encoders.base import DataKind
from mixzoo.models.families.functional.encoders import CoordinateEncoder
from mixzoo.models.families.functional.funhddc import FunHDDCModel
from mixzoo.models.families.gaussian.subspace.e_steps import ProjectedEStep, ProjectedRows
from mixzoo.models.families.gaussian.subspace.submodels import Submodel
from mixzoo.models.family import Family


@dataclass(frozen=True, repr=False)
class Funclust(Family, tag="funclust"):
    """The pseudo-density of Jacques and Preda (2013), for `Curves` scaled to total variance 1.

    A curve's pseudo-density in a cluster is the product of N(c_j; 0, a_j) over its first `dimension` principal
    component scores c_j in that cluster. It is not a density, so `loglik` is not comparable between fits. Starts
    are ranked, and `bic`, `aic` and `icl` computed, by the `FunHDDC` likelihood of the same partition.

    Parameters
    ----------
    basis
        As for `FunHDDC`.
    threshold
        For Cattell's rule.
    dimension
        ``"cattell"``, or a number for all the clusters.
    common
        Whether Cattell's rule gives all the clusters one dimension.
    """

    basis: Any = None
    threshold: float = 0.05
    dimension: int | str = "cattell"
    common: bool = False

    data_kind = DataKind.CURVES
    description = "curves, by their first principal scores"

    def __post_init__(self) -> None:
        if self.submodel.dimension == "bic":
            raise MixzooError(t"Funclust has no BIC; {Argument('dimension')} is 'cattell' or a number.", value="bic")

    @property
    def submodel(self) -> Submodel:
        return Submodel.from_name("AkjBkQkD" if self.common else "AkjBkQkDk", self.threshold, self.dimension)

    @property
    def name(self) -> str:
        return repr(replace(self, basis=None)).removesuffix("()")

    def bind(self, data: Any, weights: Array) -> ComponentModel:
        return FunclustModel.from_curves(data, weights, self.basis, self.submodel, 0.0)


class _FunclustEStep(ProjectedEStep):
    """The statistics are those of FunHDDC. For the scores, a missing channel is imputed by the cluster's mean."""

    def __init__(self, rows: ProjectedRows, means: Array, covariances: Array, params: Params, axes: Array) -> None:
        super().__init__(rows, means, covariances, params["noise"], 0)
        max_dimension = params["dimension"].max()
        is_leading = np.arange(max_dimension) < params["dimension"][..., np.newaxis]
        variances = params["variances"][..., :max_dimension]
        coefficients = (axes[..., :max_dimension] * (is_leading / np.sqrt(variances))[..., np.newaxis, :]).mT
        self.coefficients = coefficients.reshape(-1, coefficients.shape[3])  # (standardized score, coordinate)
        self.mean_terms = (coefficients * means[..., np.newaxis, :]).reshape(self.coefficients.shape)
        self.log_constants = (is_leading * np.log(2 * np.pi * variances)).sum(axis=2, keepdims=True)

    def compute_log_density(self, span: slice) -> Array:
        columns = self.packed.unpack_columns(span)
        is_observed = ~np.isnan(columns)
        scores = self.coefficients @ np.where(is_observed, columns, 0)
        scores -= self.mean_terms.sum(axis=1, keepdims=True) if is_observed.all() else self.mean_terms @ is_observed
        scores = scores.reshape(*self.batch_shape, -1, columns.shape[1])
        deviance = np.einsum("skji,skji->ski", scores, scores) + self.log_constants
        return np.asarray(deviance * (-0.5 * is_observed.any(axis=0)))


class FunclustModel(FunHDDCModel, tag="funclust.model"):
    # Both need a true likelihood.
    create_prior = None  # type: ignore[assignment]
    compute_score = None  # type: ignore[assignment]

    @cached_property
    def encoder(self) -> CoordinateEncoder:
        return CoordinateEncoder(self.smoother, is_pseudo_density=True)

    def get_selection_model(self) -> ComponentModel:
        return FunHDDCModel(**{field.name: getattr(self, field.name) for field in fields(self)})

    def get_surrogate_model(self) -> ComponentModel:
        return self

    def create_e_step(self, prepared_data: ProjectedRows, params: Params) -> EStep:
        has_all_columns = prepared_data.has_all_columns
        axes = self.principal_axes @ params["axes"] if has_all_columns and self.is_projected else params["axes"]
        return _FunclustEStep(prepared_data, *self.compute_moments(params, has_all_columns), params, axes)

    def sample_observations(self, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        return super().sample_observations(params | {"noise": 0 * params["noise"]}, labels, rng)

    def variances_to_dataset(self, params: Params) -> xr.Dataset:
        return super().variances_to_dataset(params).drop_vars("b")
