"""Summaries of results, as plain text and as HTML for notebooks."""

import html
from abc import ABC, abstractmethod
from typing import cast

import pandas as pd

from mixzoo.core.messages import Advice, Message


class Summary(Message):
    """A title, then paragraphs and tables. The string is the plain text; a notebook displays HTML."""

    sections: tuple[str | pd.DataFrame, ...]

    def __new__(cls, *sections: str | pd.DataFrame) -> Summary:
        lines: list[str] = []
        for section in sections:
            lines += [section] if isinstance(section, str) else ["", section.to_string(index=_has_index(section)), ""]
        nonblank_indices = [index for index, line in enumerate(lines) if line]
        lines = lines[nonblank_indices[0] : nonblank_indices[-1] + 1] if nonblank_indices else []
        texts = [text for line in lines for text in ("\n", line)][1:]
        summary = cast(Summary, super().__new__(cls, *texts))
        summary.sections = sections
        return summary

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        body = "".join(_render_html(section, is_title=index == 0) for index, section in enumerate(self.sections))
        # The classes keep a notebook from rendering a user's $...$ as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def _render_html(section: str | pd.DataFrame, is_title: bool) -> str:
    if isinstance(section, Summary):
        return section._repr_html_()
    if isinstance(section, str):
        return f"<h4>{html.escape(section)}</h4>" if is_title else f"<p>{html.escape(section)}</p>"
    return str(section.to_html(index=_has_index(section), border=0))


def _has_index(table: pd.DataFrame) -> bool:
    return not isinstance(table.index, pd.RangeIndex)


def format_table_head(
    table: pd.DataFrame, attribute: str, max_rows: int = 60, file_name: str | None = None
) -> list[str | pd.DataFrame]:
    """Summary sections with the first `max_rows` rows of a numeric `table`.

    If rows are omitted, a note refers to the result's `attribute`, or on the command line to `file_name`.
    """
    sections = [table.head(max_rows).map("{:.4g}".format)]
    if len(table) > max_rows:
        location = Advice(f".{attribute}", file_name or f".{attribute}")
        sections.append(Message(t"and {len(table) - max_rows:,} more in {location}"))
    return sections


class Summarized(ABC):
    """A result that displays as its summary, or as an overview if the summary is long or costly."""

    @abstractmethod
    def summary(self) -> Summary: ...

    def format_overview(self) -> Summary:
        return self.summary()

    def __repr__(self) -> str:
        return str(self.format_overview())

    def _repr_html_(self) -> str:
        return self.format_overview()._repr_html_()
