"""Initial memberships under a noise component."""

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.inference.weighted_data import WeightedData

MIN_INITIAL_NOISE_WEIGHT = 0.05
MAX_DISTANCE_RATIO = 4  # of a row's squared distance beyond the fences to the geometric mean in its cluster


def reserve_noise_memberships(problem: WeightedData, memberships: Array) -> Array:
    """The weighted `memberships` (run, cluster, row) without the part that the noise starts with.

    The noise takes each gross outlier, which would otherwise dominate its cluster's first M step, unless that
    cluster is as remote as a whole. Then it takes equally from all rows, up to its minimum weight.
    """
    if problem.fence_distances.any():
        log_distances = np.log1p(problem.fence_distances)
        typical = memberships @ log_distances / (memberships.sum(axis=2) + 1e-300)
        is_kept = log_distances < typical[..., np.newaxis] + np.log(MAX_DISTANCE_RATIO)
        if problem.label_constraints is not None:
            is_kept |= problem.label_constraints.classes >= 0
        memberships = memberships * is_kept
    proportions = memberships.sum(axis=(1, 2), keepdims=True) / problem.total_weight
    return np.asarray(memberships * np.minimum(1, (1 - MIN_INITIAL_NOISE_WEIGHT) / proportions))
