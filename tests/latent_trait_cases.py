"""Simulated data and conformance cases for `LatentTrait`."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import mixzoo as mz
from mixzoo.testing import Case


def simulate_measurements(labels, rng, n_factors=1):
    loadings = np.array([[1, 0.9, 0.8, 1, 0.9, 0.8, 1, 0.9], [1, 1, 1, 1, -1, -1, -1, -1]])[
        :n_factors, : 2 + 3 * n_factors
    ]
    effects = rng.normal(size=(len(labels), n_factors)) @ loadings
    means = 4 * np.outer(labels, np.resize([1, -1], loadings.shape[1]))
    return pd.DataFrame(means + effects + rng.normal(size=effects.shape)).add_prefix("x")


def simulate_mixed_columns(labels, rng):
    factor = rng.normal(size=len(labels))
    table = {f"x{j}": 5 * sign * labels + factor + rng.normal(size=len(labels)) for j, sign in enumerate([1, -1, 1])}
    table["passed"] = rng.binomial(1, expit(factor + labels - 0.5))
    table["grade"] = pd.Categorical.from_codes(rng.binomial(2, expit(0.7 * factor)), ["low", "mid", "high"], True)
    table["visits"] = rng.poisson(np.exp(1 + 0.4 * factor + 0.5 * labels))
    return pd.DataFrame(table)


LATENT_TRAIT_CASES = {
    "LatentTrait": Case(mz.LatentTrait(2, "shared", "continuous"), partial(simulate_measurements, n_factors=2)),
    "LatentTrait of mixed columns": Case(
        mz.LatentTrait(types={"visits": "count"}),
        simulate_mixed_columns,
        reexpress=lambda data: data.iloc[:, ::-1].assign(x0=data.x0 * 1e4),
    ),
}
