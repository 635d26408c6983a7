"""The candidates of the Cobra estimators: validating, fitting and predicting with scikit-learn estimators."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.exceptions import NotFittedError
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.utils.validation import check_is_fitted

from mixzoo.aggregation.conditional import Conditional, is_mixture_result
from mixzoo.aggregation.kfc.features import is_text_column
from mixzoo.aggregation.weighted_fit import fit_estimator
from mixzoo.core.arrays import Array
from mixzoo.core.errors import DataError, MixzooError
from mixzoo.core.formatting import format_values
from mixzoo.core.messages import Argument
from mixzoo.datasets.tables.frames import create_cell_error
from mixzoo.datasets.tables.numbers import Support, as_numbers
from mixzoo.estimators.validation import RESPONSE_NAME


def _find_text_columns(frame: pd.DataFrame) -> Array:
    """A boolean mask, since ColumnTransformer would take integer column names for positions."""
    return np.array([is_text_column(column) for _, column in frame.items()])


def _find_numeric_columns(frame: pd.DataFrame) -> Array:
    return ~_find_text_columns(frame)


def _convert_to_floats(table: Any) -> Array:
    return as_numbers(pd.DataFrame(table), Support(), "a candidate")


def _convert_to_strings(table: Any) -> Array:
    """OneHotEncoder rejects pandas.NA and mixed types. Every kind of missing value becomes None."""
    cells = pd.DataFrame(table).astype(object)
    return np.where(cells.isna(), np.array(None), cells.map(str))


def create_default_candidates(is_classification: bool, is_data_frame: bool) -> dict[str, Any]:
    """A linear model, a random forest and gradient boosting, in pipelines that impute and one-hot encode."""
    preprocessor = SimpleImputer(keep_empty_features=True)
    if is_data_frame:
        encoder = OneHotEncoder(handle_unknown="ignore", max_categories=30, sparse_output=False)
        preprocessor = make_column_transformer(
            (make_pipeline(FunctionTransformer(_convert_to_floats), preprocessor), _find_numeric_columns),
            (make_pipeline(FunctionTransformer(_convert_to_strings), encoder), _find_text_columns),
        )
    estimators = {
        "linear": LogisticRegression(max_iter=1000) if is_classification else Ridge(1e-3),
        "forest": RandomForestClassifier() if is_classification else RandomForestRegressor(),
        "boosting": HistGradientBoostingClassifier() if is_classification else HistGradientBoostingRegressor(),
    }
    return {name: make_pipeline(preprocessor, StandardScaler(), estimator) for name, estimator in estimators.items()}


def validate_candidates(estimators: Any) -> dict[str, Any]:
    """Estimators, (name, estimator) pairs or a mapping, as a mapping. Duplicate names get a numeric suffix."""
    entries = list(estimators.items()) if isinstance(estimators, Mapping) else estimators
    if not isinstance(entries, list | tuple) or not entries:
        message = t"{Argument('estimators')} must be a list of estimators, 'precomputed' or None, not {estimators!r}."
        raise MixzooError(message, value=estimators)
    pairs = [
        entry if isinstance(entry, tuple) and len(entry) == 2 else (type(entry).__name__, entry) for entry in entries
    ]
    name_counts, suffixes, candidates = Counter(name for name, _ in pairs), Counter[str](), {}
    for name, value in pairs:
        estimator = Conditional(value) if is_mixture_result(value) else value
        if isinstance(estimator, type) or not hasattr(estimator, "predict"):
            message = t"{value!r} in {Argument('estimators')} is not an estimator instance with a predict method."
            raise MixzooError(message, value=value)
        suffixes[name] += 1
        candidates[f"{name}_{suffixes[name]}" if name_counts[name] > 1 else name] = estimator
    return candidates


def is_fitted(estimator: Any) -> bool:
    if isinstance(estimator, Conditional) or not hasattr(estimator, "fit"):
        return True
    try:
        check_is_fitted(estimator)
    except NotFittedError:
        return False
    return True


def take_rows(X: Any, rows: Array) -> Any:
    return X.iloc[rows] if isinstance(X, pd.DataFrame) else X[rows]


def fit_and_predict(
    estimator: Any, X: Any, y: Array, weights: Array, test_mask: Array, classes: Array | None, seed: int
) -> tuple[Any, Array | None]:
    """A clone fitted on the rows outside `test_mask`, and its outputs for the rows inside, if there are any."""
    fitted = _fit_clone(estimator, take_rows(X, ~test_mask), y[~test_mask], weights[~test_mask], classes, seed)
    return fitted, predict_outputs(fitted, take_rows(X, test_mask), classes) if test_mask.any() else None


def _fit_clone(estimator: Any, X: Any, y: Array, weights: Array, classes: Array | None, seed: int) -> Any:
    """A fitted clone, in which `seed` replaces every `random_state` of None."""
    if classes is not None and np.ptp(y) == 0:
        estimator = DummyClassifier()  # many classifiers reject a training fold with a single class
    estimator = clone(estimator)
    unseeded = [key for key, value in estimator.get_params().items() if key.endswith("random_state") and value is None]
    estimator.set_params(**dict.fromkeys(unseeded, seed))
    return fit_estimator(estimator, X, y if classes is None else classes[y], weights)


def predict_outputs(estimator: Any, X: Any, classes: Array | None) -> Array:
    """A fitted candidate's predictions (row,), or its probabilities (row, class) of `classes`."""
    if classes is None:
        return np.asarray(estimator.predict(X), float).reshape(len(X))
    if hasattr(estimator, "predict_proba"):
        return align_probabilities(estimator.predict_proba(X), estimator.classes_, classes)
    codes, labels = pd.factorize(np.ravel(estimator.predict(X)))
    return align_probabilities(np.eye(len(labels))[codes], labels, classes)


def align_probabilities(probabilities: Any, candidate_classes: Any, classes: Array) -> Array:
    """Convert `probabilities` of `candidate_classes`, on the last axis, to probabilities of `classes`."""
    indices = pd.Index(classes, dtype=object).get_indexer(pd.Index(candidate_classes, dtype=object))
    if (indices < 0).any():
        unknown_classes = format_values(np.asarray(candidate_classes)[indices < 0])
        message = t"A candidate predicts {unknown_classes}, but {RESPONSE_NAME} has only {format_values(classes)}."
        raise DataError(message, parameter="estimators")
    return np.asarray(np.asarray(probabilities) @ np.eye(len(classes))[indices])


def read_precomputed_probabilities(X: Array, classes: Array) -> Array:
    """Validate flattened probabilities, and return a copy shaped (row, candidate, class)."""
    if X.shape[1] % len(classes) == 0:
        probabilities = np.asarray(X, float).reshape(len(X), -1, len(classes))
        if (probabilities >= 0).all() and np.allclose(probabilities.sum(axis=2), 1, atol=1e-4):
            return probabilities.copy()
    raise DataError(
        t"{Argument('X')} must hold probabilities (row, candidate, class) of {format_values(classes)} that sum to 1."
    )


def read_precomputed_predictions(X: Any, classes: Array | None) -> Array:
    """Validate numbers or labels (row, candidate). Labels are returned one-hot, shaped (row, candidate, class)."""
    outputs = []
    for _, column in pd.DataFrame(X).items():
        if classes is None:
            values = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
            if (is_invalid := ~np.isfinite(values)).any():
                raise create_cell_error(column, is_invalid, "is invalid; a prediction must be finite, not NaN or inf.")
            outputs.append(values)
        else:
            codes = pd.Index(classes, dtype=object).get_indexer(column.astype(object))
            if (codes < 0).any():
                raise create_cell_error(column, codes < 0, f"is none of the classes {format_values(classes)}.")
            outputs.append(np.eye(len(classes))[codes])
    return np.stack(outputs, axis=1)
