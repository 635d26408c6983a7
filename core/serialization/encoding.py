"""Conversion between Python values and manifest nodes: JSON values that refer to numeric arrays by name."""

import datetime
from collections.abc import Mapping
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from mixzoo.core.errors import MixzooError
from mixzoo.core.formatting import to_python_scalar
from mixzoo.core.serialization.registry import Saveable, get_class, get_field_keys, get_tag


def _get_zone_name(zone: datetime.tzinfo | None) -> str | None:
    """The IANA name of a zoneinfo, pytz or dateutil time zone. ISO 8601 text stores only the UTC offset."""
    dateutil_name = getattr(zone, "_filename", "").partition("zoneinfo/")[2]
    return getattr(zone, "key", None) or getattr(zone, "zone", None) or dateutil_name or None


def encode_value(value: Any, path: str, arrays: dict[str, Any]) -> Any:
    """The manifest node of `value`. Its numeric arrays are added to `arrays`, under names that start with `path`."""

    def encode_entries(entries: Any) -> list[Any]:
        return [encode_value(entry, f"{path}_{i}", arrays) for i, entry in enumerate(entries)]

    value = to_python_scalar(value)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if value is pd.NA or value is pd.NaT:
        return None
    if isinstance(value, Saveable):
        tag, keys = get_tag(type(value)), get_field_keys(type(value))
        fields = {key: encode_value(getattr(value, name), f"{path}_{key}", arrays) for name, key in keys.items()}
        return {"class": [tag, fields]}
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "biuf" and value.size and (value.dtype.kind == "f" or abs(value).max() < 2**31):
            while path in arrays:  # keys contain underscores, so two paths can coincide
                path += "_"
            arrays[path] = np.atleast_1d(value).astype("f8" if value.dtype.kind == "f" else "i4", copy=False)
            return {"variable": [path, value.dtype.name, value.shape]}
        dtype = value.dtype.name if value.dtype.kind in "biuf" else "object"
        return {"array": [encode_entries(value.ravel()), dtype, value.shape]}
    if isinstance(value, pd.DataFrame):
        return {"frame": encode_entries([value.index, {name: column.to_numpy() for name, column in value.items()}])}
    if isinstance(value, pd.Series):
        return {"series": encode_entries([value.index, value.astype(object).to_numpy(), value.name])}
    if isinstance(value, pd.RangeIndex):
        return {"range_index": encode_entries([value.start, value.stop, value.step, value.name])}
    if isinstance(value, pd.MultiIndex):
        return {"multi_index": encode_entries(value.get_level_values(i) for i in range(value.nlevels))}
    if isinstance(value, pd.Index):
        return {
            "index": encode_entries(
                [np.asarray(value if value.dtype.kind in "biuf" else value.astype(object)), value.name]
            )
        }
    if isinstance(value, Mapping):
        names = [key if str(key).isidentifier() and str(key).isascii() else i for i, key in enumerate(value)]
        values = [encode_value(v, f"{path}_{name}", arrays) for name, v in zip(names, value.values(), strict=True)]
        return {"mapping": [encode_entries(value), values]}
    if isinstance(value, pd.Interval):
        return {"interval": encode_entries([value.left, value.right, value.closed])}
    if isinstance(value, pd.Period):
        return {"period": [str(value), value.freqstr]}
    if isinstance(value, datetime.datetime | np.datetime64):
        timestamp = pd.Timestamp(value)
        if zone_name := _get_zone_name(timestamp.tzinfo):
            return {"zoned_time": [timestamp.isoformat(), zone_name, timestamp.unit]}
        return {"time": [timestamp.isoformat()]}
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return {"duration": [pd.Timedelta(value).isoformat()]}
    if isinstance(value, datetime.date):
        return {"date": [value.isoformat()]}
    if pd.api.types.is_list_like(value):
        return {"list" if isinstance(value, list) else "tuple": encode_entries(value)}
    raise MixzooError(f"{value!r}, a {type(value).__name__}, cannot be saved. Use text or numbers as names.")


_BUILDERS: dict[str, Any] = {
    "list": lambda *entries: list(entries),
    "tuple": lambda *entries: entries,
    "mapping": lambda keys, values: dict(zip(keys, values, strict=True)),
    "array": lambda entries, dtype, shape: np.fromiter(entries, dtype, len(entries)).reshape(shape),
    "frame": lambda index, columns: pd.DataFrame(columns).set_axis(index),
    "series": lambda index, values, name: pd.Series(values, index, name=name).infer_objects(),
    "range_index": lambda start, stop, step, name: pd.RangeIndex(start, stop, step, name=name),
    "multi_index": lambda *levels: pd.MultiIndex.from_arrays(levels),
    "index": lambda values, name: pd.Index(values.tolist(), name=name, tupleize_cols=False),
    "interval": pd.Interval,
    "period": pd.Period,
    "time": pd.Timestamp,
    "zoned_time": lambda text, zone_name, unit: pd.Timestamp(text).tz_convert(ZoneInfo(zone_name)).as_unit(unit),
    "duration": pd.Timedelta,
    "date": datetime.date.fromisoformat,
}


def decode_value(node: Any, arrays: dict[str, Any]) -> Any:
    """The inverse of `encode_value`."""
    if isinstance(node, list):
        return [decode_value(entry, arrays) for entry in node]
    if not isinstance(node, dict):
        return node
    ((node_type, content),) = node.items()
    if node_type == "variable":
        return arrays[content[0]].astype(content[1]).reshape(content[2])
    if node_type == "class":
        cls = get_class(content[0])
        field_names = {key: name for name, key in get_field_keys(cls).items()}
        return cls(**{field_names[key]: decode_value(value, arrays) for key, value in content[1].items()})
    return _BUILDERS[node_type](*decode_value(content, arrays))
