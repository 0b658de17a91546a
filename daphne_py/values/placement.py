"""Matrices whose cells a backend holds, and the way there and back."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from daphne_kernels.backend import Backend
from daphne_kernels.errors import KernelError
from daphne_kernels.reference.convert import convert
from daphne_kernels.reference.reorganize import extract
from daphne_kernels.registry import Array
from daphne_py.diagnostics import DaphneError
from daphne_py.values.matrix import Matrix, Shape, Twin, require_room
from daphne_py.values.types import STR, ValueType


class PlacedMatrix(Matrix):
    """`array` is the backend's. `cells` is a read-only copy on the host, made when it is read."""

    __slots__ = ("array", "backend", "borrowed")
    array: Array
    borrowed: bool

    def __init__(
        self, array: Array, value_type: ValueType, backend: Backend, borrowed: bool = False
    ) -> None:
        self.array = array
        self.type = value_type
        self.shape = array.shape
        self.backend = backend
        self.borrowed = borrowed
        self.twin = None

    @property
    def cells(self) -> Array:  # type: ignore[override]
        return self.on_host().cells

    def on_host(self) -> Matrix:
        if twin := current_twin(self):
            return twin
        self.backend.require_way_home(self.array)
        twin = Matrix(self.backend.to_host(self.array), self.type)
        twin.cells.flags.writeable = False
        self.twin = Twin(twin, self.array, self.backend, self.backend.epoch)
        return twin

    def corners(self, rows: int, cols: int) -> Matrix:
        """On the host, up to that many rows and columns from each end. The whole may not fit."""
        if self.backend.takes_all or not self.size:
            return self
        ends = (
            np.r_[: min(most, count), max(count - most, most) : count]
            for most, count in ((rows, self.rows), (cols, self.cols))
        )
        try:
            part = self.backend.run(self.backend.operations[extract], self.array, *ends)
            return self.with_array(part).on_host()
        except KernelError as error:
            raise DaphneError(error.code, str(error)) from None

    def with_array(self, array: Array) -> Matrix:
        if not self.backend.holds(array):
            return Matrix(array, self.type)
        return PlacedMatrix(array, self.type, self.backend, self.lends_to(array))

    def lends_to(self, array: Array) -> bool:
        """Whether `array` is a view of cells that this matrix has borrowed."""
        return self.borrowed and _owner(array) is _owner(self.array)

    def copy(self) -> "PlacedMatrix":
        return PlacedMatrix(self.backend.run(self.array.copy), self.type, self.backend)

    def astype(self, value_type: ValueType) -> Matrix:
        if value_type is self.type:
            return self
        if value_type is STR:
            return self.on_host().astype(STR)
        require_room_in(self.backend, self.shape, value_type)
        kernel = self.backend.operations[convert]
        array = self.backend.run(kernel, self.array, value_type.dtype)
        return PlacedMatrix(array, value_type, self.backend, self.lends_to(array))


def _owner(array: Array) -> object:
    return array if array.base is None else array.base


def current_twin(matrix: Matrix) -> Matrix | None:
    """The copy on the other side, unless its original is lent and may have been written since."""
    twin = matrix.twin
    if twin is None or (matrix.borrowed and twin.epoch != twin.backend.epoch):
        return None
    return twin.matrix


def placed(value: Any, backend: Backend) -> Any:
    """A numeric matrix as the backend holds it. Any other value is left as it is."""
    if type(value) is not Matrix or value.type is STR or not backend.takes_all:
        return value
    if twin := current_twin(value):
        return twin
    twin = PlacedMatrix(backend.from_host(value.cells), value.type, backend)
    value.twin = Twin(twin, value.cells, backend, backend.epoch)
    return twin


def operands_in(backend: Backend, operands: Iterable[Any]) -> list[Any]:
    """Operands as the backend's kernels take them. A single number needs no transfer."""

    def moved(operand: Any) -> Any:
        if not backend.takes_all:
            if isinstance(operand, Matrix):
                return operand.array if backend.holds(operand.array) else operand.cells
            return operand
        if isinstance(operand, Matrix):
            return placed(operand, backend).array
        if isinstance(operand, np.ndarray):
            return backend.from_host(operand) if operand.ndim else operand[()]
        return operand

    return [moved(operand) for operand in operands]


def operands_on_host(backend: Backend | None, operands: Iterable[Any]) -> list[Any]:
    arrays = [each.cells if isinstance(each, Matrix) else each for each in operands]
    return [backend.to_host(each) if backend and backend.holds(each) else each for each in arrays]


def require_way_home(backend: Backend, operands: Iterable[Any]) -> None:
    """Comes before the check of a result's room, which would not say what the trouble is."""
    for each in operands:
        if isinstance(each, Matrix) and backend.holds(each.array) and not each.twin:
            backend.require_way_home(each.array)


def require_room_in(backend: Backend, shape: Shape, value_type: ValueType) -> None:
    rows, cols = shape
    size = rows * cols * value_type.dtype.itemsize
    if not 0 < size < 2**63:
        require_room(shape, value_type)  # refuses a size that overflows, wherever it is for
    backend.require_room(rows * cols, size, f"a {rows}x{cols} matrix of {value_type}")
