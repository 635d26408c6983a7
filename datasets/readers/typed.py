"""Reads the formats whose columns have names and types: Parquet, SPSS, Stata and SAS."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mixzoo.core.errors import DataError
from mixzoo.core.messages import Argument, Message
from mixzoo.datasets.curves.times import format_duration
from mixzoo.datasets.readers.column import Column
from mixzoo.datasets.readers.table import Table
from mixzoo.datasets.readers.text import translate_read_errors

# By suffix: the pyreadstat function, and the format's description.
READSTAT_FORMATS = {
    ".sav": ("read_sav", "an SPSS file"),
    ".zsav": ("read_sav", "an SPSS file"),
    ".por": ("read_por", "an SPSS portable file"),
    ".dta": ("read_dta", "a Stata file"),
    ".sas7bdat": ("read_sas7bdat", "a SAS data set"),
    ".xpt": ("read_xport", "a SAS transport file"),
}


def read_parquet(path: Path) -> Table:
    from pyarrow import parquet

    with translate_read_errors(path, "a Parquet file"):
        arrays = parquet.read_table(path)
    # pandas saves an unnamed index under this prefix.
    hidden = frozenset(name for name in arrays.column_names if name.startswith("__index_level_"))
    return build_table(path, arrays, {}, hidden)


def read_statistical_file(path: Path, encoding: str) -> Table:
    """pyreadstat returns declared missing codes, such as SPSS's user-missing values or Stata's .a, as NaN."""
    import pyreadstat

    suffix = path.suffix.lower()
    function_name, description = READSTAT_FORMATS[suffix]
    # These files declare their encoding, so the default does not override it.
    options: dict[str, Any] = {} if encoding == "utf-8" or suffix == ".por" else {"encoding": encoding}
    description = Message(t"{description} in its declared encoding (override that with {Argument('encoding')})")
    with translate_read_errors(path, description):
        frame, metadata = getattr(pyreadstat, function_name)(path, **options)
    labels = metadata.variable_value_labels
    catalog_paths = (path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat"))
    if suffix == ".sas7bdat" and (catalog_path := next(filter(Path.exists, catalog_paths), None)):
        with translate_read_errors(catalog_path, f"labelled by a valid catalog, {catalog_path.name}"):
            formats = pyreadstat.read_sas7bcat(catalog_path, **options)[1].value_labels
        labels = {name: formats[key] for name, key in metadata.variable_to_label.items() if key in formats}
    return build_table(path, pa.Table.from_pandas(frame, preserve_index=False, nthreads=1), labels)


def build_table(
    path: Path, arrays: pa.Table, labels: Mapping[str, Mapping[Any, str]], hidden: frozenset[str] = frozenset()
) -> Table:
    if not arrays.num_rows:
        raise DataError("the file has no rows of data.")
    data, column_errors = {}, {}
    for name, array in zip(arrays.column_names, arrays.columns, strict=True):
        try:
            data[name] = _apply_labels(array, labels[name]) if name in labels else _convert_array(array)
        except pa.ArrowNotImplementedError, pa.ArrowInvalid:
            data[name] = _convert_array(pa.chunked_array([pa.nulls(len(array))]))
            column_errors[name] = Message(
                t"column {name!r} has the type {array.type}, not numbers, text or dates. "
                t"Select other columns with {Argument('columns')}."
            )
    index = pd.RangeIndex(1, arrays.num_rows + 1, name="row")
    return Table(path, None, data, index, index, hidden, column_errors=column_errors)


def _convert_array(array: pa.ChunkedArray) -> Column:
    data_type = array.type
    if pa.types.is_dictionary(data_type):
        encoded = array.unify_dictionaries().combine_chunks()
        categories = _convert_array(pa.chunked_array([encoded.dictionary]))
        texts = [*categories.get_texts(slice(None)), ""]
        values = None
        if categories.stored_values is not None:
            values = np.append(categories.stored_values[categories.codes], np.nan)
        codes = encoded.indices.cast(pa.int32()).fill_null(len(texts) - 1).to_numpy()
        column = Column(codes, pa.array(texts), values, is_categorical=True, is_ordered=data_type.ordered)
        # An unobserved level still has its position on an ordered scale.
        return column if data_type.ordered else column.select_rows(np.ones(len(codes), bool))
    if pa.types.is_integer(data_type) or pa.types.is_floating(data_type) or pa.types.is_decimal(data_type):
        numbers = array.combine_chunks()
        floats = numbers.cast(pa.float64(), safe=False)
        entries = floats if pa.types.is_floating(data_type) else numbers
        return Column(np.arange(len(array), dtype=np.int32), entries, floats.to_numpy(zero_copy_only=False))
    if pa.types.is_duration(data_type):
        durations = [None if value is None else format_duration(value) for value in array.to_pylist()]
        return Column.from_strings(pa.chunked_array([durations], pa.string()))
    strings = array.cast(pa.string())
    if pa.types.is_boolean(data_type):
        strings = pc.ascii_upper(strings)
    elif pa.types.is_temporal(data_type):
        strings = pc.replace_substring_regex(strings, r" 00:00:00(\.0+)?$|\.0+\b", "")
    return Column.from_strings(strings)


def _apply_labels(array: pa.ChunkedArray, labels: Mapping[Any, str]) -> Column:
    """Categories in code order if every observed value has a label; otherwise the values themselves."""
    column = _convert_array(array)
    is_numeric = column.stored_values is not None
    values = (
        column.stored_values if is_numeric else np.array([text or None for text in column.texts.to_pylist()], object)
    )
    entry_codes, observed = pd.factorize(values, sort=True)
    if not len(observed) or not all(value in labels for value in observed):
        return column
    texts = [labels[value].strip() for value in observed]
    counts = Counter(texts)
    # Codes that share a label, or have a blank one, stay distinct.
    for index, (text, value) in enumerate(zip(texts, observed, strict=True)):
        if not text or counts[text] > 1:
            texts[index] = f"{text} ({format(value, '.15g' if is_numeric else '')})".strip()
    codes = np.where(entry_codes < 0, len(texts), entry_codes)[column.codes]
    stored_values = np.append(observed, np.nan) if is_numeric else None
    return Column(codes, pa.array([*texts, ""]), stored_values, is_categorical=True)
