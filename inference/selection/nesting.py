"""Refits that make a model's likelihood at least that of every model nested in it."""

import operator
from collections.abc import Container, Sequence
from dataclasses import replace

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.inference.em.runs import Runs
from mixzoo.inference.em.steps import run_e_step
from mixzoo.inference.fitter import Fitter
from mixzoo.inference.parallel import numeric_context
from mixzoo.inference.results import Fit
from mixzoo.inference.weighted_data import WeightedData
from mixzoo.models.capabilities import HasNestedModels
from mixzoo.models.parameters.batch import ParameterBatch

MAX_WARM_STARTS = 6  # smaller fits whose memberships initialize a larger one


def refit_from_nested_models(
    fits: Sequence[Fit | None], fitter: Fitter, searched_indices: Container[int]
) -> tuple[tuple[Fit | None, ...], dict[int, str]]:
    """Refit each of `fits` at `searched_indices` from the smaller ones that have a higher log-likelihood.

    Returns the fits, and a note by index for each one that then only equals a nested model.
    """
    comparable = {index: fit for index, fit in enumerate(fits) if fit and fit.loglik == fit.ranked_loglik}
    sizes, notes = {index: (fit.n_clusters, fit.n_params) for index, fit in comparable.items()}, {}
    for index in sorted(comparable, key=sizes.__getitem__):
        if index not in searched_indices:
            continue
        fit = comparable[index]
        smaller_fits = [
            other
            for other_index, other in comparable.items()
            if other.loglik > fit.loglik + 1e-9 and all(map(operator.le, sizes[other_index], sizes[index], strict=True))
        ]
        if smaller_fits:
            smaller_fits.sort(key=lambda other: -other.loglik)
            with numeric_context():
                comparable[index], equal_fit = _refit_from_smaller(fit, smaller_fits, fitter)
            if equal_fit:
                notes[index] = f"no better than {equal_fit.model.name} with {equal_fit.n_clusters}, which it contains"
    return tuple(comparable.get(index, fit) for index, fit in enumerate(fits)), notes


def _refit_from_smaller(fit: Fit, smaller_fits: list[Fit], fitter: Fitter) -> tuple[Fit, Fit | None]:
    """The best refit, and the smaller fit whose parameters it copies, if any."""
    training_data, n_clusters, rng = fit.training_data, fit.n_clusters, np.random.default_rng(fitter.seed)
    assert training_data is not None
    constraints = training_data.get_label_constraints(n_clusters)
    problem = training_data.to_weighted_data(n_clusters, constraints)
    fitter, best_fit, equal_fit = fitter.select_algorithm(problem), fit, None

    def build_refit(runs: Runs) -> Fit:
        refit = fitter.build_fit(fit.model, training_data, constraints, runs)
        history = {
            name: np.append(fit.run_history[name], refit.run_history[name][runs.best_index]) for name in fit.run_history
        }
        history["reached_best"] = history["loglik"] > refit.loglik - 0.01
        return replace(refit, run_history=history, options=fit.options, restarts_disagree=fit.disputed)

    if np.isfinite(problem.iteration_cost):
        indices = training_data.unique_rows.unique_indices
        memberships = np.array(
            [
                _split_clusters(smaller.memberships[indices, : smaller.n_clusters].T, problem, rng)
                for smaller in smaller_fits[:MAX_WARM_STARTS]
            ]
        )
        kind = np.full(len(memberships), "nested")
        runs = fitter.search.run_from_memberships(problem, memberships, None, kind, None, rng)
        if np.isfinite(runs.best_objective) and (refit := build_refit(runs)).bic < best_fit.bic:
            best_fit = refit
    for smaller in smaller_fits:
        is_candidate = smaller.loglik > best_fit.loglik and (constraints is None or smaller.n_clusters == n_clusters)
        if is_candidate and (param_batch := _convert_nested_params(smaller, fit)) is not None:
            state = run_e_step(problem, param_batch.repeat_clusters(n_clusters))
            refit = build_refit(Runs.from_state(state, 1, "converged", np.array(["nested"])))
            if refit.loglik > best_fit.loglik:
                best_fit, equal_fit = replace(refit, converged=smaller.converged), smaller
    return best_fit, equal_fit


def _split_clusters(memberships: Array, problem: WeightedData, rng: np.random.Generator) -> Array:
    """Weighted memberships in the problem's number of clusters, by splitting those of `memberships` at random."""
    repeated = memberships[np.arange(problem.n_clusters) % len(memberships)]
    repeated = repeated * (rng.uniform(0.5, 1, repeated.shape) if len(memberships) < problem.n_clusters else 1)
    return np.asarray(repeated / (repeated.sum(axis=0) + 1e-300) * memberships.sum(axis=0) * problem.counts)


def _convert_nested_params(smaller: Fit, larger: Fit) -> ParameterBatch | None:
    """The parameters of `smaller` under the component models of `larger`, or None if they are not nested."""
    if smaller.blocks is larger.blocks:
        return smaller.param_batch
    if len(smaller.blocks.models) != len(larger.blocks.models) or smaller.model.noise > larger.model.noise:
        return None
    block_params = []
    for model, nested_model, params in zip(
        larger.blocks.models, smaller.blocks.models, smaller.param_batch.block_params, strict=True
    ):
        converted = model.convert_nested_params(nested_model, params) if isinstance(model, HasNestedModels) else None
        if converted is None:
            return None
        block_params.append(converted)
    return ParameterBatch(smaller.param_batch.weights, tuple(block_params))
