"""Conversion between pandas and the other data frame libraries that narwhals supports, such as polars and pyarrow."""

from typing import Any

import numpy as np
import pandas as pd

from mixzoo.core.errors import DataError


def is_partitioned(data: Any) -> bool:
    """Whether `data` is a Dask DataFrame, Series or array."""
    return hasattr(type(data), "__dask_graph__") and hasattr(type(data), "to_delayed")


def _wrap_foreign(data: Any) -> Any:
    """The narwhals DataFrame or Series for an object of another data frame library; None for anything else."""
    if data is None or isinstance(data, pd.DataFrame | pd.Series | np.ndarray | list | tuple | dict | str):
        return None
    if is_partitioned(data):
        raise DataError(
            "fit, select, predict, predict_proba, logp and to_frame take one Dask DataFrame or array. Anything else"
            " needs the rows in memory: pass data.compute(), or a sample of the rows."
        )
    import narwhals as nw  # on first use, to keep `import mixzoo` fast

    wrapped = nw.from_native(data, pass_through=True, allow_series=True)
    if isinstance(wrapped, nw.LazyFrame):
        return wrapped.collect()
    return wrapped if isinstance(wrapped, nw.DataFrame | nw.Series) else None


def to_pandas(data: Any) -> Any:
    """A frame or series of another library as a pandas one. Any other object is returned unchanged.

    Column names, nulls and categories are kept. An Enum becomes an ordered categorical, and a decimal a float.
    """
    if (wrapped := _wrap_foreign(data)) is None:
        return data
    import narwhals as nw

    if isinstance(wrapped, nw.Series):
        # narwhals' Series.to_pandas loses the categories and nulls of a pyarrow dictionary column.
        return to_pandas(wrapped.to_frame()).iloc[:, 0].rename(wrapped.name or None)
    schema = wrapped.schema
    casts: dict[type, Any] = {nw.Decimal: nw.Float64, nw.Date: nw.Datetime}
    frame = wrapped.with_columns(
        wrapped[name].cast(casts[type(dtype)]) for name, dtype in schema.items() if type(dtype) in casts
    ).to_pandas()
    nullable = [name for name, dtype in schema.items() if dtype == nw.Boolean and frame[name].dtype == object]
    return frame.astype(dict.fromkeys(nullable, "boolean")) if nullable else frame


def restore_library(original: Any, imputed: Any) -> Any:
    """`imputed`, a pandas copy of `original` with missing values filled, in the library of `original`."""
    if isinstance(original, dict) and isinstance(imputed, dict):
        return {key: restore_library(original.get(key), block) for key, block in imputed.items()}
    if (wrapped := _wrap_foreign(original)) is None:
        return imputed
    import narwhals as nw

    is_series = isinstance(wrapped, nw.Series)
    frame = wrapped.to_frame() if is_series else wrapped
    before, after = to_pandas(frame), pd.DataFrame(imputed)
    after = after.set_axis(before.columns, axis=1) if is_series else after
    changed = [name for name in after.columns if after[name].count() > before[name].count()]
    columns = nw.from_arrow(nw.from_native(after[changed].reset_index(drop=True)), backend=frame.implementation)
    schema = frame.schema
    frame = frame.with_columns(
        columns[name].cast(nw.String).cast(schema[name]) if schema[name] == nw.Enum else columns[name]
        for name in changed
    )
    return (frame[wrapped.name] if is_series else frame).to_native()
