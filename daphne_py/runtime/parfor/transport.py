"""Code and values as bytes, between the processes of one user that run the same daphpy."""

import io
import pickle
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from daphne_py.builtins import BUILTINS
from daphne_py.builtins.calling.declaration import Builtin
from daphne_py.resolve.program import UserFunction
from daphne_py.values.containers import Dict, List
from daphne_py.values.frame import Frame
from daphne_py.values.function import Function
from daphne_py.values.matrix import Matrix
from daphne_py.values.storage.dense import Dense
from daphne_py.values.types import BY_NAME, ValueType

DEEPEST = 200  # `pickle` recurses on the C stack
_IN_BAND_BYTES = 1 << 16


def dumps(
    value: Any,
    buffers: list[Any] | None = None,
    name_function: Callable[[Function], object] | None = None,
) -> bytes:
    """Large arrays are added to `buffers`, uncopied. A function travels as what names it."""

    def is_in_band(buffer: pickle.PickleBuffer) -> bool:
        if buffers is None or buffer.raw().nbytes < _IN_BAND_BYTES:
            return True
        buffers.append(buffer.raw())
        return False

    class Pickler(pickle.Pickler):
        def persistent_id(self, each: Any) -> object:
            return name_function(each) if name_function and isinstance(each, Function) else None

        def reducer_override(self, each: Any) -> Any:
            return _reduced(each, is_lent=buffers is not None)

    Pickler(stream := io.BytesIO(), 5, buffer_callback=is_in_band).dump(value)
    return stream.getvalue()


def loads(
    data: Any, buffers: Sequence[Any] = (), find_function: Callable[[Any], Function] | None = None
) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, name: Any) -> Any:
            return find_function and find_function(name)

    return Unpickler(io.BytesIO(data), buffers=buffers).load()


def contents(value: Any) -> list[Any]:
    """The matrices and functions in a value. It raises if they lie too deep to be sent."""
    found, level = {}, [value]
    for _ in range(DEEPEST // 4):
        found.update({id(each): each for each in level if isinstance(each, Matrix | Function)})
        inner = {id(each): each for each in level if isinstance(each, List | Dict | Frame)}.values()
        if not inner:
            return list(found.values())
        level = [m for c in inner for m in (c.columns if isinstance(c, Frame) else c.elements)]
    raise pickle.PicklingError("its lists or dicts are nested too deeply")


def _reduced(value: Any, is_lent: bool) -> Any:
    match value:
        case ValueType():
            return _value_type, (value.name,)
        case Builtin():
            return _builtin, (value.name, BUILTINS[value.name].forms.index(value))
        case UserFunction():
            return UserFunction, (value.node, value.result_count), {"slots": value.slots}
        case List():
            return List, (value.elements, value.type)
        case Dict():
            return Dict, (dict(value.entries),)
        case Matrix(storage=Dense(array=array)):
            is_own = not is_lent and array.flags.forc and array.flags.writeable
            return _matrix, (array, value.type, value.shape, is_own)
        case np.ndarray() if not (value.flags.forc or value.dtype.hasobject):
            return _as_view(value)
        case Function():
            raise pickle.PicklingError("a function cannot leave a worker")
    return NotImplemented


def _as_view(array: Any) -> Any:
    """Closing the gaps between its cells could change the order of its sums."""
    whole = array.base
    if type(whole) is not np.ndarray or not whole.flags.forc:
        ends = [(size - 1) * step for size, step in zip(array.shape, array.strides, strict=True)]
        lowest = array[tuple(slice(-1, None) if end < 0 else slice(1) for end in ends)]
        count = sum(map(abs, ends)) + array.itemsize
        whole = np.lib.stride_tricks.as_strided(lowest.view(np.uint8), (count,), (1,))
    offset = array.ctypes.data - whole.ctypes.data
    return _view, (whole, array.shape, array.dtype, offset, array.strides)


def _view(whole: Any, shape: Any, dtype: Any, offset: int, strides: Any) -> Any:
    return np.ndarray(shape, dtype, whole.ravel("K"), offset, strides)


def _matrix(array: Any, value_type: ValueType, shape: Any, is_own: bool) -> Matrix:
    if not array.dtype.hasobject:
        array = array.view(value_type.dtype)  # NumPy is slower with an unpickled copy of a dtype
    return Matrix(array.copy("K") if is_own else array, value_type, shape)


def _value_type(name: str) -> ValueType:
    return BY_NAME[name]


def _builtin(name: str, form: int) -> Builtin:
    return BUILTINS[name].forms[form]
