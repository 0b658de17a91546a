"""Matrices written out cell by cell."""

from collections.abc import Sequence

import numpy as np

from daphne_py.builtins.calling.kinds import to_count
from daphne_py.diagnostics import DaphneError, counted
from daphne_py.values.casts import cast_scalar, to_scalar
from daphne_py.values.matrix import Matrix, Shape, require_room
from daphne_py.values.types import F64, OF_SCALAR, Scalar, ValueType, promote
from daphne_py.values.value import Value


def matrix_of(cells: Sequence[Scalar], shape: Shape, if_empty: ValueType = F64) -> Matrix:
    """The cells, row by row, in the most general of their types."""
    types = [OF_SCALAR[each] for each in set(map(type, cells))]
    common = promote(*types) if types else if_empty
    if len(types) > 1:
        cells = [cast_scalar(cell, common) for cell in cells]
    require_room(shape, common)
    return Matrix(np.array(cells, common.dtype).reshape(shape), common)


def literal_shape(count: int, rows: Value | None, columns: Value | None) -> Shape:
    """A column, unless dimensions are given. One that is left out follows from the other."""
    height = None if rows is None else to_count(rows, "the number of rows")
    width = None if columns is None else to_count(columns, "the number of columns")
    written = f"({'' if height is None else height}, {'' if width is None else width})"
    if width is None:
        width = 1 if height is None else count // (height or 1)
    if height is None:
        height = count // (width or 1)
    if height * width != count:
        message = f"{counted(count, 'element')} cannot fill a matrix of dimensions {written}"
        raise DaphneError("shape-mismatch", message)
    return height, width


def matrix_literal(elements: Sequence[Value], rows: Value | None, columns: Value | None) -> Matrix:
    cells = [to_scalar(element, "an element of a matrix literal") for element in elements]
    return matrix_of(cells, literal_shape(len(cells), rows, columns))
