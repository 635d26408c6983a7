"""The FunHDDC family: each cluster of curves lies near a low-dimensional functional subspace."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import xarray as xr

from mixzoo.core.arrays import Array, Params
from mixzoo.datasets.curves.curves import Curves
from mixzoo.models.component import ComponentModel
from mixzoo.models.encoders.base import DataKind
from mixzoo.models.families.functional.encoders import CoordinateEncoder
from mixzoo.models.families.functional.smoothing import Smoother
from mixzoo.models.families.functional.training import smooth_training_curves
from mixzoo.models.families.gaussian.subspace.model import SubspaceModel
from mixzoo.models.families.gaussian.subspace.submodels import Submodel
from mixzoo.models.family import Family
from mixzoo.models.parameters.labels import validate_parameter


@dataclass(frozen=True, repr=False)
class FunHDDC(Family, tag="funhddc"):
    """`HDDC` on the coordinates of `Curves` in an orthonormal basis (Bouveyron and Jacques 2011).

    A curve of cluster k has coordinates drawn from N(mean, Q diag(a - b) Q' + b I), where the `dimension` columns
    of Q are the cluster's eigenfunctions. Several channels are scaled to a common variance and concatenated.
    The likelihood is that of the coordinates, so it compares models on one basis only.

    Parameters
    ----------
    basis
        A basis, or one for each channel. By default, cubic B-splines chosen by GCV.
    submodel, threshold, dimension, ridge
        As for `HDDC`.
    """

    basis: Any = None
    submodel: str = "AkjBkQkDk"
    threshold: float = 0.2
    dimension: int | str = "cattell"
    ridge: float = 0.0

    data_kind = DataKind.CURVES
    description = "curves, with a subspace for each cluster"

    def __post_init__(self) -> None:
        Submodel.from_name(self.submodel, self.threshold, self.dimension)
        validate_parameter("ridge", self.ridge, (), 0)

    @property
    def name(self) -> str:
        return repr(replace(self, basis=None)).removesuffix("()")

    def regularized(self) -> Family:
        return replace(self, ridge=max(self.ridge, 1e-3))

    def get_baseline(self, data: Any, weights: Array) -> Family | None:
        """The model whose dimension BIC selects. With too few directions, extra clusters absorb the omitted ones."""
        baseline = FunHDDC(self.basis, dimension="bic", ridge=self.ridge)
        return None if self.dimension == "bic" and self.submodel.startswith("Akj") else baseline

    def bind(self, data: Any, weights: Array) -> ComponentModel:
        submodel = Submodel.from_name(self.submodel, self.threshold, self.dimension)
        return FunHDDCModel.from_curves(data, weights, self.basis, submodel, self.ridge)


@dataclass(frozen=True, eq=False)
class FunHDDCModel(SubspaceModel, tag="funhddc.model"):
    """A subspace model of the curves' coordinates. `columns` are the channels."""

    smoother: Smoother

    predict_conditional = None  # type: ignore[assignment]  # a channel is not a scalar variable

    @classmethod
    def from_curves(cls, data: Any, weights: Array, basis: Any, submodel: Submodel, ridge: float) -> Self:
        smoothed = smooth_training_curves(data, weights, basis)
        smoother, coordinates = smoothed.smoother, smoothed.coordinates[weights > 0]
        return cls.from_values(smoother.channels, coordinates, weights[weights > 0], submodel, ridge, smoother=smoother)

    @cached_property
    def encoder(self) -> CoordinateEncoder:
        return CoordinateEncoder(self.smoother)

    def impute(self, data: Any, rows: Array, params: Params, memberships: Array) -> Curves:
        means, covariances = self.compute_moments(params, in_all_columns=True)
        return self.smoother.impute(
            data, self.location + self.scale * means, covariances * self.scale[0] ** 2, memberships
        )

    def evaluate_functions(self, params: Params, times: Any, derivative: int) -> xr.Dataset:
        times = self.encoder.resolve_times(times)
        means, axes, _ = self.compute_principal_components(params)
        mean_functions = self.smoother.evaluate(self.location + self.scale * means, times, derivative)
        return self.encoder.functions_to_dataset(mean_functions, self.smoother.evaluate(axes, times, derivative), times)

    def get_mean_coords(self) -> dict[str, Any]:
        return self.encoder.create_coords(self.smoother.grid)

    def decode_means(self, means: Array) -> Array:
        return self.smoother.evaluate(means)

    def params_to_dataset(self, params: Params) -> xr.Dataset:
        return self.variances_to_dataset(params).merge(self.evaluate_functions(params, None, 0))
