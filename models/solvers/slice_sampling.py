"""Slice sampling of an array of independent scalars (Neal 2003)."""

from collections.abc import Callable

import numpy as np

from mixzoo.core.arrays import Array

MAX_SHRINKAGE_STEPS = 60


def run_slice_step(
    log_density: Callable[[Array], Array], start: Array, width: Array | float, rng: np.random.Generator
) -> Array:
    """A transition from `start` that leaves the elementwise `log_density` invariant.

    The interval has a fixed `width`, which must not depend on `start`, and shrinks at each rejected proposal.
    """
    threshold = log_density(start) - rng.standard_exponential(start.shape)
    low = start - width * rng.random(start.shape)
    high = low + width
    samples, is_pending = start.copy(), np.ones(start.shape, bool)
    for _ in range(MAX_SHRINKAGE_STEPS):
        proposal = np.where(is_pending, low + (high - low) * rng.random(start.shape), samples)
        is_accepted = is_pending & (log_density(proposal) >= threshold)
        samples[is_accepted] = proposal[is_accepted]
        is_pending &= ~is_accepted
        if not is_pending.any():
            break
        is_below = proposal < start
        low, high = np.where(is_below, proposal, low), np.where(is_below, high, proposal)
    return samples
