"""Figures whose size follows from their panels and labels. Lengths are in inches.

Margins come from text widths. Matplotlib's constrained layout measures every tick of every panel instead,
which makes a report about 20% slower.
"""

import math
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mixzoo.plots.labels import measure_max_width, truncate_label, truncate_labels
from mixzoo.plots.style import DARK_GREY, FONT_SIZE, SMALL_FONT_SIZE

_TITLE_HEIGHT, _LEGEND_ROW_HEIGHT, _NOTE_LINE_HEIGHT = 0.5, 0.2, 0.14
_TEXT_MARGIN = 0.15
_BOLD_TITLE_SIZE = 11.5  # the regular font size that is as wide as the bold title
_NOTE_CHARACTERS_PER_INCH = 16


class NotebookFigure(Figure):
    """A figure that a notebook shows once, whether or not it is the value of its cell."""

    def _repr_mimebundle_(self, **_: Any) -> None:
        if self.canvas.manager is not None and "inline" in mpl.get_backend():
            from matplotlib import pyplot

            pyplot.close(self)  # otherwise the inline backend shows it again when the cell ends


def create_figure(
    title: str,
    panel_count: int = 1,
    column_count: int = 1,
    panel_size: tuple[float, float] = (5.2, 3.2),
    *,
    left: float = 0.8,
    right: float = 0.2,
    top: float = 0.0,
    bottom: float = 0.55,
    spacing: tuple[float, float] = (0.75, 0.75),
    legend: Sequence[tuple[Any, str]] = (),
    note: str = "",
) -> tuple[Figure, list[Axes]]:
    """A grid of panels with `title` above, `legend` to the right and `note` below.

    `left`, `right`, `top` and `bottom` are the margins for axis labels; `spacing` is (horizontal, vertical).
    """
    column_count = min(column_count, panel_count)
    row_count = math.ceil(panel_count / column_count)
    grid_width = column_count * (panel_size[0] + spacing[0]) - spacing[0]
    grid_height = row_count * (panel_size[1] + spacing[1]) - spacing[1]

    legend_labels = truncate_labels([label for _, label in legend], 2.4)
    legend_column_count = math.ceil(len(legend) / max(16, int(grid_height / _LEGEND_ROW_HEIGHT)))
    legend_width = legend_column_count * (measure_max_width(legend_labels) + 0.65)
    legend_height = _LEGEND_ROW_HEIGHT * math.ceil(len(legend) / max(legend_column_count, 1)) + _TEXT_MARGIN

    title_width = min(measure_max_width([title], _BOLD_TITLE_SIZE) + 0.4, 7)
    width = max(left + grid_width + right + legend_width, title_width)
    text_width = width - 2 * _TEXT_MARGIN
    note_lines = textwrap.wrap(note, int(text_width * _NOTE_CHARACTERS_PER_INCH))
    note_height = _NOTE_LINE_HEIGHT * len(note_lines) + 0.06 if note_lines else 0
    height = _TITLE_HEIGHT + top + max(grid_height + bottom, legend_height) + note_height
    grid_top = height - _TITLE_HEIGHT - top

    figure = NotebookFigure((width, height))
    grid = figure.add_gridspec(
        row_count,
        column_count,
        left=left / width,
        right=(left + grid_width) / width,
        top=grid_top / height,
        bottom=(grid_top - grid_height) / height,
        wspace=spacing[0] / panel_size[0],
        hspace=spacing[1] / panel_size[1],
    )
    panels: list[Axes] = [figure.add_subplot(grid[index]) for index in range(panel_count)]
    for axes in panels:
        axes.locator_params(nbins=int(np.clip(min(panel_size) * 2.2, 3, 7)), steps=[1, 2, 5, 10])
        axes.tick_params(length=2.5, width=0.6)

    title = truncate_label(title, text_width, _BOLD_TITLE_SIZE)
    figure.suptitle(title, x=_TEXT_MARGIN / width, y=1 - 0.13 / height, ha="left", size=10, weight="bold")
    if note_lines:
        note = "\n".join(note_lines)
        figure.text(_TEXT_MARGIN / width, 0.08 / height, note, size=SMALL_FONT_SIZE, color=DARK_GREY, va="bottom")
    if legend:
        figure.legend(
            [handle for handle, _ in legend],
            legend_labels,
            loc="upper left",
            bbox_to_anchor=((left + grid_width + right) / width, grid_top / height),
            ncols=legend_column_count,
            frameon=False,
            borderaxespad=0,
            borderpad=0,
            columnspacing=1,
        )
    return figure, panels


def create_row_figure(
    title: str,
    row_names: Iterable[Any],
    row_height: float = 0.24,
    panel_width: float = 4.2,
    panel_count: int = 1,
    y_label: str = "",
    **options: Any,
) -> tuple[Figure, list[Axes]]:
    """Panels side by side, with `row_names` at y = 0, 1, ... from the top. `options` go to `create_figure`."""
    labels = truncate_labels(row_names, 2.9)
    panel_size = panel_width, max(row_height * len(labels), 0.6)
    left = measure_max_width(labels) + (0.5 if y_label else 0.3)
    figure, panels = create_figure(title, panel_count, panel_count, panel_size, left=left, spacing=(0.35, 0), **options)
    for axes in panels:
        set_y_labels(axes, labels if axes is panels[0] else [])
        axes.set_ylim(len(labels) - 0.5, -0.5)
        axes.tick_params(axis="y", length=0)
        axes.locator_params(axis="x", nbins=max(2, int(panel_width * 1.5)))
    panels[0].set_ylabel(y_label)
    return figure, panels


def set_y_labels(axes: Axes, labels: list[str]) -> None:
    axes.set_yticks(range(len(labels)), labels)


def _prepare_x_labels(names: Iterable[Any], tick_spacing: float, font_size: float) -> tuple[list[str], bool]:
    """The truncated labels, and whether they must be rotated to avoid overlap."""
    labels = truncate_labels(names, 1.4, font_size)
    return labels, measure_max_width(labels, font_size) > 0.92 * tick_spacing


def set_x_labels(
    axes: Axes, ticks: Any, names: Iterable[Any], tick_spacing: float, font_size: float = FONT_SIZE
) -> None:
    labels, is_rotated = _prepare_x_labels(names, tick_spacing, font_size)
    angle = 50 if tick_spacing > 0.19 else 90
    rotation: Any = {"rotation": angle, "ha": "right", "va": "center", "rotation_mode": "anchor"} if is_rotated else {}
    axes.set_xticks(ticks, labels, size=font_size, **rotation)


def measure_x_label_height(names: Iterable[Any], tick_spacing: float, font_size: float = FONT_SIZE) -> float:
    """The margin below the axis that `set_x_labels` needs."""
    labels, is_rotated = _prepare_x_labels(names, tick_spacing, font_size)
    return measure_max_width(labels, font_size) + 0.15 if is_rotated else 0.25
