"""What `MixtureClassifier` and `MixtureClusterer` share: their input, and the fallback to regularized families."""

import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.utils.validation import validate_data

from mixzoo.core.arrays import Array
from mixzoo.core.errors import DataError, DataWarning, FitError, MixzooError
from mixzoo.core.messages import Argument, Message
from mixzoo.core.sparse import SparseRows, must_stay_sparse
from mixzoo.datasets.tables.blocks import align_blocks, get_row_labels
from mixzoo.datasets.tables.frames import as_frame
from mixzoo.datasets.tables.interchange import to_pandas
from mixzoo.datasets.weights import RowWeights
from mixzoo.estimators.validation import fill_masked_values, read_sparse_input
from mixzoo.inference.encoded_data import EncodedData
from mixzoo.inference.results import Fit
from mixzoo.models.families.defaults import get_default_family
from mixzoo.models.families.gaussian.gaussian import Gaussian
from mixzoo.models.family import Family
from mixzoo.models.mixture import Mixture

Families = Family | Mapping[Hashable, Family]


def validate_mixture_input(estimator: Any, X: Any, reset: bool) -> Any:
    """`X` in a form that `estimator.family` accepts. A table's columns are checked by scikit-learn's rules."""
    X = to_pandas(X)
    if issparse(X) or isinstance(X, SparseRows):
        rows = read_sparse_input(estimator, X, reset)
        # Values other than counts are read as an array is, so that the default family is the same.
        is_array = reset and not must_stay_sparse(rows) and get_default_family(rows) is None
        return np.asarray(rows) if is_array else rows
    if isinstance(X, Mapping) or (get_row_labels(X) is not None and not isinstance(X, pd.DataFrame | pd.Series)):
        if reset:
            for name in ("n_features_in_", "feature_names_in_"):
                vars(estimator).pop(name, None)
        return align_blocks(X)[0]
    if isinstance(X, pd.DataFrame | pd.Series):
        return validate_data(estimator, as_frame(X), reset=reset, skip_check_array=True)
    is_numeric = all(
        (family is None and reset) or isinstance(family, Gaussian) for family in list_families(estimator.family)
    )
    dtype = float if is_numeric else None
    X = validate_data(estimator, fill_masked_values(X), reset=reset, dtype=dtype, ensure_all_finite="allow-nan")
    return pd.DataFrame(X, columns=estimator.feature_names_in_) if hasattr(estimator, "feature_names_in_") else X


def is_numeric_array(data: Any) -> bool:
    """Whether `data` is an array of numbers, or a numeric DataFrame without column names; but not sparse counts."""
    if not isinstance(data, pd.DataFrame | np.ndarray) or get_default_family(data) is not None:
        return False
    frame = as_frame(data)
    return isinstance(frame.columns, pd.RangeIndex) and all(dtype.kind in "iuf" for dtype in frame.dtypes)


def list_families(family: Any) -> list[Any]:
    """The validated candidates of an estimator's `family`, which may be a list."""
    candidates = list(family) if isinstance(family, list | tuple) else [family]
    if not candidates:
        raise MixzooError(t"{Argument('family')} is an empty list. Give at least one family.", parameter="family")
    return [Mixture(candidate).family for candidate in candidates]


def map_families(function: Callable[[Family], Family], families: Any) -> Any:
    """Apply `function` to a family, or to each one of a mapping. None stays None."""
    if isinstance(families, Mapping):
        return {key: function(family) for key, family in families.items()}
    return None if families is None else function(families)


def fit_with_fallback(fit_candidates: Callable[[Sequence[Any]], Fit], candidates: Sequence[Any], group: str) -> Fit:
    """The maximum-likelihood fit of `candidates`, or a regularized one. `group` is "class" or "cluster"."""
    try:
        return fit_candidates(candidates)
    except (DataError, FitError) as error:
        reason: Message = error.message
        regularized = [map_families(lambda family: family.regularized(), families) for families in candidates]
        if regularized == list(candidates):
            raise
    # An error that regularization does not resolve is raised again here, before the warning.
    result = fit_candidates(regularized)
    message = (
        t"Fitted {result.model.name}, because a small {group} or a constant or collinear column prevents an"
        t" unregularized fit. Pass that as {Argument('family')} to silence this warning."
        t" The unregularized fit raised: {reason}"
    )
    warnings.warn(DataWarning(message), stacklevel=3)
    return result


def take_rows(dataset: EncodedData, indices: Array) -> EncodedData:
    """The rows of an unlabelled `dataset` that `indices` or a mask selects, under the same component models."""
    unit_counts = None if dataset.unit_counts is None else dataset.unit_counts[indices]
    weights, unit_counts, _ = RowWeights(dataset.weights[indices], unit_counts).normalize()
    rows = tuple(block[indices] for block in dataset.rows)
    return replace(dataset, rows=rows, index=dataset.index[indices], weights=weights, unit_counts=unit_counts)
