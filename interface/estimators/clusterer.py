"""A mixture of any family as a scikit-learn clusterer and density estimator."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from mixzoo.core.arrays import Array
from mixzoo.core.errors import DataError, MixzooError
from mixzoo.core.messages import Argument
from mixzoo.core.sparse import SparseRows
from mixzoo.core.validation import RandomState
from mixzoo.datasets.tables.frames import as_frame
from mixzoo.estimators.mixtures import (
    Families,
    fit_with_fallback,
    is_numeric_array,
    list_families,
    take_rows,
    validate_mixture_input,
)
from mixzoo.estimators.validation import align_by_position, read_weights
from mixzoo.inference.encoded_data import EncodedData
from mixzoo.inference.fit import fit
from mixzoo.inference.fitter import Fitter
from mixzoo.inference.results import Fit
from mixzoo.inference.selection.compare import select
from mixzoo.inference.selection.result import Selection
from mixzoo.models.families.defaults import get_default_family
from mixzoo.models.families.gaussian.gaussian import Gaussian
from mixzoo.models.family import Family
from mixzoo.models.mixture import Mixture


class MixtureClusterer(ClusterMixin, BaseEstimator):
    """Clustering and density estimation by a mixture of any family. Missing values are marginalized.

    Parameters
    ----------
    family
        A family or a mapping of families, as for `Mixture`; or a list of those, to choose from by `select`.
        By default `Gaussian()` for a dense array; for other data, the model that `Mixture` chooses.
    n_clusters
        The number of clusters; or a list or range of numbers, to choose from by `select`.
    noise
        Whether to add a uniform noise component, whose rows get the label -1.
    n_init, max_iter, tol, random_state, n_jobs
        As for `fit`. For an array, the result does not depend on the order of the rows.

    Attributes
    ----------
    fit_ : Fit
        The fitted mixture, for its parameters, plots, report and `save`.
    selection_ : Selection or None
        The comparison of the candidates, if `family` or `n_clusters` lists several.
    labels_ : array, shape (row,)
        The most probable cluster of each training row. Clusters are numbered from 0, largest first.
    n_clusters_ : int
    n_iter_ : int
        The iterations of the best run.
    """

    def __init__(
        self,
        family: Families | Sequence[Families] | None = None,
        n_clusters: int | Iterable[int] = 3,
        *,
        noise: bool = False,
        n_init: int | None = None,
        max_iter: int | None = None,
        tol: float | None = None,
        random_state: RandomState = None,
        n_jobs: int | None = None,
    ) -> None:
        self.family = family
        self.n_clusters = n_clusters
        self.noise = noise
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        # Without a family, only sparse counts are accepted, which the tag cannot express.
        tags.input_tags.sparse = self._has_sparse_families()
        return tags

    def _has_sparse_families(self) -> bool:
        candidates = self.family if isinstance(self.family, list | tuple) else [self.family]
        return all(isinstance(family, Family) and family.accepts_sparse_rows for family in candidates)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the mixture. `sample_weight` pairs with the rows of X by position; y is ignored."""
        data = validate_mixture_input(self, X, reset=True)
        is_inferred = self.family is None and issparse(X) and get_default_family(data) is not None
        if issparse(X) and not (is_inferred or self._has_sparse_families()):
            raise DataError(
                "MixtureClusterer takes a sparse matrix only of counts, with the family Multinomial, Bernoulli, Poisson"
                " or None. For other values, such as tf-idf, use BregmanKMeans or pass X.toarray().",
                parameter="X",
            )
        is_listed = isinstance(self.n_clusters, Iterable) and not isinstance(self.n_clusters, str)
        counts: Any = self.n_clusters if is_listed else [self.n_clusters]
        if not (counts := list(counts)):
            raise MixzooError(t"{Argument('n_clusters')} is empty. Give at least one number.", parameter="n_clusters")
        options = {name: getattr(self, name) for name in ("n_init", "max_iter", "tol", "random_state", "n_jobs")}
        weights = None if sample_weight is None else align_by_position("sample_weight", sample_weight, data)
        self._is_fitted_on_array, order = isinstance(data, np.ndarray | SparseRows), None
        if is_array := is_numeric_array(data):
            # The search's random choices are of row indices, so a canonical order makes it independent of X's order.
            order = pd.util.hash_pandas_object(as_frame(data), index=False).to_numpy().argsort(kind="stable")
            data, weights = as_frame(data).take(order), None if weights is None else weights.take(order)
        elif isinstance(data, SparseRows):
            order = data.digests[:, 0].argsort(kind="stable")
            data, weights = data[order], None if weights is None else weights.to_numpy()[order]
        options["sample_weight"] = weights
        self.selection_: Selection | None = None

        def fit_candidates(candidates: Sequence[Any]) -> Fit:
            mixtures = [Mixture(families, count, self.noise) for families in candidates for count in counts]
            if len(mixtures) == 1:
                return fit(mixtures[0], data, **options)
            self.selection_ = select(mixtures, data, counts, **options)
            return self.selection_.best

        candidates = [Gaussian()] if self.family is None and is_array else list_families(self.family)
        self.fit_ = fit_with_fallback(fit_candidates, candidates, "cluster")
        if order is not None:
            self._restore_row_order(order.argsort(), not is_array)
        self.labels_ = np.array(self.fit_.labels)
        self.n_clusters_, self.n_iter_ = self.fit_.n_clusters, self.fit_.n_iter
        return self

    def _restore_row_order(self, indices: Array, is_sparse: bool) -> None:
        """Permute the training rows of every fit by `indices`."""

        @cache
        def permute_data(training_data: Any) -> EncodedData:
            permuted = take_rows(training_data, indices)  # unlike a frame, sparse rows did not carry their labels
            return replace(permuted, index=training_data.index) if is_sparse else permuted

        def permute_fit(fit: Fit) -> Fit:
            training_data, memberships = permute_data(fit.training_data), fit.memberships[indices]
            rows = {"index": training_data.index, "sample_weight": training_data.weights, "memberships": memberships}
            return replace(fit, training_data=training_data, **rows)

        if self.selection_ is None:
            self.fit_ = permute_fit(self.fit_)
        else:
            self.selection_ = replace(
                self.selection_, fits=tuple(fit and permute_fit(fit) for fit in self.selection_.fits)
            )
            self.fit_ = self.selection_.best

    def _read_new_data(self, X: Any) -> Any:
        check_is_fitted(self, "fit_")
        return validate_mixture_input(self, X, reset=False)

    def predict(self, X: Any) -> Array:
        """The most probable cluster of each row, or -1 for noise."""
        data = self._read_new_data(X)
        return self.fit_.predict(data)

    def predict_proba(self, X: Any) -> Array:
        """The probability of each cluster, shaped (row, cluster). Any noise is a last column."""
        data = self._read_new_data(X)
        return self.fit_.predict_proba(data)

    def score_samples(self, X: Any) -> Array:
        """The log-density of each row."""
        data = self._read_new_data(X)
        return self.fit_.logp(data)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log-density of the rows; y is ignored.

        A row of probability 0 would decide any comparison, so it gets 1/n of its probability under a single cluster,
        as in `select`'s cross-validation. If that is 0 too, it gets 1/n of the least probable training row's.
        """
        data = self._read_new_data(X)
        weights, logp, training_data = read_weights(data, sample_weight), self.fit_.logp(data), self.fit_.training_data
        if (is_impossible := np.isneginf(logp)).any() and training_data is not None:
            pooled_fit = Fitter.from_options(random_state=0).fit(replace(self.fit_.model, n_clusters=1), training_data)
            pooled_logp = pooled_fit.logp(data)
            pooled_logp[np.isneginf(pooled_logp)] = pooled_fit.evaluate(training_data.unique_rows.rows)[0].min()
            logp = np.where(is_impossible, pooled_logp - np.log(self.fit_.n_obs), logp)
        return float(np.average(logp[weights > 0], weights=weights[weights > 0]))

    def bic(self, X: Any) -> float:
        """The BIC on the unweighted rows of X; lower is better. Empty rows do not count, as in `fit_.bic`."""
        data = self._read_new_data(X)
        blocks = self.fit_.blocks
        row_count = int(np.count_nonzero(~blocks.find_empty_rows(blocks.encode(data))))
        return float(-2 * self.fit_.logp(data).sum() + self.fit_.n_params * np.log(max(row_count, 1)))

    def sample(self, n_samples: int = 1, random_state: RandomState = None) -> tuple[Any, Array]:
        """Simulated rows in the form of the training data, and their clusters. The seed defaults to the estimator's."""
        check_is_fitted(self, "fit_")
        seed = self.random_state if random_state is None else random_state
        data, labels = self.fit_.simulate(n_samples, seed, return_labels=True)
        if self._is_fitted_on_array and isinstance(data, pd.DataFrame):
            data = data.sort_index(axis=1).to_numpy()
        return data, labels
