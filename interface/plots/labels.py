"""Formatting, measurement and truncation of labels. Widths are in inches."""

import functools
from collections.abc import Hashable, Iterable
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from mixzoo.plots.style import FONT_SIZE


def format_cluster_names(clusters: Iterable[Hashable]) -> list[str]:
    return [name if isinstance(name, str) else f"cluster {name}" for name in clusters]


def format_row_noun(unit_column: Hashable | None) -> str:
    """The plural for what a model clusters."""
    return "rows" if unit_column is None else f"units ({unit_column})"


def format_column_names(columns: Iterable[Hashable]) -> list[Any]:
    """Prefix integer names, which would otherwise look like tick labels."""
    return [f"column {name}" if isinstance(name, int | np.integer) else name for name in columns]


@functools.lru_cache(4096)
def _measure_line(line: str, font_size: float, font_family: tuple[str, ...]) -> float:
    font = FontProperties(family=list(font_family), size=font_size)
    # 68 points per inch in place of 72 leaves a margin for font hinting.
    return text_to_path.get_text_width_height_descent(line, font, False)[0] / 68


def measure_max_width(texts: Iterable[str], font_size: float = FONT_SIZE) -> float:
    font_family = tuple(mpl.rcParams["font.family"])
    lines = (line for text in texts for line in text.split("\n") if line)
    return max((_measure_line(line, font_size, font_family) for line in lines), default=0)


def truncate_label(name: Any, max_width: float = 1.9, font_size: float = FONT_SIZE) -> str:
    """`name` on one line. An ellipsis replaces its middle if needed, since names usually differ at their ends."""
    printable = "".join(character if character.isprintable() else " " for character in str(name))
    full_label = label = " ".join(printable.split())
    length = min(len(full_label), int(max_width * 40))
    while length > 1 and (width := measure_max_width([label[:400]], font_size)) > max_width:
        length = max(1, min(length - 1, int(length * max_width / width * 1.1)))
        suffix_length = length // 3
        label = f"{full_label[: length - suffix_length]}…{full_label[len(full_label) - suffix_length :]}"
    return label


def truncate_labels(names: Iterable[Any], max_width: float = 1.9, font_size: float = FONT_SIZE) -> list[str]:
    """Truncated `names`, numbered if truncation made distinct names equal."""
    full_labels = list(map(str, names))
    labels = [truncate_label(name, max_width, font_size) for name in full_labels]
    if len(set(labels)) == len(set(full_labels)):
        return labels
    max_width = max(max_width - 0.25, 0.1)
    return [f"{j + 1}. {truncate_label(name, max_width, font_size)}" for j, name in enumerate(full_labels)]
