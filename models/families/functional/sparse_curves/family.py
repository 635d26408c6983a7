"""The SparseCurves family: a mixture of the raw observations of curves with few points."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.errors import DataError
from mixzoo.core.validation import validate_integer
from mixzoo.datasets.curves.curves import Curves
from mixzoo.models.encoders.base import DataKind
from mixzoo.models.families.functional.basis import BSplineBasis
from mixzoo.models.families.functional.imputation import broadcast_times
from mixzoo.models.families.functional.smoothing import Smoother, require_curves
from mixzoo.models.families.functional.sparse_curves.model import SparseCurvesModel
from mixzoo.models.families.numeric import compute_location_and_scale
from mixzoo.models.family import Family
from mixzoo.models.parameters.labels import validate_parameter

MAX_TOTAL_FUNCTIONS = 60  # over all channels
MAX_DIMENSION = 10


@dataclass(frozen=True, repr=False)
class SparseCurves(Family, tag="sparsecurves"):
    """Curves observed at as few as one or two times each (after James and Sugar 2003).

    A curve is x(t) = mean(t) + Σ z_j f_j(t) + ε(t), with its cluster's mean and `dimension` eigenfunctions f_j,
    scores z_j drawn from N(0, a_j), and white noise ε whose variance is common to all clusters. There is no
    smoothing step: the likelihood is that of the observations, so BIC compares bases too.

    Parameters
    ----------
    basis
        A basis, or one for each channel; its own penalty is not used. By default, 4 to 10 cubic B-splines.
    dimension
        The rank of each cluster's covariance.
    penalty
        The weight of the integrated squared slope of each cluster's mean and modes of variation, which flattens
        them where the cluster has few observations. It has no unit; 0 gives maximum likelihood. `loglik` excludes it.
    """

    basis: Any = None
    dimension: int = 2
    penalty: float = 0.1

    data_kind = DataKind.CURVES
    description = "curves of few points each"

    def __post_init__(self) -> None:
        validate_integer("dimension", self.dimension, 1, MAX_DIMENSION)
        validate_parameter("penalty", self.penalty, (), 0)

    def get_baseline(self, data: Any, weights: Array) -> Family | None:
        """The model with the rank of two pooled clusters, since a second cluster could merely supply that rank."""
        dimension = min(2 * self.dimension + 1, self.bind(data, weights).smoother.n_coordinates, MAX_DIMENSION)
        return replace(self, dimension=dimension) if dimension > self.dimension else None

    def bind(self, data: Any, weights: Array) -> SparseCurvesModel:
        curves = require_curves(data)
        basis = _create_default_basis(curves, weights) if self.basis is None else self.basis
        smoother = Smoother.fit_bases(curves, weights, basis)
        if not self.dimension <= smoother.n_coordinates <= MAX_TOTAL_FUNCTIONS:
            raise DataError(
                f"SparseCurves needs {self.dimension} to {MAX_TOTAL_FUNCTIONS} basis functions,"
                f" not {smoother.n_coordinates}.",
                parameter="basis",
                value=smoother.n_coordinates,
            )
        observations = curves.values.reshape(-1, len(curves.channels))
        location, scale = compute_location_and_scale(observations, np.repeat(weights, curves.values.shape[1]))
        if (is_constant := scale <= 1e-14 * abs(location)).any():
            name = curves.channels[is_constant.argmax()]
            raise DataError(f"Channel {name!r} is constant; leave it out.", column=name)
        return SparseCurvesModel(smoother, location, scale, self.dimension, float(self.penalty))


def _create_default_basis(curves: Curves, weights: Array) -> BSplineBasis:
    """B-splines whose number grows as the fourth root of the number of observations, up to that of distinct times."""
    is_observed = ~np.isnan(curves.values).all(axis=2) & (weights > 0)[:, np.newaxis]
    n_observations, n_times = (weights @ is_observed).sum(), len(np.unique(broadcast_times(curves)[is_observed]))
    size = min(int(np.clip(n_observations**0.25 + 1, 4, 10)), n_times, MAX_TOTAL_FUNCTIONS // len(curves.channels))
    return BSplineBasis(max(size, 2), degree=int(np.clip(size - 1, 1, 3)))
