"""The fast way through a large CSV file of plain numbers. It declines any other file.

Arrow parses blocks of lines on several threads, and each goes straight to its place in the matrix,
so the file is never in memory as a whole.
"""

import re
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa

from daphne_kernels.registry import Array
from daphne_kernels.system import threads
from daphne_py.formats.csv.layout import Layout
from daphne_py.formats.csv.text import arrow_table, open_utf8
from daphne_py.values.arrow import arrow_type
from daphne_py.values.matrix import Matrix, require_room
from daphne_py.values.types import BOOL, F64, SI64, STR, ValueType

BLOCK_BYTES = 1 << 20
# Beyond this, Arrow's cost for each column of a block outweighs that of the cells.
_WIDE = 200
_PLUS_SIGN = re.compile(rb"(?<![\w.+-])\+(?=\d)")


def suits(layout: Layout) -> bool:
    notation, types = layout.notation, layout.types
    is_plain = not notation.thousands and notation.decimal != layout.dialect.delimiter
    is_uniform = len(set(types)) == 1 and len(types) in (1, layout.width)
    return is_plain and is_uniform and types[0] not in (STR, BOOL)


def attempts(layout: Layout) -> tuple[ValueType, ...]:
    """The types to try, in this order."""
    return (layout.types[0],) if layout.types[0] else (SI64, F64)


def read(layout: Layout) -> Matrix | None:
    matrices = (_matrix(layout, value_type) for value_type in attempts(layout))
    return next(filter(None, matrices), None) if suits(layout) else None


def _matrix(layout: Layout, value_type: ValueType) -> Matrix | None:
    cells, filled = np.empty((0, layout.width), value_type.dtype), 0
    for size, part in _parts(layout, value_type):
        if part is None:
            return None
        end = filled + len(part)
        if end > len(cells):
            # Pages that are never written cost nothing, and the excess is given back.
            expected = int(1.05 * len(part) * layout.path.stat().st_size / size)
            shape = max(end, len(cells) * 5 // 4 if filled else expected), layout.width
            require_room((shape[0] - filled, layout.width), value_type)
            if filled:
                cells.resize(shape, refcheck=False)
            else:
                cells = np.empty(shape, value_type.dtype)
        cells[filled:end], filled = part, end
    cells.resize((filled, layout.width), refcheck=False)
    return Matrix(cells, value_type)


def _parts(layout: Layout, value_type: ValueType) -> Iterator[tuple[int, Array | None]]:
    """Each block's size in bytes and its rows, in order."""
    count = threads.count()
    pending: deque[tuple[int, Future[Array | None]]] = deque()
    with open_utf8(layout.path, layout.dialect) as file, ThreadPoolExecutor(count) as pool:
        file.seek(layout.bytes_before)
        while (block := file.read(BLOCK_BYTES) + file.readline()) or pending:
            if block:
                pending.append((len(block), pool.submit(rows_of, block, layout, value_type)))
            if len(pending) > count or not block:
                size, future = pending.popleft()
                yield size, future.result()


def rows_of(lines: bytes, layout: Layout, value_type: ValueType) -> Array | None:
    """None unless the lines hold plain numbers of that type."""
    width, dialect, notation = layout.width, layout.dialect, layout.notation
    if width > 1 and not lines.lstrip(b"\r\n"):
        return np.empty((0, width), value_type.dtype)
    if value_type.is_integer and (b"x" in lines or b"X" in lines):  # Arrow takes `0xFF`
        return None
    if value_type.is_integer and b"+" in lines:  # Arrow allows it only in a float
        lines = _PLUS_SIGN.sub(b"", lines)
    if width > _WIDE and (dialect.quote or '"').encode() not in lines:
        delimiter, filled = dialect.delimiter.encode(), list(filter(None, lines.splitlines()))
        if any(line.count(delimiter) != width - 1 for line in filled):
            return None
        lines, width = b"\n".join([*filled, b""]).replace(delimiter, b"\n"), 1
    spelling: dict[str, Any] = {"null_values": notation.missing, "decimal_point": notation.decimal}
    table = arrow_table(lines, dialect, width, arrow_type(value_type), **spelling)
    has_gaps = table is not None and any(column.null_count for column in table.columns)
    if table is None or (has_gaps and not value_type.is_float):
        return None
    rows = np.asarray(table.combine_chunks().to_batches()[0].to_tensor(null_to_nan=has_gaps))
    if value_type.is_float and not _is_exact(rows, lines, layout):
        return None
    rows = rows.reshape(-1, layout.width)
    # An empty row may not be meant as one.
    return None if has_gaps and np.isnan(rows).all(axis=1).any() else rows


def _is_exact(rows: Array, lines: bytes, layout: Layout) -> bool:
    """Huge values may be overflows or rounded integers, which only their text can tell."""
    limit = np.inf if layout.may_round else 2 ** (np.finfo(rows.dtype).nmant + 1)
    if not (np.fmax.reduce(rows, None) >= limit or np.fmin.reduce(rows, None) <= -limit):
        return True
    from daphne_py.formats.csv.cells import BadCell, Cells

    table = arrow_table(lines, layout.dialect, rows.shape[1], pa.large_string())
    try:
        return Cells(table.columns, layout).values(layout.types[0], False).dtype == rows.dtype
    except BadCell:
        return False
