"""Indexing of a sparse matrix, which gives way to a dense one where a loop makes that cheaper."""

from typing import Any

import numpy as np

from daphne_kernels.registry import Array
from daphne_py.values.matrix import Matrix, has_one_holder
from daphne_py.values.sparse import CELL_COST, MIN_CELLS, REGION_COST, SparseMatrix, pays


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


def read_directly(matrix: Matrix, rows: slice | Array, cols: slice | Array) -> Matrix | None:
    """A region that is dense whatever it holds. None for any other."""
    if at := _one_cell(rows, cols):
        return Matrix(np.array(matrix.cell(*at), matrix.type.dtype, ndmin=2), matrix.type)
    if not isinstance(matrix, SparseMatrix) or not (region := _small_region(matrix, rows, cols)):
        return None
    return Matrix(matrix.region(*region), matrix.type)


def _small_region(
    matrix: Matrix, rows: slice | Array, cols: slice | Array
) -> tuple[slice | Array, slice | Array] | None:
    """The selections as `SparseMatrix.region` takes them, if the region suits it."""
    from daphne_kernels.sparse.reorganize import extent

    if not 0 < extent(rows) * extent(cols) < MIN_CELLS:
        return None
    if isinstance(rows, slice):
        return rows, cols if isinstance(cols, slice) else cols % matrix.cols
    return (rows % matrix.rows, cols) if isinstance(cols, slice) else None


def write(
    variables: list[Any],
    slot: int,
    rows: slice | Array,
    cols: slice | Array,
    value: Matrix,
    size: int,
) -> bool:
    """Assign to a region of `size` cells. False if the matrix is to become dense for that."""
    at = _one_cell(rows, cols)
    cost = CELL_COST if at else REGION_COST
    if variables[slot].wears_out(cost) or not pays(variables[slot].shape, _entries(value, size)):
        return False
    if variables[slot].borrowed or not has_one_holder(variables, slot):
        variables[slot] = variables[slot].detached()
    matrix = variables[slot]
    if at:
        matrix.set_cell(*at, value.cell(0, 0))
    elif not _write_changes(matrix, rows, cols, value):
        from daphne_kernels.sparse.assign import with_region

        values = value.sparse if isinstance(value, SparseMatrix) else value.cells
        matrix.replace(with_region(matrix.sparse, rows, cols, values))
    return True


def _write_changes(
    matrix: SparseMatrix, rows: slice | Array, cols: slice | Array, value: Matrix
) -> bool:
    """Writes only the cells that change, if they are few: a loop over rows then copies nothing."""
    region = _small_region(matrix, rows, cols)
    if not region or any(_repeats(selection) for selection in region):
        return False
    old = matrix.region(*region)
    new = np.broadcast_to(value.cells, old.shape)
    bits = f"u{old.itemsize}"  # -0 differs from 0, and NaN does not differ from itself
    changed = np.flatnonzero(old.view(bits) != new.view(bits))
    if not matrix.suits_edits(len(changed)):
        return False
    places = np.divmod(changed, old.shape[1])
    down, across = (
        (each.start + place if isinstance(each, slice) else each[place]).tolist()
        for each, place in zip(region, places, strict=True)
    )
    for row, col, cell in zip(down, across, new[places], strict=True):
        matrix.set_cell(row, col, cell)
    return True


def _repeats(selection: slice | Array) -> bool:
    return not isinstance(selection, slice) and len(np.unique(selection)) < len(selection)


def _entries(value: Matrix, size: int) -> int:
    if isinstance(value, SparseMatrix):
        return len(value.sparse.values)
    return int(np.count_nonzero(value.cells)) * (size if value.size == 1 else 1)
