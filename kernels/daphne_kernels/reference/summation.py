"""The order in which sums are added. Fused sums follow it too, and so give the same bits.

It depends on the shape, the value type and whether the cells lie by row or by column. `axis` is
NumPy's: the one that shrinks to length 1, or None for both.

A long sum is interleaved, which suits both NumPy and vector code: each tile of the axis has `ways`
partial sums, and its term i goes to partial sum i % ways.
"""

from collections.abc import Callable, Sequence
from functools import cache, reduce
from typing import Any, TypeVar

import numpy as np

from daphne_kernels.registry import Array
from daphne_kernels.rounding import ceil_div

# Up to this many f64 along an axis are added first to last, as DAPHNE does: rounding decides the
# ties in its decision trees. A longer sum would drift.
ORDERED_TERMS = 1 << 14
SHORT_SUM = 128  # up to this many cells are summed in one order, however they lie
PARTIAL_TERMS = 64  # in one partial sum
_SIDE_BY_SIDE = 64  # partial sums; NumPy's inner loop runs along memory, and is slow when shorter
_SHORT_WAYS = 8
Term = TypeVar("Term")


@cache
def accumulator(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The type that sums and running products of `dtype` are computed in."""
    return np.dtype(np.float64 if dtype.kind == "f" else dtype if dtype == np.uint64 else np.int64)


def lies_by_column(cells: Array) -> bool:
    rows, cols = cells.shape
    return rows > 1 and (cols == 1 or 0 < abs(cells.strides[0]) < abs(cells.strides[1]))


def is_ordered(shape: tuple[int, ...], dtype: np.dtype[Any], axis: int | None) -> bool:
    """Whether cells that lie by row are added first to last. Down columns, that is quickest."""
    most = ORDERED_TERMS if axis == 0 or dtype == np.float64 else 2 * _SIDE_BY_SIDE
    return axis is not None and shape[axis] <= most


def interleaving(shape: tuple[int, ...], axis: int | None) -> tuple[int, int] | None:
    """The axis and the `ways` of a sum that is not ordered. None leaves a small one to NumPy."""
    rows, cols = shape
    if rows * cols <= ORDERED_TERMS:
        return None
    if axis == 1 or rows == 1:
        return 1, _SIDE_BY_SIDE * (4 if cols > 4096 else 1)
    # Narrow rows go side by side, in a number that fills whole vectors.
    return 0, 1 if cols >= _SIDE_BY_SIDE else 16 * -(-_SIDE_BY_SIDE // (16 * cols))


def short_sum(terms: Sequence[Term], add: Callable[[Term, Term], Term]) -> Term:
    """NumPy's order for up to `SHORT_SUM` terms, spelled out for compiled loops."""
    if not (whole := len(terms) - len(terms) % _SHORT_WAYS):
        return reduce(add, terms)
    parts = [reduce(add, terms[way:whole:_SHORT_WAYS]) for way in range(_SHORT_WAYS)]
    while len(parts) > 1:
        parts = list(map(add, parts[::2], parts[1::2]))
    return reduce(add, terms[whole:], parts[0])


def float_sums(cells: Array, axis: int | None) -> Array:
    """In f64, whatever the type of the cells."""
    if axis is None and cells.size <= SHORT_SUM:
        short: Array = np.add.reduce(cells.reshape(1, -1), 1, np.float64, keepdims=True)
        return short
    if cells.size and lies_by_column(cells):
        return float_sums(cells.T, None if axis is None else 1 - axis).T
    if cells.size and is_ordered(cells.shape, cells.dtype, axis):
        if axis:
            return _ordered_row_sums(cells)
    elif order := interleaving(cells.shape, axis):
        along, ways = order
        parts = _partial_sums(cells[:, :, None] if along else cells[None], ways)
        shape = (len(cells), -1) if along else (-1, cells.shape[1])
        return sum_of_parts(parts.reshape(shape), axis)
    sums: Array = np.add.reduce(cells, axis, np.float64, keepdims=True)
    return sums


def sum_of_parts(parts: Array, axis: int | None) -> Array:
    """Along memory NumPy adds pairwise, which does not drift."""
    sums: Array = float_sums(parts, 0) if axis == 0 else parts.sum(axis, keepdims=True)
    return sums


def _ordered_row_sums(cells: Array) -> Array:
    """NumPy adds in order across memory, but pairwise along it."""
    rows, cols = cells.shape
    sums, step = np.empty((rows, 1)), 2 * ORDERED_TERMS // cols
    for at in range(0, rows, step):
        block = cells[at : at + step]
        if len(block) > 16 and cols < 256:
            np.asfortranarray(block).sum(1, np.float64, out=sums[at : at + step, 0])
        else:
            sums[at : at + step] = block.cumsum(1, np.float64)[:, -1:] + 0
    return sums


def _partial_sums(cells: Array, ways: int) -> Array:
    """Along the middle one of three axes."""
    (lines, length, cols), tile = cells.shape, PARTIAL_TERMS * ways
    parts = np.empty((lines, ceil_div(length, tile), ways, cols))
    tiled, whole = length - length % tile, length - length % ways
    tiles = cells[:, :tiled].reshape(lines, -1, PARTIAL_TERMS, ways, cols)
    tiles.sum(2, np.float64, out=parts[:, : tiled // tile])
    if tiled < length:
        cells[:, tiled:whole].reshape(lines, -1, ways, cols).sum(1, np.float64, out=parts[:, -1])
        parts[:, -1, : length - whole] += cells[:, whole:]
    return parts
