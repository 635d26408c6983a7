"""What Ctrl-C does in a command."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

INTERRUPTED_EXIT_CODE = 130


def _exit_interrupted(*_: object) -> None:
    sys.exit(INTERRUPTED_EXIT_CODE)


def install_sigint_exit() -> None:
    """Exit on SIGINT. PyMC would catch a KeyboardInterrupt and continue with the draws made so far."""
    signal.signal(signal.SIGINT, _exit_interrupted)


@contextmanager
def raise_on_sigint() -> Iterator[None]:
    """Suspend `install_sigint_exit`, so that the enclosed code gets a KeyboardInterrupt."""
    if is_installed := signal.getsignal(signal.SIGINT) is _exit_interrupted:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        if is_installed:
            install_sigint_exit()
