"""Comparing candidates by the likelihood of held-out rows."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from mixzoo.core.arrays import Array
from mixzoo.core.errors import FitError, MixzooError
from mixzoo.core.validation import validate_integer
from mixzoo.inference.em.steps import compute_memberships
from mixzoo.inference.encoded_data import EncodedData
from mixzoo.inference.fitter import Fitter
from mixzoo.inference.parallel import run_tasks
from mixzoo.inference.progress import show_progress
from mixzoo.inference.results import Fit
from mixzoo.inference.weighted_data import WeightedData
from mixzoo.models.component import LOG_ZERO


class _FoldData(NamedTuple):
    """The data that every task receives."""

    candidates: dict[int, tuple[EncodedData, int]]  # the data and the number of clusters, by row of the table
    fold_weights: Array  # (fold, row of positive weight)


def compare_by_cv(
    table: pd.DataFrame, fits: Sequence[Fit | None], n_folds: int, fitter: Fitter, n_jobs: int | None
) -> pd.DataFrame:
    """The selection's table with `cv`, -2 times the held-out log-likelihood. All candidates use the same folds."""
    candidates = {}
    for index, fit in enumerate(fits):
        if fit is None:
            continue
        if fit.loglik != fit.ranked_loglik:
            raise MixzooError("Cross-validation needs families with a true likelihood.", parameter="criterion")
        assert fit.training_data is not None
        candidates[index] = fit.training_data, fit.n_clusters
    training_data, _ = next(iter(candidates.values()))
    weights, units = training_data.weights[training_data.weights > 0], training_data.sampling_units
    unit_counts = weights.astype(np.int64) if units is None else units.counts
    n_folds = validate_integer("n_folds", n_folds, 2, 1000)
    rng, structure = np.random.default_rng(fitter.seed), training_data.structure
    if structure is None or structure.psu is None:
        fold_data = _FoldData(candidates, _assign_folds(weights, unit_counts, n_folds, rng))
    else:  # a primary sampling unit stays whole, and each stratum is spread over the folds
        order = np.lexsort([rng.random(len(structure.psu_strata)), structure.psu_strata])
        folds = order.argsort()[structure.psu[training_data.weights > 0]] % n_folds
        fold_data = _FoldData(candidates, weights * (folds == np.c_[:n_folds]))
    fitter = replace(fitter, n_jobs=1)
    tasks = [partial(_evaluate_fold, fitter, index, fold) for index in candidates for fold in range(n_folds)]
    with show_progress("Cross-validating", len(tasks)):
        results = run_tasks(tasks, fold_data, n_jobs, reports_progress=True)
    logliks, impossible_counts = np.reshape(results, (len(candidates), n_folds, 2)).sum(axis=1).T
    if np.isnan(logliks).all():
        raise FitError("No candidate could be fitted to every fold. Use fewer clusters, or more folds.")
    table = table.assign(cv=pd.Series(-2 * logliks, list(candidates)))
    for index, loglik, impossible_count in zip(candidates, logliks, impossible_counts, strict=True):
        if np.isnan(loglik):
            table.loc[index, "note"] = "a fold could not be fitted"
        elif impossible_count:
            table.loc[index, "note"] = f"{impossible_count:,.0f} held-out rows were impossible"
    return table


def _assign_folds(weights: Array, unit_counts: Array, n_folds: int, rng: np.random.Generator) -> Array:
    """The weight of each row in each fold (fold, row).

    The rows' first units are balanced over the folds, and their other units are assigned independently.
    """
    fold_counts = rng.multinomial(unit_counts - 1, np.full(n_folds, 1 / n_folds)).T
    fold_counts[rng.permutation(len(weights)) % n_folds, np.arange(len(weights))] += 1
    return np.asarray(fold_counts * (weights / unit_counts))


def _evaluate_fold(fitter: Fitter, index: int, fold: int, fold_data: _FoldData) -> tuple[float, float]:
    """The held-out log-likelihood, or NaN if the fit fails; and the weight of held-out rows of probability 0."""
    training_data, n_clusters = fold_data.candidates[index]
    problem = training_data.to_weighted_data(n_clusters, training_data.get_label_constraints(n_clusters))
    inverse_indices = training_data.unique_rows.inverse_indices
    test_counts = np.bincount(inverse_indices, fold_data.fold_weights[fold])
    train_counts = np.bincount(inverse_indices, np.delete(fold_data.fold_weights, fold, axis=0).sum(axis=0))
    if not test_counts.any():
        return 0.0, 0.0
    if np.count_nonzero(train_counts) < n_clusters:
        return np.nan, 0.0
    test = problem.take(np.flatnonzero(test_counts), test_counts[test_counts > 0])

    def compute_test_logp(train: WeightedData) -> Array:
        runs = fitter.select_algorithm(train).search.run(train, np.random.default_rng([fitter.seed, fold]))
        param_batch = runs.select_best_run(train.n_clusters).param_batch
        constraints = train.label_constraints and test.label_constraints
        return np.asarray(compute_memberships(replace(test, label_constraints=constraints), param_batch)[1][0])

    try:
        logp = compute_test_logp(problem.take(np.flatnonzero(train_counts), train_counts[train_counts > 0]))
        is_impossible = logp < LOG_ZERO / 2
        if is_impossible.any():
            # One such row would dominate the sum, so it gets 1/n of its probability under a single cluster.
            pooled_logp = compute_test_logp(replace(problem, n_clusters=1, label_constraints=None))
            logp = np.where(is_impossible, pooled_logp - np.log(problem.total_weight), logp)
    except FitError:
        return np.nan, 0.0
    return float(np.sum(logp * test.counts)), float(np.sum(is_impossible * test.counts))
