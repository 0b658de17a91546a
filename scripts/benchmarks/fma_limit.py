"""The machine's limit: multiply-adds on registers alone, on every thread."""

from collections.abc import Callable

import numpy as np

from benchmarks import timing
from benchmarks.workloads import VALUE_TYPES
from daphne_kernels.simd import units
from daphne_kernels.simd.codegen.builder import TaskCode, Variable
from daphne_kernels.simd.runtime import compiler, generated, tasks
from daphne_kernels.system import threads

_ROUNDS_PER_TASK = 50_000
_TASKS_PER_THREAD = 64
_SPARE_REGISTERS = 4


def probe(value_type: str) -> tuple[Callable[[], None], int]:
    """A function that keeps every thread's vector unit full, and the flops of one call."""
    unit, itemsize = units.host(), np.dtype(VALUE_TYPES[value_type]).itemsize
    if unit is None:
        raise SystemExit("there is no code generator for this processor")
    chains = unit.registers - _SPARE_REGISTERS
    code = TaskCode(unit, itemsize, arity=1)
    _generate(code, chains)
    function = generated.link(compiler.object_code(str(code), unit), code.arity, unit)
    values = np.full((chains + 1) * code.lanes, 0.5, VALUE_TYPES[value_type])
    count = _TASKS_PER_THREAD * threads.count()
    work = count * _ROUNDS_PER_TASK * chains

    def run() -> None:
        tasks.run(function, [values], tasks=count, work=work, scratch_bytes=values.nbytes)

    return run, 2 * code.lanes * work


def _generate(code: TaskCode, chains: int) -> None:
    values = code.floats(code.arguments[0])
    for _ in code.tasks():
        # Each chain starts from memory and ends there, so that LLVM can merge or drop none.
        sums = [Variable((values + chain * code.lanes).load()) for chain in range(chains)]
        factor = (values + chains * code.lanes).load()
        for _ in code.range(0, _ROUNDS_PER_TASK):
            for held in sums:
                held.value = held.value.plus_product(factor, factor)
        for chain, held in enumerate(sums):
            (code.scratch() + chain * code.lanes).store(held.value)


def main() -> None:
    rows = []
    for value_type in VALUE_TYPES:
        run, flops = probe(value_type)
        gigaflops = flops / timing.medians({"limit": run})["limit"] / 1e9
        rows.append((value_type, units.describe(), threads.count(), f"{gigaflops:.0f}"))
    timing.print_table(("Type", "Vector unit", "Threads", "FMA limit, GFLOP/s"), rows)


if __name__ == "__main__":
    main()
