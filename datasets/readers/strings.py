"""Operations on Arrow string arrays. Checks of single bytes in the data buffer skip most per-string kernels."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
Floats = NDArray[np.float64]

_SIMPLE_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


def to_mask(array: pa.Array) -> Mask:
    return np.asarray(array.to_numpy(zero_copy_only=False), bool)


def _get_data(texts: pa.Array) -> NDArray[np.uint8]:
    return np.frombuffer(texts.buffers()[2] or b"\0", np.uint8)


def _find_final_digit(texts: pa.Array) -> Mask:
    """Which strings end with an ASCII digit."""
    offsets = np.frombuffer(texts.buffers()[1], np.int32, len(texts) + 1, 4 * texts.offset)
    last_bytes = _get_data(texts).take(offsets[1:] - 1, mode="clip")
    return np.asarray((last_bytes >= ord("0")) & (last_bytes <= ord("9")) & (offsets[1:] > offsets[:-1]))


def find_character(texts: pa.Array, character: str) -> Mask:
    if (_get_data(texts) == ord(character)).any():
        return to_mask(pc.match_substring(texts, character))
    return np.zeros(len(texts), bool)


def trim_whitespace(texts: pa.Array) -> pa.Array:
    # As signed bytes, ASCII whitespace and all non-ASCII characters are at most the code of a space.
    may_have_whitespace = _get_data(texts).view(np.int8).min() <= ord(" ")
    return pc.utf8_trim_whitespace(texts) if may_have_whitespace else texts


def parse_simple_numbers(texts: pa.Array) -> Floats:
    """The strings that are numbers in ASCII digits with an optional decimal point; NaN for the others."""

    def cast_selected(mask: Mask) -> Floats:
        # The mask becomes the validity bitmap, so that no string is copied.
        validity = pa.py_buffer(np.packbits(np.pad(mask, (texts.offset, 0)), bitorder="little"))
        selected = pa.Array.from_buffers(texts.type, len(texts), [validity, *texts.buffers()[1:]], offset=texts.offset)
        numbers = selected.cast(pa.float64())
        return np.where(mask, np.frombuffer(numbers.buffers()[1], float, len(numbers), 8 * numbers.offset), np.nan)

    try:
        # The last byte excludes missing values and most words, at a fraction of the regex's cost.
        return cast_selected(_find_final_digit(texts))
    except pa.ArrowInvalid:
        return cast_selected(to_mask(pc.match_substring_regex(texts, _SIMPLE_NUMBER)))
