"""Simulated repeated measures, with uneven times and dropout."""

import numpy as np
import pandas as pd

COEFFICIENTS = np.array([[10.0, 0.5], [13.0, -1.5], [15.0, 1.5]])  # the intercept and slope of each class
RANDOM_COVARIANCE = np.array([[1.0, 0.1], [0.1, 0.09]])


def simulate_visits(labels, rng, covariance=RANDOM_COVARIANCE, sd=0.7, visit_range=(2, 8)):
    """A long table with a unit for each of `labels`, a covariate `z` by unit and a covariate `x` by visit."""
    sizes = rng.integers(*visit_range, len(labels))
    units = np.arange(len(labels)).repeat(sizes)
    times = np.concatenate([np.arange(size) for size in sizes]) + rng.uniform(0, 0.8, len(units))
    lines = (COEFFICIENTS[labels] + rng.multivariate_normal([0, 0], covariance, len(labels)))[units]
    z, x = rng.normal(size=len(labels))[units], rng.normal(size=len(units))
    y = lines[:, 0] + lines[:, 1] * times + 0.8 * z + 0.3 * x + sd * rng.normal(size=len(units))
    return pd.DataFrame({"id": units, "t": times, "z": z, "x": x, "y": y})
