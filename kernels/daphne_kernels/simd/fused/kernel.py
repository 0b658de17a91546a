"""Lays a fused formula out in tiles, and runs its generated loop on the thread pool."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from daphne_kernels.fusion import Fault, Formula, Step
from daphne_kernels.reference import aggregate, summation
from daphne_kernels.reference.summation import ORDERED_TERMS, PARTIAL_TERMS
from daphne_kernels.registry import Array
from daphne_kernels.rounding import ceil_div
from daphne_kernels.simd import units
from daphne_kernels.simd.runtime import jit, tasks
from daphne_kernels.simd.units import VectorUnit
from daphne_kernels.system import buffers

# A tile holds all the terms that the reference adds in order, so such sums get the same bits.
_TILE_CELLS = ORDERED_TERMS
_COLUMN_TILE_WIDTH = 512
_WIDEST_FLATTENED = 2048  # columns whose partial sums stay in the first cache
SUMS = ("total", "mean")
ARITY = len(tasks.Control._fields) + 1


class Sizes(NamedTuple):
    """The start of the table that the code reads. Each operand's address and strides follow."""

    rows: Any
    cols: Any
    tile_rows: Any
    tile_cols: Any
    tiles_across: Any
    ways: Any  # the partial results that a tile has along the axis
    result: Any
    fault: Any


class FusedPlan(NamedTuple):
    """All that the code depends on. Sizes and scalars are not part of it."""

    steps: tuple[Step, ...]
    accesses: tuple[str, ...]  # for each operand: "cell", "column", "dense" or "strided"
    aggregate: str | None
    axis: int | None
    accumulator: np.dtype[Any]
    is_interleaved: bool = False  # see `summation`


def run(formula: Formula, operands: Sequence[Array]) -> Array:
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
        loop = FusedPlan(
            formula.steps, _accesses(arrays), formula.aggregate, axis, formula.accumulator
        )
        result = _launch(loop, arrays)
        result = _combined(result, loop) if loop.aggregate else result.reshape(shape)
    result = formula.finished(result)
    return result.T if is_transposed else result


def _flattened(arrays: list[Array]) -> list[Array]:
    """As single rows, if that takes no copy."""
    if all(a.strides[0] == a.strides[1] * a.shape[1] for a in arrays):
        return [array.reshape(1, -1) for array in arrays]
    return arrays


def _unordered_sums(formula: Formula, arrays: list[Array], axis: int | None) -> Array:
    """The loop gives the reference's partial sums, and the reference's own code adds them up."""
    rows, cols = arrays[0].shape
    if (order := summation.interleaving((rows, cols), axis)) is None:
        loop = FusedPlan(formula.steps, _accesses(arrays), None, None, formula.steps[-1].dtype)
        return summation.float_sums(_launch(loop, arrays), axis)
    along, ways = order
    shape = (rows, -1) if along else (-1, cols)
    if not along and cols <= _WIDEST_FLATTENED and len((flat := _flattened(arrays))[0]) == 1:
        arrays, along, ways = flat, 1, ways * cols  # the same sums, in one run along memory
    loop = FusedPlan(formula.steps, _accesses(arrays), "total", along, formula.accumulator, True)
    return summation.sum_of_parts(_launch(loop, arrays, ways).reshape(shape), axis)


def _accesses(arrays: list[Array]) -> tuple[str, ...]:
    return tuple(map(_access, arrays))


def _access(array: Array) -> str:
    row_step, col_step = array.strides
    if not col_step:
        return "column" if row_step else "cell"
    return "dense" if col_step == array.itemsize else "strided"


@functools.lru_cache(maxsize=256)
def _compiled(loop: FusedPlan, unit: VectorUnit) -> jit.Compiled:
    def generate() -> str:
        from daphne_kernels.simd.fused import generator as fused_generator

        return fused_generator.generate(loop, unit)

    return jit.load(repr(loop), generate, ARITY, unit)


def _launch(loop: FusedPlan, arrays: list[Array], ways: int = 1) -> Array:
    """The cells, or each tile's part of the aggregate. Tiles do not depend on the threads."""
    (rows, cols), unit = arrays[0].shape, units.host()
    assert unit is not None
    terms = PARTIAL_TERMS * ways if loop.is_interleaved else _TILE_CELLS
    tile_cols = min(cols, _COLUMN_TILE_WIDTH if loop.axis == 0 else terms)
    tile_rows = terms if loop.axis == 0 else max(1, _TILE_CELLS // tile_cols)
    down, across = ceil_div(rows, tile_rows), ceil_div(cols, tile_cols)
    keeps_rows, keeps_cols = (loop.axis == 1, loop.axis == 0) if loop.aggregate else (True, True)
    shape = rows if keeps_rows else down * ways, cols if keeps_cols else across * ways
    result, fault = buffers.empty(shape, loop.accumulator), np.zeros(1, np.int64)
    addresses = result.ctypes.data, fault.ctypes.data
    sizes = Sizes(rows, cols, tile_rows, tile_cols, across, ways, *addresses)
    places = (number for array in arrays for number in (array.ctypes.data, *array.strides))
    table = np.array([*sizes, *places], np.int64)
    work = rows * cols * (len(loop.steps) + 16) * 8 / unit.vector_bytes
    tasks.run(_compiled(loop, unit), [table], tasks=down * across, work=work, scratch_bytes=0)
    if fault[0]:
        raise Fault
    return result


def _combined(parts: Array, loop: FusedPlan) -> Array:
    if loop.axis is not None and parts.shape[loop.axis] == 1:
        return parts
    name = "total" if loop.aggregate in SUMS else str(loop.aggregate)
    result: Array = getattr(aggregate, name)(parts, loop.axis)
    return result
