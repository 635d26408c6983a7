"""Type aliases for arrays, stacking of arrays that differ in width, and sums of tuples of arrays."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Params = dict[str, Array]


def stack_padded(parts: Sequence[Array], fill_value: float = np.nan) -> Array:
    """The rows of all `parts`. Narrower ones, such as simulated sequences, are padded with `fill_value`."""
    if len(widths := {part.shape[1] for part in parts}) > 1:
        parts = [np.pad(p, [(0, 0), (0, max(widths) - p.shape[1])], constant_values=fill_value) for p in parts]
    return np.concatenate(parts)


def add_tuples[Sums: tuple[Any, ...]](first: Sums, second: Sums) -> Sums:
    """The sum of each pair of entries."""
    return cast(Sums, tuple(a + b for a, b in zip(first, second, strict=True)))
