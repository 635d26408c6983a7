"""`export_tables`."""

import os
from pathlib import Path
from typing import Any

from mixzoo.core.atomic import replace_atomically
from mixzoo.core.errors import MixzooError
from mixzoo.exporting.latex import render_latex
from mixzoo.exporting.tables import collect_tables
from mixzoo.exporting.xlsx import render_xlsx

RENDERERS = {".xlsx": render_xlsx, ".tex": render_latex}


def export_tables(results: Any, path: str | os.PathLike[str]) -> None:
    """Write the tables of a paper to an Excel workbook or a LaTeX document, atomically.

    Parameters
    ----------
    results
        A `Selection`, `Fit`, `StandardErrors`, `Bootstrap`, `ThreeStep`, the result of `compare_invariance` or of
        `Selection.enumerate_classes`, or a list of those.
    path
        A file name that ends in ``.xlsx`` or ``.tex``.
    """
    if (suffix := Path(path).suffix.lower()) not in RENDERERS:
        raise MixzooError(f"path must end in .xlsx or .tex, not {os.fspath(path)!r}.", parameter="path", value=path)
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(RENDERERS[suffix](collect_tables(results, allows_slow_errors=True)))
