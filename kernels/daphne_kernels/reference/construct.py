"""Matrices made from a few numbers."""

import math
from typing import Any

import numpy as np

from daphne_kernels.gradient import Pullback, Pullbacks, Term, rule_of, unchanged
from daphne_kernels.registry import Array, operation


@operation
def literal(shape: tuple[int, int], dtype: np.dtype[Any], *cells: object) -> Array:
    return np.array(cells, dtype).reshape(shape)


@rule_of(literal)
def _(result: Term, shape: tuple[int, int], dtype: object, *cells: object) -> Pullbacks:
    def pullback_at(row: int, col: int) -> Pullback:
        return lambda d: d.region(slice(row, row + 1), slice(col, col + 1))

    return None, None, *(pullback_at(*divmod(at, shape[1])) for at in range(len(cells)))


@operation
def fill(value: Array, rows: int, cols: int) -> Array:
    return np.full((rows, cols), value, value.dtype)


fill.gradient = lambda result, value, rows, cols: unchanged


@operation
def sequence(start: Array, stop: Array, step: Array, count: int, ends_at_stop: bool) -> Array:
    """`count` values. Each comes from its position, since repeated addition would drift."""
    if step.dtype.kind != "f":
        values = np.full(count, step, step.dtype)
        values[:1] = start
        return np.cumsum(values, dtype=values.dtype, out=values).reshape(-1, 1)
    first, increment, scale = _as_whole_numbers(start, step, count)
    values = np.arange(count, dtype=np.float64)
    values *= increment
    values += first
    values /= scale
    if ends_at_stop:
        values[-1] = stop
    values[:1] = start
    return values.astype(step.dtype, copy=False).reshape(-1, 1)


def _as_whole_numbers(start: Array, step: Array, count: int) -> tuple[float, float, float]:
    """Both times a scale, and that scale. It is 1 unless they are short decimals.

    The fourth value from 0 in steps of 0.1 is then 3 / 10, which is 0.3, unlike 3 * 0.1.
    """
    if float(start).is_integer() and float(step).is_integer():
        return float(start), float(step), 1
    from fractions import Fraction  # start-up does without it

    texts = [np.format_float_scientific(each.flat[0]) for each in (start, step)]
    digits = max(sum(map(str.isdigit, text.partition("e")[0])) for text in texts)
    if digits <= np.finfo(step.dtype).precision:
        first, increment = map(Fraction, texts)
        scale = math.lcm(first.denominator, increment.denominator)
        if (1 + abs(first) + count * abs(increment)) * scale <= 2**53:
            return float(first * scale), float(increment * scale), scale
    return float(start), float(step), 1
