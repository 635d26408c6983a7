"""`select`: from its arguments to the candidates, and from their fits to a `Selection`."""

import itertools
import warnings
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from mixzoo.core.errors import ConvergenceWarning, FitError, MixzooError
from mixzoo.core.formatting import to_python_scalar
from mixzoo.core.messages import Argument
from mixzoo.core.validation import RandomState, validate_choice
from mixzoo.datasets.tables.interchange import is_partitioned
from mixzoo.datasets.weights import SurveyDesign
from mixzoo.inference.bayes.comparison import compare_by_loo
from mixzoo.inference.bayes.posterior import Posterior
from mixzoo.inference.encoded_data import EncodedData
from mixzoo.inference.fitter import CONVERGENCE_ADVICE, Fitter
from mixzoo.inference.inputs import Inputs
from mixzoo.inference.outliers import is_robust, reject_disruptive_outliers
from mixzoo.inference.partitioned.fitting import PartitionFitter
from mixzoo.inference.partitioned.selection import ContinuationJob
from mixzoo.inference.partitioned.source import PartitionedSource, create_unsupported_error, read_inputs
from mixzoo.inference.progress import InterruptHandler, show_progress
from mixzoo.inference.results import CRITERIA, Fit
from mixzoo.inference.selection.automatic import (
    get_baseline,
    infer_mixture,
    read_candidates,
    reserve_outliers_for_noise,
)
from mixzoo.inference.selection.candidates import Candidate, SelectionJob, list_candidates
from mixzoo.inference.selection.cross_validation import compare_by_cv
from mixzoo.inference.selection.nesting import refit_from_nested_models
from mixzoo.inference.selection.result import INTERRUPTED_WARNING, Selection
from mixzoo.inference.selection.table import (
    create_table_row,
    finalize_table,
)
from mixzoo.models.family import Family
from mixzoo.models.mixture import Mixture

INTERRUPTED_NOTE = "not fitted: the selection was interrupted"

UNRANKED_WARNING = "The selection was interrupted, so its candidates are ranked by BIC, not by {}."


def select(
    families: Any,
    data: Any,
    n_clusters: int | Iterable[int] = range(1, 7),
    *,
    criterion: str | None = None,
    method: str = "em",
    n_init: int | None = None,
    n_folds: int = 5,
    sampling: Mapping[str, Any] | None = None,
    max_iter: int | None = None,
    tol: float | None = None,
    sample_weight: Any = None,
    design: SurveyDesign | None = None,
    labels: Any = None,
    covariates: Any = None,
    groups: Any = None,
    invariant: bool | Sequence[Hashable] = True,
    random_state: RandomState = None,
    n_jobs: int | None = None,
) -> Selection:
    """Fit every family with every number of clusters, and compare the fits.

    Parameters
    ----------
    families
        A family, a mapping of families for mixed data, or a list of those. A `Mixture` in the list
        keeps its `n_clusters`.
    criterion
        ``"bic"``, ``"icl"``, ``"aic"``, ``"sabic"`` (sample-size adjusted BIC) or ``"caic"`` (consistent AIC);
        ``"cv"``, -2 times the log-likelihood of rows held out in `n_folds` folds;
        or ``"loo"``, which samples each posterior and is -2 times its PSIS-LOO elpd. The default is BIC; for
        high-dimensional counts, where its penalty on the many rare terms hides clear clusters, it is ``"cv"``.
    sampling
        For ``"loo"``, options of `sample`: engine, draws, tune, chains, thin, priors and concentration.
    n_init
        If given, every candidate gets the full search with this many starts. By default, under BIC, ICL and AIC, a
        large selection only screens the candidates that are far from the best; the column `screened` marks them.

    Notes
    -----
    A KeyboardInterrupt returns the finished candidates, with a warning.
    The other arguments are those of `fit`. A candidate that the data cannot support stays in the
    table, with the reason in `note`. So does one that is not identified, which cannot be the best. Under
    sampling weights, BIC, ICL and AIC rank with the log-likelihood divided by the design effect.
    """
    validate_choice("criterion", "bic" if criterion is None else criterion, (*CRITERIA, "cv", "loo"))
    fitter = Fitter.from_options(method, n_init, max_iter, tol, random_state, n_jobs)
    mixtures, options = _list_mixtures(families, n_clusters)
    if is_partitioned(data) and criterion not in (None, *CRITERIA):
        raise create_unsupported_error(t"{Argument('criterion', criterion)}")
    arguments = {"sample_weight": sample_weight, "labels": labels, "covariates": covariates, "groups": groups}
    inputs, source = read_inputs(
        data, [m[0] for m in mixtures], fitter, design=design, invariant=invariant, **arguments
    )
    candidates, datasets = _read_candidates(mixtures, inputs, criterion or "bic")
    criterion = criterion or get_default_criterion(datasets, source)
    return compare_candidates(candidates, datasets, inputs, fitter, criterion, options, n_folds, sampling, source)


def get_default_criterion(datasets: Sequence[EncodedData], source: PartitionedSource | None) -> str:
    """BIC, whose penalty on the many rare terms of high-dimensional counts would hide clear clusters; else CV."""
    return "cv" if source is None and all(dataset.blocks.term_block_indices for dataset in datasets) else "bic"


def compare_candidates(
    candidates: Sequence[Candidate],
    datasets: list[EncodedData],
    inputs: Inputs,
    fitter: Fitter,
    criterion: str,
    options: dict[str, Any],
    n_folds: int = 5,
    sampling: Mapping[str, Any] | None = None,
    source: PartitionedSource | None = None,
) -> Selection:
    """The rest of `select`, once its arguments are read. `options` are those that name the candidates.

    Given a `source`, `inputs` are its subsample.
    """
    datasets, n_jobs = reserve_outliers_for_noise(datasets), fitter.n_jobs
    job = SelectionJob(candidates, datasets, fitter, criterion)
    with InterruptHandler() as interrupt, show_progress("Comparing candidates", is_logged=True):
        job.run()
    candidates = job.candidates
    results = [job.results.get(index, INTERRUPTED_NOTE) for index in range(len(candidates))]
    fits = tuple(
        replace(result, training_data=datasets[candidate.dataset_index]) if isinstance(result, Fit) else None
        for result, candidate in zip(results, candidates, strict=True)
    )
    if not interrupt.error:
        _check_failed_candidates(candidates, fits, datasets, inputs, fitter)
    if not any(fits):
        raise interrupt.error or FitError(t"No candidate could be fitted. {results[0]}")
    nesting_notes: dict[int, str] = {}
    if not interrupt.error:
        with interrupt:
            fits, nesting_notes = refit_from_nested_models(fits, replace(fitter, n_jobs=1), job.searched_indices)
    if source is not None:
        continuation = ContinuationJob(PartitionFitter(source, fitter), fits, job.searched_indices, criterion)
        with interrupt, show_progress("Comparing candidates", is_logged=True):
            if not interrupt.error:
                continuation.run()
        results = [continuation.results.get(i, INTERRUPTED_NOTE) if fit else results[i] for i, fit in enumerate(fits)]
        fits, nesting_notes = tuple(result if isinstance(result, Fit) else None for result in results), {}
        if not any(fits):
            raise interrupt.error or FitError(t"No candidate could be fitted. {results[0]}")
    table = pd.DataFrame(
        create_table_row(candidate.mixture, fit or result)
        for candidate, fit, result in zip(candidates, fits, results, strict=True)
    )
    table["screened"] = [fit is not None and index not in job.searched_indices for index, fit in enumerate(fits)]
    table.loc[table["screened"], "note"] = ""  # a pruned run is not expected to converge
    table.loc[list(nesting_notes), "note"] = list(nesting_notes.values())
    posteriors: tuple[Posterior | None, ...] = ()
    with interrupt:
        if criterion == "cv" and not interrupt.error:
            table = compare_by_cv(table, fits, n_folds, fitter, n_jobs)
        elif criterion == "loo" and not interrupt.error:
            table, posteriors = compare_by_loo(table, fits, sampling or {}, fitter.seed, n_jobs)
    if is_interrupted := interrupt.error is not None:
        message = INTERRUPTED_WARNING if criterion in table else UNRANKED_WARNING.format(criterion.upper())
        warnings.warn(ConvergenceWarning(message), stacklevel=3)
        criterion = criterion if criterion in table else "bic"
    if criterion in CRITERIA and datasets[0].weight_kind == "sampling":
        table[f"design_{criterion}"] = [fit.compute_design_criterion(criterion) if fit else np.nan for fit in fits]
    options |= {"criterion": criterion, "n_folds": n_folds if criterion == "cv" else None, "sampling": sampling}
    options |= fitter.get_call_options(datasets[0])
    selection = Selection(criterion, finalize_table(table, fits, criterion), fits, options, posteriors, is_interrupted)
    if not selection.best.converged and fitter.method_options.get("tol") != 0 and not is_interrupted:
        warnings.warn(ConvergenceWarning(t"The best candidate had not converged; {CONVERGENCE_ADVICE}."), stacklevel=3)
    for message in selection.best.diagnostics:
        warnings.warn(ConvergenceWarning(message), stacklevel=3)
    return selection


def _read_candidates(
    mixtures_by_family: list[list[Mixture]], inputs: Inputs, criterion: str
) -> tuple[list[Candidate], list[EncodedData]]:
    """Every candidate that the mixtures stand for, and the data encoded for each of their models."""
    candidates: list[Candidate] = []
    datasets: list[EncodedData] = []
    for mixtures in mixtures_by_family:
        mixture, counts = mixtures[0], [mixture.n_clusters for mixture in mixtures]
        if criterion not in CRITERIA:  # each candidate is costly, so only one model is inferred
            mixture = infer_mixture(mixture, inputs, counts, is_bayesian=criterion == "loo")
        alternatives = read_candidates(mixture, inputs, counts, datasets[-1] if datasets else None)
        candidates += list_candidates(alternatives, counts, len(datasets))
        datasets += alternatives
    _check_comparable(datasets)
    pooled_models = [candidate.mixture for candidate in candidates if candidate.mixture.n_clusters == 1]
    if pooled_models and len(pooled_models) < len(candidates) and criterion in CRITERIA:
        baselines = {repr(b): b for mixture in pooled_models if (b := get_baseline(mixture, inputs))}
        for baseline in baselines.values():
            dataset = EncodedData.from_inputs(baseline, inputs)
            if dataset.blocks.get_sample_space() == datasets[0].blocks.get_sample_space():
                candidates.append(Candidate(baseline, len(datasets)))
                datasets.append(dataset)
    return candidates, datasets


def _check_failed_candidates(
    candidates: Sequence[Candidate],
    fits: Sequence[Fit | None],
    datasets: Sequence[EncodedData],
    inputs: Inputs,
    fitter: Fitter,
) -> None:
    """Raise an error if gross outliers left the best family with one cluster at most, and no candidate is robust."""
    if all(fits) or any(is_robust(dataset.blocks) for dataset in datasets):
        return
    best = min(filter(None, fits), key=lambda fit: fit.bic, default=None)
    if best is not None and best.n_clusters > 1:
        return
    larger = [
        (candidate, fit)
        for candidate, fit in zip(candidates, fits, strict=True)
        if best is None
        or (datasets[candidate.dataset_index] is best.training_data and candidate.mixture.n_clusters > 1)
    ]
    if larger and not any(fit for _, fit in larger):
        mixture, dataset_index, _ = min((candidate for candidate, _ in larger), key=lambda c: c.mixture.n_clusters)
        reject_disruptive_outliers(datasets[dataset_index], inputs, partial(fitter.fit, mixture))


def _check_comparable(datasets: Sequence[EncodedData]) -> None:
    for dataset in datasets[1:]:
        if dataset.blocks.get_sample_space() != datasets[0].blocks.get_sample_space():
            raise MixzooError(
                f"The likelihoods of {datasets[0].mixture.name} and {dataset.mixture.name} cannot be compared: they are"
                " of different data, or one is a density and the other a mass. Run a separate selection for each.",
                parameter="families",
            )


def _list_mixtures(families: Any, n_clusters: Any) -> tuple[list[list[Mixture]], dict[str, Any]]:
    """The mixtures, grouped by family; and both arguments as lists, for `Selection.options`."""
    cluster_counts = list(dict.fromkeys(n_clusters)) if np.iterable(n_clusters) else [n_clusters]
    is_single = isinstance(families, Family | Mapping | Mixture | str) or not np.iterable(families)
    entries = [families] if is_single else list(families)
    if not entries or not cluster_counts:
        raise MixzooError(
            "A selection needs at least one family and one number of clusters.",
            parameter="n_clusters" if entries else "families",
        )
    mixtures: list[Mixture] = []
    for entry in entries:
        mixtures += [entry] if isinstance(entry, Mixture) else [Mixture(entry, count) for count in cluster_counts]
    groups = [
        list(group) for _, group in itertools.groupby(mixtures, lambda mixture: repr(replace(mixture, n_clusters=1)))
    ]
    return groups, {"families": entries, "n_clusters": [to_python_scalar(count) for count in cluster_counts]}
