"""Saved results: netCDF files that hold numbers and text, and never code.

A result is a tree of `Saveable` dataclasses. Its numeric arrays become netCDF variables, named by their path in the
tree, and the rest becomes JSON in the variable ``manifest``.
"""

from mixzoo.core.serialization.manifest import FORMAT_VERSION, from_arrays, to_arrays
from mixzoo.core.serialization.netcdf import load_read_options, read_archive, save_read_options, write_archive
from mixzoo.core.serialization.registry import Saveable

__all__ = [
    "FORMAT_VERSION",
    "Saveable",
    "from_arrays",
    "load_read_options",
    "read_archive",
    "save_read_options",
    "to_arrays",
    "write_archive",
]
