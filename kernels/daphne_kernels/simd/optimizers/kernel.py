"""A step of an optimizer as one launch. It rounds exactly as the reference does."""

from typing import Any

import numpy as np

from daphne_kernels.reference.optimizers import Update
from daphne_kernels.registry import Answer, Array, Slower
from daphne_kernels.simd import units
from daphne_kernels.simd.operands import contiguous, refusal
from daphne_kernels.simd.optimizers.plan import TASK_CELLS, Arguments, OptimizerPlan
from daphne_kernels.simd.runtime import generated, tasks
from daphne_kernels.system import buffers, machine

_FEWEST_CELLS = 1 << 12
_REPAYING_CELLS = 1 << 24  # of all operands: NumPy takes as long over these as compiling does


def step(update: Update, *arrays: Array) -> Answer:
    if (cells := sum(each.size for each in arrays)) < _FEWEST_CELLS:
        return refusal(arrays[0]) or Slower("there are too few cells", _run)
    return refusal(arrays[0]) or Slower("it has to be compiled", _run, cells / _REPAYING_CELLS)


def _run(update: Update, *arrays: Array) -> Any:
    first, overwrites = arrays[0], iter(update.overwrites)
    rows: list[int] = []
    operands, results = [], []
    for given in update.operands(arrays):
        shape, size = given[0].shape, given[0].size
        old = [contiguous(each, shape, first) for each in given]
        new = [
            each if next(overwrites) else buffers.empty(shape, first.dtype)
            for each in (old[0], *old[2:])
        ]
        addresses = [tasks.address(each) for each in old + new]
        for start in range(0, size, TASK_CELLS):
            rows += start, min(start + TASK_CELLS, size), *addresses
        operands += old  # some are copies, which must outlast the launch
        results += new
    numbers = np.array(update.numbers, first.dtype)
    table = np.array(rows, np.int64).reshape(-1, 2 + 2 * update.results + 1)
    plan = OptimizerPlan(
        update.rule, update.results, numbers.size, units.required(), first.itemsize
    )
    work = 2 * sum(each.nbytes for each in results) / machine.BYTES_PER_FMA
    generated.for_plan(plan).launch(Arguments(numbers, table), len(table), work)
    return results if len(results) > 1 else results[0]
