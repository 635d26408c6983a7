"""Messages that each interface words in its own terms: ``levels=`` in Python is ``--levels`` on the command line."""

from collections.abc import Iterator
from dataclasses import dataclass
from string.templatelib import Template, convert
from typing import Any


@dataclass(frozen=True)
class Argument:
    """A reference to the Python argument `name`, with a `value` unless that is None."""

    name: str
    value: Any = None

    def __str__(self) -> str:
        return self.name if self.value is None else f"{self.name}={self.value!r}"


@dataclass(frozen=True)
class Advice:
    """A phrase that has no argument-by-argument translation. Either text may be empty."""

    python: str
    command_line: str

    def __str__(self) -> str:
        return self.python


Part = str | Argument | Advice


class Message(str):
    """The text for Python users, which keeps its `parts` for other interfaces to format.

    Examples
    --------
    ``Message(t"{count} columns exceed the limit; use {Argument('covariance', 'diag')}.")``
    """

    parts: tuple[Part, ...]

    def __new__(cls, *texts: Part | Template) -> Message:
        parts = tuple(part for text in texts for part in _split_parts(text))
        message = super().__new__(cls, "".join(map(str, parts)))
        message.parts = parts
        return message


def _split_parts(text: Part | Template) -> Iterator[Part]:
    if isinstance(text, Message):
        yield from text.parts
    elif not isinstance(text, Template):
        yield text
    else:
        for item in text:
            if isinstance(item, str):
                yield item
            elif isinstance(item.value, Argument | Advice | Message | Template) and not item.conversion:
                yield from _split_parts(item.value)
            else:
                yield format(convert(item.value, item.conversion), item.format_spec)
