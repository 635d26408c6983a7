"""NumPy functions as nodes of a PyTensor graph."""

import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.gradient import grad_not_implemented
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch import numba_funcify

from mixzoo.core.arrays import Array

ArrayFunction = Callable[..., Sequence[Array]]
INTERPRETED_MODE = pytensor.compile.Mode("py", "fast_compile")
# nutpie runs its chains in threads, and they share the prepared data with its caches.
EVALUATION_LOCK = threading.Lock()


class NumPyOp(Op):
    """`function` returns arrays of the tensor types `output_types`.

    `gradient_function` takes the cotangent of the only output and then the inputs. It returns the gradient in each
    float input after the first `data_count`, which are data.
    """

    def __init__(
        self,
        function: ArrayFunction,
        output_types: Sequence[Any],
        gradient_function: ArrayFunction | None = None,
        data_count: int = 0,
    ) -> None:
        self.function, self.output_types = function, output_types
        self.gradient_function, self.data_count = gradient_function, data_count

    def make_node(self, *inputs: Any) -> Apply:
        return Apply(self, [pt.as_tensor(x) for x in inputs], [create_output() for create_output in self.output_types])

    def perform(self, node: Any, inputs: Any, storage: Any) -> None:
        with EVALUATION_LOCK:
            results = self.function(*inputs)
        for slot, output, result in zip(storage, node.outputs, results, strict=True):
            slot[0] = np.array(result, output.dtype, order="C")

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        results = [
            grad_not_implemented(self, index, x, "Only first derivatives in parameters exist.")
            if _is_float(x)
            else pt.zeros_like(x, float)
            for index, x in enumerate(inputs)
        ]
        if self.gradient_function is not None:
            indices = [index for index in range(self.data_count, len(inputs)) if _is_float(inputs[index])]
            gradient_op = NumPyOp(self.gradient_function, [inputs[index].type for index in indices])
            for index, gradient in zip(indices, gradient_op.make_node(cotangents[0], *inputs).outputs, strict=True):
                results[index] = gradient
        return results


def _is_float(tensor: Any) -> bool:
    return bool(tensor.dtype.startswith("float"))


def create_seed() -> Any:
    """A random integer tensor, from which a `NumPyOp` creates its generator."""
    return pm.Uniform.dist(0, 2**52).astype("int64")


def create_interpreted_function(inputs: Sequence[Any], outputs: Sequence[Any]) -> Callable[..., list[Array]]:
    """A PyTensor function on the Python backend, for a graph that is too small to be worth compiling."""
    return pytensor.function(inputs, outputs, mode=INTERPRETED_MODE, on_unused_input="ignore")


@numba_funcify.register(NumPyOp)
def _compile_in_object_mode(op: NumPyOp, node: Apply, **options: Any) -> Any:
    # Numba warns that calling Python is slow, but here the Python function only calls compiled kernels.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Numba will use object mode")
        return numba_funcify.dispatch(object)(op, node, **options)
