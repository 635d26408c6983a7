"""Bregman divergences: d(x, c) = phi(x) - phi(c) - phi'(c) (x - c), for a convex generator phi.

The part of d that depends on the centre c is affine in the row x: it is the tangent of phi at c.
So the nearest centre is the one with the highest tangent, whatever the generator.
"""

import dataclasses
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import pinvh

from mixzoo.core.arrays import Array
from mixzoo.core.errors import MixzooError
from mixzoo.datasets.tables.frames import create_cell_error

Function = Callable[[Array], Array]

# An infinite gradient is clipped to this multiple of the largest finite one. It exceeds the logarithm of any float,
# yet causes little rounding error.
INFINITE_GRADIENT_FACTOR = 1e3


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Divergence:
    """The Bregman divergence of a convex generator.

    Parameters
    ----------
    generator : maps an array (row, column) to a value per cell, which are summed, or to a value per row.
    gradient : maps it to the derivative in each cell; numerical if None. It may be infinite at a closed bound.
    low, high : the bounds of the domain of the data.
    closed : whether the data may equal `low` and `high`. The generator must be finite there if so.
    statistic : an elementwise transform T. The generator then acts on T(x), and centres are means of T(x).
    name : the name in messages.
    is_elementwise : whether the generator is the same function of every cell, which lets sparse data stay sparse.
    """

    generator: Function
    gradient: Function | None = None
    low: float = -np.inf
    high: float = np.inf
    closed: tuple[bool, bool] = (True, True)
    statistic: Function | None = None
    name: str | None = None
    is_elementwise: bool = dataclasses.field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        if not all(map(callable, [self.generator, self.gradient or abs, self.statistic or abs])):
            raise MixzooError("The generator, gradient and statistic of a Divergence must be functions of an array.")
        if not self.low < self.high:
            raise MixzooError(
                f"low must be below high, not {self.low!r} and {self.high!r}.", parameter="low", value=self.low
            )
        if not isinstance(self.closed, tuple | list) or len(self.closed) != 2:
            raise MixzooError(
                f"closed takes a boolean for each bound, such as (True, False), not {self.closed!r}.",
                parameter="closed",
                value=self.closed,
            )

    def __repr__(self) -> str:
        return f"Divergence({self.name or getattr(self.generator, '__name__', 'generator')})"

    def __call__(self, rows: Any, centers: Any) -> Array:
        """The divergence (row, centre) of each row from each centre."""
        points = self.encode(np.array(rows, float, ndmin=2))
        slopes, intercepts = self.tangents(np.array(centers, float, ndmin=2))
        return np.maximum(self.potential(points)[:, None] - points @ slopes.T - intercepts, 0)

    def allows(self, values: Any) -> Any:
        """Whether each value is finite and in the domain."""
        is_above = values >= self.low if self.closed[0] else values > self.low
        is_below = values <= self.high if self.closed[1] else values < self.high
        return is_above & is_below & np.isfinite(values)

    def encode(self, rows: Array, source: Any = None) -> Array:
        """Validate `rows` (row, column) and apply `statistic`. Errors use the labels of a DataFrame `source`."""
        if not (self.allows(rows.min()) and self.allows(rows.max())):
            reject_invalid_cells(
                rows, ~np.isfinite(rows), "cannot be clustered; impute or drop every NaN and inf.", source
            )
            left = "[" if self.closed[0] and np.isfinite(self.low) else "("
            right = "]" if self.closed[1] and np.isfinite(self.high) else ")"
            sign_note = " Negative values in data are not allowed." if rows.min() < 0 <= self.low else ""
            reason = f"is outside {left}{self.low:g}, {self.high:g}{right}, the domain of {self!r}.{sign_note}"
            advice = "Rescale the column or choose another divergence."
            reject_invalid_cells(rows, ~self.allows(rows), f"{reason} {advice}", source)
        if self.statistic is None:
            return rows
        with np.errstate(all="ignore"):
            points = np.ascontiguousarray(self.statistic(rows), float)
        if points.shape != rows.shape:
            raise MixzooError(f"The statistic of {self!r} must give a value per cell, not the shape {points.shape}.")
        reject_invalid_cells(
            rows, ~np.isfinite(points), f"has no finite statistic under {self!r}; rescale the column.", source
        )
        return points

    def values(self, points: Array) -> Array:
        """The generator's values, shaped (row, column) or, if it returns one per row, (row, 1)."""
        with np.errstate(all="ignore"):
            values = np.asarray(self.generator(points), float)
        if values.shape not in (points.shape, points.shape[:1], (len(points), 1)):
            raise MixzooError(
                f"The generator of {self!r} must give a value per cell or per row;"
                f" it returned shape {values.shape} for shape {points.shape}."
            )
        return values.reshape(len(points), -1)

    def potential(self, points: Array) -> Array:
        """The generator of each row."""
        values = self.values(points)
        with np.errstate(all="ignore"):
            return values @ np.ones(values.shape[1])  # much faster than a sum along short rows

    def slopes(self, points: Array) -> Array:
        """The gradient (row, column), infinite where the generator is."""
        with np.errstate(all="ignore"):
            slopes = np.asarray(self.gradient(points), float) if self.gradient else self._differentiate(points)
        if slopes.shape != points.shape:
            raise MixzooError(f"The gradient of {self!r} must give a value per cell, not the shape {slopes.shape}.")
        return slopes

    def tangents(self, centers: Array) -> tuple[Array, Array]:
        """Finite slopes (centre, column) and intercepts: d(x, c) = phi(x) - slope x - intercept."""
        slopes, potentials = self.slopes(centers), self.potential(centers)
        if not (np.isfinite(slopes).all() and np.isfinite(potentials).all()):
            if (is_invalid := np.isnan(slopes).any(axis=1) | ~np.isfinite(potentials)).any():
                center = centers[is_invalid][0]
                raise MixzooError(f"{self!r} has no finite generator, or no gradient, at the centre {center}.")
            limit = INFINITE_GRADIENT_FACTOR * np.abs(slopes[np.isfinite(slopes)]).max(initial=1)
            slopes = slopes.clip(-limit, limit)
        return slopes, potentials - np.vecdot(slopes, centers)

    def _differentiate(self, points: Array) -> Array:
        if self.values(points).shape == points.shape:
            return _compute_derivative(self.values, points)

        def evaluate_along_column(column: int, cells: Array) -> Array:
            perturbed = np.tile(points, (len(cells) // len(points), 1))
            perturbed[:, [column]] = cells
            return self.values(perturbed)

        columns = range(points.shape[1])
        return np.hstack([_compute_derivative(partial(evaluate_along_column, j), points[:, [j]]) for j in columns])


def _compute_derivative(function: Function, x: Array) -> Array:
    """The elementwise derivative, by central differences with Richardson extrapolation.

    Neither the scale nor the domain is known, so each entry uses the step size with the smallest estimated error.
    """

    def evaluate_batch(batch: Array) -> Array:
        return function(batch.reshape(-1, x.shape[1])).reshape(batch.shape)

    steps = np.stack([np.abs(x) * 10.0**-n for n in (3, 5, 7, 9, 11)] + [np.full_like(x, h) for h in (1e-3, 1e-6)])
    nodes = x + np.multiply.outer([1, -1, 0.5, -0.5], steps)
    values = evaluate_batch(nodes)
    coarse, fine = (values[::2] - values[1::2]) / (nodes[::2] - nodes[1::2])
    errors = np.abs(coarse - fine) + 1e-15 * (np.abs(values[0]) + np.abs(x * fine)) / steps
    best_indices = np.where(np.isfinite(errors), errors, np.inf).argmin(axis=0)
    derivatives = np.take_along_axis((4 * fine - coarse) / 3, best_indices[None], axis=0)[0]
    if np.isfinite(derivatives).all():
        return derivatives
    # On a bound of the domain, only a one-sided difference exists.
    step = 1e-10 * np.maximum(np.abs(x), 1)
    left, middle, right = evaluate_batch(np.stack([x - step, x, x + step]))
    one_sided = np.where(np.isfinite(right), right - middle, middle - left) / step
    return np.where(np.isfinite(derivatives), derivatives, one_sided)


def reject_invalid_cells(rows: Array, is_invalid: Array, reason: str, source: Any = None) -> None:
    """Raise a `DataError` that names the first cell at which `is_invalid` is set, if there is one."""
    if is_invalid.any():
        column = int(is_invalid.any(axis=0).argmax())
        index, name = (source.index, source.columns[column]) if isinstance(source, pd.DataFrame) else (None, column)
        raise create_cell_error(pd.Series(rows[:, column], index, name=name), is_invalid[:, column], reason)


def iterate_row_slices(points: Array) -> Iterator[slice]:
    """Slices of rows that are short enough for temporary arrays to fit in the CPU cache."""
    chunk_size = max(16_000 // points.shape[1], 256)
    return (slice(start, start + chunk_size) for start in range(0, len(points), chunk_size))


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Quadratic(Divergence):
    """A divergence with d(x, c) = phi(x - c), so that the data may be centred for accuracy."""

    mean_divergence: float | None = None  # the mean divergence of the training rows from their mean, where known


def _compute_quadratic_form(matrix: Array, points: Array) -> Array:
    return np.einsum("ij,ij->i", points @ matrix, points)


def _compute_quadratic_gradient(matrix: Array, points: Array) -> Array:
    return 2 * points @ matrix


EUCLIDEAN = Quadratic(np.square, partial(np.multiply, 2.0), name="euclidean", is_elementwise=True)


@dataclasses.dataclass(frozen=True, eq=False)
class Mahalanobis:
    """d(x, c) = (x - c)' A (x - c), for a symmetric positive semidefinite `matrix` A.

    By default A is the inverse of the covariance of the training data; directions in which they
    do not vary are ignored.
    """

    matrix: Any = None

    def bind(self, points: Array, weights: Array) -> Quadratic:
        """The divergence for these training rows."""
        covariance = _compute_covariance(points, weights)
        scales = _compute_scales(covariance)
        if self.matrix is None:
            matrix = pinvh(covariance / scales, rtol=1e-11) / scales
        else:
            matrix = self._validate_matrix(points.shape[1])
        generator, gradient = partial(_compute_quadratic_form, matrix), partial(_compute_quadratic_gradient, matrix)
        return Quadratic(generator, gradient, name="mahalanobis", mean_divergence=float(np.vdot(matrix, covariance)))

    def _validate_matrix(self, n_columns: int) -> Array:
        matrix = np.array(self.matrix, float)
        if matrix.shape != (n_columns, n_columns) or not np.isfinite(matrix).all():
            raise MixzooError(
                f"The Mahalanobis matrix must be finite and {n_columns} by {n_columns}; its shape is {matrix.shape}.",
                parameter="matrix",
            )
        scaled = matrix / _compute_scales(matrix)
        if not np.allclose(scaled, scaled.T, atol=1e-8) or np.linalg.eigvalsh(scaled)[0] < -1e-8 or not scaled.any():
            raise MixzooError(
                "The Mahalanobis matrix must be symmetric, positive semidefinite and not zero.", parameter="matrix"
            )
        return (matrix + matrix.T) / 2


def _compute_scales(matrix: Array) -> Array:
    """The divisors that give `matrix` a unit diagonal, so that tolerances do not depend on units."""
    roots = np.sqrt(np.abs(np.diag(matrix)))
    roots[roots == 0] = 1
    return np.outer(roots, roots)


def _compute_covariance(points: Array, weights: Array) -> Array:
    proportions = weights / weights.sum()
    reference_row = points[weights.argmax()]  # subtracting a row makes a constant column exactly 0
    mean = reference_row + sum(
        proportions[row_slice] @ (points[row_slice] - reference_row) for row_slice in iterate_row_slices(points)
    )
    covariance = np.zeros((points.shape[1],) * 2)
    for row_slice in iterate_row_slices(points):
        deviations = points[row_slice] - mean
        deviations *= np.sqrt(proportions[row_slice, None])
        with np.errstate(all="ignore"):
            covariance += deviations.T @ deviations
    if not np.isfinite(covariance).all():
        raise MixzooError("The covariance of the data overflows; rescale the columns.")
    return covariance
