"""The elements that the page template renders. It escapes all their text."""

import base64
import io
from collections.abc import Iterable
from string.templatelib import Template
from typing import Any, Literal, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from mixzoo.core.messages import Message

IMAGE_DPI, CSS_PIXELS_PER_INCH = 120, 96


class Element(NamedTuple):
    kind: Literal["heading", "note", "table", "list", "figure", "code"]
    content: Any


class ListItem(NamedTuple):
    status: Literal["", "passed", "warning"]  # a CSS class
    heading: str
    text: str


Section = list[Element | str]  # a string is a paragraph


def format_number(value: Any) -> str:
    if not isinstance(value, float | np.floating):
        return str(value)
    if np.isnan(value := float(value)):
        return ""
    if value.is_integer() and abs(value) < 1e15:
        return f"{value:,.0f}"
    return f"{value:,.1f}" if 100 <= abs(value) < 1e9 else f"{value:.3g}"


def create_check(is_passed: Any, heading: str, text: str, advice: str | Template) -> ListItem:
    if is_passed:
        return ListItem("passed", f"{heading}.", text)
    return ListItem("warning", f"{heading}.", Message(t"{text} {advice}"))


def create_list(items: Iterable[ListItem]) -> Element:
    return Element("list", list(items))


def create_image(figure: Figure, caption: str) -> Element:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=IMAGE_DPI, metadata={"Software": None}, pil_kwargs={"compress_level": 3})
    width = round(CSS_PIXELS_PER_INCH * figure.get_figwidth())
    return Element("figure", (base64.b64encode(buffer.getvalue()).decode(), width, caption))
