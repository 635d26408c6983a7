"""One column of a file, with vectorized conversions to text and to numbers."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mixzoo.datasets.readers import strings
from mixzoo.datasets.readers.strings import Floats, Mask, to_mask
from mixzoo.datasets.tables.spelling import (
    AMBIGUOUS_NUMBER,
    detect_decimal_mark,
    find_missing,
    normalize_text,
    parse_missing_codes,
    parse_number,
)

_SAMPLE_SIZE = 10_000


@dataclass(frozen=True, eq=False)
class Column:
    """Dictionary-encoded cells. Masks and parsed values have one element per entry; `codes` expands them to rows.

    Attributes
    ----------
    codes : int array, shape (rows,)
        Each row's index in `entries`.
    entries : Arrow array, shape (entries,)
        Trimmed strings, or numbers that are formatted on demand. They need not be distinct.
    stored_values : float array, shape (entries,), or None
        The number that the file stores for each entry, or NaN. It takes precedence over the entry's text.
    is_categorical, is_ordered
        Whether the file declares the entries to be categories, and whether it declares their order to be a scale.
    """

    codes: NDArray[np.integer]
    entries: pa.Array
    stored_values: Floats | None = None
    is_categorical: bool = False
    is_ordered: bool = False

    @classmethod
    def from_strings(cls, chunks: pa.ChunkedArray) -> Column:
        array = (chunks.fill_null("") if chunks.null_count else chunks).combine_chunks()
        sample = array[:_SAMPLE_SIZE]
        # Hashing measurements that are mostly distinct costs more than it saves.
        if 2 * len(sample.unique()) > len(sample):
            return cls(np.arange(len(array), dtype=np.int32), strings.trim_whitespace(array))
        encoded = array.dictionary_encode()
        return cls(encoded.indices.to_numpy(), strings.trim_whitespace(encoded.dictionary))

    def select_rows(self, rows: Mask | list[int]) -> Column:
        """The selected rows, without the entries that they do not use."""
        codes = self.codes[rows]
        is_used = np.zeros(len(self.entries), bool)
        is_used[codes] = True
        used_entries = np.flatnonzero(is_used)
        new_codes = np.empty(len(self.entries), np.int32)
        new_codes[used_entries] = np.arange(len(used_entries))
        stored_values = None if self.stored_values is None else self.stored_values[used_entries]
        return replace(
            self, codes=new_codes[codes], entries=self.entries.take(used_entries), stored_values=stored_values
        )

    @cached_property
    def texts(self) -> pa.Array:
        return _format_entries(self.entries)

    def get_texts(self, rows: slice | list[int]) -> list[str]:
        return list(_format_entries(self.entries.take(self.codes[rows])).to_pylist())

    def get_text(self, row: int) -> str:
        return self.get_texts([row])[0]

    def match_nonnumeric_texts(self, texts: Collection[str]) -> Mask:
        """Which entries equal one of `texts`, none of which is a number."""
        result = np.zeros(len(self.entries), bool)
        self._unparsed_texts.fill(result, lambda unparsed: [text in texts for text in unparsed])
        return result

    def match_text(self, text: str) -> Mask:
        return to_mask(pc.equal(self.texts, text))

    def count_text(self, text: str) -> int:
        """The number of rows that hold `text`."""
        return int(self.match_text(text)[self.codes].sum())

    @cached_property
    def is_empty(self) -> Mask:
        return self.match_text("")

    def to_categorical(self, is_missing: Mask | None = None) -> pd.Categorical:
        """The rows as categories of text, in the order of the entries, with NaN where `is_missing` is set."""
        encoded = pc.if_else(False if is_missing is None else is_missing, None, self.texts).dictionary_encode()
        codes = encoded.indices.fill_null(-1).to_numpy()[self.codes]
        categories = pd.Index(encoded.dictionary.to_pylist(), dtype=object)
        return pd.Categorical.from_codes(codes, categories, ordered=self.is_ordered)

    @cached_property
    def is_stored(self) -> Mask:
        return np.zeros(len(self.entries), bool) if self.stored_values is None else ~np.isnan(self.stored_values)

    @cached_property
    def simple_values(self) -> Floats:
        """Stored numbers, and texts of ASCII digits with at most one point or comma, read as the decimal mark.

        Other entries are NaN. Only those are parsed in Python, once for each distinct text.
        """
        if not self._has_text:
            return np.asarray(self.stored_values)
        texts = pc.replace_substring(self.entries, ",", ".") if self.has_comma.any() else self.entries
        values = strings.parse_simple_numbers(texts)
        return values if self.stored_values is None else np.where(self.is_stored, self.stored_values, values)

    @property
    def _has_text(self) -> bool:
        return bool(pa.types.is_string(self.entries.type))

    def _search_text(self, search: Callable[[pa.Array], Mask]) -> Mask:
        """Apply `search` to the entries that are not stored numbers."""
        return search(self.entries) & ~self.is_stored if self._has_text else np.zeros(len(self.entries), bool)

    @cached_property
    def is_zero_padded(self) -> Mask:
        """Which entries are codes such as 007 or 01234."""
        result = (np.floor(self.simple_values) == self.simple_values) & ~self.is_stored
        texts = self._filter_texts(result)
        has_leading_zero = pc.and_(pc.starts_with(texts, "0"), pc.not_equal(texts, "0"))
        result[result] = to_mask(pc.and_(has_leading_zero, pc.ascii_is_decimal(texts)))
        return np.asarray(result)

    @cached_property
    def has_comma(self) -> Mask:
        return self._search_text(lambda texts: strings.find_character(texts, ","))

    @cached_property
    def has_point(self) -> Mask:
        return self._search_text(lambda texts: strings.find_character(texts, "."))

    def find_ambiguous(self, candidates: Mask) -> Mask:
        """Which of the `candidates` could hold decimals or thousands, as 1,234 could."""
        result = np.zeros(len(self.entries), bool)
        result[candidates] = to_mask(pc.match_substring_regex(self._filter_texts(candidates), f"^{AMBIGUOUS_NUMBER}$"))
        return result

    def find_decimal_mark(self, is_missing: Mask | np.bool_ = np.False_) -> str | None:
        """The decimal mark of the first entry that can have only one."""
        indices = np.flatnonzero((self.has_point | self.has_comma) & ~is_missing)
        # The first batch usually decides.
        for start in range(0, len(indices), _SAMPLE_SIZE):
            texts = self.entries.take(indices[start : start + _SAMPLE_SIZE])
            texts = texts.filter(pc.invert(pc.match_substring_regex(texts, f"^{AMBIGUOUS_NUMBER}$")))
            if mark := next(filter(None, map(detect_decimal_mark, texts.unique().to_pylist())), None):
                return mark
        return None

    def find_missing(self, codes: Collection[object], keep: Collection[object] = ()) -> Mask:
        """Which entries are empty, one of the missing `codes`, or a usual spelling of NA that is not in `keep`."""
        result = np.isin(self.simple_values, list(parse_missing_codes(codes)))
        self._unparsed_texts.fill(result, lambda texts: find_missing(texts, codes, keep))
        if self.is_categorical:
            # A value label such as "NA" names a real category, unless the user declares it missing.
            declared = set(map(normalize_text, codes))
            result |= np.array([normalize_text(text) in declared for text in self.texts.to_pylist()], bool)
        return result

    def parse_numbers(self, decimal: str) -> Floats:
        """The entries as numbers with this decimal mark, with NaN for those that are not numbers."""
        has_other_mark = self.has_comma if decimal == "." else self.has_point
        values = self.simple_values.copy()
        subsets = [self._unparsed_texts]
        if has_other_mark.any():
            # With the other mark, a simple number is valid only if that mark groups thousands.
            values[has_other_mark] = math.nan
            subsets.append(self._select_texts(self.find_ambiguous(has_other_mark)))
        for subset in subsets:
            subset.fill(values, lambda texts: [parse_number(text, decimal) for text in texts])
        return values

    def to_numbers(self, decimal: str) -> Floats:
        """`parse_numbers` for each row."""
        return self.expand_to_rows(self.parse_numbers(decimal))

    def expand_to_rows(self, values: Floats) -> Floats:
        """One value per row from one per entry. Returns `values` itself if `codes` is the identity."""
        is_identity = len(self.codes) == len(values) and (self.codes[1:] > self.codes[:-1]).all()
        return values if is_identity else values.take(self.codes)

    def _filter_texts(self, mask: Mask) -> pa.Array:
        return _format_entries(self.entries.take(np.flatnonzero(mask)))

    def _select_texts(self, mask: Mask) -> _TextSubset:
        encoded = self._filter_texts(mask).dictionary_encode()
        return _TextSubset(np.flatnonzero(mask), encoded.dictionary.to_pylist(), encoded.indices.to_numpy())

    @cached_property
    def _unparsed_texts(self) -> _TextSubset:
        return self._select_texts(np.isnan(self.simple_values))


class _TextSubset(NamedTuple):
    """Some entries of a column, for functions that run in Python once for each distinct text."""

    entry_indices: NDArray[np.intp]
    distinct_texts: list[str]
    text_indices: NDArray[np.integer]

    def fill(self, output: NDArray[Any], function: Callable[[list[str]], list[Any]]) -> None:
        output[self.entry_indices] = np.array(function(self.distinct_texts), output.dtype)[self.text_indices]


def _format_entries(entries: pa.Array) -> pa.Array:
    if pa.types.is_string(entries.type):
        return entries
    texts = entries.cast(pa.string())
    if pa.types.is_floating(entries.type):
        # Arrow writes a long integer identifier with an exponent.
        is_integer = pc.and_(pc.equal(pc.floor(entries), entries), pc.less(pc.abs(entries), 2.0**53))
        integers = pc.if_else(is_integer, entries, None).cast(pa.int64())
        texts = pc.coalesce(integers.cast(pa.string()), pc.if_else(pc.is_nan(entries), None, texts))
    return texts.fill_null("")
