"""Penalized least squares for one channel of curves, in an orthonormal basis."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from mixzoo.core.arrays import Array
from mixzoo.core.errors import MixzooError
from mixzoo.models.families.functional.basis import Basis

# A fit is ill-posed if some direction has less than this fraction of the information that evenly spaced times give.
MIN_INFORMATION_RATIO = 3e-3
MAX_CHUNK_ELEMENTS = 2**21  # in a temporary array


class Orthonormalization(NamedTuple):
    """The matrices (function, function) of a basis in orthonormal coordinates."""

    coefficients: Array  # each column holds those of one orthonormal function
    roughness: Array
    stabilizer: Array  # the small penalty, per observation, that regularizes an ill-posed fit


@lru_cache(maxsize=64)
def orthonormalize_basis(basis: Basis) -> Orthonormalization:
    gram, length = basis.gram(), basis.extent[1]
    eigenvalues = np.linalg.eigvalsh(gram)
    if eigenvalues[0] < 1e-12 * eigenvalues[-1]:
        raise MixzooError(
            f"The functions of {basis!r} are nearly linearly dependent on its domain. Use fewer, or a shorter period.",
            parameter="basis",
            value=basis,
        )
    coefficients = np.linalg.inv(np.linalg.cholesky(gram)).T
    slope_penalty, curvature_penalty = (coefficients.T @ basis.roughness(order) @ coefficients for order in (1, 2))
    step = length / basis.n
    # The slope penalty flattens a curve after its last point, and fits a single point by a constant.
    stabilizer = 1e-3 / length * (step**4 * curvature_penalty + step**2 * slope_penalty)
    return Orthonormalization(coefficients, curvature_penalty, stabilizer)


def evaluate_orthonormal_basis(basis: Basis, times: Array, derivative: int = 0) -> Array:
    """The orthonormal functions that span `basis`, shaped (*times.shape, function)."""
    return basis.evaluate(times, derivative) @ orthonormalize_basis(basis).coefficients


def evaluate_padded_design(evaluate_design: Callable[[Array], Array], times: Array) -> Array:
    """The design (*times.shape, function), with zeros where a time is NaN. A repeated time is evaluated once."""
    codes, unique_times = pd.factorize(times.ravel())
    design = evaluate_design(unique_times)
    return np.vstack([design, np.zeros(design.shape[1])]).take(codes.reshape(times.shape), axis=0)


def iterate_chunks(n_rows: int, elements_per_row: int) -> Iterator[slice]:
    step = max(1, MAX_CHUNK_ELEMENTS // elements_per_row)
    return (slice(start, start + step) for start in range(0, n_rows, step))


class NormalEquations:
    """B'B y = B'x for `values` x (curve, time), with one matrix B'B for each pattern of observed times.

    Attributes
    ----------
    pattern_indices : (curve,)
    point_counts : (pattern,)
    grams : (pattern, function, function)
    right_sides : (curve, function)
    """

    def __init__(self, basis: Basis, times: Array, values: Array) -> None:
        self.basis = basis
        is_observed = ~np.isnan(values)
        is_complete = is_observed.all()
        zero_filled = values if is_complete else np.where(is_observed, values, 0.0)
        if times.ndim == 2:
            design = evaluate_orthonormal_basis(basis, np.where(is_observed, times, basis.extent[0]))
            design *= is_observed[..., None]
            self.pattern_indices, self.point_counts = np.arange(len(values)), is_observed.sum(axis=1)
            self.grams, self.right_sides = design.mT @ design, (zero_filled[:, None] @ design)[:, 0]
        else:
            design = evaluate_orthonormal_basis(basis, np.where(is_observed.any(axis=0), times, basis.extent[0]))
            self.pattern_indices, patterns = np.zeros(len(values), np.intp), is_observed[:1]
            if not is_complete:
                bits = np.ascontiguousarray(np.packbits(is_observed, axis=1))
                keys = bits.view(f"V{bits.shape[1]}").ravel()
                _, unique_indices, self.pattern_indices = np.unique(keys, return_index=True, return_inverse=True)
                patterns = is_observed[unique_indices]
            self.point_counts = patterns.sum(axis=1)
            self.grams, self.right_sides = (design.T * patterns[:, None]) @ design, zero_filled @ design

    def solve(self, penalty: float) -> tuple[Array, Array]:
        """The coordinates (curve, function), 0 for an empty curve, and the inverse penalized matrix of each pattern."""
        _, roughness, stabilizer = orthonormalize_basis(self.basis)
        matrices = self.grams + penalty * roughness
        min_information = np.linalg.eigvalsh(matrices)[:, 0] * self.basis.extent[1]
        is_ill_posed = min_information < MIN_INFORMATION_RATIO * self.point_counts
        matrices[is_ill_posed] += self.point_counts[is_ill_posed, None, None] * stabilizer
        matrices[self.point_counts == 0] = np.eye(self.basis.n)
        inverses = np.linalg.inv(matrices)
        return self.multiply_by_pattern(inverses, self.right_sides), inverses

    def multiply_by_pattern(self, matrices: Array, vectors: Array) -> Array:
        """Each curve's row of `vectors` times the one of `matrices` for its pattern."""
        if len(matrices) == 1:
            return vectors @ matrices[0]
        return (vectors[:, None] @ matrices[self.pattern_indices])[:, 0]

    def compute_rss_and_df(self, penalty: float, weights: Array, total_squares: float) -> tuple[float, float]:
        """The weighted sums of squared residuals and of degrees of freedom, given that of the squared values."""
        coordinates, inverses = self.solve(penalty)
        terms = coordinates * (2 * self.right_sides - self.multiply_by_pattern(self.grams, coordinates))
        df = (inverses * self.grams).sum(axis=(1, 2))[self.pattern_indices]
        return total_squares - weights @ terms.sum(axis=1), weights @ df


def project_values(basis: Basis, times: Array, values: Array, out: Array) -> None:
    """Write the coordinates of `values` (curve, time) to `out` (curve, function); NaN for a curve with no value."""
    for rows in iterate_chunks(len(values), values.shape[1]):
        chunk, coordinates = values[rows], out[rows]
        has_one_pattern = times.ndim == 1 and not np.isnan(chunk).any()
        elements_per_pattern = basis.n * max(basis.n, chunk.shape[1])
        for part in [slice(None)] if has_one_pattern else iterate_chunks(len(chunk), elements_per_pattern):
            equations = NormalEquations(basis, times if times.ndim == 1 else times[rows][part], chunk[part])
            coordinates[part] = equations.solve(float(basis.penalty))[0]
            coordinates[part][equations.point_counts[equations.pattern_indices] == 0] = np.nan
