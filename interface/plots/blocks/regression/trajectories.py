"""The repeated measures of each unit, with the mean curve and the prediction band of its cluster."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from mixzoo.aggregation.predictive import Predictive
from mixzoo.core.arrays import Array
from mixzoo.models.families.regression.encoder import Fields
from mixzoo.models.predictive_mixture import PredictiveMixture
from mixzoo.plots import layout, style
from mixzoo.plots.blocks.regression.data import Observations, RegressionData, create_plot_rng
from mixzoo.plots.data import MAX_COSTLY_DRAWS, subsample_rows
from mixzoo.plots.labels import truncate_label, truncate_labels

MAX_UNITS = 300
BAND_LEVEL = 0.9

CAPTION = (
    "Each thin line is a unit, in the panel of its most probable cluster. Thick lines are the clusters' fitted means."
    " A band shows where single observations should lie; it is not a confidence band for the mean."
)


def draw_trajectories(data: RegressionData) -> Figure:
    block, column, levels = data.block, _find_time_column(data), data.encoder.response.levels
    note, shown = block.note + data.describe_typical_values([column]), None
    legend: style.Legend = [(style.create_line_handle(linewidth=2), "mean")]
    if block.n_clusters > 1:
        legend.append((style.create_line_handle(linewidth=1, linestyle="--"), "other clusters"))
    if not data.is_binary:
        legend.append((style.create_patch_handle(style.LIGHT_GREY), f"{BAND_LEVEL:.0%} band"))
        sources = "random effects and residual variation" if data.has_random_effects else "residual variation"
        note += f"The band is the {BAND_LEVEL:.0%} prediction interval of one observation, from the cluster's {sources}"
        note += f", for {data.create_fields().trials[0]:.0f} trials. " if data.is_binomial else ". "
    if data.has_observations:
        units, sample_note = subsample_rows(np.bincount(data.observations.unit_indices), MAX_UNITS, "units")
        shown = data.observations.take(np.isin(data.observations.unit_indices, units))
        note += sample_note + "Observations are adjusted to the same offset. " * data.adjusts_offsets
    column_count = 2 if block.n_clusters == 4 else min(block.n_clusters, 3)
    size = {1: (5.0, 3.4), 2: (2.8, 2.8), 3: (1.9, 2.3)}[column_count]
    bottom = data.measure_axis_height([column], size[0])
    figure, panels = layout.create_figure(
        block.format_title(f"Trajectories by {data.encoder.group}"),
        block.n_clusters,
        column_count,
        size,
        left=0.8 if levels is None else 1.3,
        top=0.15,
        bottom=bottom,
        spacing=(0.25, bottom + 0.3),
        legend=legend,
        note=note,
    )
    values, fields = data.create_grid(column)
    is_supported, atoms = data.find_supported_values(column, values), _pool_atoms(data, fields)
    estimate = data.estimate(RegressionData.predict_means, fields)
    means = np.where(is_supported, estimate.value, np.nan)
    for k, axes in enumerate(panels):
        if not data.is_binary:
            low, high = _compute_band(atoms, k).T / fields.trials
            axes.fill_between(
                values, low, high, is_supported[:, k].tolist(), color=style.get_color(k), alpha=0.18, lw=0
            )
        if shown is not None:
            _draw_units(axes, data, shown.take(shown.memberships.argmax(axis=1) == k), column, style.get_color(k))
        for other in range(block.n_clusters):
            if other != k:
                axes.plot(values, means[:, other], "--", color=style.get_color(other), linewidth=1, zorder=3)
        if (interval := estimate.get_interval(..., k)) is not None:
            style.draw_band(axes, values, np.where(is_supported[:, k], interval, np.nan), style.BLACK)
        axes.plot(values, means[:, k], color=style.BLACK, linewidth=2, zorder=4)
        axes.set_title(f"{truncate_label(block.cluster_names[k], size[0] - 0.5)} ({block.weights[k]:.0%})", pad=3)
        data.label_predictor_axis(axes, column, size[0])
        if levels is not None:
            stride = -(-len(levels) // 10)
            axes.set_yticks(range(0, len(levels), stride), truncate_labels(levels[::stride], 0.8))
        axes.set_ylabel("" if k % column_count else truncate_label(data.response_label, size[1]))
        axes.tick_params(labelleft=k % column_count == 0)
    limits = np.array([(axes.get_xlim(), axes.get_ylim()) for axes in panels])
    for axes in panels:
        axes.set(xlim=(limits[:, 0].min(), limits[:, 0].max()), ylim=(limits[:, 1].min(), limits[:, 1].max()))
    return figure


def _find_time_column(data: RegressionData) -> int:
    """The first predictor that varies within units, preferring one with a random effect, then a numeric one."""
    encoder = data.encoder
    is_constant = np.zeros(len(encoder.predictors.columns), bool)
    if data.has_observations:
        fields, unit_indices, _ = data.observations
        is_constant = ~np.diff(fields.predictors, axis=0)[np.diff(unit_indices) == 0].any(axis=0)

    def rank_column(index: int) -> tuple[bool, ...]:
        is_random = encoder.predictors.columns[index] in encoder.random_design.columns
        return bool(is_constant[index]), not is_random, data.get_levels(index) is not None

    return min(data.shown_columns, key=rank_column)


def _pool_atoms(data: RegressionData, fields: Fields) -> PredictiveMixture:
    """The atoms (value, cluster, atom) of the prediction; under a posterior, those of several draws together."""
    draws = [RegressionData(draw).predict_atoms(fields) for draw in data.block.list_draws(MAX_COSTLY_DRAWS)]
    values, weights, scales = map(np.dstack, zip(*draws, strict=True))
    return PredictiveMixture(values, weights / len(draws), scales)


def _compute_band(atoms: PredictiveMixture, cluster: int) -> Array:
    """The limits (value, 2) for `atoms` (value, cluster, atom)."""
    means = atoms.mean[:, cluster]
    predictive = Predictive(
        means, pd.RangeIndex(len(means)), lambda span: PredictiveMixture(*(a[span, cluster] for a in atoms))
    )
    return predictive.interval(BAND_LEVEL)


def _draw_units(axes: Axes, data: RegressionData, observations: Observations, column: int, color: str) -> None:
    fields, unit_indices, _ = observations
    if len(unit_indices) == 0:
        return
    points = np.c_[fields.predictors[:, column], data.compute_shown_responses(fields, column)]
    if data.encoder.response.levels is not None or data.is_binary:  # a shift for each unit separates equal lines
        points[:, 1] += create_plot_rng().uniform(-0.08, 0.08, unit_indices.max() + 1)[unit_indices]
    lines = np.split(points[np.lexsort([points[:, 0], unit_indices])], np.flatnonzero(np.diff(unit_indices)) + 1)
    alpha = float(np.clip(4 / len(lines) ** 0.5, 0.3, 0.8))
    axes.add_collection(LineCollection(lines, colors=color, linewidths=0.6, alpha=alpha))
    if single_points := [line[0] for line in lines if len(line) == 1]:
        axes.plot(*np.transpose(single_points), ".", color=color, markersize=2.5, alpha=alpha)
