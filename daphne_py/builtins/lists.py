"""Lists

A list holds matrices of one value type, at positions from 0. It never changes: these builtins
return a new one.
"""

from daphne_py.builtins.calling.declaration import builtin
from daphne_py.builtins.site import Site
from daphne_py.diagnostics import DaphneError, counted
from daphne_py.values.matrix import Matrix, MatrixList
from daphne_py.values.types import Size, ValueType
from daphne_py.values.value import describe


def _element(site: Site, matrix: Matrix, value_type: ValueType) -> Matrix:
    # Sizes and ui64 are the same cells, and print alike.
    if matrix.type.dtype != value_type.dtype:
        raise DaphneError(
            "type-mismatch",
            f"a list of {value_type} matrices cannot take {describe(matrix)}",
            hint="cast the matrices to one value type",
        )
    return site.cast(matrix, value_type)


def _require_position(list: MatrixList, idx: int) -> None:
    if not 0 <= idx < list.length:
        message = f"position {idx} is out of range: the list has {counted(list.length, 'element')}"
        raise DaphneError("index", message)


@builtin("createList")
def create_list(site: Site, elem: Matrix, *more: Matrix) -> MatrixList:
    """A list of the given matrices."""
    return MatrixList((elem, *(_element(site, matrix, elem.type) for matrix in more)), elem.type)


@builtin("length")
def length(site: Site, list: MatrixList) -> Size:
    """The number of elements."""
    return Size(list.length)


@builtin("append")
def append(site: Site, list: MatrixList, elem: Matrix) -> MatrixList:
    """The list with `elem` at its end."""
    return list.appended(_element(site, elem, list.type))


@builtin("remove")
def remove(site: Site, list: MatrixList, idx: int) -> tuple[MatrixList, Matrix]:
    """The list without the element at `idx`, and that element."""
    _require_position(list, idx)
    elements = list.elements
    removed = elements.pop(idx)
    return MatrixList(elements, list.type), removed


@builtin("getElementInList")
def get_element_in_list(site: Site, list: MatrixList, idx: int) -> Matrix:
    """The element at `idx`."""
    _require_position(list, idx)
    return list.element(idx)


@builtin("replaceElementInList")
def replace_element_in_list(
    site: Site, list: MatrixList, idx: int, elem: Matrix
) -> tuple[MatrixList, Matrix]:
    """The list with `elem` at `idx`, and the element that was there."""
    _require_position(list, idx)
    elements = list.elements
    elements[idx] = _element(site, elem, list.type)
    return MatrixList(elements, list.type), list.element(idx)
