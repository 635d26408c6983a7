"""The classes that a file may refer to, with their tags and field keys."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, ClassVar

from mixzoo.core.errors import DataError, MixzooError

USER_TAG_PREFIX = "user."


class Saveable:
    """A dataclass that can be stored in a file. Loading instantiates no other class.

    A subclass takes two class keywords, which keep the file format independent of Python names:

    tag
        The identifier of the class in files. It is not inherited. A library class without a tag cannot be saved;
        any other class defaults to ``"user.<class name>"``.
    keys
        Field name -> saved key, for the fields whose key is not their name. It is merged with those of the bases.

    A field with ``metadata={"saved": False}`` is not stored.
    """

    registry: ClassVar[dict[str, type[Saveable]]] = {}
    tag: ClassVar[str | None] = None
    _declared_keys: ClassVar[Mapping[str, str]] = {}

    def __init_subclass__(cls, tag: str | None = None, keys: Mapping[str, str] | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if tag is None and not cls.__module__.startswith("mixzoo."):
            tag = USER_TAG_PREFIX + cls.__name__
        elif tag in Saveable.registry:
            # A class may be defined again, as when a notebook cell is rerun.
            previous = Saveable.registry[tag]
            if (previous.__module__, previous.__qualname__) != (cls.__module__, cls.__qualname__):
                raise TypeError(f"{cls.__name__} cannot have tag={tag!r}: {previous.__name__} already has it.")
        cls.tag, cls._declared_keys = tag, dict(keys or {})
        if tag is not None:
            Saveable.registry[tag] = cls

    def restored(self) -> Any:
        """The object that `load` returns for a file whose root is this instance."""
        return self


def get_tag(cls: type[Saveable]) -> str:
    if cls.tag is None:
        raise MixzooError(f"{cls.__name__} cannot be saved: its class definition has no `tag` keyword.")
    return cls.tag


def get_class(tag: str) -> type[Saveable]:
    if tag not in Saveable.registry:
        raise DataError(f"The file uses the class {tag}; define or import it before loading.")
    return Saveable.registry[tag]


def get_field_keys(cls: type) -> dict[str, str]:
    """Field name -> saved key, for every saved field of `cls`."""
    return _compute_field_keys(cls)


@functools.cache
def _compute_field_keys(cls: type) -> dict[str, str]:
    declared: dict[str, str] = {}
    for base in reversed(cls.__mro__):
        declared |= vars(base).get("_declared_keys", {})
    names = [field.name for field in dataclasses.fields(cls) if field.metadata.get("saved", True)]
    if unknown_names := sorted(declared.keys() - names):
        raise TypeError(f"`keys` of {cls.__name__} lists {unknown_names}, which are not among its saved fields.")
    keys = {name: declared.get(name, name) for name in names}
    if len(set(keys.values())) < len(keys):
        raise TypeError(f"Two fields of {cls.__name__} have the same saved key: {keys}.")
    return keys
