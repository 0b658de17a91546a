"""Matrices as lists of their non-zero cells, which is how sparse files hold them."""

import shutil
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from daphne_kernels.registry import Array
from daphne_kernels.system import memory
from daphne_py.diagnostics import DaphneError
from daphne_py.formats import tables
from daphne_py.formats.meta import Meta, disagreement
from daphne_py.values.frame import Frame
from daphne_py.values.matrix import Matrix, Shape, require_room
from daphne_py.values.storage.sparse import MODEST_CELLS, Csr, pays
from daphne_py.values.types import F64, SI64, STR, ValueType

if TYPE_CHECKING:
    from daphne_kernels.sparse.array import Sparse


def require_room_for(shape: Shape, value_type: ValueType, count: int) -> None:
    """Refuse a matrix with that many entries that could not be held in the form it would get."""
    if pays(shape, count):
        from daphne_kernels.sparse.array import require_entries

        require_entries(shape, count)
    else:
        require_room(shape, value_type)


def matrix_of(shape: Shape, rows: Array, cols: Array, values: Array) -> Matrix:
    """From positions inside the shape, in any order. Of a repeated one, the last value stays."""
    value_type = tables.of_cells(values[:0, None]).type
    require_room_for(shape, value_type, len(values))
    if pays(shape, len(values)):
        from daphne_kernels.sparse.array import from_entries

        return Matrix(Csr(from_entries(shape, rows, cols, values)), value_type)
    matrix = tables.zeros(shape, value_type)
    matrix.to_host()[rows, cols] = values
    return matrix


def lists_positions(shape: Shape, meta: Meta) -> bool:
    """Whether a table of that shape is DAPHNE's list of the cells that are 1."""
    return shape == (meta.non_zeros, 2) and meta.shape[1] != 2


def ones_at(positions: Matrix | Frame, meta: Meta) -> Matrix:
    """Each row of `positions` is a row and a column, from 0."""
    pairs = tables.converted(tables.as_matrix(positions), SI64).to_host()
    if (outside := ((pairs < 0) | (pairs >= meta.shape)).any(axis=1)).any():
        rows, cols = meta.shape
        raise disagreement(
            f"{rows}x{cols}", f"has a position outside in row {outside.argmax() + 1}"
        )
    value_type = meta.types[0] if meta.types and STR not in meta.types else F64
    return matrix_of(meta.shape, pairs[:, 0], pairs[:, 1], np.ones(len(pairs), value_type.dtype))


def to_list(table: Matrix | Frame) -> "Sparse | None":
    """The entries that a sparse file is to hold. None if the table is written as a dense one."""
    if not (sparse := isinstance(table, Matrix) and table.csr()):
        return None
    from daphne_kernels.sparse.array import Sparse, pruned
    from daphne_kernels.sparse.signs import PLUS

    # A file's missing cells are +0, so each -0 takes an entry. A huge matrix has too many.
    if sparse.signs is not PLUS and sparse.size <= MODEST_CELLS:
        return None
    return pruned(Sparse(sparse.csr))


def require_disk_for_text(table: Matrix | Frame, folder: Path) -> None:
    """A sparse matrix can ask for terabytes of zeros, which would take hours to fill the disk."""
    if isinstance(table, Matrix) and table.is_sparse:
        size = table.size * len("0.0," if table.type.is_float else "0,")
        if size > (free := shutil.disk_usage(folder).free):
            raise DaphneError(
                "too-large",
                f"the text of a {table} matrix needs {memory.in_units(size)}, "
                f"but the disk has {memory.in_units(free)} free",
                hint="a .mtx or .dbdf file leaves out the zeros",
            )
