"""The errors and warnings that mixzoo raises for a user to act on."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from string.templatelib import Template
from typing import Any

from mixzoo.core.messages import Argument, Message


class _StructuredException(Exception):
    def __init__(
        self,
        message: str | Template = "",
        *,
        parameter: str | None = None,
        column: Hashable = None,
        row: Hashable = None,
        value: Any = None,
    ) -> None:
        self.message = Message(message)
        super().__init__(str(self.message))
        arguments = (part.name for part in self.message.parts if isinstance(part, Argument))
        self.parameter, self.column, self.row, self.value = parameter or next(arguments, None), column, row, value


class MixzooError(_StructuredException, ValueError):
    """A mistake in the input or the request. The message says what to do.

    Attributes
    ----------
    parameter, column, row, value
        The argument, the column, the row label and the value that the error is about; None where one does not apply.
    """


class DataError(MixzooError):
    """The data do not suit the model, or a file cannot be read."""


class FitError(MixzooError):
    """The data cannot support the requested model."""


class MixzooWarning(_StructuredException, UserWarning):
    """The base of mixzoo's warnings. They have the attributes of `MixzooError`."""


class DataWarning(MixzooWarning):
    """The result is valid, but something in the data should be checked."""


class ConvergenceWarning(MixzooWarning):
    """An algorithm stopped before it converged."""


@contextmanager
def prefix_data_errors(location: object) -> Iterator[None]:
    """Put a `location`, such as a file or a column, before the message of a `DataError`."""
    try:
        yield
    except DataError as error:
        error.message = Message(t"{location}: {error.message}")
        error.args = (str(error.message),)
        raise
