"""Tables of intervals, from posterior draws or bootstrap replicates."""

import warnings
from collections.abc import Hashable, Mapping
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from mixzoo.core.arrays import Array


def is_continuous(parameter: xr.DataArray) -> bool:
    return parameter.dtype.kind == "f" and not parameter.attrs.get("discrete")


def create_parameter_index(labels: Mapping[Hashable, list[Any]]) -> pd.MultiIndex:
    """The keys of flattened arrays (cluster, ...), from the `labels` of each one's axes."""
    keys = [
        (name, ", ".join(rest), cluster)
        for name, (clusters, *axes) in labels.items()
        for cluster, *rest in product(clusters, *([str(label) for label in axis] for axis in axes))
    ]
    return pd.MultiIndex.from_tuples(keys, names=["parameter", "of", "cluster"])


def summarize_draws(values: Array, labels: list[Any], level: float = 0.95) -> pd.DataFrame:
    """Mean, standard deviation and interval of draws (draw, cluster, ...), with `labels` for the other axes."""
    columns = values.reshape(len(values), -1)
    index = create_parameter_index({"": labels}).droplevel("parameter")
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a level that a column lacks is all NaN
        quantile = np.nanquantile if np.isnan(columns).any() else np.quantile
        low, high = quantile(columns, [(1 - level) / 2, (1 + level) / 2], axis=0)
        return pd.DataFrame(
            {"mean": np.nanmean(columns, 0), "sd": np.nanstd(columns, 0, ddof=1), "low": low, "high": high}, index
        )
