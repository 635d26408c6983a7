"""Sets of items as bit masks."""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from mixzoo.core.jit import inline


@inline
def find_lowest_bit(mask: Any) -> Any:
    """The index of the lowest set bit of a nonzero `mask`."""
    return np.int64(trailing_zeros(mask))  # type: ignore[call-arg, unused-ignore]
