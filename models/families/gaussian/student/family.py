"""The Student t family."""

import numbers
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mixzoo.core.arrays import Array, Params
from mixzoo.core.errors import MixzooError
from mixzoo.core.messages import Argument
from mixzoo.models.component import ComponentModel
from mixzoo.models.families.gaussian.gaussian import Gaussian
from mixzoo.models.families.gaussian.student.model import StudentTModel
from mixzoo.models.family import Family
from mixzoo.models.parameters.labels import validate_parameter

MIN_GIVEN_DF, MAX_GIVEN_DF = 0.1, 1e6  # beyond these, simulation overflows or the density loses precision


@dataclass(frozen=True, repr=False)
class StudentT(Family, tag="student-t"):
    """A multivariate t distribution, whose heavy tails keep outliers from distorting the clusters.

    A row of cluster k is drawn from N(`mean`[k], `scale`[k] / u), with u from Gamma(`df` / 2, rate `df` / 2).
    Missing values are marginalized.

    Parameters
    ----------
    covariance
        The constraint on the scale matrices, with the names of `Gaussian`.
    df
        The degrees of freedom. None estimates one value for all clusters, between 1 and 200;
        ``"cluster"`` estimates one for each; a number fixes it.
    ridge
        As in `Gaussian`, with each column's variance computed without gross outliers.
    """

    covariance: str = "VVV"
    df: float | str | None = None
    ridge: float = 0.0

    description = "measurements with heavy tails or outliers"

    def __post_init__(self) -> None:
        object.__setattr__(self, "covariance", self._gaussian.covariance)
        df: Any = self.df
        if isinstance(df, numbers.Real) and not isinstance(df, bool) and MIN_GIVEN_DF <= float(df) <= MAX_GIVEN_DF:
            object.__setattr__(self, "df", float(df))
        elif df is not None and not (isinstance(df, str) and df == "cluster"):
            raise MixzooError(
                t"{Argument('df')} must be 'cluster' or a number between {MIN_GIVEN_DF} and {MAX_GIVEN_DF:,.0f},"
                t" not {df!r}. Leave it out to estimate one value for all clusters.",
                value=df,
            )

    @property
    def _gaussian(self) -> Gaussian:
        return Gaussian(self.covariance, self.ridge)

    @property
    def name(self) -> str:
        df = "" if self.df is None else f", df={self.df:{'' if self.df == 'cluster' else 'g'}}"
        return f"StudentT({self.covariance}{df}{f', ridge={self.ridge:g}' if self.ridge else ''})"

    def describe_assumptions(self) -> str:
        return f"heavy tails; {self._gaussian.describe_assumptions()}"

    def regularized(self) -> Family:
        return replace(self, ridge=self._gaussian.regularized().ridge)

    def bind(self, data: Any, weights: Array) -> StudentTModel:
        return StudentTModel.from_gaussian(self._gaussian.bind_robustly(data, weights), self.df)

    def declare(  # type: ignore[override]
        self, *, mean: Any, scale: Any, df: Any = None, columns: Sequence[Hashable] | None = None
    ) -> tuple[ComponentModel, Params]:
        """Give `scale` (cluster, column, column), or its diagonal (cluster, column); and `df`, unless it is fixed."""
        is_fixed = isinstance(self.df, float)
        if df is None and not is_fixed:
            raise MixzooError(t"{self.name} needs {Argument('df')}, the degrees of freedom.")
        values = validate_parameter("df", self.df if df is None else df, (len(mean),), MIN_GIVEN_DF, MAX_GIVEN_DF)
        if self.df != "cluster" and (values != (self.df if is_fixed else values[0])).any():
            raise MixzooError(
                t"{self.name} has one {Argument('df')} for all clusters, which {values.tolist()} contradicts."
                t" Use StudentT(df='cluster')."
            )
        is_diagonal = np.ndim(scale) < 2 or np.shape(scale) == np.shape(mean)
        arguments = {"variance" if is_diagonal else "covariance": scale}
        try:
            model, params = self._gaussian.declare(mean=mean, columns=columns, **arguments)
        except MixzooError as error:
            if error.parameter not in arguments and error.parameter != "covariance":
                raise
            raise MixzooError(
                t"{Argument('scale')} must hold a symmetric positive definite matrix for each cluster, or its diagonal,"
                t" with a row for each column of {Argument('mean')}. A diagonal covariance type needs diagonal ones."
            ) from error
        return StudentTModel.from_gaussian(model, self.df), params | {"df": values}
