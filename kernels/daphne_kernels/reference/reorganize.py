"""Operations that move cells without changing them. A result may be a view of an operand."""

import numpy as np

from daphne_kernels.geometry import Selection
from daphne_kernels.gradient import (
    Jointly,
    Pullbacks,
    Region,
    Term,
    apply,
    piecewise_constant,
    rule_of,
    unchanged,
)
from daphne_kernels.reference.encode import recode
from daphne_kernels.registry import Array, Operation, Traits, operation, operation_with
from daphne_kernels.system.interruptible import interruptible

reshape = Operation("reshape", np.reshape, Traits(view=True))
transpose = Operation("transpose", np.transpose, Traits(view=True))
reverse = Operation("reverse", lambda cells: cells[::-1].copy())
bind_columns = Operation("bind_columns", lambda left, right: np.concatenate((left, right), 1))
bind_rows = Operation("bind_rows", lambda top, bottom: np.concatenate((top, bottom), 0))
diagonal_matrix = Operation(
    "diagonal_matrix", np.diagflat, Traits(nonzeros=lambda column: column.shape[0])
)
diagonal = Operation("diagonal", lambda cells: cells.diagonal().reshape(-1, 1).copy())
item = Operation("item", lambda cells: cells[0, 0])


@operation
def extract(cells: Array, rows: slice | Array, cols: slice | Array) -> Array:
    """Rows and columns are each a slice or one-dimensional positions, all within bounds."""
    if not isinstance(rows, slice):
        return cells[rows, cols] if isinstance(cols, slice) else cells[np.ix_(rows, cols)]
    part = cells[rows, cols]
    # A small view would keep the whole matrix alive, and make the next write to it a copy.
    return part.copy() if isinstance(cols, slice) and 4 * part.size < cells.size else part


@operation
def assign(cells: Array, rows: slice | Array, cols: slice | Array, values: Array) -> None:
    """The one kernel that writes an operand. Of a repeated position, the last value stays."""
    if isinstance(rows, slice) or isinstance(cols, slice):
        cells[rows, cols] = values
    else:
        cells[np.ix_(rows, cols)] = values


@operation
def triangle(cells: Array, upper: bool, with_diagonal: bool, keep_values: bool) -> Array:
    offset = 0 if with_diagonal else 1
    result = np.triu(cells, offset) if upper else np.tril(cells, -offset)
    result += result.dtype.type(0)  # turns -0 into 0: DAPHNE copies only the non-zero cells
    return result if keep_values else result != 0


@operation_with(Traits(vectors=slice(1, None)))
@interruptible(lambda ascending, *keys: 1000 * len(keys) * len(keys[0]))
def sort_order(ascending: list[bool], *keys: Array) -> Array:
    """The stable order of rows, as a column, by one-dimensional keys. NaN comes last."""
    order: Array | None = None
    for key, upward in reversed(list(zip(keys, ascending, strict=True))):
        column = key if order is None else key[order]
        if column.dtype.kind == "O":
            column = recode(column, True)[0].ravel()
        if not upward:
            # Complementing reverses integers without the overflow that negation has.
            column = -column if column.dtype.kind == "f" else ~column
        step = np.argsort(column, kind="stable")
        order = step if order is None else order[step]
    assert order is not None
    return order.reshape(len(order), 1)


@operation
def sum_groups(cells: Array, groups: Array, count: int) -> Array:
    """Row g of the result is the sum of the rows in group g. No group is empty."""
    order = np.argsort(groups, kind="stable")
    starts = np.searchsorted(groups[order], np.arange(count))
    return np.add.reduceat(cells[order], starts, axis=0, dtype=np.float64)


# Gradient rules. `y` is the result, and `d` its gradient.
item.gradient = lambda y, x: unchanged
transpose.gradient = lambda y, x: lambda d: d.T
reverse.gradient = lambda y, x: lambda d: apply(reverse, d)
diagonal.gradient = lambda y, x: lambda d: apply(diagonal_matrix, d, shape=(d.shape[0],) * 2)
diagonal_matrix.gradient = lambda y, x: lambda d: apply(diagonal, d, shape=(d.shape[0], 1))
sum_groups.gradient = lambda y, x, groups, count: lambda d: d.region(groups)


@rule_of(reshape)
def _(result: Term, cells: Term, new_shape: object) -> Pullbacks:
    shape = cells.shape
    return lambda d: d.reshaped(shape)


@rule_of(bind_rows)
def _(result: Term, top: Term, bottom: Term) -> Pullbacks:
    cut, end = top.shape[0], result.shape[0]
    return lambda d: d.region(slice(0, cut)), lambda d: d.region(slice(cut, end))


@rule_of(bind_columns)
def _(result: Term, left: Term, right: Term) -> Pullbacks:
    cut, end = left.shape[1], result.shape[1]
    return lambda d: d.region(None, slice(0, cut)), lambda d: d.region(None, slice(cut, end))


@rule_of(triangle)
def _(result: Term, cells: Term, upper: bool, with_diagonal: bool, keep_values: bool) -> Pullbacks:
    if not keep_values:
        return piecewise_constant(result, cells)
    return lambda d: apply(triangle, d, upper, with_diagonal, True)


@rule_of(extract)
def _(result: Term, cells: Term, rows: Selection, cols: Selection) -> Pullbacks:
    height, width = cells.shape

    def pullback(d: Term) -> Region:
        down, d = _without_repeats(d, rows, height)
        if isinstance(cols, slice):
            return Region(down, cols, d)
        across, flipped = _without_repeats(d.T, cols, width)
        return Region(down, across, flipped.T)

    return pullback


def _without_repeats(d: Term, rows: Selection, count: int) -> tuple[Selection, Term]:
    """The rows that were read, each once, with the sum of its gradients."""
    if isinstance(rows, slice):
        return rows, d
    distinct, groups = np.unique(d.on_host(rows) % max(count, 1), return_inverse=True)
    if len(distinct) == len(rows):
        return rows, d
    return distinct, apply(sum_groups, d, groups, len(distinct), shape=(len(distinct), d.shape[1]))


@rule_of(assign)
def _(result: Term, cells: Term, rows: Selection, cols: Selection, values: Term) -> Pullbacks:
    (height, width), wants_cells, wants_values = cells.shape, cells.is_wanted, values.is_wanted

    def pullback(d: Term) -> tuple[Term | None, ...]:
        of_values, zero = None, d.filled(0, (1, 1))
        if wants_values:
            of_values = d.region(rows, cols)
            down, across = (slice(0, size) for size in of_values.shape)
            if len(lost := _overwritten(d, rows, height)):
                of_values = of_values.assigned(lost, across, zero)
            if len(lost := _overwritten(d, cols, width)):
                of_values = of_values.assigned(down, lost, zero)
        return d.assigned(rows, cols, zero) if wants_cells else None, None, None, of_values

    return Jointly(pullback)


def _overwritten(d: Term, positions: Selection, count: int) -> Array:
    """Where in `positions` stand those that come again later."""
    if isinstance(positions, slice):
        return np.empty(0, np.int64)
    _, from_end = np.unique(d.on_host(positions)[::-1] % max(count, 1), return_index=True)
    return np.delete(np.arange(len(positions)), len(positions) - 1 - from_end)
