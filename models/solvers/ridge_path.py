"""Weighted ridge regression in closed form, with leave-one-out residuals."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from mixzoo.core.arrays import Array


class RidgeFit(NamedTuple):
    slopes: Array  # (input, target)
    intercept: Array  # (target,)
    loo_residuals: Array  # (row, target): leave-one-out residuals


def fit_ridge_path(inputs: Array, targets: Array, weights: Array, penalties: Iterable[float]) -> Iterator[RidgeFit]:
    """Linear regressions of `targets` (row, target) on `inputs` (row, input), for several penalties in closed form.

    `weights` (row,) are scaled to a mean of 1. All fits use one eigendecomposition.
    """
    proportions, counts = weights / weights.sum(), weights / weights.mean()
    input_means, target_means = proportions @ inputs, proportions @ targets
    centered = inputs - input_means
    eigenvalues, eigenvectors = np.linalg.eigh((centered.T * counts) @ centered)
    rotated = centered @ eigenvectors
    moments, squares = rotated.T @ (counts[:, np.newaxis] * targets), rotated**2
    for penalty in penalties:
        rotated_slopes = moments / (eigenvalues + penalty)[:, np.newaxis]
        leverages = proportions + counts * (squares @ (1 / (eigenvalues + penalty)))
        residuals = targets - target_means - rotated @ rotated_slopes
        slopes = eigenvectors @ rotated_slopes
        loo_residuals = residuals / np.maximum(1 - leverages, 1e-6)[:, np.newaxis]
        yield RidgeFit(slopes, target_means - input_means @ slopes, loo_residuals)
