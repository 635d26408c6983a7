"""KFC as scikit-learn estimators."""

import os
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from mixzoo.aggregation.consensus.consensus import validate_row_count
from mixzoo.aggregation.consensus.rule import Rule
from mixzoo.aggregation.kfc.candidates import Candidate
from mixzoo.aggregation.kfc.procedure import KFCModel
from mixzoo.aggregation.kfc.selection import KFCOptions
from mixzoo.aggregation.predictive import Predictive
from mixzoo.core.arrays import Array
from mixzoo.core.errors import DataError, MixzooError
from mixzoo.core.messages import Advice, Argument
from mixzoo.core.serialization import Saveable, write_archive
from mixzoo.core.validation import RandomState, resolve_seed, validate_choice, validate_integer
from mixzoo.datasets.tables.frames import as_frame
from mixzoo.datasets.tables.interchange import to_pandas
from mixzoo.estimators.supervised import assign_folds, expand_weighted_rows, read_target
from mixzoo.estimators.validation import fill_masked_values
from mixzoo.inference.summary import Summary

MIN_ROWS = 4
MAX_CLUSTERS = 1000


def _has_text(X: Any) -> bool:
    """Whether `X` is a list or an object array that contains a string."""
    has_objects = isinstance(X, list) or (isinstance(X, np.ndarray) and X.dtype == object)
    return has_objects and any(isinstance(cell, str) for cell in np.asarray(X, object).flat)


class _KFC(BaseEstimator):
    """Bregman clusters of the inputs, a local model in each, and the consensus of those candidates.

    Text columns and missing values are encoded, and the inputs are mapped into each divergence's domain, by
    transformations that are fixed at fit time.

    Parameters
    ----------
    n_clusters
        An integer, or several, each of which gives a candidate. By default each divergence takes the
        best of 2, 3, 4, 6 and 9 by cross-validation.
    divergences
        Anything that `BregmanKMeans` takes.
    local_model
        A scikit-learn estimator to fit in each cluster, on standardized inputs. By default a linear or
        logistic model, shrunk towards the pooled model of all rows.
    procedure
        ``"cross-fit"``, or ``"published"``: half of the rows fit unpenalized local models, the others
        aggregate them, and there are no other candidates.
    generative
        Whether to add mixtures of the inputs and the response as candidates.
    rule, kernel, bandwidth
        As for `CobraRegressor`. The published procedure takes ``"kernel"`` for ``"auto"``.
    n_folds
        The number of cross-validation folds.

    Attributes
    ----------
    candidates_ : DataFrame
        Each candidate's number of clusters, out-of-sample error, and stacking weight.
    error_ : float
        The cross-validated RMSE or error rate of the consensus.
    """

    def __init__(
        self,
        n_clusters: Any = None,
        *,
        divergences: Any = ("euclidean", "gkl", "logistic", "itakura_saito"),
        local_model: Any = None,
        procedure: str = "cross-fit",
        generative: bool = True,
        rule: str = "auto",
        kernel: str = "gaussian",
        bandwidth: float | None = None,
        n_folds: int = 5,
        random_state: RandomState = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.divergences = divergences
        self.local_model = local_model
        self.procedure = procedure
        self.generative = generative
        self.rule = rule
        self.kernel = kernel
        self.bandwidth = bandwidth
        self.n_folds = n_folds
        self.random_state = random_state
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _validate_options(self) -> KFCOptions:
        is_published = validate_choice("procedure", self.procedure, ("cross-fit", "published")) == "published"
        counts = None
        if self.n_clusters is not None:
            requested = self.n_clusters if np.iterable(self.n_clusters) else [self.n_clusters]
            counts = tuple(dict.fromkeys(validate_integer("n_clusters", k, 1, MAX_CLUSTERS) for k in requested)) or None
        divergences = list(self.divergences) if isinstance(self.divergences, list | tuple) else [self.divergences]
        if not divergences:
            raise MixzooError(t"{Argument('divergences')} is empty; KFC needs at least one divergence.")
        rule = Rule("kernel" if is_published and self.rule == "auto" else self.rule, self.kernel, self.bandwidth)
        return KFCOptions(counts, divergences, self.local_model, bool(self.generative), is_published, rule, self.n_jobs)

    def _validate_input(self, X: Any, reset: bool = False) -> pd.DataFrame:
        if not reset:
            check_is_fitted(self, "model_")
        X = to_pandas(X)
        if isinstance(X, pd.DataFrame):
            if not len(X):
                raise DataError("The data have no rows.")
            X = as_frame(X, None if reset else self.model_.encoder.columns)
            return validate_data(self, X, reset=reset, skip_check_array=True)
        X = fill_masked_values(X)
        has_text = _has_text(X) if reset else bool(self.model_.encoder.levels)
        array = validate_data(self, X, reset=reset, dtype=object if has_text else float, ensure_all_finite="allow-nan")
        return as_frame(array, None if reset else self.model_.encoder.columns).infer_objects()

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the candidates and their consensus. Integer weights are frequencies; others are sampling weights."""
        options, frame = self._validate_options(), self._validate_input(X, reset=True)
        seed = resolve_seed(self.random_state)
        response, weights = read_target(self, frame, y, sample_weight)
        rows, weights = expand_weighted_rows(frame, response, weights)
        validate_row_count(len(rows), MIN_ROWS, "KFC")
        frame, response = frame.iloc[rows], response[rows]
        n_classes = len(self.classes_) if is_classifier(self) else 0
        n_folds, rng = validate_integer("n_folds", self.n_folds, 2), np.random.default_rng(seed)
        fold_indices = assign_folds(response, 2 if options.is_published else n_folds, rng, n_classes > 0)
        self.random_state_ = seed
        self.model_: KFCModel = KFCModel.fit(options, frame, response, weights, n_classes, fold_indices, seed)
        return self

    def predictive(self, X: Any) -> Predictive:
        """The predictive distribution of each row."""
        frame = self._validate_input(X)
        predictions, inputs = self.model_.predict_pools(frame, self.model_.pooling_weights)
        classes = getattr(self, "classes_", None)
        return self.model_.consensus.predict_distribution(predictions, inputs, frame.index, classes)

    def predict_candidates(self, X: Any) -> pd.DataFrame:
        """Each candidate's prediction."""
        frame = self._validate_input(X)
        outputs = self.model_.predict_pools(frame, np.eye(len(self.model_.candidates)))[0]
        values = self.classes_[outputs.argmax(axis=2)] if is_classifier(self) else outputs
        return pd.DataFrame(values, frame.index, self.candidates_.index)

    def predict_clusters(self, X: Any) -> pd.DataFrame:
        """Each row's cluster under each candidate."""
        frame = self._validate_input(X)
        features, inputs = self.model_.encode_inputs(frame)
        partitions = [candidate.partition for candidate in self.model_.candidates]
        labels = [partition.predict_memberships(features, inputs).argmax(axis=0) for partition in partitions]
        return pd.DataFrame(np.transpose(labels), frame.index, self.candidates_.index)

    @property
    def candidates_(self) -> pd.DataFrame:
        model = self.model_
        cluster_counts = [len(candidate.linear_models.coefficients) for candidate in model.candidates]
        table = {"n_clusters": cluster_counts, "error": model.errors}
        names = pd.Index([candidate.name for candidate in model.candidates], name="candidate")
        if model.consensus.stacking_weights is not None:
            table["weight"] = model.pooling_weights @ model.consensus.stacking_weights
        return pd.DataFrame(table, names)

    @property
    def error_(self) -> float:
        return float(self.model_.consensus.error)

    def _get_candidate(self, name: str | int) -> Candidate:
        names = list(self.candidates_.index)
        index = name if isinstance(name, int) else names.index(validate_choice("candidate", name, names))
        return self.model_.candidates[index]

    def coefficients(self, candidate: str | int) -> pd.DataFrame:
        """A candidate's local models, a row for each cluster, in the data's units. For classes they give log-odds."""
        selected = self._get_candidate(candidate)
        if selected.models is not selected.linear_models:
            advice = Advice("; local_models(candidate) returns them", "")
            raise MixzooError(t"This candidate uses {Argument('local_model')} estimators, not linear models{advice}.")
        values = self.model_.compute_coefficients(selected)
        index = pd.RangeIndex(len(values), name="cluster")
        if values.shape[1] > 1:
            index = pd.MultiIndex.from_product([index, self.classes_], names=["cluster", "class"])
        return pd.DataFrame(values.reshape(len(index), -1), index, ["intercept", *self.model_.encoder.feature_names])

    def local_models(self, candidate: str | int) -> tuple[Any, ...]:
        """The fitted `local_model` of each of a candidate's clusters; None where a linear model is used instead."""
        return tuple(getattr(self._get_candidate(candidate).models, "estimators", ()))

    def summary(self) -> Summary:
        """The candidates, and the error of their consensus."""
        error = "error rate" if is_classifier(self) else "RMSE"
        table = self.candidates_.rename(columns={"error": error}).map("{:.4g}".format)
        return Summary(f"KFC, with a cross-validated {error} of {self.error_:.4g}", table)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to a netCDF file, for `load`. The file contains the training responses or residuals."""
        check_is_fitted(self, "model_")
        divergences = self._validate_options().divergences
        if self.local_model is not None or not all(isinstance(divergence, str) for divergence in divergences):
            raise MixzooError(
                t"Only named {Argument('divergences')} and the default {Argument('local_model')} can be saved"
                t" without pickle.",
                parameter="divergences" if self.local_model is None else "local_model",
            )
        has_seed = isinstance(self.random_state, int | np.integer)
        fitted = {name: value for name, value in vars(self).items() if name.endswith("_")}
        if is_classifier(self):
            fitted["classes_"] = self.classes_.tolist()
        options = self.get_params() | {"random_state": self.random_state if has_seed else None}
        write_archive(SavedKFC(options, fitted), path)


class KFCRegressor(RegressorMixin, _KFC):
    __doc__ = _KFC.__doc__

    def predict(self, X: Any) -> Array:
        """The predictive mean of each row."""
        return self.predictive(X).mean

    def predict_interval(self, X: Any, level: float = 0.9) -> Array:
        """A central prediction interval for each row, shaped (row, 2)."""
        return self.predictive(X).interval(level)


class KFCClassifier(ClassifierMixin, _KFC):
    __doc__ = _KFC.__doc__

    def predict_proba(self, X: Any) -> Array:
        """The probability of each class, shaped (row, class)."""
        return self.predictive(X).expected

    def predict(self, X: Any) -> Array:
        """The most probable class of each row."""
        return self.predictive(X).labels


@dataclass(frozen=True, eq=False)
class SavedKFC(Saveable, tag="kfc"):
    """The constructor arguments and fitted attributes of a KFC estimator."""

    options: dict[str, Any]
    fitted_attributes: dict[str, Any]

    def restored(self) -> _KFC:
        estimator = (KFCClassifier if "classes_" in self.fitted_attributes else KFCRegressor)(**self.options)
        for name, value in self.fitted_attributes.items():
            setattr(estimator, name, np.array(value) if name == "classes_" else value)
        return estimator
