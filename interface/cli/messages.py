"""Prints the library's warnings and errors, with options in place of Python arguments."""

import shlex
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NoReturn

import typer

from mixzoo.cli.options.signatures import DECLARED_FLAGS
from mixzoo.core.errors import MixzooError, MixzooWarning
from mixzoo.core.messages import Advice, Argument, Message, Part

# Python argument -> option, for those whose names differ.
_OPTION_NAMES = {
    "n_clusters": "clusters",
    "sample_weight": "weights",
    "random_state": "seed",
    "n_jobs": "jobs",
    "n_factors": "factors",
    "n_nodes": "nodes",
    "group": "unit",
}


def format_message(message: object, option_names: Mapping[str, str] = _OPTION_NAMES) -> str:
    """The command-line text of a `Message`, an error or a warning. Unstructured text is unchanged."""
    if isinstance(message, MixzooError | MixzooWarning):
        message = message.message
    if not isinstance(message, Message):
        return str(message)
    return "".join(_format_part(part, option_names) for part in message.parts)


def get_option_flag(argument: str, option_names: Mapping[str, str] = _OPTION_NAMES) -> str:
    """The option for a Python `argument`."""
    return "--" + option_names.get(argument, argument).replace("_", "-")


def _format_part(part: Part, option_names: Mapping[str, str]) -> str:
    match part:
        case Advice():
            return part.command_line
        case Argument(name, value):
            flag = get_option_flag(name, option_names)
            if flag not in DECLARED_FLAGS:
                return str(part)  # an argument that only Python can set
            if value is None or value is True:
                return flag
            items = value if isinstance(value, list | tuple) else [value]
            return f"{flag} {shlex.quote(','.join(map(str, items)))}"
    return part


@contextmanager
def report_messages() -> Iterator[None]:
    """Print each distinct warning on one line, and turn a user error into a message with exit code 1."""
    printed_lines = set()

    def print_warning(message: Warning | str, *args: object, **kwargs: object) -> None:
        line = " ".join(format_message(message).split())
        if line not in printed_lines:
            printed_lines.add(line)
            typer.echo(f"Warning: {line}", err=True)

    with warnings.catch_warnings():
        warnings.simplefilter("always", MixzooWarning)
        warnings.filterwarnings("ignore", category=FutureWarning)  # API changes in dependencies
        warnings.showwarning = print_warning
        try:
            yield
        except MixzooError as error:
            _exit_with_error(format_message(error))
        except BrokenPipeError:
            raise  # Typer exits silently when a consumer such as head closes the pipe.
        except OSError as error:
            _exit_with_error(f"{error.filename}: {error.strerror}." if error.filename else str(error))
        except MemoryError:
            _exit_with_error("There is not enough memory. Try fewer rows, columns, clusters or jobs.")


def _exit_with_error(message: str) -> NoReturn:
    typer.echo(f"Error: {message}", err=True)
    raise typer.Exit(1)
