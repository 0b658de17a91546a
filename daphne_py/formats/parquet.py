"""Parquet files, through Arrow. A matrix is stored as a table with default labels."""

import os
import re
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from daphne_py.formats import tables
from daphne_py.formats.arrow_pool import arrow_threads
from daphne_py.formats.meta import Meta
from daphne_py.formats.problems import malformed, unfit
from daphne_py.values.arrow import from_arrow, to_arrow
from daphne_py.values.frame import Frame
from daphne_py.values.matrix import Matrix, require_room
from daphne_py.values.types import F64

# pandas stores an index without a name, such as the row numbers that a filter left, as a column.
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")


def read(path: Path, meta: Meta | None) -> Frame:
    try:
        with pa.OSFile(os.fsencode(path)) as source, arrow_threads() as parallel:
            file = pq.ParquetFile(source, page_checksum_verification=True)
            require_room((file.metadata.num_rows, file.metadata.num_columns), F64)
            table = file.read(use_threads=parallel)
        table.validate(full=True)
        if b"pandas" in (table.schema.metadata or {}):
            table = table.drop_columns([*filter(_UNNAMED_INDEX.fullmatch, table.column_names)])
        return from_arrow(table)
    except pa.ArrowException as error:
        raise malformed(f"it is damaged, or not a Parquet file: {error}") from None


def write(table: Matrix | Frame, file: BinaryIO) -> None:
    if table.rows and not table.cols:
        raise unfit("a .parquet file cannot hold rows without columns", "write them as .csv")
    pq.write_table(to_arrow(tables.as_frame(table)), file, write_page_checksum=True)
