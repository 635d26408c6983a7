"""The netCDF-4 container, for results that ArviZ also opens: a tree of groups, one of which holds the result."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from mixzoo.core.atomic import replace_atomically
from mixzoo.core.errors import DataError

if TYPE_CHECKING:
    import xarray as xr

STATE_GROUP = "mixzoo"  # the group from which the result is rebuilt
HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"


def is_data_tree_file(path: str | os.PathLike[str]) -> bool:
    with open(path, "rb") as file:
        return file.read(len(HDF5_SIGNATURE)) == HDF5_SIGNATURE


def write_data_tree(tree: xr.DataTree, path: str | os.PathLike[str]) -> None:
    """Write `tree` atomically. The arrays of the state group get checksums, which HDF5 verifies on reading."""
    checksums = {name: {"fletcher32": True} for name, array in tree[STATE_GROUP].items() if array.ndim and array.size}
    with replace_atomically(path) as temporary_path:
        tree.to_netcdf(temporary_path, engine="h5netcdf", encoding={f"/{STATE_GROUP}": checksums})


def write_state_attribute(path: str | os.PathLike[str], name: str, value: Any) -> None:
    import h5netcdf

    with h5netcdf.File(path, "a") as file:
        file[STATE_GROUP].attrs[name] = value


@contextmanager
def open_state_group(path: str | os.PathLike[str]) -> Iterator[xr.Dataset]:
    """The state group of a file. Any error while it is read or decoded becomes a `DataError`."""
    import xarray as xr

    with (
        open(path, "rb") as file,
        translate_read_errors(path),
        xr.open_dataset(file, engine="h5netcdf", group=STATE_GROUP) as state,
    ):
        yield state


@contextmanager
def translate_read_errors(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except DataError:
        raise
    except Exception as error:  # the parser can raise any exception on corrupt bytes
        raise DataError(f"{path} is damaged, or was not saved by mixzoo.") from error
