"""Consensus rules over any scikit-learn estimators."""

import numbers
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.utils import Tags
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted, validate_data

from mixzoo.aggregation.consensus.consensus import Consensus, compute_error, validate_row_count
from mixzoo.aggregation.consensus.rule import Rule
from mixzoo.aggregation.predictive import Predictive
from mixzoo.core.arrays import Array
from mixzoo.core.errors import DataError, MixzooError
from mixzoo.core.messages import Argument
from mixzoo.core.validation import RandomState, create_rng, resolve_seed, validate_integer
from mixzoo.datasets.tables.interchange import to_pandas
from mixzoo.estimators import cobra_candidates as candidates
from mixzoo.estimators.supervised import assign_folds, expand_weighted_rows, read_target
from mixzoo.estimators.validation import fill_masked_values
from mixzoo.inference.parallel import dispatch_calls


class _Cobra(BaseEstimator):
    classes_: Array

    def __init__(
        self,
        estimators: Any = None,
        rule: str = "auto",
        *,
        kernel: str = "gaussian",
        bandwidth: float | None = None,
        input_bandwidth: float | None = None,
        agree: int | None = None,
        n_folds: int = 10,
        split: float | None = None,
        n_draws: int = 32,
        random_state: RandomState = None,
        n_jobs: int | None = None,
    ) -> None:
        self.estimators = estimators
        self.rule = rule
        self.kernel = kernel
        self.bandwidth = bandwidth
        self.input_bandwidth = input_bandwidth
        self.agree = agree
        self.n_folds = n_folds
        self.split = split
        self.n_draws = n_draws
        self.random_state = random_state
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.estimators is None
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit any unfitted candidates, then the consensus. Non-integer weights are sampling weights."""
        rule = Rule(self.rule, self.kernel, self.bandwidth, self.input_bandwidth, self.agree)
        validate_integer("n_folds", self.n_folds, 2)
        validate_integer("n_draws", self.n_draws, 1)
        if self.split is not None and not (isinstance(self.split, numbers.Real) and 0 < self.split < 1):
            message = t"{Argument('split')} must lie between 0 and 1, or be None to cross-fit, not {self.split!r}."
            raise MixzooError(message, value=self.split)
        self.random_state_ = resolve_seed(self.random_state)
        X, rng = self._validate_input(X, reset=True), create_rng(self.random_state_)
        y, weights = read_target(self, X, y, sample_weight)
        if self._is_precomputed:
            self._collect_predictions(X)  # before the rows are reordered, so that an error names the user's row
        rows, weights = expand_weighted_rows(X, y, weights)
        validate_row_count(len(rows), 2, "A consensus")
        X, y = candidates.take_rows(X, rows), y[rows]
        if self._is_precomputed:
            self.estimators_: dict[str, Any] = {}
            predictions, self._numeric_indices = self._collect_predictions(X), np.arange(0)
            has_names = isinstance(X, pd.DataFrame) and predictions.shape[1] == X.shape[1]
            names = list(X.columns if has_names else range(predictions.shape[1]))
        else:
            predictions, is_held_out = self._fit_candidates(X, y, weights, rng)
            X, y, weights = candidates.take_rows(X, is_held_out), y[is_held_out], weights[is_held_out]
            names = list(self.estimators_)
            self._numeric_indices = np.flatnonzero([dtype.kind in "biuf" for dtype in pd.DataFrame(X).dtypes])
            self._medians = np.ma.median(np.ma.masked_invalid(self._get_numeric_columns(X)), axis=0).filled(0)
        self.consensus_ = Consensus.fit(predictions, y, self._impute_inputs(X), weights, rule, rng)
        self.bandwidth_, self.error_ = self.consensus_.bandwidth, self.consensus_.error
        errors = [compute_error(outputs, y, weights) for outputs in predictions.swapaxes(0, 1)]
        stacking_weights = self.consensus_.stacking_weights
        table = {"error": errors, "weight": np.nan if stacking_weights is None else stacking_weights}
        self.candidates_ = pd.DataFrame(table, pd.Index(names, name="candidate"))
        return self

    def _fit_candidates(self, X: Any, y: Array, weights: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Set `estimators_`. Return their out-of-sample predictions, and the mask of the rows that have them."""
        classes, seed = self._classes, resolve_seed(rng)
        if self.estimators is None:
            estimators = candidates.create_default_candidates(classes is not None, isinstance(X, pd.DataFrame))
        else:
            estimators = candidates.validate_candidates(self.estimators)
        unfitted_names = [name for name, estimator in estimators.items() if not candidates.is_fitted(estimator)]
        test_masks, is_held_out = self._create_test_masks(y, self.split if unfitted_names else None, rng)
        tasks = [(name, mask) for name in unfitted_names for mask in test_masks]
        fit_fold = delayed(candidates.fit_and_predict)
        calls = (fit_fold(estimators[name], X, y, weights, mask, classes, seed) for name, mask in tasks)
        results = dispatch_calls(calls, self.n_jobs, Parallel)
        shape = y.shape if classes is None else (len(y), len(classes))
        fitted_estimators, predictions = dict(estimators), {name: np.zeros(shape) for name in estimators}
        for (name, mask), (estimator, test_predictions) in zip(tasks, results, strict=True):
            fitted_estimators[name] = estimator
            if test_predictions is not None:
                predictions[name][mask] = test_predictions
        self.estimators_ = fitted_estimators
        for name in estimators.keys() - unfitted_names:
            predictions[name] = candidates.predict_outputs(estimators[name], X, classes)
        return np.stack(list(predictions.values()), axis=1)[is_held_out], is_held_out

    def _create_test_masks(self, y: Array, split: float | None, rng: np.random.Generator) -> tuple[list[Array], Array]:
        """The test mask of each fit of a candidate, and their union. The last fit is the one that is kept."""
        if split is None:
            fold_indices = assign_folds(y, self.n_folds, rng, is_classifier(self))
            masks = [fold_indices == index for index in range(fold_indices.max() + 1)]
            return [*masks, np.zeros(len(y), bool)], np.ones(len(y), bool)
        # Systematic sampling of the rows in class order stratifies the split.
        positions = assign_folds(y, len(y), rng, is_classifier(self)) * split
        mask = np.floor(positions + 1e-9) == np.floor(positions - split + 1e-9)
        if mask.sum() < 2:
            message = t"{Argument('split', split)} leaves {mask.sum()} of {len(y)} rows for the consensus; lower it."
            raise DataError(message, value=split)
        return [mask], mask

    def predictive(self, X: Any) -> Predictive:
        """The predictive distribution of each row; with Bayesian candidates, a mixture over their draws."""
        check_is_fitted(self, "consensus_")
        X, classes = self._validate_input(X), self._classes
        index = X.index if isinstance(X, pd.DataFrame) else pd.RangeIndex(len(X))
        predictions, inputs, draws_by_candidate = self._collect_predictions(X), self._impute_inputs(X), {}
        for candidate_index, estimator in enumerate(self.estimators_.values()):
            if hasattr(estimator, "predict_draws"):
                draws = np.asarray(estimator.predict_draws(X, self.n_draws))
                if (draws == draws[0]).all():  # a point estimate
                    draws = draws[:1]
                if classes is not None:
                    draws = candidates.align_probabilities(draws, estimator.classes_, classes)
                draws_by_candidate[candidate_index] = draws
        parts = []
        for draw_index in range(max(map(len, draws_by_candidate.values()), default=1)):
            for candidate_index, draws in draws_by_candidate.items():
                predictions[:, candidate_index] = draws[draw_index % len(draws)]
            parts.append(self.consensus_.predict_distribution(predictions, inputs, index, classes))
        return parts[0] if len(parts) == 1 else Predictive.mixture(parts, np.ones(len(parts)))

    def predict_candidates(self, X: Any) -> pd.DataFrame:
        """The predictions (row, candidate) of the candidates."""
        check_is_fitted(self, "consensus_")
        X = self._validate_input(X)
        outputs = self._collect_predictions(X)
        values = outputs if self._classes is None else self.classes_[outputs.argmax(axis=2)]
        return pd.DataFrame(values, X.index if isinstance(X, pd.DataFrame) else None, self.candidates_.index)

    @property
    def _is_precomputed(self) -> bool:
        return isinstance(self.estimators, str) and self.estimators == "precomputed"

    @property
    def _classes(self) -> Array | None:
        return self.classes_ if is_classifier(self) else None

    def _validate_input(self, X: Any, reset: bool = False) -> Any:
        X = to_pandas(X)
        if isinstance(X, pd.DataFrame):
            if X.empty:
                raise DataError(t"{Argument('X')} is empty: its shape is {X.shape}.")
            return validate_data(self, X, reset=reset, skip_check_array=True)
        if self._is_precomputed and is_classifier(self):
            if reset:
                self._has_probability_input = np.ndim(X) == 3
            X = np.reshape(X, (len(X), -1)) if np.ndim(X) == 3 else X
            return validate_data(self, X, reset=reset, dtype=None, ensure_all_finite=False)
        finite_check = False if self._is_precomputed else "allow-nan"
        X = validate_data(self, fill_masked_values(X), reset=reset, dtype=np.float64, ensure_all_finite=finite_check)
        return pd.DataFrame(X, columns=self.feature_names_in_) if hasattr(self, "feature_names_in_") else X

    def _collect_predictions(self, X: Any) -> Array:
        """The candidates' predictions (row, candidate), or probabilities (row, candidate, class)."""
        classes = self._classes
        if not self._is_precomputed:
            outputs = [candidates.predict_outputs(estimator, X, classes) for estimator in self.estimators_.values()]
            return np.stack(outputs, axis=1)
        if classes is not None and not isinstance(X, pd.DataFrame) and getattr(self, "_has_probability_input", False):
            return candidates.read_precomputed_probabilities(X, classes)
        return candidates.read_precomputed_predictions(X, classes)

    def _impute_inputs(self, X: Any) -> Array | None:
        """The numeric columns with missing values replaced by the training medians; None if there are none."""
        if not len(self._numeric_indices):
            return None
        values = self._get_numeric_columns(X)
        return np.where(np.isfinite(values), values, self._medians)

    def _get_numeric_columns(self, X: Any) -> Array:
        return np.asarray(pd.DataFrame(X).iloc[:, self._numeric_indices].to_numpy(float, na_value=np.nan))


class CobraRegressor(RegressorMixin, _Cobra):
    """Predict a number by the consensus of several regressors.

    Parameters
    ----------
    estimators : estimators, (name, estimator) pairs or Bayesian results; by default a linear model, a forest and
        boosting. Fitted ones are used as they are, and must not have been trained on the rows given to `fit`.
        With "precomputed", X holds out-of-sample predictions (row, candidate).
    rule : "auto", stacking with a correction from the residuals; or the published "cobra", "kernel" or "mixcobra".
    kernel : "gaussian", "uniform", "triangular", "epanechnikov", "biweight" or "triweight".
    bandwidth, input_bandwidth : in the units of the response and of the inputs; tuned if None.
    agree : how many candidates must agree under "cobra"; by default all.
    n_folds : unfitted candidates are cross-fitted in this many folds, then refitted on all rows.
    split : instead, the fraction of rows that fits the candidates; the rest fit the consensus. 0.5 is published.
    n_draws : the number of posterior draws taken from a Bayesian candidate.
    random_state, n_jobs : the seed and the number of jobs. The result depends only on the seed.

    Attributes
    ----------
    candidates_ : a DataFrame of each candidate's out-of-sample `error` and stacking `weight`.
    estimators_ : the fitted candidates, by name.
    bandwidth_, error_ : the bandwidth of the predictions, if there is one, and the leave-one-out RMSE.
    """

    def predict(self, X: Any) -> Array:
        """The predictive mean of each row."""
        return self.predictive(X).mean

    def predict_interval(self, X: Any, level: float = 0.9) -> Array:
        """The central predictive interval of each row, shaped (row, 2)."""
        return self.predictive(X).interval(level)


class CobraClassifier(ClassifierMixin, _Cobra):
    """Predict a class by the consensus of several classifiers.

    Parameters and attributes are those of `CobraRegressor`, with error rates in place of RMSEs. "cobra" is
    Mojirsheibani's exact vote, "kernel" his kernel vote. With "precomputed", X holds predicted labels (row, candidate),
    or probabilities (row, candidate, class) in the order of `classes_`.
    """

    def predict_proba(self, X: Any) -> Array:
        """The probability of each class, shaped (row, class)."""
        return self.predictive(X).expected

    def predict(self, X: Any) -> Array:
        """The most probable class of each row."""
        return self.predictive(X).labels
