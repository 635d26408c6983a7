"""The diagnostics of a result."""

from collections.abc import Iterator

import numpy as np

from mixzoo.core.errors import MixzooError
from mixzoo.core.messages import Argument, Message
from mixzoo.core.sparse import must_stay_sparse
from mixzoo.inference.bayes.diagnostics import compute_diagnostics
from mixzoo.inference.bayes.posterior import Posterior
from mixzoo.inference.classification import CONFIDENT_PROBABILITY
from mixzoo.inference.outliers import is_robust
from mixzoo.inference.results import Fit
from mixzoo.inference.selection.result import Selection
from mixzoo.inference.selection.table import find_unidentified
from mixzoo.inference.uncertainty.goodness_of_fit import GoodnessOfFit, goodness_of_fit
from mixzoo.inference.uncertainty.identification import Identification
from mixzoo.inference.uncertainty.replicates import get_weighted_data
from mixzoo.plots.labels import format_row_noun
from mixzoo.reporting.elements import ListItem, Section, create_check, create_list
from mixzoo.reporting.regression_sections import check_residuals, has_unordered_response
from mixzoo.reporting.table_layout import create_table

# Above these limits, refitting the goodness-of-fit replicates would dominate the time of a report.
MAX_CELLS, MAX_ITERATION_COST = 100_000, 100_000
REPLICATE_COUNT = 19  # the minimum for a test at 5%


def _check_selection(selection: Selection | None) -> Iterator[ListItem]:
    if selection is None:
        return
    candidates = selection.table.dropna(subset="delta").sort_values("delta", kind="stable")
    alternatives = candidates.drop(selection.best_index)
    # With one cluster, models that differ only in what the clusters share are the same model.
    best = selection.table.loc[selection.best_index]
    is_same_model = (alternatives["n_params"] == best["n_params"]) & np.isclose(
        alternatives["loglik"], best["loglik"], 1e-9
    )
    alternatives = alternatives[~(is_same_model & (alternatives["n_clusters"] == 1))]
    if selection.best.is_identified is not False:
        alternatives = alternatives[~find_unidentified(alternatives)]
    if len(alternatives):
        second = alternatives.iloc[0]
        text = f"The next candidate, {second.model} with {second.n_clusters}, is {second.delta:.1f} behind."
        yield create_check(second.delta >= 2, "Choice", text, "The data barely distinguish the two.")
    if selection.is_best_largest:
        yield create_check(False, "Range", "The best number of clusters is the largest tried.", "Try more clusters.")


def _check_clusters(result: Fit | Posterior) -> Iterator[ListItem]:
    sums = result.membership_sums
    if len(sums.counts) == 1:
        return
    noun = format_row_noun(result.blocks.unit_column)
    confident_proportion = sums.confident_count / sums.counts.sum()
    text = f"{confident_proportion:.0%} of the {noun} belong to one cluster"
    text += f" with probability above {CONFIDENT_PROBABILITY}."
    advice = "The clusters overlap: use the probabilities, not the labels."
    yield create_check(confident_proportion > 0.7, "Separation", text, advice)
    min_size = sums.totals.sum(axis=0)[: len(result.clusters)].min()
    text = f"The smallest cluster holds about {min_size:,.0f} of the {noun}."
    yield create_check(min_size >= 10, "Size", text, "Its estimates are imprecise.")


def _check_search(fit: Fit) -> ListItem:
    reached_count, start_count = fit.count_independent_starts()
    status = "converged" if fit.converged else "did not converge"
    text = f"{reached_count} of {start_count} independent starts reached the best value, and the best run {status}."
    if fit.disputed:
        text += " Independent restarts disagreed."
    is_replicated = not fit.disputed and (reached_count > 1 or "labels" in set(fit.run_history["kind"]))
    iterations = "" if fit.converged else t", or {Argument('max_iter')}"
    advice = t"Compare another seed; in Python, raise {Argument('n_init')} above {start_count}{iterations}."
    return create_check(fit.converged and is_replicated, "Search", text, advice)


def _run_goodness_of_fit(fit: Fit) -> GoodnessOfFit | str:
    """The result of the test, or the reason that it was not run."""
    if has_unordered_response(fit):
        return "The moments of unordered levels have no meaning; see the binned residuals."
    if fit.training_data is not None and any(map(must_stay_sparse, fit.training_data.rows)):
        return "It needs dense data, and these sparse data are too large to convert."
    try:
        problem = get_weighted_data(fit)
        cell_count = problem.total_weight * sum(rows.shape[1] for rows in problem.rows)
        if cell_count > MAX_CELLS or problem.iteration_cost > MAX_ITERATION_COST:
            return "It is slow on these data; in Python, run mz.goodness_of_fit."
        return goodness_of_fit(fit, REPLICATE_COUNT, random_state=fit.random_state, n_jobs=1)
    except MixzooError as error:
        return error.message


def check_fit(fit: Fit, selection: Selection | None) -> Section:
    items = [_check_search(fit)]
    if fit.identification is not None and (fit.n_clusters > 1 or not fit.is_identified):
        advice = Identification.ADVICE if fit.is_identified is False else "Compare the estimates of several seeds."
        text = f"The model is {fit.identification.describe()}."
        items.append(create_check(fit.is_identified, "Identification", text, advice))
    items += [*_check_selection(selection), *_check_clusters(fit)]
    items += [ListItem("warning", "Estimates.", text) for text in fit.diagnostics]
    items += check_residuals(fit)
    if fit.absolute_fit is not None:
        items.append(ListItem("", "Absolute fit.", fit.absolute_fit.describe()))
    if text := fit.describe_outliers():
        items.append(ListItem("" if is_robust(fit.blocks) else "warning", "Outliers.", text))
    check = _run_goodness_of_fit(fit)
    if isinstance(check, str):
        return [create_list(items), Message(t"Goodness of fit was not tested. {check}")]
    details: Section = []
    unit_column = fit.blocks.unit_column
    margin_heading = "Margins" if unit_column is None else f"Margins of the mean response by {unit_column}"
    tests = ("margins", margin_heading, check.margins), ("pairs", "Dependence within clusters", check.pairs)
    for name, heading, table in tests:
        if name not in check.p_values:
            continue
        p_value = check.p_values[name]
        bound = " or less" if p_value * (check.n_replicates + 1) < 1.5 else ""
        text = f"Against {check.n_replicates} refitted simulations, p = {p_value:.2g}{bound}."
        items.append(create_check(p_value > 0.05, heading, text, "The model does not fit the data; see below."))
        if items[-1].status == "warning":
            worst = table.sort_values("residual", key=abs, ascending=False).head(6)
            details += [f"The {name} that fit worst:", create_table(worst.drop(columns="p_value").reset_index())]
    return [create_list(items), *check.describe_pairs_to_join(), *check.describe_omissions(), *details]


def check_posterior(posterior: Posterior, selection: Selection | None) -> Section:
    diagnosis = compute_diagnostics(posterior.draws, True)
    text = f"The largest R-hat is {diagnosis.rhat:.3f}, and the smallest bulk ESS {diagnosis.ess:.0f}."
    items = [create_check(diagnosis.is_converged, "Chains", text, diagnosis.message)]
    items += [*_check_selection(selection), *_check_clusters(posterior)]

    replicate_count = int(np.clip(2e6 // posterior.sample_weight.sum(), 40, 200))
    table = posterior.check(replicate_count, posterior.draws.settings["seed"])
    training_rows = posterior.draws.training_data.unique_rows
    fitted_statistics = posterior.blocks.find_fitted_statistics(training_rows.rows, training_rows.counts)
    table = table[~table.index.isin([(str(variable), statistic) for statistic, variable in fitted_statistics])]
    if table.empty:
        return [create_list(items)]
    outside = table[(table["observed"] < table["low"] - 1e-9) | (table["observed"] > table["high"] + 1e-9)]
    text = f"{len(outside)} of {len(table)} statistics lie outside their 95% range in replicated data."
    is_passed = len(outside) <= 1 + 0.1 * len(table)
    items.append(create_check(is_passed, "Predictive checks", text, "The model does not fit the data."))
    if outside.empty:
        return [create_list(items)]
    distances = abs(outside["observed"] - outside["expected"]) / (outside["high"] - outside["low"] + 1e-12)
    return [create_list(items), create_table(outside.iloc[np.argsort(-distances)].head(8).reset_index())]
