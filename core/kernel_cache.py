"""A Numba cache that is invalidated by a change to anything that a kernel depends on.

Numba stamps a cached kernel with its own source file only, although the machine code also contains the functions,
intrinsics, overloads and constants that the kernel takes from other modules.
"""

import hashlib
import inspect
import sys
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba.core.caching import FunctionCache
from numba.core.dispatcher import Dispatcher
from numba.core.typing.templates import builtin_registry

# The machine code of every kernel depends on these, which no kernel refers to.
_COMPILER_MODULES = [f"mixzoo.core.{name}" for name in ("allocation", "compiler", "jit", "lowering")]


class DependencyCache(FunctionCache):
    """The stamp is computed on first use: a kernel's globals are incomplete while its module is being imported."""

    def __init__(self, dispatcher: Any) -> None:
        super().__init__(dispatcher.py_func)
        self._dispatcher, self._is_stamped = dispatcher, False

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        if not self._is_stamped:  # Numba always tries to load before it saves
            self._cache_file._source_stamp = hash_dependencies(self._dispatcher)
            self._is_stamped = True
            try:
                self._cache_file._load_index()
            except AttributeError, ImportError:
                # Numba unpickles an index before it compares stamps, and an old one may name a type that was renamed.
                self.flush()
        return super().load_overload(sig, target_context)


def hash_dependencies(dispatcher: Any) -> str:
    """The SHA-256 digest of the sources, bytecode and constants that `dispatcher` references, transitively.

    Only functions of the kernel's top-level package are followed. The bytecode keeps a process that imported an older
    source from caching its machine code under the stamp of the source that is now on disk.
    """
    package = dispatcher.py_func.__module__.partition(".")[0]
    digest, pending = hashlib.sha256(b"".join(map(_hash_source, _COMPILER_MODULES))), [dispatcher]
    visited_functions: set[FunctionType] = set()
    visited_modules: set[str] = set()
    while pending:
        value = pending.pop()
        if isinstance(value, Dispatcher):
            digest.update(repr(sorted(value.targetoptions.items())).encode())
            pending.append(value.py_func)
        elif isinstance(value, FunctionType):
            module_name = value.__module__ or ""
            if value in visited_functions or module_name.partition(".")[0] != package:
                continue
            visited_functions.add(value)
            pending.extend(_find_references(value))
            if module_name not in visited_modules:
                visited_modules.add(module_name)
                digest.update(_hash_source(module_name))
                pending.extend(_find_overloads(module_name))
        elif isinstance(value, CodeType):
            digest.update(value.co_code)
            pending.extend((value.co_names, value.co_consts))
        elif isinstance(value, tuple):
            digest.update(repr(getattr(value, "_fields", len(value))).encode())
            pending.extend(value)
        elif isinstance(value, np.ndarray):
            digest.update(repr((value.dtype, value.shape)).encode() + value.tobytes())
        elif isinstance(value, int | float | complex | str | bytes | np.generic | np.dtype | type):
            digest.update(repr((value, getattr(value, "_fields", None))).encode())
        elif isinstance(value, partial):
            pending.extend((value.func, value.args))
        elif definition := inspect.getattr_static(value, "_defn", None):  # an intrinsic
            pending.append(definition)
    return digest.hexdigest()


@cache
def _hash_source(module_name: str) -> bytes:
    return hashlib.sha256(Path(inspect.getfile(sys.modules[module_name])).read_bytes()).digest()


def _find_names(code: CodeType) -> Iterator[str]:
    """The global and attribute names in `code` and in its nested functions."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _find_names(constant)


def _find_references(function: FunctionType) -> Iterator[Any]:
    """The code, defaults, closure values and globals of `function`, and the attributes that it reads from modules."""
    yield from (function.__code__, function.__defaults__)
    yield from (cell.cell_contents for cell in function.__closure__ or ())
    names = dict.fromkeys(_find_names(function.__code__))
    prefix, namespaces = function.__module__.partition(".")[0] + ".", [function.__globals__]
    for namespace in namespaces:
        for value in (namespace[name] for name in names if name in namespace):
            if not isinstance(value, ModuleType):
                yield value
            elif f"{value.__name__}.".startswith(prefix) and all(vars(value) is not other for other in namespaces):
                namespaces.append(vars(value))


def _find_overloads(module_name: str) -> Iterator[Callable[..., Any]]:
    """The `numba.extending.overload` implementations that a module defines. Kernels reach them by type, not by name."""
    for template in builtin_registry.functions:
        implementation = getattr(template, "_overload_func", None)
        if implementation is not None and implementation.__module__ == module_name:
            yield implementation
