"""Matrix Market files, through SciPy."""

import codecs
import gzip
import io
import re
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import scipy.io
import scipy.sparse

from daphne_kernels.registry import Array
from daphne_kernels.system import memory
from daphne_py.formats import entries, tables
from daphne_py.formats.meta import Meta
from daphne_py.formats.problems import malformed, quoted, unfit
from daphne_py.values.frame import Frame
from daphne_py.values.matrix import Matrix
from daphne_py.values.types import F32, F64, SI64, UI64

_REAL = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|inf|infinity|nan)"
_FIELDS = {
    "real": (F64, _REAL),
    "double": (F64, _REAL),
    "integer": (SI64, r"[-+]?\d+"),
    "unsigned-integer": (UI64, r"\+?\d+"),
    "pattern": (F64, ""),
}
# The banner, comments and the line of sizes.
_HEAD = re.compile(rb"(?:[ \t]*(?:%.*)?\n)*+.*\n")
_BLANK_LINES = re.compile(rb"(?:[ \t]*+\n)*+")
_BYTES_PER_ENTRY = 64  # its line of text, and its position
_COPIES = 3  # of the text, while it is read
_PIECE_BYTES = 1 << 24


def read(path: Path, meta: Meta | None) -> Matrix:
    try:
        matrix = _parse(_text(path), meta)
    except UnicodeError:
        raise
    except (ValueError, OverflowError, RuntimeError) as error:
        raise malformed(f"it is not a valid Matrix Market file: {error}") from None
    if meta and set(meta.types) == {F32}:  # digits have no precision of their own
        return tables.converted(matrix, F32, rounds_fractions=True)
    return matrix


def _text(path: Path) -> bytes:
    """With every line ended by a line feed. A usual file is not copied on the way."""
    text = _content(path).removeprefix(codecs.BOM_UTF8)
    if not text.isascii():
        text.decode()
    if b"\r" in text:
        text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return text if text.endswith(b"\n") else text + b"\n"


def _content(path: Path) -> bytes:
    if not path.name.lower().endswith(".gz"):
        memory.require(_COPIES * path.stat().st_size, "its text")
        return path.read_bytes()
    content = io.BytesIO()
    with gzip.open(path) as file:
        while piece := file.read(_PIECE_BYTES):  # a small file can unpack to any size
            content.write(piece)
            memory.require(_COPIES * content.tell(), "its text so far")
    return content.getvalue()


def _parse(text: bytes, meta: Meta | None) -> Matrix:
    head = _HEAD.match(text)
    if head is None:
        raise malformed("it ends before its line of sizes")
    rows, cols, count, layout, field, symmetry = scipy.io.mminfo(io.BytesIO(head[0]))
    if field not in _FIELDS or (field, layout) == ("pattern", "array"):
        raise unfit(f"DaphneDSL has no value type for a Matrix Market {field} {layout}")
    if meta:
        meta.require_shape((rows, cols))
    value_type, value = _FIELDS[field]
    if symmetry != "general" and rows != cols:
        raise malformed(f"it is {symmetry}, but {rows}x{cols} is not square")
    if layout == "array":
        diagonal = 0 if symmetry == "skew-symmetric" else rows
        count = rows * cols if symmetry == "general" else rows * (rows - 1) // 2 + diagonal
    fields = [r"\d+", r"\d+"] * (layout == "coordinate") + [value] * bool(value)
    _require_entries(text, head.end(), fields, count)
    entries.require_room_for((rows, cols), value_type, count * (1 + (symmetry != "general")))
    if not count:
        nowhere = np.empty(0, np.int64)
        return entries.matrix_of((rows, cols), nowhere, nowhere, np.empty(0, value_type.dtype))
    # SciPy does not take a plus sign before a value.
    content = re.sub(rb"\+(?<![eE]\+)", b"", text)
    stored = scipy.io.mmread(io.BytesIO(content), spmatrix=False)
    values = stored if layout == "array" else stored.data
    if np.isinf(values).any() and (large := _too_large(text, head.end())):
        number = quoted(large[0].decode())
        raise malformed(f"{_line(text, large.start())}: {number} is too large for f64")
    values = np.ascontiguousarray(values, value_type.dtype)
    if layout == "array":
        return Matrix(values, value_type)
    _require_distinct(stored)
    return entries.matrix_of((rows, cols), stored.row, stored.col, values)


def _require_entries(text: bytes, start: int, fields: list[str], announced: int) -> None:
    """SciPy reads `1,5` as 1 and ignores the rest of a line, so the lines are checked first."""
    entry = r"[ \t]++".join(fields)
    lines = re.compile(rf"(?:[ \t]*+{entry}[ \t]*+\n)*+".encode(), re.IGNORECASE)
    found = 0
    while start < len(text):
        end = _past(lines, text, start)
        found += text.count(b"\n", start, end)
        start = _past(_BLANK_LINES, text, end)
        if start == end < len(text):
            wrong = quoted(text[start : text.index(b"\n", start)].decode())
            raise malformed(f"{_line(text, start)}: {wrong} is not a valid entry")
    if found != announced:
        raise malformed(f"it announces {announced} entries, but has {found}")


def _past(lines: re.Pattern[bytes], text: bytes, start: int) -> int:
    match = lines.match(text, start)
    return match.end() if match else start


def _require_distinct(stored: Any) -> None:
    """Of two entries for one cell, SciPy would take the sum, and DAPHNE the last."""
    cols = stored.shape[1]
    places = stored.row.astype(np.int64) * cols + stored.col
    places.sort()
    if (repeated := places[1:][places[1:] == places[:-1]]).size:
        row, col = divmod(int(repeated[0]), cols)
        raise malformed(f"row {row + 1}, column {col + 1} has more than one entry")


def _too_large(text: bytes, start: int) -> re.Match[bytes] | None:
    numbers = re.compile(rb"[\d.]+(?:[eE][-+]?\d+)?").finditer(text, start)
    return next((number for number in numbers if float(number[0]) == np.inf), None)


def _line(text: bytes, position: int) -> str:
    number = text.count(b"\n", 0, position) + 1
    return f"line {number}"


def write(table: Matrix | Frame, file: BinaryIO | gzip.GzipFile) -> None:
    matrix = tables.require_matrix(table, ".mtx")
    tables.require_numbers(matrix, ".mtx")
    if not matrix.size:
        field = "real" if matrix.type.is_float else "integer"
        banner = f"%%MatrixMarket matrix coordinate {field} general"
        file.write(f"{banner}\n{matrix.rows} {matrix.cols} 0\n".encode())
        return
    if sparse := entries.to_list(matrix):
        memory.require(len(sparse.values) * _BYTES_PER_ENTRY, "its text")
        rows, cols, values = sparse.entries()
        widened = _widened(Matrix(values[None], matrix.type))[0]
        cells = scipy.sparse.coo_array((widened, (rows, cols)), shape=matrix.shape)
    else:
        cells = _in_shorter_layout(_widened(matrix))
    # Through memory, since SciPy does not pass on every error of a file that it writes to.
    content = io.BytesIO()
    scipy.io.mmwrite(content, cells, symmetry="general")
    file.write(content.getbuffer())


def write_compressed(table: Matrix | Frame, file: BinaryIO) -> None:
    with gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0) as packed:
        write(table, packed)


def _widened(matrix: Matrix) -> Array:
    # "unsigned-integer" is SciPy's own, so it is kept for what needs it.
    huge = matrix.type.dtype == UI64.dtype and matrix.to_host().max(initial=0) >= 2**63
    return matrix.on_host(F64 if matrix.type.is_float else UI64 if huge else SI64).to_host()


def _in_shorter_layout(cells: Array) -> Any:
    listed = (cells != 0) | np.signbit(cells)
    count = int(np.count_nonzero(listed))
    # SciPy reads the array layout by adding to zeros, which would turn -0 into 0.
    if 2 * count < cells.size or count != np.count_nonzero(cells):
        return scipy.sparse.coo_array((cells[listed], np.nonzero(listed)), shape=cells.shape)
    return cells
