"""The selection of a basis's size and penalty by generalized cross-validation (GCV)."""

import numpy as np
import pandas as pd

from mixzoo.core.arrays import Array
from mixzoo.models.families.functional.basis import Basis, BSplineBasis
from mixzoo.models.families.functional.projection import NormalEquations, iterate_chunks

BASIS_SIZES = (4, 5, 6, 8, 10, 12, 15, 18, 21, 25, 30)
GCV_TIE_RATIO = 1.05  # scores within this ratio of the best are tied
MAX_SAMPLED_CURVES = 256  # GCV pooled over this many curves is already precise


def subsample_curves(times: Array, values: Array, weights: Array) -> tuple[Array, Array, Array]:
    """A systematic sample, with weights that sum to 1. It is the same whether curves are weighted or repeated."""
    weights = weights * ~np.isnan(values).all(axis=1)
    rows = np.flatnonzero(weights)
    weights = weights[rows]
    if len(rows) > MAX_SAMPLED_CURVES:  # merge duplicates, by a hash of their values and times
        keys, multipliers = np.zeros(len(rows), np.uint64), 2 * np.arange(values.shape[1], dtype=np.uint64) + 1
        for chunk in iterate_chunks(len(rows), values.shape[1]):
            for array in (values, times)[: times.ndim]:
                hashes = pd.util.hash_array(array[rows[chunk]].ravel()).reshape(-1, len(multipliers))
                keys[chunk] = pd.util.hash_array(keys[chunk]) + hashes @ multipliers
        codes = pd.factorize(keys)[0]
        rows, weights = rows[np.unique(codes, return_index=True)[1]], np.bincount(codes, weights)
    if len(rows) > MAX_SAMPLED_CURVES:
        positions = (np.arange(MAX_SAMPLED_CURVES) + 0.5) / MAX_SAMPLED_CURVES * weights.sum()
        rows, counts = np.unique(rows[np.searchsorted(np.cumsum(weights), positions)], return_counts=True)
        weights = counts.astype(float)
    return times if times.ndim == 1 else times[rows], values[rows], weights / weights.sum()


def select_basis(
    basis: Basis | None, domain: Array, times: Array, values: Array, weights: Array
) -> tuple[Basis, float]:
    """`basis` with a numeric penalty, or B-splines on `domain` if it is None, and the residual variance of `values`.

    GCV is pooled over the curves: mean squared residual / (1 - degrees of freedom / points)².
    """
    times, values, weights = subsample_curves(times, values, weights)
    n_points = weights @ (~np.isnan(values)).sum(axis=1)  # per curve, on average
    # Every basis spans the constants, so centering changes no residual, and it avoids cancellation error.
    mean = weights @ np.nansum(values, axis=1) / n_points
    values = values - mean
    total_squares = weights @ np.nansum(values**2, axis=1)
    min_rss = max(1e-10 * total_squares, 1e-24 * n_points * mean**2) or 1e-10 * n_points

    def compute_gcv_and_noise(equations: NormalEquations, penalty: float) -> tuple[float, float]:
        rss, df = equations.compute_rss_and_df(penalty, weights, total_squares)
        if n_points - df < 1e-6 * n_points:
            return np.inf, min_rss / n_points
        noise_variance = max(rss, min_rss) / (n_points - df)
        return noise_variance * n_points / (n_points - df), noise_variance

    is_automatic = basis is None
    if basis is None:
        max_size = int(np.clip(np.ceil(2 * n_points / 3 - 1e-6), 2, BASIS_SIZES[-1]))
        sizes = [size for size in BASIS_SIZES if size < max_size] + [max_size]
        candidates = [
            NormalEquations(BSplineBasis(size, min(3, size - 1), (domain[0], domain[1])), times, values)
            for size in sizes
        ]
        scores = np.array([compute_gcv_and_noise(candidate, 0.0)[0] for candidate in candidates])
        equations = candidates[np.argmax(scores <= GCV_TIE_RATIO * scores.min())]
        basis = equations.basis
    else:
        equations = NormalEquations(basis, times, values)
    if not is_automatic and basis.penalty != "gcv":
        return basis, compute_gcv_and_noise(equations, float(basis.penalty))[1]
    # A penalty of n_points * length³ * bandwidth⁴ smooths over about that fraction of the domain, in any unit.
    bandwidths = np.geomspace(0.05 / basis.n, 1, 8 if is_automatic else 40) if basis.n > 2 else np.empty(0)
    penalties = [0.0, *(n_points * basis.extent[1] ** 3 * bandwidths**4)]
    scores, noise_variances = np.array([compute_gcv_and_noise(equations, penalty) for penalty in penalties]).T
    # A penalty shrinks directions unequally, whereas subspace models assume isotropic noise. Ties favour a smaller one.
    best_index = np.argmax(scores <= (GCV_TIE_RATIO if is_automatic else 1 + 1e-9) * scores.min())
    return basis.but(penalty=penalties[best_index]), noise_variances[best_index]
