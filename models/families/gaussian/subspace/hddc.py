"""The HDDC family: high-dimensional data clustering."""

from dataclasses import dataclass, replace
from typing import Any

from mixzoo.core.arrays import Array
from mixzoo.datasets.tables.numbers import Support
from mixzoo.models.component import ComponentModel
from mixzoo.models.families.gaussian.subspace.model import SubspaceModel
from mixzoo.models.families.gaussian.subspace.submodels import Submodel
from mixzoo.models.families.gross_outliers import exclude_gross_outliers
from mixzoo.models.families.numeric import read_training_numbers
from mixzoo.models.family import Family
from mixzoo.models.parameters.labels import validate_parameter


@dataclass(frozen=True, repr=False)
class HDDC(Family, tag="hddc"):
    """Gaussians for many columns, even far more than rows (Bouveyron, Girard and Schmid 2007).

    A row of cluster k is drawn from N(mean, Q diag(a - b) Q' + b I), where Q has `dimension` orthonormal columns:
    the variances are `a` along those directions and `b` along all others. The columns should have one unit.

    Parameters
    ----------
    submodel
        What the clusters have in common. ``a`` varies by cluster and direction (Akj), by cluster (Ak), by
        direction (Aj) or not at all (A); ``b`` varies by cluster (Bk) or not (B); the dimension
        varies (Dk) or not (D). Aj needs a common dimension.
    threshold
        For Cattell's rule: the dimension is the last whose eigengap exceeds this fraction of the largest eigengap.
    dimension
        ``"cattell"``, ``"bic"``, or a number.
    ridge
        The fraction of the mean variance that is added in every direction, so that no covariance can become singular.
    """

    submodel: str = "AkjBkQkDk"
    threshold: float = 0.2
    dimension: int | str = "cattell"
    ridge: float = 0.0

    description = "many measurements in one unit"

    def __post_init__(self) -> None:
        Submodel.from_name(self.submodel, self.threshold, self.dimension)
        validate_parameter("ridge", self.ridge, (), 0)

    def regularized(self) -> Family:
        return replace(self, ridge=max(self.ridge, 1e-3))

    def bind_robustly(self, data: Any, weights: Array) -> ComponentModel:
        return self.bind(data, exclude_gross_outliers(data, weights, "HDDC"))

    def bind(self, data: Any, weights: Array) -> ComponentModel:
        columns, values, weights = read_training_numbers(data, weights, Support(), "HDDC")
        submodel = Submodel.from_name(self.submodel, self.threshold, self.dimension)
        return SubspaceModel.from_values(columns, values, weights, submodel, self.ridge)
