"""Tables as a LaTeX document. Long tables continue on the next page, and wide ones in further panels."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from mixzoo.exporting.latex_text import MAX_UNBROKEN_LENGTH, UNICODE_MACRO, escape_latex, is_typeset
from mixzoo.exporting.table import NumberFormat, Table, is_number

# Widths are in points, for the 8-point font of the tables.
TEXT_WIDTH = 480.0
COLUMN_PADDING = 8.0  # twice \tabcolsep
MAX_TEXT_COLUMN_WIDTH = 150.0
MAX_UNWRAPPED_HEADING_WIDTH = 40.0
MAX_JOINED_ROWS = 12  # that share one label, and so stay on one page
MAX_LABELS_WIDTH = 260.0  # of all the columns that each panel repeats
CHARACTER_WIDTHS = {
    **dict.fromkeys('abcdeghknopqrstuvxyz0123456789$*/?"{}', 4.75),
    **dict.fromkeys("0123456789acegorstz", 4.26),
    **dict.fromkeys(" .,:;!'|()[]fijl", 3.35),
    **dict.fromkeys(" .,il", 2.85),
    **dict.fromkeys("ABCDEFGHIJKLNOPQRSTUVXYZ_-+<>=#&²w", 6.7),
    "m": 7.1,
}
DEFAULT_CHARACTER_WIDTH = 8.8
CODE_POINT_WIDTH = 42.0  # of [U+0000]

PREAMBLE = rf"""\documentclass{{article}}
\usepackage[a4paper,margin=2cm]{{geometry}}
\usepackage{{array,booktabs,iftex,longtable}}
\iftutex\usepackage{{fontspec}}\else\usepackage[T1]{{fontenc}}\usepackage{{lmodern}}\fi
% A character outside the font prints as its code point. To print it, use LuaLaTeX and \setmainfont.
{UNICODE_MACRO}
\begin{{document}}
"""


class _Column(NamedTuple):
    heading: str
    cells: list[str]  # as LaTeX
    width: float
    is_numeric: bool

    def format_specification(self) -> str:
        alignment = r"\raggedleft" if self.is_numeric else r"\raggedright"
        return rf">{{{alignment}\arraybackslash}}p{{{self.width:.1f}pt}}"


def render_latex(tables: Sequence[Table]) -> bytes:
    return "\n".join([PREAMBLE, *map(_render_table, tables), "\\end{document}\n"]).encode("ascii")


def _render_table(table: Table) -> str:
    texts = table.format_columns()
    joined_indices = _blank_repeated_labels(texts[: table.label_count - 1])
    columns = _create_columns(table, texts)
    labels, panels = columns[: table.label_count], [list[_Column]()]
    for column in columns[table.label_count :]:
        is_split = column.heading == table.split_heading and _sum_widths(columns) > TEXT_WIDTH
        if panels[-1] and (is_split or _sum_widths([*labels, *panels[-1], column]) > TEXT_WIDTH):
            panels.append([])
        panels[-1].append(column)
    lines = [r"\begingroup\footnotesize\setlength{\tabcolsep}{4pt}\setlength{\LTcapwidth}{\textwidth}"]
    for index, panel in enumerate(panels):
        title = table.title + f" (part {index + 1} of {len(panels)})" * (len(panels) > 1)
        lines += [r"\addtocounter{table}{-1}"] * (index > 0)
        lines += _render_panel(title, [*labels, *panel], joined_indices, table.notes if panel is panels[-1] else ())
    return "\n".join([*lines, "\\endgroup\n"])


def _render_panel(title: str, columns: list[_Column], joined_indices: set[int], notes: Sequence[str]) -> list[str]:
    header = [r"\toprule", " & ".join(escape_latex(column.heading) for column in columns) + r" \\", r"\midrule"]
    rows = [" & ".join(cells) + r" \\" for cells in zip(*(column.cells for column in columns), strict=True)]
    # A star forbids a page break after the row. The first and last rows have one, so a short table is not split.
    joined_indices = {*joined_indices, *range(4), *range(len(rows) - 4, len(rows))}
    rows = [row + "*" * (index in joined_indices) for index, row in enumerate(rows)]
    lines = [
        rf"\begin{{longtable}}{{{''.join(column.format_specification() for column in columns)}}}",
        rf"\caption{{{escape_latex(title)}}} \\",
        *header,
        r"\endfirsthead",
        r"\caption[]{(continued)} \\",
        *header,
        r"\endhead",
        r"\bottomrule",
        r"\endfoot",
        *rows,
        r"\end{longtable}",
    ]
    if notes:
        text = " ".join(map(escape_latex, notes))
        lines.append(rf"\vspace{{-\LTpost}}\begin{{quote}}\raggedright {text}\end{{quote}}")
    return lines


def _create_columns(table: Table, all_texts: list[list[str]]) -> list[_Column]:
    columns = []
    entries = zip(table.headings, table.column_formats, table.list_columns(), all_texts, strict=True)
    for index, (heading, number_format, values, texts) in enumerate(entries):
        is_numeric = number_format is not NumberFormat.LABEL and any(map(is_number, values))
        words = [word for text in (heading, *texts) for word in text.split()]
        widths = [_measure_text(word[:MAX_UNBROKEN_LENGTH]) for word in words if all(map(is_typeset, word))]
        min_width = max([*widths, CODE_POINT_WIDTH * (len(widths) < len(words))])
        max_width = MAX_LABELS_WIDTH / table.label_count if index < table.label_count else MAX_TEXT_COLUMN_WIDTH
        heading_width = _measure_text(heading)
        if heading_width > MAX_UNWRAPPED_HEADING_WIDTH:
            heading_width /= 2.5  # it wraps to about three lines
        natural_width = max([heading_width, *map(_measure_text, texts)])
        width = max(min_width, min(natural_width, max_width, MAX_TEXT_COLUMN_WIDTH))
        cells = [
            _format_number(text) if is_numeric and is_number(value) else escape_latex(text)
            for value, text in zip(values, texts, strict=True)
        ]
        columns.append(_Column(heading, cells, width, is_numeric))
    return columns


def _blank_repeated_labels(columns: list[list[str]]) -> set[int]:
    """Blank the repeats in each short run of equal labels. Return the rows that must share a page with the next."""
    rows, joined_indices = list(zip(*columns, strict=True)), set[int]()
    for level, column in enumerate(columns):
        start = 0
        for _, run in groupby(row[: level + 1] for row in rows):
            stop = start + len(list(run))
            if stop - start <= MAX_JOINED_ROWS:
                column[start + 1 : stop] = [""] * (stop - start - 1)
                joined_indices.update(range(start, stop - 1))
            start = stop
    return joined_indices


def _format_number(text: str) -> str:
    if match := re.fullmatch(r"(.+)e([-+]\d+)", text):
        return rf"${match[1]}\mathrm{{e}}{{{int(match[2])}}}$"
    return "$-$" + escape_latex(text[1:]) if text.startswith("-") else escape_latex(text)


def _measure_text(text: str) -> float:
    """An upper bound on the width of `text`."""
    return sum(
        CHARACTER_WIDTHS.get(unicodedata.normalize("NFD", character)[0], DEFAULT_CHARACTER_WIDTH)
        if is_typeset(character)
        else CODE_POINT_WIDTH
        for character in text
    )


def _sum_widths(columns: Sequence[_Column]) -> float:
    return sum(column.width + COLUMN_PADDING for column in columns)
