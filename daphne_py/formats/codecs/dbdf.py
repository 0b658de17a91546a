"""DAPHNE's binary format.

DAPHNE's serializer and its document differ in the codes of value types and in the layout of a
sparse block. Files come from the serializer, so it is followed here.
"""

import os
import struct
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

import numpy as np

from daphne_kernels.registry import Array
from daphne_py.formats import entries, tables
from daphne_py.formats.meta import Meta, disagreement
from daphne_py.formats.problems import malformed, unfit
from daphne_py.values.frame import Frame
from daphne_py.values.matrix import Matrix, Shape, require_room
from daphne_py.values.storage.sparse import pays
from daphne_py.values.types import BOOL, F32, F64, SI8, SI32, SI64, UI8, UI32, UI64, ValueType

if TYPE_CHECKING:
    from daphne_kernels.sparse.array import Sparse

_VERSION = 1
_DENSE_MATRIX, _CSR_MATRIX, _FRAME = 1, 2, 3
_EMPTY, _DENSE, _CSR, _COO = range(4)
_TYPES = (SI8, SI32, SI64, UI8, UI32, UI64, F32, F64)  # by code
_HEADER = "<BBQQ"  # version, data type, rows, columns
_BLOCK = "<QQIIB"  # first row, first column, rows, columns, block type
_BYTES_AT_ONCE = 1 << 24


class _Input:
    """Takes nothing from the file before it knows that the file holds that much."""

    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        self.left = os.fstat(file.fileno()).st_size

    def skip(self, size: int) -> int:
        """Pass over `size` bytes, and give their position."""
        if size > self.left:
            raise malformed(
                f"it is cut short or damaged: {size} more bytes are announced, and {self.left} left"
            )
        self.left -= size
        return self.file.seek(size, os.SEEK_CUR) - size

    def fields(self, layout: str) -> tuple[Any, ...]:
        size = struct.calcsize(layout)
        self.file.seek(self.skip(size))
        return struct.unpack(layout, self.file.read(size))

    def array(self, dtype: np.dtype[Any], count: int) -> Array:
        self.file.seek(self.skip(count * dtype.itemsize))
        return np.fromfile(self.file, dtype, count)

    def value_type(self) -> ValueType:
        code: int = self.fields("B")[0]
        if code >= len(_TYPES):
            raise malformed(f"it has the unknown value type code {code}")
        return _TYPES[code]


class _Block(NamedTuple):
    top: int
    left: int
    shape: Shape
    kind: int
    type: ValueType
    non_zeros: int  # at most
    position: int  # of what follows the block's header


def read(path: Path, meta: Meta | None) -> Matrix | Frame:
    with path.open("rb") as file:
        source = _Input(file)
        version, kind, rows, cols = source.fields(_HEADER)
        if version != _VERSION or kind not in (_DENSE_MATRIX, _CSR_MATRIX, _FRAME):
            raise malformed(f"it is not a .dbdf file of version {_VERSION}")
        if max(rows, cols) >= 2**63:
            raise malformed(f"it announces the impossible shape {rows}x{cols}")
        if meta:
            meta.require_shape((rows, cols))
        table = (_read_frame if kind == _FRAME else _read_matrix)(source, (rows, cols))
    for at, part in enumerate(table.columns if isinstance(table, Frame) else [table]):
        if meta and meta.types and _stored(meta.type_of(at)) is not part.type:
            raise disagreement(meta.type_of(at).name, f"is {part.type}")
    return table


def _read_frame(source: _Input, shape: Shape) -> Frame:
    rows, cols = shape
    if 3 * cols > source.left:
        raise malformed(f"it is too short for the {cols} columns that it announces")
    tables.require_columns(cols)
    types = [source.value_type() for _ in range(cols)]
    labels = [source.fields(f"{source.fields('<H')[0]}s")[0] for _ in range(cols)]
    try:
        labels = [label.decode() for label in labels]
    except UnicodeDecodeError:
        raise malformed("a label is not UTF-8 text") from None
    record = _record(types)
    if source.fields("<QQ") != (0, 0) or source.left != rows * record.itemsize:
        raise malformed(f"it is cut short or damaged: its size does not fit a {rows}x{cols} frame")
    if not cols:
        return Frame((), (), rows)
    require_room((rows, 2 * record.itemsize), UI8)
    records = source.array(record, rows)
    columns = (records[f"f{at}"].astype(each.dtype)[:, None] for at, each in enumerate(types))
    return Frame(labels, map(tables.of_cells, columns))


def _read_matrix(source: _Input, shape: Shape) -> Matrix:
    value_type = source.value_type()
    blocks = [_survey(source, value_type)]
    while source.left:
        blocks.append(_survey(source, value_type))
    _require_tiling(blocks, shape)
    count = sum(block.non_zeros for block in blocks)
    entries.require_room_for(shape, value_type, count)
    if len(blocks) == 1:
        return _read_block(source.file, blocks[0], value_type)
    blocks = [block for block in blocks if all(block.shape)]
    if pays(shape, count):
        parts = (_placed_entries(source.file, block, value_type) for block in blocks)
        return entries.matrix_of(shape, *map(np.concatenate, zip(*parts, strict=True)))
    matrix = tables.zeros(shape, value_type)
    for block in blocks:
        cells = _read_block(source.file, block, value_type).to_host()
        matrix.to_host()[block.top :, block.left :][: block.shape[0], : block.shape[1]] = cells
    return matrix


def _placed_entries(file: BinaryIO, block: _Block, value_type: ValueType) -> tuple[Array, ...]:
    """The rows, columns and values of a block's entries within the whole matrix."""
    from daphne_kernels.sparse.array import from_dense

    part = _read_block(file, block, value_type)
    sparse = part.csr() or from_dense(part.to_host())
    rows, cols, values = sparse.entries()
    return rows.astype(np.int64) + block.top, cols.astype(np.int64) + block.left, values


def _survey(source: _Input, value_type: ValueType) -> _Block:
    """Read a block's header, and pass over its content."""
    top, left, rows, cols, kind = source.fields(_BLOCK)
    if kind > _COO:
        raise malformed(f"it has the unknown block type {kind}")
    value_type = value_type if kind == _EMPTY else source.value_type()
    count = source.fields("<Q" if kind == _CSR else "<I")[0] if kind in (_CSR, _COO) else 0
    width = value_type.dtype.itemsize
    size = {
        _EMPTY: 0,
        _DENSE: rows * cols * width,
        _CSR: 8 * (rows + 1) + count * (8 + width),
        _COO: count * ((4 if cols == 1 else 8) + width),
    }[kind]
    count = rows * cols if kind == _DENSE else count
    return _Block(top, left, (rows, cols), kind, value_type, count, source.skip(size))


def _require_tiling(blocks: list[_Block], shape: Shape) -> None:
    """Rectangles tile another if their areas add up, and all corners but its own pair off."""
    corners: set[Shape] = set()
    for top, left, (rows, cols) in [(0, 0, shape), *(block[:3] for block in blocks)]:
        if rows and cols:
            corners ^= {(row, col) for row in (top, top + rows) for col in (left, left + cols)}
    area = sum(block.shape[0] * block.shape[1] for block in blocks)
    if corners or area != shape[0] * shape[1] or (len(blocks) == 1 and blocks[0].shape != shape):
        raise malformed(f"its blocks do not make up the {shape[0]}x{shape[1]} matrix it announces")


def _read_block(file: BinaryIO, block: _Block, value_type: ValueType) -> Matrix:
    (rows, cols), count = block.shape, block.non_zeros
    stored = block.type.dtype.newbyteorder("<")
    file.seek(block.position)
    if block.kind == _EMPTY:
        nowhere = np.empty(0, np.int64)
        return entries.matrix_of(block.shape, nowhere, nowhere, np.empty(0, value_type.dtype))
    if block.kind == _DENSE:
        require_room(block.shape, block.type)
        cells = np.fromfile(file, stored, rows * cols).astype(block.type.dtype, copy=False)
        dense = Matrix(cells.reshape(block.shape), block.type)
        return tables.converted(dense, value_type, rounds_fractions=True)
    if block.kind == _CSR:
        offsets = np.fromfile(file, "<u8", rows + 1)
        if offsets[0] or offsets[-1] != count or (offsets[1:] < offsets[:-1]).any():
            raise malformed("the row offsets of a sparse block are damaged")
        at_rows = np.repeat(np.arange(rows), np.diff(offsets).astype(np.int64))
        at_cols, values = np.fromfile(file, "<u8", count), np.fromfile(file, stored, count)
    else:
        listed = np.fromfile(file, [("at", "<u4", (min(cols, 2) or 2,)), ("value", stored)], count)
        at_rows, values = listed["at"][:, 0], listed["value"]
        at_cols = np.zeros(count, np.uint64) if cols == 1 else listed["at"][:, 1]
    if count and (at_rows.max() >= rows or at_cols.max() >= cols):
        raise malformed("a sparse block has an entry outside its shape")
    values = values.astype(block.type.dtype, copy=False)
    sparse = entries.matrix_of(block.shape, at_rows, at_cols, values)
    return tables.converted(sparse, value_type, rounds_fractions=True)


def _stored(value_type: ValueType) -> ValueType:
    """Bools are stored as ui8, and sizes as ui64."""
    return UI8 if value_type is BOOL else UI64 if value_type.dtype == UI64.dtype else value_type


def _record(types: list[ValueType]) -> np.dtype[Any]:
    return np.dtype([(f"f{at}", each.dtype.newbyteorder("<")) for at, each in enumerate(types)])


def write(table: Matrix | Frame, file: BinaryIO) -> None:
    parts = table.columns if isinstance(table, Frame) else (table,)
    for part in parts:
        tables.require_numbers(part, ".dbdf")
    types = [_stored(part.type) for part in parts]
    codes = bytes(map(_TYPES.index, types))
    if isinstance(table, Frame):
        file.write(struct.pack(_HEADER, _VERSION, _FRAME, *table.shape) + codes)
        for label in map(str.encode, table.labels):
            if len(label) >= 2**16:
                raise unfit(f"a .dbdf file cannot hold a label of {len(label)} bytes")
            file.write(struct.pack("<H", len(label)) + label)
        file.write(struct.pack("<QQ", 0, 0))
    elif max(table.shape) >= 2**32:
        raise unfit(f"a .dbdf block cannot hold a {table} matrix")
    elif listed := entries.to_list(table):
        _write_csr(listed, types[0], file)
        return
    else:
        file.write(struct.pack(_HEADER, _VERSION, _DENSE_MATRIX, *table.shape) + codes)
        file.write(struct.pack(_BLOCK, 0, 0, *table.shape, _DENSE) + codes)
    step = max(1, _BYTES_AT_ONCE // (8 * table.cols or 1))
    for start in range(0, table.rows if table.cols else 0, step):
        pieces = [part.storage.row_cells(start, start + step) for part in parts]
        file.write(np.rec.fromarrays(pieces, _record(types)).tobytes())


def _write_csr(sparse: "Sparse", stored: ValueType, file: BinaryIO) -> None:
    csr, code = sparse.csr, bytes([_TYPES.index(stored)])
    file.write(struct.pack(_HEADER, _VERSION, _CSR_MATRIX, *sparse.shape) + code)
    file.write(struct.pack(_BLOCK, 0, 0, *sparse.shape, _CSR) + code + struct.pack("<Q", csr.nnz))
    step = _BYTES_AT_ONCE // 8
    for part, dtype in ((csr.indptr, UI64), (csr.indices, UI64), (csr.data, stored)):
        for start in range(0, len(part), step):
            file.write(part[start : start + step].astype(dtype.dtype.newbyteorder("<")).tobytes())
