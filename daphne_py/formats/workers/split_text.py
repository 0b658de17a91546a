"""One part of a CSV file: the lines that begin from one byte and before another."""

from collections.abc import Iterator

import numpy as np

from daphne_kernels.registry import Array
from daphne_py.formats.csv import blocks, reader
from daphne_py.formats.csv import text as csv_text
from daphne_py.formats.csv.layout import Layout
from daphne_py.values.types import F64, ValueType


def rows(layout: Layout, value_type: ValueType, start: int, stop: int) -> Array | None:
    """None unless they are plain numbers of that type."""
    parts = [np.empty((0, layout.width), value_type.dtype)]
    for _, text in _pieces(layout, start, stop):
        if (some := blocks.rows_of(text, layout, value_type)) is None:
            return None
        parts.append(some)
    return np.concatenate(parts)


def require_sound(layout: Layout, start: int, stop: int, rows_before: int) -> None:
    """Raise the error of the first piece that is not plain numbers, if no other row can undo it."""
    for position, text in _pieces(layout, start, stop):
        some = blocks.rows_of(text, layout, layout.types[0] or F64)
        if some is not None:
            rows_before += len(some)
            continue
        if not csv_text.has_plain_quotes(text, layout.dialect):
            return  # the next piece may close the quote
        piece = layout._replace(lines_before=_lines_before(layout, position))
        table = reader.Table(piece, text, lambda message, hint: None, rows_before)
        if table.is_filled():
            table.values(range(layout.width), layout.types[0], in_frame=False)
        return


def _lines_before(layout: Layout, position: int) -> int:
    pieces = (text for _, text in _pieces(layout, layout.bytes_before, position))
    ends = (text.count(b"\n") + text.count(b"\r") - text.count(b"\r\n") for text in pieces)
    return layout.lines_before + sum(ends)


def _pieces(layout: Layout, start: int, stop: int) -> Iterator[tuple[int, bytes]]:
    """Whole lines, some at a time, and the position of the first."""
    with layout.path.open("rb") as file:
        file.seek(start - (start > layout.bytes_before))
        if start > layout.bytes_before:
            file.readline()
        while (position := file.tell()) < stop:
            if not (text := file.read(min(blocks.BLOCK_BYTES, stop - position))):
                return
            yield position, text if text.endswith(b"\n") else text + file.readline()
