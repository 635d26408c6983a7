"""A result as named arrays, one of which is its versioned JSON manifest. Files and ArviZ results both hold these."""

import json
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from mixzoo.core.errors import DataError
from mixzoo.core.serialization.encoding import decode_value, encode_value
from mixzoo.core.serialization.migration import migrate_node
from mixzoo.core.serialization.registry import Saveable, get_tag

FORMAT_VERSION = 5  # since version 2, classes and keys have only been added, so those documents need no migration


def check_version(version: int, source: object) -> None:
    if version > FORMAT_VERSION:
        raise DataError(
            f"{source} has format version {version}, from a newer mixzoo; this one reads up to {FORMAT_VERSION}."
            " Upgrade mixzoo."
        )


def encode_document(content: Any) -> Any:
    """`content` and the format version, as an array of JSON bytes."""
    return np.frombuffer(json.dumps({"format_version": FORMAT_VERSION, "content": content}).encode("ascii"), np.int8)


def decode_document(array: Any, migrate: Callable[[Any], Any]) -> Any:
    """The inverse of `encode_document`. `migrate` converts a version 1 document, which is its bare content."""
    document = json.loads(array.tobytes())
    if "format_version" not in document:
        return migrate(document)
    check_version(document["format_version"], "The result")
    return document["content"]


def to_arrays(result: Saveable) -> dict[str, Any]:
    arrays: dict[str, Any] = {}
    root_path = re.sub(r"\W", "_", get_tag(type(result)), flags=re.ASCII)
    arrays["manifest"] = encode_document(encode_value(result, root_path, arrays))
    return arrays


def from_arrays(arrays: dict[str, Any], import_classes: Callable[[str], Any] | None = None) -> Any:
    """The inverse of `to_arrays`. `import_classes` is called with the root's tag before any object is built."""
    root = decode_document(arrays["manifest"], migrate_node)
    if import_classes is not None:
        import_classes(root["class"][0])
    return decode_value(root, arrays)
