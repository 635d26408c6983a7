"""Descriptions of the variables and the clusters, selected by the kind of data."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mixzoo.core.arrays import Array
from mixzoo.core.formatting import format_values
from mixzoo.inference.regression_estimates import list_regressions
from mixzoo.inference.weighted_data import WeightedData
from mixzoo.models.blocks import IndependentBlocks
from mixzoo.models.capabilities import HasDistinctiveTerms
from mixzoo.models.distribution import Distribution
from mixzoo.models.encoders.base import DataKind
from mixzoo.plots.blocks.rankings import HasCentralRankings
from mixzoo.plots.labels import format_row_noun
from mixzoo.reporting.elements import ListItem, format_number
from mixzoo.reporting.regression_sections import describe_cluster_regressions

MAX_DIFFERENCES, MAX_TERMS = 4, 8  # per cluster
MIN_EFFECT_SIZE = 0.15  # standard deviations from the overall value
_LEVEL_PREFIX = "share of "  # in the name of a level's summary statistic

Statistics = dict[str, float]  # the summary statistics of one variable, by name
Difference = tuple[float, str]  # an effect size, and the text that follows the variable's name


class _Describers(NamedTuple):
    """What a kind of data adds to the moments, which are described wherever the encoder computes them."""

    # From a variable's statistics, numeric column and row counts, the cells of its row in the table of variables.
    summarize: Callable[[Statistics, Array, Array], dict[str, Any]]
    # From the name of a statistic, the phrase for it if it is a proportion to compare between clusters.
    phrase_proportion: Callable[[str], str | None]


def _summarize_levels(statistics: Statistics, values: Array, counts: Array) -> dict[str, Any]:
    proportions = {name: value for name, value in statistics.items() if name.startswith(_LEVEL_PREFIX)}
    texts = [f"{name.removeprefix(_LEVEL_PREFIX)}: {proportion:.0%}" for name, proportion in proportions.items()]
    return {"answers": "; ".join(texts)} if texts else {}


def _summarize_ranks(statistics: Statistics, values: Array, counts: Array) -> dict[str, Any]:
    is_observed = ~np.isnan(values)
    cells = {"mean rank": counts[is_observed] @ values[is_observed] / (counts[is_observed].sum() or np.nan)}
    if "first choice" in statistics:
        cells["first choice"] = f"{statistics['first choice']:.0%}"
    return cells


def _phrase_level(statistic: str) -> str | None:
    return f"is {statistic.removeprefix(_LEVEL_PREFIX)}" if statistic.startswith(_LEVEL_PREFIX) else None


_MOMENTS_ONLY = _Describers(lambda *_: {}, lambda _: None)
_DESCRIBERS_BY_DATA_KIND = {
    DataKind.NUMERIC: _MOMENTS_ONLY,
    DataKind.CURVES: _MOMENTS_ONLY,
    DataKind.SEQUENCES: _MOMENTS_ONLY,
    DataKind.REGRESSION: _MOMENTS_ONLY,
    DataKind.CATEGORICAL: _Describers(_summarize_levels, _phrase_level),
    DataKind.ORDINAL: _Describers(_summarize_levels, _phrase_level),
    DataKind.RANKING: _Describers(_summarize_ranks, {"first choice": "comes first"}.get),
}


def select_described_blocks(blocks: IndependentBlocks) -> tuple[IndependentBlocks, list[int]]:
    """The blocks whose variables are described one by one, and their indices."""
    if not blocks.term_block_indices:
        return blocks, list(range(len(blocks.models)))
    indices = [index for index in range(len(blocks.encoders)) if index not in blocks.term_block_indices]
    names = blocks.block_names and tuple(blocks.block_names[index] for index in indices)
    return IndependentBlocks(tuple(blocks.models[index] for index in indices), names, blocks.is_tabular), indices


def _get_describers(data: WeightedData) -> dict[Hashable, _Describers]:
    """The describers of each numeric column."""
    if not (blocks := data.blocks).models:
        return {}
    block_describers = [
        dict.fromkeys(model.encoder.to_numeric_columns(rows[:1]), _DESCRIBERS_BY_DATA_KIND[model.encoder.data_kind])
        for _, model, rows in zip(
            blocks.block_names or [None], blocks.models, data.rows, strict=False
        )  # skips covariates
    ]
    return blocks.merge_by_variable(block_describers)


def _compute_statistics(data: WeightedData, counts: Array) -> dict[Hashable, Statistics]:
    statistics: dict[Hashable, Statistics] = defaultdict(dict)
    summary = data.blocks.compute_summary_statistics(data.rows, counts) if data.rows else {}
    for (statistic, variable), value in summary.items():
        statistics[variable][statistic] = value
    return statistics


def summarize_variables(data: WeightedData) -> pd.DataFrame:
    """A row for each variable: its number of missing values, and its moments or the proportions of its levels."""
    statistics, describers = _compute_statistics(data, data.counts), _get_describers(data)
    rows: dict[str, dict[str, Any]] = {}
    for variable, values in data.blocks.to_numeric_columns(data.rows).items():
        summary = statistics[variable]
        rows[str(variable)] = {
            "missing": float(data.counts @ np.isnan(values)),
            **{name: summary[name] for name in ("mean", "sd", "minimum", "maximum") if name in summary},
            **describers[variable].summarize(summary, values, data.counts),
        }
    return pd.DataFrame.from_dict(rows, "index").rename_axis("variable")


def describe_clusters(mixture: Distribution, data: WeightedData, memberships: Array) -> Iterator[ListItem]:
    """For each cluster, its largest differences from the whole data. `memberships` is shaped (cluster, row)."""
    overall, describers = _compute_statistics(data, data.counts), _get_describers(data)
    regression_sentences, noun = describe_cluster_regressions(mixture), format_row_noun(mixture.blocks.unit_column)
    # The mean of a response confounds the regression with its predictors.
    responses = {name for _, model in list_regressions(mixture) for name in model.encoder.variables}
    models, block_params = mixture.blocks.models, mixture.block_params
    term_lists = [
        model.find_distinctive_terms(params, MAX_TERMS).terms
        for model, params in zip(models, block_params, strict=True)
        if isinstance(model, HasDistinctiveTerms)
    ]
    for k, (name, probabilities) in enumerate(zip(mixture.clusters, memberships, strict=True)):
        differences = []
        for variable, statistics in _compute_statistics(data, data.counts * probabilities + 1e-300).items():
            candidates = _compare_statistics(statistics, overall[variable], describers.get(variable, _MOMENTS_ONLY))
            notable = [(size, f"{variable} {text}") for size, text in candidates if size > MIN_EFFECT_SIZE]
            if notable and variable not in responses:
                differences.append(max(notable, key=lambda difference: difference[0]))
        texts = [text for _, text in sorted(differences, reverse=True)[:MAX_DIFFERENCES]]
        sentences = [f"{'; '.join(texts)}."] * bool(texts) + regression_sentences[k]
        sentences += [f"Its most distinctive terms are {format_values(terms[k], MAX_TERMS)}." for terms in term_lists]
        sentences = sentences or ["No single variable distinguishes it."]
        sentences += _describe_central_rankings(mixture, k)
        proportion = data.counts @ probabilities / data.total_weight
        yield ListItem("", f"Cluster {name}, {proportion:.0%} of the {noun}:", " ".join(sentences))


def _compare_statistics(cluster: Statistics, overall: Statistics, describers: _Describers) -> Iterator[Difference]:
    for statistic, value in cluster.items():
        reference = overall[statistic]
        if statistic == "mean":
            direction = "higher" if value > reference else "lower"
            text = f"is {direction}, averaging {format_number(value)} against {format_number(reference)} overall"
            yield abs(value - reference) / (overall["sd"] or np.inf), text
        elif phrase := describers.phrase_proportion(statistic):
            effect_size = (value - reference) / np.sqrt(reference * (1 - reference) + 0.01)
            yield effect_size, f"{phrase} for {value:.0%}, against {reference:.0%} overall"


def _describe_central_rankings(mixture: Distribution, cluster: int) -> Iterator[str]:
    blocks = mixture.blocks
    for prefix, model, params in zip(blocks.get_prefixes(), blocks.models, mixture.block_params, strict=False):
        encoder = model.encoder
        if encoder.data_kind is DataKind.RANKING and isinstance(model, HasCentralRankings):
            ordering = ", ".join(str(encoder.variables[j]) for j in np.argsort(model.compute_centers(params)[cluster]))
            block = f" in {prefix.removesuffix('_')}" if prefix else ""
            yield f"Its typical order{block} is {ordering}."
