"""The encoder of covariates as a standardized design matrix."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mixzoo.core.arrays import Array
from mixzoo.core.errors import DataError
from mixzoo.core.formatting import format_values, to_python_scalar
from mixzoo.datasets.tables.frames import as_frame, create_cell_error
from mixzoo.datasets.tables.numbers import Support, as_numbers
from mixzoo.models.encoders.base import DataKind, Encoder
from mixzoo.models.families.numeric import compute_location_and_scale

MAX_TERMS = 200


@dataclass(frozen=True, eq=False)
class DesignMatrixEncoder(Encoder):
    """An encoded row is 1, then (term - `location`) / `scale` for each term.

    A numeric column is one term. A categorical column has an indicator term for each of its `levels` but the first.
    Covariates are conditioned on and not modelled, so they are never simulated, imputed or summarized.
    """

    columns: tuple[Hashable, ...]
    levels: dict[Hashable, tuple[Hashable, ...]]
    location: Array
    scale: Array

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, weights: Array) -> DesignMatrixEncoder:
        """Estimate the levels and the standardization. Too many terms, or collinear ones, raise `DataError`."""
        levels = {
            name: tuple(map(to_python_scalar, pd.factorize(column[weights > 0], sort=True)[1]))
            for name, column in frame.items()
            if column.infer_objects().dtype.kind not in "biuf"
        }
        unscaled = cls(tuple(frame.columns), levels, np.zeros(1), np.ones(1))
        terms = unscaled.terms
        if len(terms) > MAX_TERMS:
            raise DataError(
                f"The covariates have {len(terms):,} terms; the limit is {MAX_TERMS}. Remove any identifier column.",
                parameter="covariates",
            )
        values = unscaled.encode(frame)[:, 1:]
        location, scale = compute_location_and_scale(values, weights)
        standardized = (values - location) / np.where(scale > 1e-12 * abs(location), scale, np.inf)
        eigenvalues, eigenvectors = np.linalg.eigh(standardized.T * weights @ standardized / weights.sum())
        if not terms or eigenvalues[0] < 1e-10:
            collinear_terms = np.array(terms, object)[abs(eigenvectors[:, 0]) > 1e-4] if terms else frame.columns
            raise DataError(
                f"The covariate {format_values(collinear_terms)} is constant or collinear; remove one."
                " The model already has an intercept.",
                parameter="covariates",
            )
        return cls(unscaled.columns, levels, location, scale)

    @property
    def data_kind(self) -> DataKind:
        return DataKind.NUMERIC

    @property
    def is_discrete(self) -> bool:
        """Covariates contribute no density, so a likelihood that is a mass remains one."""
        return True

    @property
    def variables(self) -> tuple[Hashable, ...]:
        return self.columns

    @property
    def terms(self) -> list[Hashable]:
        """The names of the encoded columns after the intercept."""
        terms: list[Hashable] = []
        for name in self.columns:
            terms += [f"{name}={level}" for level in self.levels[name][1:]] if name in self.levels else [name]
        return terms

    def encode(self, data: Any) -> Array:
        frame, terms = as_frame(data, self.columns), []
        for name, column in frame.items():
            if column.isna().any():
                raise create_cell_error(column, column.isna(), "is missing. A covariate needs a value in every row.")
            if name not in self.levels:
                terms.append(as_numbers(frame[[name]], Support(), "a covariate"))
                continue
            codes = pd.Index(self.levels[name], dtype=object).get_indexer(column.astype(object))
            if (codes < 0).any():
                raise create_cell_error(column, codes < 0, f"is none of the levels {format_values(self.levels[name])}.")
            terms.append(np.c_[codes] == np.arange(1, len(self.levels[name])))
        return np.c_[np.ones(len(frame)), (np.hstack(terms) - self.location) / self.scale]

    def decode(self, rows: Array) -> None:
        """Covariates are not part of simulated data."""

    def to_numeric_columns(self, rows: Array) -> dict[Hashable, Array]:
        return {}
