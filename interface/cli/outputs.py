"""Writes output files: no overwriting without --force, no partial results, and no spreadsheet formula injection."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TextIO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mixzoo.core.errors import MixzooError

# A spreadsheet set to another separator starts a new cell after ; or a tab.
_FORMULA_START = re.compile(r'(^|[;\t\r\n])(?=[\s"]*[=+\-@])')
_DECIMAL_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def check_output_paths(output_paths: Iterable[Path], input_paths: Iterable[Path], force: bool) -> None:
    """Raise an error if an output is not writable, is an input, or exists without `force`. Call it before fitting."""
    existing_inputs = [path for path in input_paths if path.exists()]
    for output_path in output_paths:
        directory = next(parent for parent in output_path.absolute().parents if parent.exists())
        if not directory.is_dir() or not os.access(directory, os.W_OK):
            raise MixzooError(f"{directory} is not a writable directory. Choose another --out.")
        if not output_path.exists():
            continue
        if not output_path.is_file():
            raise MixzooError(f"{output_path} exists and is not a regular file. Choose another --out.")
        if any(output_path.samefile(path) for path in existing_inputs):
            raise MixzooError(f"{output_path} is an input of this command. Choose another --out.")
        if not force:
            raise MixzooError(f"{output_path} exists. Choose another --out, or add --force to replace it.")


@contextmanager
def stage_outputs(output_directory: Path) -> Iterator[Path]:
    """Yield a temporary directory whose files move to `output_directory` if the block succeeds."""
    created_directories = [path for path in (output_directory, *output_directory.parents) if not path.exists()]
    output_directory.mkdir(parents=True, exist_ok=True)
    try:
        with TemporaryDirectory(dir=output_directory, prefix=".mixzoo-") as staging_directory:
            yield Path(staging_directory)
            for path in list(Path(staging_directory).iterdir()):
                path.replace(output_directory / path.name)
    except BaseException:
        with suppress(OSError):
            for path in created_directories:
                path.rmdir()
        raise


def write_csv(frame: pd.DataFrame, destination: Path | TextIO, has_header: bool = True) -> None:
    """Write `frame` with at most one header row, and with its index if that has a name or several levels."""
    if frame.columns.nlevels > 1:
        frame = frame.set_axis([" ".join(map(str, names)) for names in frame.columns], axis="columns")
    if frame.index.name is not None or frame.index.nlevels > 1:
        frame = frame.reset_index(allow_duplicates=True)
    escaped = frame.copy(deep=False)
    for index, (_, column) in enumerate(frame.items()):
        if pd.api.types.is_float_dtype(column):
            escaped.isetitem(index, _format_floats(column))
        elif not pd.api.types.is_numeric_dtype(column):
            escaped.isetitem(index, column.astype(object).map(_escape_formula))
    escaped.rename(columns=_escape_formula).to_csv(destination, index=False, header=has_header, lineterminator="\n")


def _format_floats(column: pd.Series) -> pd.api.extensions.ExtensionArray:
    """The shortest texts that parse to the values of `column`. Arrow formats them ten times as fast as `to_csv`."""
    texts = pa.array(column, from_pandas=True).cast(pa.string())
    return pd.array(pc.replace_substring_regex(texts, r"^(-?\d+)$", r"\1.0"), "str")


def _escape_formula(cell: object) -> object:
    if not isinstance(cell, str) or not _FORMULA_START.search(cell) or _DECIMAL_NUMBER.fullmatch(cell):
        return cell
    return _FORMULA_START.sub(r"\1'", cell)
