"""Progress on stderr after a delay (a bar in a terminal or a notebook, optionally a log elsewhere), and interrupts."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

DELAY = 1.5  # seconds before a bar appears
LOG_INTERVAL = 10.0  # seconds before each line


class _ProgressBar:
    def __init__(self, title: str, total: int | None) -> None:
        self.title, self.total = title, total
        self.completed_tasks = self.iterations = 0

    @property
    def description(self) -> str:
        status = f"{self.completed_tasks} of {self.total}" if self.total else f"{self.iterations:,} iterations"
        return f"{self.title}: {status}"

    def log_until(self, finished: threading.Event) -> None:
        while not finished.wait(LOG_INTERVAL):
            print(self.description, file=sys.stderr, flush=True)

    def display_until(self, finished: threading.Event) -> None:
        if finished.wait(DELAY):
            return
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

        columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
        console = Console(stderr=True)
        options = {"redirect_stdout": False, "redirect_stderr": False, "auto_refresh": False}
        with Progress(*columns, console=console, transient=True, **options) as display:  # type: ignore[arg-type]
            task = display.add_task(self.title, total=self.total)
            while not finished.is_set():
                display.update(task, completed=self.completed_tasks, description=self.description, refresh=True)
                finished.wait(0.2)


_active_bar: ContextVar[_ProgressBar | None] = ContextVar("progress", default=None)


@contextmanager
def show_progress(title: str, total: int | None = None, is_logged: bool = False) -> Iterator[None]:
    """Show progress for the enclosed work, unless an outer context already shows it."""
    is_interactive = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    is_visible = is_interactive or (is_logged and sys.stderr is not None)
    if _active_bar.get() is not None or not is_visible or threading.current_thread() is not threading.main_thread():
        yield
        return
    bar, finished = _ProgressBar(title, total), threading.Event()
    display = bar.display_until if is_interactive else bar.log_until
    display_thread = threading.Thread(target=display, args=(finished,), daemon=True)
    token = _active_bar.set(bar)
    display_thread.start()
    try:
        yield
    finally:
        finished.set()
        display_thread.join()
        _active_bar.reset(token)


class InterruptHandler:
    """A reusable context that ends at a KeyboardInterrupt, and keeps it in `error` instead of raising it."""

    error: BaseException | None = None

    def __enter__(self) -> InterruptHandler:
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> bool:
        # An interrupt that arrives while a compiled kernel returns is raised as the cause of a SystemError.
        while isinstance(error, SystemError):
            error = error.__cause__
        if is_interrupt := isinstance(error, KeyboardInterrupt):
            self.error = error
        return is_interrupt


def begin_progress_stage(title: str, count: int) -> None:
    """Begin a stage of `count` tasks in the progress that is shown."""
    if (bar := _active_bar.get()) is not None:
        bar.title, bar.completed_tasks, bar.total = title, 0, count


def update_progress(completed_tasks: int = 0) -> None:
    """Record a pass over the data, or a number of `completed_tasks`."""
    if (bar := _active_bar.get()) is not None:
        bar.iterations += 1
        bar.completed_tasks += completed_tasks
