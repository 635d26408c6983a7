"""Plots that do not depend on the kind of data: criteria, memberships, starts and mixing weights."""

from typing import Any, cast

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from mixzoo.core.arrays import Array
from mixzoo.inference.criteria import CRITERION_NAMES
from mixzoo.inference.em.runs import find_independent_starts
from mixzoo.inference.results import Fit
from mixzoo.inference.selection.result import Selection
from mixzoo.inference.selection.table import find_unidentified
from mixzoo.models.covariates import BlocksWithCovariates
from mixzoo.models.groups.weights import GroupWeights
from mixzoo.plots import layout, style
from mixzoo.plots.data import Estimate, PlotData, compute_proportions
from mixzoo.plots.labels import truncate_label

# Darker than the palette, so that a model is not mistaken for a cluster.
MODEL_COLORS = (style.BLACK, style.RED, style.BLUE, "#997700", "#888888")
HATCHES = ("", "///", "...", "xxx")
MAX_PLOTTED_MODELS = 14  # of more, the criteria plot shows the best half as many
MAX_BANDS, MAX_COVARIATES = 600, 9


def _collect_criterion_series(selection: Selection) -> tuple[str, dict[str, tuple[pd.Series, pd.Series]]]:
    """The title, and the cluster counts and values of each line: one per model, or per criterion for one model."""
    table, column, criterion_name = selection.table, selection.ranking_column, selection.criterion_name
    groups = dict(list(table.sort_values("n_clusters").groupby("model", sort=False)))
    if len(groups) == 1:
        ((model_name, group),) = groups.items()
        columns = {criterion_name: column}
        if column == selection.criterion:  # unadjusted criteria are not on the scale of a design-adjusted one
            columns |= {label: name for name, label in CRITERION_NAMES.items() if name in table}
        series = {label: (group["n_clusters"], group[name]) for label, name in columns.items()}
        return f"Criteria for {model_name}", series
    names = table["model"].unique()
    if len(names) > MAX_PLOTTED_MODELS:
        names = table.sort_values("delta", kind="stable")["model"].unique()[: MAX_PLOTTED_MODELS // 2]
    # The blocks that every model of a mixed table has distinguish none of them.
    common_blocks = set.intersection(*(set(name.split(" x ")) for name in names))
    labels = [" x ".join(block for block in name.split(" x ") if block not in common_blocks) or name for name in names]
    series = {
        label: (groups[name]["n_clusters"], groups[name][column]) for label, name in zip(labels, names, strict=True)
    }
    families = {name.partition("(")[0] for name in series}
    if len(families) > 1 or not all(name.endswith(")") or "(" not in name for name in series):
        return f"{criterion_name} by model", series
    series = {name.partition("(")[2].removesuffix(")") or "default": values for name, values in series.items()}
    return f"{criterion_name} by model: {families.pop()}", series


def draw_criteria(selection: Selection) -> Figure:
    table, column, criterion_name = selection.table, selection.ranking_column, selection.criterion_name
    title, series = _collect_criterion_series(selection)
    line_styles: list[Any] = [
        {
            "color": MODEL_COLORS[j % len(MODEL_COLORS)],
            "marker": style.get_marker(j),
            "linestyle": style.LINE_STYLES[j // len(MODEL_COLORS) % len(style.LINE_STYLES)],
            "linewidth": 1.1,
        }
        for j in range(len(series))
    ]
    legend = [(style.create_line_handle(**line_styles[j]), name) for j, name in enumerate(series)]
    legend.append((style.create_marker_handle(markersize=9, markerfacecolor="none"), f"best {criterion_name}"))

    model_count = table["model"].nunique()
    note = f"The best {len(series)} of {model_count} models. " * (model_count > MAX_PLOTTED_MODELS)
    if failure_count := table[column].isna().sum():
        note += f"{failure_count} of {len(table)} candidates could not be fitted. "
    if "identified" in table:
        note += f"{find_unidentified(table).sum()} of {len(table)} candidates are not identified. "
    if selection.is_best_largest:
        note += "The best number of clusters is the largest tried."

    # Poor candidates can compress the best ones into one line, so a second panel zooms in on those.
    has_one_model = model_count == 1
    zoom_range = max(20, 1.15 * table["delta"].nsmallest(4).max())
    has_zoom = not has_one_model and table["delta"].max() > 6 * zoom_range
    size = (3.0 if has_zoom else 4.8, 3.2)
    figure, panels = layout.create_figure(
        title, 1 + has_zoom, 2, size, left=0.95, top=0.15 * has_zoom, legend=legend, note=note
    )
    cluster_counts, best = np.unique(table["n_clusters"]), table.loc[selection.best_index]
    for axes in panels:
        for line_style, (x, y) in zip(line_styles, series.values(), strict=True):
            axes.plot(x, y, **line_style)
        axes.plot(best["n_clusters"], best[column], "o", color=style.BLACK, markersize=13, markerfacecolor="none")
        axes.set(xticks=cluster_counts[:: 1 + len(cluster_counts) // 13], xlabel="number of clusters")
        axes.grid(axis="y")
    panels[0].set_ylabel(f"{'criterion' if has_one_model else criterion_name} (lower is better)")
    if has_zoom:
        panels[0].set_title("all candidates")
        panels[1].set(title="near the best", ylim=best[column] + zoom_range * np.array([-0.07, 1]))
    return figure


def _get_hatch(cluster: int) -> str:
    return HATCHES[cluster // len(style.PALETTE) % len(HATCHES)]


def _create_area_legend(names: list[str]) -> style.Legend:
    return [(style.create_patch_handle(style.get_color(k), hatch=_get_hatch(k)), name) for k, name in enumerate(names)]


def draw_stacked_probabilities(
    title: str, memberships: Array, names: list[str], group_noun: str = "cluster", row_noun: str = "rows"
) -> Figure:
    """A stacked bar for each row of the weighted `memberships` (row, cluster), with a width equal to its weight."""
    memberships = memberships[memberships.sum(axis=1) > 0]
    weights, probabilities = memberships.sum(axis=1), compute_proportions(memberships)
    labels, certainties = probabilities.argmax(axis=1), probabilities.max(axis=1)
    order = np.lexsort((-certainties, labels))
    edges, heights = np.r_[0, weights[order].cumsum()], probabilities[order].T
    boundaries = edges[1:-1][np.diff(labels[order]) > 0]
    confident_proportion = weights @ (certainties >= 0.8) / weights.sum()
    note = f"{confident_proportion:.1%} of the {row_noun} have a {group_noun} of probability 0.8 or more. "
    if len(order) > MAX_BANDS:
        band_edges = np.union1d(np.linspace(0, edges[-1], MAX_BANDS + 1).round(6), boundaries.round(6))
        cumulative_totals = [np.interp(band_edges, edges, np.r_[0, column.cumsum()]) for column in memberships[order].T]
        edges, heights = band_edges, compute_proportions(np.diff(cumulative_totals).T).T
        note += f"The {len(order):,} {row_noun} are averaged in about {MAX_BANDS} bands."

    legend = _create_area_legend(names)
    figure, (axes,) = layout.create_figure(title, panel_size=(5.4, 2.4), legend=legend, note=note)
    tops = np.c_[heights, heights[:, -1]].cumsum(axis=0)
    for k in reversed(range(len(names))):  # overlapping areas avoid antialiasing artifacts between them
        axes.fill_between(
            edges,
            tops[k],
            step="post",
            facecolor=style.get_color(k),
            linewidth=0,
            hatch=_get_hatch(k),
            edgecolor="white",
        )
    axes.vlines(boundaries, 0, 1, "white", linewidth=1)
    axes.set(xlim=(0, edges[-1]), ylim=(0, 1))
    axes.set(xlabel=f"{row_noun}, by most probable {group_noun} and certainty", ylabel="probability")
    return figure


def draw_starts(fit: Fit) -> Figure:
    table = fit.starts
    runs = table[np.isfinite(table["loglik"]) & ~table["status"].isin(["screening", "degenerate"])]
    runs = runs.sort_values("loglik", ascending=False)
    differences = (runs["loglik"].max() - runs["loglik"]).to_numpy()
    is_pruned, is_best = (runs["status"] == "abandoned").to_numpy(), runs["reached_best"].to_numpy()
    is_independent = find_independent_starts(runs["kind"].to_numpy())
    is_lower = is_independent & ~is_best
    categories: dict[str, Any] = {
        "from an earlier solution": (~is_independent, {"marker": ".", "color": style.GREY}),
        "reached the best": (is_independent & is_best, {"marker": "o", "color": style.BLACK}),
        "ended lower": (is_lower & ~is_pruned, {"marker": "s", "color": style.RED}),
        "stopped early": (is_lower & is_pruned, {"marker": "o", "color": style.GREY, "markerfacecolor": "none"}),
    }
    categories = {name: category for name, category in categories.items() if category[0].any()}
    legend = [
        (style.create_marker_handle(**properties), f"{name} ({mask.sum()})")
        for name, (mask, properties) in categories.items()
    ]
    note = "{} of {} independent starts reached the best value.".format(*fit.count_independent_starts())
    if len(runs) < len(table):
        note += f" {len(table) - len(runs)} screening or degenerate runs are not drawn."

    figure, (axes,) = layout.create_figure("Where the starts ended", panel_size=(4.6, 2.6), legend=legend, note=note)
    y = np.log10(1 + differences)
    for mask, properties in categories.values():
        axes.plot(np.flatnonzero(mask) + 1, y[mask], linestyle="", markeredgewidth=0.7, **properties)
    max_y = y.max(initial=0.5)
    ticks = np.r_[0, 10.0 ** np.arange(np.ceil(max_y))] if max_y > 1.5 else np.array([0, 1, 2, 5, 10, 20])
    axes.set_yticks(np.log10(1 + ticks), [f"{tick:,.0f}" for tick in ticks])
    axes.set(ylim=(1.07 * max_y, -0.07 * max_y), xlim=(0.3 - len(runs) / 50, 0.7 + 1.02 * len(runs)))
    axes.set(xlabel="runs, best first", ylabel="log-likelihood below the best")
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    axes.grid(axis="y")
    return figure


def draw_group_weights(plot_data: PlotData) -> Figure:
    """A bar for each group, divided among the clusters."""
    draws = np.array([draw.compute_group_weights() for draw in plot_data.list_draws()])
    weights, names = draws.mean(axis=0), plot_data.cluster_names
    weight_model = cast(GroupWeights, plot_data.mixture.blocks.weight_model)
    figure, (axes,) = layout.create_row_figure(
        "Mixing weights by group",
        weight_model.groups,
        float(np.clip(2.4 / weights.shape[1], 0.22, 0.5)),
        5.0,
        y_label=truncate_label(weight_model.group_column, 1.0),
        legend=_create_area_legend(names),
        note=plot_data.note + "Covariates are held at their means." * weight_model.has_covariates,
    )
    for k, (widths, left) in enumerate(zip(weights, weights.cumsum(axis=0) - weights, strict=True)):
        bars = axes.barh(
            range(len(widths)), widths, 0.75, left, color=style.get_color(k), hatch=_get_hatch(k), edgecolor="white"
        )
        texts = [f"{width:.0%}" if width >= 0.08 else "" for width in widths]
        axes.bar_label(bars, texts, label_type="center", color="white", size=style.SMALL_FONT_SIZE, weight="bold")
    boundaries = Estimate.from_draws(draws.cumsum(axis=1))
    for k in range(len(names) - 1):  # adjacent boundaries' intervals can overlap, so they alternate about the labels
        y = np.arange(weights.shape[1]) + 0.27 * (-1) ** k
        style.draw_error_bars(axes, y, boundaries.get_interval(k), style.BLACK, is_vertical=False)
    axes.set(xlim=(0, 1), xlabel="proportion of the group")
    return figure


def draw_mixing_weights(plot_data: PlotData) -> Figure:
    """A panel for each covariate, with the other covariates at their means."""
    blocks = cast(BlocksWithCovariates, plot_data.mixture.blocks)
    logit = blocks.weight_model
    columns = logit.columns[bool(blocks.groups) :]  # any groups are the first column
    covariates = columns[:MAX_COVARIATES]
    size = (4.8, 3.0) if len(covariates) == 1 else (2.5, 1.9)
    level_lists = [logit.levels[name] for name in covariates if name in logit.levels]
    label_height = max((layout.measure_x_label_height(x, size[0] / len(x)) for x in level_lists), default=0.25)
    note = plot_data.note + "Other covariates are held at their means. " * (len(columns) > 1)
    note += "The groups' log-odds are averaged. " * bool(blocks.groups)
    if len(covariates) < len(columns):
        note += f"The first {len(covariates)} of {len(columns)} covariates are drawn."
    column_count = 2 if len(covariates) == 4 else 3
    figure, panels = layout.create_figure(
        "Mixing weights against covariates",
        len(covariates),
        column_count,
        size,
        bottom=label_height + 0.3,
        spacing=(0.55, label_height + 0.45),
        legend=style.create_line_legend(plot_data.cluster_names),
        note=note,
    )
    # The index of the covariate's first term in the design matrix, not counting the intercept.
    start = max(len(blocks.groups) - 1, 0)
    for name, axes in zip(covariates, panels, strict=True):
        if levels := logit.levels.get(name):
            x, terms = np.arange(len(levels), dtype=float), np.eye(len(levels))[:, 1:]
        else:
            rows = plot_data.rows
            scaled_values = np.array([-2.0, 2.0]) if rows is None else np.unique(rows[-1][:, 1 + start])
            limits = logit.location[start] + logit.scale[start] * scaled_values[[0, -1]]
            x = np.linspace(limits[0], limits[1], 60)
            terms = np.c_[x]
            if rows is not None and len(scaled_values) == 2:
                axes.set_xticks(limits.round(10))
        span = slice(start, start + terms.shape[1])
        start = span.stop
        design = np.zeros((len(x), len(logit.location)))
        design[:, span] = (terms - logit.location[span]) / logit.scale[span]
        design, draws = np.c_[np.ones(len(x)), design], [draw.mixture.param_batch for draw in plot_data.list_draws()]
        curves = Estimate.from_draws([np.exp(blocks.compute_log_weights((design,), draw.take(0))).T for draw in draws])
        properties: Any = {"linewidth": 0.5, "markersize": 6} if levels else {"markevery": [0, -1]}
        for k, weights in enumerate(curves.value):
            (style.draw_error_bars if levels else style.draw_band)(axes, x, curves.get_interval(k), style.get_color(k))
            axes.plot(x, weights, marker=style.get_marker(k), clip_on=False, **style.get_line_style(k), **properties)
        if levels:
            stride = 1 + len(levels) // int(size[0] * 8)
            layout.set_x_labels(axes, x[::stride], levels[::stride], size[0] / len(levels) * stride)
            axes.set_xlim(-0.5, len(levels) - 0.5)
        axes.set(xlabel=truncate_label(name, size[0]), ylim=(0, 1))
    for axes in panels[::column_count]:
        axes.set_ylabel("probability of the cluster")
    return figure
