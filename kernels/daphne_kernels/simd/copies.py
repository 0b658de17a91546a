"""Operations that only move cells. Alone, all but a large `permute` are as quick in NumPy."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from daphne_kernels.registry import Cannot, Slower
from daphne_kernels.simd import units
from daphne_kernels.simd.operands import once_repaid
from daphne_kernels.simd.schedule.builder import Schedule, is_copyable
from daphne_kernels.simd.schedule.copy_plan import Blocks, CopyPlan, Dim
from daphne_kernels.simd.schedule.kernel import Direct, Scheduled
from daphne_kernels.simd.schedule.places import Buffer

_REPAYING_CELLS = 1 << 25  # NumPy transposes about this many in the time of one compilation
_NOT_NUMBERS = Cannot("it takes numbers of one type, and at least one")


def _unfolded(cells: Buffer, dims: Sequence[int]) -> Buffer:
    """With these dims in place of its columns."""
    steps = (cells.strides[1] * math.prod(dims[at + 1 :]) for at in range(len(dims)))
    return cells._replace(shape=(cells.shape[0], *dims), strides=(cells.strides[0], *steps))


def _copied(schedule: Schedule, view: Buffer) -> Buffer | Cannot:
    if not is_copyable(view):
        return _NOT_NUMBERS
    return schedule.copy(view).reshape(view.shape[0], math.prod(view.shape[1:]))


def permuted(
    schedule: Schedule, cells: Buffer, dims: Sequence[int], order: Sequence[int]
) -> Buffer | Cannot:
    return _copied(schedule, _unfolded(cells, dims).permuted(0, *(axis + 1 for axis in order)))


def _expand(
    schedule: Schedule, cells: Buffer, dims: Sequence[int], wanted: Sequence[int]
) -> Buffer | Cannot:
    view = _unfolded(cells, dims)
    steps = (step * (size > 1) for size, step in zip(view.shape, view.strides, strict=True))
    return _copied(schedule, view._replace(shape=(view.shape[0], *wanted), strides=tuple(steps)))


def _bind(axis: int, schedule: Schedule, first: Buffer, second: Buffer) -> Buffer | Cannot:
    if first.dtype != second.dtype or not (is_copyable(first) or is_copyable(second)):
        return _NOT_NUMBERS
    shape, seam = list(first.shape), first.shape[axis]
    shape[axis] += second.shape[axis]
    result = schedule.empty(tuple(shape), first.dtype)
    for part, start, stop in ((first, 0, seam), (second, seam, shape[axis])):
        if start < stop:
            schedule.copy(part, result.part(axis, start, stop))
    return result


def _embedding(schedule: Schedule, positions: Buffer, table: Buffer) -> Buffer | Cannot:
    if not (is_copyable(table) and positions.size and positions.dtype == "int64"):
        return _NOT_NUMBERS
    unit, row_bytes = units.required(), table.shape[1] * table.itemsize
    if table.strides[1] != table.itemsize or row_bytes < unit.vector_bytes:
        return Cannot("the cells of a row must be adjacent, and fill a vector")
    rows, run = Dim(positions.size, table.strides[0], row_bytes), Dim(row_bytes, 1, 1)
    result = schedule.empty((positions.shape[0], positions.shape[1] * table.shape[1]), table.dtype)
    blocks = Blocks(CopyPlan(unit, "gather", 1), rows, run, [])
    schedule.copy_blocks(blocks, table, result, schedule.contiguous(positions))
    return result


def _alone(scheduler: Callable[..., Any]) -> Callable[..., Any]:
    def run(*operands: Any) -> Any:
        answer = Scheduled(scheduler)(*operands)
        return answer(*operands) if callable(answer) else answer

    return run


def _in_replay(scheduler: Callable[..., Any]) -> Direct:
    slower = Slower("NumPy copies as quickly", _alone(scheduler))
    return Direct(scheduler, lambda *operands: slower)


permute = Direct(permuted, once_repaid(_alone(permuted), _REPAYING_CELLS))
expand, embedding = _in_replay(_expand), _in_replay(_embedding)
bind_rows, bind_columns = (_in_replay(functools.partial(_bind, axis)) for axis in (0, 1))
