"""Shares a fused formula among threads by its shape and strides alone, and runs its kernel."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from daphne_kernels.cuda import fused_generator
from daphne_kernels.cuda.launch import BLOCK, DeviceArray, Launcher
from daphne_kernels.fusion import Fault, Formula, Step
from daphne_kernels.rounding import ceil_div

_FILLING_THREADS = 1 << 18  # about what a large GPU holds at once
_LEAST_TERMS = 16  # that are worth a thread
# A kernel's parameters may take 4,096 bytes, and a matrix takes 24.
_MOST_OPERANDS = 160


class _Operand(NamedTuple):
    """A NumPy scalar or a device array, with its strides in cells: 0 where it is broadcast."""

    cells: DeviceArray
    strides: tuple[int, ...]

    @classmethod
    def of(cls, cells: DeviceArray) -> "_Operand":
        pairs = zip(cells.shape, cells.strides, strict=True)
        return cls(cells, tuple(step // cells.itemsize * (size > 1) for size, step in pairs))

    def arguments(self) -> tuple[object, ...]:
        return (self.cells.data, *self.strides) if self.strides else (self.cells,)


def run(gpu: Launcher, formula: Formula, *arrays: DeviceArray) -> DeviceArray:
    rows, cols = formula.shape
    if not rows * cols or len(arrays) > _MOST_OPERANDS:
        raise Fault  # so that the operations are done one at a time
    return formula.finished(_computed(gpu, formula, arrays))


def _computed(gpu: Launcher, formula: Formula, arrays: Sequence[DeviceArray]) -> DeviceArray:
    """The kernel aggregates along rows, and neighbouring threads should read neighbouring cells."""
    operands, (rows, cols) = [_Operand.of(each) for each in arrays], formula.shape
    if not formula.aggregate:
        is_transposed = _lie_by_column(operands)
    else:
        is_transposed = rows > cols if formula.axis is None else formula.axis == 0
    if is_transposed:
        operands = [each._replace(strides=each.strides[::-1]) for each in operands]
        formula = formula._replace(shape=(cols, rows))
    result = (_aggregated if formula.aggregate else _cells)(gpu, formula, operands)
    return result.T if is_transposed else result


def _lie_by_column(operands: list[_Operand]) -> bool:
    full = [each.strides for each in operands if each.strides and all(each.strides)]
    return bool(full) and all(abs(down) < abs(across) for down, across in full)


def _cells(gpu: Launcher, formula: Formula, operands: list[_Operand]) -> DeviceArray:
    result = gpu.cupy.empty(formula.shape, formula.accumulator)
    _launch(gpu, formula, operands, result, result.size)
    return result


def _aggregated(gpu: Launcher, formula: Formula, operands: list[_Operand]) -> DeviceArray:
    """Threads leave parts of each row's aggregate, which are the operand of another formula."""
    rows, cols = formula.shape
    is_scattered = _lie_by_column(operands) and rows * cols > _FILLING_THREADS
    lanes = 1 if is_scattered else min(BLOCK, 1 << (cols // _LEAST_TERMS).bit_length())
    count = max(1, min(_FILLING_THREADS // (rows * lanes), cols // (lanes * _LEAST_TERMS)))
    parts = gpu.cupy.empty((count, rows), formula.accumulator)
    _launch(gpu, formula, operands, parts, parts.size * lanes, count, lanes)
    parts, axis = (parts.reshape(1, -1), None) if formula.axis is None else (parts.T, 1)
    if parts.shape[1] == 1:
        return parts
    rest = Formula((Step("operand", parts.dtype, (0,)),), parts.shape, formula.aggregate, axis)
    return _computed(gpu, rest, [parts])


def _launch(
    gpu: Launcher,
    formula: Formula,
    operands: list[_Operand],
    result: DeviceArray,
    threads: int,
    *sharing: int,
) -> None:
    scalars = tuple(not each.strides for each in operands)
    code = fused_generator.generate(formula.steps, scalars, formula.aggregate, result.dtype)
    # Reading the flag waits for the GPU, so a formula that cannot fail has none.
    fault = gpu.cupy.zeros(1, np.int32) if code.may_fault else None
    listed = (argument for each in operands for argument in each.arguments())
    function = gpu.kernel(code.source, "fused", fused_generator.OPTIONS)
    gpu.start(function, ceil_div(threads, BLOCK), result, fault, *formula.shape, *sharing, *listed)
    if fault is not None and fault.item():
        raise Fault
