"""Each cluster's fitted mean or probabilities against each predictor, over the data."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mixzoo.core.arrays import Array
from mixzoo.plots import layout, style
from mixzoo.plots.blocks.regression.data import RegressionData, assign_bins, create_plot_rng
from mixzoo.plots.data import MAX_POINTS, Estimate, select_largest, subsample_rows
from mixzoo.plots.labels import truncate_label

MAX_PREDICTORS, MAX_PROBABILITY_PREDICTORS, MAX_OUTCOMES = 9, 4, 8
BIN_COUNT, MIN_BIN_SIZE = 6, 3

MEAN_CAPTION = (
    "Each line is a cluster's fitted mean against one predictor, with the others held fixed. Points are observations"
    " in their most probable cluster; they also vary with the other predictors."
)
PROBABILITY_CAPTION = (
    "Each line is a cluster's fitted probability against one predictor, with the others held fixed. Open marks are"
    " observed proportions in bins of that predictor, weighted by membership; they also vary with the others."
)


def draw_means(data: RegressionData) -> Figure:
    block = data.block
    columns, note = _select_columns(data, MAX_PREDICTORS)
    legend, points = style.create_line_legend(block.cluster_names), None
    if data.has_observations:
        indices, sample_note = subsample_rows(data.observations.memberships.sum(axis=1), MAX_POINTS)
        points = data.observations.take(indices)
        note += sample_note + "Points are adjusted to the same offset. " * data.adjusts_offsets
        if points.memberships.shape[1] > block.n_clusters:
            legend.append((style.create_marker_handle("x", color=style.GREY), "noise"))
    column_count = 2 if len(columns) == 4 else 3
    size = {1: (5.0, 3.4), 2: (2.8, 2.6)}.get(min(len(columns), column_count), (1.9, 1.9))
    bottom = data.measure_axis_height(columns, size[0])
    figure, panels = layout.create_figure(
        block.format_title("Fitted means"),
        len(columns),
        column_count,
        size,
        bottom=bottom,
        spacing=(0.25, bottom + 0.15),
        legend=legend,
        note=note,
    )
    for position, (column, axes) in enumerate(zip(columns, panels, strict=True)):
        if points is not None:
            labels, x = points.memberships.argmax(axis=1), points.fields.predictors[:, column]
            is_clustered = labels < block.n_clusters
            if data.get_levels(column) is not None:
                jitter = create_plot_rng().uniform(-0.4, 0.4, len(x))
                x = x + _compute_dodge(labels.clip(max=block.n_clusters - 1) + jitter, block.n_clusters)
            coordinates = np.c_[x, data.compute_shown_responses(points.fields, column)]
            style.draw_points(axes, coordinates[is_clustered], labels[is_clustered], 0.9 if len(columns) > 2 else 1)
            if not is_clustered.all():
                axes.plot(*coordinates[~is_clustered].T, "x", color=style.GREY, markersize=3)
        values, fields = data.create_grid(column)
        _draw_curves(axes, data, column, values, data.estimate(RegressionData.predict_means, fields))
        data.label_predictor_axis(axes, column, size[0])
        if position % column_count:
            axes.tick_params(labelleft=False)
        else:
            axes.set_ylabel(truncate_label(data.response_label, size[1]))
    limits = np.array([axes.get_ylim() for axes in panels])
    for axes in panels:
        axes.set_ylim(limits.min(), limits.max())
    return figure


def draw_probabilities(data: RegressionData) -> Figure:
    """A row of panels for each outcome and a column for each predictor. With one predictor, the outcomes wrap."""
    block, names = data.block, data.outcome_names
    columns, note = _select_columns(data, MAX_PROBABILITY_PREDICTORS if len(names) > 1 else MAX_PREDICTORS)
    outcomes, outcome_note = select_largest(-np.arange(len(names)), MAX_OUTCOMES, "first outcomes")
    is_matrix, panel_count = len(columns) > 1 and len(outcomes) > 1, len(columns) * len(outcomes)
    column_count = len(columns) if is_matrix else min(panel_count, 3)
    size = min(5.0, 5.6 / column_count), 1.15 if is_matrix else 3.2 if panel_count == 1 else 1.9
    bottom = data.measure_axis_height(columns, size[0])
    figure, panels = layout.create_figure(
        block.format_title("Fitted probabilities"),
        panel_count,
        column_count,
        size,
        top=0.15,
        bottom=bottom,
        spacing=(0.25, 0.35 if is_matrix else bottom + 0.3),
        legend=style.create_line_legend(block.cluster_names),
        note=note + outcome_note,
    )
    for position, column in enumerate(columns):
        values, fields = data.create_grid(column)
        probabilities = data.estimate(RegressionData.predict_probabilities, fields)
        for outcome, axes in zip(outcomes, panels[position :: len(columns)], strict=True):
            if data.has_observations:
                _draw_proportions(axes, data, column, outcome)
            curves = Estimate(probabilities.value[..., outcome], probabilities.get_interval(..., outcome))
            _draw_curves(axes, data, column, values, curves)
            data.label_predictor_axis(axes, column, size[0])
            if position == 0:
                axes.set_title(truncate_label(names[outcome], 4 if is_matrix else size[0]), loc="left", pad=3)
            if is_matrix and outcome != outcomes[-1]:
                axes.set(xlabel="", xticklabels=[])
    for index, axes in enumerate(panels):
        axes.set(ylim=(-0.04, 1.04), yticks=[0, 0.5, 1], ylabel="" if index % column_count else "probability")
        axes.tick_params(labelleft=index % column_count == 0)
    return figure


def _select_columns(data: RegressionData, max_count: int) -> tuple[list[int], str]:
    note = select_largest(-np.arange(len(data.shown_columns)), max_count, "first predictors")[1]
    columns = data.shown_columns[:max_count]
    return columns, data.block.note + note + data.describe_typical_values(columns)


def _compute_dodge(clusters: Any, n_clusters: int) -> Any:
    """The horizontal shift that separates the clusters at one level."""
    return 0.7 * ((clusters + 0.5) / n_clusters - 0.5)


def _draw_curves(axes: Axes, data: RegressionData, column: int, values: Array, curves: Estimate) -> None:
    """`curves` is shaped (value, cluster). A categorical predictor gets marks in place of lines."""
    for k, curve in enumerate(np.where(data.find_supported_values(column, values), curves.value, np.nan).T):
        if (interval := curves.get_interval(..., k)) is not None:
            interval = np.where(np.isnan(curve), np.nan, interval)
        if data.get_levels(column) is None and np.isfinite(curve).sum() > 1:
            style.draw_band(axes, values, interval, style.get_color(k))
            if interval is None:  # the outline would hide a narrow band
                axes.plot(values, curve, color="white", linewidth=3.4, zorder=3)
            axes.plot(values, curve, **style.get_line_style(k), linewidth=1.8, zorder=4)
        else:
            x = values + _compute_dodge(k, data.block.n_clusters) * (data.get_levels(column) is not None)
            style.draw_error_bars(axes, x, interval, style.BLACK)
            axes.plot(x, curve, style.get_marker(k), color=style.get_color(k), mec=style.BLACK, ms=6.5, zorder=4)


def _draw_proportions(axes: Axes, data: RegressionData, column: int, outcome: int) -> None:
    fields, _, memberships = data.observations
    x, levels = fields.predictors[:, column], data.get_levels(column)
    bins, indicators = assign_bins(x, len(levels) if levels else BIN_COUNT), data.indicate_outcomes(fields)[:, outcome]
    for k, weights in enumerate(memberships.T[: data.block.n_clusters]):
        sizes = np.bincount(bins, weights)
        is_shown = sizes >= MIN_BIN_SIZE
        centers, proportions = (np.bincount(bins, weights * v)[is_shown] / sizes[is_shown] for v in (x, indicators))
        centers += _compute_dodge(k, data.block.n_clusters) * (levels is not None)
        axes.plot(centers, proportions, style.get_marker(k), color=style.get_color(k), mfc="none", ms=4, zorder=5)
