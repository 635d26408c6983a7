"""Data replicated from prior or posterior draws, against the observed data."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from mixzoo.core.arrays import Array
from mixzoo.inference.bayes.draws import Draws
from mixzoo.inference.parallel import numeric_context
from mixzoo.plots import layout, style
from mixzoo.plots.data import select_largest
from mixzoo.plots.labels import format_column_names, truncate_label

REPLICATE_COUNT, MAX_ROWS, MAX_PANELS, MAX_STATISTICS = 40, 20_000, 12, 30
MAX_DISTINCT_VALUES = 20  # above this, a panel shows distribution functions in place of proportions
GRID_SIZE = 200
CHECK_COLUMNS = ("observed", "expected", "low", "high", "p_value")


def draw_replicates(draws: Draws, title: str) -> Figure:
    """A panel for each variable: its observed distribution, and that of one replicate for each of several draws."""
    rng, data, blocks = np.random.default_rng(0), draws.create_unique_data(), draws.blocks
    data = (data.subsample(MAX_ROWS, rng) if len(data) > MAX_ROWS else data).expand_rows(MAX_ROWS)
    param_batch, observed = draws.select_evenly_spaced(REPLICATE_COUNT), blocks.to_numeric_columns(data.rows)
    indices, note = select_largest(-np.arange(len(observed)), MAX_PANELS, "first variables")
    keys = list(observed)[: len(indices)]
    datasets = [[observed[key] for key in keys]]
    with numeric_context():
        for index in range(len(param_batch)):
            columns = blocks.to_numeric_columns(data.simulate_replicate(param_batch.take(index), rng).rows)
            datasets.append([columns[key].copy() for key in keys])
    levels = blocks.merge_by_variable(
        [{name: encoder.get_levels(j) for j, name in enumerate(encoder.variables)} for encoder in blocks.encoders]
    )
    note += "A unit counts as the mean of its responses." * (blocks.unit_column is not None)
    size = {1: (5.2, 3.2), 2: (2.9, 2.1), 4: (2.9, 2.1)}.get(len(keys), (2.0, 1.45))
    level_lists = [names for key in keys if (names := levels.get(key)) and len(names) <= MAX_DISTINCT_VALUES]
    height = max((layout.measure_x_label_height(names, size[0] / len(names)) for names in level_lists), default=0.25)
    legend = [
        (style.create_line_handle(linewidth=1.8), "observed"),
        (style.create_line_handle(color=style.BLUE, linewidth=0.6), f"{len(param_batch)} replicates"),
    ]
    figure, panels = layout.create_figure(
        title,
        len(keys),
        2 if len(keys) == 4 else 3,
        size,
        bottom=height + 0.3,
        spacing=(0.8, height + 0.4),
        legend=legend,
        note=note,
    )
    for key, name, axes, *samples in zip(keys, format_column_names(keys), panels, *datasets, strict=True):
        values, names = np.array(samples), levels.get(key)
        x = np.unique(values[np.isfinite(values)])
        if is_discrete := len(x) <= MAX_DISTINCT_VALUES:
            if names and np.isin(x - 1, range(len(names))).all() and len(names) <= MAX_DISTINCT_VALUES:
                x = np.arange(1, len(names) + 1)  # a level is its position, from 1
                layout.set_x_labels(axes, x, names, size[0] / len(names))
        else:
            x = _create_grid(values)
        curves = np.array([_compute_distribution_function(sample, data.counts, x) for sample in values])
        curves = np.diff(curves, prepend=0) if is_discrete else curves
        axes.plot(x, curves[1:].T, color=style.BLUE, linewidth=0.5, alpha=0.3)
        axes.plot(x, curves[0], color=style.BLACK, linewidth=1.8, marker="o" * is_discrete, markersize=3)
        axes.set(xlabel=truncate_label(name, size[0] + 0.3), ylim=(0, None))
        axes.set_ylabel("proportion" if is_discrete else "cumulative proportion")
    return figure


def _create_grid(values: Array) -> Array:
    """Points that span the observed `values[0]` and the central 90% of all replicated values."""
    is_finite = np.isfinite(values)
    limits = np.r_[values[0, is_finite[0]], np.quantile(values[is_finite], [0.05, 0.95])]
    return np.linspace(limits.min(), limits.max(), GRID_SIZE)


def _compute_distribution_function(values: Array, weights: Array, x: Array) -> Array:
    is_observed = ~np.isnan(values)
    totals = np.bincount(x.searchsorted(values[is_observed]), weights[is_observed], len(x) + 1)
    return np.asarray(totals.cumsum()[:-1] / (totals.sum() + 1e-300))


def is_check_table(result: Any) -> bool:
    """Whether `result` has the form of the result of `Posterior.check`."""
    is_table = isinstance(result, pd.DataFrame) and result.index.nlevels == 2 and len(result) > 0
    return is_table and set(CHECK_COLUMNS) <= set(result.columns)


def draw_checks(table: pd.DataFrame) -> Figure:
    """Each statistic on the scale on which its replicates' 95% range runs from -1 to 1."""
    observed, _, low, high, p_values = table[list(CHECK_COLUMNS)].to_numpy(float).T
    half_widths = np.maximum((high - low) / 2, 1e-9 * abs(observed) + 1e-300)
    positions = (observed - (low + high) / 2) / half_widths
    indices, note = select_largest(abs(positions), MAX_STATISTICS, "statistics furthest from their replicates")
    if (abs(positions[indices]) > 5).any():
        note += "Values beyond ±5 are drawn at ±5."
    names = [f"{truncate_label(name, 1.2)}: {truncate_label(text, 2.0)}" for name, text in table.index[indices]]
    legend = [
        (style.create_marker_handle(), "p ≥ 0.05"),
        (style.create_marker_handle("D", color=style.RED), "p < 0.05"),
        (style.create_patch_handle(style.LIGHT_GREY), "95% of replicates"),
    ]
    figure, (axes,) = layout.create_row_figure("Predictive checks", names, 0.21, 3.6, legend=legend, note=note)
    x, y, is_significant = positions[indices].clip(-5, 5), np.arange(len(indices)), p_values[indices] < 0.05
    axes.barh(y, 2, 0.6, -1, color=style.LIGHT_GREY)
    axes.plot(x[~is_significant], y[~is_significant], "o", color=style.BLACK)
    axes.plot(x[is_significant], y[is_significant], "D", color=style.RED)
    limit = 1.1 * max(np.nan_to_num(abs(x)).max(), 1.5)
    axes.set(xlim=(-limit, limit), xlabel="observed value, in half-widths of the replicates' range")
    return figure
