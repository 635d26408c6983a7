"""Comparison of candidate models by PSIS-LOO."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from functools import partial
from typing import Any

import pandas as pd

from mixzoo.core.errors import FitError, MixzooError
from mixzoo.core.messages import Message
from mixzoo.core.validation import validate_choice
from mixzoo.inference.bayes.loo import MAX_PARETO_K, compute_sum_standard_error
from mixzoo.inference.bayes.posterior import Posterior
from mixzoo.inference.bayes.sampling import Sampler
from mixzoo.inference.bayes.setup import SamplingSetup
from mixzoo.inference.parallel import run_tasks
from mixzoo.inference.progress import show_progress
from mixzoo.inference.results import Fit


def compare_by_loo(
    table: pd.DataFrame, fits: Sequence[Fit | None], options: Mapping[str, Any], seed: int, n_jobs: int | None
) -> tuple[pd.DataFrame, tuple[Posterior | None, ...]]:
    """The selection `table` with `loo`, `p_loo` and `delta_se`, and each candidate's posterior (None if it failed)."""
    sampler_keys = [field.name for field in fields(Sampler)]
    for name in options:
        validate_choice("A key of sampling", name, (*sampler_keys, "priors", "concentration"))
    sampler = Sampler(**{name: value for name, value in options.items() if name in sampler_keys})
    prior_options = {name: value for name, value in options.items() if name not in sampler_keys}

    fitted_indices = [index for index, fit in enumerate(fits) if fit]
    tasks = [partial(_sample_candidate, sampler, prior_options, seed, index) for index in fitted_indices]
    with show_progress("Sampling candidates", len(tasks)):
        results = run_tasks(tasks, fits, n_jobs, reports_progress=True)
    posteriors = {index: posterior for index, (posterior, _) in zip(fitted_indices, results, strict=True) if posterior}
    notes = [note for _, note in results]
    if not posteriors:
        raise FitError(t"No candidate could be sampled. {notes[0]}")

    scores = pd.DataFrame({index: posterior.loo() for index, posterior in posteriors.items()}).T
    identified_indices = [index for index in posteriors if (fit := fits[index]) and fit.is_identified is not False]
    best_index = scores["elpd"][identified_indices or list(posteriors)].idxmax()
    table = table.copy()
    table.loc[fitted_indices, "note"] = notes
    table = table.assign(
        loo=-2 * scores["elpd"], p_loo=scores["p_loo"], delta_se=_compute_difference_errors(posteriors, best_index)
    )
    return table, tuple(map(posteriors.get, range(len(fits))))


def _compute_difference_errors(posteriors: dict[int, Posterior], best_index: int) -> pd.Series:
    """The standard error of each candidate's difference in -2 elpd from the best one, paired by row."""
    row_elpds = {
        index: posterior.pointwise_loo[0][posterior.draws.training_data.unique_rows.inverse_indices]
        for index, posterior in posteriors.items()
    }
    training_data = posteriors[best_index].draws.training_data
    weights, sampling_units = training_data.weights[training_data.weights > 0], training_data.sampling_units
    squared_weights = None if sampling_units is None else weights * sampling_units.weights
    differences = {index: elpd - row_elpds[best_index] for index, elpd in row_elpds.items()}
    return pd.Series(
        {
            index: 2 * compute_sum_standard_error(difference, weights, squared_weights)
            for index, difference in differences.items()
        }
    )


def _sample_candidate(
    sampler: Sampler, prior_options: dict[str, Any], seed: int, index: int, fits: Any
) -> tuple[Posterior | None, Message]:
    """The posterior of `fits[index]` and its warnings, or None and the error."""
    fit = fits[index]
    try:
        setup = SamplingSetup.from_encoded_data(fit.training_data, fit.n_clusters, **prior_options)
        diagnostics = sampler.run(setup, seed, n_jobs=1)
    except MixzooError as error:
        return None, error.message
    posterior = Posterior(diagnostics.relabelled_draws)
    note = Message() if diagnostics.is_converged else diagnostics.message
    if unreliable_count := posterior.loo()["unreliable"]:
        separator = " " if note else ""
        note = Message(t"{note}{separator}Pareto k is above {MAX_PARETO_K} for {unreliable_count:,.0f} of the rows.")
    return posterior, note
