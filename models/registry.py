"""The registry of families, from which the command line, saved files and the conformance tests get theirs."""

import importlib
import inspect
import pkgutil
from functools import cache

from mixzoo.core.serialization import Saveable
from mixzoo.models import families
from mixzoo.models.family import Family


@cache
def import_builtin_families() -> None:
    """Import every module under `mixzoo.models.families`. Defining a `Family` subclass registers it."""
    for module in pkgutil.walk_packages(families.__path__, f"{families.__name__}."):
        importlib.import_module(module.name)


def get_families() -> dict[str, type[Family]]:
    """Every concrete family by its tag: the built-in ones, and any that have been defined elsewhere."""
    import_builtin_families()
    classes = Saveable.registry.items()
    return {tag: cls for tag, cls in classes if issubclass(cls, Family) and not inspect.isabstract(cls)}
