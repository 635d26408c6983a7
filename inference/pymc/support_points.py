"""Random variables whose support point is a given value.

PyMC starts a variable at its support point. Unlike `Model.set_initval`, that survives `pm.do` and `pm.observe`.
"""

from functools import cache
from typing import Any

import pytensor.tensor as pt
from pymc.distributions.distribution import _support_point

from mixzoo.core.arrays import Array


class FixedSupportPoint:
    """A mixin for the op of a random variable. Everything but the support point dispatches on its other base."""

    support_value: Array


@_support_point.register(FixedSupportPoint)
def _get_support_point(op: FixedSupportPoint, variable: Any, *inputs: Any) -> Any:
    return pt.constant(op.support_value)


@cache
def _create_op_type(base: type) -> type:
    return type(base)(base.__name__, (FixedSupportPoint, base), {"__module__": __name__})


def set_support_point(variable: Any, value: Array) -> None:
    """Give `variable` an op of its own, with the same distribution and the support point `value`."""
    base: Any = type(variable.owner.op)
    op: Any = object.__new__(_create_op_type(base))
    vars(op).update(vars(variable.owner.op), support_value=value)
    variable.owner.op = op
