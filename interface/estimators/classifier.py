"""A generative classifier: each class is a mixture, and Bayes' rule gives the class probabilities."""

import warnings
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from mixzoo.core.arrays import Array
from mixzoo.core.errors import ConvergenceWarning, DataError, MixzooError
from mixzoo.core.formatting import format_values
from mixzoo.core.messages import Advice, Argument
from mixzoo.core.validation import RandomState, validate_integer
from mixzoo.estimators.class_selection import list_covariance_variants, select_class_mixture
from mixzoo.estimators.mixtures import (
    Families,
    fit_with_fallback,
    is_numeric_array,
    list_families,
    validate_mixture_input,
)
from mixzoo.estimators.validation import (
    CONVERGENCE_ADVICE,
    align_by_position,
    encode_classes,
    read_labels,
    read_weights,
)
from mixzoo.inference.column_types.search import infer_readings
from mixzoo.inference.encoded_data import EncodedData
from mixzoo.inference.fitter import Fitter
from mixzoo.inference.inputs import Inputs
from mixzoo.inference.results import Fit
from mixzoo.models.families.gaussian.gaussian import Gaussian
from mixzoo.models.mixture import Mixture

ComponentCounts = int | str | Iterable[int]

AUTO_COMPONENT_COUNTS = range(1, 6)  # as in MclustDA
_UNKNOWN_LABELS = [-1, "-1"]  # a string array stores -1 as a string


class MixtureClassifier(ClassifierMixin, BaseEstimator):
    """Mixture discriminant analysis with any family.

    Each cluster of one mixture belongs to a class c, and P(c | x) is the sum of the memberships of c's clusters.
    The fit maximizes the likelihood of the rows and their known labels, so it also uses unlabelled rows.

    If `family` or `n_components` lists candidates, each class gets a mixture of its own, the one of lowest BIC on its
    rows, as in mclust's MclustDA. Unlabelled rows are then not fitted.

    Parameters
    ----------
    family
        A family or a mapping of families, as for `Mixture`; or a list of those. By default `Gaussian()` for an array,
        and inferred families for other data; if `n_components` lists candidates, with all 14 covariance types.
    n_components
        The number of clusters per class: an integer; a list or range of candidates; ``"auto"``, for 1 to 5;
        or a mapping from every class to one of those.
    n_init, max_iter, tol, random_state, n_jobs
        As for `fit`.

    Attributes
    ----------
    classes_ : array, shape (class,)
    component_classes_ : array, shape (cluster,)
        The class of each cluster.
    mixture_ : Fit or None
        The fitted mixture, with its parameters, its BIC and the families in use; None if there were candidates.
    class_mixtures_ : dict or None
        If there were candidates, the `Fit` that was chosen for each class.
    n_iter_ : int
        The iterations of the best run.
    """

    def __init__(
        self,
        family: Families | Sequence[Families] | None = None,
        n_components: ComponentCounts | Mapping[Hashable, ComponentCounts] = 1,
        *,
        n_init: int | None = None,
        max_iter: int | None = None,
        tol: float | None = None,
        random_state: RandomState = None,
        n_jobs: int | None = None,
    ) -> None:
        self.family = family
        self.n_components = n_components
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the mixture. A label of None, NaN or -1 is unknown, unless the classes are exactly -1 and 1.

        `y` and `sample_weight` pair with the rows of X by position.
        """
        fitter = Fitter.from_options("em", self.n_init, self.max_iter, self.tol, self.random_state, self.n_jobs)
        data = validate_mixture_input(self, X, reset=True)
        labels = read_labels(self, y, data)
        weights = None if sample_weight is None else align_by_position("sample_weight", sample_weight, data)
        row_weights = read_weights(data, sample_weight)
        is_labelled = ~_find_unlabelled_rows(labels) & (row_weights > 0)
        if not is_labelled.any():
            fit_call = Advice("mixzoo.fit", "mixzoo fit")
            message = t"No row has both a label and a positive weight. To cluster unlabelled rows, use {fit_call}."
            raise DataError(message, parameter="y")
        class_indices = np.full(len(labels), -1)
        classes, class_indices[is_labelled] = encode_classes(labels[is_labelled])
        counts = self._list_component_counts(classes)
        is_selecting = isinstance(self.family, list | tuple) or any(len(candidates) > 1 for candidates in counts)
        families = self._list_families(data, row_weights, class_indices, is_selecting)
        self.mixture_: Fit | None = None
        self.class_mixtures_: dict[Hashable, Fit] | None = None
        if is_selecting:
            inputs, fits = Inputs.read(data, weights), []
            for index, label in enumerate(classes.tolist()):
                options = {"label": label, "is_member": class_indices == index, "counts": counts[index]}
                select_mixture = partial(select_class_mixture, inputs=inputs, fitter=fitter, **options)
                fits.append(fit_with_fallback(select_mixture, families, "class"))
            self.class_mixtures_ = dict(zip(classes.tolist(), fits, strict=True))
            self._class_log_weights = np.log(np.bincount(class_indices[is_labelled], row_weights[is_labelled]))
            component_counts = [fit.n_clusters for fit in fits]
        else:
            component_counts = [candidates[0] for candidates in counts]
            fit_mixture = partial(_fit_joint_mixture, fitter, data, weights, class_indices, component_counts)
            self.mixture_ = fit_with_fallback(fit_mixture, families, "class")
            fits = [self.mixture_]
        self.classes_, self.component_classes_ = classes, np.repeat(classes, component_counts)
        self.n_iter_ = max(fit.n_iter for fit in fits)
        if not all(fit.converged for fit in fits) and self.tol != 0:
            message = t"The best run had not converged after {self.n_iter_} iterations; {CONVERGENCE_ADVICE}."
            warnings.warn(ConvergenceWarning(message, parameter="max_iter", value=self.max_iter), stacklevel=2)
        return self

    def predict_proba(self, X: Any) -> Array:
        """The probability of each class, shaped (row, class). Missing values are marginalized."""
        check_is_fitted(self, "classes_")
        data = validate_mixture_input(self, X, reset=False)
        if self.class_mixtures_ is not None:
            log_densities = np.column_stack([fit.logp(data) for fit in self.class_mixtures_.values()])
            # A row that no class can produce gets the classes' proportions.
            log_densities[np.isneginf(log_densities).all(axis=1)] = 0
            return np.asarray(softmax(log_densities + self._class_log_weights, axis=1))
        assert self.mixture_ is not None
        memberships = self.mixture_.predict_proba(data)
        return np.add.reduceat(memberships, np.searchsorted(self.component_classes_, self.classes_), axis=1)

    def predict(self, X: Any) -> Array:
        """The most probable class of each row."""
        class_indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[class_indices]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy on the labelled rows."""
        predicted, data = self.predict(X), validate_mixture_input(self, X, reset=False)
        labels = read_labels(self, y, data)
        weights = read_weights(data, sample_weight)
        # `classes_` decides whether -1 is a class: a batch may contain too few classes to infer that.
        is_labelled = (labels.notna() & (labels.isin(self.classes_) | ~labels.isin(_UNKNOWN_LABELS))).to_numpy()
        if not weights[is_labelled].any():
            raise DataError("No row has both a label and a positive weight, so accuracy is undefined.", parameter="y")
        is_correct = labels.to_numpy(object)[is_labelled] == predicted[is_labelled]
        return float(np.average(is_correct, weights=weights[is_labelled]))

    def _list_families(self, data: Any, weights: Array, class_indices: Array, is_selecting: bool) -> list[Families]:
        candidates = list_families(self.family)
        if None not in candidates:
            return candidates
        default = Gaussian() if is_numeric_array(data) else infer_readings(data, weights, [], class_indices)[0]
        defaults = list_covariance_variants(default, data) if is_selecting else [default]
        return defaults + [families for families in candidates if families is not None]

    def _list_component_counts(self, classes: Array) -> list[list[int]]:
        """The candidate numbers of clusters of each class."""
        counts = self.n_components
        if not isinstance(counts, Mapping):
            return [_validate_counts("n_components", counts)] * len(classes)
        if missing_classes := [name for name in classes if name not in counts]:
            raise MixzooError(
                t"{Argument('n_components')} has no entry for the class {format_values(missing_classes)},"
                t" only for {format_values(counts)}."
            )
        return [_validate_counts(f"n_components[{name!r}]", counts[name]) for name in classes.tolist()]


def _validate_counts(name: str, counts: Any) -> list[int]:
    if isinstance(counts, str):
        candidates = list(AUTO_COMPONENT_COUNTS) if counts == "auto" else []
    else:
        candidates = list(counts) if np.iterable(counts) else [counts]
    if not candidates:
        message = f"{name} must be an integer, a non-empty list of integers or 'auto', not {counts!r}."
        raise MixzooError(message, parameter="n_components")
    return sorted({validate_integer(name, count, 1) for count in candidates})


def _fit_joint_mixture(
    fitter: Fitter,
    data: Any,
    weights: Any,
    class_indices: Array,
    component_counts: list[int],
    candidates: Sequence[Families],
) -> Fit:
    """One mixture of all the classes' clusters, for the only one of `candidates`."""
    model = Mixture(candidates[0], sum(component_counts))
    return fitter.fit(model, EncodedData.read(model, data, weights, class_indices, component_counts=component_counts))


def _find_unlabelled_rows(labels: pd.Series) -> Array:
    is_missing = labels.isna().to_numpy()
    has_sign_labels = set(labels[~is_missing].unique()) in ({-1, 1}, {"-1", "1"})
    return is_missing if has_sign_labels else is_missing | labels.isin(_UNKNOWN_LABELS).to_numpy()
