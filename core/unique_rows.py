"""Deduplication of rows with a hash table."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mixzoo.core.jit import kernel
from mixzoo.core.sparse import SparseRows


def find_unique_rows(arrays: Sequence[NDArray[Any]]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """`np.unique`'s index and inverse for the rows of `arrays` concatenated by columns.

    Rows keep their order of appearance, which does not depend on the order of the columns.
    """
    if len(arrays) > 1:
        arrays = [np.column_stack([find_unique_rows([array])[1] for array in arrays])]
    cells = arrays[0].digests if isinstance(arrays[0], SparseRows) else np.ascontiguousarray(arrays[0])
    raw = cells.reshape(len(cells), int(np.prod(cells.shape[1:]))).view(np.uint8)
    if raw.shape[1] % 8:
        raw = np.pad(raw, [(0, 0), (0, -raw.shape[1] % 8)])
    words = raw.view(np.uint64)
    words.flags.writeable = False  # one compiled version serves both kinds of input
    return _deduplicate(words)


@kernel
def _deduplicate(words: NDArray[np.uint64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    n_rows, width = words.shape
    size = 16
    while size < 2 * n_rows:
        size *= 2
    slots = np.full(size, -1, np.int32)
    unique_indices, inverse_indices = np.empty(n_rows, np.int64), np.empty(n_rows, np.int64)
    for i in range(n_rows):
        hash_value = np.uint64(0)
        for j in range(width):
            hash_value = (hash_value ^ words[i, j] ^ (words[i, j] >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
            hash_value ^= hash_value >> np.uint64(29)
        inverse_indices[i] = np.int64(hash_value & np.uint64(size - 1))
    count = 0
    for i in range(n_rows):
        slot = inverse_indices[i]
        while slots[slot] >= 0:
            other, j = unique_indices[slots[slot]], 0
            while j < width and words[other, j] == words[i, j]:
                j += 1
            if j == width:
                break
            slot = (slot + 1) & (size - 1)
        if slots[slot] < 0:
            slots[slot], unique_indices[count] = count, i
            count += 1
        inverse_indices[i] = slots[slot]
    return unique_indices[:count], inverse_indices
