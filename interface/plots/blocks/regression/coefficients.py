"""A panel for each coefficient, with its estimate and interval in each cluster."""

import numpy as np
from matplotlib.figure import Figure

from mixzoo.inference.regression_estimates import tabulate_coefficients
from mixzoo.inference.results import Fit
from mixzoo.inference.standard_errors.result import INTERCEPT
from mixzoo.plots import layout, style
from mixzoo.plots.data import BlockData, Estimate, select_largest
from mixzoo.plots.labels import truncate_labels

MAX_COEFFICIENTS, COLUMN_COUNT, PANEL_WIDTH = 30, 3, 1.9

CAPTION = (
    "Each cluster's coefficients on the scale of the linear predictor, with 95% intervals where there are standard"
    " errors. The dotted line is 0. Each panel has its own scale."
)


def draw_coefficients(block: BlockData) -> Figure:
    mixture = block.parent.mixture
    errors = mixture.quick_standard_errors if isinstance(mixture, Fit) else ""
    table = tabulate_coefficients(mixture, block.index, None if isinstance(errors, str) else errors)
    table = table.reindex(columns=[*table.columns.union(["low", "high"], sort=False)])
    if draws := block.parent.draws:
        summary = Estimate.from_draws([tabulate_coefficients(draw, block.index, None)["estimate"] for draw in draws])
        table["estimate"] = summary.value
        table[["low", "high"]] = np.nan if summary.interval is None else summary.interval.T
    entries = list(table.groupby("of", sort=False))
    note = block.note + select_largest(-np.arange(len(entries)), MAX_COEFFICIENTS, "first coefficients")[1]
    if table["low"].isna().any():
        note += "An open mark has no standard error."
    entries = entries[:MAX_COEFFICIENTS]
    figure, panels = layout.create_figure(
        "Coefficients" if block.parent.group_index is not None else block.format_title("Coefficients"),
        len(entries),
        COLUMN_COUNT,
        (PANEL_WIDTH, 0.14 * block.n_clusters + 0.25),
        left=0.35,
        right=0.3,
        top=0.15,
        bottom=0.35,
        spacing=(0.4, 0.6),
        legend=style.create_line_legend(block.cluster_names),
        note=note,
    )
    titles = truncate_labels(
        [name + " (shared)" * bool(rows["is_shared"].all()) for name, rows in entries], PANEL_WIDTH
    )
    for title, (_, rows), axes in zip(titles, entries, panels, strict=True):
        for k, (estimate, low, high) in enumerate(rows[["estimate", "low", "high"]].to_numpy(float)):
            color = style.get_color(k)
            axes.plot([low, high], [k, k], color=color)
            axes.plot(estimate, k, style.get_marker(k), color=color, mfc="none" if np.isnan(low) else color)
        if rows["term"].iloc[0] != INTERCEPT:
            axes.plot([0, 0], [-0.7, block.n_clusters], ":", color=style.GREY, linewidth=0.8, zorder=1)
        axes.set(ylim=(block.n_clusters - 0.3, -0.7), yticks=[])
        axes.set_title(title, loc="left", pad=3)
        axes.spines["left"].set_visible(False)
    return figure
