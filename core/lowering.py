"""Compact LLVM IR for what kernels mostly consist of: array elements, shapes and `range` loops.

Numba copies an array's descriptor to the stack for each access, and LLVM then removes the copies. Building, printing,
parsing and simplifying those instructions takes a third of the compile time. The semantics here are Numba's.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any, cast

from llvmlite import ir as llvm_ir
from numba.core import cgutils, ir, types
from numba.core.analysis import compute_cfg_from_blocks
from numba.core.lowering import Lower
from numba.np.arrayobj import load_item, store_item

from mixzoo.core.allocation import unpack_integers


class _FoldingBuilder(llvm_ir.IRBuilder):
    """Emits no instruction to extract a field from the aggregate that it was inserted into."""

    def extract_value(self, agg: Any, idx: Any, name: str = "") -> Any:
        while isinstance(agg, llvm_ir.InsertValue) and isinstance(idx, int):
            if list(agg.indices) == [idx]:
                return agg.value
            if agg.indices[0] == idx:
                break
            agg = agg.aggregate
        return super().extract_value(agg, idx, name)


def get_field(context: Any, builder: Any, kind: Any, value: Any, name: str) -> Any:
    """The field `name` of a structure, such as an array's descriptor, whose Numba type is `kind`."""
    return builder.extract_value(value, context.data_model_manager[kind].get_field_position(name))


def get_element_pointer(context: Any, builder: Any, kind: Any, array: Any, indices: Sequence[Any]) -> Any:
    """The address of ``array[indices]``, which is bounds-checked if NUMBA_BOUNDSCHECK is set."""
    data, shape = (get_field(context, builder, kind, array, name) for name in ("data", "shape"))
    is_strided = kind.layout == "A"
    strides = cgutils.unpack_tuple(builder, get_field(context, builder, kind, array, "strides")) if is_strided else None
    shape = cgutils.unpack_tuple(builder, shape)
    return cgutils.get_item_pointer2(
        context, builder, data, shape, strides, kind.layout, indices, boundscheck=context.enable_boundscheck
    )


def _get_index_types(index: Any) -> list[Any]:
    return list(cast(Any, index)) if isinstance(index, types.BaseTuple) else [index]


def _is_element_access(array: Any, index: Any) -> bool:
    indices = _get_index_types(index)
    return (
        isinstance(array, types.Array)
        and isinstance(array.dtype, types.Number | types.Boolean)
        and len(indices) == array.ndim
        and all(isinstance(kind, types.Integer) for kind in indices)
    )


class CompactLower(Lower):
    """Each override handles a common case, and leaves the others to Numba."""

    def init(self) -> None:
        super().init()
        assignments = [statement for block in self.blocks.values() for statement in block.find_insts(ir.Assign)]
        counts = Counter(statement.target.name for statement in assignments)
        # The caller holds a reference to each argument, so one that is never reassigned needs no count or stack slot.
        self._borrowed_names = {
            statement.target.name
            for statement in assignments
            if isinstance(statement.value, ir.Arg)
            and counts[statement.target.name] == 1
            and isinstance(self.typeof(statement.target.name), types.Array)
            and self.typeof(statement.target.name) == self.fndesc.argtypes[statement.value.index]
        }
        self._singly_assigned_vars |= self._borrowed_names

    def setup_function(self, fndesc: Any) -> None:
        super().setup_function(fndesc)
        self.builder = _FoldingBuilder(self.entry_block)

    def pre_lower(self) -> None:
        super().pre_lower()
        loops = compute_cfg_from_blocks(self.func_ir.blocks).loops().values()
        self._latches = [
            self.blocks[label]
            for loop in loops
            for label in loop.body
            if loop.header in self.blocks[label].terminator.get_targets()
        ]

    def post_block(self, block: Any) -> None:
        """Keep LLVM from copying the body of a loop of unknown length, except to vectorize it or split a sum.

        Most loops are over a few clusters or columns, and the copies would be a third of the machine code.
        """
        super().post_block(block)
        if block in self._latches and not self.context.fastmath:
            hints = [["llvm.loop.unroll.runtime.disable"], ["llvm.loop.interleave.count", cgutils.int32_t(1)]]
            identifier = llvm_ir.MDValue(self.module, [], name=str(len(self.module.metadata)))
            identifier.operands = (identifier, *map(self.module.add_metadata, hints))
            self.builder.block.terminator.set_metadata("llvm.loop", identifier)

    def is_reference_counted(self, kind: Any) -> bool:
        return bool(self.context.data_model_manager[kind].contains_nrt_meminfo())

    def incref(self, typ: Any, val: Any) -> None:
        if self.is_reference_counted(typ):
            super().incref(typ, val)

    def decref(self, typ: Any, val: Any) -> None:
        if self.is_reference_counted(typ):
            super().decref(typ, val)

    def delvar(self, name: str) -> None:
        if name not in self._borrowed_names and self.is_reference_counted(self.typeof(name)):
            super().delvar(name)

    def lower_assign(self, ty: Any, inst: Any) -> Any:
        if inst.target.name in self._borrowed_names:
            return self.fnargs[inst.value.index]
        return super().lower_assign(ty, inst)

    def lower_getitem(self, resty: Any, expr: Any, value: Any, index: Any, signature: Any) -> Any:
        kind = self.typeof(value.name)
        if not _is_element_access(kind, self.typeof(index.name)):
            return super().lower_getitem(resty, expr, value, index, signature)
        element = load_item(self.context, self.builder, kind, self._get_pointer(value, index))
        return self.context.cast(self.builder, element, kind.dtype, resty)

    def lower_setitem(self, target_var: Any, index_var: Any, value_var: Any, signature: Any) -> None:
        kind = self.typeof(target_var.name)
        if not _is_element_access(kind, self.typeof(index_var.name)):
            super().lower_setitem(target_var, index_var, value_var, signature)
            return
        element = self._cast_var(value_var, kind.dtype)
        store_item(self.context, self.builder, kind, element, self._get_pointer(target_var, index_var))

    def _get_pointer(self, array: Any, index: Any) -> Any:
        builder, kind, index_kind = self.builder, self.typeof(array.name), self.typeof(index.name)
        descriptor = self.loadvar(array.name)
        indices = unpack_integers(self.context, builder, index_kind, self.loadvar(index.name))
        for axis, (value, integer) in enumerate(zip(indices, _get_index_types(index_kind), strict=True)):
            if integer.signed:
                wrapped = builder.add(self._get_length(kind, descriptor, axis), value)
                indices[axis] = builder.select(builder.icmp_signed("<", value, value.type(0)), wrapped, value)
        return get_element_pointer(self.context, builder, kind, descriptor, indices)

    def _get_length(self, kind: Any, array: Any, axis: int) -> Any:
        return self.builder.extract_value(get_field(self.context, self.builder, kind, array, "shape"), axis)

    def lower_expr(self, resty: Any, expr: Any) -> Any:
        if expr.op in ("getattr", "getiter", "iternext", "pair_first", "pair_second"):
            kind = self.typeof(expr.value.name)
            if expr.op == "getattr" and expr.attr == "shape" and isinstance(kind, types.Array):
                shape = get_field(self.context, self.builder, kind, self.loadvar(expr.value.name), "shape")
                return self.context.cast(self.builder, shape, types.UniTuple(types.intp, kind.ndim), resty)
            if expr.op == "getiter" and kind == types.range_state64_type:
                return self._lower_range_iterator(resty, expr)
            if expr.op == "iternext" and kind == types.range_iter64_type:
                return self._lower_range_next(resty, self.loadvar(expr.value.name))
            if expr.op.startswith("pair") and kind == types.Pair(types.int64, types.boolean):
                return self.builder.extract_value(self.loadvar(expr.value.name), int(expr.op == "pair_second"))
        return super().lower_expr(resty, expr)

    def lower_call(self, resty: Any, expr: Any) -> Any:
        function = getattr(self.typeof(expr.func.name), "typing_key", None)
        if function is range and resty == types.range_state64_type and not expr.vararg:
            fields = [self._cast_var(argument, types.int64) for argument in expr.args]
            if len(fields) == 1:
                fields.insert(0, fields[0].type(0))
            return self._create_structure(resty, [*fields, fields[0].type(1)][:3])
        if function is len and not expr.vararg:
            kind = self.typeof(expr.args[0].name)
            if isinstance(kind, types.Array) and kind.ndim:
                length = self._get_length(kind, self.loadvar(expr.args[0].name), 0)
                return self.context.cast(self.builder, length, types.intp, resty)
        return super().lower_call(resty, expr)

    def _create_structure(self, kind: Any, fields: Sequence[Any]) -> Any:
        structure = self.context.get_constant_undef(kind)
        for position, field in enumerate(fields):
            structure = self.builder.insert_value(structure, field, position)
        return structure

    def _lower_range_iterator(self, kind: Any, expr: Any) -> Any:
        """Numba's iterator: pointers to the next value and to the number that remain, with the stop and the step."""
        builder = self.builder
        start, stop, step = cgutils.unpack_tuple(builder, self.loadvar(expr.value.name), 3)
        if not isinstance(step, llvm_ir.Constant) or step.constant <= 0:
            return super().lower_expr(kind, expr)
        count = builder.sub(stop, start)
        if step.constant > 1:
            count = builder.sdiv(builder.add(count, step.type(step.constant - 1)), step)
        count = builder.select(builder.icmp_signed(">", count, count.type(0)), count, count.type(0))
        next_pointer, count_pointer = (cgutils.alloca_once_value(builder, value) for value in (start, count))
        return self._create_structure(kind, [next_pointer, stop, step, count_pointer])

    def _lower_range_next(self, kind: Any, iterator: Any) -> Any:
        builder = self.builder
        next_pointer, _, step, count_pointer = cgutils.unpack_tuple(builder, iterator, 4)
        value, count = builder.load(next_pointer), builder.load(count_pointer)
        builder.store(builder.add(value, step), next_pointer)
        builder.store(builder.sub(count, count.type(1), flags=["nsw"]), count_pointer)
        return self._create_structure(kind, [value, builder.icmp_signed(">", count, count.type(0))])
