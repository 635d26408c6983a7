"""The coefficients of a CLERE regression, by group."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from mixzoo.plots import layout, prediction, style
from mixzoo.plots.data import Plot, select_largest
from mixzoo.plots.labels import format_column_names

MAX_NAMED_COLUMNS = 30


def list_plots(estimator: Any, data: Any, y: Any) -> Iterator[Plot]:
    caption = "Each column's coefficient in the colour of its most probable group. The lines are the group means."
    yield Plot("coefficients", caption, partial(_draw_coefficients, estimator))
    if estimator.n_groups_ > 1:
        caption = "The group probabilities of the columns with the largest effects. A bar of one colour is certain."
        yield Plot("memberships", caption, partial(_draw_memberships, estimator))
    if data is not None:
        response = None if y is None else prediction.pair_response_with_rows(y, data)
        yield from prediction.list_predictive_plots(estimator.predictive(data), response)


def _format_group_names(estimator: Any) -> list[str]:
    return [f"group {k} ({weight:.0%})" for k, weight in enumerate(estimator.weights_)]


def _draw_coefficients(estimator: Any) -> Figure:
    labels, effects = estimator.coefficients_["group"].to_numpy(), estimator.coef_ * estimator.scale_
    indices = np.flatnonzero(labels >= 0)
    legend = style.create_marker_legend(_format_group_names(estimator))
    note = "Constant columns are not drawn." if len(indices) < len(labels) else ""
    figure, (axes,) = layout.create_figure("Groups of coefficients", legend=legend, note=note)
    for k, mean in enumerate(estimator.means_):
        axes.axhline(mean, color=style.get_color(k), linewidth=0.8)
    style.draw_points(axes, np.c_[indices, effects[indices]], labels[indices])
    unit = "standard deviation" if estimator.standardized_ else "unit"
    axes.set(xlabel="column index", ylabel=f"effect per {unit}")
    axes.locator_params(axis="x", integer=True)
    return figure


def _draw_memberships(estimator: Any) -> Figure:
    effects = np.abs(estimator.coef_ * estimator.scale_)
    indices, note = select_largest(effects, MAX_NAMED_COLUMNS, "columns with the largest effects")
    table = estimator.memberships_.iloc[indices[np.argsort(-effects[indices], kind="stable")]]
    group_names = _format_group_names(estimator)
    legend = [(style.create_patch_handle(style.get_color(k)), name) for k, name in enumerate(group_names)]
    column_names = format_column_names(table.index)
    figure, (axes,) = layout.create_row_figure("Groups of the columns", column_names, 0.18, legend=legend, note=note)
    starts = table.cumsum(axis=1) - table
    for k in table.columns:
        axes.barh(range(len(table)), table[k], left=starts[k], color=style.get_color(k))
    axes.set(xlim=(0, 1), xlabel="probability")
    return figure
