"""Arrow arrays to NumPy and back by their buffers, since pyarrow's own way imports pandas."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from daphne_kernels import threads
from daphne_kernels.registry import Array
from daphne_py.values.types import BOOL, BY_DTYPE, STR, ValueType

VALUE_TYPES = {
    pa.from_numpy_dtype(each.dtype): each for each in BY_DTYPE.values() if each is not STR
}
VALUE_TYPES |= {pa.string(): STR, pa.large_string(): STR}


def arrow_type(value_type: ValueType) -> Any:
    return pa.large_string() if value_type is STR else pa.from_numpy_dtype(value_type.dtype)


def to_numpy(array: Any) -> Array:
    """A copy in one dimension. A null, which only floats may have, becomes NaN."""
    value_type = VALUE_TYPES[array.type]
    cells = np.empty(len(array), value_type.dtype)
    start = 0
    for chunk in array.chunks if isinstance(array, pa.ChunkedArray) else [array]:
        part, start = cells[start : start + len(chunk)], start + len(chunk)
        if value_type is STR or not len(chunk):
            part[:] = chunk.to_pylist()
            continue
        valid, data = chunk.buffers()
        if value_type is BOOL:
            part[:] = _bits(data, chunk)
        else:
            part[:] = np.frombuffer(data, part.dtype, len(chunk), chunk.offset * part.itemsize)
        if chunk.null_count:
            part[_bits(valid, chunk) == 0] = np.nan
    return cells


def _bits(buffer: Any, chunk: Any) -> Array:
    bits = np.unpackbits(np.frombuffer(buffer, np.uint8), bitorder="little")
    return bits[chunk.offset : chunk.offset + len(chunk)]


def from_numpy(cells: Array) -> Any:
    """The cells, row by row, as one Arrow array."""
    value_type, flat = BY_DTYPE[cells.dtype], cells.ravel()
    if value_type is STR:
        encoded = [text.encode() for text in flat]
        buffers = [np.cumsum([0, *map(len, encoded)], dtype=np.int64), b"".join(encoded)]
    else:
        buffers = [np.packbits(flat, bitorder="little") if value_type is BOOL else flat]
    shared = [None, *map(pa.py_buffer, buffers)]
    return pa.Array.from_buffers(arrow_type(value_type), flat.size, shared)


def text_scalar(text: str) -> Any:
    return from_numpy(np.array([text], object))[0]


@contextlib.contextmanager
def arrow_threads() -> Iterator[bool]:
    """Size Arrow's pool, which belongs to the process, for a while. Tells whether to use it."""
    before, count = pa.cpu_count(), threads.count()
    if count in (1, before):
        yield count > 1
        return
    pa.set_cpu_count(count)
    try:
        yield True
    finally:
        pa.set_cpu_count(before)
