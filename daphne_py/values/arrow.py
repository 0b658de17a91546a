"""Columns as Arrow arrays and back, for files, SQL and pandas. Importing this loads pyarrow.

They go by their buffers, since Arrow's own conversions import pandas, which takes longer than all
the rest of a small script.
"""

from typing import Any

import numpy as np
import pyarrow as pa

from daphne_kernels.registry import Array
from daphne_py.diagnostics import DaphneError
from daphne_py.values.frame import Frame
from daphne_py.values.matrix import Matrix
from daphne_py.values.text import require_room_for_text
from daphne_py.values.types import BOOL, BY_DTYPE, STR, ValueType

_MANY_STRINGS = 500_000  # from here on, Arrow's faster conversion pays for the import
# What DaphneDSL has no type for goes to the next wider one.
_WIDER = {pa.int16(): pa.int32(), pa.uint16(): pa.uint32(), pa.float16(): pa.float32()}
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_INTERVAL = np.dtype([("months", "i4"), ("days", "i4"), ("nanos", "i8")])


def arrow_type(value_type: ValueType) -> Any:
    return pa.large_string() if value_type is STR else pa.from_numpy_dtype(value_type.dtype)


_VALUE_TYPES = {arrow_type(each): each for each in BY_DTYPE.values()} | {pa.string(): STR}


def from_numpy(cells: Array, *, nan_is_null: bool = False) -> Any:
    """The cells, row by row. Contiguous numbers are shared."""
    value_type, flat = BY_DTYPE[cells.dtype], cells.ravel()
    buffers: list[Array | bytes]
    if value_type is STR:  # cells that share one string each get its bytes
        require_room_for_text("the text of a column", flat.size, flat)
    if value_type is not STR:
        buffers = [np.packbits(flat, bitorder="little") if value_type is BOOL else flat]
    elif flat.size < _MANY_STRINGS:
        encoded = [text.encode() for text in flat]
        buffers = [np.cumsum([0, *map(len, encoded)], dtype=np.int64), b"".join(encoded)]
    else:
        return pa.array(flat, pa.large_string())
    valid = None
    # The minimum is NaN if any cell is, and takes no memory to find.
    if nan_is_null and value_type.is_float and np.isnan(flat.min(initial=0)):
        valid = pa.py_buffer(np.packbits(~np.isnan(flat), bitorder="little"))
    shared = [valid, *map(pa.py_buffer, buffers)]
    return pa.Array.from_buffers(arrow_type(value_type), flat.size, shared)


def text_scalar(text: str) -> Any:
    return from_numpy(np.array([text], object))[0]


def to_numpy(array: Any) -> Array:
    """A copy in one dimension. A null, which only floats may have, becomes NaN."""
    value_type = _VALUE_TYPES[array.type]
    if value_type is STR and len(array) >= _MANY_STRINGS:
        return np.asarray(array)
    cells = np.empty(len(array), value_type.dtype)
    start = 0
    for chunk in array.chunks if isinstance(array, pa.ChunkedArray) else [array]:
        part, start = cells[start : start + len(chunk)], start + len(chunk)
        if value_type is STR or not len(chunk):
            part[:] = chunk.to_pylist()
            continue
        valid, data = chunk.buffers()
        part[:] = _bits(data, chunk) if value_type is BOOL else _numbers(chunk)
        if chunk.null_count:
            part[_bits(valid, chunk) == 0] = np.nan
    return cells


def _bits(buffer: Any, chunk: Any) -> Array:
    bits = np.unpackbits(np.frombuffer(buffer, np.uint8), bitorder="little")
    return bits[chunk.offset : chunk.offset + len(chunk)]


def _numbers(chunk: Any) -> Array:
    """A view that cannot be written."""
    dtype, data = _VALUE_TYPES[chunk.type].dtype, memoryview(chunk.buffers()[1]).toreadonly()
    return np.frombuffer(data, dtype, len(chunk), chunk.offset * dtype.itemsize)


def to_arrow(frame: Frame) -> Any:
    arrays = [from_numpy(column.to_host()) for column in frame.columns]
    return pa.Table.from_arrays(arrays, names=list(frame.labels))


def from_arrow(table: Any) -> Frame:
    """A null becomes NaN, which makes integers and bools f64, or else the empty string."""
    labels = table.column_names
    return Frame(labels, map(column_of, table.columns, labels), table.num_rows)


def column_of(column: Any, label: str) -> Matrix:
    try:
        column = _in_plain_type(column, label)
    except pa.ArrowInvalid as error:
        raise DaphneError("domain", f"column `{label}` has no exact form here: {error}") from None
    value_type = _VALUE_TYPES[column.type]
    if value_type is STR and column.null_count:
        column = column.cast(pa.large_string()).fill_null(text_scalar(""))
    in_one_piece = column.num_chunks == 1 and len(column) and not column.null_count
    can_share = in_one_piece and value_type not in (STR, BOOL)
    cells = _numbers(column.chunk(0)) if can_share else to_numpy(column)
    return Matrix(cells.reshape(-1, 1), value_type)


def _in_plain_type(column: Any, label: str) -> Any:
    kind, types = column.type, pa.types
    if types.is_dictionary(kind):
        return _in_plain_type(column.cast(kind.value_type), label)
    if types.is_decimal(kind):
        if kind.scale == 0:
            return _in_plain_type(column.cast(pa.int64()), label)
        # Arrow's direct cast can miss the nearest f64.
        return column.cast(pa.large_string()).cast(pa.float64())
    if types.is_duration(kind):
        ticks = to_numpy(column.cast(pa.int64()).cast(pa.float64(), safe=False))
        return pa.chunked_array([from_numpy(ticks / _PER_SECOND[kind.unit])])
    if types.is_interval(kind):
        seconds = [_seconds(chunk, label) for chunk in column.chunks if len(chunk)]
        return pa.chunked_array(list(map(from_numpy, seconds)), pa.float64())
    is_whole = types.is_integer(kind) or types.is_boolean(kind)
    if types.is_null(kind) or (is_whole and column.null_count):
        return column.cast(pa.float64())
    if kind in _VALUE_TYPES:
        return column
    if kind in _WIDER:
        return column.cast(_WIDER[kind])
    as_text = types.is_string_view, types.is_date, types.is_time, types.is_timestamp
    if any(is_kind(kind) for is_kind in as_text):
        return column.cast(pa.large_string())
    raise DaphneError("unsupported-value", f"column `{label}` has the unsupported type {kind}")


def _seconds(intervals: Any, label: str) -> Array:
    valid, data = intervals.buffers()
    parts = np.frombuffer(data, _INTERVAL, len(intervals), intervals.offset * _INTERVAL.itemsize)
    known = _bits(valid, intervals) == 1 if intervals.null_count else np.full(len(parts), True)
    if parts["months"][known].any():
        message = f"column `{label}` counts months, which have no fixed number of seconds"
        raise DaphneError("unsupported-value", message, hint="`date_diff` counts them in a query")
    return np.where(known, parts["days"] * 86400.0 + parts["nanos"] / 1e9, np.nan)
