"""The plot of a block with too many columns to show: the most distinctive terms of each cluster."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from mixzoo.plots import layout, style
from mixzoo.plots.data import BlockData, Plot, select_largest
from mixzoo.plots.labels import format_column_names, measure_max_width, truncate_label, truncate_labels

TERM_COUNT, MAX_PANELS = 10, 24


def list_plots(block: BlockData) -> Iterator[Plot]:
    caption = "The terms that distinguish each cluster most. A black mark is the term's mean over the clusters."
    yield Plot("terms", caption, partial(_draw_terms, block))


def _draw_terms(block: BlockData) -> Figure:
    name, terms, values, reference_values = block.model.find_distinctive_terms(block.params, TERM_COUNT)
    clusters, note = select_largest(block.weights, MAX_PANELS, "largest clusters")
    labels = [truncate_labels(format_column_names(terms[k]), 1.3) for k in clusters]
    label_width = measure_max_width(label for cluster_labels in labels for label in cluster_labels)
    figure, panels = layout.create_figure(
        block.format_title("Most distinctive terms"),
        len(clusters),
        3 if len(clusters) <= 9 else 4,
        (1.7, 1.8),
        left=label_width + 0.3,
        top=0.2,
        spacing=(label_width + 0.35, 0.85),
        note=note,
    )
    positions = np.arange(values.shape[1])
    for k, cluster_labels, axes in zip(clusters, labels, panels, strict=True):
        axes.barh(positions, values[k], color=style.get_color(k))
        axes.plot(reference_values[k], positions, "|", color=style.BLACK)
        axes.set_yticks(positions, cluster_labels)
        axes.set(xlabel=name, ylim=(len(positions) - 0.4, -0.6))
        axes.set_title(f"{truncate_label(block.cluster_names[k], 1.3)} ({block.weights[k]:.0%})")
    return figure
