"""Single operations that run as a formula, where CuPy's kernel would do worse.

CuPy flushes f32 subnormals, so a statement would change its result once it is fused. And it gives
the column aggregates of a tall matrix to only a block or two.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from daphne_kernels.cuda import fused
from daphne_kernels.cuda.launch import DeviceArray, Launcher
from daphne_kernels.fusion import Fault, Formula, Step, as_step
from daphne_kernels.reference.convert import convert
from daphne_kernels.reference.elementwise import identity, power
from daphne_kernels.registry import Answer, Cannot, Kernel, Operation, always
from daphne_kernels.tracing import formula_of

# An operation and its operands, as a formula and the formula's. None leaves it to CuPy.
_Translation = tuple[Formula, tuple[DeviceArray, ...]] | None


def with_own_kernel(gpu: Launcher, shared: Operation, by_cupy: Operation) -> Operation:
    """With our kernel ahead of CuPy's, if the operation is one that formulas have."""
    if shared.traits.traceable:
        return by_cupy.with_kernel(Kernel("cuda", always(functools.partial(_traced, gpu, shared))))
    if not (shared.traits.fusable or shared is power) or shared is identity:
        return by_cupy
    translate: Callable[..., _Translation] = _aggregate if shared.traits.reduction else _cellwise

    def answer(*operands: Any) -> Answer:
        if (translation := translate(shared, *operands)) is None:
            return Cannot("CuPy's kernel serves these operands")
        return lambda *_: _run(gpu, *translation)

    return by_cupy.with_kernel(Kernel("cuda", answer))


def _run(gpu: Launcher, formula: Formula, arrays: tuple[DeviceArray, ...]) -> DeviceArray:
    try:
        return fused.run(gpu, formula, *arrays)
    except Fault:
        return Cannot("a cell is an error, which CuPy's kernel names", hard_data=True)


def _traced(gpu: Launcher, operation: Operation, *operands: Any) -> DeviceArray:
    formula, arrays = formula_of(operation.reference, operands)
    if 0 in formula.shape:
        return gpu.cupy.empty(formula.shape, formula.accumulator)
    return fused.run(gpu, formula, *arrays)


def _aggregate(operation: Operation, cells: DeviceArray, axis: int | None) -> _Translation:
    name = operation.name
    rounds = cells.dtype.kind == "f" or name == "mean"  # so the order must be a fused one's
    if not cells.size or not (axis == 0 or rounds):
        return None
    return Formula((Step("operand", cells.dtype, (0,)),), cells.shape, name, axis), (cells,)


def _cellwise(operation: Operation, *given: Any) -> _Translation:
    result = given[1] if operation is convert else given[-1].dtype
    step = as_step(operation, given, result)
    if not step or not (np.float32 in (result, given[0].dtype) or operation.traits.vector_math):
        return None
    if operation is convert and result == given[0].dtype:
        return None
    name, operands = step
    shape = np.broadcast_shapes(*(each.shape for each in operands))
    if len(shape) != 2 or 0 in shape:
        return None
    steps = [Step("operand", each.dtype, (at,)) for at, each in enumerate(operands)]
    steps.append(Step(name, result, tuple(range(len(operands)))))
    return Formula(tuple(steps), (shape[0], shape[1])), tuple(operands)
