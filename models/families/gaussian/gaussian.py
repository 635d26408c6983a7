"""The Gaussian family."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mixzoo.core.arrays import Array, Params
from mixzoo.core.errors import DataError, MixzooError
from mixzoo.core.formatting import format_values
from mixzoo.core.messages import Advice, Argument
from mixzoo.core.validation import validate_choice
from mixzoo.datasets.tables.numbers import Support, reject_constant_columns
from mixzoo.models.divergences import EUCLIDEAN, Divergence
from mixzoo.models.families.gaussian.covariance_types import ALIASES, COVARIANCE_TYPES, SCALE_EQUIVARIANT_TYPES
from mixzoo.models.families.gaussian.model import GaussianModel
from mixzoo.models.families.gross_outliers import create_outlier_error, exclude_gross_outliers
from mixzoo.models.families.numeric import compute_location_and_scale, read_training_numbers, standardize
from mixzoo.models.family import Family
from mixzoo.models.parameters.labels import resolve_column_names, validate_parameter

MAX_FULL_COLUMNS = 2000  # for covariance types that are not diagonal


@dataclass(frozen=True, repr=False)
class Gaussian(Family, tag="gaussian"):
    """A multivariate normal distribution: a row of cluster k is drawn from ``N(mean[k], covariance[k])``.

    Missing values are marginalized.

    Parameters
    ----------
    covariance
        One of mclust's 14 names, whose letters say whether the volume, shape and orientation are
        Equal across clusters, Vary, or are the Identity; or scikit-learn's ``"full"`` (VVV),
        ``"diag"`` (VVI), ``"tied"`` (EEE) or ``"spherical"`` (VII). For one column, also mclust's ``"E"`` and ``"V"``.
    ridge
        The fraction of each column's overall variance that is added to its variance in every cluster.
        The fit is then not the maximum-likelihood one, but no covariance can become singular.
    """

    covariance: str = "VVV"
    ridge: float = 0.0

    description = "measurements"

    def __post_init__(self) -> None:
        choices = (*COVARIANCE_TYPES, *ALIASES)
        covariance = {name.lower(): name for name in choices}.get(str(self.covariance).lower(), self.covariance)
        object.__setattr__(self, "covariance", validate_choice("covariance", covariance, choices))
        validate_parameter("ridge", self.ridge, (), 0)

    @property
    def name(self) -> str:
        return f"Gaussian({self.covariance}{f', ridge={self.ridge:g}' if self.ridge else ''})"

    def describe_assumptions(self) -> str:
        volume, shape, orientation = tuple(ALIASES.get(self.covariance, self.covariance))
        spread = "the same spread in every cluster" if volume == "E" else "spreads that differ by a factor"
        if "V" in (shape, orientation):
            spread = "a different spread in each cluster"
        if self.covariance in ("E", "V"):
            return spread if volume == "E" else "a different spread in each cluster"
        return f"{'un' * (orientation == 'I')}correlated columns, with {spread}"

    def regularized(self) -> Gaussian:
        return replace(self, ridge=max(self.ridge, 1e-3))

    def divergence(self) -> Divergence:
        return EUCLIDEAN

    def bind_robustly(self, data: Any, weights: Array) -> GaussianModel:
        return self.bind(data, exclude_gross_outliers(data, weights, "a Gaussian"))

    def bind(self, data: Any, weights: Array) -> GaussianModel:
        row_weights = weights
        columns, values, weights = read_training_numbers(data, weights, Support(), "a Gaussian")
        covariance_type = self._resolve_covariance_type(len(columns))
        is_diagonal = covariance_type[2] == "I"
        if not is_diagonal and len(columns) > MAX_FULL_COLUMNS:
            raise DataError(
                t"{len(columns):,} columns exceed the limit of {MAX_FULL_COLUMNS:,};"
                t" use {Argument('covariance', 'diag')} or {Advice('HDDC', '--model hddc')}.",
                value=len(columns),
            )
        location, scale = compute_location_and_scale(values, weights)
        if not self.ridge and (scale <= 1e-10 * abs(location)).any():
            reject_constant_columns(values, columns)
        scale[scale <= 1e-14 * abs(location)] = 1
        if not is_diagonal and not self.ridge:
            subsample = values[:: 1 + len(values) // 20_000]
            if names := _find_dependent_columns((subsample - location) / scale, columns):
                raise _explain_dependence(data, row_weights, names)
        if covariance_type not in SCALE_EQUIVARIANT_TYPES:  # only a common scale preserves the constraint
            scale = np.full_like(scale, np.exp(np.log(scale).mean()))
        rounding_variances = (estimate_resolution(values) / scale) ** 2 / 12
        return GaussianModel(columns, location, scale, covariance_type, self.ridge, rounding_variances)

    def declare(  # type: ignore[override]
        self, *, mean: Any, covariance: Any = None, variance: Any = None, columns: Sequence[Hashable] | None = None
    ) -> tuple[GaussianModel, Params]:
        """Give `covariance` (cluster, column, column), or `variance` (cluster, column) for independent columns."""
        names = resolve_column_names(mean, columns)
        n_columns = len(names)
        means = validate_parameter("mean", mean, (len(mean), n_columns))
        if covariance is None or np.ndim(covariance) == 1:
            variances = validate_parameter("variance", covariance if variance is None else variance, means.shape)
            covariance = variances[..., np.newaxis] * np.eye(n_columns)
        matrices = np.asarray(covariance, float)
        matrices = validate_parameter(
            "covariance", matrices[np.newaxis] if matrices.ndim == 2 else matrices, (*means.shape, n_columns)
        )
        if not np.allclose(matrices, matrices.mT) or (np.linalg.eigvalsh(matrices) <= 0).any():
            raise MixzooError("Each covariance must be symmetric and positive definite.", parameter="covariance")
        covariance_type = self._resolve_covariance_type(n_columns)
        model = GaussianModel(names, np.zeros(n_columns), np.ones(n_columns), covariance_type, 0.0, np.zeros(n_columns))
        if not model.is_diagonal:
            return model, {"mean": means, "covariance": matrices}
        if (matrices * (1 - np.eye(n_columns))).any():
            raise MixzooError(
                t"{self.name} has independent columns; give {Argument('variance')}, not {Argument('covariance')}.",
                parameter="covariance",
            )
        return model, {"mean": means, "variance": matrices.diagonal(0, 1, 2).copy()}

    def _resolve_covariance_type(self, n_columns: int) -> str:
        """The three-letter name of `covariance`. With one column, only the volume's letter matters."""
        if self.covariance in ("E", "V") and n_columns > 1:
            raise DataError(
                t"{Argument('covariance', self.covariance)} is for one column, but there are {n_columns}."
                t" Use a three-letter name such as {self.covariance * 3!r}.",
                value=self.covariance,
            )
        covariance_type = ALIASES.get(self.covariance, self.covariance)
        return f"{covariance_type[0]}II" if n_columns == 1 else covariance_type


def estimate_resolution(values: Array) -> Array:
    """The smallest positive difference between two values of each column, or 0 if there is none."""
    ordered = np.sort(values[:: 1 + len(values) // 5000], axis=0)
    steps = ordered[1:] - ordered[:-1]
    resolution = np.where(steps > 0, steps, np.inf).min(axis=0, initial=np.inf)
    return np.where(resolution < np.inf, resolution, 0.0)


def _find_dependent_columns(standardized: Array, columns: tuple[Hashable, ...]) -> list[Hashable]:
    complete_rows = standardized[~np.isnan(standardized).any(axis=1)]
    if len(complete_rows) <= 2 * len(columns):
        return []
    centered = complete_rows - complete_rows.mean(axis=0)
    eigenvalues, eigenvectors = np.linalg.eigh(centered.T @ centered / (len(centered) - 1))
    if eigenvalues[0] < 1e-12 and np.ptp(complete_rows, axis=0).all():
        return [name for name, loading in zip(columns, eigenvectors[:, 0], strict=True) if abs(loading) > 1e-4]
    return []


def _explain_dependence(data: Any, weights: Array, names: list[Hashable]) -> DataError:
    """The error for the dependent columns `names`. A row that is extreme in several columns makes them appear so."""
    remaining_weights = exclude_gross_outliers(data, weights, "a Gaussian")
    if remaining_weights is not weights:
        columns, values, _ = read_training_numbers(data, remaining_weights, Support(), "a Gaussian")
        if not (names := _find_dependent_columns(standardize(values), columns)):
            return create_outlier_error(data, weights, "the covariance matrix is numerically singular")
    return DataError(
        t"The columns {format_values(names)} are linearly dependent."
        t" Leave one out, or use {Argument('covariance', 'diag')}.",
        column=names[0],
    )
