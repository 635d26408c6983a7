"""Colours, markers and legend handles, and the drawing primitives that several plots share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from mixzoo.core.arrays import Array

# Okabe and Ito's colours without yellow and black, then four of Paul Tol's.
PALETTE = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#332288", "#DDCC77", "#882255", "#777777")
MARKERS = "os^DvP<X>*h"
LINE_STYLES = ("-", "--", ":", "-.")
BLACK, DARK_GREY, GREY, BAR_GREY, LIGHT_GREY = "#222222", "#555555", "#777777", "#AAAAAA", "#DDDDDD"
BLUE, RED = "#004488", "#BB5566"  # for marks that do not belong to a cluster
FONT_SIZE, SMALL_FONT_SIZE = 9, 8  # points

RC_PARAMS: Any = {
    "text.parse_math": False,  # each Text stores this, so a "$" in a label is literal whenever the figure is drawn
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-4, 6),
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": False,
    "axes.axisbelow": True,
    "axes.linewidth": 0.6,
    "axes.titley": 1.0,  # automatic positioning would measure the tick labels at every draw
    "grid.color": "#EBEBEB",
    "lines.linewidth": 1.4,
    "lines.markersize": 4.5,
    **dict.fromkeys(("figure.facecolor", "axes.facecolor"), "white"),
    **dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"), BLACK),
    **dict.fromkeys(("font.size", "axes.titlesize", "axes.labelsize", "legend.fontsize"), FONT_SIZE),
    **dict.fromkeys(("xtick.labelsize", "ytick.labelsize", "legend.title_fontsize"), FONT_SIZE),
}

Legend = list[tuple[Any, str]]  # handles and their labels


def get_color(cluster: int) -> str:
    return PALETTE[cluster % len(PALETTE)]


def get_marker(cluster: int) -> str:
    return MARKERS[cluster % len(MARKERS)]


def get_line_style(cluster: int) -> dict[str, Any]:
    return {"color": get_color(cluster), "linestyle": LINE_STYLES[cluster // len(PALETTE) % len(LINE_STYLES)]}


def create_line_handle(**properties: Any) -> Line2D:
    return Line2D([], [], **{"color": BLACK, **properties})


def create_marker_handle(marker: str = "o", **properties: Any) -> Line2D:
    return create_line_handle(marker=marker, linestyle="", **properties)


def create_patch_handle(color: Any, **properties: Any) -> Patch:
    return Patch(facecolor=color, edgecolor="white", linewidth=0, **properties)


def create_line_legend(cluster_names: Sequence[str], has_markers: bool = True) -> Legend:
    return [
        (create_line_handle(**get_line_style(k), marker=get_marker(k) if has_markers else ""), name)
        for k, name in enumerate(cluster_names)
    ]


def create_marker_legend(cluster_names: Sequence[str]) -> Legend:
    return [(create_marker_handle(get_marker(k), color=get_color(k)), name) for k, name in enumerate(cluster_names)]


def compute_rectangle_vertices(left: Any, right: Any, bottom: Any, top: Any) -> Any:
    """Vertices (rectangle, 4, 2) for a PolyCollection. The arguments broadcast."""
    left, right, bottom, top = map(np.ravel, np.broadcast_arrays(left, right, bottom, top))
    return np.stack([np.c_[left, left, right, right], np.c_[bottom, top, top, bottom]], axis=2)


def draw_band(axes: Axes, x: Any, interval: Array | None, color: str) -> None:
    """Shade `interval` (2, point) along `x`, unless it is None."""
    if interval is not None:
        axes.fill_between(x, interval[0], interval[1], color=color, alpha=0.25, linewidth=0, zorder=1.9)


def draw_error_bars(axes: Axes, positions: Any, interval: Array | None, color: str, is_vertical: bool = True) -> None:
    """A line across `interval` (2, ...) at each of `positions`, unless it is None."""
    if interval is not None:
        draw_lines = axes.vlines if is_vertical else axes.hlines
        draw_lines(np.ravel(positions), interval[0].ravel(), interval[1].ravel(), color, linewidth=1, zorder=3)


def draw_points(axes: Axes, points: Array, labels: Array, marker_scale: float = 1) -> None:
    """Draw `points` (row, 2) in the colours and markers of the clusters in `labels`."""
    size = marker_scale * float(np.clip(22 / len(points) ** 0.3, 1.8, 5))
    properties: Any = {"linestyle": "", "markersize": size, "markeredgewidth": 0, "rasterized": len(points) > 1000}
    for k in np.unique(labels):
        axes.plot(*points[labels == k].T, marker=get_marker(k), color=get_color(k), alpha=0.7, **properties)
