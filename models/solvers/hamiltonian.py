"""Hamiltonian Monte Carlo (Neal 2011) on a batch of independent targets."""

from collections.abc import Callable

import numpy as np

from mixzoo.core.arrays import Array

# Maps positions (..., coordinate) to log-densities (...) and their gradients.
Target = Callable[[Array], tuple[Array, Array]]


def run_hamiltonian_step(
    target: Target, start: Array, metric: Array, step_sizes: Array, step_count: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """A transition from `start` (..., coordinate), and its acceptance probabilities (...).

    `metric` (..., coordinate, coordinate) approximates the target's precision. Like `step_sizes` (...) and
    `step_count`, it must not depend on `start`. A trajectory that reaches a non-finite value is rejected.
    """
    whitening, steps = np.linalg.inv(np.linalg.cholesky(metric)), step_sizes[..., np.newaxis]
    momentum, position = rng.standard_normal(start.shape), start
    log_density, gradient = target(start)
    initial_energy, is_valid = np.vecdot(momentum, momentum) / 2 - log_density, np.ones(step_sizes.shape, bool)
    force = np.matvec(whitening, gradient)
    for _ in range(step_count):
        momentum = momentum + steps / 2 * force
        position = position + steps * np.vecmat(momentum, whitening)
        is_valid &= np.isfinite(position).all(axis=-1)
        position = np.where(is_valid[..., np.newaxis], position, start)
        log_density, gradient = target(position)
        is_valid &= np.isfinite(log_density)
        force = np.matvec(whitening, gradient)
        momentum = momentum + steps / 2 * force
    log_ratios = initial_energy - np.vecdot(momentum, momentum) / 2 + log_density
    probabilities = np.where(is_valid & ~np.isnan(log_ratios), np.exp(np.minimum(log_ratios, 0)), 0)
    is_accepted = rng.random(probabilities.shape) < probabilities
    return np.where(is_accepted[..., np.newaxis], position, start), probabilities
