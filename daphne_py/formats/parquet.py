"""Parquet files, through Arrow. A matrix is stored as a table with default labels."""

import os
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from daphne_py.formats import columns, tables
from daphne_py.formats.meta import Meta
from daphne_py.formats.problems import malformed, unfit
from daphne_py.values.arrow import column_from_arrow
from daphne_py.values.frame import Frame
from daphne_py.values.matrix import Matrix, require_room
from daphne_py.values.types import F64


def read(path: Path, meta: Meta | None) -> Frame:
    try:
        with pa.OSFile(os.fsencode(path)) as source, columns.arrow_threads() as parallel:
            file = pq.ParquetFile(source, page_checksum_verification=True)
            require_room((file.metadata.num_rows, file.metadata.num_columns), F64)
            table = file.read(use_threads=parallel)
        table.validate(full=True)
        labels = table.column_names
        return Frame(labels, map(_column, table.columns, labels))
    except pa.ArrowException as error:
        raise malformed(f"it is damaged, or not a Parquet file: {error}") from None


def _column(column: Any, label: str) -> Matrix:
    if column.null_count or column.type not in columns.VALUE_TYPES:
        return column_from_arrow(column, label)
    return tables.of_cells(columns.to_numpy(column)[:, None])


def write(table: Matrix | Frame, file: BinaryIO) -> None:
    if table.rows and not table.cols:
        raise unfit("a .parquet file cannot hold rows without columns", "write them as .csv")
    frame = tables.as_frame(table)
    arrays = [columns.from_numpy(column.cells) for column in frame.columns]
    stored = pa.Table.from_arrays(arrays, names=list(frame.labels))
    pq.write_table(stored, file, write_page_checksum=True)
