"""Which operands generated code takes. The code checks nothing, so these do."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from daphne_kernels.errors import KernelError
from daphne_kernels.geometry import Axis
from daphne_kernels.registry import FLOATS, Answer, Array, Cannot, Run, Slower
from daphne_kernels.simd import units
from daphne_kernels.system import buffers

TASK_CELLS = 1 << 13  # few enough to stay in a core's cache, and to share out evenly
NO_GENERATOR = Cannot("there is no code generator for this processor")
_FEWEST_CELLS = 1 << 16  # NumPy is done with fewer before generated code has started
_LARGEST_SIZE = 1 << 48  # far enough from 2**63 that no index overflows


def refusal(cells: Array, *axes: Axis) -> Cannot | None:
    if cells.dtype not in FLOATS:
        return Cannot(f"it takes f32 or f64, not {cells.dtype}")
    for axis in axes:
        if (size := max(axis.padded, axis.stride, axis.dilation)) > _LARGEST_SIZE:
            return Cannot(f"a padded {axis.name}, stride or dilation of {size} is too large")
    return None if units.runnable() else NO_GENERATOR


def by_size(run: Run, operands: Sequence[Any], cells: int, *axes: Axis) -> Answer:
    """The answer of a layer that reads so many cells."""
    first = operands[0]
    for each in operands[1:]:
        if isinstance(each, np.ndarray) and each.dtype != first.dtype:
            return Cannot("its operands must all be f32 or all f64")
    answer = Slower("there are too few cells", run) if cells < _FEWEST_CELLS else run
    return refusal(first, *axes) or answer


def once_repaid(
    run: Run, repaying_cells: int, by_column_too: bool = False
) -> Callable[..., Answer]:
    """For a kernel with the reference's very bits, so that the change cannot show in a result."""

    def hinted(*operands: Any) -> Any:
        found = by_size(run, operands, _FEWEST_CELLS)
        return run(*operands) if found is run else found

    too_few = Slower("there are too few cells", hinted)  # at hand, as small calls are frequent

    def answer(first: Array, *others: Any) -> Answer:
        if first.size < _FEWEST_CELLS:
            return too_few
        if (found := by_size(run, (first, *others), first.size)) is not run:
            return found
        if not (first.flags.forc if by_column_too else first.flags.c_contiguous):
            return Slower("NumPy is quicker on cells that do not lie in order", run)
        return Slower("it has to be compiled", run, repays=first.size / repaying_cells)

    return answer


def checked(what: str, operand: Array, shape: tuple[int, ...], like: Array) -> Array:
    if operand.shape != shape:
        message = f"the {what} has the shape {operand.shape}, not {shape}"
        raise KernelError("shape-mismatch", message)
    if operand.dtype != like.dtype:
        message = f"the {what} is {operand.dtype}, but the input is {like.dtype}"
        raise KernelError("bad-argument", message)
    return operand


def contiguous(operand: Array, shape: tuple[int, ...], like: Array) -> Array:
    """The operand, checked, or a copy with its cells in order."""
    if checked("operand", operand, shape, like).flags.c_contiguous:
        return operand
    copy = buffers.empty(shape, operand.dtype)
    copy[...] = operand
    return copy


def accesses(operands: Sequence[Any], rows: int) -> tuple[str, ...]:
    """How an epilogue reads its further operands, which must be contiguous: for a plan."""
    return tuple(
        "number" if each.size == 1 else "whole" if each.shape[0] == rows > 1 else "row"
        for each in operands
    )
