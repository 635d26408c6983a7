"""The profile plot of a latent class analysis: a line for each cluster across the items of all blocks."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mixzoo.core.arrays import Array
from mixzoo.models.capabilities import HasDistinctiveTerms
from mixzoo.models.encoders.base import DataKind
from mixzoo.models.families.exponential.counts import Bernoulli
from mixzoo.plots import layout, style
from mixzoo.plots.blocks.discrete import HasLevelProbabilities, compute_level_tables, get_levels
from mixzoo.plots.blocks.numeric import compute_marginals, list_marginal_draws, standardize_means
from mixzoo.plots.data import BlockData, Estimate, Plot, PlotData, select_largest
from mixzoo.plots.labels import format_column_names, measure_max_width, truncate_labels
from mixzoo.plots.style import SMALL_FONT_SIZE

MAX_ITEMS = 400
# In inches.
PANEL_WIDTH, PANEL_HEIGHT = 6.6, 1.9
MIN_MARK_SPACING, MAX_MARK_SPACING, MAX_NAME_WIDTH = 0.17, 0.9, 2.0
MAX_MARKS = int(PANEL_WIDTH / MIN_MARK_SPACING) - 1  # in one panel

CAPTION = "Each line is a cluster's fitted profile. The items on which the lines lie far apart define the clusters."


class Scale(NamedTuple):
    """A vertical axis. With `tick_names`, which are evenly spaced, it runs from 0 to 1."""

    label: str
    tick_names: tuple[Hashable, ...] = ()


class Item(NamedTuple):
    name: str
    values: Array  # (cluster, mark)
    levels: tuple[Hashable, ...] = ()  # of the marks, if the item has one for each level
    interval: Array | None = None  # (2, cluster, mark), under a posterior


_PROBABILITY_TICKS = ("0", "0.25", "0.5", "0.75", "1")
BINARY_SCALE = Scale("probability", _PROBABILITY_TICKS)
LEVEL_SCALE = Scale("probability of the level", _PROBABILITY_TICKS)
NUMERIC_SCALE = Scale("standardized mean")


def list_item_plots(plot_data: PlotData) -> Iterator[Plot]:
    """The profile plot, if some block has discrete answers or the model is of a mixed table."""
    blocks = [
        block
        for block in plot_data.iterate_blocks()
        if block.encoder.data_kind not in (DataKind.RANKING, DataKind.CURVES, DataKind.SEQUENCES)
        and not isinstance(block.model, HasDistinctiveTerms)
    ]
    item_count = len({(block.name, name) for block in blocks for name in block.encoder.variables})
    if item_count > 1 and (len(blocks) > 1 or _has_levels(blocks[0]) or _is_binary(blocks[0])):
        kind = f"items:{plot_data.group_name}" if plot_data.group_name else "items"
        yield Plot(kind, CAPTION, partial(_draw_items, plot_data, blocks))


def _has_levels(block: BlockData) -> bool:
    return isinstance(block.model, HasLevelProbabilities)


def _is_binary(block: BlockData) -> bool:
    return getattr(block.encoder, "support", None) == Bernoulli.support and "probability" in _get_params(block)


def _get_params(block: BlockData) -> xr.Dataset:
    dataset: xr.Dataset = block.model.params_to_dataset(block.params)
    return dataset


def _collect_items(blocks: Sequence[BlockData]) -> Iterator[tuple[Scale, Item]]:
    ordinal_levels = {
        levels
        for block in blocks
        if block.encoder.data_kind is DataKind.ORDINAL
        for levels in get_levels(block)
        if len(levels) > 2
    }
    has_common_scale = len(ordinal_levels) == 1 and max(map(len, ordinal_levels)) <= 11
    ordinal_scale = Scale("mean level", ordinal_levels.pop() if has_common_scale else ("lowest", "highest"))
    for block in blocks:
        if _has_levels(block):
            draws = [_collect_level_items(draw, ordinal_scale) for draw in block.list_draws()]
        else:
            draws = list(map(_collect_numeric_items, list_marginal_draws(block)))
        for entries in zip(*draws, strict=True):
            (scale, item), estimate = entries[0], Estimate.from_draws([item.values for _, item in entries])
            yield scale, item._replace(values=estimate.value, interval=estimate.interval)


def _collect_level_items(block: BlockData, ordinal_scale: Scale) -> Iterator[tuple[Scale, Item]]:
    names, is_ordinal = format_column_names(block.encoder.variables), block.encoder.data_kind is DataKind.ORDINAL
    has_nominal_items = not is_ordinal and max(map(len, get_levels(block))) > 2  # binary items then share their panel
    for name, levels, table in zip(names, get_levels(block), compute_level_tables(block), strict=True):
        if len(levels) <= 2 and not has_nominal_items:
            yield BINARY_SCALE, Item(f"{name} = {levels[-1]}", table[:, -1:])
        elif is_ordinal:
            yield ordinal_scale, Item(str(name), table @ np.c_[np.linspace(0, 1, len(levels))])
        else:
            for start in range(0, len(levels), MAX_MARKS):
                span = slice(start, start + MAX_MARKS)
                yield LEVEL_SCALE, Item(str(name), table[:, span], levels[span])


def _collect_numeric_items(block: BlockData) -> Iterator[tuple[Scale, Item]]:
    if _is_binary(block):
        scale, values = BINARY_SCALE, _get_params(block)["probability"].to_numpy()
        names = [f"{name} = 1" for name in format_column_names(block.encoder.variables)]
    else:
        names, means, variances, *_ = compute_marginals(block)
        scale, values = NUMERIC_SCALE, standardize_means(block.weights, means, variances)
    return ((scale, Item(str(name), values[:, [j]])) for j, name in enumerate(names))


def _count_slots(items: list[Item]) -> int:
    """The marks of `items`, and a gap after each that has levels."""
    return sum(len(item.levels) + 1 for item in items)


def _split_into_panels(items: list[Item]) -> Iterator[tuple[list[Item], float]]:
    """Panels of nearly equal numbers of `items`, each with the spacing of its marks."""
    slot_counts = np.array([_count_slots([item]) for item in items])
    name_widths = [min(measure_max_width([item.name]), MAX_NAME_WIDTH) + 0.15 if item.levels else 0 for item in items]
    capacity = max(int(PANEL_WIDTH / max(MIN_MARK_SPACING, *(name_widths / slot_counts))), slot_counts.max())
    target = slot_counts.sum() / math.ceil(slot_counts.sum() / capacity)
    panels: list[list[Item]] = [[]]
    used_counts = [0]
    for item, slot_count in zip(items, slot_counts, strict=True):
        if used_counts[-1] >= target or used_counts[-1] + slot_count > capacity:
            panels.append([])
            used_counts.append(0)
        panels[-1].append(item)
        used_counts[-1] += slot_count
    return ((panel, min(PANEL_WIDTH / max(used_counts), MAX_MARK_SPACING)) for panel in panels)


def _get_mark_names(items: list[Item]) -> list[Hashable]:
    return [name for item in items for name in item.levels or [item.name]]


def _draw_items(plot_data: PlotData, blocks: Sequence[BlockData]) -> Figure:
    entries = list(_collect_items(blocks))
    ranges = np.array([np.ptp(item.values, axis=0).max() for _, item in entries])
    indices, note = select_largest(ranges, MAX_ITEMS)
    items_by_scale = defaultdict(list)
    for index in indices:
        items_by_scale[entries[index][0]].append(entries[index][1])
    contents = [(scale, *panel) for scale, items in items_by_scale.items() for panel in _split_into_panels(items)]
    if NUMERIC_SCALE in items_by_scale:
        note += f"A standardized mean is in standard deviations from the mean of {plot_data.group_name or 'all rows'}. "

    label_height = max(
        layout.measure_x_label_height(_get_mark_names(items), spacing, SMALL_FONT_SIZE)
        for _, items, spacing in contents
    )
    width = max(spacing * _count_slots(items) for _, items, spacing in contents)
    tick_width = measure_max_width(name for scale in items_by_scale for name in truncate_labels(scale.tick_names, 1.2))
    names = [f"{name} ({weight:.0%})" for name, weight in zip(plot_data.cluster_names, plot_data.weights, strict=True)]
    figure, panels = layout.create_figure(
        f"Profile of each cluster across the items: {plot_data.group_name}".removesuffix(": "),
        len(contents),
        panel_size=(width, PANEL_HEIGHT if len(contents) > 1 else 1.5 * PANEL_HEIGHT),
        left=max(tick_width, 0.4) + 0.45,
        top=0.2 * (LEVEL_SCALE in items_by_scale),
        bottom=label_height + 0.1,
        spacing=(0, label_height + 0.35),
        legend=style.create_line_legend(names),
        note=note + plot_data.note,
    )
    for axes, (scale, items, spacing) in zip(panels, contents, strict=True):
        _draw_panel(axes, scale, items, spacing)
        box, fraction = axes.get_position(), spacing * _count_slots(items) / width
        axes.set_position((box.x0, box.y0, box.width * fraction, box.height))
    return figure


def _draw_panel(axes: Axes, scale: Scale, items: list[Item], spacing: float) -> None:
    gap = np.full((len(items[0].values), int(scale == LEVEL_SCALE)), np.nan)  # breaks the lines between items
    values = np.hstack([array for item in items for array in (item.values, gap)])
    for k, y in enumerate(values):
        axes.plot(y, marker=style.get_marker(k), linewidth=1.1, markersize=4, **style.get_line_style(k))
    positions = np.flatnonzero(~np.isnan(values[0]))
    if intervals := [item.interval for item in items if item.interval is not None]:
        for k, interval in enumerate(np.dstack(intervals).swapaxes(0, 1)):
            style.draw_error_bars(axes, positions, interval, style.get_color(k))
    layout.set_x_labels(axes, positions, _get_mark_names(items), spacing, SMALL_FONT_SIZE)
    start = 0
    for item in items if scale == LEVEL_SCALE else ():
        level_count = len(item.levels)
        (name,) = truncate_labels([item.name], spacing * (level_count + 1) - 0.05)
        axes.text(start + (level_count - 1) / 2, 1.06, name, ha="center", va="bottom")
        axes.axvspan(start - 0.7, start + level_count - 0.3, color="#F6F6F6", linewidth=0, zorder=0)
        start += level_count + 1
    if scale.tick_names:
        axes.set_yticks(np.linspace(0, 1, len(scale.tick_names)), truncate_labels(scale.tick_names, 1.2))
        axes.set_ylim(-0.04, 1.04)
    else:
        axes.axhline(0, color=style.GREY, linewidth=0.6, zorder=1)
    left = -1 if scale == LEVEL_SCALE else -0.5
    axes.set(xlim=(left, left + _count_slots(items)), ylabel=scale.label)
    axes.grid(axis="y")
