"""Matrices and lists of them."""

import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from daphne_kernels.backend import Backend
from daphne_kernels.errors import KernelError
from daphne_kernels.reference.convert import convert
from daphne_kernels.registry import Array
from daphne_kernels.system import buffers, memory
from daphne_py.values.types import F64, ValueType

Shape = tuple[int, int]


class Twin(NamedTuple):
    """A matrix's copy on the other side of a backend, kept so that it crosses only once."""

    matrix: "Matrix"
    original: Array  # this reference makes it shared, so no write can leave the copy behind
    backend: Backend
    epoch: int


class Matrix:
    """A two-dimensional array with its value type. Its cells change only while it is unshared."""

    __slots__ = ("cells", "shape", "twin", "type")
    is_sparse = False

    def __init__(self, cells: Array, value_type: ValueType) -> None:
        self.cells = cells
        self.type = value_type
        self.shape: Shape = cells.shape
        self.twin: Twin | None = None

    @property
    def array(self) -> Array:
        """The cells where they are, which may be with a backend. `cells` is always NumPy's."""
        return self.cells

    @property
    def borrowed(self) -> bool:
        return not self.cells.flags.writeable

    @property
    def rows(self) -> int:
        return self.shape[0]

    @property
    def cols(self) -> int:
        return self.shape[1]

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    def cell(self, row: int, col: int) -> Any:
        return self.cells[row, col]

    def row_cells(self, start: int, stop: int) -> Array:
        """`cells[start:stop]`, for which a sparse matrix need not be dense as a whole."""
        return self.cells[start:stop]

    def astype(self, value_type: ValueType) -> "Matrix":
        if value_type is self.type:
            return self
        require_room(self.shape, value_type)
        return Matrix(convert(self.cells, value_type.dtype), value_type)

    def on_host(self) -> "Matrix":
        return self

    def with_array(self, array: Array) -> "Matrix":
        """A matrix of the same type, in the same place."""
        return Matrix(array, self.type)

    def copy(self) -> "Matrix":
        require_room(self.shape, self.type)
        return Matrix(self.cells.copy(), self.type)

    def transposed(self) -> "Matrix":
        return self.with_array(self.array.T)

    def flat(self) -> Array:
        """`array` in one dimension, as kernels take a per-channel vector."""
        return self.array.reshape(self.size)

    def __str__(self) -> str:
        return f"{self.rows}x{self.cols}"


class MatrixList:
    """An immutable list of matrices of one value type, which it remembers even when empty.

    It is the start of a Python list, whose rest belongs to lists that were made by appending.
    """

    __slots__ = ("_shared", "length", "type")

    def __init__(self, elements: Iterable[Matrix], value_type: ValueType) -> None:
        self._shared = list(elements)
        self.length = len(self._shared)
        self.type = value_type

    @property
    def elements(self) -> list[Matrix]:
        return self._shared[: self.length]

    def element(self, position: int) -> Matrix:
        return self._shared[position]

    def appended(self, element: Matrix) -> "MatrixList":
        longer = MatrixList((), self.type)
        longer._shared = self._shared if len(self._shared) == self.length else self.elements
        longer._shared.append(element)
        longer.length = self.length + 1
        return longer


def require_room(shape: Shape, value_type: ValueType) -> None:
    """Refuse a matrix that could not be allocated."""
    rows, cols = shape
    # An empty matrix takes no memory, but its other dimension must still be addressable.
    size = (rows or 1) * (cols or 1) * value_type.dtype.itemsize
    if size > memory.UNCHECKED_BYTES:
        what = f"a {rows}x{cols} matrix of {value_type}"
        if size >= 2**63:
            raise KernelError("too-large", f"the size of {what} overflows 64 bits")
        if rows and cols:
            memory.require(size, what)


def _references(holder: list[Any], slot: int) -> tuple[int, int, int]:
    matrix = holder[slot]
    cells = matrix.cells if type(matrix) is Matrix else matrix.array
    base = cells.base
    return sys.getrefcount(matrix), sys.getrefcount(cells), sys.getrefcount(base)


# Measured and not written down, because what a call adds to a count varies between Pythons.
_ALONE = _references([Matrix(np.zeros(1).reshape(1, 1), F64)], 0)


def has_one_holder(holder: list[Any], slot: int) -> bool:
    """Whether nothing but `holder[slot]` refers to that matrix, whatever shares its cells."""
    matrix = holder[slot]
    return sys.getrefcount(matrix) == _ALONE[0]


def is_unshared(holder: list[Any], slot: int) -> bool:
    """Whether nothing but `holder[slot]` can see that matrix's cells, so they may be written.

    A view counts as a reference to the array it came from, and a borrowed array is read-only.
    """
    if holder[slot].is_sparse:
        return False
    of_matrix, of_cells, of_base = _references(holder, slot)
    if of_matrix != _ALONE[0] or of_cells != _ALONE[1]:
        return False
    if type(matrix := holder[slot]) is not Matrix:
        return not matrix.borrowed and (matrix.array.base is None or of_base == _ALONE[2])
    cells = matrix.cells
    if not cells.flags.writeable:
        return False
    base = cells.base
    return base is None or (of_base == _ALONE[2] and buffers.owns_memory(base))
