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
from pyarrow import csv

from daphne_kernels import threads
from daphne_kernels.registry import Array
from daphne_py.formats.csv_layout import Layout, open_bytes
from daphne_py.values.arrow import arrow_type
from daphne_py.values.matrix import Matrix, require_room
from daphne_py.values.types import F64, SI64, ValueType

BLOCK_BYTES = 1 << 20
# Beyond this, Arrow's cost for each column of a block outweighs that of the cells.
_WIDE = 200
_PLUS_SIGN = re.compile(rb"(?<![\w.+-])\+(?=\d)")


class _Declined(Exception):
    pass


def suits(layout: Layout) -> bool:
    return not layout.notation.thousands and layout.notation.decimal != layout.delimiter


def has_plain_quotes(lines: bytes, delimiter: str) -> bool:
    """Whether each quote opens a cell, closes it or is doubled. Arrow takes others in silence."""
    if b'"' not in lines:
        return True
    text = np.frombuffer(b"\n" + lines + b"\n", np.uint8)
    quotes = np.flatnonzero(text == ord('"'))
    may_adjoin = np.zeros(256, bool)
    may_adjoin[list(f'{delimiter}"\r\n'.encode())] = True
    outside = np.concatenate([text[quotes[::2] - 1], text[quotes[1::2] + 1]])
    return len(quotes) % 2 == 0 and bool(may_adjoin[outside].all())


def is_plainly_quoted(layout: Layout) -> bool:
    with open_bytes(layout.path) as file:
        file.seek(layout.bytes_before)
        blocks = iter(lambda: file.read(BLOCK_BYTES) + file.readline(), b"")
        return all(has_plain_quotes(block, layout.delimiter) for block in blocks)


def rows_of(lines: bytes, layout: Layout, value_type: ValueType, declared: bool) -> Array | None:
    """None unless the lines hold plain numbers of that type."""
    return _Reader(layout, value_type, declared).try_rows(lines)


def read(layout: Layout, value_type: ValueType | None) -> Matrix | None:
    if not suits(layout):
        return None
    for attempt in (value_type,) if value_type else (SI64, F64):
        try:
            return _Reader(layout, attempt, declared=value_type is not None).matrix()
        except _Declined:
            continue
    return None


class _Reader:
    def __init__(self, layout: Layout, value_type: ValueType, declared: bool) -> None:
        self.layout, self.type, self.declared = layout, value_type, declared

    def matrix(self) -> Matrix:
        width, filled = self.layout.width, 0
        cells = np.empty((0, width), self.type.dtype)
        for size, part in self._parts():
            end = filled + len(part)
            if end > len(cells):
                # Pages that are never written cost nothing, and the excess is given back.
                expected = int(1.05 * len(part) * self.layout.path.stat().st_size / size)
                shape = max(end, len(cells) * 5 // 4 if filled else expected), width
                require_room((shape[0] - filled, width), self.type)
                if filled:
                    cells.resize(shape, refcheck=False)
                else:
                    cells = np.empty(shape, self.type.dtype)
            cells[filled:end] = part
            filled = end
        cells.resize((filled, width), refcheck=False)
        return Matrix(cells, self.type)

    def _parts(self) -> Iterator[tuple[int, Array]]:
        """Each block's size in bytes and its rows, in order."""
        count = threads.count()
        pending: deque[tuple[int, Future[Array | None]]] = deque()
        with open_bytes(self.layout.path) as file, ThreadPoolExecutor(count) as pool:
            file.seek(self.layout.bytes_before)
            while (block := file.read(BLOCK_BYTES) + file.readline()) or pending:
                if block:
                    pending.append((len(block), pool.submit(self.try_rows, block)))
                if len(pending) > count or not block:
                    size, future = pending.popleft()
                    if (rows := future.result()) is None:
                        raise _Declined
                    yield size, rows

    def try_rows(self, block: bytes) -> Array | None:
        # An error kept in a future forms a cycle that holds the result, which is then copied.
        try:
            return self._rows(block)
        except (_Declined, pa.ArrowInvalid):
            return None

    def _rows(self, block: bytes) -> Array:
        # Arrow takes `0xFF` for an integer, and drops a byte-order mark from the start of a block.
        if (self.type.is_integer and (b"x" in block or b"X" in block)) or block[0] >= 0x80:
            raise _Declined
        if not has_plain_quotes(block, self.layout.delimiter):
            raise _Declined
        if self.type.is_integer and b"+" in block:  # Arrow allows it only in a float
            block = _PLUS_SIGN.sub(b"", block)
        width = self.layout.width
        if width > _WIDE and b'"' not in block:
            block, width = self._as_one_column(block), 1
        if not block:
            return np.empty((0, self.layout.width), self.type.dtype)
        table = self._table(block, width, arrow_type(self.type))
        if not table.num_rows:
            return np.empty((0, self.layout.width), self.type.dtype)
        gaps = [column.null_count for column in table.columns]
        if any(gaps) and not self.type.is_float:
            raise _Declined
        batch = table.combine_chunks().to_batches()[0]
        rows = np.asarray(batch.to_tensor(null_to_nan=any(gaps)))
        if self.type.is_float:
            self._require_exact(rows, block)
        rows = rows.reshape(-1, self.layout.width)
        if any(gaps) and np.isnan(rows).all(axis=1).any():
            raise _Declined  # an empty row may not be meant as one
        return rows

    def _as_one_column(self, block: bytes) -> bytes:
        delimiter = self.layout.delimiter.encode()
        lines = [line for line in block.splitlines() if line]
        if any(line.count(delimiter) != self.layout.width - 1 for line in lines):
            raise _Declined
        return b"\n".join([*lines, b""]).replace(delimiter, b"\n")

    def _table(self, block: bytes, width: int, cell_type: Any) -> Any:
        names, notation = list(map(str, range(width))), self.layout.notation
        return csv.read_csv(
            pa.BufferReader(block),
            csv.ReadOptions(use_threads=False, block_size=len(block) + 1, column_names=names),
            csv.ParseOptions(delimiter=self.layout.delimiter, ignore_empty_lines=width > 1),
            csv.ConvertOptions(
                column_types=dict.fromkeys(names, cell_type),
                null_values=notation.missing,
                decimal_point=notation.decimal,
            ),
        )

    def _require_exact(self, rows: Array, block: bytes) -> None:
        """Huge values may be overflows or rounded integers, which only their text can tell."""
        limit = np.inf if self.declared else 2**53
        if np.fmax.reduce(rows, None) >= limit or np.fmin.reduce(rows, None) <= -limit:
            from daphne_py.formats.csv_cells import BadCell, Cells

            table = self._table(block, rows.shape[1], pa.large_string())
            texts = pa.chunked_array([chunk for each in table.columns for chunk in each.chunks])
            cells = Cells(texts, self.layout.notation)
            try:
                if cells.values(self.type if self.declared else None, False).dtype != rows.dtype:
                    raise _Declined
            except BadCell:
                raise _Declined from None
