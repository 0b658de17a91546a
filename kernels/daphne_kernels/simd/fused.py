"""Lays a fused formula out in tiles, and runs its generated loop on the thread pool."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from daphne_kernels import buffers
from daphne_kernels.fusion import Fault, Formula, Step
from daphne_kernels.reference.aggregate import ORDERED_TERMS
from daphne_kernels.registry import Array
from daphne_kernels.simd import jit, tasks, units
from daphne_kernels.simd.rounding import ceil_div
from daphne_kernels.simd.units import VectorUnit

# A tile holds all the terms that the reference adds in order, so such sums get the same bits.
_TILE_CELLS = ORDERED_TERMS
_COLUMN_TILE = ORDERED_TERMS, 512
ARITY = len(tasks.Control._fields) + 1


class Sizes(NamedTuple):
    """The start of the table that the code reads. Each operand's address and strides follow."""

    rows: Any
    cols: Any
    tile_rows: Any
    tile_cols: Any
    tiles_across: Any
    result: Any
    fault: Any


class Loop(NamedTuple):
    """All that the code depends on. Sizes and scalars are not part of it."""

    steps: tuple[Step, ...]
    accesses: tuple[str, ...]  # for each operand: "cell", "column", "dense" or "strided"
    aggregate: str | None
    axis: int | None
    accumulator: np.dtype[Any]


def run(formula: Formula, operands: Sequence[Array]) -> Array:
    unit = units.host()
    assert unit is not None
    arrays, axis = [np.broadcast_to(operand, formula.shape) for operand in operands], formula.axis
    full = [array for array in arrays if all(array.strides)]
    is_turned = formula.shape[1] == 1 or all(abs(a.strides[0]) < abs(a.strides[1]) for a in full)
    if is_turned := is_turned and formula.shape[0] > 1:
        arrays, axis = [array.T for array in arrays], None if axis is None else 1 - axis
    shape = arrays[0].shape
    if axis is None and all(a.strides[0] == a.strides[1] * shape[1] for a in arrays):
        arrays = [array.reshape(1, -1) for array in arrays]
    loop = Loop(
        formula.steps, tuple(map(_access, arrays)), formula.aggregate, axis, formula.accumulator
    )
    result = _launch(_compiled(loop, unit), loop, arrays, unit)
    result = _combined(result, loop, shape) if loop.aggregate else result.reshape(shape)
    return result.T if is_turned else result


def _access(array: Array) -> str:
    row_step, col_step = array.strides
    if not col_step:
        return "column" if row_step else "cell"
    return "dense" if col_step == array.itemsize else "strided"


@functools.lru_cache(maxsize=256)
def _compiled(loop: Loop, unit: VectorUnit) -> jit.Compiled:
    def generate() -> str:
        from daphne_kernels.simd import fused_generator

        return fused_generator.generate(loop, unit)

    return jit.load(repr(loop), generate, ARITY, unit)


def _launch(function: jit.Compiled, loop: Loop, arrays: list[Array], unit: VectorUnit) -> Array:
    """The cells, or each tile's part of the aggregate. Tiles do not depend on the threads."""
    rows, cols = arrays[0].shape
    least_rows, most_cols = _COLUMN_TILE if loop.axis == 0 else (1, _TILE_CELLS)
    tile_cols = min(cols, most_cols)
    tile_rows = max(least_rows, _TILE_CELLS // tile_cols)
    down, across = ceil_div(rows, tile_rows), ceil_div(cols, tile_cols)
    keeps_rows, keeps_cols = (loop.axis == 1, loop.axis == 0) if loop.aggregate else (True, True)
    shape = rows if keeps_rows else down, cols if keeps_cols else across
    result, fault = buffers.empty(shape, loop.accumulator), np.zeros(1, np.int64)
    sizes = Sizes(rows, cols, tile_rows, tile_cols, across, result.ctypes.data, fault.ctypes.data)
    places = (number for array in arrays for number in (array.ctypes.data, *array.strides))
    table = np.array([*sizes, *places], np.int64)
    work = rows * cols * (len(loop.steps) + 16) * 8 / unit.vector_bytes
    tasks.run(function, [table], tasks=down * across, work=work, scratch_bytes=0)
    if fault[0]:
        raise Fault
    return result


def _combined(parts: Array, loop: Loop, shape: tuple[int, ...]) -> Array:
    combine = {"smallest": np.fmin, "largest": np.fmax}.get(loop.aggregate or "", np.add)
    if loop.axis is None or parts.shape[loop.axis] > 1:
        parts = combine.reduce(parts, loop.axis, parts.dtype, keepdims=True)
    if loop.aggregate == "mean":
        parts /= shape[0] * shape[1] if loop.axis is None else shape[loop.axis]
    return parts
