"""Lays a fused formula out in tiles, and runs its generated loop on the thread pool."""

import numpy as np

from daphne_kernels.fusion import Fault, Formula
from daphne_kernels.reference import aggregate, summation
from daphne_kernels.reference.summation import ORDERED_TERMS, PARTIAL_TERMS
from daphne_kernels.registry import Answer, Array
from daphne_kernels.rounding import ceil_div
from daphne_kernels.simd import units
from daphne_kernels.simd.fused.plan import SUMS, FusedPlan, Sizes
from daphne_kernels.simd.operands import NO_GENERATOR
from daphne_kernels.simd.runtime import generated
from daphne_kernels.system import buffers

# A tile holds all the terms that the reference adds in order, so such sums get the same bits.
_TILE_CELLS = ORDERED_TERMS
_COLUMN_TILE_WIDTH = 512
_WIDEST_FLATTENED = 2048  # columns whose partial sums stay in the first cache


def fuse(formula: Formula, *operands: Array) -> Answer:
    return _run if units.runnable() else NO_GENERATOR


def _run(formula: Formula, *operands: Array) -> Array:
    arrays, axis = [np.broadcast_to(operand, formula.shape) for operand in operands], formula.axis
    full = [array for array in arrays if all(array.strides)]
    by_column = bool(full) and all(abs(a.strides[0]) < abs(a.strides[1]) for a in full)
    if is_transposed := formula.shape[0] > 1 and (formula.shape[1] == 1 or by_column):
        arrays, axis = [array.T for array in arrays], None if axis is None else 1 - axis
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


def _flattened(arrays: list[Array]) -> list[Array]:
    """As single rows, if that takes no copy."""
    if all(a.strides[0] == a.strides[1] * a.shape[1] for a in arrays):
        return [array.reshape(1, -1) for array in arrays]
    return arrays


def _unordered_sums(formula: Formula, arrays: list[Array], axis: int | None) -> Array:
    """The loop gives the reference's partial sums, and the reference's own code adds them up."""
    rows, cols = arrays[0].shape
    if (order := summation.interleaving((rows, cols), axis)) is None:
        plan = _plan(formula, arrays, None, None)
        return summation.float_sums(_launch(plan, arrays), axis)
    along, ways = order
    shape = (rows, -1) if along else (-1, cols)
    if not along and cols <= _WIDEST_FLATTENED and len((flat := _flattened(arrays))[0]) == 1:
        arrays, along, ways = flat, 1, ways * cols  # the same sums, in one run along memory
    plan = _plan(formula, arrays, "total", along)._replace(is_interleaved=True)
    return summation.sum_of_parts(_launch(plan, arrays, ways).reshape(shape), axis)


def _plan(
    formula: Formula, arrays: list[Array], aggregate: str | None, axis: int | None
) -> FusedPlan:
    accesses = tuple(map(_access, arrays))
    accumulator = formula.accumulator if aggregate else formula.steps[-1].dtype
    return FusedPlan(units.required(), formula.steps, accesses, aggregate, axis, accumulator)


def _access(array: Array) -> str:
    row_step, col_step = array.strides
    if not col_step:
        return "column" if row_step else "cell"
    return "dense" if col_step == array.itemsize else "strided"


def _launch(plan: FusedPlan, arrays: list[Array], ways: int = 1) -> Array:
    """The cells, or each tile's part of the aggregate. Tiles do not depend on the threads."""
    rows, cols = arrays[0].shape
    terms = PARTIAL_TERMS * ways if plan.is_interleaved else _TILE_CELLS
    tile_cols = min(cols, _COLUMN_TILE_WIDTH if plan.axis == 0 else terms)
    tile_rows = terms if plan.axis == 0 else max(1, _TILE_CELLS // tile_cols)
    down, across = ceil_div(rows, tile_rows), ceil_div(cols, tile_cols)
    keeps_rows, keeps_cols = (plan.axis == 1, plan.axis == 0) if plan.aggregate else (True, True)
    shape = rows if keeps_rows else down * ways, cols if keeps_cols else across * ways
    result, fault = buffers.empty(shape, plan.accumulator), np.zeros(1, np.int64)
    addresses = result.ctypes.data, fault.ctypes.data
    sizes = Sizes(rows, cols, tile_rows, tile_cols, across, ways, *addresses)
    places = (number for array in arrays for number in (array.ctypes.data, *array.strides))
    table = np.array([*sizes, *places], np.int64)
    work = rows * cols * (len(plan.steps) + 16) * 8 / plan.unit.vector_bytes
    generated.for_plan(plan).launch([table], down * across, work)
    if fault[0]:
        raise Fault
    return result


def _combined(parts: Array, plan: FusedPlan) -> Array:
    if plan.axis is not None and parts.shape[plan.axis] == 1:
        return parts
    name = "total" if plan.aggregate in SUMS else str(plan.aggregate)
    result: Array = getattr(aggregate, name)(parts, plan.axis)
    return result
