"""Counting, coding and binning: the steps that prepare data for a model."""

import math
from collections.abc import Iterator

import numpy as np

from daphne_kernels.errors import KernelError
from daphne_kernels.gradient import piecewise_constant
from daphne_kernels.reference.convert import convert
from daphne_kernels.reference.elementwise import round_half_away
from daphne_kernels.registry import Array, Traits, operation, operation_with


def counted_pairs(
    at_rows: Array, at_cols: Array, weight: Array, rows: int, cols: int
) -> tuple[Array, Array]:
    """The cells of the table that are hit, counted row by row, and their values."""
    inside = (at_rows < rows) & (at_cols < cols)
    # Counting first keeps an f32 table exact past 2^24 equal pairs.
    cells, counts = np.unique(at_rows[inside] * cols + at_cols[inside], return_counts=True)
    return cells, counts.astype(weight.dtype) * weight


@operation_with(Traits(nonzeros=lambda at_rows, *rest: len(at_rows)))
def contingency_table(at_rows: Array, at_cols: Array, weight: Array, rows: int, cols: int) -> Array:
    """Positions are columns of non-negative int64. Those outside the table are left out."""
    table = np.zeros(rows * cols, weight.dtype)
    cells, values = counted_pairs(at_rows, at_cols, weight, rows, cols)
    table[cells] = values
    return table.reshape(rows, cols)


@operation
def recode(column: Array, order_preserving: bool) -> tuple[Array, Array]:
    """Each cell's code, and the value of each code."""
    if column.dtype.kind == "O":
        # Sorting every string, as NumPy would, costs far more than hashing it.
        texts = column.ravel().tolist()
        distinct = sorted(set(texts)) if order_preserving else list(dict.fromkeys(texts))
        code_of = {text: code for code, text in enumerate(distinct)}
        codes = np.fromiter(map(code_of.get, texts), np.int64, len(texts))
        return codes.reshape(-1, 1), np.array(distinct, object).reshape(-1, 1)
    values, firsts, codes = np.unique(column.ravel(), return_index=True, return_inverse=True)
    if not order_preserving:
        by_appearance = np.argsort(firsts)
        values, codes = values[by_appearance], np.argsort(by_appearance)[codes]
    return codes.reshape(-1, 1), values.reshape(-1, 1)


@operation_with(Traits(nonzeros=lambda cells, widths: cells.shape[0] * sum(map(bool, widths))))
def one_hot(cells: Array, widths: list[int]) -> Array:
    """A column's width is -1 to keep it, 0 to drop it, or its number of categories."""
    is_text = cells.dtype.kind == "O"
    result = np.zeros((len(cells), sum(map(abs, widths))), np.int64 if is_text else cells.dtype)
    for columns, values in hot_entries(cells, widths):
        result[np.arange(len(cells)), columns] = values
    return result


def hot_entries(cells: Array, widths: list[int]) -> Iterator[tuple[Array | int, Array | int]]:
    """For each column that is not dropped, where in each row it puts a value, and which."""
    start = 0
    for position, width in enumerate(widths):
        column = cells[:, position]
        if cells.dtype.kind == "O":
            column = recode(column, False)[0].ravel()
        if width < 0:
            yield start, column
        elif width:
            if not (valid := (column >= 0) & (column < width)).all():
                row = int(valid.argmin())
                raise KernelError(
                    "domain",
                    f"column {position} has {width} categories, 0 to {width - 1}, "
                    f"but row {row} is in category {column[row]:g}",
                )
            yield start + column.astype(np.int64), 1
        start += abs(width)


@operation
def bin_numbers(cells: Array, bins: int, low: Array, high: Array) -> Array:
    """Bins are equally wide and closed on the right. NaN stays NaN."""
    if low == high:
        return np.where(cells == cells, 0, cells)
    offsets: Array
    if cells.dtype.kind == "f":
        # Halving is exact, and keeps the distance between two huge values finite.
        scale = 0.5 if np.isinf(high - low) else 1.0
        offsets, extent = cells * scale - low * scale, float(high * scale - low * scale)
    else:
        offsets = np.maximum(cells, low).astype(np.uint64) - low.astype(np.uint64)
        extent = float(int(high) - int(low))
    width = max(extent / bins, math.ulp(0))
    result: Array = np.ceil(offsets.astype(np.float64) / width).clip(1, bins) - 1
    return result


bin_numbers.gradient = piecewise_constant


@operation
def quantize(cells: Array, low: Array, high: Array) -> Array:
    """256 steps over [low, high], widened to include zero, which gets a step of its own."""
    low, high = np.minimum(low, 0), np.maximum(high, 0)
    step = (high - low) / 256
    zero = round_half_away(np.clip(255 - high / step, 0, 255))
    result: Array = convert(round_half_away(zero + cells / step), np.dtype(np.uint8))
    return result
