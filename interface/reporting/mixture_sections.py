"""The sections of the report on a selection, a fit or a posterior."""

from typing import Any

import numpy as np
import pandas as pd

from mixzoo.core.arrays import Array
from mixzoo.core.sparse import to_csr
from mixzoo.datasets.weights import describe_weights
from mixzoo.exporting.cluster_tables import format_cluster_heading
from mixzoo.exporting.tables import collect_tables
from mixzoo.inference.bayes.posterior import Posterior
from mixzoo.inference.criteria import CRITERION_NAMES
from mixzoo.inference.encoded_data import EncodedData
from mixzoo.inference.regression_estimates import list_regressions
from mixzoo.inference.results import CRITERIA, Fit
from mixzoo.inference.selection.result import Selection
from mixzoo.inference.selection.table import find_unidentified, format_note
from mixzoo.inference.uncertainty.goodness_of_fit import separation
from mixzoo.inference.weighted_data import WeightedData
from mixzoo.models.capabilities import HasDistinctiveTerms
from mixzoo.models.distribution import Distribution
from mixzoo.models.families.exponential.categorical import CategoricalModel
from mixzoo.models.groups.blocks import BlocksWithGroups
from mixzoo.models.groups.model import get_inner_model
from mixzoo.models.noise import NOISE_LABEL
from mixzoo.plots.labels import format_row_noun
from mixzoo.reporting.checks import check_fit, check_posterior
from mixzoo.reporting.descriptions import describe_clusters, select_described_blocks, summarize_variables
from mixzoo.reporting.elements import Element, Section, create_list, format_number
from mixzoo.reporting.parameters import tabulate_posterior_modes
from mixzoo.reporting.regression_sections import (
    describe_models,
    has_only_regressions,
    name_regression_mixture,
    summarize_observations,
)
from mixzoo.reporting.table_layout import create_table

SIMULATED_ROWS_PER_CLUSTER = 5000
# By the start of `Table.name`.
SECTIONS_BY_TABLE = {
    "Enumeration": "Comparison",
    **dict.fromkeys(["Class", "Item probabilities", "Discrete parameters", "Distinctive terms"], "Clusters"),
    **dict.fromkeys(["Coefficients", "Random effects"], "Regression"),
    "Invariance": "Groups",
    "Covariates": "Covariates",
    "Three-step": "Three-step analysis",
    "Parameters": "Parameters",
}
SUBSAMPLE_TEXT = (
    "The model, its criteria and its tables are those of all rows. This section, the plots and the checks of"
    " residuals describe a weighted subsample of the partitions:"
)
_CRITERION_COLUMNS = (*CRITERIA, "cv", "loo")
_COMPARISON_HEADINGS = {
    "n_clusters": "clusters",
    "n_params": "parameters",
    "loglik": "log-likelihood",
    "loglik_se": "its error",
    "delta": "behind",
    "delta_se": "its error",
    "smallest": "smallest cluster",
    "screened": "only screened",
    "reached_best": "starts at best",
}


def describe_mixture(
    result: Selection | Fit | Posterior, data: Any, analyses: list[Any]
) -> tuple[str, dict[str, Section]]:
    """The lead paragraph and the sections by title. `analyses` are further results for `collect_tables`."""
    selection = result if isinstance(result, Selection) else None
    best: Any = result
    if selection is not None:
        best = selection.posterior if selection.posteriors else selection.best
    if isinstance(best, Fit) and not best.has_data and data is not None:
        best = best.with_data(data)
    is_bayesian, n_clusters = isinstance(best, Posterior), len(best.clusters)
    described = best if is_bayesian else best.subsample_fit or best
    mixture = best.best_draw if is_bayesian else described
    training_data = (best.draws if is_bayesian else described).training_data
    lead = f"A {'Bayesian ' * is_bayesian}{best.model.name} mixture of {n_clusters} cluster{'s' * (n_clusters > 1)}"
    if regression_name := name_regression_mixture(mixture):
        lead = f"A {regression_name}"
    lead += f" describes {format_number(best.total_weight)} {format_row_noun(best.blocks.unit_column)}."
    if not is_bayesian and best.is_identified is False:
        lead += " The model is not identified."

    sections: dict[str, Section] = {"Regression": [Element("code", best.model.name)] * bool(regression_name)}
    sections["Regression"] += describe_models(mixture)
    if training_data is None:
        weighted_data, memberships = _simulate_data(best)
        source = "their coefficients" if has_only_regressions(mixture) else "rows simulated from it"
        source = source if weighted_data.rows else "their parameters"
        sections["Data"] = [
            f"The saved fit does not hold its data, so the clusters are described by {source}."
            f" {describe_weights(best.weight_kind, best.n_obs, best.design_effect, best.structure)}".rstrip()
        ]
    else:
        blocks, indices = select_described_blocks(training_data.blocks)
        rows, counts, unique_indices, _ = training_data.unique_rows
        weighted_data = WeightedData(blocks, tuple(rows[index] for index in indices), counts, 1).with_dense_rows()
        memberships = described.memberships[unique_indices, :n_clusters].T
        sections["Data"] = _describe_data(mixture, training_data, weighted_data)
        if described is not best:
            sections["Data"][0] = f"{SUBSAMPLE_TEXT} {sections['Data'][0]}"

    if selection is not None and len(selection.fits) > 1:
        lead += f" It is the best of {len(selection.fits)} candidates by {selection.criterion_name}."
        if selection.is_best_largest:
            lead += " Its number of clusters is the largest tried, so more may fit better."
        caption = " ".join(["The best comes first, and a lower criterion is better.", *selection.describe_search()])
        explanation = selection.explanation
        sections["Comparison"] = [explanation[0].upper() + explanation[1:], caption, *_tabulate_models(selection)]

    clusters: Section = [create_list(describe_clusters(mixture, weighted_data, memberships))] if n_clusters > 1 else []
    if is_bayesian:
        sections["Clusters"] = clusters + _describe_posterior_parameters(best)
        sections["Priors"] = [_tabulate_priors(best)]
        sections["Checks"] = check_posterior(best, selection)
    else:
        sections["Clusters"] = [_describe_fit_statistics(best), *clusters, *best.describe_noise()]
        sections["Groups"] = _describe_groups(best)
        _add_paper_tables(sections, selection, best, analyses)
        sections["Checks"] = check_fit(best, selection)
    return lead, sections


def _simulate_data(fit: Fit) -> tuple[WeightedData, Array]:
    """Equally many rows from each component, weighted by the mixing weights, and their memberships (cluster, row)."""
    weights = fit.blocks.get_component_weights(fit.weights)
    labels = np.arange(SIMULATED_ROWS_PER_CLUSTER * len(weights)) % len(weights)
    labels[labels == fit.n_clusters] = NOISE_LABEL
    blocks, indices = select_described_blocks(fit.blocks)
    rows = blocks.sample_observations([fit.block_params[index] for index in indices], labels, np.random.default_rng(0))
    return WeightedData(blocks, rows, weights[labels], fit.n_clusters), np.c_[: fit.n_clusters] == labels


def _describe_data(mixture: Distribution, training_data: EncodedData, weighted_data: WeightedData) -> Section:
    text = _describe_rows(training_data, bool(list_regressions(mixture)))
    for index in mixture.blocks.term_block_indices:
        matrix = to_csr(training_data.rows[index])
        text += f" Of {matrix.shape[1]:,} terms, a row has {matrix.nnz / matrix.shape[0]:,.1f} on average."
    if not weighted_data.rows:
        return [text]
    if not (isinstance(mixture, Fit) and list_regressions(mixture)):
        return [text, create_table(summarize_variables(weighted_data))]
    row_count, table = summarize_observations(mixture)
    if mixture.blocks.unit_column is not None:
        text = f"{row_count:,} rows in {text}"
    if has_only_regressions(mixture):
        return [text, create_table(table)]
    others = summarize_variables(weighted_data).drop(table.index, errors="ignore")
    return [text, create_table(table), create_table(others)]


def _describe_rows(training_data: EncodedData, has_predictors: bool) -> str:
    row_count, total_weight = len(training_data.index), round(float(training_data.weights.sum()), 6)
    text = f"{row_count:,} {format_row_noun(training_data.blocks.unit_column)}"
    text += "." if total_weight == row_count else f", which count as {format_number(total_weight)}."
    is_empty = (training_data.weights == 0) & training_data.blocks.find_empty_rows(training_data.rows)
    if is_empty.any():
        subject = "Those without a response" if has_predictors else "Wholly empty rows"
        text += f" {subject} ({is_empty.sum():,}) do not count."
    text += (
        " The predictors are conditioned on." if has_predictors else " Missing values are marginalized, not dropped."
    )
    return f"{text} {training_data.describe_weights()}".rstrip()


def _tabulate_models(selection: Selection) -> Section:
    table = selection.table.sort_values("delta", kind="stable")
    is_ineligible = find_unidentified(table) | table["delta"].isna()
    table = table.iloc[np.argsort(is_ineligible, kind="stable")].reset_index(drop=True)
    notes = [format_note(row.model, row.n_clusters, row.note) for row in table.itertuples() if row.note]
    # The enumeration table has the other criteria.
    other_criteria = [name for name in _CRITERION_COLUMNS if name != selection.ranking_column]
    table = table.drop(columns=["note", "identified", *other_criteria], errors="ignore")
    table["entropy"] = table["entropy"].map("{:.2f}".format, na_action="ignore")
    for name in table.columns.intersection(["loglik", "delta", selection.ranking_column]):
        table[name] = table[name].map("{:,.1f}".format).replace("nan", "")
    if "screened" in table:
        table["screened"] = np.where(table["screened"], "yes", "no")
    if has_only_regressions(selection.best) and table["model"].nunique() == 1:  # a formula would fill the table
        table = table.drop(columns="model")
    headings = _COMPARISON_HEADINGS | {selection.ranking_column: selection.criterion_name}
    return [
        create_table(table.rename(columns=headings), 1 + ("model" in table)),
        *(Element("note", note) for note in notes),
    ]


def _describe_fit_statistics(fit: Fit) -> str:
    criteria = ", ".join(
        f"{label} {fit.compute_design_criterion(name):,.2f}" for name, label in CRITERION_NAMES.items()
    )
    adjustment = " The criteria are design-adjusted." * (fit.weight_kind == "sampling")
    return f"The log-likelihood is {fit.loglik:,.2f}, with {fit.n_params:,} free parameters: {criteria}.{adjustment}"


def _describe_groups(fit: Fit) -> Section:
    if not isinstance(blocks := fit.blocks, BlocksWithGroups):
        return []
    model = blocks.weight_model
    text = f"Each of the {len(fit.groups)} groups of {model.group_column} has its own mixing weights"
    if free_columns := [str(name) for j in blocks.grouped_indices for name in blocks.encoders[j].variables]:
        text += f", and its own parameters for {', '.join(free_columns)}. A cluster may mean something else in each."
    else:
        text += ". All other parameters are invariant."
    weights = model.compute_group_weights(fit.block_params[-1]).T
    table = pd.DataFrame(
        np.c_[model.group_proportions, weights],
        pd.Index(list(map(str, fit.groups)), name=str(model.group_column)),
        [f"Proportion of the {format_row_noun(blocks.unit_column)}", *map(format_cluster_heading, fit.clusters)],
    )
    notes = [Element("note", "Covariates are held at their means.")] * model.has_covariates
    return [text, Element("heading", "Mixing weights by group"), create_table(table.map("{:.3f}".format)), *notes]


def _add_paper_tables(sections: dict[str, Section], selection: Selection | None, fit: Fit, analyses: list[Any]) -> None:
    """Add each table of `collect_tables` to its section, and then the descriptive tables of the clusters."""
    has_enumeration = selection is not None and selection.table["n_clusters"].nunique() > 1
    for table in collect_tables([selection if has_enumeration else fit, *analyses]):
        title = next((title for name, title in SECTIONS_BY_TABLE.items() if table.name.startswith(name)), None)
        sections.setdefault(title or "Further results", []).extend(
            [
                Element("heading", table.title),
                create_table(table.to_text_frame()),
                *(Element("note", note) for note in table.notes),
            ]
        )
    if has_only_regressions(fit):  # the coefficients have a table, and a response's margin says little about them
        return
    tabulated_classes = CategoricalModel, HasDistinctiveTerms
    if not all(isinstance(get_inner_model(model), tabulated_classes) for model in fit.blocks.without_covariates.models):
        sections["Clusters"] += [
            Element("heading", "Overview of the parameters"),
            create_table(fit.profile().rename(columns=format_cluster_heading)),
        ]
    if fit.training_data is not None and fit.n_clusters > 1 and not fit.blocks.term_block_indices:
        frame = separation(fit).map("{:.2f}".format, na_action="ignore").rename(columns={"cramers_v": "Cramér's V"})
        heading = "How well each variable alone separates the clusters, from 0 to 1"
        sections["Clusters"] += [Element("heading", heading), create_table(frame)]


def _describe_posterior_parameters(posterior: Posterior) -> Section:
    section: Section = ["Posterior means and 95% intervals:", create_table(posterior.intervals.reset_index())]
    if len(modes := tabulate_posterior_modes(posterior)):
        section += ["The most probable values of the discrete parameters:", create_table(modes.reset_index())]
    return section


def _tabulate_priors(posterior: Posterior) -> Element:
    texts = {
        name: ", ".join(map(format_number, np.ravel(values).astype(float))) for name, values in posterior.priors.items()
    }
    return create_table(pd.Series(texts, name="value").rename_axis("hyperparameter").to_frame())
