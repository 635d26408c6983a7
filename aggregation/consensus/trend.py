"""A smooth regression of the stacking residuals, which removes a bias that all candidates have."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from mixzoo.aggregation.consensus.neighbors import Projection
from mixzoo.core.arrays import Array
from mixzoo.core.serialization import Saveable
from mixzoo.models.solvers.ridge_path import fit_ridge_path

KNOT_COUNT = 40
RIDGE_PENALTIES = (100, 20, 4, 0.5)  # in units of rows


@dataclass(frozen=True, eq=False)
class Trend(Saveable, tag="aggregation.trend"):
    """Linear terms plus Gaussian radial basis functions at `knots`, in the coordinates of a `Projection`.

    Coordinates are clipped to `bounds` (2, coordinate), so the trend is constant outside the training range.
    """

    center: Array
    axes: Array
    bounds: Array
    knots: Array
    coefficients: Array
    intercept: Array

    def predict(self, features: Array) -> Array:
        basis = _evaluate_basis((features - self.center) @ self.axes, self.bounds, self.knots)
        return np.asarray(self.intercept + basis @ self.coefficients)


def fit_trends(
    projection: Projection, residuals: Array, weights: Array, rng: np.random.Generator
) -> Iterator[tuple[Trend, Array]]:
    """Ridge fits of `residuals` (row, output), without knots and with them, and their leave-one-out residuals."""
    bounds = np.quantile(projection.points, [0.002, 0.998], axis=0)
    all_knots = np.clip(projection.points[rng.permutation(len(weights))[:KNOT_COUNT]], *bounds)
    for knots, penalties in ((all_knots[:0], RIDGE_PENALTIES[-1:]), (all_knots, RIDGE_PENALTIES)):
        basis = _evaluate_basis(projection.points, bounds, knots)
        for coefficients, intercept, loo_residuals in fit_ridge_path(basis, residuals, weights, penalties):
            yield Trend(projection.center, projection.axes, bounds, knots, coefficients, intercept), loo_residuals


def _evaluate_basis(points: Array, bounds: Array, knots: Array) -> Array:
    points = np.clip(points, *bounds)
    return np.c_[points, np.exp(-cdist(points, knots, "sqeuclidean") / 2)]
