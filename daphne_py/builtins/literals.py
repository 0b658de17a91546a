"""Matrices written out cell by cell."""

from collections.abc import Sequence
from typing import Any

from daphne_kernels.reference.construct import literal
from daphne_py.builtins.calling.kinds import to_count
from daphne_py.builtins.site import Site
from daphne_py.diagnostics import DaphneError, counted
from daphne_py.values.casts import as_matrix, cast_scalar, to_scalar
from daphne_py.values.matrix import Matrix, Shape
from daphne_py.values.types import F64, OF_SCALAR, Scalar, ValueType, promote
from daphne_py.values.value import Value


def matrix_of(
    site: Site, cells: Sequence[Scalar], shape: Shape, if_empty: ValueType = F64
) -> Matrix:
    """The cells, row by row, in the most general of their types."""
    types = [OF_SCALAR[each] for each in set(map(type, cells))]
    common = promote(*types) if types else if_empty
    if len(types) > 1:
        cells = [cast_scalar(cell, common) for cell in cells]
    return site.apply(literal, (shape, common.dtype, *cells), (shape, common))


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


def matrix_literal(
    site: Site, elements: Sequence[Value], rows: Value | None, columns: Value | None
) -> Matrix:
    what = "an element of a matrix literal"
    cells: list[Any] = [
        e if type(e) in OF_SCALAR else to_scalar(site.item(e), what) for e in elements
    ]
    return matrix_of(site, cells, literal_shape(len(cells), rows, columns))


def single_cell(site: Site, value: Any) -> Matrix:
    """`[value]`."""
    if site.context.computes and type(value) in OF_SCALAR:
        return as_matrix(value)
    return matrix_literal(site, [value], None, None)
