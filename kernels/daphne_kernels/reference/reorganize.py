"""Operations that move cells without changing them. A result may be a view of an operand."""

import numpy as np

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


def extent(selection: slice | Array) -> int:
    return selection.stop - selection.start if isinstance(selection, slice) else len(selection)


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
