"""The text, the table of variables and the checks of a report on regressions."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from mixzoo.core.messages import Argument, Message
from mixzoo.exporting.regression_tables import describe_linear_predictor
from mixzoo.inference.regression_estimates import list_regressions
from mixzoo.inference.results import Fit
from mixzoo.models.distribution import Distribution
from mixzoo.models.families.regression.base import BaseRegressionModel
from mixzoo.models.families.regression.responses.levels import MultinomialResponse
from mixzoo.models.groups.encoder import strip_groups
from mixzoo.models.groups.model import GroupedModel
from mixzoo.plots.blocks.regression.data import RegressionData, create_plot_rng
from mixzoo.plots.blocks.regression.residuals import compute_quantile_residuals
from mixzoo.plots.data import PlotData
from mixzoo.reporting.elements import ListItem, create_check, format_number

MAX_EQUATION_TERMS, MAX_LISTED_LEVELS = 8, 10
MIN_RESIDUALS = 20  # for a test
SIGNIFICANCE_LEVEL = 0.05


def has_only_regressions(mixture: Distribution) -> bool:
    return len(list_regressions(mixture)) == len(mixture.blocks.encoders)


def name_regression_mixture(mixture: Distribution) -> str | None:
    """Such as "mixture of 2 Poisson regressions"; None unless the only block is a regression."""
    if len(mixture.blocks.encoders) > 1 or not has_only_regressions(mixture):
        return None
    encoder, count = list_regressions(mixture)[0][1].encoder, mixture.n_clusters
    noun = "linear mixed model" if encoder.random_design.names else f"{encoder.response.title} regression"
    return f"mixture of {count} {noun}s" if count > 1 else f"single {noun}"


def has_unordered_response(mixture: Distribution) -> bool:
    return any(type(model.encoder.response) is MultinomialResponse for _, model in list_regressions(mixture))


def _list_blocks(mixture: Distribution) -> list[RegressionData]:
    """Each regression; one for each group, if its parameters differ by group."""
    plot_data = PlotData.from_result(mixture)
    blocks, models = list(plot_data.iterate_blocks()), mixture.blocks.models
    for group in plot_data.split_by_group():
        blocks += [block for block in group.iterate_blocks() if isinstance(models[block.index], GroupedModel)]
    return [RegressionData(block) for block in blocks if isinstance(block.model, BaseRegressionModel)]


def describe_models(mixture: Distribution) -> Iterator[str]:
    for _, model in list_regressions(mixture):
        encoder = model.encoder
        text = f"In each cluster, the {encoder.response.title} regression models {describe_linear_predictor(model)}."
        if offsets := encoder.offset_design.names:
            text += f" It adds {' + '.join(offsets)}, whose coefficient is 1."
        if encoder.group is not None:
            text += f" All the rows of one {encoder.group} belong to the same cluster."
            if terms := encoder.random_design.names:
                text += f" Each {encoder.group} has random effects for {', '.join(terms)}."
            else:
                text += " Within a cluster, they are independent."
        yield text


def describe_cluster_regressions(mixture: Distribution) -> list[list[str]]:
    """For each cluster, a sentence on each regression."""
    sentences: list[list[str]] = [[] for _ in mixture.clusters]
    for data in _list_blocks(mixture):
        block = data.block
        suffix = f" ({block.parent.group_name})." if block.parent.group_name else "."
        if data.is_nominal:
            for k, probabilities in enumerate(data.predict_probabilities(data.create_fields())[0]):
                outcome = f"{data.outcome_names[probabilities.argmax()]}, at {probabilities.max():.0%}"
                sentences[k].append(f"At typical predictors, its most probable outcome is {outcome}{suffix}")
            continue
        dataset, subject = block.model.params_to_dataset(block.params), describe_linear_predictor(block.model)
        beta, scalars = dataset["beta"], {name: array.to_numpy() for name, array in dataset.items() if array.ndim == 1}
        for k, coefficients in enumerate(beta.to_numpy() if beta.size else ()):
            terms = [
                format_number(value) + f" {name}" * (name != "intercept")
                for name, value in zip(beta["term"].to_numpy()[:MAX_EQUATION_TERMS], coefficients, strict=False)
            ]
            terms += ["..."] * (len(coefficients) > len(terms)) + list(data.encoder.offset_design.names)
            equation = " + ".join(terms).replace("+ -", "- ")
            if scalars:
                equation += ", with " + " and ".join(f"{name} {format_number(v[k])}" for name, v in scalars.items())
            sentences[k].append(f"{subject[0].upper()}{subject[1:]}{',' * (',' in subject)} is {equation}{suffix}")
    return sentences


def summarize_observations(fit: Fit) -> tuple[int, pd.DataFrame]:
    """The number of rows of the long table, and a summary of each response and predictor over them."""
    assert fit.training_data is not None
    records: dict[str, dict[str, Any]] = {}
    row_count = 0
    for index, model in list_regressions(fit):
        encoder, rows = model.encoder, fit.training_data.rows[index]
        rows = strip_groups(rows) if isinstance(fit.blocks.models[index], GroupedModel) else rows
        unit_indices = (~np.isnan(encoder.split_fields(encoder.split_units(rows)).trials)).nonzero()[0]
        frame, weights, row_count = encoder.decode(rows), fit.sample_weight[unit_indices], len(unit_indices)
        for name in (*encoder.variables, *encoder.predictors.columns):
            has_levels = name in encoder.predictors.levels or isinstance(frame[name].dtype, pd.CategoricalDtype)
            role = "response" if name in encoder.variables else "trials" if name == encoder.trials else "predictor"
            records[str(name)] = {"role": role, **_summarize_column(frame[name], weights, has_levels)}
    table = pd.DataFrame.from_dict(records, "index").rename_axis("variable")
    return row_count, table[sorted(table.columns, key=lambda name: name == "levels")]


def _summarize_column(column: pd.Series, weights: Any, has_levels: bool) -> dict[str, Any]:
    summary: dict[str, Any] = {"missing": float(column.isna().sum())}
    is_used = column.notna().to_numpy() & (weights > 0)
    if not is_used.any():
        return summary
    column, weights = column[is_used], weights[is_used] / weights[is_used].sum()
    if has_levels:
        proportions = pd.Series(weights).groupby(column.array).sum()
        texts = [f"{format_number(level)}: {value:.0%}" for level, value in proportions.head(MAX_LISTED_LEVELS).items()]
        return summary | {"levels": "; ".join(texts + ["..."] * (len(proportions) > len(texts)))}
    mean = weights @ column
    sd = np.sqrt(weights @ (column - mean) ** 2)
    return summary | {"mean": mean, "sd": sd, "minimum": column.min(), "maximum": column.max()}


def check_residuals(fit: Fit) -> Iterator[ListItem]:
    """Tests of the quantile residuals. They ignore weights and the estimation of the parameters."""
    if fit.weight_kind is not None:
        return
    for data in _list_blocks(fit):
        if data.is_nominal or not data.has_observations:
            continue
        values, _, _, unit_indices = compute_quantile_residuals(data)
        is_same_unit, suffix = np.diff(unit_indices) == 0, f" ({data.block.name})" * bool(data.block.name)
        if data.has_random_effects:  # only different units are independent
            _, starts, sizes = np.unique(unit_indices, return_index=True, return_counts=True)
            values = values[starts + create_plot_rng().integers(sizes)]
        elif is_same_unit.sum() >= MIN_RESIDUALS:
            result = stats.pearsonr(values[:-1][is_same_unit], values[1:][is_same_unit], alternative="greater")
            text = f"Consecutive residuals of one {data.encoder.group} have correlation {result.statistic:.2f}"
            text += f", {_format_p_value(result.pvalue)}."
            advice = Message(
                t"The model takes them as independent, so the standard errors and the number of clusters are"
                t" unreliable. For a Gaussian response, add {Argument('random')} terms."
            )
            yield create_check(result.pvalue > SIGNIFICANCE_LEVEL, f"Dependence within units{suffix}", text, advice)
        if len(values) >= MIN_RESIDUALS and not data.is_binary:
            p_value = stats.shapiro(values).pvalue
            text = f"In a Shapiro-Wilk test of {len(values):,} quantile residuals, {_format_p_value(p_value)}."
            text += " The test is approximate, since the parameters are estimated."
            advice = Message("Try another distribution, further terms or more clusters.")
            yield create_check(p_value > SIGNIFICANCE_LEVEL, f"Residuals{suffix}", text, advice)


def _format_p_value(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.2g}"
