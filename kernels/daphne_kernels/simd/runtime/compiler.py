"""Everything that needs LLVM itself: turning IR into object code, and linking that."""

import os
import sys
import threading
from typing import Any

from llvmlite import binding as llvm

from daphne_kernels.simd import units
from daphne_kernels.simd.units import VectorUnit

# A fork waits for this, or the child could inherit llvmlite's own lock in a held state.
_in_use = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_in_use.acquire, after_in_parent=_in_use.release, after_in_child=_in_use.release
    )


def object_code(source: str, unit: VectorUnit) -> bytes:
    """Compile IR for a unit, which need not be this processor's."""
    with _in_use:
        return bytes(_translate(source, unit, "emit_object"))


def assembly(source: str, unit: VectorUnit) -> str:
    with _in_use:
        return str(_translate(source, unit, "emit_assembly"))


def link(code: bytes, name: str, unit: VectorUnit) -> tuple[int, object]:
    """The address of the function `name`, and an object that keeps it in memory."""
    with _in_use:
        llvm.check_jit_execution()
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine(unit))
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        return engine.get_function_address(name), engine


def _translate(source: str, unit: VectorUnit, emitter: str) -> Any:
    machine = _machine(unit)
    # A context of its own, because the global one never frees its types and constants.
    with llvm.create_context() as context, llvm.parse_assembly(source, context) as module:
        module.triple = machine.triple
        module.data_layout = str(machine.target_data)
        module.verify()
        # Generators emit the loops they want, so the usual pipeline would only cost time.
        with (
            llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()) as builder,
            llvm.create_new_module_pass_manager() as passes,
        ):
            passes.add_sroa_pass()
            passes.add_sccp_pass()
            passes.add_simplify_cfg_pass()
            passes.add_loop_rotate_pass()
            passes.run(module, builder)
        return getattr(machine, emitter)(module)


def _machine(unit: VectorUnit) -> Any:
    if unit.architecture == next((own.architecture for own in units.runnable()), None):
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        triple = llvm.get_process_triple()
    else:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        triple = f"{unit.architecture}-unknown-linux-gnu"
    # The small model reaches constants relative to the code, which is what `loader` can link.
    compact = sys.platform == "linux" and unit.architecture == "x86_64"
    return llvm.Target.from_triple(triple).create_target_machine(
        features=unit.llvm_features,
        reloc="pic" if compact else "default",
        codemodel="small" if compact else "jitdefault",
        jit=True,
    )
