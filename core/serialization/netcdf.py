"""The netCDF container: named arrays with a format version and a checksum."""

import hashlib
import io
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from scipy.io import netcdf_file

from mixzoo.core.atomic import replace_atomically
from mixzoo.core.serialization.data_tree import (
    is_data_tree_file,
    open_state_group,
    translate_read_errors,
    write_state_attribute,
)
from mixzoo.core.serialization.manifest import (
    FORMAT_VERSION,
    check_version,
    decode_document,
    encode_document,
    from_arrays,
    to_arrays,
)
from mixzoo.core.serialization.migration import migrate_read_options
from mixzoo.core.serialization.registry import Saveable

READ_OPTIONS_VARIABLE = "notes"


def write_archive(result: Saveable, path: str | os.PathLike[str]) -> None:
    _write_arrays(to_arrays(result), path)


def read_archive(path: str | os.PathLike[str], import_classes: Callable[[str], Any] | None = None) -> Any:
    """`import_classes` is called with the root's tag before any object is built."""
    with _open_arrays(path) as arrays:
        return from_arrays(arrays, import_classes)


def save_read_options(path: str | os.PathLike[str], options: Mapping[str, Any]) -> None:
    """Add the command line's read options to a saved result. `load` ignores them."""
    if is_data_tree_file(path):
        write_state_attribute(path, READ_OPTIONS_VARIABLE, encode_document(options))
        return
    with _open_arrays(path) as arrays:
        arrays[READ_OPTIONS_VARIABLE] = encode_document(options)
    _write_arrays(arrays, path)


def load_read_options(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The options that `save_read_options` stored; empty if there are none."""
    if is_data_tree_file(path):
        with open_state_group(path) as state:
            return _decode_read_options(state.attrs)
    with _open_arrays(path) as arrays:
        return _decode_read_options(arrays)


def _decode_read_options(arrays: Mapping[Any, Any]) -> dict[str, Any]:
    if READ_OPTIONS_VARIABLE not in arrays:
        return {}
    return decode_document(arrays[READ_OPTIONS_VARIABLE], migrate_read_options)


def compute_checksum(arrays: dict[str, Any]) -> str:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        digest.update(name.encode())
        digest.update(np.ascontiguousarray(arrays[name], arrays[name].dtype.newbyteorder("<")).data)
    return digest.hexdigest()


def _write_arrays(arrays: dict[str, Any], path: str | os.PathLike[str]) -> None:
    with replace_atomically(path) as temporary_path, netcdf_file(temporary_path, "w", version=2) as file:
        file.mixzoo_format_version = FORMAT_VERSION
        file.sha256 = compute_checksum(arrays)
        for name, array in arrays.items():
            dims = [f"n{size}_{i}" for i, size in enumerate(array.shape)]
            for dim, size in zip(dims, array.shape, strict=True):
                if dim not in file.dimensions:
                    file.createDimension(dim, size)
            file.createVariable(name, array.dtype, dims)[:] = array


@contextmanager
def _open_arrays(path: str | os.PathLike[str]) -> Iterator[dict[str, Any]]:
    """The verified arrays of a file. Any error while they are read or decoded becomes a `DataError`."""
    content = io.BytesIO(Path(path).read_bytes())
    with translate_read_errors(path):
        with np.errstate(all="ignore"), netcdf_file(content) as file:
            version, checksum = int(file.mixzoo_format_version), file.sha256.decode()
            arrays = {name: variable.data for name, variable in file.variables.items()}
        check_version(version, path)
        if version < 1 or checksum != compute_checksum(arrays):
            raise ValueError("the checksum differs")
        yield arrays
