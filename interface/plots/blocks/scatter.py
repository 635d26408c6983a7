"""Scatter plots with the ellipses of normal clusters."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mixzoo.core.arrays import Array
from mixzoo.models.capabilities import HasDistances
from mixzoo.models.families.lognormal import LogNormalModel
from mixzoo.plots import layout, style
from mixzoo.plots.blocks import numeric
from mixzoo.plots.data import (
    MAX_COSTLY_DRAWS,
    MAX_POINTS,
    BlockData,
    Plot,
    compute_proportions,
    select_largest,
    subsample_rows,
)
from mixzoo.plots.labels import format_column_names, truncate_labels

LOG_TAIL_PROBABILITY = np.log(0.05)  # outside an ellipse
MAX_DISTANCE = 50  # Mahalanobis, from the nearest cluster; a farther row would shrink the clusters to dots
MAX_PAIRED_COLUMNS = 4
NOISE_STYLE: dict[str, Any] = {"linestyle": "", "marker": "x", "markersize": 3.5, "color": style.GREY}


def list_plots(block: BlockData) -> Iterator[Plot]:
    """The scatter plots, then the plots that all numeric data have."""
    yield from _list_scatter_plots(block)
    yield from numeric.list_plots(block)


def list_log_scale_plots(block: BlockData) -> Iterator[Plot]:
    """For a log-normal block, the scatter plots of the logarithms, on which its clusters are normal."""
    if isinstance(model := block.model, LogNormalModel):
        names = tuple(
            f"ln {name}" if is_log else name for name, is_log in zip(model.columns, model.log_mask, strict=True)
        )
        rows = None if block.rows is None else model.encoder.apply_log(block.rows)
        yield from _list_scatter_plots(replace(block, model=replace(model.normal_model, columns=names), rows=rows))


def _list_scatter_plots(block: BlockData) -> Iterator[Plot]:
    caption = "Each ellipse contains 95% of a fitted cluster."
    if block.rows is not None:
        caption += " Rows have the colour of their most probable cluster."
    if numeric.has_normal_moments(block):
        if len(block.encoder.variables) > 1:
            yield Plot("scatter", caption, partial(_draw_scatter, block))
        if len(block.encoder.variables) > 2:
            yield Plot("pairs", caption, partial(_draw_pairs, block))


def _draw_ellipses(axes: Axes, block: BlockData, projection: Array, center: Array | float = 0.0) -> None:
    """The clusters in the coordinates (row - `center`) @ `projection`; under a posterior, those of several draws."""
    angles, draws, all_means = np.linspace(0, 2 * np.pi, 80), block.list_draws(MAX_COSTLY_DRAWS), []
    circle = np.c_[np.cos(angles), np.sin(angles)]
    properties: Any = {"linewidth": 0.5, "alpha": 0.3} if block.parent.draws else {"linewidth": 1.2}
    for draw in draws:
        means, covariances = numeric.compute_normal_moments(draw)
        df = draw.degrees_of_freedom  # given if `covariances` are the scale matrices of t distributions
        squared_radii = -2 * LOG_TAIL_PROBABILITY if df is None else df * np.expm1(-2 * LOG_TAIL_PROBABILITY / df)
        covariances = projection.T @ covariances @ projection * np.reshape(squared_radii, (-1, 1, 1))
        all_means.append((means - center) @ projection)
        for k, (mean, covariance) in enumerate(zip(all_means[-1], covariances, strict=True)):
            eigenvalues, eigenvectors = np.linalg.eigh(covariance)
            ellipse = mean + circle * np.sqrt(abs(eigenvalues)) @ eigenvectors.T
            axes.plot(*ellipse.T, **properties, **style.get_line_style(k))
    for k, mean in enumerate(np.mean(all_means, axis=0)):
        axes.plot(*mean, marker=style.get_marker(k), color=style.get_color(k), mec=style.BLACK, ms=6.5, zorder=4)


def compute_discriminant_axes(weights: Array, means: Array, covariances: Array) -> Array:
    """Two discriminant directions (column, 2). If the means span fewer, differences in covariance give the rest."""
    scales = np.sqrt(weights @ covariances.diagonal(0, 1, 2))
    deviations = (means - weights @ means) / scales
    covariances = covariances / np.outer(scales, scales)
    eigenvalues, eigenvectors = np.linalg.eigh(np.tensordot(weights, covariances, 1))
    whitening = eigenvectors / np.sqrt(np.maximum(eigenvalues, 1e-9))
    deviations = deviations @ whitening
    covariance_deviations = whitening.T @ covariances @ whitening - np.eye(len(scales))
    between_scatter = deviations.T * weights @ deviations
    covariance_scatter = np.tensordot(weights, covariance_deviations @ covariance_deviations, 1)
    criterion = between_scatter + 1e-6 * covariance_scatter + 1e-9 * np.diag(eigenvalues)
    directions = whitening @ np.linalg.eigh(criterion)[1][:, :-3:-1]
    signs = np.sign(directions[abs(directions).argmax(axis=0), [0, 1]])
    return np.asarray(directions * signs / np.c_[scales])


def _subsample_block(block: BlockData, max_count: int) -> tuple[Array, Array, str]:
    """Encoded rows, their unweighted memberships with any noise last, and a note."""
    draws_note = "Each ellipse is that of one posterior draw. " * bool(block.parent.draws)
    if block.rows is None:
        return np.empty((0, len(block.encoder.variables))), np.empty((0, block.n_clusters)), draws_note
    indices, note = subsample_rows(block.component_memberships.sum(axis=1), max_count)
    if isinstance(block.model, HasDistances):
        distances = block.model.compute_squared_distances(block.rows[indices], block.params).min(axis=1)
        if count := int((distances > MAX_DISTANCE**2).sum()):
            indices = indices[distances <= MAX_DISTANCE**2]
            note += f"{count:,} row{'s' * (count > 1)} far from every cluster {'are' if count > 1 else 'is'} omitted. "
    memberships = block.component_memberships[indices]
    return block.rows[indices], memberships / memberships.sum(axis=1, keepdims=True), note + draws_note


def _create_legend(block: BlockData) -> style.Legend:
    legend = style.create_line_legend(block.cluster_names)
    if block.parent.mixture.blocks.noise is not None and block.rows is not None:
        legend.append((style.create_line_handle(**NOISE_STYLE), "noise"))
    return legend


def _draw_rows(axes: Axes, points: Array, labels: Array, n_clusters: int, marker_scale: float = 1) -> None:
    is_noise = labels == n_clusters
    if is_noise.any():
        axes.plot(*points[is_noise].T, **NOISE_STYLE)
    if not is_noise.all():
        style.draw_points(axes, points[~is_noise], labels[~is_noise], marker_scale)


def _draw_scatter(block: BlockData) -> Figure:
    means, covariances = numeric.compute_normal_moments(block)
    rows, memberships, note = _subsample_block(block, MAX_POINTS)
    if (is_incomplete := np.isnan(rows).any(axis=1)).any():
        incomplete_rows = rows[is_incomplete]
        weights = memberships[is_incomplete, : block.n_clusters] + 1e-12 * block.weights  # a noise row may have none
        imputed = block.model.compute_imputed_values(incomplete_rows, block.params, compute_proportions(weights))
        rows[is_incomplete] = np.where(np.isnan(incomplete_rows), imputed, incomplete_rows)
        count = len(incomplete_rows)
        note += f"Missing values in {count:,} row{'s' * (count > 1)} are replaced by their expected values. "

    projection, center = np.eye(2), np.zeros(2)
    names = truncate_labels(format_column_names(block.encoder.variables[:2]), 3.4)
    if means.shape[1] > 2:
        projection, center = compute_discriminant_axes(block.weights, means, covariances), block.weights @ means
        other_kind = "residual" if block.n_clusters > 1 else "principal"
        names = [f"{'discriminant' if j < block.n_clusters - 1 else other_kind} axis {j + 1}" for j in range(2)]
        if block.n_clusters > 1:
            note += f"The axes are the combinations of {means.shape[1]} columns that best separate the clusters."

    title, legend = block.format_title("Clusters"), _create_legend(block)
    figure, (axes,) = layout.create_figure(title, panel_size=(4.8, 3.8), legend=legend, note=note)
    _draw_rows(axes, (rows - center) @ projection, memberships.argmax(axis=1), block.n_clusters)
    _draw_ellipses(axes, block, projection, center)
    axes.set(xlabel=names[0], ylabel=names[1])
    return figure


def _draw_pairs(block: BlockData) -> Figure:
    means, covariances = numeric.compute_normal_moments(block)
    rows, memberships, row_note = _subsample_block(block, MAX_POINTS // 2)
    z_scores = numeric.standardize_means(block.weights, means, covariances.diagonal(0, 1, 2))
    indices, column_note = select_largest(block.weights @ z_scores**2, MAX_PAIRED_COLUMNS)
    grid_size, panel_width = len(indices) - 1, 1.8 if len(indices) == 4 else 2.3
    names = truncate_labels(format_column_names(block.encoder.variables[j] for j in indices), panel_width)
    figure, panels = layout.create_figure(
        block.format_title("Clusters, two columns at a time"),
        grid_size**2,
        grid_size,
        (panel_width, panel_width),
        spacing=(0.15, 0.15),
        legend=_create_legend(block),
        note=column_note + row_note,
    )
    for (row, column), axes in zip(itertools.product(range(grid_size), repeat=2), panels, strict=True):
        if column > row:
            axes.remove()
            continue
        pair = indices[[column, row + 1]]
        _draw_rows(axes, rows[:, pair], memberships.argmax(axis=1), block.n_clusters, 0.8)
        _draw_ellipses(axes, block, np.eye(means.shape[1])[:, pair])
        is_left, is_bottom = column == 0, row == grid_size - 1
        axes.set(xlabel=names[column] if is_bottom else "", ylabel=names[row + 1] if is_left else "")
        if not is_left:
            axes.sharey(panels[row * grid_size])
        if row > column:
            axes.sharex(panels[column * grid_size + column])
        axes.tick_params(labelleft=is_left, labelbottom=is_bottom)
    return figure
