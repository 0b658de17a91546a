"""Memory for large results. Reusing a freed buffer spares the system from mapping new pages."""

import contextlib
import ctypes
import functools
import math
import sys
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from daphne_kernels.registry import Array

KEPT_BYTES = 256 << 20
_SMALLEST = 128 << 10  # below this, the allocator reuses memory by itself
_ALIGNMENT = 64
_WORTH_A_TRIM = 2 << 20  # a smaller block is not worth a walk through the heap

# Oldest first. Single deque operations are atomic, and a lock is no option: a lease can end in
# the middle of anything, by garbage collection.
_free: deque[Array] = deque(maxlen=64)


class _Use:
    """Bytes on lease, now and at most. They only steer what is kept, so a race does no harm."""

    now = 0
    peak = 0


class _Lease:
    """The base of an array from `empty`. It ends when the array and all its views are gone."""

    def __init__(self, block: Array, size: int) -> None:
        self._block = block
        _Use.now += block.size
        _Use.peak = max(_Use.peak, _Use.now)
        start = block.__array_interface__["data"][0]
        self.__array_interface__ = {
            "data": (start + -start % _ALIGNMENT, False),
            "shape": (size,),
            "typestr": "|u1",
            "version": 3,
        }

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if is_finalizing():  # by then, this module's own names may be gone
            return
        _Use.now -= self._block.size
        if self._block.size <= KEPT_BYTES:
            _free.append(self._block)
            _trim(KEPT_BYTES)


def _trim(most: int) -> None:
    with contextlib.suppress(IndexError):
        while sum(map(len, _free.copy())) > most:
            _free.popleft()


def _take(size: int) -> Array | None:
    """The most recently freed block that fits closely: the likeliest to be in cache."""
    passed = []
    try:
        while not size <= (block := _free.pop()).size <= size + size // 8:
            passed.append(block)
        return block
    except IndexError:
        return None
    finally:
        _free.extend(reversed(passed))


@functools.cache
def _malloc_trim() -> Callable[[ctypes.c_size_t], int] | None:
    return getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


def _make_room(size: int) -> None:
    """Kept blocks of other sizes would add to the peak, as when a tape fills up."""
    needed = _Use.now + size
    peak = max(_Use.peak, needed)
    _trim(max(KEPT_BYTES, peak * 9 // 8) - needed)
    # glibc keeps dropped blocks as holes in its heap, unless it is told to give them back.
    if peak > KEPT_BYTES and size >= _WORTH_A_TRIM and (give_back := _malloc_trim()):
        give_back(ctypes.c_size_t(0))


def empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """As `numpy.empty`. A large array starts on a cache line."""
    size = math.prod(shape) * dtype.itemsize
    if size < _SMALLEST:
        return np.empty(shape, dtype)
    block = _take(size + _ALIGNMENT)
    if block is None:
        _make_room(size)
        block = np.empty(size + _ALIGNMENT, np.uint8)
    return np.asarray(_Lease(block, size)).view(dtype).reshape(shape)


def owns_memory(array: object) -> bool:
    """Whether only this array and its views can reach the memory."""
    return type(array) is np.ndarray and (array.flags.owndata or isinstance(array.base, _Lease))


def release() -> None:
    """Give the kept buffers back to the system."""
    _trim(0)
    _Use.peak = _Use.now
