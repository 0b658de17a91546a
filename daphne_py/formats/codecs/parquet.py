"""Parquet files, through Arrow. A matrix is stored as a table with default labels."""

import contextlib
import os
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from daphne_py.formats import atomic, tables
from daphne_py.formats.arrow_pool import arrow_threads
from daphne_py.formats.codecs import parquet_columns, parquet_folder
from daphne_py.formats.problems import Warn, malformed, quoted, unfit
from daphne_py.values.arrow import to_arrow
from daphne_py.values.frame import Frame
from daphne_py.values.matrix import Matrix, Shape, require_room
from daphne_py.values.types import F64

# pandas and Dask store an index without a name, such as the row numbers that a filter left.
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")
_BUFFER_BYTES = 1 << 16  # for each column; without one, Arrow loads a whole row group
_BATCHES = 4


class Part(NamedTuple):
    """The rows from `start` to before `stop` of one file."""

    path: Path
    name: str  # within its folder; empty if the file is the whole table
    version: str
    partition: dict[str, Any]
    start: int
    stop: int


class Outline(NamedTuple):
    """A file or a folder of files, before any cell is read."""

    parts: list[Part]
    schema: Any

    @property
    def shape(self) -> Shape:
        return sum(part.stop - part.start for part in self.parts), len(self.schema)

    def rows(self, start: int, stop: int) -> "Outline":
        parts, first = [], 0
        for part in self.parts:
            low, high = max(start - first, 0), min(stop - first, part.stop - part.start)
            if low < high:
                parts.append(part._replace(start=part.start + low, stop=part.start + high))
            first += part.stop - part.start
        return Outline(parts, self.schema)


def outline(path: Path) -> Outline:
    is_folder = path.is_dir()
    files = parquet_folder.list_files(path) if is_folder else [path]
    partitions = parquet_folder.partition_values(path, files) if is_folder else [{}]
    found = []
    for file, partition in zip(files, partitions, strict=True):
        name = str(file.relative_to(path)) if is_folder else ""
        part = Part(file, name, atomic.version(file), partition, 0, 0)
        with _opened(part) as source:
            empty = pa.Table.from_batches([], source.schema_arrow)
            for at in _int96_columns(source):
                texts = pa.nulls(0, pa.large_string())
                empty = empty.set_column(at, empty.column_names[at], texts)
            schema = _completed(empty, part).schema
            found.append((part._replace(stop=source.metadata.num_rows), schema))
    # The writer of a part without rows had no values to take the types from.
    found = [(part, schema) for part, schema in found if part.stop] or found[:1]
    return Outline([part for part, _ in found], _common_schema(found))


def _common_schema(found: list[tuple[Part, Any]]) -> Any:
    (first, common), *others = found
    for part, schema in others:
        if odd := set(schema.names) ^ set(common.names):
            problem = f"only one of {first.name} and {part.name} has a column {quoted(min(odd))}"
            raise malformed(problem)
        try:
            common = pa.unify_schemas([common, schema], promote_options="permissive")
        except pa.ArrowException as error:
            raise malformed(f"{part.name} does not fit the files before it: {error}") from None
    return common


def read(path: Path, warn: Warn) -> Frame:
    table = outline(path)
    require_room(table.shape, F64)
    with arrow_threads() as parallel:
        pieces = [_read_whole(part, table.schema, parallel) for part in table.parts]
    return parquet_columns.as_frame(pa.concat_tables(pieces), warn)


def _read_whole(part: Part, schema: Any, parallel: bool) -> Any:
    with _opened(part) as source:
        table = source.read(use_threads=parallel)
        for at in _int96_columns(source):
            label = table.column_names[at]
            with _opened(part, int96_unit="ns") as again:
                nanos = again.read([label], use_threads=False)[table.column_names[:at].count(label)]
            table = table.set_column(at, label, parquet_columns.int96_texts(table[at], nanos))
        return _conformed(table, part, schema)


def read_numbers(table: Outline) -> Frame:
    """For some of a table's rows, with little more than those in memory at once.

    What is no number is text in the result, but not always the text that `read` gives.
    """
    pieces = [_read_rows(part, table.schema) for part in table.parts]
    return parquet_columns.as_frame(pa.concat_tables(pieces), lambda message, hint: None)


def _read_rows(part: Part, schema: Any) -> Any:
    start, stop = part.start, part.stop
    with _opened(part, pre_buffer=False, buffer_size=_BUFFER_BYTES) as file:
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
        return _conformed(pa.Table.from_batches(pieces, file.schema_arrow), part, schema)


@contextlib.contextmanager
def _opened(part: Part, int96_unit: str = "us", **options: object) -> Iterator[Any]:
    try:
        with pa.OSFile(os.fsencode(part.path)) as source:
            yield pq.ParquetFile(
                source,
                page_checksum_verification=True,
                coerce_int96_timestamp_unit=int96_unit,
                **options,
            )
    except pa.ArrowException as error:
        problem = f"{part.name or 'it'} is damaged, or not a Parquet file: {error}"
        raise malformed(problem) from None
    finally:
        # Callers watch the path that they were given, which for a folder says nothing of its files.
        if part.name and atomic.version(part.path) != part.version:
            raise OSError(f"{part.name} changed while it was being read")


def _int96_columns(file: Any) -> list[int]:
    leaves = (file.schema.column(at) for at in range(len(file.schema)))
    labels = {leaf.path for leaf in leaves if leaf.physical_type == "INT96"}
    times = (pair for pair in enumerate(file.schema_arrow) if pa.types.is_timestamp(pair[1].type))
    return [at for at, field in times if field.name in labels]


def _completed(table: Any, part: Part) -> Any:
    """Less its index, with its partition's columns, and with categories as their values."""
    if b"pandas" in (table.schema.metadata or {}):
        table = table.drop_columns([*filter(_UNNAMED_INDEX.fullmatch, table.column_names)])
    for at, field in enumerate(table.schema):
        if pa.types.is_dictionary(field.type):
            table = table.set_column(at, field.name, table[at].cast(field.type.value_type))
    for label, value in part.partition.items():
        if label not in table.column_names:
            table = table.append_column(label, pa.repeat(value, table.num_rows))
    return table


def _conformed(table: Any, part: Part, schema: Any) -> Any:
    for column in table.columns:
        parquet_columns.require_sound(column)
    table = _completed(table, part)
    if not part.name:
        return table
    try:
        return (table if table.column_names == schema.names else table.select(schema.names)).cast(
            schema
        )
    except pa.ArrowException as error:
        raise malformed(f"{part.name} does not fit the other files: {error}") from None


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
