"""Binds that leave room behind their result, so that a loop of them takes linear time.

The result of a bind is the start of a buffer. The first bind onto that result fills the room after
it and shares its cells. No view reaches into that room, so nothing sees the write.
"""

import contextlib
from weakref import WeakValueDictionary

import numpy as np

from daphne_kernels.registry import Answer, Array, Cannot, Slower

_FEWEST_CELLS = 1 << 12  # copying fewer is quicker than keeping track of them

# The buffers of earlier binds, by their identity and the number of cells in use.
_buffers: WeakValueDictionary[tuple[int, int], Array] = WeakValueDictionary()


def rows(top: Array, bottom: Array) -> Answer:
    if top.dtype != bottom.dtype:
        return Cannot("its operands must have one value type")
    if not top.flags.c_contiguous:
        return Slower("the first operand does not lie in the order in which it grows", _append)
    if bottom.size > top.size > 0:
        return Slower("the second operand is the larger one", _append)
    return _append


def columns(left: Array, right: Array) -> Answer:
    answer = rows(left.T, right.T)
    if type(answer) is Slower:
        return Slower(answer.reason, _append_columns)
    return _append_columns if callable(answer) else answer


def _append_columns(left: Array, right: Array) -> Array:
    return _append(left.T, right.T).T


def _append(top: Array, bottom: Array) -> Array:
    if top.size < _FEWEST_CELLS:
        return np.concatenate((top, bottom))
    size = top.size + bottom.size
    # A read-only array is borrowed, and what lies behind it is its owner's.
    buffer = _buffers.pop((id(top.base), top.size), None) if top.flags.carray else None
    if buffer is None or buffer.size < size or buffer.dtype != top.dtype:
        buffer = _allocate(size, top.dtype, with_room=buffer is not None)
        buffer[: top.size] = top.reshape(-1)
    result = buffer[:size].reshape(-1, top.shape[1])
    result[len(top) :] = bottom
    _buffers[id(buffer), size] = buffer
    return result


def _allocate(size: int, dtype: np.dtype[np.generic], with_room: bool) -> Array:
    """A lone bind gets no room. Where memory is short, neither does a later one."""
    if with_room:
        with contextlib.suppress(MemoryError):
            return np.empty(size + size // 2, dtype)
    return np.empty(size, dtype)
