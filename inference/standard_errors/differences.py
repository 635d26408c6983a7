"""Central differences of functions that evaluate a batch of offsets (run, coordinate) at once."""

from collections.abc import Callable

import numpy as np

from mixzoo.core.arrays import Array

FIRST_ORDER_STEP = 1e-5  # near the cube root of the machine epsilon
SECOND_ORDER_STEP = 2e-4  # near its fourth root
MAX_BATCH_VALUES = 2_000_000

BatchFunction = Callable[[Array], Array]


def split_indices(indices: Array, value_count: int) -> list[Array]:
    """Batches of `indices` that fit in memory if each index needs `value_count` values."""
    size = max(1, MAX_BATCH_VALUES // max(value_count, 1))
    return [indices[start : start + size] for start in range(0, len(indices), size)]


def compute_central_difference(values: Array) -> Array:
    """The derivatives from `values` at the offsets of `Chart.create_offsets` with `FIRST_ORDER_STEP`."""
    forward, backward = np.split(values, 2)
    return (forward - backward) / (2 * FIRST_ORDER_STEP)


def compute_curvatures(function: BatchFunction, directions: Array) -> Array:
    """The second derivative at 0 of a scalar `function` along each of `directions` (direction, coordinate)."""
    steps = SECOND_ORDER_STEP * directions
    values = function(np.vstack([steps, -steps, np.zeros_like(steps[:1])]))
    forward, backward = np.split(values[:-1] - values[-1], 2)
    return (forward + backward) / SECOND_ORDER_STEP**2


def compute_hessian(function: BatchFunction, indices: Array, coordinate_count: int, value_count: int) -> Array:
    """The second derivatives in the coordinates `indices` of a scalar `function` that needs `value_count` values."""
    rows, columns = np.tril_indices(len(indices))
    curvatures = np.empty((len(indices), len(indices)))
    for pairs in split_indices(np.arange(len(rows)), 2 * max(value_count, coordinate_count)):
        directions = np.zeros((len(pairs), coordinate_count))
        for positions in (rows[pairs], columns[pairs]):
            directions[np.arange(len(pairs)), indices[positions]] = 1
        values = compute_curvatures(function, directions)
        curvatures[rows[pairs], columns[pairs]] = curvatures[columns[pairs], rows[pairs]] = values
    diagonal = curvatures.diagonal().copy()
    hessian = (curvatures - diagonal - diagonal[:, np.newaxis]) / 2
    np.fill_diagonal(hessian, diagonal)
    return hessian
