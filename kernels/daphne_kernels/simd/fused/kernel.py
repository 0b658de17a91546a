"""Lays a fused formula out in tiles, and runs its generated loop on the thread pool."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from daphne_kernels.fusion import Fault, Formula
from daphne_kernels.reference import aggregate, summation
from daphne_kernels.reference.summation import ORDERED_TERMS, PARTIAL_TERMS
from daphne_kernels.registry import Array, Cannot
from daphne_kernels.rounding import ceil_div
from daphne_kernels.simd import units
from daphne_kernels.simd.fused.plan import SUMS, FusedPlan, Sizes
from daphne_kernels.simd.operands import NO_GENERATOR, TASK_CELLS
from daphne_kernels.simd.runtime import generated
from daphne_kernels.simd.schedule.kernel import Direct
from daphne_kernels.simd.schedule.places import Buffer, Home
from daphne_kernels.simd.schedule.plan import MOST_ARGUMENTS
from daphne_kernels.system import buffers

if TYPE_CHECKING:
    from daphne_kernels.simd.schedule.builder import Schedule

# A tile holds all the terms that the reference adds in order, so such sums get the same bits.
_TILE_CELLS = ORDERED_TERMS
_COLUMN_TILE_WIDTH = 512
_WIDEST_FLATTENED = 2048  # columns whose partial sums stay in the first cache


def scheduler(schedule: "Schedule", formula: Formula, *operands: Any) -> Buffer | Cannot:
    """Steps may also name ReLU and `traceable` operations. An operand may be a constant."""
    if formula.aggregate or 0 in formula.shape:
        return Cannot("it has an aggregate, or no cells")
    if 3 + len(operands) > MOST_ARGUMENTS:
        return Cannot("it has too many operands")
    given = [each if type(each) is Buffer else schedule.constant(each) for each in operands]
    arrays, is_transposed = _along_memory(given, formula.shape)
    result = schedule.empty(arrays[0].shape, formula.steps[-1].dtype)
    arrays = _flattened(arrays)
    plan = _plan(formula, arrays, None, None)
    table, (down, across), work = _tiles(plan, arrays, TASK_CELLS)
    arguments: tuple[Any, ...] = table, result, schedule.fault, *arrays
    schedule.launch(generated.for_plan(plan), arguments, down * across, work)
    return result.T if is_transposed else result


fuse = Direct(scheduler, lambda *_: _run if units.runnable() else NO_GENERATOR)


def _along_memory(operands: Sequence[Buffer], shape: tuple[int, int]) -> tuple[list[Buffer], bool]:
    """Broadcast to the shape, and transposed if their cells lie by column."""
    arrays = []
    for each in operands:
        steps = (0 if n == 1 else step for n, step in zip(each.shape, each.strides, strict=True))
        arrays.append(each._replace(shape=shape, strides=(0, 0, *steps)[-2:]))
    full = [array for array in arrays if all(array.strides)]
    by_column = bool(full) and all(abs(a.strides[0]) < abs(a.strides[1]) for a in full)
    is_transposed = shape[0] > 1 and (shape[1] == 1 or by_column)
    return [array.T for array in arrays] if is_transposed else arrays, is_transposed


def _run(formula: Formula, *operands: Array) -> Array:
    given = [
        Buffer(Home("given", array=each), each.shape, each.dtype, each.strides)
        for each in map(np.asarray, operands)
    ]
    arrays, is_transposed = _along_memory(given, formula.shape)
    axis = 1 - formula.axis if is_transposed and formula.axis is not None else formula.axis
    shape, dtype = arrays[0].shape, formula.steps[-1].dtype
    rounds = formula.aggregate in SUMS and formula.accumulator.kind == "f"
    if rounds and not summation.is_ordered(shape, dtype, axis):
        result = _unordered_sums(formula, arrays, axis)
    else:
        arrays = _flattened(arrays) if axis is None else arrays
        plan = _plan(formula, arrays, formula.aggregate, axis)
        result = _launch(plan, arrays)
        result = _combined(result, plan) if plan.aggregate else result.reshape(shape)
    finished: Array = formula.finished(result)
    return finished.T if is_transposed else finished


def _flattened(arrays: list[Buffer]) -> list[Buffer]:
    """As single rows, if that takes no copy."""
    if all(a.strides[0] == a.strides[1] * a.shape[1] for a in arrays):
        return [a._replace(shape=(1, a.size), strides=(0, a.strides[1])) for a in arrays]
    return arrays


def _unordered_sums(formula: Formula, arrays: list[Buffer], axis: int | None) -> Array:
    """The loop gives the reference's partial sums, and the reference's own code adds them up."""
    rows, cols = arrays[0].shape
    if (order := summation.interleaving((rows, cols), axis)) is None:
        plan = _plan(formula, arrays, None, None)
        return summation.float_sums(_launch(plan, arrays), axis)
    along, ways = order
    shape = (rows, -1) if along else (-1, cols)
    if not along and cols <= _WIDEST_FLATTENED and (flat := _flattened(arrays))[0].shape[0] == 1:
        arrays, along, ways = flat, 1, ways * cols  # the same sums, in one run along memory
    plan = _plan(formula, arrays, "total", along)._replace(is_interleaved=True)
    return summation.sum_of_parts(_launch(plan, arrays, ways).reshape(shape), axis)


def _plan(
    formula: Formula, arrays: list[Buffer], aggregate: str | None, axis: int | None
) -> FusedPlan:
    accesses = tuple(map(_access, arrays))
    accumulator = formula.accumulator if aggregate else formula.steps[-1].dtype
    return FusedPlan(units.required(), formula.steps, accesses, aggregate, axis, accumulator)


def _access(array: Buffer) -> str:
    row_step, col_step = array.strides
    if not col_step:
        return "column" if row_step else "cell"
    return "dense" if col_step == array.itemsize else "strided"


def _tiles(
    plan: FusedPlan, arrays: list[Buffer], cells: int, ways: int = 1
) -> tuple[Array, tuple[int, int], float]:
    """The code's table, the tiles down and across, and the work. None depends on the threads."""
    rows, cols = arrays[0].shape
    terms = PARTIAL_TERMS * ways if plan.is_interleaved else cells
    tile_cols = min(cols, _COLUMN_TILE_WIDTH if plan.axis == 0 else terms)
    tile_rows = terms if plan.axis == 0 else max(1, cells // tile_cols)
    down, across = ceil_div(rows, tile_rows), ceil_div(cols, tile_cols)
    sizes = Sizes(rows, cols, tile_rows, tile_cols, across, ways)
    table = np.array([*sizes, *(step for array in arrays for step in array.strides)], np.int64)
    return table, (down, across), rows * cols * (len(plan.steps) + 16) * 8 / plan.unit.vector_bytes


def _launch(plan: FusedPlan, arrays: list[Buffer], ways: int = 1) -> Array:
    """The cells, or each tile's part of the aggregate."""
    rows, cols = arrays[0].shape
    table, (down, across), work = _tiles(plan, arrays, _TILE_CELLS, ways)
    keeps_rows, keeps_cols = (plan.axis == 1, plan.axis == 0) if plan.aggregate else (True, True)
    shape = rows if keeps_rows else down * ways, cols if keeps_cols else across * ways
    result, fault = buffers.empty(shape, plan.accumulator), np.zeros(1, np.int64)
    operands: list[Any] = [each.home.array for each in arrays]
    generated.for_plan(plan).launch([table, result, fault, *operands], down * across, work)
    if fault[0]:
        raise Fault
    return result


def _combined(parts: Array, plan: FusedPlan) -> Array:
    if plan.axis is not None and parts.shape[plan.axis] == 1:
        return parts
    name = "total" if plan.aggregate in SUMS else str(plan.aggregate)
    result: Array = getattr(aggregate, name)(parts, plan.axis)
    return result
