"""The order in which sums are added. Fused sums follow it too, and so give the same bits.

It depends on the shape, the value type and whether the cells lie by row or by column. `axis` is
NumPy's: the one that shrinks to length 1, or None for both.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from daphne_kernels.registry import Array
from daphne_kernels.system import threads

# Up to this many f64 along an axis are added first to last, as DAPHNE does: rounding decides the
# ties in its decision trees. A longer sum would drift.
ORDERED_TERMS = 1 << 14
NARROW = 12  # columns; NumPy's inner loop runs along memory, and is slow when this short
_TILE_CELLS = 1 << 18  # they stay in cache, and take far longer than the calls for them
_COLUMN_TILE_WIDTH = _FOLDED_WIDTH = 512
_TILES_PER_THREAD = 2


def accumulator(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The type that sums and running products of `dtype` are computed in."""
    return np.dtype(np.float64 if dtype.kind == "f" else dtype if dtype == np.uint64 else np.int64)


def lies_by_column(cells: Array) -> bool:
    rows, cols = cells.shape
    return rows > 1 and (cols == 1 or 0 < abs(cells.strides[0]) < abs(cells.strides[1]))


def is_ordered(shape: tuple[int, ...], dtype: np.dtype[Any], axis: int | None) -> bool:
    """Whether cells that lie by row are added first to last. Down columns, that is quickest."""
    return axis is not None and shape[axis] <= ORDERED_TERMS and (axis == 0 or dtype == np.float64)


def float_sums(cells: Array, axis: int | None) -> Array:
    """In f64, whatever the type of the cells."""
    if not cells.size:
        empty: Array = cells.sum(axis, np.float64, keepdims=True)
        return empty
    if lies_by_column(cells):
        return float_sums(cells.T, None if axis is None else 1 - axis).T
    if not is_ordered(cells.shape, cells.dtype, axis):
        return tiled_sums(cells.shape, axis, lambda rows, cols: cells[rows, cols])
    if axis:
        return _ordered_row_sums(cells)
    sums: Array = np.add.reduce(cells, 0, np.float64, keepdims=True)
    return sums


def _ordered_row_sums(cells: Array) -> Array:
    """NumPy adds in order across memory, but pairwise along it."""
    rows, cols = cells.shape
    sums, step = np.empty((rows, 1)), 2 * ORDERED_TERMS // cols
    for at in range(0, rows, step):
        block = cells[at : at + step]
        if len(block) > 16 and cols < 256:
            np.asfortranarray(block).sum(1, out=sums[at : at + step, 0])
        else:
            sums[at : at + step] = block.cumsum(1)[:, -1:] + 0
    return sums


def tiled_sums(
    shape: tuple[int, ...], axis: int | None, tile: Callable[[slice, slice], Array]
) -> Array:
    """The sums of the matrix whose parts `tile` gives, on any thread. It need not exist whole."""
    rows, cols = shape
    if rows * cols <= _TILE_CELLS:
        return _tile_sums(tile(slice(0, rows), slice(0, cols)), axis)
    width = min(cols, _COLUMN_TILE_WIDTH if axis == 0 else _TILE_CELLS)
    height = _TILE_CELLS // width
    down, across = -(-rows // height), -(-cols // width)
    parts = np.empty((rows if axis == 1 else down, cols if axis == 0 else across))

    def add_tile(number: int) -> None:
        i, j = divmod(number, across)
        some_rows = slice(i * height, min((i + 1) * height, rows))
        some_cols = slice(j * width, min((j + 1) * width, cols))
        place = some_rows if axis == 1 else slice(i, i + 1)
        parts[place, some_cols if axis == 0 else slice(j, j + 1)] = _tile_sums(
            tile(some_rows, some_cols), axis
        )

    threads.for_each(add_tile, range(down * across), down * across // _TILES_PER_THREAD)
    return parts if axis is not None and parts.shape[axis] == 1 else float_sums(parts, axis)


def _tile_sums(cells: Array, axis: int | None) -> Array:
    rows, cols = cells.shape
    if axis == 0 and cols < _FOLDED_WIDTH and rows > (fold := _FOLDED_WIDTH // cols + 1) * 4:
        # Several rows side by side make NumPy's inner loop long.
        whole = rows - rows % fold
        wide = np.ascontiguousarray(cells[:whole]).reshape(-1, fold * cols)
        cells = np.concatenate((wide.sum(0, np.float64).reshape(fold, cols), cells[whole:]))
    is_narrow = axis is not None and cells.shape[1] <= NARROW
    laid_out = np.asarray(cells, order="F" if is_narrow else "C")
    sums: Array = np.add.reduce(laid_out, axis, np.float64, keepdims=True)
    return sums
