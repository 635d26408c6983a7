"""Intervals, traces, and the results of bootstrap tests."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from mixzoo.core.arrays import Array
from mixzoo.inference.bayes.posterior import Posterior
from mixzoo.inference.uncertainty.bootstrap import Bootstrap
from mixzoo.inference.uncertainty.goodness_of_fit import GoodnessOfFit
from mixzoo.inference.uncertainty.lr_test import RatioTest
from mixzoo.plots import layout, style
from mixzoo.plots.data import select_largest, subsample_rows
from mixzoo.plots.labels import format_cluster_names, truncate_label

MAX_TRACES, MAX_TRACE_DRAWS = 4, 2000
MAX_REPLICATES, MAX_STATISTICS = 500, 25


def _format_number(value: float, digits: int) -> str:
    return (f"{value:,.0f}" if 1000 <= abs(value) < 1e7 else f"{value:.{digits}g}").replace("-", "\N{MINUS SIGN}")


def draw_bootstrap_intervals(result: Bootstrap) -> Figure:
    return draw_intervals("Bootstrap 95% intervals", result.table, "estimate", list(result.jaccard.columns))


def draw_posterior_intervals(posterior: Posterior) -> Figure:
    source = "Prior" if posterior.draws.settings["engine"] == "prior" else "Posterior"
    return draw_intervals(f"{source} means and 95% intervals", posterior.intervals, "mean", posterior.clusters)


def _find_redundant_rows(table: pd.DataFrame, estimate_column: str) -> Any:
    """A mask of the rows that repeat a quantity, as symmetric entries and structural zeros of a matrix do."""
    keys = table[[estimate_column, "low"]].astype(np.float32).assign(cluster=table.index.get_level_values("cluster"))
    # Distinct parameters can have equal intervals of zero width, at a bound.
    return (keys.duplicated() & ((table["low"] < table["high"]) | (table[estimate_column] == 0))).to_numpy()


def draw_intervals(title: str, table: pd.DataFrame, estimate_column: str, clusters: Sequence[Hashable]) -> Figure:
    """`table` is indexed by parameter, `of` and cluster."""
    table = table[~table.index.duplicated()].dropna(subset=estimate_column)
    index = table.index[~_find_redundant_rows(table, estimate_column)]
    entries = index.droplevel("cluster").unique().to_frame(index=False)
    # Round robin: the first entry of every parameter is selected before the second entry of any.
    entry_numbers = entries.groupby("parameter").cumcount().to_numpy()
    indices, note = select_largest(-entry_numbers, int(10 / get_row_height(len(clusters))), "first parameters")
    selected = list(entries.iloc[indices].itertuples(index=False, name=None))
    full_index = pd.MultiIndex.from_tuples([(*entry, cluster) for entry in selected for cluster in clusters])
    intervals = table.reindex(full_index)[[estimate_column, "low", "high"]].to_numpy().reshape(len(selected), -1, 3)
    bounds = table.groupby("parameter").agg({"low": "min", "high": "max"}).loc[[name for name, _ in selected]]
    has_unit_scale = ((bounds["low"] >= 0) & (bounds["high"] <= 1) & (bounds["high"] > 0.3)).to_numpy()
    names = [f"{parameter}: {variable}" if variable else parameter for parameter, variable in selected]
    return draw_rescaled_intervals(title, names, intervals, format_cluster_names(clusters), note, has_unit_scale)


def get_row_height(n_clusters: int) -> float:
    return max(0.26, 0.075 * n_clusters + 0.12)


def draw_rescaled_intervals(
    title: str, names: list[Any], intervals: Array, cluster_names: list[str], note: str, has_unit_scale: Any = False
) -> Figure:
    """Draw `intervals` (name, cluster, 3) of estimate, low and high, with a separate scale for each name.

    The scale spans the name's intervals, or 0 to 1 where `has_unit_scale` is true.
    """
    minima = np.where(has_unit_scale, 0, np.nanmin(intervals, axis=(1, 2)))
    maxima = np.where(has_unit_scale, 1, np.nanmax(intervals, axis=(1, 2)))
    rescaled = (intervals - minima[:, None, None]) / np.where(maxima > minima, maxima - minima, 1)[:, None, None]
    note += "Each row has a separate scale, between the numbers at its ends."
    n_clusters, legend = len(cluster_names), style.create_line_legend(cluster_names)
    figure, (axes,) = layout.create_row_figure(
        title, names, get_row_height(n_clusters), 4.8, bottom=0.1, legend=legend, note=note
    )
    axes.barh(np.arange(len(names)), 1.04, 0.88, -0.02, color="#F3F3F3")
    for k, (estimates, low, high) in enumerate(rescaled.transpose(1, 2, 0)):
        y = np.arange(len(names)) + 0.8 * ((k + 0.5) / n_clusters - 0.5)
        axes.hlines(y, low, high, style.get_color(k), linewidth=1.3)
        axes.plot(estimates, y, style.get_marker(k), color=style.get_color(k), markersize=3.8)
    text_style: Any = {"va": "center", "size": style.SMALL_FONT_SIZE, "color": style.DARK_GREY}
    for j, (minimum, maximum) in enumerate(zip(minima, maxima, strict=True)):
        # Enough significant digits to distinguish the two limits.
        digits = int(np.clip(np.log10(abs(maximum) / (maximum - minimum or np.inf) + 1) + 2.5, 3, 6))
        axes.text(-0.035, j, _format_number(minimum, digits), ha="right", **text_style)
        axes.text(1.035, j, _format_number(maximum, digits), **text_style)
    axes.set(xlim=(-0.22, 1.2), xticks=[])
    axes.spines[:].set_visible(False)
    return figure


def draw_traces(posterior: Posterior) -> Figure:
    draws, coords = posterior.draws, posterior.draws.get_coords()
    draw_count = len(draws.param_batch)
    series = {"log-likelihood": draws.sample_stats["loglik"][:, np.newaxis]}
    for name, (dims, values, is_discrete) in draws.get_variables().items():
        if not is_discrete and len(series) < MAX_TRACES:
            label = ", ".join([name, *(str(coords[dim][0]) for dim in dims)])
            series[label] = values.reshape(draw_count, len(draws.clusters), -1)[..., 0]
    stride, chain_length = math.ceil(draw_count / MAX_TRACE_DRAWS), draw_count / draws.n_chains
    x = np.arange(0, draw_count, stride)
    note = f"One draw in {stride} is drawn." if stride > 1 else ""
    legend = style.create_line_legend(format_cluster_names(draws.clusters), False)
    figure, panels = layout.create_figure(
        "Traces of the chains", len(series), 1, (5.4, 1.0), top=0.15, spacing=(0, 0.35), legend=legend, note=note
    )
    for (name, values), axes in zip(series.items(), panels, strict=True):
        for k, trace in enumerate(values[x].T):
            axes.plot(x, trace, color=style.GREY if axes is panels[0] else style.get_color(k), lw=0.4, alpha=0.85)
        for chain in range(1, draws.n_chains):
            axes.axvline(chain * chain_length, color=style.BLACK, linewidth=0.6)
        axes.set(xlim=(0, draw_count), xticks=[])
        axes.set_title(truncate_label(name, 5), loc="left", pad=3)
    panels[-1].set_xticks(chain_length * (np.arange(draws.n_chains) + 0.5), map(str, range(draws.n_chains)))
    panels[-1].set_xlabel(f"chain ({chain_length:,.0f} draws each)")
    return figure


def draw_stability(result: Bootstrap) -> Figure:
    indices, note = subsample_rows(np.ones(len(result.jaccard)), MAX_REPLICATES, "replicates")
    legend = [
        (style.create_marker_handle(color=style.GREY, markersize=3), "replicate"),
        (style.create_marker_handle("|", markersize=10, mew=2), "mean"),
    ]
    names = format_cluster_names(result.jaccard)
    figure, (axes,) = layout.create_row_figure("Stability of the clusters", names, 0.42, legend=legend, note=note)
    jitter = np.random.default_rng(0).uniform(-0.28, 0.28, len(indices))
    for k, jaccard in enumerate(result.jaccard.to_numpy().T):
        axes.plot(jaccard[indices], k + jitter, "o", color=style.get_color(k), markersize=3, mew=0, alpha=0.6)
        axes.plot(jaccard.mean(), k, "|", color=style.BLACK, markersize=20, markeredgewidth=2)
    for threshold in (0.6, 0.85):
        axes.axvline(threshold, color=style.GREY, linewidth=0.7, linestyle=":")
    axes.set(xlim=(0, 1.02), xticks=[0, 0.2, 0.4, 0.6, 0.85, 1], xlabel="Jaccard index with the fitted cluster")
    return figure


def draw_ratio_test(test: RatioTest) -> Figure:
    legend = [
        (style.create_patch_handle(style.BAR_GREY), f"{len(test.replicates):,} replicates"),
        (style.create_line_handle(color=style.RED, linewidth=2), "observed"),
    ]
    title = f"{test.describe_hypotheses()}: p = {test.p_value:.3g}"
    figure, (axes,) = layout.create_figure(title, panel_size=(4.8, 2.8), legend=legend)
    maximum = max(test.replicates.max(), 1e-3)
    bin_count = max(1, int(min(len(test.replicates) ** 0.5 * 1.5, 100 * maximum / max(test.statistic, maximum))))
    axes.hist(test.replicates, bin_count, range=(0, maximum), color=style.BAR_GREY, edgecolor="white", linewidth=0.4)
    axes.axvline(test.statistic, color=style.RED, linewidth=2)
    axes.set(xlabel="twice the log-likelihood ratio", ylabel="replicates")
    axes.locator_params(axis="y", integer=True)
    return figure


def draw_residuals(check: GoodnessOfFit) -> Figure:
    magnitudes = abs(check.margins["residual"].to_numpy())
    indices, note = select_largest(magnitudes, MAX_STATISTICS, "statistics with the largest residuals")
    if (magnitudes[indices] > 10).any():
        note += "Residuals beyond ±10 are drawn at ±10."
    table = check.margins.iloc[indices]
    names = [f"{truncate_label(name, 1.6)}: {truncate_label(statistic, 1.6)}" for name, statistic in table.index]
    legend = [
        (style.create_marker_handle(), "p ≥ 0.05"),
        (style.create_marker_handle("D", color=style.RED), "p < 0.05"),
        (style.create_patch_handle("#EBEBEB"), "within ±2"),
    ]
    title = f"Fit of the margins: p = {check.p_values['margins']:.3g}"
    figure, (axes,) = layout.create_row_figure(title, names, 0.21, 3.6, legend=legend, note=note)
    x, y = table["residual"].clip(-10, 10).to_numpy(), np.arange(len(table))
    is_significant = table["p_value"].to_numpy() < 0.05
    axes.axvspan(-2, 2, color="#EBEBEB", linewidth=0)
    axes.hlines(y, 0, x, style.GREY, linewidth=0.8)
    axes.axvline(0, color=style.GREY, linewidth=0.6)
    axes.plot(x[~is_significant], y[~is_significant], "o", color=style.BLACK)
    axes.plot(x[is_significant], y[is_significant], "D", color=style.RED)
    limit = 1.1 * max(abs(x).max(), 3)
    axes.set(xlim=(-limit, limit), xlabel="observed minus expected, in standard errors")
    return figure


def draw_dependence(check: GoodnessOfFit) -> Figure:
    """The lower triangle of the matrix of residual correlations."""
    pairs = check.pairs
    names = pd.Index(dict.fromkeys(name for pair in pairs.index for name in pair))
    columns = names.get_indexer(pairs.index.get_level_values(0))
    rows = names.get_indexer(pairs.index.get_level_values(1)) - 1
    residuals = (pairs["correlation"] - pairs["expected"]).to_numpy()
    matrix = np.full((len(names) - 1, len(names) - 1), np.nan)
    matrix[rows, columns] = residuals

    cell_size = float(np.clip(3 / len(matrix), 0.17, 1.2))
    width = cell_size * len(matrix)
    figure, (axes,) = layout.create_row_figure(
        f"Unexplained dependence: p = {check.p_values['pairs']:.3g}",
        names[1:],
        cell_size,
        width,
        bottom=layout.measure_x_label_height(names[:-1], cell_size) + 0.1,
        right=1.2,
        note="A dot marks a pair with p < 0.05.",
    )
    colormap = LinearSegmentedColormap.from_list("", [style.BLUE, "#F4F4F4", "#993344"])
    limit = max(np.nan_to_num(abs(residuals)).max(), 0.1)
    image = axes.imshow(matrix, colormap, vmin=-limit, vmax=limit, aspect="auto", interpolation="none")
    is_significant = pairs["p_value"].to_numpy() < 0.05
    axes.plot(columns[is_significant], rows[is_significant], "o", color=style.BLACK, mec="white", mew=0.4, ms=3.5)
    layout.set_x_labels(axes, range(len(matrix)), names[:-1], cell_size)
    axes.spines[:].set_visible(False)
    colorbar = figure.colorbar(image, axes.inset_axes((1 + 0.15 / width, 0, 0.13 / width, 1)))
    colorbar.set_label("excess correlation")
    return figure
