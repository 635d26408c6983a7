"""Central orderings and heat maps of ranks."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Protocol, runtime_checkable

import numpy as np
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import LinearSegmentedColormap, PowerNorm, to_rgb
from matplotlib.figure import Figure

from mixzoo.core.arrays import Array, Params
from mixzoo.plots import layout, style
from mixzoo.plots.data import MAX_COSTLY_DRAWS, MAX_LABELS, BlockData, Plot, compute_proportions, subsample_rows
from mixzoo.plots.labels import measure_max_width, truncate_labels
from mixzoo.plots.style import SMALL_FONT_SIZE

MAX_PANEL_COLUMNS = 5


@runtime_checkable
class HasCentralRankings(Protocol):
    def compute_centers(self, params: Params) -> Array:
        """The position (cluster, item), from 0, of each item in each cluster's central ranking."""


def list_plots(block: BlockData) -> Iterator[Plot]:
    caption = "Each cluster's central ordering, best first. A line follows one item from cluster to cluster."
    yield Plot("orderings", caption, partial(_draw_orderings, block))
    caption = "The darker a cell, the more often the cluster puts that item in that position; dots mark its center."
    if block.rows is not None:
        caption += " The observed and fitted maps should be similar."
    yield Plot("ranks", caption, partial(_draw_rank_heat_maps, block))


def _estimate_centers(block: BlockData) -> tuple[Array, Array]:
    """The most frequent center (cluster, item) among any draws, and the probabilities (cluster, item, position)."""
    draws = np.array([block.model.compute_centers(draw.params) for draw in block.list_draws()])
    frequencies = [np.unique(centers, axis=0, return_counts=True) for centers in draws.swapaxes(0, 1)]
    probabilities = (draws[..., np.newaxis] == np.arange(draws.shape[2])).mean(axis=0)
    return np.array([centers[counts.argmax()] for centers, counts in frequencies]), probabilities


def _format_scalar_parameters(block: BlockData) -> list[list[str]]:
    """A text for each cluster and each parameter that is one number per cluster, such as a precision."""
    datasets, texts = [block.model.params_to_dataset(draw.params) for draw in block.list_draws()], []
    for name, array in datasets[0].data_vars.items():
        if array.dims == ("cluster",) and array.dtype.kind == "f":
            draws = np.transpose([dataset[name].values for dataset in datasets])
            texts.append([f"{name} {x.mean():.2f}" + f" ± {x.std():.2f}" * (len(x) > 1) for x in draws])
    return texts


def _draw_orderings(block: BlockData) -> Figure:
    (centers, probabilities), n_clusters = _estimate_centers(block), block.n_clusters
    is_bayesian = bool(block.parent.draws)
    labels = truncate_labels(block.encoder.variables, float(np.clip(6.5 / n_clusters, 0.8, 2.2)))
    box_width = max(measure_max_width(labels) + 0.15, 0.95) + 0.5 * is_bayesian
    cluster_width = box_width + (0.55 if n_clusters < 6 else 0.25)
    half_width = box_width / cluster_width / 2  # in data coordinates
    position_count = min(len(labels), MAX_LABELS)
    note = f"The first {MAX_LABELS} of {len(labels)} positions are drawn. " if len(labels) > MAX_LABELS else ""
    if is_bayesian:
        note += "Percentages are posterior probabilities of the position; ± is a posterior standard deviation. "
    scalars = _format_scalar_parameters(block)
    figure, (axes,) = layout.create_row_figure(
        block.format_title("Central orderings"),
        range(1, position_count + 1),
        0.3 if position_count < 15 else 0.22,
        cluster_width * n_clusters,
        top=0.3 + 0.15 * len(scalars),
        bottom=0.15,
        note=note,
    )
    links = [
        [(k + half_width, start), (k + 1 - half_width, end)]
        for k in range(n_clusters - 1)
        for start, end in zip(centers[k], centers[k + 1], strict=True)
    ]
    axes.add_collection(LineCollection(links, colors="#999999", linewidths=0.8))
    y = np.arange(position_count)
    for k, cluster_name in enumerate(truncate_labels(block.cluster_names, cluster_width - 0.1)):
        color = style.get_color(k)
        boxes = style.compute_rectangle_vertices(k - half_width, k + half_width, y - 0.4, y + 0.4)
        axes.add_collection(PolyCollection(boxes, facecolors=[(*to_rgb(color), 0.2)], edgecolors=color, linewidths=0.8))
        for position, item in enumerate(np.argsort(centers[k])[:position_count]):
            text = labels[item] + f" ({probabilities[k, item, position]:.0%})" * is_bayesian
            axes.text(k, position, text, ha="center", va="center_baseline")
        parameter_lines = [texts[k] for texts in scalars]
        heading = "\n".join([cluster_name, f"{block.weights[k]:.0%}", *parameter_lines])
        axes.text(k, -0.65, heading, ha="center", va="bottom")
    axes.set(xlim=(-0.5, n_clusters - 0.5), xticks=[])
    axes.spines[:].set_visible(False)
    return figure


def compute_position_frequencies(codes: Array, weights: Array) -> Array:
    """Relative frequencies (cluster, item, position) from `Rankings.codes` and `weights` (row, cluster).

    Tied items are uniform on the positions of the tie, and unranked items on the unoccupied positions.
    A ranking of a subset is rescaled to span all positions.
    """
    n_items = codes.shape[1]
    edges = np.arange(n_items + 1)
    scale = n_items / np.maximum((codes >= 0).sum(axis=1, keepdims=True), 1)
    occupancy, totals = np.zeros(codes.shape), np.zeros((n_items, weights.shape[1], n_items))
    for j, item_codes in enumerate(codes.T[..., np.newaxis]):
        tie_sizes = (codes == item_codes).sum(axis=1, keepdims=True)
        probabilities = np.diff(np.clip((edges / scale - item_codes + 1) / tie_sizes, 0, 1)) * (item_codes > 0)
        totals[j] = weights.T @ probabilities
        occupancy += probabilities
    unoccupied = compute_proportions(np.maximum(1 - occupancy, 0))
    totals += np.einsum("ij,ik,ip->jkp", codes == 0, weights, unoccupied, optimize=True)
    return compute_proportions(totals.swapaxes(0, 1))


def _create_colormap(color: str) -> LinearSegmentedColormap:
    return LinearSegmentedColormap.from_list("", ["white", color, 0.45 * np.array(to_rgb(color))])


def _compute_heat_maps(block: BlockData) -> tuple[dict[str, Array], str]:
    """The observed and fitted frequencies (cluster, item, position) by name, and a note."""
    n_items = len(block.encoder.variables)
    heat_maps, note = {}, ""
    if block.rows is not None:
        indices, note = subsample_rows(block.memberships.sum(axis=1), max(2000, 4_000_000 // n_items**2))
        codes = block.encoder.decode(block.rows[indices]).codes
        heat_maps["observed"] = compute_position_frequencies(codes, block.memberships[indices])
    draw_count = int(np.clip(2e6 / block.n_clusters / n_items**2, 200, 3000))
    draws = block.list_draws(MAX_COSTLY_DRAWS)
    simulated = np.hstack([draw.simulate_clusters(draw_count // len(draws), seed) for seed, draw in enumerate(draws)])
    weights = np.ones((simulated.shape[1], 1))
    frequencies = [compute_position_frequencies(block.encoder.decode(rows).codes, weights) for rows in simulated]
    heat_maps["fitted"] = np.vstack(frequencies)
    note += f"Fitted frequencies are from {len(weights):,} simulated rankings per cluster. "
    if block.parent.draws:
        note += "They are posterior predictive, and a dot's area is the posterior probability of that center position. "
    return heat_maps, note


def _draw_rank_heat_maps(block: BlockData) -> Figure:
    (centers, probabilities), n_clusters, items = _estimate_centers(block), block.n_clusters, block.encoder.variables
    heat_maps, note = _compute_heat_maps(block)
    n_items = len(items)
    if n_items > MAX_LABELS:
        note = f"The {MAX_LABELS} best items are drawn. {note}"
    order = np.argsort(block.weights @ centers, kind="stable")[:MAX_LABELS]
    item_labels = truncate_labels([items[j] for j in order], font_size=SMALL_FONT_SIZE)

    has_few_items = n_items < 12
    gamma = 1.0 if has_few_items else 0.7  # with many positions, every frequency is small
    max_frequency = max(frequencies.max() for frequencies in heat_maps.values())
    greys = _create_colormap(style.GREY)
    legend: style.Legend = [
        (style.create_patch_handle(greys(fraction**gamma)), f"{fraction * max_frequency:.0%}")
        for fraction in (1.0, 0.5, 0.25, 0.1)
    ]
    legend.append((style.create_marker_handle(mfc="white", mew=0.6), "center"))

    # Clusters fill the rows evenly, and each observed map is above its fitted map.
    column_count = math.ceil(n_clusters / math.ceil(n_clusters / MAX_PANEL_COLUMNS))
    row_count = math.ceil(n_clusters / column_count) * len(heat_maps)
    size = float(np.clip(6 / column_count, 1.5, 2.4)), max(len(order) * (0.2 if has_few_items else 0.125), 1.0)
    figure, panels = layout.create_figure(
        block.format_title("Positions given to each item"),
        row_count * column_count,
        column_count,
        size,
        left=measure_max_width(item_labels, SMALL_FONT_SIZE) + 0.3,
        top=0.15,
        spacing=(0.15, 0.55),
        legend=legend,
        note=note,
    )
    ticks = np.unique(np.linspace(1, n_items, n_items if n_items < 9 else 4).round())
    cluster_names = truncate_labels(block.cluster_names, size[0] - 0.65)
    extent, marker_size = (0.5, n_items + 0.5, len(order) - 0.5, -0.5), 3.5 if has_few_items else 2.5
    for index, axes in enumerate(panels):
        row, column = divmod(index, column_count)
        k = row // len(heat_maps) * column_count + column
        if k >= n_clusters:
            axes.remove()
            continue
        source, frequencies = list(heat_maps.items())[row % len(heat_maps)]
        colormap, norm = _create_colormap(style.get_color(k)), PowerNorm(gamma, 0, max_frequency)
        axes.imshow(frequencies[k, order], colormap, norm, extent=extent, aspect="auto", interpolation="none")
        if block.parent.draws:
            y, x = np.nonzero(probabilities[k, order] >= 0.02)
            areas = 3 * marker_size**2 * probabilities[k, order][y, x]
            axes.scatter(x + 1, y, areas, "white", edgecolors=style.BLACK, linewidths=0.6)
        else:
            axes.plot(centers[k, order] + 1, range(len(order)), "wo", mec=style.BLACK, mew=0.6, ms=marker_size)
        layout.set_y_labels(axes, [] if column else item_labels)
        axes.set(xticks=ticks, title=f"{cluster_names[k]}, {source}", xlabel="position" if row == row_count - 1 else "")
        axes.tick_params(length=0, labelsize=SMALL_FONT_SIZE)
        axes.spines[:].set(visible=True, color="#BBBBBB")
    return figure
