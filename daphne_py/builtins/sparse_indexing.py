"""Indexing of a sparse matrix, which gives way to a dense one where a loop makes that cheaper."""

from typing import Any

import numpy as np

from daphne_kernels.registry import Array
from daphne_py.values.matrix import Matrix, has_one_holder
from daphne_py.values.sparse import CELL_COST, REGION_COST, SparseMatrix, pays


def _one_cell(rows: slice | Array, cols: slice | Array) -> tuple[int, int] | None:
    if isinstance(rows, slice) and isinstance(cols, slice):
        return (
            (rows.start, cols.start)
            if rows.stop - rows.start == 1 == cols.stop - cols.start
            else None
        )
    return None


def source(matrix: SparseMatrix, rows: slice | Array, cols: slice | Array) -> Matrix:
    """The matrix to read the region from."""
    cost = CELL_COST if _one_cell(rows, cols) else REGION_COST
    return matrix.on_host() if matrix.wears_out(cost) else matrix


def read_cell(matrix: Matrix, rows: slice | Array, cols: slice | Array) -> Matrix | None:
    """None unless the region is one cell."""
    at = _one_cell(rows, cols)
    return at and Matrix(np.array(matrix.cell(*at), matrix.type.dtype, ndmin=2), matrix.type)


def write(
    variables: list[Any],
    slot: int,
    rows: slice | Array,
    cols: slice | Array,
    value: Matrix,
    size: int,
) -> bool:
    """Assign to a region of `size` cells. False if the matrix is to become dense for that."""
    if variables[slot].wears_out(CELL_COST) or not pays(
        variables[slot].shape, _entries(value, size)
    ):
        return False
    if variables[slot].borrowed or not has_one_holder(variables, slot):
        variables[slot] = variables[slot].detached()
    matrix = variables[slot]
    if at := _one_cell(rows, cols):
        matrix.set_cell(*at, value.cell(0, 0))
        return True
    from daphne_kernels.sparse.reorganize import with_region

    values = value.sparse if isinstance(value, SparseMatrix) else value.cells
    matrix.replace(with_region(matrix.sparse, rows, cols, values))
    return True


def _entries(value: Matrix, size: int) -> int:
    if isinstance(value, SparseMatrix):
        return len(value.sparse.values)
    return int(np.count_nonzero(value.cells)) * (size if value.size == 1 else 1)
