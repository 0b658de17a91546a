"""Columns to Arrow and back, by their buffers where that is simple.

Arrow's own conversions import pandas, which takes longer than all the rest of a small query.
"""

from typing import Any

import numpy as np
import pyarrow as pa

from daphne_kernels.registry import Array
from daphne_py.diagnostics import DaphneError
from daphne_py.values.arrow import column_from_arrow
from daphne_py.values.matrix import Matrix
from daphne_py.values.types import BOOL, BY_DTYPE, STR

_MANY_CELLS = 500_000  # from here on, Arrow's faster conversion pays for the import
_DTYPES = {pa.from_numpy_dtype(dtype): dtype for dtype in BY_DTYPE if dtype.kind in "iuf"}
_BY_PYTHON_LIST = {pa.string(): STR, pa.large_string(): STR, pa.bool_(): BOOL}
_HUGEINT = pa.decimal128(38, 0)


def to_array(cells: Array) -> Any:
    if cells.dtype == object:
        try:
            return _strings(cells)
        except UnicodeEncodeError:
            raise DaphneError("encoding", "a view has a string that is not Unicode text") from None
    data = np.packbits(cells, bitorder="little") if cells.dtype == bool else cells
    buffers = [None, pa.py_buffer(np.ascontiguousarray(data))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(cells.dtype), cells.size, buffers)


def _strings(cells: Array) -> Any:
    if cells.size >= _MANY_CELLS:
        return pa.array(cells, pa.large_string())
    encoded = [text.encode() for text in cells.tolist()]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.large_string(), cells.size, buffers)


def to_column(values: Any, label: str) -> Matrix:
    if values.type == _HUGEINT:  # a sum of integers whose type the rewriting could not tell
        try:
            values = values.cast(pa.int64())
        except pa.ArrowInvalid:
            raise DaphneError("domain", f"column `{label}` overflows si64") from None
    if values.null_count:
        return column_from_arrow(values, label)
    if (dtype := _DTYPES.get(values.type)) is not None:
        parts = [np.from_dlpack(chunk) for chunk in values.chunks if len(chunk)]
        return Matrix(np.concatenate([np.empty(0, dtype), *parts]).reshape(-1, 1), BY_DTYPE[dtype])
    if (value_type := _BY_PYTHON_LIST.get(values.type)) and len(values) < _MANY_CELLS:
        return Matrix(np.array(values.to_pylist(), value_type.dtype).reshape(-1, 1), value_type)
    return column_from_arrow(values, label)
