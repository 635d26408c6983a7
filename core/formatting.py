"""Values as they appear in messages."""

from collections.abc import Iterable
from typing import Any

import numpy as np


def to_python_scalar(value: Any) -> Any:
    """A Python scalar in place of a NumPy one, for messages and saved files."""
    return value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value


def format_values(values: Iterable[Any], max_count: int = 8) -> str:
    """The reprs of the first `max_count` values, and the count of the others."""
    texts = [repr(to_python_scalar(value)) for value in values]
    return ", ".join(texts[:max_count]) + (f" and {len(texts) - max_count} more" if len(texts) > max_count else "")
