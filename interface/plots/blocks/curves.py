"""Curves with their cluster means, modes of variation, and functional principal components."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.figure import Figure

from mixzoo.core.arrays import Array
from mixzoo.datasets.curves.times import as_times
from mixzoo.datasets.tables.blocks import align_to_rows
from mixzoo.models.families.functional.encoders import ObservationEncoder
from mixzoo.models.families.functional.fpca import FunctionalPCA
from mixzoo.models.families.sequences.fpca import SequenceFPCA
from mixzoo.plots import layout, style
from mixzoo.plots.data import MAX_COSTLY_DRAWS, MAX_LABELS, MAX_POINTS, BlockData, Plot, subsample_rows
from mixzoo.plots.labels import format_cluster_names, truncate_label, truncate_labels

MAX_CURVES, MAX_CHANNELS, MAX_POINTS_PER_CURVE = 200, 6, 800
MAX_MODE_CHANNELS, MAX_COMPONENTS = 3, 15
MAX_INTERPOLATED_FRACTION = 1 / 3  # of the domain: no mean is drawn across a longer interval without observations
MODES_CAPTION = "The mean curve, plus and minus two standard deviations along a principal mode of variation."


class _Mode(NamedTuple):
    title: str
    color: str
    mean: Array  # (time, channel)
    offset: Array  # (time, channel): two standard deviations along an eigenfunction
    limit_draws: Array | None = None  # (draw, time, channel) of the mean plus or minus the offset, under a posterior


def list_plots(block: BlockData) -> Iterator[Plot]:
    """The mean curves, and modes of variation if the model has eigenfunctions and a variance for each."""
    functions = block.model.evaluate_functions(block.params, None, 0)
    caption = "Thick lines are the clusters' mean curves."
    if block.rows is not None:
        functions = functions.where(_find_supported_times(block, functions))
        caption += " Thin lines are the curves as the model represents them, in their most probable cluster."
    yield Plot("curves", caption, partial(_draw_curves, block, functions))
    variances = _get_mode_variances(block)
    if variances is not None and "eigenfunction" in functions:
        caption = f"{MODES_CAPTION} This is how curves differ within each cluster."
        yield Plot("modes", caption, partial(_draw_cluster_modes, block, functions, variances))


def _get_mode_variances(block: BlockData) -> Array | None:
    parameters = block.model.params_to_dataset(block.params).data_vars.values()
    return next((array.values for array in parameters if array.dims == ("cluster", "component")), None)


def _find_supported_times(block: BlockData, functions: xr.Dataset) -> xr.DataArray:
    """A mask (cluster, time, channel) of the times that lie between close observations of a cluster's curves."""
    grid, is_supported = as_times(functions["time"].values)[0], xr.ones_like(functions["mean"], bool)
    if not isinstance(block.encoder, ObservationEncoder) or block.rows is None:  # smoothed curves span the domain
        return is_supported
    times, values = block.encoder.split_rows(block.rows)
    labels = np.where(block.memberships.any(axis=1), block.memberships.argmax(axis=1), -1)
    tolerance = 1e-6 * np.ptp(grid)  # dates are rounded
    for k, channel in np.ndindex(block.n_clusters, values.shape[1]):
        observed = np.r_[-np.inf, np.unique(times[labels == k][~np.isnan(values[labels == k, channel])]), np.inf]
        previous = observed[observed.searchsorted(grid + tolerance) - 1]
        following = observed[observed.searchsorted(grid - tolerance)]
        is_supported[k, :, channel] = following - previous <= MAX_INTERPOLATED_FRACTION * np.ptp(grid)
    return is_supported


def list_fpca_plots(result: FunctionalPCA, data: Any, y: Any) -> Iterator[Plot]:
    yield Plot("modes", MODES_CAPTION, partial(_draw_fpca_modes, result))
    yield from list_score_plots(result, data, y)


def list_score_plots(result: FunctionalPCA | SequenceFPCA, data: Any, y: Any) -> Iterator[Plot]:
    caption = "Bars are each component's proportion of the variance, and the line is their cumulative sum."
    yield Plot("variance", caption, partial(_draw_explained_variance, result))
    if len(result.eigenvalues) > 1:
        caption = "Each point is a curve, at its first two scores. Similar curves lie close together."
        yield Plot("scores", caption, partial(_draw_scores, result, data, y))


def configure_time_axis(axes: Axes, times: Array, panel_width: float) -> Array:
    """Format the x axis for dates if `times` are dates, and return `times` as x coordinates."""
    if times.dtype.kind != "M":
        return times
    locator = AutoDateLocator(minticks=2, maxticks=max(5, int(panel_width * 1.5)))
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator, show_offset=panel_width > 3))
    return np.asarray(date2num(times))


def _select_channels(functions: xr.Dataset, max_count: int) -> tuple[list[Any], str]:
    names = list(functions["channel"].values)
    note = f"The first {max_count} of {len(names)} channels are drawn. " if len(names) > max_count else ""
    return names[:max_count], note


def _draw_curves(block: BlockData, functions: xr.Dataset) -> Figure:
    channels, note = _select_channels(functions, MAX_CHANNELS)
    curves = None
    if block.rows is not None:
        indices, sample_note = subsample_rows(block.memberships.sum(axis=1), MAX_CURVES, "curves")
        curves, note = block.encoder.decode(block.rows[indices]), note + sample_note
        colors = [style.get_color(k) for k in block.memberships[indices].argmax(axis=1)]
    size = (5.2, 3.2) if len(channels) == 1 else (3.3, 2.6)
    title, legend = block.format_title("Curves by cluster"), style.create_line_legend(block.cluster_names, False)
    figure, panels = layout.create_figure(title, len(channels), 2, size, legend=legend, note=note + block.note)
    times, is_supported = functions["time"].values, functions["mean"].notnull()
    means = block.estimate(lambda draw: draw.model.evaluate_functions(draw.params, None, 0)["mean"].where(is_supported))
    for channel, axes in enumerate(panels):
        x = configure_time_axis(axes, times, size[0])
        if curves is not None:
            epoch_offset = x[0] - as_times(times)[0][0]  # Matplotlib's date epoch is configurable
            points = np.stack(np.broadcast_arrays(curves.times + epoch_offset, curves.values[..., channel]), axis=2)
            stride = 1 + points.shape[1] // MAX_POINTS_PER_CURVE
            paths = [path[~np.isnan(path).any(axis=1)][::stride] for path in points]
            alpha = float(np.clip(3 / len(paths) ** 0.5, 0.2, 0.6))
            axes.add_collection(LineCollection(paths, colors=colors, lw=0.6, alpha=alpha, rasterized=len(paths) > 100))
        for k, mean in enumerate(means.value[..., channel]):
            style.draw_band(axes, x, means.get_interval(k, ..., channel), style.get_color(k))
            if means.interval is None:  # the outline would hide a narrow band
                axes.plot(x, mean, color="white", linewidth=3.6, zorder=3)
            axes.plot(x, mean, linewidth=2.2, zorder=4, **style.get_line_style(k))
        axes.set(xlabel="time", ylabel=truncate_label(channels[channel], size[1]), xmargin=0.01)
    return figure


def _draw_modes(title: str, functions: xr.Dataset, modes: list[_Mode], group_size: int, note: str) -> Figure:
    """A panel for each channel of each mode. `group_size` consecutive modes stay in the same row."""
    channels, channel_note = _select_channels(functions, MAX_MODE_CHANNELS)
    panel_count, column_count = len(modes) * len(channels), group_size * len(channels)
    if column_count <= 2 and panel_count > 8:
        column_count *= 2
    size = (2.5, 1.7) if column_count <= 2 else (1.9, 1.4)
    legend = [
        (style.create_line_handle(linewidth=2), "mean"),
        (style.create_line_handle(linestyle="--", linewidth=1), "+2 sd"),
        (style.create_line_handle(linestyle=":", linewidth=1.2), "\N{MINUS SIGN}2 sd"),
    ]
    figure, panels = layout.create_figure(
        title, panel_count, column_count, size, top=0.15, spacing=(0.75, 0.6), legend=legend, note=channel_note + note
    )
    for index, axes in enumerate(panels):
        mode, channel = modes[index // len(channels)], index % len(channels)
        x = configure_time_axis(axes, functions["time"].values, size[0])
        mean, offset = mode.mean[:, channel], mode.offset[:, channel]
        if mode.limit_draws is not None:
            axes.plot(x, mode.limit_draws[..., channel].T, color=mode.color, linewidth=0.4, alpha=0.3)
        axes.fill_between(x, mean - offset, mean + offset, color=mode.color, alpha=0.15, linewidth=0)
        axes.plot(x, mean, color=mode.color, linewidth=2)
        axes.plot(x, mean + offset, "--", x, mean - offset, ":", color=style.BLACK, linewidth=1)
        axes.set(title=mode.title, ylabel=truncate_label(channels[channel], size[1] + 0.3), xmargin=0.01)
        if index >= len(channels):
            axes.sharey(panels[channel])
            axes.autoscale(axis="y")
    for axes in panels[-column_count:]:
        axes.set_xlabel("time")
    return figure


def _compute_mode_limits(block: BlockData) -> Array:
    """The means plus and minus two standard deviations along each mode, shaped (2, cluster, mode, time, channel)."""
    functions = block.model.evaluate_functions(block.params, None, 0)
    offsets = 2 * np.sqrt(np.asarray(_get_mode_variances(block)))[..., None, None] * functions["eigenfunction"].values
    return np.asarray(functions["mean"].values[:, np.newaxis] + np.nan_to_num([offsets, -offsets]))


def _draw_cluster_modes(block: BlockData, functions: xr.Dataset, variances: Array) -> Figure:
    means, eigenfunctions = functions["mean"].values, np.nan_to_num(functions["eigenfunction"].values)
    mode_count = min(variances.shape[1], 2 if functions.sizes["channel"] == 1 else 1)
    modes, limits, note = [], None, ""
    if block.parent.draws:
        limits = np.concatenate(list(map(_compute_mode_limits, block.list_draws(MAX_COSTLY_DRAWS // 2))))
        note = "Thin lines are the limits in several posterior draws; the rest is from the most likely draw. "
    for k, name in enumerate(truncate_labels(block.cluster_names, 1.2)):
        for j, variance in enumerate(np.nan_to_num(variances[k, :mode_count])):
            title = f"{name}, {'mode' if variance else 'no mode'} {j + 1}"
            offset, limit_draws = (
                2 * np.sqrt(variance) * eigenfunctions[k, j],
                None if limits is None else limits[:, k, j],
            )
            modes.append(_Mode(title, style.get_color(k), means[k], offset, limit_draws))
    return _draw_modes(block.format_title("Modes of variation"), functions, modes, mode_count, note)


def _draw_fpca_modes(result: FunctionalPCA) -> Figure:
    functions = result.functions()
    offsets = 2 * np.sqrt(result.eigenvalues.values)[:, None, None] * functions["eigenfunction"].values
    modes = [
        _Mode(f"component {j + 1} ({proportion:.1%})", style.GREY, functions["mean"].values, offsets[j])
        for j, proportion in enumerate(result.explained_variance_ratio.values[:4])
    ]
    return _draw_modes("Modes of variation", functions, modes, 2 if functions.sizes["channel"] == 1 else 1, "")


def _draw_explained_variance(result: FunctionalPCA | SequenceFPCA) -> Figure:
    component_count = len(result.eigenvalues)
    percentages = 100 * result.explained_variance_ratio.values[:MAX_COMPONENTS]
    x = np.arange(1, len(percentages) + 1)
    note = f"The first {len(x)} of {component_count} components are drawn." if len(x) < component_count else ""
    legend = [
        (style.create_patch_handle(style.BAR_GREY), "proportion"),
        (style.create_line_handle(marker="o"), "cumulative"),
    ]
    figure, (axes,) = layout.create_figure("Variance explained", legend=legend, note=note)
    axes.bar(x, percentages, color=style.BAR_GREY)
    axes.plot(x, percentages.cumsum(), "o-", color=style.BLACK)
    axes.set(xticks=x, xlabel="component", ylabel="variance explained (%)", ylim=(0, 103))
    return figure


def _draw_scores(result: FunctionalPCA | SequenceFPCA, data: Any, y: Any) -> Figure:
    scores = result.scores if data is None else result.transform(data)
    labels, legend = np.zeros(len(scores), int), []
    if y is not None:
        groups = align_to_rows("y", y, scores[scores.dims[0]].to_index())
        labels, names = pd.factorize(groups, sort=True, use_na_sentinel=False)
        legend = style.create_marker_legend(format_cluster_names(names[:MAX_LABELS]))
    indices, note = subsample_rows(np.ones(len(scores)), MAX_POINTS, "curves")
    figure, (axes,) = layout.create_figure("Scores of the curves", panel_size=(4.6, 3.6), legend=legend, note=note)
    style.draw_points(axes, scores.values[indices, :2], labels[indices])
    first, second = result.explained_variance_ratio.values[:2]
    axes.set(xlabel=f"component 1 ({first:.1%})", ylabel=f"component 2 ({second:.1%})")
    return figure
