"""The options of a consensus rule, and its kernels."""

import numbers
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.errors import MixzooError
from mixzoo.core.messages import Argument
from mixzoo.core.serialization import Saveable
from mixzoo.core.validation import validate_choice, validate_integer

RULES = ("auto", "cobra", "kernel", "mixcobra")

# Each maps squared distances (query, row) to kernel values, up to a constant factor for each query.
KERNELS: dict[str, Callable[[Array], Array]] = {
    "gaussian": lambda squares: np.exp(np.maximum((squares.min(axis=1, keepdims=True) - squares) / 2, -200)),
    "uniform": lambda squares: (squares <= 1 + 1e-12).astype(float),
    "triangular": lambda squares: _compute_ramp(np.sqrt(squares)),
    "epanechnikov": lambda squares: _compute_ramp(squares),
    "biweight": lambda squares: _compute_ramp(squares) ** 2,
    "triweight": lambda squares: (ramp := _compute_ramp(squares)) * ramp * ramp,
}


def _compute_ramp(values: Array) -> Array:
    """max(1 - `values`, 0), with a tolerance so that rounding gives no weight to a row on the support's boundary."""
    return np.where(values < 1 - 1e-12, 1 - values, 0.0)


@dataclass(frozen=True)
class Rule(Saveable, tag="aggregation.rule"):
    """How candidates are combined. With m(x) their predictions, the weight of training row i is:

    - "cobra": 1 if |m(x_i) - m(x)| < `bandwidth` for every candidate, or for at least `agree` of them.
      For classes, 1 if their predicted labels are equal.
    - "kernel": K(|m(x_i) - m(x)| / `bandwidth`). For classes, K(the number of labels that differ / `bandwidth`).
    - "mixcobra": K of the norm of ((x_i - x) / `input_bandwidth`, (m(x_i) - m(x)) / `bandwidth`).
      For classes, each label that differs adds 1 to the squared norm of m(x_i) - m(x).

    "auto" is stacking with residual corrections; see `StackingAggregator`.
    A bandwidth of None is tuned by leave-one-out loss.
    """

    rule: str = "auto"
    kernel: str = "gaussian"
    bandwidth: float | None = None
    input_bandwidth: float | None = None
    agree: int | None = None

    def __post_init__(self) -> None:
        validate_choice("rule", self.rule, RULES)
        validate_choice("kernel", self.kernel, KERNELS)
        for name in ("bandwidth", "input_bandwidth"):
            value = getattr(self, name)
            is_real = isinstance(value, numbers.Real) and not isinstance(value, bool)
            if value is not None and not (is_real and 0 < value < np.inf):
                raise MixzooError(
                    t"{Argument(name)} must be a positive number, or None to tune it, not {value!r}.", value=value
                )
        if self.agree is not None:
            validate_integer("agree", self.agree, 1)
        for name, is_given, applicable_rules in (
            ("kernel", self.kernel != "gaussian", ("kernel", "mixcobra")),
            ("bandwidth", self.bandwidth is not None, ("cobra", "kernel", "mixcobra")),
            ("input_bandwidth", self.input_bandwidth is not None, ("mixcobra",)),
            ("agree", self.agree is not None, ("cobra",)),
        ):
            if is_given and self.rule not in applicable_rules:
                rule, alternatives = Argument("rule", self.rule), " or ".join(applicable_rules)
                raise MixzooError(
                    t"{Argument(name)} has no effect under {rule}; use {alternatives}.", value=getattr(self, name)
                )
