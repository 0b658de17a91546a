"""Aggregations. `axis` is NumPy's: the one that shrinks to length 1, or None for both."""

import numpy as np

from daphne_kernels.registry import Array, Operation, operation


@operation
def total(cells: Array, axis: int | None) -> Array:
    # Only along memory does NumPy add pairwise; across it, a long f32 sum would drift.
    dtype = np.float64 if cells.dtype == np.float32 else cells.dtype
    result: Array = np.add.reduce(cells, axis, dtype, keepdims=True)
    return result


@operation
def mean(cells: Array, axis: int | None) -> Array:
    count = cells.size if axis is None else cells.shape[axis]
    result: Array = np.add.reduce(cells, axis, np.float64, keepdims=True) / np.float64(count)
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


@operation
def smallest(cells: Array, axis: int | None) -> Array:
    result: Array = np.fmin.reduce(cells, axis, keepdims=True)
    return result


@operation
def largest(cells: Array, axis: int | None) -> Array:
    result: Array = np.fmax.reduce(cells, axis, keepdims=True)
    return result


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
running_minimum = _running("running_minimum", np.minimum)
running_maximum = _running("running_maximum", np.maximum)


@operation
def share_non_zero(cells: Array) -> float:
    return int(np.count_nonzero(cells)) / max(cells.size, 1)
