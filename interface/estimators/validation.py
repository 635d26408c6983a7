"""The validation of arguments that all estimators take: masked arrays, labels and weights."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d, validate_data

from mixzoo.core.arrays import Array
from mixzoo.core.errors import DataError
from mixzoo.core.formatting import format_values
from mixzoo.core.messages import Advice
from mixzoo.core.sparse import SparseRows
from mixzoo.datasets.tables.blocks import align_blocks, align_to_rows
from mixzoo.datasets.tables.frames import as_frame
from mixzoo.datasets.tables.interchange import to_pandas
from mixzoo.datasets.tables.sparse import read_sparse_rows
from mixzoo.datasets.weights import read_row_weights

RESPONSE_NAME = Advice("y", "the target column")
CONVERGENCE_ADVICE = Advice("raise max_iter", "try another --seed, or fewer --clusters")


def fill_masked_values(X: Any) -> Any:
    """`X` with NaN in place of any masked values. scikit-learn would ignore the mask."""
    return as_frame(X).to_numpy() if isinstance(X, np.ma.MaskedArray) else X


def read_sparse_input(estimator: Any, X: Any, reset: bool) -> SparseRows | None:
    """The rows of a sparse matrix or frame, whose columns are checked by scikit-learn's rules; otherwise None."""
    if (rows := read_sparse_rows(X)) is not None:
        if len(rows) == 0:
            raise DataError("The data have no rows.")
        validate_data(estimator, X if isinstance(X, pd.DataFrame) else rows.matrix, reset=reset, skip_check_array=True)
    return rows


def align_by_position(name: str, values: Any, data: Any) -> pd.Series:
    """`values` with the index of `data`. As in scikit-learn, they pair with rows by position, never by label."""
    values = to_pandas(values)
    if isinstance(values, pd.Series):
        values = values.array
    elif not isinstance(values, list):
        values = np.asarray(values)
    return align_to_rows(name, values, align_blocks(data)[1])


def read_labels(estimator: Any, y: Any, data: Any) -> pd.Series:
    if y is None:
        # scikit-learn's estimator checks match this text.
        raise DataError(f"{type(estimator).__name__} requires y to be passed, but the target y is None.", parameter="y")
    y = to_pandas(y)
    if not isinstance(y, pd.Series):
        # With dtype object, NumPy does not convert a -1 or NaN in a list of strings to a string.
        y = column_or_1d(np.array(y, object) if isinstance(y, list) else y, warn=True)
    return align_by_position("y", y, data)


def encode_classes(labels: pd.Series) -> tuple[Array, Array]:
    """The sorted classes, and the class index of each row."""
    values = labels.astype(object).infer_objects().to_numpy()
    if values.dtype == object and len({isinstance(value, str) for value in pd.unique(values)}) > 1:
        message = t"{RESPONSE_NAME} mixes text and numbers: {format_values(pd.unique(values))}. Use one type of label."
        raise DataError(message, parameter="y")
    if values.dtype.kind == "f" and np.isinf(values).any():
        message = t"{RESPONSE_NAME} contains infinity, which is not a class. Mark unknown labels with NaN, None or -1."
        raise DataError(message, parameter="y")
    check_classification_targets(values)
    return np.unique(values, return_inverse=True)


def read_weights(data: Any, sample_weight: Any) -> Array:
    """The validated weight of each row of `data`."""
    weights = None if sample_weight is None else align_by_position("sample_weight", sample_weight, data)
    return read_row_weights(data, weights, align_blocks(data)[1])


def create_empty_table(X: Any, row_count: int) -> Any:
    """A table without columns, with the row labels of `X` if it has any."""
    return pd.DataFrame(index=X.index) if isinstance(X, pd.DataFrame) else np.empty((row_count, 0))
