"""The Gibbs engine: tuning, parallel chains, and doubling the run until the diagnostics pass."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mixzoo.inference.bayes.diagnostics import MIN_ESS, ConvergenceDiagnostics, compute_diagnostics
from mixzoo.inference.bayes.gibbs import GibbsChains, Trace
from mixzoo.inference.bayes.overrelaxation import sample_unthinned_trace
from mixzoo.inference.bayes.setup import SamplingSetup
from mixzoo.inference.parallel import run_tasks
from mixzoo.models.parameters.batch import ParameterBatch

MAX_LOGLIK_DEFICIT = 10.0  # in tuning, a chain whose mean log-likelihood is further below the best restarts from it
MAX_THIN = 128
MAX_TOTAL_COST = 2e9  # iteration cost times iterations times chains: some tens of seconds
MAX_VECTORIZED_COST = 30_000  # above this iteration cost, each chain is a separate task
MIN_DRAWS_TO_EXTEND = 2000  # fewer draws would seldom pass the diagnostics, however strongly thinned


def run_gibbs(
    setup: SamplingSetup, n_draws: int, tune: int, n_chains: int, thin: int | None, seed: int, n_jobs: int | None
) -> ConvergenceDiagnostics:
    """Sample the posterior. If `thin` is None, the run length and the thinning double until the diagnostics pass."""
    rng, weighted_data = np.random.default_rng(seed), setup.weighted_data
    initial_params = setup.sample_initial_params(n_chains, rng)
    task_count = n_chains if weighted_data.iteration_cost > MAX_VECTORIZED_COST else 1
    chain_indices = np.array_split(np.arange(n_chains), task_count)
    states = [
        GibbsChains(setup.priors, setup.concentration, initial_params.take(indices), rng.spawn(1)[0])
        for indices in chain_indices
    ]

    def advance_chains(method: Callable[..., tuple[GibbsChains, Trace]], **options: Any) -> Trace:
        tasks = [partial(method, chains, **options) for chains in states]
        states[:], traces = zip(*run_tasks(tasks, weighted_data, n_jobs), strict=True)
        return Trace.concatenate(list(traces), axis=0)

    if tune > 1:
        trace = advance_chains(GibbsChains.sample_trace, n_draws=tune // 2, thin=1, is_tuning=True)
        mean_logliks = trace.loglik[:, tune // 4 :].mean(axis=1)
        needs_restart = mean_logliks < mean_logliks.max() - MAX_LOGLIK_DEFICIT
        source_indices = np.where(needs_restart, mean_logliks.argmax(), np.arange(n_chains))
        param_batch = ParameterBatch.join([chains.param_batch for chains in states]).take(source_indices)
        states[:] = [
            replace(chains, param_batch=param_batch.take(indices))
            for chains, indices in zip(states, chain_indices, strict=True)
        ]
        advance_chains(GibbsChains.tune_proposal, n_draws=tune - tune // 2)

    is_extendable = thin is None and n_chains > 1 and n_draws * n_chains >= MIN_DRAWS_TO_EXTEND
    thin = thin or 1
    # Thinning would cancel the antithetic effect of over-relaxation, so thinned runs and extensions use Gibbs steps.
    if thin == 1:
        trace = advance_chains(sample_unthinned_trace, n_draws=n_draws)
    else:
        trace = advance_chains(GibbsChains.sample_trace, n_draws=n_draws, thin=thin, is_tuning=False)
    while True:
        param_batch = trace.param_batch.merge_leading_axes()
        sample_stats = {"loglik": trace.loglik.ravel(), "n_occupied": trace.n_occupied.ravel()}
        settings = {"engine": "gibbs", "thin": thin, "tune": tune, "seed": seed}
        diagnostics = compute_diagnostics(setup.create_draws(param_batch, n_chains, sample_stats, settings))
        doubled_cost = 2 * thin * n_draws * n_chains * weighted_data.iteration_cost
        is_within_limits = 2 * thin <= MAX_THIN and doubled_cost <= MAX_TOTAL_COST
        if diagnostics.is_converged or not (is_extendable and is_within_limits and _can_converge(diagnostics, thin)):
            return diagnostics
        extension = advance_chains(GibbsChains.sample_trace, n_draws=n_draws, thin=thin, is_tuning=False)
        trace = Trace.concatenate([trace, extension], axis=1).thin_by_two()
        thin *= 2


def _can_converge(diagnostics: ConvergenceDiagnostics, thin: int) -> bool:
    """Whether raising `thin` as far as `MAX_THIN` could plausibly make the diagnostics pass."""
    if diagnostics.has_separated_chains and thin >= 4:
        return False
    return diagnostics.ess >= MIN_ESS / 4 or thin < MAX_THIN / 4
