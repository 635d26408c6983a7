"""The compiled kernel that validates rows of ranks and converts them to the codes of `Rankings`."""

import numpy as np
from numpy.typing import NDArray

from mixzoo.core.jit import kernel


@kernel
def convert_ranks_to_codes(
    doubled_ranks: NDArray[np.int16], has_average_ties: bool
) -> tuple[NDArray[np.int16], NDArray[np.int16]]:
    """The codes (row, item), and for each row the index of the first item with an inconsistent rank, or -1.

    `doubled_ranks` holds twice each rank, from 2 to twice the number of items, or 0 for an unranked item.
    Equal values are a tie, at the average of its positions if `has_average_ties` and otherwise at the lowest.
    """
    n_rows, n_items = doubled_ranks.shape
    codes, invalid_items = np.zeros((n_rows, n_items), np.int16), np.full(n_rows, -1, np.int16)
    tie_sizes = np.empty(2 * n_items + 1, np.int64)  # by doubled rank
    occupants = np.empty(n_items + 1, np.int64)  # by position: the doubled rank that occupies it, or 0
    for i in range(n_rows):
        for index in range(len(tie_sizes)):
            tie_sizes[index] = occupants[index // 2] = 0
        for j in range(n_items):
            tie_sizes[doubled_ranks[i, j]] += 1
        for j in range(n_items):
            value = np.int64(doubled_ranks[i, j])
            if value == 0:
                continue
            doubled_start = value - (tie_sizes[value] - 1 if has_average_ties else 0)
            start = doubled_start // 2
            is_valid = doubled_start % 2 == 0 and start >= 1 and start + tie_sizes[value] - 1 <= n_items
            if is_valid and occupants[start] != value:
                for position in range(start, start + tie_sizes[value]):
                    is_valid = is_valid and occupants[position] == 0
                    occupants[position] = value
            if not is_valid:
                invalid_items[i] = j
                break
            codes[i, j] = start
        unranked_count = tie_sizes[0]
        if unranked_count == 0 or invalid_items[i] >= 0:
            continue
        # Unranked items are a tie if the unoccupied positions are consecutive.
        low, high = n_items, 1
        for position in range(1, n_items + 1):
            if occupants[position] == 0:
                low, high = min(low, position), position
        if high - low + 1 == unranked_count:
            for j in range(n_items):
                if doubled_ranks[i, j] == 0:
                    codes[i, j] = low if unranked_count < n_items else -1
    return codes, invalid_items
