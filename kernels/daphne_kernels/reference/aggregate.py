"""Aggregations. `axis` is NumPy's: the one that shrinks to length 1, or None for both."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from daphne_kernels.gradient import (
    Composed,
    Pullbacks,
    Term,
    apply,
    piecewise_constant,
    rule_of,
    unchanged,
)
from daphne_kernels.reference.convert import convert
from daphne_kernels.reference.elementwise import equal, is_nan, select
from daphne_kernels.reference.reorganize import bind_rows, reverse
from daphne_kernels.reference.spread import spread
from daphne_kernels.reference.summation import accumulator, float_sums, lies_by_column
from daphne_kernels.registry import Array, Operation, Traits, operation, operation_with

_NARROW, _BLOCK_ROWS = 12, 4096
SHRINKING = 2.0**-64  # no sum of finite cells times this overflows
_RUNNING_CELLS = 1 << 16  # that are held in the accumulator's type at a time
_REDUCTION, _FUSABLE = Traits(reduction=True), Traits(reduction=True, fusable=True)


def _reduce(combine: np.ufunc, cells: Array, axis: int | None, dtype: DTypeLike) -> Array:
    """For results that no order of steps can change."""
    is_tall = 1 < cells.shape[1] <= _NARROW and len(cells) > _BLOCK_ROWS
    if axis is None or not is_tall or not isinstance(cells, np.ndarray):
        reduced: Array = combine.reduce(cells, axis, dtype, keepdims=True)
        return reduced
    # NumPy's inner loop runs along memory and is slow when short, so lay blocks out by column.
    blocks = (cells[at : at + _BLOCK_ROWS] for at in range(0, len(cells), _BLOCK_ROWS))
    parts = [combine.reduce(np.asfortranarray(b), axis, dtype, keepdims=True) for b in blocks]
    result = np.concatenate(parts)
    return result if axis else _reduce(combine, result, 0, dtype)


def _sums(cells: Array, axis: int | None, dtype: DTypeLike) -> Array:
    if dtype == np.float64 and isinstance(cells, np.ndarray):
        return float_sums(cells, axis)
    return _reduce(np.add, cells, axis, dtype)


@operation_with(_FUSABLE)
def total(cells: Array, axis: int | None) -> Array:
    return _sums(cells, axis, accumulator(cells.dtype))


@operation_with(_REDUCTION)
def product(cells: Array, axis: int | None) -> Array:
    result: Array = cells.prod(axis, accumulator(cells.dtype), keepdims=True)
    return result


def quotient_of_sums(sums: Callable[[float], Any], count: int) -> Any:
    """The mean of floats whose sum may overflow. `sums` adds up the cells times its argument."""
    result = sums(1) / np.float64(count)
    if (fits := np.isfinite(result)).all():
        return result
    return np.where(fits, result, sums(SHRINKING) / np.float64(count) / SHRINKING)


def scaled_sums(cells: Array, axis: int | None, scale: float) -> Array:
    return _sums(cells if scale == 1 else cells * np.float64(scale), axis, np.float64)


@operation_with(_FUSABLE)
def mean(cells: Array, axis: int | None) -> Any:
    count = cells.size if axis is None else cells.shape[axis]
    return quotient_of_sums(partial(scaled_sums, cells, axis), count)


@operation_with(_REDUCTION)
def variance(cells: Array, axis: int | None) -> Array:
    result: Array = spread(cells, axis, mean).variance
    return result


@operation_with(_REDUCTION)
def standard_deviation(cells: Array, axis: int | None) -> Array:
    result: Array = spread(cells, axis, mean).deviation
    return result


def _extreme(name: str, pick: np.ufunc, neutral: float) -> Operation:
    """Of 0 and -0, the smaller is -0. NumPy gives whichever its order of steps leaves."""
    zero = np.copysign(0.0, -neutral)

    def run(cells: Array, axis: int | None) -> Array:
        if axis is None and not cells.size:
            limit = max(neutral, 0.0) if cells.dtype.kind == "b" else neutral  # -inf is true
            result: Array = convert(np.full((1, 1), limit), cells.dtype)
            return result
        result = _reduce(pick, cells, axis, cells.dtype)
        if cells.dtype.kind != "f" or np.count_nonzero(result) == result.size:
            return result
        if (other_zero := (result == 0) & (np.signbit(result) != np.signbit(zero))).any():
            # -0 has the bits of the least signed integer, and 0 those of the least unsigned one.
            bits = cells.view(f"{'i' if np.signbit(zero) else 'u'}{cells.itemsize}")
            is_present = _reduce(np.minimum, bits, axis, bits.dtype) == np.iinfo(bits.dtype).min
            result[other_zero & is_present] = zero
        return result

    return Operation(name, run, _FUSABLE)


smallest, largest = _extreme("smallest", np.fmin, np.inf), _extreme("largest", np.fmax, -np.inf)


def _first_position(name: str, extreme: Operation) -> Operation:
    def run(cells: Array, axis: int) -> Array:
        found = (np.argmin if extreme is smallest else np.argmax)(cells, axis, keepdims=True)
        # NumPy stops at the first NaN, which the extreme itself skips.
        if cells.dtype.kind == "f" and np.isnan(np.take_along_axis(cells, found, axis)).any():
            found = np.argmax(cells == extreme(cells, axis), axis, keepdims=True)
        result: Array = found
        return result

    return Operation(name, run, _REDUCTION)


position_of_smallest = _first_position("position_of_smallest", smallest)
position_of_largest = _first_position("position_of_largest", largest)


def _running_total(name: str, combine: np.ufunc) -> Operation:
    def run(cells: Array) -> Array:
        if cells.dtype != np.float32:
            result: Array = combine.accumulate(cells, 0, accumulator(cells.dtype))
            return result
        result, carried = np.empty_like(cells), None
        if lies_by_column(cells) and (width := _RUNNING_CELLS // max(len(cells), 1)):
            for at in range(0, cells.shape[1] if cells.size else 0, width):
                block = cells[:, at : at + width].astype(np.float64)
                result[:, at : at + width] = combine.accumulate(block, 0, out=block)
            return result
        step = max(1, _RUNNING_CELLS // max(cells.shape[1], 1))
        for at in range(0, len(cells) if cells.size else 0, step):
            block = cells[at : at + step].astype(np.float64)
            if carried is not None:
                combine(carried, block[0], out=block[0])
            result[at : at + step] = combine.accumulate(block, 0, out=block)
            carried = block[-1]
        return result

    return Operation(name, run)


def _running(name: str, combine: np.ufunc) -> Operation:
    return Operation(name, lambda cells: combine.accumulate(cells, 0, cells.dtype))


running_sum = _running_total("running_sum", np.add)
running_product = _running_total("running_product", np.multiply)
running_minimum = _running("running_minimum", np.fmin)
running_maximum = _running("running_maximum", np.fmax)


@operation
def share_non_zero(cells: Array) -> float:
    return int(np.count_nonzero(cells)) / max(cells.size, 1)


# Gradient rules. `y` is the result, and `d` its gradient.
total.gradient = lambda y, x, axis: unchanged
running_sum.gradient = lambda y, x: lambda d: apply(reverse, apply(running_sum, apply(reverse, d)))
share_non_zero.gradient = piecewise_constant


def _count(cells: Term, axis: int | None) -> int:
    return cells.shape[0] * cells.shape[1] if axis is None else cells.shape[axis]


@rule_of(mean)
def _(result: Term, cells: Term, axis: int | None) -> Pullbacks:
    count = _count(cells, axis)
    return lambda d: d / count


def _along_deviations(d: Term, cells: Term, axis: int | None) -> Term:
    return d / _count(cells, axis) * (cells - apply(mean, cells, axis, shape=d.shape))


def over_length(d: Term, length: Term) -> Term:
    """`d / length`, but 0 where a length of 0 has no derivative."""
    return apply(select, length, d / (length + apply(equal, length, 0)), 0)


variance.gradient = lambda y, x, axis: lambda d: _along_deviations(d * 2, x, axis)
standard_deviation.gradient = lambda y, x, axis: (
    lambda d: _along_deviations(over_length(d, y), x, axis)
)


def _among_ties(result: Term, cells: Term, axis: int | None) -> Pullbacks:
    def pullback(d: Term) -> Term:
        ties = apply(equal, cells, result)
        return apply(select, ties, d / ties.sum(axis), 0)

    return pullback


smallest.gradient = largest.gradient = _among_ties


def _product_by_halves(cells: Term, axis: int | None) -> Term:
    """Unlike the product over a cell, its derivative is right at zeros."""
    if axis is None:
        cells = cells.reshaped((_count(cells, None), 1))
    cells = cells.T if axis else cells
    if not cells.shape[0]:
        return cells.sum(0) + 1
    while half := (rows := cells.shape[0]) // 2:
        pairs = cells.region(slice(0, half)) * cells.region(slice(half, 2 * half))
        odd = cells.region(slice(2 * half, rows))
        cells = apply(bind_rows, pairs, odd, shape=(rows - half, cells.shape[1]))
    return cells


product.gradient = Composed(_product_by_halves)


def _by_doubling(combine: Callable[[Term, Term], Term]) -> Composed:
    """Each pass doubles the rows that a cell has seen. Unlike a quotient, it is right at zeros."""

    def formula(cells: Term) -> Term:
        rows, seen = cells.shape[0], 1
        while seen < rows:
            rest = combine(cells.region(slice(0, rows - seen)), cells.region(slice(seen, rows)))
            cells = apply(bind_rows, cells.region(slice(0, seen)), rest, shape=cells.shape)
            seen *= 2
        return cells

    return Composed(formula)


running_product.gradient = _by_doubling(lambda a, b: a * b)
running_minimum.gradient = _by_doubling(
    lambda a, b: apply(select, (b < a) + apply(is_nan, a), b, a)
)
running_maximum.gradient = _by_doubling(
    lambda a, b: apply(select, (b > a) + apply(is_nan, a), b, a)
)
