"""Aggregations. `axis` is NumPy's: the one that shrinks to length 1, or None for both."""

import numpy as np
from numpy.typing import DTypeLike

from daphne_kernels.reference.convert import convert
from daphne_kernels.registry import Array, Operation, operation

_NARROW, _BLOCK_ROWS = 12, 4096
# Up to this many f64 along an axis are added first to last, as DAPHNE does: rounding decides the
# ties in its decision trees. A longer sum would drift.
ORDERED_TERMS = 1 << 14


def _reduce(combine: np.ufunc, cells: Array, axis: int | None, dtype: DTypeLike) -> Array:
    is_sum = combine is np.add and cells.dtype == np.float64 and isinstance(cells, np.ndarray)
    if is_sum and axis is not None and cells.size and cells.shape[axis] <= ORDERED_TERMS:
        return _row_sums(cells) if axis else _row_sums(cells.T).T
    is_tall = 1 < cells.shape[1] <= _NARROW and len(cells) > _BLOCK_ROWS
    if axis is None or not is_tall or not isinstance(cells, np.ndarray):
        reduced: Array = combine.reduce(cells, axis, dtype, keepdims=True)
        return reduced
    # NumPy's inner loop runs along memory and is slow when short, so lay blocks out by column.
    blocks = (cells[at : at + _BLOCK_ROWS] for at in range(0, len(cells), _BLOCK_ROWS))
    parts = [combine.reduce(np.asfortranarray(b), axis, dtype, keepdims=True) for b in blocks]
    result = np.concatenate(parts)
    return result if axis else _reduce(combine, result, 0, dtype)


def _row_sums(cells: Array) -> Array:
    """NumPy adds in order across memory, but pairwise along it."""
    rows, cols = cells.shape
    if rows > 1 and 0 < abs(cells.strides[0]) < abs(cells.strides[1]):
        sums: Array = cells.sum(1, keepdims=True)
        return sums
    sums, step = np.empty((rows, 1)), 2 * ORDERED_TERMS // cols
    for at in range(0, rows, step):
        block = cells[at : at + step]
        if len(block) > 16 and cols < 256:
            np.asfortranarray(block).sum(1, out=sums[at : at + step, 0])
        else:
            sums[at : at + step] = block.cumsum(1)[:, -1:] + 0
    return sums


@operation
def total(cells: Array, axis: int | None) -> Array:
    # Only along memory does NumPy add pairwise; across it, a long f32 sum would drift.
    dtype = np.float64 if cells.dtype == np.float32 else cells.dtype
    return _reduce(np.add, cells, axis, dtype)


@operation
def mean(cells: Array, axis: int | None) -> Array:
    count = cells.size if axis is None else cells.shape[axis]
    result: Array = _reduce(np.add, cells, axis, np.float64) / np.float64(count)
    return result


@operation
def variance(cells: Array, axis: int | None) -> Array:
    deviations = cells - mean(cells, axis)
    result: Array = mean(np.square(deviations, out=deviations), axis)
    return result


@operation
def standard_deviation(cells: Array, axis: int | None) -> Array:
    result: Array = np.sqrt(variance(cells, axis))
    return result


def _extreme(name: str, pick: np.ufunc, neutral: float) -> Operation:
    def run(cells: Array, axis: int | None) -> Array:
        if axis is None and not cells.size:
            result: Array = convert(np.full((1, 1), neutral), cells.dtype)
            return result
        return _reduce(pick, cells, axis, cells.dtype)

    return Operation(name, run)


smallest, largest = _extreme("smallest", np.fmin, np.inf), _extreme("largest", np.fmax, -np.inf)


def _first_position(name: str, extreme: Operation) -> Operation:
    def run(cells: Array, axis: int) -> Array:
        found = (np.argmin if extreme is smallest else np.argmax)(cells, axis, keepdims=True)
        # NumPy stops at the first NaN, which the extreme itself skips.
        if cells.dtype.kind == "f" and np.isnan(np.take_along_axis(cells, found, axis)).any():
            found = np.argmax(cells == extreme(cells, axis), axis, keepdims=True)
        result: Array = found
        return result

    return Operation(name, run)


position_of_smallest = _first_position("position_of_smallest", smallest)
position_of_largest = _first_position("position_of_largest", largest)


def _running(name: str, combine: np.ufunc) -> Operation:
    return Operation(name, lambda cells: combine.accumulate(cells, 0, cells.dtype))


running_sum = _running("running_sum", np.add)
running_product = _running("running_product", np.multiply)
running_minimum = _running("running_minimum", np.fmin)
running_maximum = _running("running_maximum", np.fmax)


@operation
def share_non_zero(cells: Array) -> float:
    return int(np.count_nonzero(cells)) / max(cells.size, 1)
