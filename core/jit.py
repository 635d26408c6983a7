"""The decorators that compile kernels on first use, cache them, and tell the user when compilation starts."""

import functools
import multiprocessing
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from numba import config, types
from numba.core import event
from numba.core.registry import CPUDispatcher

from mixzoo.core.compiler import CalleeCompiler, EntryCompiler, InlinedCompiler
from mixzoo.core.errors import MixzooError
from mixzoo.core.kernel_cache import DependencyCache


class _CalleeDispatcher(CPUDispatcher):
    """A function as kernels see it. It has no entry point for Python."""

    def add_overload(self, cres: Any) -> None:
        self.overloads[tuple(cres.signature.args)] = cres

    def get_call_template(self, args: Any, kws: Any) -> Any:
        # Numba would compile a version for each literal argument, and for the initial value of each counter.
        return super().get_call_template(tuple(map(types.unliteral, args)), kws)


class _KernelDispatcher(CPUDispatcher):
    """A function as Python sees it. Its machine code is cached, and contains that of its callees."""

    callee: _CalleeDispatcher

    @property
    def _numba_type_(self) -> Any:
        return types.Dispatcher(self.callee)


def _create_dispatcher(function: Callable[..., Any], callee_compiler: type, *fastmath_flags: str) -> Any:
    if config.DISABLE_JIT:  # type: ignore[attr-defined]
        return functools.wraps(function)(lambda *args, **kwargs: _reject_disabled_jit())
    # A dictionary of flags has the same repr in each process, as the cache needs. A set does not.
    fastmath = dict.fromkeys(fastmath_flags, True) or False
    options = {"nopython": True, "nogil": True, "error_model": "numpy", "boundscheck": None, "fastmath": fastmath}
    dispatcher: Any = _KernelDispatcher(function, {}, options, EntryCompiler)
    dispatcher.callee = _CalleeDispatcher(function, {}, options, callee_compiler)
    try:
        dispatcher._cache = DependencyCache(dispatcher)
    except RuntimeError:  # neither the installation nor the user's cache directory can be written to
        _NOTICE.is_cached = False
    return dispatcher


def kernel(function: Callable[..., Any]) -> Any:
    """Compile `function` when Python or another kernel first calls it."""
    return _create_dispatcher(function, CalleeCompiler)


def inline(function: Callable[..., Any]) -> Any:
    """A kernel that is inlined into its callers, as one must be that takes a kernel as an argument."""
    return _create_dispatcher(function, InlinedCompiler)


def fused(function: Callable[..., Any]) -> Any:
    """A kernel in which a multiplication and an addition may become one instruction."""
    return _create_dispatcher(function, CalleeCompiler, "contract")


def reassociated(function: Callable[..., Any]) -> Any:
    """A fused kernel whose sums may also be reordered, which lets LLVM vectorize them."""
    return _create_dispatcher(function, CalleeCompiler, "contract", "reassoc")


def _reject_disabled_jit() -> NoReturn:
    raise MixzooError(
        "NUMBA_DISABLE_JIT is set, but mixzoo's kernels use LLVM intrinsics that cannot run as Python code."
        " Unset NUMBA_DISABLE_JIT, or set it to 0."
    )


class _CompilationNotice(event.Listener):
    is_cached, is_printed = True, False

    def on_start(self, compile_event: event.Event) -> None:
        # Every compilation in the process comes here, and generated functions, such as PyTensor's, have no module.
        is_mixzoo_kernel = (compile_event.data["dispatcher"].py_func.__module__ or "").startswith("mixzoo.")
        if is_mixzoo_kernel and not self.is_printed and multiprocessing.current_process().name == "MainProcess":
            advice = "Later runs reuse them." if self.is_cached else "To keep them, set NUMBA_CACHE_DIR."
            print(f"mixzoo is compiling the kernels that this needs. {advice}", file=sys.stderr, flush=True)
            self.is_printed = True

    def on_end(self, compile_event: event.Event) -> None:
        pass


_NOTICE = _CompilationNotice()
event.register("numba:compile", _NOTICE)
