"""Estimates and odds ratios with their intervals, from the information matrix or a three-step analysis."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from mixzoo.inference.standard_errors.result import FIXED, LOG_ODDS_PARAMETER, StandardErrors
from mixzoo.inference.three_step.result import METHOD_TITLES, ThreeStep
from mixzoo.plots import layout, style
from mixzoo.plots.data import MAX_LABELS, select_largest
from mixzoo.plots.labels import format_cluster_names
from mixzoo.plots.uncertainty import draw_intervals, get_row_height

MAX_ODDS_RATIO = 1e4  # and its inverse: the limits of the axis


def draw_standard_errors(errors: StandardErrors) -> Figure:
    clusters = errors.keys["cluster"].unique().tolist()
    return draw_intervals("Estimates and 95% intervals", errors.table, "estimate", clusters)


def draw_outcomes(result: ThreeStep) -> Figure:
    table = result.table
    is_shown = ~table.index.get_level_values("parameter").isin([LOG_ODDS_PARAMETER, "variance"])
    title = f"{METHOD_TITLES[result.method]} estimates and 95% intervals"
    return draw_intervals(title, table[is_shown], "estimate", result.clusters)


def draw_error_odds_ratios(errors: StandardErrors) -> Figure:
    clusters = errors.keys["cluster"]
    is_reference = (errors.keys["parameter"] == LOG_ODDS_PARAMETER) & (errors.statuses == FIXED)
    return _draw_odds_ratios(errors.odds_ratios, clusters.unique().tolist(), clusters[is_reference].iloc[0])


def draw_three_step_odds_ratios(result: ThreeStep) -> Figure:
    return _draw_odds_ratios(result.odds_ratios, result.clusters, result.reference)


def _draw_odds_ratios(table: pd.DataFrame, clusters: Sequence[Hashable], reference: Hashable) -> Figure:
    """`table` is indexed by term and cluster. Its first columns are the odds ratio and its interval."""
    terms, names = table.index.unique("of"), format_cluster_names(clusters)
    indices, note = select_largest(-np.arange(len(terms)), MAX_LABELS, "first terms")
    terms = terms[indices]
    compared = [k for k, cluster in enumerate(clusters) if cluster != reference]
    full_index = pd.MultiIndex.from_tuples([(term, clusters[k]) for k in compared for term in terms])
    values = table.iloc[:, :3].reindex(full_index).to_numpy().reshape(len(compared), len(terms), 3)
    clipped = np.clip(values, 1 / MAX_ODDS_RATIO, MAX_ODDS_RATIO)
    if not np.array_equal(clipped, values, equal_nan=True):
        note += f"Values are limited to a factor of {MAX_ODDS_RATIO:,.0f}."
    legend = style.create_line_legend(names)
    figure, (axes,) = layout.create_row_figure(
        f"Odds ratios against {names[list(clusters).index(reference)]}",
        terms,
        get_row_height(len(clusters)) + 0.12,
        legend=[legend[k] for k in compared],
        note=note,
    )
    for position, (k, intervals) in enumerate(zip(compared, clipped, strict=True)):
        y = np.arange(len(terms)) + 0.8 * ((position + 0.5) / len(compared) - 0.5)
        axes.hlines(y, intervals[:, 1], intervals[:, 2], style.get_color(k), linewidth=1.3)
        axes.plot(intervals[:, 0], y, style.get_marker(k), color=style.get_color(k), markersize=3.8)
    axes.axvline(1, color=style.GREY, linewidth=0.6, zorder=1)
    limit = 1.1 * max(np.nanmax(np.maximum(clipped, 1 / clipped), initial=1), 2)
    axes.set(xscale="log", xlim=(1 / limit, limit), xlabel="odds ratio, with its 95% interval")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if limit < 30 else (1,), numticks=7))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    return figure
