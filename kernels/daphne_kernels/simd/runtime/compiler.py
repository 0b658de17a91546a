"""LLVM in this process: turning IR into object code, and linking that."""

import os
import sys
import threading

from llvmlite import binding as llvm

from daphne_kernels.simd import units
from daphne_kernels.simd.runtime.translation import Target, machine_for, translate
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
        return bytes(translate(source, target_of(unit), "emit_object"))


def assembly(source: str, unit: VectorUnit) -> str:
    with _in_use:
        return str(translate(source, target_of(unit), "emit_assembly"))


def link(code: bytes, name: str, unit: VectorUnit) -> tuple[int, object]:
    """The address of the function `name`, and an object that keeps it in memory."""
    with _in_use:
        llvm.check_jit_execution()
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine_for(target_of(unit)))
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        return engine.get_function_address(name), engine


def target_of(unit: VectorUnit) -> Target:
    is_native = unit.architecture == next((own.architecture for own in units.runnable()), None)
    # The small model reaches constants relative to the code, which is what `loader` can link.
    compact = sys.platform == "linux" and unit.architecture == "x86_64"
    return "" if is_native else unit.architecture, unit.llvm_features, compact
