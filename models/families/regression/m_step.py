"""The M step of the coefficients: one Newton step, so that EM is the only iteration (Lange 1995).

If |third derivative| ≤ c times the second, a step that changes no linear predictor by more than d raises the
expected log-likelihood when it is shortened to max(1.5, ln(1 + cd)) / cd of its length (Bach 2010).
"""

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.models.families.regression.coefficients import CoefficientLayout

JITTER = 1e-12  # keeps a coefficient that a cluster's rows do not determine at its previous value
THRESHOLD_PSEUDOCOUNT = 1e-5  # of each level, which keeps the thresholds of an empty one apart
MAX_SPACING_SHRINKAGE = 0.9


def solve_newton_step(information: Array, gradient: Array, separate_count: int) -> Array:
    """The step (run, cluster, coefficient), whose entries after `separate_count` are the same in all clusters."""
    information, count, indices = np.nan_to_num(information), separate_count, np.arange(gradient.shape[2])
    information[..., indices, indices] += JITTER * (1 + abs(information[..., indices, indices]))
    if count == gradient.shape[2]:
        return np.asarray(np.linalg.solve(information, gradient[..., np.newaxis])[..., 0])
    # Eliminating each cluster's separate coefficients leaves one system for the shared ones.
    augmented = np.concatenate([information[..., count:], gradient[..., np.newaxis]], axis=3)
    eliminated = np.linalg.solve(information[..., :count, :count], augmented[:, :, :count])
    reduced = (augmented[:, :, count:] - information[..., count:, :count] @ eliminated).sum(axis=1, keepdims=True)
    shared = np.linalg.solve(reduced[..., :-1], reduced[..., -1:])
    separate = eliminated[..., -1:] - eliminated[..., :-1] @ shared
    return np.concatenate([separate, shared.repeat(separate.shape[1], axis=1)], axis=2)[..., 0]


def add_threshold_barrier(information: Array, gradient: Array, coefficients: Array, indices: Array) -> None:
    """Add, in place, the derivatives of `THRESHOLD_PSEUDOCOUNT` times the log of each spacing of thresholds."""
    differences = np.diff(np.eye(coefficients.shape[2])[indices], axis=0)
    reciprocals = 1 / (coefficients @ differences.T)
    gradient += THRESHOLD_PSEUDOCOUNT * reciprocals @ differences
    information += THRESHOLD_PSEUDOCOUNT * (differences.T * reciprocals[:, :, np.newaxis] ** 2) @ differences


def limit_step(
    step: Array, coefficients: Array, layout: CoefficientLayout, extent: tuple[Array, Array], curvature_rates: Array
) -> Array:
    """`step`, shortened so that it cannot lower the objective. `extent` is that of `Observations`."""
    expanded = layout.expand_coefficients(step)
    changes = np.minimum(np.sqrt(abs(np.vecdot(expanded @ extent[0], expanded))), abs(expanded) @ extent[1])
    changes = curvature_rates * changes.max(axis=2)
    lengths = np.minimum(1, np.maximum(1.5, np.log1p(changes)) / (changes + 1e-300))
    if len(indices := layout.threshold_indices) > 1:
        shrinkage = (-np.diff(step[..., indices]) / np.diff(coefficients[..., indices])).max(axis=2)
        lengths = np.minimum(lengths, MAX_SPACING_SHRINKAGE / np.maximum(shrinkage, MAX_SPACING_SHRINKAGE))
    if layout.is_shared.any():
        lengths = lengths.min(axis=1, keepdims=True)
    return np.asarray(step * lengths[..., np.newaxis])
