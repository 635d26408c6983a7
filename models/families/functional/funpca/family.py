"""The FunPCA family: a Gaussian mixture on the leading principal component scores of curves."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from mixzoo.core.arrays import Array
from mixzoo.core.errors import DataError
from mixzoo.core.messages import Argument
from mixzoo.core.validation import validate_integer
from mixzoo.models.component import ComponentModel
from mixzoo.models.encoders.base import DataKind
from mixzoo.models.families.functional.funpca.model import FunPCAModel
from mixzoo.models.families.functional.principal_axes import PrincipalAxes
from mixzoo.models.families.functional.training import smooth_training_curves
from mixzoo.models.families.gaussian.gaussian import Gaussian
from mixzoo.models.family import Family

COMPONENT_COUNTS = (1, 2, 3, 5, 8, 12)
COVARIANCES = ("EEE", "VEE", "VVV")  # these are invariant under linear maps of the scores
EXPLAINED_VARIANCE_RATIO = 0.95  # no count is tried after the first that explains this proportion
MIN_CURVES_PER_PARAMETER = 10  # of one cluster, for `bind` to give each cluster its own covariance


@dataclass(frozen=True, repr=False)
class FunPCA(Family, tag="funpca"):
    """A Gaussian mixture on the first principal component scores of `Curves`.

    The coordinates of the smoothed curves are rotated to the principal axes of all the curves. In cluster k, the
    first `n_components` scores are drawn from N(`score_mean`[k], `score_covariance`[k]). Each other score is normal
    with mean 0 and its own variance, in every cluster. One cluster is therefore a Gaussian with a full covariance.
    The likelihood is that of all the coordinates, so it is comparable with that of `FunHDDC` on the same basis.

    Parameters
    ----------
    n_components
        The number of scores that differ between clusters. By default, `fit` and `select` compare 1, 2, 3, 5, 8 and
        12, up to the first that explains 95% of the variance.
    covariance
        As for `Gaussian`. By default, `fit` and `select` compare EEE, VEE and VVV.
    basis
        As for `FunHDDC`.
    ridge
        As for `Gaussian`.
    """

    n_components: int | None = None
    covariance: str | None = None
    basis: Any = None
    ridge: float = 0.0

    data_kind = DataKind.CURVES
    description = "curves, by a mixture on their principal components"

    def __post_init__(self) -> None:
        if self.n_components is not None:
            object.__setattr__(self, "n_components", validate_integer("n_components", self.n_components, 1))
        gaussian = Gaussian("VVV" if self.covariance is None else self.covariance, self.ridge)
        if self.covariance is not None:
            object.__setattr__(self, "covariance", gaussian.covariance)

    @property
    def name(self) -> str:
        if self.n_components is None or self.covariance is None:
            return repr(replace(self, basis=None)).removesuffix("()")
        return f"FunPCA({self.n_components}, {self.covariance}{f', ridge={self.ridge:g}' if self.ridge else ''})"

    def describe_assumptions(self) -> str:
        if self.n_components is None or self.covariance is None:
            return ""
        scores = "score" if self.n_components == 1 else f"{self.n_components} scores"
        spread = Gaussian(self.covariance).describe_assumptions().partition(", ")[2]
        return f"clusters that differ in the first {scores} of a functional PCA, {spread}"

    def regularized(self) -> Family:
        return replace(self, ridge=max(self.ridge, 1e-3))

    def list_variants(self, data: Any, weights: Array) -> list[Family]:
        counts = self._list_component_counts(smooth_training_curves(data, weights, self.basis).principal_axes)
        return [
            replace(self, n_components=count, covariance=covariance)
            for count in counts
            for covariance in (COVARIANCES if self.covariance is None else [self.covariance])
            if self.covariance or count > 1 or covariance != "VEE"  # for one score, VEE equals VVV
        ]

    def bind(self, data: Any, weights: Array) -> ComponentModel:
        """An open `n_components` takes its largest candidate; an open `covariance` is VVV, or EEE for few curves."""
        smoothed = smooth_training_curves(data, weights, self.basis)
        pooled = smoothed.principal_axes
        count = self._list_component_counts(pooled)[-1]
        has_many_curves = weights.sum() >= MIN_CURVES_PER_PARAMETER * count * (count + 3) / 2
        gaussian = Gaussian(self.covariance or ("VVV" if has_many_curves else "EEE"), self.ridge)
        # These scores only set the Gaussian model's standardization, so a missing channel can take its mean.
        scores = np.nan_to_num(smoothed.coordinates - pooled.center, copy=False) @ pooled.axes[:count].T
        frame = pd.DataFrame(scores, columns=[f"score {index + 1}" for index in range(count)])
        score_model = gaussian.bind(frame, weights * ~np.isnan(smoothed.coordinates).all(axis=1))
        return FunPCAModel(smoothed.smoother, pooled, score_model)

    def _list_component_counts(self, pooled: PrincipalAxes) -> list[int]:
        if self.n_components is None:
            needed_count = 1 + np.searchsorted(pooled.explained_variance_ratio.cumsum(), EXPLAINED_VARIANCE_RATIO)
            counts = COMPONENT_COUNTS[: 1 + np.searchsorted(COMPONENT_COUNTS, needed_count)]
            return sorted({min(count, pooled.rank) for count in counts})
        if self.n_components > pooled.rank:
            raise DataError(
                t"{Argument('n_components')} is {self.n_components}, but the smoothed curves vary in only"
                t" {pooled.rank} directions. Give at most {pooled.rank}.",
                value=self.n_components,
            )
        return [self.n_components]
