"""Instructions that read and write a small region of a matrix, with the evaluator's checks."""

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from daphne_py.runtime.jit.assembler import WORD_BYTES, Assembler
from daphne_py.runtime.jit.values import (
    Held,
    MatrixRef,
    NativeValue,
    Number,
    Unsupported,
    constant,
    matrix_of,
    require_small,
)
from daphne_py.values.dims import shape_of
from daphne_py.values.types import BOOL, F64, SI64, UI64, ValueType


class Bounds(NamedTuple):
    start: Number | None
    stop: Number | None


class _Extent(NamedTuple):
    start: Number
    length: int


Subscript: TypeAlias = Number | Bounds | None


def sizes_of(matrix: NativeValue) -> tuple[Number, Number]:
    if isinstance(matrix, MatrixRef):
        return matrix.rows, matrix.cols
    rows, cols = shape_of(matrix.dims)
    return constant(rows), constant(cols)


def held(asm: Assembler, value: NativeValue) -> Held:
    return read(asm, value, None, None) if isinstance(value, MatrixRef) else value


def held_if_small(asm: Assembler, value: NativeValue) -> NativeValue:
    """For a variable that will be assigned, so that it has one layout before and after."""
    try:
        return held(asm, value)
    except Unsupported:
        return value


def read(asm: Assembler, matrix: NativeValue, rows: Subscript, columns: Subscript) -> Held:
    is_ref = isinstance(matrix, MatrixRef)
    is_vector = matrix.species == "vector" if is_ref else len(matrix.dims) == 1  # type: ignore[union-attr]
    down, across = _region(asm, matrix, rows, columns)
    dims: tuple[int, ...] = down.length, across.length
    if is_vector and columns is None and not isinstance(rows, Number):
        dims = dims[:1]
    if isinstance(matrix, MatrixRef):
        if matrix.species == "other" and (columns is None or dims != (1, 1)):
            raise Unsupported("a matrix is sparse or has more than two dims")
    elif (top := asm.sizes.literal(down.start)) is not None and (
        left := asm.sizes.literal(across.start)
    ) is not None:
        cells, width = matrix.cells, shape_of(matrix.dims)[1]
        starts = range(top * width + left, (top + down.length) * width, width)
        return matrix_of([c for at in starts for c in cells[at : at + across.length]], dims)
    else:
        matrix = _spilled(asm, matrix)
    addresses = _addresses(asm, matrix, down, across)
    return matrix_of([asm.load(address, matrix.type) for address in addresses], dims)


def write(asm: Assembler, ref: MatrixRef, rows: Subscript, columns: Subscript, value: Held) -> None:
    if rows is None and columns is None:
        raise Unsupported("`[, ]` is assigned")
    down, across = _region(asm, ref, rows, columns)
    if shape_of(value.dims) not in ((down.length, across.length), (1, 1)):
        raise Unsupported("a value does not fit its region")
    cells = [_fitted(asm, cell, ref.type) for cell in value.cells]  # before any is stored
    for at, address in enumerate(_addresses(asm, ref, down, across)):
        asm.store(address, cells[at % len(cells)])


def changed(asm: Assembler, matrix: Held, rows: Subscript, columns: Subscript, value: Held) -> Held:
    """As `write`, for a matrix in registers."""
    write(asm, ref := _spilled(asm, matrix), rows, columns, value)
    return held(asm, ref)


def _spilled(asm: Assembler, matrix: Held) -> MatrixRef:
    """A copy in the state, since registers have no positions."""
    first, (rows, cols) = asm.reserve(len(matrix.cells)), shape_of(matrix.dims)
    for at, cell in enumerate(matrix.cells):
        asm.store(asm.word(first + at), cell)
    sizes = rows, cols, cols * WORD_BYTES, WORD_BYTES
    height, width, row_step, col_step = map(constant, sizes)
    ref = MatrixRef(asm.word(first), height, width, row_step, col_step, matrix.type, None, "plain")
    return ref._replace(species="vector") if len(matrix.dims) == 1 else ref


def _fitted(asm: Assembler, value: Number, value_type: ValueType) -> Number:
    """A matrix of integers takes only values that it can hold."""
    cell = asm.convert(value, value_type)
    if not value_type.is_float and value.type.dtype != value_type.dtype:
        common = F64 if value.type.is_float else value.type
        asm.require("equal", asm.convert(cell, common), asm.convert(value, common))
        asm.require("equal", *(asm.compute("less", BOOL, each, 0) for each in (cell, value)))
    return cell


def _addresses(asm: Assembler, ref: MatrixRef, down: _Extent, across: _Extent) -> Iterator[Number]:
    line = ref.address
    for start, step in ((down.start, ref.row_step), (across.start, ref.col_step)):
        if start != constant(0):
            line = asm.compute("add", SI64, line, asm.compute("multiply", SI64, start, step))
    for row in range(down.length):
        yield (address := (line := asm.compute("add", SI64, line, ref.row_step) if row else line))
        for _ in range(1, across.length):
            yield (address := asm.compute("add", SI64, address, ref.col_step))


def _region(
    asm: Assembler, matrix: NativeValue, rows: Subscript, columns: Subscript
) -> tuple[_Extent, _Extent]:
    height, width = sizes_of(matrix)
    down, across = _extent(asm, rows, height), _extent(asm, columns, width)
    require_small((down.length, across.length))
    return down, across


def _extent(asm: Assembler, subscript: Subscript, count: Number) -> _Extent:
    if subscript is None:
        return _Extent(constant(0), asm.sizes.fixed(count, "the size of a matrix or a slice"))
    if isinstance(subscript, Bounds):
        return _range(asm, subscript, count)
    start = asm.convert(subscript, SI64)
    if subscript.type.dtype.kind in "if":
        start = _from_end(asm, start, count)
    return _checked(asm, _Extent(start, 1), count)


def _range(asm: Assembler, bounds: Bounds, count: Number) -> _Extent:
    sizes, (first, last) = asm.sizes, (bounds.start or constant(0), bounds.stop or count)
    start, stop = asm.convert(first, SI64), asm.convert(last, SI64)
    if last.type.dtype.kind == "u":
        asm.require("greater_equal", stop, 0)
    low, high = sizes.literal(start), sizes.literal(stop)
    is_signed = first.type.dtype.kind in "if"
    if low is not None and is_signed:
        start = _from_end(asm, start, count)
    if ends_back := high is not None and (high < 0 or (high == 0 and (low or 0) < 0)):
        stop = asm.compute("add", SI64, stop, count)
    length = sizes.fixed(asm.compute("subtract", SI64, stop, start), "the length of a range")
    if low is None and is_signed:
        # In so short a matrix, a negative start with a positive end is a range of another length.
        if not sizes.exceeds(count, length):
            raise Unsupported("a range at a variable position is as long as its matrix")
        start = start if ends_back else _from_end(asm, start, count)
    return _checked(asm, _Extent(start, length), count)


def _from_end(asm: Assembler, position: Number, count: Number) -> Number:
    if (known := asm.sizes.literal(position)) is not None and known >= 0:
        return constant(known)
    from_end = asm.compute("add", SI64, position, count)
    if known is not None:
        return from_end
    return asm.compute("select", SI64, asm.compute("less", BOOL, position, 0), from_end, position)


def _checked(asm: Assembler, extent: _Extent, count: Number) -> _Extent:
    start, size = asm.sizes.literal(extent.start), asm.sizes.literal(count)
    if start is not None and size is not None:
        if not 0 <= start <= size - extent.length:
            raise Unsupported("a position is out of range")
        return extent
    # Unsigned, a position that is still negative is beyond any count.
    asm.require("less", asm.convert(extent.start, UI64), asm.convert(count, UI64))
    if extent.length > 1:
        asm.require("less_equal", asm.compute("add", SI64, extent.start, extent.length), count)
    return extent
