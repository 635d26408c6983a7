"""Plots that apply to any component model: histograms with the fitted distributions, and cluster means."""

import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import stats

from mixzoo.core.arrays import Array, Params
from mixzoo.models.encoders.base import DataKind
from mixzoo.plots import layout, style
from mixzoo.plots.data import MAX_COSTLY_DRAWS, MAX_DRAWS, MAX_LABELS, BlockData, Estimate, Plot, select_largest
from mixzoo.plots.labels import format_column_names, truncate_label

MAX_PANELS, MAX_BINS = 12, 40
MAX_COVARIANCE_COLUMNS = 500  # above this, simulation replaces the covariance matrices


@runtime_checkable
class HasNormalMoments(Protocol):
    """A model whose clusters are normal distributions of the standardized columns."""

    location: Array
    scale: Array

    def compute_moments(self, params: Params, in_all_columns: bool, /) -> tuple[Array, Array]:
        """Means (cluster, column) and covariances (cluster, column, column) of the standardized columns."""


class _Marginals(NamedTuple):
    names: list[Any]
    means: Array  # (cluster, column)
    variances: Array  # (cluster, column)
    samples: Array | None  # (cluster, column, draw), or None for normal or t distributions
    degrees_of_freedom: Array | None = None  # (cluster) of t distributions, whose squared scales are `variances`


def list_plots(block: BlockData) -> Iterator[Plot]:
    caption = "Coloured lines are the clusters' fitted distributions times their weights; the black line is their sum."
    if block.rows is not None:
        caption += " It should follow the grey histogram of the data."
    yield Plot("margins", caption, partial(_draw_marginals, block))
    if len(block.encoder.variables) > 2 and block.n_clusters > 1:
        caption = "Each cluster's fitted means. The variables on which the marks lie far apart define the clusters."
        yield Plot("means", caption, partial(_draw_means, block))


def has_normal_moments(block: BlockData) -> bool:
    return (
        block.encoder.data_kind is DataKind.NUMERIC
        and isinstance(block.model, HasNormalMoments)
        and len(block.encoder.variables) <= MAX_COVARIANCE_COLUMNS
    )


def compute_normal_moments(block: BlockData) -> tuple[Array, Array]:
    """Means (cluster, column) and covariances (cluster, column, column) in the units of the data."""
    model = block.model
    means, covariances = model.compute_moments(block.params, True)
    return model.location + model.scale * means, covariances * np.outer(model.scale, model.scale)


def standardize_means(weights: Array, means: Array, variances: Array) -> Array:
    """`means` (cluster, column) as z-scores under the mean and variance of the mixture."""
    deviations = means - weights @ means
    return np.asarray(deviations / np.sqrt(weights @ (variances + deviations**2) + 1e-300))


def compute_marginals(block: BlockData) -> _Marginals:
    variables = block.encoder.variables
    if has_normal_moments(block):
        means, covariances = compute_normal_moments(block)
        variances = covariances.diagonal(0, 1, 2)
        return _Marginals(format_column_names(variables), means, variances, None, block.degrees_of_freedom)
    draw_count = int(np.clip(1e6 / block.n_clusters / len(variables), 200, 40_000))
    columns = [block.encoder.to_numeric_columns(rows) for rows in block.simulate_clusters(draw_count)]
    samples = np.array([list(cluster_columns.values()) for cluster_columns in columns], float)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a cluster's column may be all missing
        means, variances = np.nan_to_num(np.nanmean(samples, 2)), np.nan_to_num(np.nanvar(samples, 2))
    return _Marginals(format_column_names(columns[0]), means, variances, samples)


def list_marginal_draws(block: BlockData) -> list[BlockData]:
    """The draws over which the results of `compute_marginals` are summarized."""
    return block.list_draws(MAX_DRAWS if has_normal_moments(block) else MAX_COSTLY_DRAWS)


def compute_z_scores(block: BlockData) -> Array:
    """The standardized means (cluster, column)."""
    _, means, variances, *_ = compute_marginals(block)
    return standardize_means(block.weights, means, variances)


def draw_dot_plot(
    title: str, variables: Sequence[Any], estimate: Estimate, cluster_names: list[str], **options: Any
) -> tuple[Figure, Axes]:
    """Draw `estimate` (cluster, variable) with a row per variable. Lines join a cluster's marks if there are few."""
    values, row_height = estimate.value, float(np.clip(2.4 / len(variables), 0.2, 0.5))
    legend = style.create_line_legend(cluster_names)
    figure, (axes,) = layout.create_row_figure(title, variables, row_height, legend=legend, **options)
    line_width = 1.0 if values.size <= 125 else 0.0
    for k, x in enumerate(values):
        axes.plot(x, range(len(x)), marker=style.get_marker(k), linewidth=line_width, **style.get_line_style(k))
        style.draw_error_bars(axes, range(len(x)), estimate.get_interval(k), style.get_color(k), is_vertical=False)
    axes.grid()
    return figure, axes


def _draw_means(block: BlockData) -> Figure:
    names, means, variances, *_ = compute_marginals(block)
    z_scores = standardize_means(block.weights, means, variances)
    indices, note = select_largest(block.weights @ z_scores**2, MAX_LABELS)
    title, names = block.format_title("Means by cluster"), [names[j] for j in indices]
    estimate = Estimate.from_draws([compute_z_scores(draw)[:, indices] for draw in list_marginal_draws(block)])
    figure, axes = draw_dot_plot(title, names, estimate, block.cluster_names, note=note + block.note)
    axes.axvline(0, color=style.GREY, linewidth=0.6, zorder=1)
    axes.set_xlabel("standard deviations from the overall mean")
    return figure


def _compute_bin_edges(values: Array, is_discrete: bool, bin_count: int) -> tuple[Array, bool]:
    """Bin edges that exclude extreme tails, and whether any of `values` lie outside them."""
    minimum, low, high, maximum = np.quantile(values, [0, 0.01, 0.99, 1]) if len(values) else np.zeros(4)
    padding = (high - low) / 4 if high > low else np.inf
    low, high = max(minimum, low - padding), min(maximum, high + padding)
    is_clipped = bool(low > minimum or high < maximum)
    if is_discrete:
        bin_width = np.ceil((high - low + 1) / MAX_BINS)
        return np.arange(np.floor(low), high + bin_width + 0.5, bin_width) - 0.5, is_clipped
    return np.histogram_bin_edges([], bin_count, (low, high)), is_clipped


def _compute_histogram_density(values: Array, weights: Array, edges: Array) -> Array:
    is_observed = ~np.isnan(values)
    totals = np.histogram(values[is_observed], edges, weights=weights[is_observed])[0]
    return np.asarray(totals / np.diff(edges) / (weights @ is_observed + 1e-300))


def _compute_cluster_densities(
    marginals: _Marginals, column: int, edges: Array, is_discrete: bool
) -> tuple[Array, Array]:
    """A grid that spans `edges`, and the fitted densities (cluster, grid point) of `column` on it."""
    if marginals.samples is None:
        padding = (edges[-1] - edges[0]) / 12
        x = np.linspace(edges[0] - padding, edges[-1] + padding, 300)
        means, scales = np.c_[marginals.means[:, column]], np.c_[marginals.variances[:, column] ** 0.5]
        if marginals.degrees_of_freedom is not None:
            return x, stats.t.pdf(x, np.c_[marginals.degrees_of_freedom], means, scales)
        return x, np.exp(-(((x - means) / scales) ** 2) / 2) / scales / np.sqrt(2 * np.pi)
    edges = edges if is_discrete else np.linspace(edges[0], edges[-1], 61)
    samples = marginals.samples[:, column]
    densities = [_compute_histogram_density(sample, np.ones(len(sample)), edges) for sample in samples]
    return (edges[1:] + edges[:-1]) / 2, np.array(densities)


def _compute_weighted_densities(
    block: BlockData, columns: Array, bins: list[tuple[Array, bool]]
) -> list[tuple[Array, Array]]:
    """For each of `columns`, a grid, and on it each cluster's density times its weight, then the mixture's density."""
    marginals, results = compute_marginals(block), []
    for column, (edges, _) in zip(columns, bins, strict=True):
        x, densities = _compute_cluster_densities(marginals, column, edges, block.encoder.is_discrete)
        densities, noise_density = np.c_[block.parent.weights] * densities, block.compute_noise_density(column, x)
        results.append(
            (x, np.vstack([densities, densities.sum(axis=0) + (0 if noise_density is None else noise_density)]))
        )
    return results


def _draw_marginals(block: BlockData) -> Figure:
    names, means, variances, samples, _ = compute_marginals(block)
    indices, note = select_largest(block.weights @ standardize_means(block.weights, means, variances) ** 2, MAX_PANELS)
    is_discrete = block.encoder.is_discrete
    legend = [*style.create_line_legend(block.cluster_names, False), (style.create_line_handle(), "mixture")]

    observed, bin_count = None, MAX_BINS
    if block.rows is not None:
        observed = list(block.encoder.to_numeric_columns(block.rows).values())
        row_weights = block.component_memberships.sum(axis=1)
        bin_count = int(np.clip(1.5 * row_weights.sum() ** 0.5, 10, MAX_BINS))
        legend.append((style.create_patch_handle(style.LIGHT_GREY), "observed"))
        ranges = [observed[j][row_weights > 0] for j in indices]
    elif samples is None:
        ranges = [(means[:, j] + np.c_[[-3.5, 3.5]] * variances[:, j] ** 0.5).ravel() for j in indices]
    else:
        ranges = [samples[:, j].ravel() for j in indices]
    bins = [_compute_bin_edges(values[~np.isnan(values)], is_discrete, bin_count) for values in ranges]
    if samples is not None:
        note += "Fitted distributions are simulated. "
    if any(is_clipped for _, is_clipped in bins):
        note += "Extreme tails are omitted. "

    title = block.format_title("Fitted distributions" if observed is None else "Observed and fitted distributions")
    size = {1: (5.2, 3.2), 2: (2.9, 2.1), 4: (2.9, 2.1)}.get(len(indices), (2.0, 1.45))
    column_count = 2 if len(indices) == 4 else 3
    figure, panels = layout.create_figure(
        title, len(indices), column_count, size, left=0.9, spacing=(0.7, 0.65), legend=legend, note=note + block.note
    )
    markers: Any = {"marker": "o" if is_discrete else "", "markersize": 2.5}
    draws = [_compute_weighted_densities(draw, indices, bins) for draw in list_marginal_draws(block)]
    for j, (edges, _), axes, *curves in zip(indices, bins, panels, *draws, strict=True):
        if observed is not None:
            histogram = _compute_histogram_density(observed[j], row_weights, edges)
            axes.stairs(histogram, edges, fill=True, color=style.LIGHT_GREY)
        x, densities = curves[0][0], Estimate.from_draws([values for _, values in curves])
        axes.plot(x, densities.value[-1], color=style.BLACK, linewidth=1.9, **markers)
        style.draw_band(axes, x, densities.get_interval(-1), style.GREY)
        for k, density in enumerate(densities.value[:-1]):
            axes.plot(x, density, linewidth=1.1, **style.get_line_style(k), **markers)
            style.draw_band(axes, x, densities.get_interval(k), style.get_color(k))
        axes.set(xlabel=truncate_label(names[j], size[0] + 0.3), ylim=(0, None))
        axes.locator_params(axis="x", integer=is_discrete)
    for axes in panels[::column_count]:
        axes.set_ylabel("probability" if is_discrete else "density")
    return figure
