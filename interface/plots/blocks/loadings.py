"""The loadings of a model with factors: a panel for each factor."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from mixzoo.core.arrays import Array
from mixzoo.models.families.latent_trait.loadings import LoadingConstraint
from mixzoo.plots import layout, style
from mixzoo.plots.data import MAX_COSTLY_DRAWS, MAX_LABELS, BlockData, Plot, select_largest
from mixzoo.plots.labels import format_column_names, measure_max_width, truncate_labels

MAX_PANELS_PER_ROW = 5
CAPTION = (
    "Standardized loadings in the varimax rotation: how strongly each variable depends on each factor within a cluster."
    " Each cluster's factors are sorted by the variance that they explain."
)


def list_plots(block: BlockData) -> Iterator[Plot]:
    if any(isinstance(spec.constraint, LoadingConstraint) for spec in block.model.parameter_specs.values()):
        yield Plot("loadings", CAPTION, partial(_draw_loadings, block))


def _compute_loadings(block: BlockData) -> Array:
    return np.asarray(block.model.params_to_dataset(block.params)["standardized_loading"])


def _draw_loadings(block: BlockData) -> Figure:
    estimate = block.estimate(_compute_loadings, MAX_COSTLY_DRAWS)
    communalities = block.weights @ (estimate.value**2).sum(axis=2)
    indices, note = select_largest(communalities, MAX_LABELS, "variables with the largest loadings")
    names = truncate_labels(format_column_names([block.encoder.variables[j] for j in indices]), 2.0)
    figure, panels = layout.create_figure(
        block.format_title("Loadings"),
        estimate.value.shape[2],
        MAX_PANELS_PER_ROW,
        (2.2, max(0.22 * len(names), 1.5)),
        left=measure_max_width(names) + 0.3,
        top=0.15,
        spacing=(0.35, 0.9),
        legend=style.create_line_legend(block.cluster_names),
        note=note + block.note,
    )
    for factor, axes in enumerate(panels):
        for k, loadings in enumerate(estimate.value):
            positions, color = np.arange(len(names)) + 0.6 * ((k + 0.5) / block.n_clusters - 0.5), style.get_color(k)
            axes.plot(loadings[indices, factor], positions, style.get_marker(k), color=color)
            if estimate.interval is not None:
                axes.hlines(positions, *estimate.interval[:, k, indices, factor], color=color, linewidth=0.8)
        axes.axvline(0, color=style.GREY, linewidth=0.6, zorder=1)
        axes.set(xlim=(-1.08, 1.08), ylim=(len(names) - 0.5, -0.5), xticks=[-1, 0, 1], xlabel="standardized loading")
        axes.set_yticks(range(len(names)), [""] * len(names) if factor % MAX_PANELS_PER_ROW else names)
        axes.set_title(f"factor {factor + 1}", loc="left", pad=3)
        axes.grid(axis="y")
    return figure
