"""Validation of the arguments that many functions share."""

import numbers
from collections.abc import Collection
from typing import Any

import numpy as np

from mixzoo.core.errors import MixzooError
from mixzoo.core.formatting import format_values
from mixzoo.core.messages import Argument

RandomState = int | np.random.Generator | np.random.RandomState | np.random.SeedSequence | None


def validate_integer(name: str, value: Any, low: int, high: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < low:
        raise MixzooError(t"{Argument(name)} must be an integer of at least {low}, not {value!r}.", value=value)
    if high is not None and int(value) > high:
        raise MixzooError(t"{Argument(name)} is {value}; the limit is {high:,}.", value=value)
    return int(value)


def validate_choice(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        message = t"{Argument(name)} must be one of {format_values(choices, 20)}, not {value!r}."
        raise MixzooError(message, value=value)
    return value


def resolve_seed(random_state: RandomState) -> int:
    """An integer seed that reproduces a run. It is random if `random_state` is None."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31 - 1))
    if random_state is None or isinstance(random_state, np.random.Generator | np.random.SeedSequence):
        return int(np.random.default_rng(random_state).integers(2**31 - 1))
    return validate_integer("random_state", random_state, 0)


def create_rng(random_state: RandomState) -> np.random.Generator:
    return np.random.default_rng(resolve_seed(random_state))
