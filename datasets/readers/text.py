"""Reads a text file, which may be compressed."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

from mixzoo.core.errors import DataError
from mixzoo.core.messages import Argument, Message

_COMPRESSION_MODULES = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma", ".zst": "compression.zstd"}
_ENCODING_HINT = Message(
    t"Save the file in UTF-8, or specify {Argument('encoding')}: "
    t"cp1252 for Excel's plain CSV in Western Europe, utf-16 for its Unicode text."
)


def format_excerpt(text: str) -> str:
    """`text` in quotes, short enough for a message."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


@contextmanager
def translate_read_errors(path: Path, description: str) -> Iterator[None]:
    """Raise a `DataError` if `path` cannot be opened, or if a library fails to parse it as `description`."""
    try:
        path.open("rb").close()
    except OSError as error:
        raise DataError(f"cannot be read ({error.strerror}).") from None
    try:
        yield
    except MemoryError, DataError:
        raise
    except Exception as error:  # parsers raise many exception types for damaged input
        raise DataError(
            t"it is not {description}, or it is damaged or has a password ({str(error).rstrip('. ')}). "
            t"The suffix selects the format: correct it, or export the file again."
        ) from error


def _read_bytes(path: Path) -> bytes:
    suffix = path.suffix.lower()
    if suffix in _COMPRESSION_MODULES:
        with translate_read_errors(path, f"a {suffix} file"):
            return bytes(import_module(_COMPRESSION_MODULES[suffix]).decompress(path.read_bytes()))
    if suffix == ".zip":
        with translate_read_errors(path, "a zip archive"), zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if not (name.endswith("/") or name.startswith("__MACOSX/"))]
            if len(names) != 1:
                raise DataError(f"the archive holds {len(names)} files, not 1. Extract the table from it.")
            return archive.read(names[0])
    try:
        return path.read_bytes()
    except OSError as error:
        raise DataError(f"cannot be read ({error.strerror}).") from None


def read_text(path: Path, encoding: str) -> str:
    """The file's text, with \\n for every line break and without a byte-order mark."""
    try:
        text = _read_bytes(path).decode(encoding)
    except LookupError:
        raise DataError(
            f"{encoding!r} is not a text encoding. Try utf-8, cp1252 or utf-16.", parameter="encoding", value=encoding
        ) from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        byte = error.object[error.start]
        raise DataError(t"line {line} is not {encoding} text (byte {byte:#04x}). {_ENCODING_HINT}", row=line) from None
    except UnicodeError as error:
        raise DataError(t"the file is not {encoding} text ({error}). {_ENCODING_HINT}") from None
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise DataError(
            t"line {line} holds a null character, so it is damaged or not {encoding} text. {_ENCODING_HINT}", row=line
        )
    return text.removeprefix("\ufeff")
