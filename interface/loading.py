"""Opening saved results."""

import importlib
import os
from typing import Any

from mixzoo.core.serialization import read_archive
from mixzoo.core.serialization.data_tree import is_data_tree_file
from mixzoo.models.registry import import_builtin_families

# The module that defines a result's classes other than the models, by the tag at the root of its manifest.
MODULES_BY_TAG = {"kfc": "mixzoo.estimators.kfc", "adapted-fit": "mixzoo.inference.adaptation.result"}
DEFAULT_MODULES = ("mixzoo.inference.selection.result", "mixzoo.inference.partitioned.result")


def load(path: str | os.PathLike[str]) -> Any:
    """Read a saved result, or the netCDF file of a result of `sample` as a `Posterior`.

    A damaged file, or one from a newer mixzoo, raises `DataError`.
    """
    import_builtin_families()
    if is_data_tree_file(path):
        from mixzoo.inference.bayes.arviz_files import read_draws
        from mixzoo.inference.bayes.posterior import Posterior

        return Posterior(read_draws(path))
    return read_archive(path, _import_classes).restored()


def _import_classes(tag: str) -> None:
    for name in [MODULES_BY_TAG[tag]] if tag in MODULES_BY_TAG else DEFAULT_MODULES:
        importlib.import_module(name)
