"""Functional principal component analysis as a scikit-learn transformer."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from mixzoo.core.arrays import Array
from mixzoo.core.errors import DataError
from mixzoo.datasets.curves.curves import Curves, as_times
from mixzoo.datasets.tables.interchange import to_pandas
from mixzoo.estimators.validation import read_weights
from mixzoo.models.families.functional.encoders import CoordinateEncoder
from mixzoo.models.families.functional.fpca import fpca


class FPCATransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Converts curves to their functional principal component scores, as `fpca` does.

    X is `Curves`, or an array (curve, time) or (curve, time, channel) with NaN for missing values.

    Parameters
    ----------
    n_components : the number of scores. By default, all that have any variance.
    basis : a basis, or one for each channel. By default, cubic B-splines chosen by GCV.
    grid : the time of each column of an array; by default 0, 1, 2, ... `Curves` have their own times.

    Attributes
    ----------
    fpca_ : the result of `fpca`, with the mean curve and the eigenfunctions.
    n_components_ : the number of scores.
    explained_variance_, explained_variance_ratio_ : the variance of each score, and its proportion of the total.
    """

    def __init__(self, n_components: int | None = None, *, basis: Any = None, grid: Any = None) -> None:
        self.n_components = n_components
        self.basis = basis
        self.grid = grid

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Estimate the components of X. Weights are frequencies; y is ignored."""
        if isinstance(X, Curves):
            curves, self._array_ndim = X, None
            for name in ("n_features_in_", "feature_names_in_"):  # of an earlier fit to an array
                self.__dict__.pop(name, None)
        else:
            values = self._validate_array(X, reset=True)
            curves, self._array_ndim = Curves(values, self.grid), values.ndim
        self.fpca_ = fpca(curves, self.n_components, self.basis, read_weights(curves, sample_weight))
        self.explained_variance_ = self.fpca_.eigenvalues.to_numpy()
        self.explained_variance_ratio_ = self.fpca_.explained_variance_ratio.to_numpy()
        self.n_components_ = self._n_features_out = len(self.explained_variance_)
        return self

    def transform(self, X: Any) -> Array:
        """The scores (curve, component). `Curves` may have other times than those of the fit."""
        check_is_fitted(self, "fpca_")
        if not isinstance(X, Curves):
            if self._array_ndim is None and self.grid is None:
                raise DataError("This transformer was fitted to Curves. Give Curves, or set grid to the times of X.")
            X = Curves(self._validate_array(X, reset=False), self.grid)
        return self.fpca_.transform(X).to_numpy()

    def inverse_transform(self, X: Any) -> Any:
        """The smooth curves with the scores X (curve, component), as `Curves` or as an array like that of the fit."""
        check_is_fitted(self, "fpca_")
        scores, smoother = check_array(X, dtype=np.float64), self.fpca_.smoother
        if scores.shape[1] != self.n_components_:
            raise DataError(f"X has {scores.shape[1]} columns, but the fit has {self.n_components_} components.")
        coordinates = self.fpca_.center + scores @ self.fpca_.axes
        if self._array_ndim is None:
            return CoordinateEncoder(smoother).decode(coordinates)
        # `Curves` sort their times, whereas the columns follow `grid`.
        values = smoother.evaluate(coordinates, None if self.grid is None else as_times(self.grid)[0])
        return values[..., 0] if self._array_ndim == 2 else values

    def _validate_array(self, X: Any, reset: bool) -> Array:
        X = np.ma.filled(X.astype(float), np.nan) if isinstance(X, np.ma.MaskedArray) else to_pandas(X)
        minimums = {"ensure_min_samples": 2, "ensure_min_features": 2} if reset else {}
        return validate_data(
            self, X, reset=reset, dtype=np.float64, allow_nd=True, ensure_all_finite="allow-nan", **minimums
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.three_d_array = True
        return tags
