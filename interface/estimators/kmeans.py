"""Bregman k-means as a scikit-learn estimator."""

import contextlib
import warnings
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from mixzoo.core.arrays import Array
from mixzoo.core.errors import ConvergenceWarning, DataWarning, MixzooError
from mixzoo.core.validation import RandomState
from mixzoo.datasets.tables.frames import create_cell_error
from mixzoo.datasets.tables.interchange import to_pandas
from mixzoo.datasets.tables.sparse import check_sparse_columns
from mixzoo.estimators.validation import (
    CONVERGENCE_ADVICE,
    create_empty_table,
    fill_masked_values,
    read_sparse_input,
    read_weights,
)
from mixzoo.inference.kmeans.lloyd import resolve_divergence, run_kmeans


class BregmanKMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """k-means under a Bregman divergence: minimizes the weighted sum of d(row, nearest centre).

    Parameters
    ----------
    n_clusters : the number of clusters.
    divergence : "euclidean", "gkl", "logistic", "itakura_saito" or "mahalanobis"; a family such as
        ``Poisson()``; a `Divergence`; a `Mahalanobis`; or a convex function.
    init : "k-means++", or centres (cluster, column), which are run once.
    n_init : the number of random initializations. The run with the lowest inertia is kept.
    max_iter : the maximum number of iterations of a run.
    tol : a run stops when no label changes, or the relative decrease of the inertia is below this.
    random_state : the seed. The result does not depend on the order of the rows.

    Attributes
    ----------
    cluster_centers_ : (cluster, column), largest cluster first; means of the statistic, if the divergence has one.
    labels_ : the nearest centre of each training row.
    inertia_ : the weighted sum of the rows' divergences from their centres.
    n_iter_ : the iterations of the best run.
    """

    def __init__(
        self,
        n_clusters: int = 8,
        divergence: Any = "euclidean",
        *,
        init: Any = "k-means++",
        n_init: int = 10,
        max_iter: int = 300,
        tol: float = 1e-6,
        random_state: RandomState = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.divergence = divergence
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of X (row, column), which may be sparse. Weights are frequencies; y is ignored."""
        X = to_pandas(X)
        rows = self._validate_input(X, reset=True)
        weights = read_weights(create_empty_table(X, len(rows)), sample_weight)
        options = {name: getattr(self, name) for name in ("init", "n_init", "max_iter", "tol", "random_state")}
        result = run_kmeans(rows, self.n_clusters, self.divergence, weights=weights, source=X, **options)
        if (count := np.count_nonzero(result.sizes)) < self.n_clusters:
            message = f"The data have too few distinct rows: only {count} of {self.n_clusters} clusters are non-empty."
            warnings.warn(DataWarning(message, parameter="n_clusters", value=self.n_clusters), stacklevel=2)
        if not result.converged and self.tol > 0:
            template = t"k-means had not converged after {self.max_iter} iterations; {CONVERGENCE_ADVICE}."
            warnings.warn(ConvergenceWarning(template, parameter="max_iter", value=self.max_iter), stacklevel=2)
        self._clustering, self._n_features_out = result, self.n_clusters
        self.cluster_centers_, self.labels_ = result.centers, result.labels
        self.inertia_, self.n_iter_ = result.inertia, result.n_iter
        return self

    def predict(self, X: Any) -> Array:
        """The nearest centre of each row."""
        check_is_fitted(self, "labels_")
        X = to_pandas(X)
        return self._clustering.predict(self._validate_input(X), X)

    def transform(self, X: Any) -> Array:
        """The divergence (row, cluster) of each row from each centre; under "euclidean", the squared distance."""
        return self._compute_divergences(X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The negative inertia of X, so that higher is better."""
        min_divergences = self._compute_divergences(X).min(axis=1)
        return -float(read_weights(create_empty_table(X, len(min_divergences)), sample_weight) @ min_divergences)

    def _compute_divergences(self, X: Any) -> Array:
        """Unlike `transform`, this is not wrapped by `set_output`, so it always returns an array."""
        check_is_fitted(self, "labels_")
        X = to_pandas(X)
        return self._clustering.compute_distances(self._validate_input(X), X)

    def _validate_input(self, X: Any, reset: bool = False) -> Any:
        if (rows := read_sparse_input(self, X, reset)) is not None:
            return rows
        if isinstance(X, pd.DataFrame):
            check_sparse_columns(X)
            for _, column in X.select_dtypes(exclude=["number", "bool"]).items():
                if (is_invalid := pd.to_numeric(column.astype(object), errors="coerce").isna()).any():
                    raise create_cell_error(column, is_invalid, "is not a number; encode the column or remove it.")
        # The divergence rejects NaN and inf, with an error that names the cell.
        return validate_data(
            self, fill_masked_values(X), reset=reset, dtype=np.float64, order="C", ensure_all_finite=False
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        with contextlib.suppress(MixzooError):  # `fit` reports an invalid divergence
            tags.input_tags.positive_only = bool(getattr(resolve_divergence(self.divergence), "low", -np.inf) >= 0)
        return tags
