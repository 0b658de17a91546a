"""What every storage can do, and what it is told of the operation that it is to compute."""

from collections.abc import Mapping
from typing import Any, Protocol, TypeAlias

import numpy as np

from daphne_kernels.backend import Backend
from daphne_kernels.errors import KernelError
from daphne_kernels.geometry import Selection
from daphne_kernels.registry import Array, Operation
from daphne_kernels.system import memory
from daphne_py.diagnostics import DaphneError
from daphne_py.values.types import ValueType

Shape = tuple[int, int]
# What an operation promises of a result. A scalar has no shape.
Spec: TypeAlias = tuple[Shape | None, ValueType]
ANY_ROWS = -1  # in a spec, where only the kernel can count them


class Caller(Protocol):
    """The place in a script that asks for an operation."""

    backend: Backend | None
    hint: str | None
    registered: Mapping[Operation, Operation]  # copies that have kernels from Python

    def launch(self, operation: Operation, arrays: list[Any], out: Any) -> Any: ...

    def report(self, kernel: str) -> None: ...


class Storage:
    """The cells of one matrix. Two matrices may share cells, but never a storage.

    A storage that has kernels offers them as the static method `compute`. That takes an operation's
    operands with a storage or an array for each matrix, and gives arrays or storages.
    """

    __slots__ = ("shape",)
    shape: Shape
    suits_frames = False  # whether it can be a frame's column as it is

    @property
    def borrowed(self) -> bool:
        """Whether Python code may write the cells, and the script may not."""
        return False

    def to_host(self) -> Array:
        """The cells as a NumPy array, not to be written. It may take a transfer or a dense copy."""
        raise NotImplementedError

    def to_vector(self) -> Array:
        """As `to_host`, in one dimension. A GPU keeps the cells, since it can index with them."""
        return self.to_host().reshape(-1)

    def cell(self, row: int, col: int) -> Any:
        return self.to_host()[row, col]

    def row_cells(self, start: int, stop: int) -> Array:
        """`to_host()[start:stop]`, for which a sparse matrix need not be dense as a whole."""
        return self.to_host()[start:stop]

    def is_writable(self) -> bool:
        """Whether a write would show through this storage alone."""
        return False

    def copy(self) -> "Storage":
        """A writable one of the same kind, in the same place."""
        raise NotImplementedError

    def assign(self, rows: Selection, cols: Selection, values: "Storage") -> None:
        """Write a region of a writable storage. `values` has the region's shape, or one cell."""
        raise NotImplementedError


class Undecided(Exception):
    """The answer depends on cells that only a run can tell."""


class Outline(Storage):
    """No cells at all, for a matrix of which only the shape and the type are known."""

    suits_frames = True

    def __init__(self, shape: Shape) -> None:
        self.shape = shape

    def to_host(self) -> Array:
        raise Undecided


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


def as_promised(result: Any, spec: Spec) -> Any:
    """A kernel's array in the promised type, or its number as a scalar of the language.

    Generated code trusts shapes, and a kernel registered from outside may be wrong.
    """
    shape, value_type = spec
    if shape is None:
        return value_type.scalar(result.item() if hasattr(result, "item") else result)
    found = getattr(result, "shape", type(result).__name__)
    if found != shape and not (
        shape[0] == ANY_ROWS and isinstance(result, np.ndarray) and found[1:] == shape[1:]
    ):
        raise DaphneError("kernel", f"the kernel gave {found} for an array of shape {shape}")
    return result.astype(value_type.dtype, copy=False)
