"""From LLVM's IR to machine code. Run as a program, it is a worker that does this for `parallel`.

It imports nothing of daphpy and no NumPy, so that a worker starts quickly.
"""

import pickle
import sys
from typing import Any

# The architecture, or "" for this processor's; LLVM's features; whether to use the small model.
Target = tuple[str, str, bool]


def translate(source: str, target: Target, emitter: str) -> Any:
    from llvmlite import binding as llvm

    machine = machine_for(target)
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


def machine_for(target: Target) -> Any:
    from llvmlite import binding as llvm

    architecture, features, compact = target
    if architecture:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        triple = f"{architecture}-unknown-linux-gnu"
    else:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        triple = llvm.get_process_triple()
    return llvm.Target.from_triple(triple).create_target_machine(
        features=features,
        reloc="pic" if compact else "default",
        codemodel="small" if compact else "jitdefault",
        jit=True,
    )


def _serve(llvmlite_folder: str) -> None:
    """Answers each request on stdin until that closes, as it does when the parent dies."""
    sys.path.append(llvmlite_folder)
    machine_for(("", "", False))
    answer = b""  # the first says that LLVM is loaded
    while True:
        pickle.dump(answer, sys.stdout.buffer)
        sys.stdout.buffer.flush()
        try:
            source, target = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        answer = bytes(translate(source, target, "emit_object"))


if __name__ == "__main__":
    _serve(sys.argv[1])
