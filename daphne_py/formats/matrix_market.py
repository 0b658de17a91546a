"""Matrix Market files, through SciPy."""

import io
import re
from pathlib import Path
from typing import BinaryIO

import numpy as np
import scipy.io
import scipy.sparse

from daphne_py.formats import tables
from daphne_py.formats.meta import Meta
from daphne_py.formats.problems import malformed, quoted, unfit
from daphne_py.values.frame import Frame
from daphne_py.values.matrix import Matrix, require_room
from daphne_py.values.types import F64, SI64, UI64

_REAL = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|inf|infinity|nan)"
_FIELDS = {
    "real": (F64, _REAL),
    "double": (F64, _REAL),
    "integer": (SI64, r"[-+]?\d+"),
    "unsigned-integer": (UI64, r"\+?\d+"),
    "pattern": (F64, ""),
}
# The banner, comments and the line of sizes.
_HEAD = re.compile(r"(?:[ \t]*(?:%.*)?\n)*+.*\n")


def read(path: Path, meta: Meta | None) -> Matrix:
    text = path.read_text("utf-8-sig") + "\n"
    try:
        return _parse(text, meta)
    except UnicodeError:
        raise
    except (ValueError, OverflowError, RuntimeError) as error:
        raise malformed(f"it is not a valid Matrix Market file: {error}") from None


def _parse(text: str, meta: Meta | None) -> Matrix:
    head = _HEAD.match(text)
    if head is None:
        raise malformed("it ends before its line of sizes")
    rows, cols, entries, layout, field, symmetry = scipy.io.mminfo(io.BytesIO(head[0].encode()))
    if field not in _FIELDS or (field, layout) == ("pattern", "array"):
        raise unfit(f"DaphneDSL has no value type for a Matrix Market {field} {layout}")
    if meta:
        meta.require_shape((rows, cols))
    value_type, value = _FIELDS[field]
    if symmetry != "general" and rows != cols:
        raise malformed(f"it is {symmetry}, but {rows}x{cols} is not square")
    if layout == "array":
        diagonal = 0 if symmetry == "skew-symmetric" else rows
        entries = rows * cols if symmetry == "general" else rows * (rows - 1) // 2 + diagonal
    fields = [r"\d+", r"\d+"] * (layout == "coordinate") + [value] * bool(value)
    _require_entries(text, head.end(), fields, entries)
    require_room((rows, cols), value_type)
    if not entries:
        return tables.zeros((rows, cols), value_type)
    # SciPy does not take a plus sign before a value.
    content = head[0] + re.sub(r"\+(?<![eE]\+)", "", text[head.end() :])
    stored = scipy.io.mmread(io.BytesIO(content.encode()))
    values = stored if layout == "array" else stored.data
    if np.isinf(values).any() and (large := _too_large(text, head.end())):
        raise malformed(f"{_line(text, large.start())}: {quoted(large[0])} is too large for f64")
    if layout == "array":
        return Matrix(np.ascontiguousarray(stored, value_type.dtype), value_type)
    places = np.sort(stored.row.astype(np.int64) * cols + stored.col)
    if (repeated := places[1:][places[1:] == places[:-1]]).size:
        row, col = divmod(int(repeated[0]), cols)
        # SciPy would add them, and DAPHNE would keep the last.
        raise malformed(f"row {row + 1}, column {col + 1} has more than one entry")
    matrix = tables.zeros((rows, cols), value_type)
    matrix.cells[stored.row, stored.col] = values
    return matrix


def _require_entries(text: str, start: int, fields: list[str], announced: int) -> None:
    """SciPy reads `1,5` as 1 and ignores the rest of a line, so the lines are checked first."""
    entry = r"[ \t]+".join(fields)
    flags = re.MULTILINE | re.IGNORECASE | re.ASCII
    if wrong := re.compile(rf"^(?![ \t]*+(?:{entry}[ \t]*)?$).*", flags).search(text, start):
        raise malformed(f"{_line(text, wrong.start())}: {quoted(wrong[0])} is not a valid entry")
    blank = len(re.compile(r"^[ \t]*\n", flags).findall(text, start))
    if (found := text.count("\n", start) - blank) != announced:
        raise malformed(f"it announces {announced} entries, but has {found}")


def _too_large(text: str, start: int) -> re.Match[str] | None:
    numbers = re.compile(r"[\d.]+(?:[eE][-+]?\d+)?").finditer(text, start)
    return next((number for number in numbers if float(number[0]) == np.inf), None)


def _line(text: str, position: int) -> str:
    number = text.count("\n", 0, position) + 1
    return f"line {number}"


def write(table: Matrix | Frame, file: BinaryIO) -> None:
    matrix = tables.require_matrix(table, ".mtx")
    tables.require_numbers(matrix, ".mtx")
    # "unsigned-integer" is SciPy's own, so it is kept for what needs it.
    huge = matrix.type.dtype == UI64.dtype and matrix.size and matrix.cells.max() >= 2**63
    cells = matrix.astype(F64 if matrix.type.is_float else UI64 if huge else SI64).cells
    if not matrix.size:
        field = "real" if matrix.type.is_float else "integer"
        banner = f"%%MatrixMarket matrix coordinate {field} general"
        file.write(f"{banner}\n{matrix.rows} {matrix.cols} 0\n".encode())
        return
    listed = (cells != 0) | np.signbit(cells)
    count = np.count_nonzero(listed)
    # SciPy reads the array layout by adding to zeros, which would turn -0 into 0.
    if 2 * count < matrix.size or count != np.count_nonzero(cells):
        cells = scipy.sparse.coo_array((cells[listed], np.nonzero(listed)), shape=matrix.shape)
    # Through memory, since SciPy does not pass on every error of a file that it writes to.
    content = io.BytesIO()
    scipy.io.mmwrite(content, cells, symmetry="general")
    file.write(content.getbuffer())
