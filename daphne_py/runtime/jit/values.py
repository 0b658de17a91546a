"""What native code holds: numbers and small matrices in registers, and matrices in memory."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from daphne_kernels.reference.summation import SHORT_SUM
from daphne_kernels.simd.scalar.plan import Constant, Operand
from daphne_py.values.dims import Dims, shape_of
from daphne_py.values.types import SI64, ValueType

MOST_CELLS = SHORT_SUM  # of a small matrix; the order of a longer sum depends on its layout
# Slices of a "plain" matrix have two dims, and rows of a "vector" have one. Of any "other", which
# is sparse or has more dims, native code reads only single cells.
Species: TypeAlias = Literal["plain", "vector", "other"]


class Unsupported(Exception):
    """The code stays with the evaluator, for the reason given."""


class Number(NamedTuple):
    """A scalar, or a 1x1 matrix if `is_cell`."""

    operand: Operand
    type: ValueType
    is_cell: bool = False

    @property
    def cells(self) -> list["Number"]:
        return [self]

    @property
    def dims(self) -> Dims:
        return 1, 1


class Small(NamedTuple):
    """A matrix of several cells, row by row."""

    operands: tuple[Operand, ...]
    type: ValueType
    dims: Dims

    @property
    def cells(self) -> list[Number]:
        return [Number(operand, self.type) for operand in self.operands]


class MatrixRef(NamedTuple):
    """A matrix in memory. Only that of a loop's own variable has a name, and can be written."""

    address: Number
    rows: Number
    cols: Number
    row_step: Number
    col_step: Number
    type: ValueType
    name: str | None
    species: Species


Held: TypeAlias = Number | Small  # in registers
NativeValue: TypeAlias = Held | MatrixRef
Layout: TypeAlias = tuple[ValueType, bool | Dims]  # a held value without its operands


def layout_of(value: Held) -> Layout:
    return value.type, value.is_cell if isinstance(value, Number) else value.dims


def is_scalar(value: NativeValue) -> bool:
    return isinstance(value, Number) and not value.is_cell


def constant(value: Any, value_type: ValueType = SI64) -> Number:
    plain = float(value) if value_type.is_float else int(value)
    return Number(Constant(plain, value_type.dtype), value_type)


def require_small(dims: Dims) -> None:
    rows, cols = shape_of(dims)
    if not (rows > 0 and 0 < rows * cols <= MOST_CELLS):
        raise Unsupported(f"a matrix or a slice has no cells, or more than {MOST_CELLS}")
    if len(dims) != 2 and (len(dims) != 1 or rows == 1):
        raise Unsupported("a matrix or a slice has dims of its own")


def matrix_of(cells: Sequence[Number], dims: Dims, repeat: int = 1) -> Held:
    require_small(dims)
    if dims == (1, 1):
        return cells[0]._replace(is_cell=True)
    return Small(tuple(cell.operand for cell in cells) * repeat, cells[0].type, dims)
