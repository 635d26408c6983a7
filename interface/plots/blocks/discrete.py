"""Observed and fitted profiles of ordinal and categorical variables."""

from collections.abc import Hashable, Iterator
from functools import partial
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure

from mixzoo.core.arrays import Array, Params
from mixzoo.models.encoders.base import DataKind
from mixzoo.plots import layout, style
from mixzoo.plots.blocks.numeric import draw_dot_plot
from mixzoo.plots.data import MAX_LABELS, BlockData, Estimate, Plot, compute_proportions, select_largest
from mixzoo.plots.labels import measure_max_width, truncate_label, truncate_labels
from mixzoo.plots.style import SMALL_FONT_SIZE

MAX_HORIZONTAL_BARS = 45  # per cluster


@runtime_checkable
class HasLevelProbabilities(Protocol):
    def compute_probabilities(self, params: Params) -> Array:
        """Probabilities (cluster, cell): every level of the first variable, then of the second, and so on."""


class _Profiles(NamedTuple):
    """The variables that are drawn. Each array is shaped (cluster, level)."""

    variables: list[Hashable]
    levels: list[tuple[Hashable, ...]]
    fitted: list[Array]
    bars: list[Array]  # the observed proportions, or `fitted` if there are no rows
    note: str
    draws: list[Array]  # the fitted probabilities (draw, cluster, level); one draw unless there is a posterior


def list_plots(block: BlockData) -> Iterator[Plot]:
    caption = "Bars are each cluster's fitted probabilities of the levels."
    if block.rows is not None:
        caption = (
            "Bars are the observed proportions of the levels in each cluster, and dots the fitted probabilities."
            " Where the model fits, each dot is at the end of its bar."
        )
    yield Plot("profiles", caption, partial(_draw_profiles, block))
    if _is_ordinal(block) and len(block.encoder.variables) > 2 and block.n_clusters > 1:
        caption = (
            "Each cluster's fitted mean level. The variables on which the marks lie far apart define the clusters."
        )
        yield Plot("means", caption, partial(_draw_means, block))


def _is_ordinal(block: BlockData) -> bool:
    return block.encoder.data_kind is DataKind.ORDINAL


def get_levels(block: BlockData) -> list[tuple[Hashable, ...]]:
    return [block.encoder.get_levels(j) or () for j in range(len(block.encoder.variables))]


def compute_level_tables(block: BlockData) -> list[Array]:
    """The fitted probabilities (cluster, level) of each variable."""
    boundaries = np.cumsum(list(map(len, get_levels(block))))[:-1]
    return np.split(block.model.compute_probabilities(block.params), boundaries, axis=1)


def _compute_fitted_profiles(block: BlockData) -> tuple[Array, _Profiles]:
    """The indices and profiles of the variables whose probabilities differ most among the clusters."""
    draws = [np.array(tables) for tables in zip(*map(compute_level_tables, block.list_draws()), strict=True)]
    levels, weights, tables = get_levels(block), block.weights, [values.mean(axis=0) for values in draws]
    distances = np.array([weights @ abs(table - weights @ table).sum(axis=1) for table in tables])
    indices, note = select_largest(distances, MAX_LABELS)
    variables, fitted = [block.encoder.variables[j] for j in indices], [tables[j] for j in indices]
    return indices, _Profiles(
        variables, [levels[j] for j in indices], fitted, fitted, note + block.note, [draws[j] for j in indices]
    )


def _draw_means(block: BlockData) -> Figure:
    _, profiles = _compute_fitted_profiles(block)
    means = Estimate.from_draws(np.dstack([table @ np.linspace(0, 1, table.shape[2]) for table in profiles.draws]))
    has_common_scale = len(set(get_levels(block))) == 1 and len(profiles.levels[0]) <= 11
    tick_names = profiles.levels[0] if has_common_scale else ("lowest", "highest")
    tick_spacing = 4.2 / len(tick_names)
    title = block.format_title("Mean level by cluster")
    bottom = layout.measure_x_label_height(tick_names, tick_spacing) + 0.3
    figure, axes = draw_dot_plot(
        title, profiles.variables, means, block.cluster_names, note=profiles.note, bottom=bottom
    )
    layout.set_x_labels(axes, np.linspace(0, 1, len(tick_names)), tick_names, tick_spacing)
    axes.set(xlim=(-0.04, 1.04), xlabel="fitted mean level")
    return figure


def _draw_profiles(block: BlockData) -> Figure:
    indices, profiles = _compute_fitted_profiles(block)
    legend: style.Legend = []
    if block.rows is not None:
        observed = []
        for j, levels in zip(indices, profiles.levels, strict=True):
            codes = block.rows[:, j] + 1  # 0 for a missing value
            counts = [np.bincount(codes, weights, len(levels) + 1)[1:] for weights in block.memberships.T]
            observed.append(compute_proportions(np.array(counts)))
        profiles = profiles._replace(bars=observed)
        legend = [(style.create_patch_handle(style.BAR_GREY), "observed"), (style.create_marker_handle(), "fitted")]
    has_common_scale = _is_ordinal(block) and len(set(profiles.levels)) == 1
    if has_common_scale or sum(map(len, profiles.levels)) > MAX_HORIZONTAL_BARS:
        return _draw_vertical_bars(block, profiles, legend)
    return _draw_horizontal_bars(block, profiles, legend)


def _draw_cluster_headings(axes: Axes, block: BlockData, cluster_width: float) -> None:
    placement: Any = {"xycoords": ("data", "axes fraction"), "textcoords": "offset points", "ha": "center"}
    for k, name in enumerate(truncate_labels(block.cluster_names, cluster_width - 0.05)):
        axes.annotate(f"{name}\n{block.parent.weights[k]:.0%}", (k + 0.5, 1), (0, 4), **placement)
    axes.set_xlim(0, block.n_clusters)
    axes.spines[:].set_visible(False)


def _format_level_list(levels: tuple[Hashable, ...]) -> str:
    text = " · ".join(truncate_label(level, 0.7, SMALL_FONT_SIZE) for level in levels[:60])
    return truncate_label(text, 2.4, SMALL_FONT_SIZE)


def _draw_vertical_bars(block: BlockData, profiles: _Profiles, legend: style.Legend) -> Figure:
    """A small bar chart for each variable and cluster, all on one Axes."""
    n_clusters, levels = block.n_clusters, profiles.levels
    max_level_count, has_common_levels = max(map(len, levels)), len(set(levels)) == 1
    upper_limits = [np.quantile(values, 0.975, axis=0) for values in profiles.draws]
    max_probability = max(table.max() for table in (*profiles.bars, *upper_limits))
    cluster_width = float(np.clip(5.4 / n_clusters, min(max(0.8, 0.14 * max_level_count), 1.2), 2.2))
    row_height = float(np.clip(4 / len(levels), 0.3, 1.2))
    tick_stride = int(np.ceil(0.115 * max_level_count / (0.86 * cluster_width)))
    tick_spacing = 0.86 * cluster_width / max_level_count * tick_stride
    tick_names = list(levels[0][::tick_stride])
    level_lists = [] if has_common_levels else list(map(_format_level_list, levels))
    figure, (axes,) = layout.create_row_figure(
        block.format_title("Profiles of the clusters"),
        profiles.variables,
        row_height,
        cluster_width * n_clusters,
        top=0.3,
        bottom=layout.measure_x_label_height(tick_names, tick_spacing, SMALL_FONT_SIZE) + 0.3 * has_common_levels,
        right=measure_max_width(level_lists, SMALL_FONT_SIZE) + 0.25,
        legend=legend,
        note=f"{profiles.note}The bars have a common scale, from 0 to {max_probability:.2f}.",
    )

    # The chart of cluster k and variable j occupies x from k to k + 1, and y from j - 0.5 to j + 0.5 (downwards).
    vertices, colors, fitted_points, baselines = [], [], [], []
    for j, (bars, fitted) in enumerate(zip(profiles.bars, profiles.fitted, strict=True)):
        level_count, baseline = fitted.shape[1], j + 0.42
        half_width = 0.43 / level_count
        x = np.c_[:n_clusters] + 0.07 + half_width * (1 + 2 * np.arange(level_count))
        tops = baseline - 0.84 * bars / max_probability
        vertices.extend(style.compute_rectangle_vertices(x - 0.85 * half_width, x + 0.85 * half_width, baseline, tops))
        colors += [style.get_color(k) for k in range(n_clusters) for _ in range(level_count)]
        fitted_points += list(np.stack([x, baseline - 0.84 * fitted / max_probability], axis=2))
        if (interval := Estimate.from_draws(profiles.draws[j]).interval) is not None:
            style.draw_error_bars(axes, x, baseline - 0.84 * interval / max_probability, style.BLACK)
        baselines += [[(k + 0.06, baseline), (k + 0.94, baseline)] for k in range(n_clusters)]
    axes.add_collection(LineCollection(baselines, colors="#BBBBBB", linewidths=0.5), autolim=False)
    axes.add_collection(PolyCollection(vertices, facecolors=colors, alpha=0.75, lw=0), autolim=False)
    if block.rows is not None:
        if _is_ordinal(block):
            axes.add_collection(LineCollection(fitted_points, colors=style.BLACK, linewidths=0.5), autolim=False)
        marker_size = 2.8 if row_height > 0.4 else 1.9
        axes.plot(*np.vstack(fitted_points).T, "o", color=style.BLACK, markersize=marker_size, clip_on=False)

    axes.set_xticks([])
    if has_common_levels:
        layout.set_x_labels(axes, x[:, ::tick_stride].ravel(), tick_names * n_clusters, tick_spacing, SMALL_FONT_SIZE)
        axes.set_xlabel("level")
    for j, text in enumerate(level_lists):
        axes.text(n_clusters + 0.03, j, text, size=SMALL_FONT_SIZE, va="center", color=style.DARK_GREY)
    _draw_cluster_headings(axes, block, cluster_width)
    return figure


def _draw_horizontal_bars(block: BlockData, profiles: _Profiles, legend: style.Legend) -> Figure:
    """A labelled row for each level."""
    n_clusters, title = block.n_clusters, block.format_title("Profiles of the clusters")
    names = [
        f"{variable}: {level}"
        for variable, levels in zip(truncate_labels(profiles.variables, 1.3), profiles.levels, strict=True)
        for level in truncate_labels(levels, 1.1)
    ]
    cluster_width = float(np.clip(4.8 / n_clusters, 0.85, 2.2))
    figure, (axes,) = layout.create_row_figure(
        title, names, 0.22, cluster_width * n_clusters, top=0.3, legend=legend, note=profiles.note
    )
    y, baselines = np.arange(len(names)), np.c_[:n_clusters] + 0.1
    vertices = style.compute_rectangle_vertices(
        baselines, baselines + 0.8 * np.hstack(profiles.bars), y - 0.36, y + 0.36
    )
    colors = [style.get_color(k) for k in range(n_clusters) for _ in y]
    axes.add_collection(PolyCollection(vertices, facecolors=colors, alpha=0.75, lw=0), autolim=False)
    if block.rows is not None:
        x = baselines + 0.8 * np.hstack(profiles.fitted)
        axes.plot(x.ravel(), np.tile(y, n_clusters), "o", color=style.BLACK, markersize=3)
    if (interval := Estimate.from_draws(np.dstack(profiles.draws)).interval) is not None:
        style.draw_error_bars(axes, np.tile(y, n_clusters), baselines + 0.8 * interval, style.BLACK, is_vertical=False)
    axes.hlines(np.cumsum(list(map(len, profiles.levels))) - 0.5, 0, n_clusters, "#BBBBBB", linewidth=0.5)
    ticks = baselines + np.array([0, 0.4, 0.8])
    axes.set_xticks(ticks.ravel(), ["0", "0.5", "1"] * n_clusters, size=SMALL_FONT_SIZE)
    axes.set_xlabel("probability")
    axes.grid(axis="x")
    _draw_cluster_headings(axes, block, cluster_width)
    return figure
