"""Writes CSV as DAPHNE does, with no header and few quotes, but with every digit."""

import gzip
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daphne_kernels.registry import Array
from daphne_py.formats.csv.notation import FINITE, FORMULA
from daphne_py.values.arrow import from_numpy, text_scalar
from daphne_py.values.frame import Frame
from daphne_py.values.matrix import Matrix

_CELLS_AT_ONCE = 1 << 20
# Also other delimiters and marks that start a file, which a reader could take for more than text.
_NEEDS_QUOTES = '.*[",;|\t\r\n\ufeff].*|sep='


def write(
    table: Matrix | Frame, file: BinaryIO, delimiter: str, compress: bool, escape: bool
) -> None:
    """`escape` puts an apostrophe before text that a spreadsheet would run."""
    if compress:
        with gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0) as packed:
            _write_rows(table, packed, delimiter, escape)
    else:
        _write_rows(table, file, delimiter, escape)


def _write_rows(
    table: Matrix | Frame, file: BinaryIO | gzip.GzipFile, delimiter: str, escape: bool
) -> None:
    parts = table.columns if isinstance(table, Frame) else (table,)
    between = text_scalar(delimiter)
    step = max(1, _CELLS_AT_ONCE // (table.cols or 1))
    for start in range(0, table.rows if table.cols else 0, step):
        texts = [
            _texts(part.storage.row_cells(start, start + step), table.cols == 1, escape)
            for part in parts
        ]
        if isinstance(table, Frame):
            lines = pc.binary_join_element_wise(*texts, between)
        else:
            lines = _joined(texts[0], table.cols, between)
        file.write(_joined(lines, len(lines), text_scalar("\n"))[0].as_buffer())
        file.write(b"\n")


def _joined(texts: Any, count: int, between: Any) -> Any:
    offsets = from_numpy(np.arange(0, len(texts) + 1, count, dtype=np.int64))
    return pc.binary_join(pa.LargeListArray.from_arrays(offsets, texts), between)


def _texts(cells: Array, alone: bool, escape: bool) -> Any:
    """`alone` says that a row has one cell, so that an empty one would be a blank line."""
    texts = from_numpy(cells.view(np.uint8) if cells.dtype == bool else cells)
    if cells.dtype == object:
        if escape:
            guarded = pc.replace_substring_regex(texts, f"^{FORMULA}", r"'\0", max_replacements=1)
            texts = pc.if_else(pc.match_substring_regex(texts, f"^{FINITE}$"), texts, guarded)
        pattern = f"(?s)^(?:{_NEEDS_QUOTES}{'| *' * alone})$"
        return pc.replace_substring_regex(pc.replace_substring(texts, '"', '""'), pattern, r'"\0"')
    # Arrow writes the fewest digits that read back as the same number.
    texts = pc.cast(texts, pa.large_string())
    with np.errstate(invalid="ignore"):
        if cells.dtype.kind == "f" and (cells == np.trunc(cells)).any():
            return pc.replace_substring_regex(texts, r"^-?\d+$", r"\0.0")
    return texts
