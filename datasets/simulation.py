"""The simulated designs on which Has, Fischer and Mougeot test KFC."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.validation import RandomState, create_rng, validate_choice, validate_integer

# SciPy's distribution for the inputs, and its arguments for each cluster and column, shifts included.
INPUTS: dict[str, tuple[str, Any, Any]] = {
    "exponential": ("expon", [[10, 1], [1, 1], [9, 9]], 1 / np.array([[0.05, 0.5], [0.5, 0.05], [0.1, 0.1]])),
    "poisson": ("poisson", [[3, 11], [10, 2], [13, 12]], [[1, 1], [1, 1], [3, 3]]),
    "geometric": ("geom", [[0.07, 0.35], [0.55, 0.07], [0.15, 0.15]], [[9, 0], [0, 17], [7, 12]]),
    "normal2d": ("norm", [[4, 12], [22, 9], [10, 5]], [[1, 1], [2, 1], [2, 2]]),
    "normal3d": ("norm", [[6, 14, 6], [5, 10, 15], [8, 6, 14]], [[1, 2, 1], [2, 1, 2], [1, 1, 2]]),
}
MARGINS = {"normal2d": 1, "normal3d": 5}  # these are shifted by the size of their minimum, and by this
SLOPES = {2: np.array([[-8, 3], [-6, -5], [5, -7]]), 3: np.array([[-10, 3, 7], [7, 5, -12], [6, -11, 10]])}
INTERCEPTS, NOISE = np.array([-15, 25, -10]), 5


@dataclass(frozen=True, eq=False)
class Design:
    """A training and a test set, their true clusters, and `best_test`, what the true model predicts."""

    X_train: Array
    X_test: Array
    y_train: Array
    y_test: Array
    clusters_train: Array
    clusters_test: Array
    best_test: Array


def make_kfc(
    design: str = "exponential",
    task: str = "regression",
    n_train: int = 1500,
    n_test: int = 450,
    random_state: RandomState = None,
) -> Design:
    """Three equal clusters of inputs, each with its own linear response and noise of standard deviation 5.

    Parameters
    ----------
    design
        ``"exponential"``, ``"poisson"``, ``"geometric"``, ``"normal2d"`` or ``"normal3d"``.
    task
        ``"regression"``, or ``"classification"``: 1 where the response is above its cluster's mean, else 0.
    """
    from scipy import stats  # slow to import

    name, *arguments = INPUTS[validate_choice("design", design, INPUTS)]
    model, rng = getattr(stats, name)(*arguments), create_rng(random_state)
    numeric = validate_choice("task", task, ("regression", "classification")) == "regression"
    count, means = validate_integer("n_train", n_train, 1) + validate_integer("n_test", n_test, 0), model.mean()
    rows = np.arange(count)
    clusters = np.r_[rng.permutation(n_train), rng.permutation(n_test)] % 3
    points = model.rvs((count, *means.shape), rng)[rows, clusters].astype(float)
    inputs = points + (abs(points.min()) + MARGINS[design] if design in MARGINS else 0)
    slopes = SLOPES[means.shape[1]]
    signals = inputs @ slopes.T + INTERCEPTS if numeric else points @ slopes.T - np.vecdot(slopes, means)
    noisy = signals[rows, clusters] + NOISE * rng.standard_normal(count)
    densities = getattr(model, "pmf" if hasattr(model, "pmf") else "pdf")(points[:, np.newaxis]).prod(axis=2)
    best = np.average(signals if numeric else stats.norm.cdf(signals / NOISE), axis=1, weights=densities)
    response, best = (noisy, best) if numeric else ((noisy > 0).astype(int), (best > 0.5).astype(int))
    halves = [half for whole in (inputs, response, clusters) for half in np.split(whole, [n_train])]
    return Design(*halves, best_test=best[n_train:])  # type: ignore[misc]
