"""Atomic replacement of a file."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mixzoo.core.errors import DataError


@contextmanager
def replace_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` if the block ends without an exception."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise DataError(f"Cannot save to {path}: the directory {target.parent} does not exist.")
    temporary_path = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        yield temporary_path
        with open(temporary_path, "r+b") as file:
            os.fsync(file.fileno())
        if target.exists():
            temporary_path.chmod(target.stat().st_mode)
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)
