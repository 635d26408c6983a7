"""SEM-Gibbs from several starts, and the choice of the number of groups.

The data are scaled so that the variance of the response is 1, and the variances of the columns sum to 1.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.inference.clere.kernels import run_sem
from mixzoo.inference.clere.model import Params, RotatedData

MAX_NO_IMPROVEMENT = 2  # consecutive numbers of groups; a positive and a negative group may help only together
ONE_GROUP_ITERATIONS = 200
INITIAL_MINOR_WEIGHT = 0.1  # of all groups but the largest
INITIAL_BETWEEN_PROPORTION = 0.8  # of the variance of the coefficients


class Run(NamedTuple):
    params: Params
    labels: Array  # the last draw
    loglik: float
    n_params: int
    bic: float


def _run_start(data: RotatedData, start: Params, is_sparse: bool, n_iter: int, rng: np.random.Generator) -> Run:
    params, group_count = Params(*map(np.copy, start)), len(start.means)
    labels = rng.choice(group_count, len(data.columns), p=params.weights)
    arrays = data.columns, data.response, data.eigenvalues, data.null_count, data.null_squares
    run_sem(*arrays, *params, labels, int(is_sparse), n_iter, rng)
    loglik = data.estimate_loglik(params, labels, max(n_iter // 4, 1), rng)
    n_params = 2 * group_count + 1 - is_sparse
    return Run(params, labels, loglik, n_params, n_params * np.log(data.row_count) - 2 * loglik)


def fit_one_group(data: RotatedData, is_sparse: bool) -> Run:
    """Ridge regression toward a common mean, or toward 0 if `is_sparse`. The result is deterministic."""
    start = Params(np.zeros(1), np.ones(1), np.full(2, 0.5))
    return _run_start(data, start, is_sparse, ONE_GROUP_ITERATIONS, np.random.default_rng(0))


def _create_starts(baseline: Params, group_count: int, is_sparse: bool) -> Iterator[Params]:
    """Mixtures with the variance of the one-group fit, whose minor groups lie above, below and around the largest."""
    indices, (noise_variance, total_variance) = np.arange(group_count), baseline.variances
    skewed = np.where(indices, INITIAL_MINOR_WEIGHT / (group_count - 1), 1 - INITIAL_MINOR_WEIGHT)
    alternating = (indices + 1) // 2 * (-1) ** indices, skewed if group_count > 2 else np.full(2, 0.5)
    for offsets, weights in ((indices, skewed), (-indices, skewed), alternating):
        offsets = offsets if is_sparse else offsets - weights @ offsets
        scale = np.sqrt(INITIAL_BETWEEN_PROPORTION * total_variance / (weights @ offsets**2))
        variances = np.array([noise_variance, (1 - INITIAL_BETWEEN_PROPORTION) * total_variance])
        yield Params(baseline.means[0] + scale * offsets, weights, variances)


def fit_groups(
    data: RotatedData, baseline: Run, group_counts: range, is_sparse: bool, n_iter: int, rng: np.random.Generator
) -> list[Run]:
    """The best run for each of `group_counts`, until `MAX_NO_IMPROVEMENT` in a row fail to lower the BIC."""
    runs: list[Run] = []
    for group_count in group_counts:
        if group_count == 1:
            runs.append(baseline)
            continue
        starts = _create_starts(baseline.params, group_count, is_sparse)
        runs.append(max((_run_start(data, start, is_sparse, n_iter, rng) for start in starts), key=lambda r: r.loglik))
        if np.argmin([run.bic for run in runs]) < len(runs) - MAX_NO_IMPROVEMENT:
            break
    return runs
