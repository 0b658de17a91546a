"""Writes CSV with few quotes and every digit. By default it has no header, as in DAPHNE."""

import codecs
import gzip
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daphne_kernels.registry import Array
from daphne_py.formats.csv.notation import FINITE, FORMULA
from daphne_py.formats.options import Style
from daphne_py.formats.problems import quoted, unfit
from daphne_py.formats.tables import require_columns
from daphne_py.values.arrow import from_numpy, text_scalar, to_numpy
from daphne_py.values.frame import Frame, default_labels
from daphne_py.values.matrix import Matrix
from daphne_py.values.types import STR

_CELLS_AT_ONCE = 1 << 20
# Also other delimiters and marks that start a file, which a reader could take for more than text.
_NEEDS_QUOTES = '.*[",;|\t\r\n\ufeff].*|sep='


def write(table: Matrix | Frame, file: BinaryIO, style: Style, compress: bool) -> None:
    if compress:
        with gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0) as packed:
            _write_all(table, packed, style)
    else:
        _write_all(table, file, style)


def _write_all(table: Matrix | Frame, file: BinaryIO | gzip.GzipFile, style: Style) -> None:
    if style.bom:
        file.write(codecs.BOM_UTF8)
    if style.has_header:
        require_columns(table.cols)
        labels = table.labels if isinstance(table, Frame) else default_labels(table.cols)
        _write_rows(Matrix(np.array([labels], object), STR), file, style)
    _write_rows(table, file, style)


def _write_rows(table: Matrix | Frame, file: BinaryIO | gzip.GzipFile, style: Style) -> None:
    parts = table.columns if isinstance(table, Frame) else (table,)
    between = text_scalar(style.delimiter)
    step = max(1, _CELLS_AT_ONCE // (table.cols or 1))
    for start in range(0, table.rows if table.cols else 0, step):
        texts = [
            _texts(part.storage.row_cells(start, start + step), table.cols == 1, style)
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


def _texts(cells: Array, alone: bool, style: Style) -> Any:
    """`alone` says that a row has one cell, so that an empty one would be a blank line."""
    texts = from_numpy(cells.view(np.uint8) if cells.dtype == bool else cells)
    if cells.dtype == object:
        if style.escapes_formulas:  # with an apostrophe, so that no spreadsheet runs them
            guarded = pc.replace_substring_regex(texts, f"^{FORMULA}", r"'\0", max_replacements=1)
            texts = pc.if_else(pc.match_substring_regex(texts, f"^{FINITE}$"), texts, guarded)
        return _quoted(texts, alone, style.delimiter)
    # Arrow writes the fewest digits that read back as the same number.
    texts = pc.cast(texts, pa.large_string())
    with np.errstate(invalid="ignore"):
        if cells.dtype.kind == "f" and (cells == np.trunc(cells)).any():
            texts = pc.replace_substring_regex(texts, r"^-?\d+$", r"\0.0")
    if style.decimal != ".":
        texts = pc.replace_substring(texts, ".", style.decimal)
    if style.missing is None:
        return texts
    gaps = cells != cells
    if (to_numpy(pc.equal(texts, text_scalar(style.missing.strip()))) & ~gaps.ravel()).any():
        raise unfit(f"{quoted(style.missing)} is a value, so it cannot mark a missing one")
    marker = _quoted(from_numpy(np.array([style.missing], object)), alone, style.delimiter)
    return pc.if_else(from_numpy(gaps), marker[0], texts)


def _quoted(texts: Any, alone: bool, delimiter: str) -> Any:
    own = rf".*\x{ord(delimiter):02x}.*"
    pattern = f"(?s)^(?:{_NEEDS_QUOTES}|{own}{'| *' * alone})$"
    return pc.replace_substring_regex(pc.replace_substring(texts, '"', '""'), pattern, r'"\0"')
