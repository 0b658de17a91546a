"""NumPy's .npy files. Pickles are never loaded."""

import tokenize
from pathlib import Path
from typing import BinaryIO

import numpy as np

from daphne_kernels.reference.convert import from_bfloat16
from daphne_kernels.registry import Array
from daphne_kernels.system import memory
from daphne_py.formats import tables
from daphne_py.formats.library_warnings import caught_warnings
from daphne_py.formats.meta import Meta
from daphne_py.formats.problems import malformed, unfit
from daphne_py.values.dims import checked_shape
from daphne_py.values.frame import Frame
from daphne_py.values.matrix import Matrix, require_room
from daphne_py.values.storage.base import Outline
from daphne_py.values.types import BOOL, BY_DTYPE, F32, SI32, STR, UI32

_WIDER = {"i2": SI32, "u2": UI32, "f2": F32}


def _mapped(path: Path) -> Array:
    try:
        # Mapping compares the header with the file's size, and allocates nothing.
        with caught_warnings():
            stored: Array = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, TypeError, OverflowError, SyntaxError, tokenize.TokenError) as error:
        if "Python objects" in str(error):
            raise malformed("it holds pickled Python objects, which are never loaded") from None
        raise malformed(f"it is damaged, or not a .npy file: {error}") from None
    return stored


def outline(path: Path) -> Matrix | None:
    """What `read` would give, without cells, if the file holds one of the language's types."""
    stored = _mapped(path)
    if (value_type := BY_DTYPE.get(stored.dtype)) is None:
        return None
    return Matrix(Outline(checked_shape(stored.shape)), value_type)


def read(path: Path, meta: Meta | None) -> Matrix | Frame:
    stored = _mapped(path)
    if names := stored.dtype.names:
        columns = (_matrix(stored[name]) for name in names)
        return Frame(names, (Matrix(each.to_host(), each.type) for each in columns))
    return _matrix(stored)


def _matrix(stored: Array) -> Matrix:
    shape = checked_shape(stored.shape)
    if stored.dtype == "V2":  # how NumPy saves the bfloat16 of other libraries
        require_room(shape, F32)
        stored = from_bfloat16(stored.view("<u2"))
    dtype = stored.dtype.newbyteorder("=")
    value_type = STR if dtype.kind == "U" else BY_DTYPE.get(dtype) or _WIDER.get(dtype.str[1:])
    if value_type is None:
        raise unfit(f"DaphneDSL has no value type for {dtype}")
    require_room(shape, value_type)
    if value_type is BOOL:  # a damaged file may hold bytes other than 0 and 1
        stored = stored.view(np.uint8)
    try:
        cells = np.array(stored, value_type.dtype, order="C")
        return Matrix(cells.reshape(shape), value_type, shape)
    except (ValueError, SystemError):
        raise malformed("its strings are damaged") from None


def write(table: Matrix | Frame, file: BinaryIO) -> None:
    matrix = tables.require_matrix(table, ".npy")
    cells = matrix.to_host()
    if matrix.type is STR:
        if any(text.endswith("\0") for text in cells.flat):
            raise unfit("a .npy file cannot hold a string that ends in a zero byte")
        longest = max(map(len, cells.flat), default=0) or 1
        memory.require(4 * longest * cells.size, "padding its strings to one length")
        cells = cells.astype(f"U{longest}")
    np.save(file, cells, allow_pickle=False)
