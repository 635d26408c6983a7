"""The threads that share the rows of one large fit. Kernels and BLAS release the interpreter lock."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context

import joblib

_active_executor: ContextVar[ThreadPoolExecutor | None] = ContextVar("executor", default=None)


@contextmanager
def use_threads(n_jobs: int | None) -> Iterator[None]:
    """Give `map_in_threads` up to `n_jobs` threads in the enclosed code. They start on first use."""
    if n_jobs == 1 or (thread_count := min(joblib.effective_n_jobs(n_jobs), joblib.cpu_count())) <= 1:
        yield
        return
    with ThreadPoolExecutor(thread_count, "mixzoo") as executor, _active_executor.set(executor):
        yield


def map_in_threads[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """The result of `function` for each of `items`, in order. It runs in the caller's context, NumPy's included."""
    if len(items) == 1 or (executor := _active_executor.get()) is None:
        return list(map(function, items))
    with _active_executor.set(None):  # a task that waited for other tasks could deadlock
        context = copy_context()
    return list(executor.map(lambda item: context.copy().run(function, item), items))
