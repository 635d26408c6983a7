"""Array constructors for kernels, emitted in place. Numba compiles a chain of functions for each rank and dtype."""

from collections.abc import Callable
from typing import Any, cast

from numba import types
from numba.core import cgutils
from numba.core.imputils import impl_ret_new_ref
from numba.core.typing.npydecl import parse_dtype, parse_shape
from numba.extending import lower_builtin, type_callable
from numba.np.arrayobj import populate_array, store_item

ALIGNMENT = 64  # bytes in a cache line


def allocate_array(context: Any, builder: Any, kind: Any, shape: list[Any], fill_value: Any = None) -> Any:
    """Emit a new C-contiguous array of type `kind`, aligned to `ALIGNMENT`, and uninitialized if no `fill_value`."""
    element_type = context.get_data_type(kind.dtype)
    item_size = cgutils.intp_t(context.get_abi_sizeof(element_type))
    byte_count, is_invalid, strides = item_size, cgutils.false_bit, list[Any]()
    for length in reversed(shape):
        strides.insert(0, byte_count)
        byte_count, has_overflowed = cgutils.unpack_tuple(builder, builder.smul_with_overflow(byte_count, length), 2)
        is_invalid = builder.or_(is_invalid, builder.or_(has_overflowed, cgutils.is_neg_int(builder, length)))
    with cgutils.if_unlikely(builder, is_invalid):
        context.call_conv.return_user_exc(builder, ValueError, ("An array's shape is negative or too large.",))
    meminfo = context.nrt.meminfo_alloc_aligned(builder, byte_count, ALIGNMENT)
    data = builder.bitcast(context.nrt.meminfo_data(builder, meminfo), element_type.as_pointer())
    if fill_value is not None:
        with cgutils.for_range(builder, builder.udiv(byte_count, item_size)) as loop:
            store_item(context, builder, kind, fill_value, builder.gep(data, [loop.index], inbounds=True))
    array = context.make_array(kind)(context, builder)
    populate_array(array, data=data, shape=shape, strides=strides, itemsize=item_size, meminfo=meminfo)
    return impl_ret_new_ref(context, builder, kind, array._getvalue())


def unpack_integers(context: Any, builder: Any, kind: Any, value: Any) -> list[Any]:
    """An integer or a tuple of integers, such as a shape or an index, as a list of `intp` values."""
    if not isinstance(kind, types.BaseTuple):
        return [context.cast(builder, value, kind, types.intp)]
    pairs = zip(cgutils.unpack_tuple(builder, value, len(kind)), cast(Any, kind), strict=True)
    return [context.cast(builder, *pair, types.intp) for pair in pairs]


def _infer_array_type(shape: Any, dtype: Any, default_dtype: Any) -> Any:
    ndim, dtype = parse_shape(shape), default_dtype if dtype is None else parse_dtype(dtype)
    return None if ndim is None or dtype is None else types.Array(dtype, ndim, "C")


def _define_constructor(constant: int | None) -> Callable[..., Any]:
    """A function of (shape, dtype) that fills its array with `constant`, if there is one."""

    def create_array(shape: Any, dtype: Any = None) -> Any: ...

    type_callable(create_array)(lambda _: lambda shape, dtype=None: _infer_array_type(shape, dtype, types.float64))

    @lower_builtin(create_array, types.VarArg(types.Any))
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind, shape = signature.return_type, unpack_integers(context, builder, signature.args[0], args[0])
        value = None if constant is None else context.cast(builder, cgutils.intp_t(constant), types.intp, kind.dtype)
        return allocate_array(context, builder, kind, shape, value)

    return create_array


def _create_full(shape: Any, fill_value: Any, dtype: Any = None) -> Any: ...


@type_callable(_create_full)
def _type_full(_: Any) -> Any:
    return lambda shape, fill_value, dtype=None: _infer_array_type(shape, dtype, types.unliteral(fill_value))


@lower_builtin(_create_full, types.VarArg(types.Any))
def _lower_full(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    kind, shape = signature.return_type, unpack_integers(context, builder, signature.args[0], args[0])
    return allocate_array(context, builder, kind, shape, context.cast(builder, args[1], signature.args[1], kind.dtype))


# What the compiler substitutes for each attribute of NumPy.
CONSTRUCTORS = {
    "empty": _define_constructor(None),
    "zeros": _define_constructor(0),
    "ones": _define_constructor(1),
    "full": _create_full,
}
