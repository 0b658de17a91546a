"""Instructions that read and write one cell of a matrix, with the evaluator's checks."""

from daphne_kernels.simd.scalar.plan import Constant
from daphne_py.runtime.jit.assembler import Assembler, MatrixRef, Number, constant
from daphne_py.values.types import BOOL, F64, SI64, UI64, ValueType


def read(asm: Assembler, matrix: MatrixRef | Number, row: Number, column: Number) -> Number:
    if isinstance(matrix, Number):
        _position(asm, row, constant(1))
        _position(asm, column, constant(1))
        return matrix
    return asm.load(_address(asm, matrix, row, column), matrix.type, is_cell=True)


def write(asm: Assembler, ref: MatrixRef, row: Number, column: Number, value: Number) -> None:
    asm.store(_address(asm, ref, row, column), fitted(asm, value, ref.type))


def fitted(asm: Assembler, value: Number, value_type: ValueType) -> Number:
    """The value as a cell. A matrix of integers takes only values that it can hold."""
    cell = asm.convert(value, value_type)
    if not value_type.is_float and value.type.dtype != value_type.dtype:
        common = F64 if value.type.is_float else value.type
        asm.require("equal", asm.convert(cell, common), asm.convert(value, common))
        asm.require("equal", *(asm.compute("less", BOOL, each, 0) for each in (cell, value)))
    return cell._replace(is_cell=True)


def _address(asm: Assembler, ref: MatrixRef, row: Number, column: Number) -> Number:
    address = ref.address
    for subscript, count, step in (
        (row, ref.rows, ref.row_step),
        (column, ref.cols, ref.col_step),
    ):
        position = _position(asm, subscript, count)
        if position != constant(0):
            address = asm.compute(
                "add", SI64, address, asm.compute("multiply", SI64, position, step)
            )
    return address


def _position(asm: Assembler, subscript: Number, count: Number) -> Number:
    position = asm.convert(subscript, SI64)
    if (position.operand, count) == (constant(0).operand, constant(1)):
        return constant(0)
    is_natural = isinstance(position.operand, Constant) and position.operand.value >= 0
    if not is_natural and subscript.type.dtype.kind in "if":
        is_negative = asm.compute("less", BOOL, position, 0)
        from_end = asm.compute("add", SI64, position, count)
        position = asm.compute("select", SI64, is_negative, from_end, position)
    # Unsigned, a position that is still negative is beyond any count.
    asm.require("less", asm.convert(position, UI64), asm.convert(count, UI64))
    return position
