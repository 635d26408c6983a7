"""The response, row weights and cross-validation folds of the supervised estimators."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from mixzoo.core.arrays import Array
from mixzoo.datasets.tables.frames import create_cell_error
from mixzoo.datasets.weights import classify_weights
from mixzoo.estimators.validation import create_empty_table, encode_classes, read_labels, read_weights

MAX_EXPANDED_ROWS = 1_000_000
MAX_COPIES = 10  # of one row, if the weights sum to more than `MAX_EXPANDED_ROWS`


def read_target(estimator: Any, X: Any, y: Any, sample_weight: Any) -> tuple[Array, Array]:
    """The response, as floats or as indices into `estimator.classes_` (which is set), and non-negative weights.

    `X` is a validated array or a DataFrame. `y` and `sample_weight` pair with its rows by position.
    Weights that are not all integers are sampling weights, scaled to sum to the row count.
    """
    table = create_empty_table(X, len(X))
    values, weights = read_labels(estimator, y, table), read_weights(table, sample_weight)
    weights = classify_weights(table, weights, is_declared=False).normalize().values
    if (is_missing := values.isna()).any():
        raise create_cell_error(values, is_missing, "is missing (NaN); remove the rows that have no response.")
    if is_classifier(estimator):
        estimator.classes_, class_indices = encode_classes(values)
        return class_indices, weights
    response = pd.to_numeric(values, errors="coerce").to_numpy(float, na_value=np.nan)
    if (is_invalid := ~np.isfinite(response)).any():
        raise create_cell_error(values, is_invalid, "is not a finite number; to predict classes, use a classifier.")
    return response, weights


def assign_folds(y: Array, n_folds: int, rng: np.random.Generator, is_stratified: bool) -> Array:
    """A fold index for each row. Fold sizes differ by at most 1, also within each class if `is_stratified`."""
    order = rng.permutation(len(y))
    if is_stratified:
        order = order[np.argsort(y[order], kind="stable")]
    fold_indices = np.empty(len(y), np.intp)
    fold_indices[order] = np.arange(len(y)) % n_folds
    return fold_indices


def expand_weighted_rows(X: Any, y: Array, weights: Array) -> tuple[Array, Array]:
    """Row indices and their positive weights, in a canonical order that does not depend on the order of `X`.

    If all weights are integers, a row is repeated that many times, so that its copies are assigned to folds separately.
    """
    table = pd.DataFrame(X).set_axis(range(X.shape[1]), axis=1).assign(y=y)
    order = np.lexsort([weights, *(pd.factorize(column, sort=True)[0] for _, column in table.items())])
    copies = weights if (weights % 1 == 0).all() else weights > 0
    copies = (copies if copies.sum() <= MAX_EXPANDED_ROWS else np.minimum(copies, MAX_COPIES)).astype(np.intp)
    rows = np.repeat(order, copies[order])
    return rows, weights[rows] / copies[rows]
