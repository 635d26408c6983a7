"""Maximum-likelihood fitting."""

import warnings
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from mixzoo.core.errors import ConvergenceWarning, FitError, MixzooError
from mixzoo.core.messages import Argument
from mixzoo.core.validation import RandomState
from mixzoo.datasets.weights import SurveyDesign
from mixzoo.inference.encoded_data import EncodedData
from mixzoo.inference.fitter import CONVERGENCE_ADVICE, Fitter
from mixzoo.inference.inputs import Inputs
from mixzoo.inference.outliers import reject_disruptive_outliers
from mixzoo.inference.partitioned.fitting import PartitionFitter
from mixzoo.inference.partitioned.source import read_inputs
from mixzoo.inference.progress import show_progress
from mixzoo.inference.results import Fit
from mixzoo.inference.selection.automatic import fit_best_model, infer_mixture, read_candidates
from mixzoo.models.capabilities import HasPseudoLikelihood
from mixzoo.models.mixture import Mixture

MIN_ROWS_PER_REPEATED_CLUSTER = 5  # with fewer unique rows per cluster, a failed search raises `FitError`


def fit(
    model: Mixture,
    data: Any,
    *,
    method: str = "em",
    n_init: int | None = None,
    init: Any = None,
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
) -> Fit:
    """Fit a mixture by maximum likelihood. Missing values are marginalized.

    Parameters
    ----------
    model
        The declaration, such as ``Mixture(DSO(), n_clusters=4)``.
    data
        Data of the family's kind, or a mapping of such blocks, aligned by their row labels.
        A table may be a Dask DataFrame or array of any size; the result is then a `PartitionedFit`.
    method
        ``"em"``, ``"cem"`` (classification EM) or ``"sem"`` (stochastic EM). SEM is selected
        automatically if the family's exact likelihood is too costly on these data.
    n_init
        The number of independent starts, whose best optima are then perturbed; degenerate ones are replaced. By
        default the search restarts until enough restarts agree or its budget is spent. 1 makes a single run.
    init
        A starting label for each row, for a single run.
    max_iter
        The maximum number of iterations of one run: 3,000 by default, and 100 for SEM.
    tol
        A run stops when its log-likelihood increases by less than this; 1e-6 by default. 0 runs exactly
        `max_iter` unaccelerated iterations from each start, with no perturbations.
    sample_weight
        Integers are frequencies: a weight of 3 is the row three times. Any others are sampling weights,
        which are scaled to sum to the number of rows.
    design
        A `SurveyDesign`: sampling weights, even if they are integers, strata and primary sampling units.
    labels
        The cluster of each row where it is known, and a missing value or -1 elsewhere. The clusters take
        these names, and the likelihood is that of the rows and their known labels together.
    covariates
        A table, or names of columns of the data, on which the mixing weights depend by a multinomial logit.
    groups
        The known group of each row, or the name of its column. Each group has its own mixing weights.
    invariant
        With `groups`, whether the clusters' parameters are equal in all groups: True, False, or the list of the
        columns for which they are.
    random_state
        One value gives one result, whatever `n_jobs`.
    n_jobs
        The number of joblib workers, or of threads that share the rows of a large table; -1 uses every core.
    """
    if not isinstance(model, Mixture):
        raise MixzooError(
            f"fit takes a Mixture, such as mz.Mixture(mz.DSO(), n_clusters=3), not {model!r}.",
            parameter="model",
            value=model,
        )
    fitter = Fitter.from_options(method, n_init, max_iter, tol, random_state, n_jobs)
    arguments = {"sample_weight": sample_weight, "labels": labels, "covariates": covariates, "groups": groups}
    inputs, source = read_inputs(data, [model], fitter, init, design=design, invariant=invariant, **arguments)
    if init is None:
        datasets = read_candidates(model, inputs, [model.n_clusters])
    else:
        datasets = [EncodedData.from_inputs(infer_mixture(model, inputs, [model.n_clusters], False), inputs)]
    with show_progress("Fitting"):
        if source is None:
            result = _search(model, datasets, inputs, fitter, init)
        elif init is None:
            result = PartitionFitter(source, fitter).continue_fit(_search(model, datasets, inputs, fitter, None))
        else:
            result = PartitionFitter(source, fitter).fit_from_labels(datasets[0])
    if not result.converged and tol != 0:
        is_pseudo_likelihood = result.loglik != result.ranked_loglik
        remedy = (
            "the iteration may cycle or merge clusters, so try a fixed dimension or fewer clusters"
            if is_pseudo_likelihood
            else CONVERGENCE_ADVICE
        )
        message = t"The best run had not converged after {result.n_iter} iterations; {remedy}."
        warnings.warn(ConvergenceWarning(message), stacklevel=2)
    for sentence in result.diagnostics:
        warnings.warn(ConvergenceWarning(sentence), stacklevel=2)
    return result if init is None else replace(result, options=result.options | {"init": True})


def _search(model: Mixture, datasets: list[EncodedData], inputs: Inputs, fitter: Fitter, init: Any) -> Fit:
    """The best fit to `datasets`. If every start fails, it explains why, or else repeats a cluster."""
    training_data = datasets[0]
    try:
        return fitter.fit(model, training_data, init) if len(datasets) == 1 else fit_best_model(datasets, fitter)
    except FitError as error:
        if training_data.get_given_arguments().get("invariant", True) is not True:
            raise  # the error already advises on the groups
        # Under a pseudo-likelihood every cluster must have rows, and a repeated cluster would have none.
        if any(isinstance(component, HasPseudoLikelihood) for component in training_data.blocks.models):
            advice = t"With this family, also try a fixed dimension, such as {Argument('dimension', 1)}."
            raise FitError(t"{error.message} {advice}") from None
        if len(datasets) == 1:
            reject_disruptive_outliers(training_data, inputs, partial(fitter.fit, model))
        has_few_rows = len(training_data.unique_rows.counts) < MIN_ROWS_PER_REPEATED_CLUSTER * model.n_clusters
        if model.n_clusters == 1 or inputs.labels is not None or init is not None or has_few_rows:
            raise
        result = fitter.fit_with_repeated_clusters(model, training_data, error)
        message = t"{error.message} The fit returned repeats a cluster, so it is no better than one with fewer."
        warnings.warn(ConvergenceWarning(message), stacklevel=3)
        return result
