"""Independent tasks, run through joblib."""

import pickle
import signal
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import joblib
import numpy as np
from threadpoolctl import ThreadpoolController

from mixzoo.inference.progress import update_progress

MAX_BATCH_SIZE = 4  # tasks that are run before the caller can stop

_is_in_numeric_context = ContextVar("is_in_numeric_context", default=False)


@cache
def _get_threadpool_controller() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def numeric_context() -> Iterator[None]:
    """Limit BLAS to one thread, so that results do not depend on `n_jobs` and workers do not oversubscribe the CPU.

    Floating-point warnings are off: a run that overflows is recorded as degenerate.
    """
    if _is_in_numeric_context.get():
        yield
        return
    thread_limit = _get_threadpool_controller().limit(limits=1, user_api="blas")
    with thread_limit, _is_in_numeric_context.set(True), np.errstate(all="ignore"):
        yield


def _run_task[Result](task: Callable[[Any], Result], shared_data: Any) -> Result:
    with numeric_context():
        return task(shared_data)


def dispatch_calls(
    calls: Iterable[Any], n_jobs: int | None, parallel_class: Any = joblib.Parallel, **options: Any
) -> Iterator[Any]:
    """Yield the results of the delayed `calls` in order, as they finish if the backend supports that."""
    backend, _ = joblib.parallel.get_active_backend()
    return_as = "generator" if backend.supports_return_generator else "list"
    if isinstance(backend, joblib.parallel.LokyBackend):
        # A terminal sends Ctrl-C to the workers too. The parent stops them, so they need not print a traceback.
        options |= {"initializer": signal.signal, "initargs": (signal.SIGINT, signal.SIG_IGN)}
    try:
        yield from parallel_class(n_jobs, return_as=return_as, **options)(calls)
    except Exception as error:
        # Ctrl-C while loky starts a worker can make its cleanup raise, which would hide the interrupt.
        if isinstance(error.__context__, KeyboardInterrupt | SystemExit):
            raise error.__context__ from None
        raise


def start_tasks[Result](
    tasks: Sequence[Callable[[Any], Result]], shared_data: Any, n_jobs: int | None
) -> Iterator[Result]:
    """Call each task on `shared_data`, and yield the results in order as they finish."""
    if len(tasks) <= 1 or joblib.effective_n_jobs(n_jobs) == 1:
        return (_run_task(task, shared_data) for task in tasks)
    if client := getattr(joblib.parallel.get_active_backend()[0], "client", None):
        # As a Dask task, the data are sent once, and the scheduler can recompute them if a worker is lost.
        shared_data = client.submit(pickle.loads, pickle.dumps(shared_data), pure=False)
    calls = (joblib.delayed(_run_task)(task, shared_data) for task in tasks)
    return dispatch_calls(calls, n_jobs, batch_size=1, mmap_mode="c")


def run_tasks[Result](
    tasks: Sequence[Callable[[Any], Result]], shared_data: Any, n_jobs: int | None, reports_progress: bool = False
) -> list[Result]:
    """Call each task on `shared_data`. If `reports_progress`, each finished task advances the progress bar."""
    results = []
    for result in start_tasks(tasks, shared_data, n_jobs):
        results.append(result)
        update_progress(int(reports_progress))
    return results


def iterate_task_results[Result](
    tasks: Sequence[Callable[[Any], Result]], shared_data: Any, n_jobs: int | None
) -> Iterator[Result]:
    """Yield the results in order, finishing one batch of tasks at a time so that the caller can stop early."""
    batch_size = 1 if len(tasks) == 1 else min(joblib.effective_n_jobs(n_jobs), MAX_BATCH_SIZE)
    for start in range(0, len(tasks), batch_size):
        yield from list(start_tasks(tasks[start : start + batch_size], shared_data, n_jobs))
