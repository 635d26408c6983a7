"""Numba's compiler pipeline, without the work that mixzoo's kernels do not need.

Numba gives every function two wrappers and its own machine code, and optimizes it twice. Here a function that is called
from a kernel is only lowered, and is optimized once, as part of the entry point that Python calls.
"""

import gc
from typing import Any, cast

import numpy as np
from llvmlite import binding
from numba.core import ir, types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.typed_passes import NativeLowering
from numba.core.untyped_passes import InlineClosureLikes, InlineInlinables

from mixzoo.core.allocation import CONSTRUCTORS
from mixzoo.core.lowering import CompactLower


class _EntryLibrary(JITCodeLibrary):
    """The LLVM modules of an entry point: the function, its wrapper and its callees."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self.codegen._data_layout
        if module.name == "wrapper":  # it only unboxes the arguments
            for function in module.functions:
                if not function.is_declaration:
                    function.add_function_attribute("noinline")
                    function.add_function_attribute("optnone")
        else:
            self._simplify_module(module)

    def _simplify_module(self, module: Any) -> None:
        """Inline what must be inlined, promote variables to registers, and cancel pairs of reference counts."""
        manager = binding.create_new_module_pass_manager()
        manager.add_always_inliner_pass()
        manager.add_sroa_pass()
        manager.add_simplify_cfg_pass()
        manager.add_instruction_combine_pass()
        manager.add_simplify_cfg_pass()
        manager.add_refprune_pass()
        manager.run(module, self.codegen._pass_builder())

    def _optimize_final_module(self) -> None:
        manager, pass_builder = self.codegen._module_pass_manager(opt=2)
        manager.run(self._final_module, pass_builder)


class _CalleeLibrary(_EntryLibrary):
    """LLVM IR to link into callers, which has no machine code."""

    def finalize(self) -> None:
        for library in dict.fromkeys(self._linking_libraries):
            self._final_module.link_in(library._get_module_for_linking(), preserve=True)
        self._finalized = True


def _is_plain_data(kind: Any) -> bool:
    if isinstance(kind, types.BaseTuple):
        return all(map(_is_plain_data, cast(Any, kind)))
    return isinstance(kind, types.Array | types.Number | types.Boolean | types.NoneType)


class _KernelLower(CompactLower):
    def setup_function(self, fndesc: Any) -> None:
        super().setup_function(fndesc)
        # Numba's `forceinline` option is inherited, and would compile `min`, `max` and the like a second time.
        if self.metadata["is_inlined"]:
            self.function.attributes.add("alwaysinline")

    def create_cpython_wrapper(self, release_gil: bool = False) -> None:
        """Python holds the arrays during the call, so they need reference counts only if a view may be returned."""
        can_borrow = all(map(_is_plain_data, self.fndesc.argtypes)) and not self.is_reference_counted(
            self.fndesc.restype
        )
        context = self.context.subtarget(enable_nrt=not can_borrow)
        context.create_cpython_wrapper(self.library, self.fndesc, self.env, self.call_helper, release_gil)


@register_pass(mutates_CFG=False, analysis_only=False)
class _ConstructorSubstitution(FunctionPass):
    _name = "mixzoo_constructor_substitution"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        definitions = state.func_ir._definitions
        for block in state.func_ir.blocks.values():
            for statement in block.find_insts(ir.Assign):
                value = statement.value
                if isinstance(value, ir.Expr) and value.op == "getattr" and value.attr in CONSTRUCTORS:
                    owner = definitions[value.value.name][0]
                    if isinstance(owner, ir.Global) and owner.value is np:
                        statement.value = ir.Global(value.attr, CONSTRUCTORS[value.attr], statement.loc)
                        definitions[statement.target.name] = [statement.value]
        return True


@register_pass(mutates_CFG=True, analysis_only=False)
class _KernelLowering(NativeLowering):
    _name = "mixzoo_lowering"
    lowering_class = _KernelLower

    def run_pass(self, state: Any) -> bool:
        is_callee, state.metadata["is_inlined"] = state.pipeline.is_callee, state.pipeline.is_inlined
        library_class = _CalleeLibrary if is_callee else _EntryLibrary
        state.library = library_class(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        # The flags are set after type inference, in which they are part of the key of each compiled overload.
        state.flags.no_cfunc_wrapper = True
        state.flags.no_compile = state.flags.no_cpython_wrapper = is_callee
        super().run_pass(state)
        if is_callee:
            state.cr = state.cr._replace(cfunc=object())  # the key by which a caller finds the implementation
            state.targetctx.insert_user_function(state.cr.cfunc, state.cr.fndesc, [state.library])
        return True


class EntryCompiler(Compiler):
    """Compiles a function for calls from Python."""

    is_callee = is_inlined = False

    def define_pipelines(self) -> list[Any]:
        (manager,) = super().define_pipelines()
        manager.passes = [
            (_KernelLowering if stage is NativeLowering else stage, description)
            for stage, description in manager.passes
            if stage is not InlineClosureLikes  # it analyses liveness twice, and kernels define no closures
        ]
        manager.add_pass_after(_ConstructorSubstitution, InlineInlinables)
        manager.finalize()
        return [manager]

    def compile_extra(self, func: Any) -> Any:
        was_collecting = gc.isenabled()
        gc.disable()  # the IR is many small objects, nearly all of which live until the end
        try:
            return super().compile_extra(func)
        finally:
            if was_collecting:
                gc.enable()


class CalleeCompiler(EntryCompiler):
    """Compiles a function for calls from kernels."""

    is_callee = True


class InlinedCompiler(CalleeCompiler):
    """Compiles a function that LLVM inlines into each kernel that calls it."""

    is_inlined = True
