"""How a copy between any two layouts is cut into blocks of rows and columns."""

import math
from collections.abc import Iterable
from typing import Generic, Literal, NamedTuple

from daphne_kernels.rounding import ceil_div, round_up
from daphne_kernels.simd.runtime.tasks import Number
from daphne_kernels.simd.schedule.places import Buffer
from daphne_kernels.simd.units import VectorUnit

_BLOCK_BYTES = 16 << 10  # a block and its copy stay in the first-level cache
_TRANSPOSED_COLUMNS = 64
_LONG_LOOP = 16  # rounds that make up for starting it

# Runs are adjacent on both sides, and `gather` looks each one's row up. In squares, the source's
# rows are adjacent, and the target's columns. The next two are the same with few columns or rows.
Method = Literal["runs", "gather", "squares", "interleave", "separate", "cells"]


class CopyPlan(NamedTuple):
    unit: VectorUnit
    method: Method
    itemsize: int
    few: int = 0  # the columns to interleave, or the rows to separate


class Dim(NamedTuple, Generic[Number]):
    """Steps are in bytes."""

    size: Number
    source_step: Number
    target_step: Number


class Arguments(NamedTuple, Generic[Number]):
    source: Number
    target: Number
    positions: Number  # for `gather`
    outer: Number  # the address of the further dims, innermost first
    outer_count: Number
    block_rows: Number
    block_columns: Number
    # A `Dim` for the rows follows, and one for the columns.


class Blocks(NamedTuple):
    plan: CopyPlan
    rows: Dim[int]
    columns: Dim[int]
    outer: list[Dim[int]]

    @property
    def shape(self) -> tuple[int, int]:
        """Of a block. Each size is whole vectors, or all there is."""
        cells, (unit, method, itemsize, _) = _BLOCK_BYTES // self.plan.itemsize, self.plan
        lanes, widest = unit.vector_bytes // itemsize, cells
        if method in ("squares", "separate"):
            widest = max(_TRANSPOSED_COLUMNS, cells // self.rows.size)
        columns = _even_part(self.columns.size, widest, lanes)
        tallest = ceil_div(cells, columns)
        is_transposed = method in ("squares", "interleave", "separate")
        return _even_part(self.rows.size, tallest, lanes if is_transposed else 1), columns

    @property
    def tasks(self) -> int:
        blocks = map(ceil_div, (self.rows.size, self.columns.size), self.shape)
        return math.prod((*blocks, *(each.size for each in self.outer)))


def _even_part(size: int, most: int, multiple: int) -> int:
    return min(size, round_up(ceil_div(size, ceil_div(size, most)), multiple))


def blocks(source: Buffer, target: Buffer, unit: VectorUnit) -> Blocks:
    itemsize, lanes = source.itemsize, unit.vector_bytes // source.itemsize
    dims = _merged(map(Dim, source.shape, source.strides, target.strides))
    inner, *others = dims
    if inner[1:] == (itemsize, itemsize) and inner.size * itemsize >= unit.vector_bytes:
        run = Dim(inner.size * itemsize, 1, 1)
        return Blocks(CopyPlan(unit, "runs", 1), _take_long(others), run, others)
    across = next((each for each in others if each.source_step == itemsize), None)
    if across and inner.target_step == itemsize >= 4 and max(across.size, inner.size) >= lanes:
        others.remove(across)
        if min(across.size, inner.size) >= lanes:
            return Blocks(CopyPlan(unit, "squares", itemsize), across, inner, others)
        if inner.size < lanes and across.target_step == inner.size * itemsize:
            return Blocks(CopyPlan(unit, "interleave", itemsize, inner.size), across, inner, others)
        if across.size < lanes and inner.source_step == across.size * itemsize:
            return Blocks(CopyPlan(unit, "separate", itemsize, across.size), across, inner, others)
    columns = _take_long(dims)
    return Blocks(CopyPlan(unit, "cells", itemsize), _take_long(dims), columns, dims)


def _merged(dims: Iterable[Dim[int]]) -> list[Dim[int]]:
    """In the target's order, innermost first. Neighbours that continue each other become one."""
    merged: list[Dim[int]] = []
    for dim in sorted((each for each in dims if each.size > 1), key=lambda each: each.target_step):
        if merged and dim[1:] == tuple(merged[-1].size * step for step in merged[-1][1:]):
            merged[-1] = merged[-1]._replace(size=merged[-1].size * dim.size)
        else:
            merged.append(dim)
    return merged or [Dim(1, 0, 0)]


def _take_long(dims: list[Dim[int]]) -> Dim[int]:
    """Removes and gives the innermost dim that is long, or else the longest."""
    if not dims:
        return Dim(1, 0, 0)
    return dims.pop(max(range(len(dims)), key=lambda at: min(dims[at].size, _LONG_LOOP)))
