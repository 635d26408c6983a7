"""A SIMD vector of eight float64 lanes for Numba kernels.

Numba vectorises simple loops by itself but keeps no accumulator in a vector register across
an outer loop, which is what the hot kernels need. LLVM maps these operations to whatever the
processor has. Loads and stores stop at the end of the last axis, so no array needs padding.
"""

import itertools
import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.core.typing.npydecl import parse_shape
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic as _intrinsic
from numba.extending import lower_builtin, models, register_model

from mixzoo.core.allocation import allocate_array, unpack_integers
from mixzoo.core.jit import inline, kernel
from mixzoo.core.lowering import get_element_pointer, get_field

SIMD_WIDTH = 8
# Whether one of 32 registers holds all the lanes. Elsewhere there is room for 8 vectors at most, and masks are slow.
HAS_AVX512 = bool(binding.get_host_cpu_features().get("avx512f"))
_VECTOR = ir.VectorType(ir.DoubleType(), SIMD_WIDTH)
_INTEGERS = ir.VectorType(ir.IntType(64), SIMD_WIDTH)
_INDEX = ir.IntType(32)

intrinsic: Callable[[Callable[..., Any]], Any] = _intrinsic


class _VectorType(types.Type):
    pass


_FLOAT64X8 = _VectorType("float64x8")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _emit_broadcast(builder: Any, value: Any, vector: Any) -> Any:
    first = builder.insert_element(vector(None), value, _INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, SIMD_WIDTH)(None))


def _as_vector(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == _FLOAT64X8:
        return value
    return _emit_broadcast(builder, context.cast(builder, value, kind, types.float64), _VECTOR)


def _emit_call(builder: Any, name: str, returns: Any, *args: Any) -> Any:
    signature = ir.FunctionType(returns, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def _get_pointer(context: Any, builder: Any, signature: Any, args: Any) -> tuple[Any, Any]:
    """The address of ``array[index]``, and how many values its last axis holds from there."""
    kind, array = signature.args[0], args[0]
    index = unpack_integers(context, builder, signature.args[1], args[1])
    pointer = get_element_pointer(context, builder, kind, array, index)
    length = builder.extract_value(get_field(context, builder, kind, array, "shape"), kind.ndim - 1)
    remaining = builder.sub(length, index[-1])
    return builder.bitcast(pointer, _VECTOR.as_pointer()), remaining


def _emit_masked(builder: Any, remaining: Any, access: Callable[[Any], Any]) -> None:
    """Emit an access under the mask of the first `remaining` lanes, branching on a full mask where that is faster."""
    mask = builder.icmp_signed("<", _INTEGERS(list(range(SIMD_WIDTH))), _emit_broadcast(builder, remaining, _INTEGERS))
    if HAS_AVX512:
        access(mask)
        return
    is_full = builder.icmp_signed(">=", remaining, remaining.type(SIMD_WIDTH))
    with builder.if_else(is_full, likely=True) as (full_access, partial_access):
        with full_access:
            access(mask.type([1] * SIMD_WIDTH))
        with partial_access:
            access(mask)


def _is_contiguous_float64(array: Any) -> bool:
    return bool(array.layout == "C" and array.dtype == types.float64)


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The vector that starts at ``array[index]``; zeros past the end of the last axis."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer, remaining = _get_pointer(context, builder, signature, args)
        result = cgutils.alloca_once(builder, _VECTOR)

        def read(mask: Any) -> None:
            value = _emit_call(builder, "llvm.masked.load.v8f64.p0", _VECTOR, pointer, _INDEX(8), mask, _VECTOR(None))
            builder.store(value, result)

        _emit_masked(builder, remaining, read)
        return builder.load(result)

    return (_FLOAT64X8(array, index), emit) if _is_contiguous_float64(array) else None


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Write a vector from ``array[index]`` on, as far as the last axis goes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer, remaining = _get_pointer(context, builder, signature, args)
        write = partial(_emit_call, builder, "llvm.masked.store.v8f64.p0", ir.VoidType(), args[2], pointer, _INDEX(8))
        _emit_masked(builder, remaining, write)
        return context.get_dummy_value()

    return (types.none(array, index, _FLOAT64X8), emit) if _is_contiguous_float64(array) else None


@intrinsic
def load_full(_: Any, array: Any, index: Any) -> Any:
    """``array[index]`` of an array whose last axis is exactly one vector."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_get_pointer(context, builder, signature, args)[0], align=8)

    return (_FLOAT64X8(array, index), emit) if _is_contiguous_float64(array) else None


@intrinsic
def store_full(_: Any, array: Any, index: Any, value: Any) -> Any:
    """The counterpart of `load_full`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _get_pointer(context, builder, signature, args)[0], align=8)
        return context.get_dummy_value()

    return (types.none(array, index, _FLOAT64X8), emit) if _is_contiguous_float64(array) else None


@intrinsic
def extract_element(_: Any, value: Any, position: Any) -> Any:
    """One of the lanes."""
    return types.float64(_FLOAT64X8, types.intp), lambda _c, builder, _s, args: builder.extract_element(*args)


def _create_lowering(emit: Callable[..., Any]) -> Callable[..., Any]:
    """The lowering of a call whose arguments are vectors or numbers; numbers are broadcast."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit(builder, *[_as_vector(context, builder, *pair) for pair in zip(args, signature.args, strict=True)])

    return lower


def _create_unary_intrinsic(emit: Callable[..., Any], returns: Any = _FLOAT64X8) -> Any:
    return intrinsic(lambda _, value: (returns(value), _create_lowering(emit)))


def _create_reduction(emit: Callable[..., Any]) -> Any:
    def reduce(builder: Any, value: Any) -> Any:
        for shift in (4, 2, 1):
            order = ir.VectorType(_INDEX, SIMD_WIDTH)([i ^ shift for i in range(SIMD_WIDTH)])
            value = emit(builder, value, builder.shuffle_vector(value, value, order))
        return builder.extract_element(value, _INDEX(0))

    return _create_unary_intrinsic(reduce, types.float64)


def _emit_max(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _emit_exponent_shift(builder: Any, value: Any) -> Any:
    return builder.bitcast(builder.shl(builder.bitcast(value, _INTEGERS), _INTEGERS([52] * SIMD_WIDTH)), _VECTOR)


def _split_float(builder: Any, value: Any) -> tuple[Any, Any]:
    """e and m, where a positive value is m 2^e and m lies between √½ and √2."""
    bits, shift = builder.bitcast(value, _INTEGERS), _INTEGERS([52] * SIMD_WIDTH)
    power = builder.ashr(builder.sub(bits, builder.bitcast(_VECTOR([0.5**0.5] * SIMD_WIDTH), _INTEGERS)), shift)
    return builder.sitofp(power, _VECTOR), builder.bitcast(builder.sub(bits, builder.shl(power, shift)), _VECTOR)


_ATANH = tuple(2 / n for n in range(21, 0, -2))


def _emit_log(builder: Any, x: Any) -> Any:
    """ln x to rounding, for a positive x that is not subnormal; NaN for NaN and infinity."""
    add, subtract, multiply, divide = (partial(_emit_arithmetic, name, builder) for name in _OPERATORS)
    exponent, mantissa = _split_float(builder, x)
    ratio = divide(subtract(mantissa, _VECTOR(1.0)), add(mantissa, _VECTOR(1.0)))
    series, square = _VECTOR(0.0), multiply(ratio, ratio)
    for coefficient in _ATANH:
        series = add(multiply(series, square), _VECTOR(coefficient))
    return add(add(multiply(series, ratio), multiply(exponent, _VECTOR(math.log(2)))), multiply(x, _VECTOR(0.0)))


def _emit_arithmetic(instruction: str, builder: Any, a: Any, b: Any) -> Any:
    return getattr(builder, instruction)(a, b, flags=("contract",))


def _extend_to_vectors(function: Any, emit: Callable[..., Any], argument_count: int) -> None:
    """Define `function` for calls with a vector among the arguments. `overload` would compile a function for each."""

    @infer_global(function)
    class Template(AbstractTemplate):
        def generic(self, args: Any, _: Any) -> Any:
            return _FLOAT64X8(*args) if _FLOAT64X8 in args else None

    for kinds in itertools.product((_VectorType, types.Number), repeat=argument_count):
        if _VectorType in kinds:
            lower_builtin(function, *kinds)(_create_lowering(emit))


_OPERATORS = {
    "fadd": (operator.add, operator.iadd),
    "fsub": (operator.sub, operator.isub),
    "fmul": (operator.mul, operator.imul),
    "fdiv": (operator.truediv,),
}
for _instruction, _functions in _OPERATORS.items():
    for _function in _functions:
        _extend_to_vectors(_function, partial(_emit_arithmetic, _instruction), 2)
_extend_to_vectors(math.log, _emit_log, 1)
_extend_to_vectors(math.sqrt, lambda builder, x: _emit_call(builder, "llvm.sqrt.v8f64", _VECTOR, x), 1)

broadcast = _create_unary_intrinsic(lambda _, value: value)  # the same number in every lane
reduce_sum = _create_reduction(lambda builder, a, b: builder.fadd(a, b))  # the sum of the lanes
reduce_max = _create_reduction(_emit_max)  # the largest lane
_as_exponent = _create_unary_intrinsic(_emit_exponent_shift)


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    """The larger of each pair; `b` where either is NaN."""
    return _FLOAT64X8(a, b), _create_lowering(_emit_max)


@intrinsic
def select_if_less(_: Any, a: Any, b: Any, if_true: Any, if_false: Any) -> Any:
    """`if_true` in the lanes where ``a < b``, else `if_false`."""

    def emit(builder: Any, x: Any, y: Any, *choices: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", x, y), *choices)

    return _FLOAT64X8(a, b, if_true, if_false), _create_lowering(emit)


_ROUNDER = 1.5 * 2.0**52 + 1023  # adding it leaves a biased exponent in the low bits
_TAYLOR = tuple(1 / float(np.prod(np.arange(1.0, n + 1))) for n in range(13, -1, -1))


@inline
def exp_negative(x: Any) -> Any:
    """exp(x) for x <= 0, to rounding; 0 below -300, since subnormal products are slow."""
    shifted = x * 1.4426950408889634 + _ROUNDER
    power = shifted - _ROUNDER
    remainder = x - power * 0.6931471803691238 - power * 1.9082149292705877e-10
    value = broadcast(0.0)
    for coefficient in _TAYLOR:
        value = value * remainder + coefficient
    return select_if_less(x, -300.0, 0.0, value * _as_exponent(shifted))


@intrinsic
def _allocate_vectors(_: Any, shape: Any) -> Any:
    kind = types.Array(types.float64, parse_shape(shape) + 1, "C")

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lengths = [*unpack_integers(context, builder, shape, args[0]), cgutils.intp_t(SIMD_WIDTH)]
        return allocate_array(context, builder, kind, lengths, ir.DoubleType()(0.0))

    return kind(shape), emit


@kernel
def aligned_zeros(shape: int | tuple[int, ...]) -> Any:
    """An array of vectors, shaped (*shape, SIMD_WIDTH), none of which straddles a cache line."""
    return _allocate_vectors(shape)
