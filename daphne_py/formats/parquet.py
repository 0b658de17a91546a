"""Parquet files, through Arrow. A matrix is stored as a table with default labels."""

import contextlib
import os
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from daphne_py.formats import tables
from daphne_py.formats.arrow_pool import arrow_threads
from daphne_py.formats.meta import Meta
from daphne_py.formats.problems import malformed, unfit
from daphne_py.values.arrow import from_arrow, to_arrow
from daphne_py.values.frame import Frame
from daphne_py.values.matrix import Matrix, Shape, require_room
from daphne_py.values.types import F64

# pandas stores an index without a name, such as the row numbers that a filter left, as a column.
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")
_BUFFER_BYTES = 1 << 16  # for each column; without one, Arrow loads a whole row group
_BATCHES = 4


def read(path: Path, meta: Meta | None) -> Frame:
    with _opened(path) as file, arrow_threads() as parallel:
        require_room((file.metadata.num_rows, file.metadata.num_columns), F64)
        return _as_frame(file.read(use_threads=parallel))


def outline(path: Path) -> tuple[Shape, list[str]]:
    """The shape and the labels, without reading a cell."""
    with _opened(path) as file:
        labels = _without_index(file.schema_arrow.empty_table()).column_names
        return (file.metadata.num_rows, len(labels)), labels


def read_rows(path: Path, start: int, stop: int) -> Frame:
    """Little more than these rows is in memory at once, however large the file's row groups."""
    with _opened(path, pre_buffer=False, buffer_size=_BUFFER_BYTES) as file:
        heights = (file.metadata.row_group(at).num_rows for at in range(file.num_row_groups))
        firsts = [0, *accumulate(heights)]
        groups = range(bisect_right(firsts, start) - 1, bisect_left(firsts, stop))
        pieces, row = [], firsts[groups.start]
        step = max((stop - start) // _BATCHES, 1)
        for batch in file.iter_batches(step, list(groups), use_threads=False):
            if row + len(batch) > start:
                pieces.append(batch[max(start - row, 0) : stop - row])
            if (row := row + len(batch)) >= stop:
                break
        return _as_frame(pa.Table.from_batches(pieces, file.schema_arrow))


@contextlib.contextmanager
def _opened(path: Path, **options: object) -> Iterator[Any]:
    try:
        with pa.OSFile(os.fsencode(path)) as source:
            yield pq.ParquetFile(source, page_checksum_verification=True, **options)
    except pa.ArrowException as error:
        raise malformed(f"it is damaged, or not a Parquet file: {error}") from None


def _as_frame(table: Any) -> Frame:
    table.validate(full=True)
    return from_arrow(_without_index(table))


def _without_index(table: Any) -> Any:
    if b"pandas" not in (table.schema.metadata or {}):
        return table
    return table.drop_columns([*filter(_UNNAMED_INDEX.fullmatch, table.column_names)])


def write(table: Matrix | Frame, file: BinaryIO) -> None:
    if table.rows and not table.cols:
        raise unfit("a .parquet file cannot hold rows without columns", "write them as .csv")
    pq.write_table(to_arrow(tables.as_frame(table)), file, write_page_checksum=True)


def write_parts(parts: Iterator[Matrix], file: BinaryIO) -> None:
    """One matrix from its blocks of rows. Each becomes a row group."""
    groups = (to_arrow(tables.as_frame(part)) for part in parts)
    first = next(groups)
    with pq.ParquetWriter(file, first.schema, write_page_checksum=True) as writer:
        writer.write_table(first)
        del first
        for group in groups:
            writer.write_table(group)
