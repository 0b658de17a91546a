"""Keeps a query's result the same, bit for bit, on any number of threads.

Threads add floats in an order that varies. So large sums are taken exactly, in fixed point, and
a query that still depends on the order of its rows runs on one thread.
"""

import math

import numpy as np
from sqlglot import exp

from daphne_kernels.registry import Array
from daphne_py.sql.bounds import BLOCK, LIMIT, Bounds, Extremes, bare
from daphne_py.sql.inference import type_of
from daphne_py.sql.ordering import is_aggregate, whole_call
from daphne_py.sql.semantics import cast
from daphne_py.values.types import F64, SI64

FEW_ROWS = 100_000  # up to here, threads gain nothing
_DIGIT_BITS = 62  # a fixed-point number has one or two digits, each an si64 with a bit to spare

Sizes = tuple[float, float]  # the smallest and the largest magnitude of values other than zero


def prepare(query: exp.Query, bounds: Bounds, rows: int) -> bool:
    """Whether the query, which may combine `rows` rows, can now run on several threads."""
    if rows <= FEW_ROWS or query.find(exp.Window):
        return False
    if any(map(_sorts_by_dropped_column, query.find_all(exp.Select))):
        return False
    plans = []
    for call in filter(is_aggregate, query.walk()):
        if isinstance(call, exp.Count | exp.Min | exp.Max):
            continue
        value_type = isinstance(call, exp.Sum | exp.Avg) and type_of(call.this)
        if not value_type:
            return False
        if value_type.is_float:
            scales = _scales(_sizes(call.this, bounds))
            if not scales or whole_call(call) is not call:
                return False
            plans.append((call, scales))
    for call, scales in plans:
        call.replace(_exact(call, scales))
    return True


def _sorts_by_dropped_column(select: exp.Select) -> bool:
    """After DISTINCT, DuckDB takes such a key from whichever duplicate it met first."""
    if not (select.args.get("distinct") and (order := select.args.get("order"))):
        return False
    kept = [each.unalias() for each in select.expressions]
    keys = (term.this for term in order.expressions if term.this not in kept)
    return any(column.table for key in keys for column in key.find_all(exp.Column))


def _sizes(node: exp.Expr, bounds: Bounds) -> Sizes | None:
    """For a sum or a difference, the smallest is that of the terms, whose last bit it shares."""
    if (cells := bounds.cells(node := bare(node))) is not None:
        return _cell_sizes(cells, bounds.extremes(node))
    if isinstance(node, exp.Add | exp.Sub | exp.Mul):
        left, right = _sizes(node.left, bounds), _sizes(node.right, bounds)
        if left and right:
            if isinstance(node, exp.Mul):
                return left[0] * right[0], left[1] * right[1]
            return min(left[0], right[0]), left[1] + right[1]
    return None


def _cell_sizes(cells: Array, extremes: Extremes) -> Sizes:
    smallest, largest = max(extremes.low, -extremes.high), max(extremes.high, -extremes.low)
    if cells.dtype.kind != "f" or not largest:
        return 1.0, max(largest, 1.0)
    if smallest <= 0:
        smallest = largest
        for start in range(0, cells.size, BLOCK):
            block = np.abs(cells[start : start + BLOCK])
            if not (low := block.min()) > 0:  # zero, and NaN as NULL, add nothing
                low = block[block > 0].min(initial=math.inf)
            smallest = min(smallest, float(low))
    return smallest, largest


def _scales(sizes: Sizes | None) -> list[float]:
    """What makes each digit of such values a whole number; nothing if two digits are too few."""
    if not sizes or not 1 / LIMIT < sizes[0] <= sizes[1] < LIMIT:
        return []
    top, bottom = math.frexp(sizes[1])[1], math.frexp(sizes[0])[1] - 53
    digits = math.ceil((top - bottom) / _DIGIT_BITS)
    return [2.0 ** (_DIGIT_BITS - top), 2.0**_DIGIT_BITS][:digits] if digits <= 2 else []


def _exact(call: exp.Expr, scales: list[float]) -> exp.Expr:
    """DuckDB adds integers in 128 bits, so each digit's sum is exact."""
    value = call.this
    rest, unit = cast(value.copy(), F64), 1.0
    total: exp.Expr | None = None
    for scale in scales:
        scaled, unit = rest * _double(scale), unit / scale
        digit = cast(scaled, SI64)
        term = cast(exp.Sum(this=digit), F64) * _double(unit)
        total = term if total is None else total + term
        rest = scaled - cast(digit.copy(), F64)
    assert total is not None
    if isinstance(call, exp.Avg):
        total = total / exp.Count(this=value.copy())
    return exp.Paren(this=total)


def _double(value: float) -> exp.Expr:
    return cast(exp.Literal.string(repr(value)), F64)
