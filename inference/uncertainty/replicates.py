"""The steps common to every bootstrap: seeded replicates in parallel, and warm-started refits."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import joblib
import numpy as np

from mixzoo.core.errors import FitError, MixzooError
from mixzoo.core.validation import validate_integer
from mixzoo.inference.em.runs import Runs
from mixzoo.inference.em.steps import compute_memberships
from mixzoo.inference.fitter import Fitter
from mixzoo.inference.parallel import numeric_context, run_tasks
from mixzoo.inference.progress import show_progress
from mixzoo.inference.results import Fit
from mixzoo.inference.search.initialization import Initializer
from mixzoo.inference.search.multistart import Search
from mixzoo.inference.uncertainty.predictive_checks import MAX_REPLICATE_ROWS
from mixzoo.inference.uncertainty.training_rows import get_weighted_data as get_weighted_data
from mixzoo.inference.weighted_data import WeightedData
from mixzoo.models.parameters.batch import ParameterBatch

MAX_REPLICATES = 100_000
MAX_SIMULATED_ROWS = 10 * MAX_REPLICATE_ROWS
REFIT_TOLERANCE = 1e-3  # of a replicate's log-likelihood, far below its sampling error
FALLBACK_START_COUNT = 6  # used if the warm start degenerates and no other starts were requested


def create_simulation_template(problem: WeightedData) -> WeightedData:
    """`problem` with one row for each observation, from which to simulate replicates."""
    if problem.total_weight > MAX_SIMULATED_ROWS:
        raise MixzooError(
            f"A simulation is limited to {MAX_SIMULATED_ROWS:,} rows; the weights sum to {problem.total_weight:,.0f}."
        )
    if problem.has_pseudo_likelihood:
        raise MixzooError("Simulating replicates needs a family with a true likelihood.")
    return problem.expand_rows(np.inf)


def create_refit_search(fit: Fit, problem: WeightedData) -> Search:
    """A search with the fit's method and without dimension selection, so that all replicates fit the same model."""
    search = Fitter.from_options(fit.method, tol=REFIT_TOLERANCE, n_jobs=1).select_algorithm(problem).search
    if problem.with_fixed_dimension() is problem:
        return search
    return replace(search, method=replace(search.method, dimension_selection_iterations=0))


def get_dimension_reference(search: Search, param_batch: ParameterBatch, count: int) -> ParameterBatch | None:
    """`count` copies of `param_batch`, whose dimensions new starts keep; None if `search` selects dimensions."""
    return None if search.method.dimension_selection_iterations else param_batch.take(np.zeros(count, int))


def refit_replicate(
    search: Search, problem: WeightedData, estimate: ParameterBatch, n_init: int, rng: np.random.Generator
) -> Runs:
    """The best of a run from `estimate` and `n_init` independent starts."""
    can_restart = problem.n_clusters > 1 and np.isfinite(problem.iteration_cost)
    if n_init == 0 or not can_restart:
        runs = search.method.run(problem, estimate, np.array(["estimate"]), None, rng)
        if np.isfinite(runs.best_objective) or not can_restart:
            return runs.select_best_run(problem.n_clusters)
    memberships, kind = Initializer(problem, rng).sample_starts(n_init or FALLBACK_START_COUNT)
    previous = get_dimension_reference(search, estimate, len(kind))
    previous = previous or problem.blocks.get_default_params(len(kind), problem.n_clusters)
    # All runs are one batch, since on small data an iteration costs about the same for any number of runs.
    memberships = np.concatenate([compute_memberships(problem, estimate)[0] * problem.counts, memberships])
    previous, kind = ParameterBatch.join([estimate, previous]), np.append("estimate", kind)
    runs = search.run_from_memberships(problem, memberships, previous, kind, -np.inf, rng)
    return runs.select_best_run(problem.n_clusters)


def run_replicates[Context, Result](
    title: str,
    run_replicate: Callable[[Context, np.random.Generator], Result],
    context: Context,
    n_replicates: int,
    seed: int,
    n_jobs: int | None,
) -> list[Result]:
    """The results of the calls ``run_replicate(context, rng)`` that raised no `FitError`.

    Each replicate's `rng` depends only on `seed` and its index, so the results do not depend on `n_jobs`.
    """
    validate_integer("n_replicates", n_replicates, 2, MAX_REPLICATES)
    # Enough batches to balance the workers and update the progress bar, with negligible overhead.
    batch_count = min(n_replicates, max(40, 4 * joblib.effective_n_jobs(n_jobs)))
    batches = np.array_split(np.arange(n_replicates), batch_count)
    tasks = [partial(_run_batch, run_replicate, seed, indices.tolist()) for indices in batches]
    with show_progress(title, len(tasks)), numeric_context():
        results = [result for batch in run_tasks(tasks, context, n_jobs, reports_progress=True) for result in batch]
    if len(results) < 2:
        failed_count = n_replicates - len(results)
        raise FitError(f"{failed_count} of {n_replicates} replicates could not be fitted. Use fewer clusters.")
    return results


def _run_batch[Context, Result](
    run_replicate: Callable[[Context, np.random.Generator], Result], seed: int, indices: list[int], context: Context
) -> list[Result]:
    results = []
    for index in indices:
        with suppress(FitError):
            results.append(run_replicate(context, np.random.default_rng([seed, 1 + index])))
    return results
