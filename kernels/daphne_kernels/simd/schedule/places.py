"""Arrays that do not exist yet: where each will lie, and how its cells are laid out."""

import functools
import math
from collections.abc import Hashable
from typing import Any, Literal, NamedTuple

import numpy as np

from daphne_kernels.registry import Array


class Home:
    """The memory behind some buffers. Its address is known only when a program runs."""

    __slots__ = ("array", "is_kept", "key", "kind", "size")

    def __init__(
        self,
        kind: Literal["given", "constant", "derived", "temporary", "flag", "computed"],
        size: int = 0,
        *,
        is_kept: bool = False,
        array: Array | None = None,
        key: Hashable = None,
    ) -> None:
        self.kind = kind
        self.size = size  # in bytes, of a temporary
        self.is_kept = is_kept  # whether it stays the same from one run to the next, as weights do
        self.array = array  # of a constant
        self.key = key  # how it is derived


class Buffer(NamedTuple):
    """What a scheduler has in place of an array. The offset and the strides are in bytes."""

    home: Home
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    strides: tuple[int, ...]
    offset: int = 0

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def is_contiguous(self) -> bool:
        expected = row_major(self.shape, self.dtype)
        return self.strides == expected or all(
            n == 1 or a == b for n, a, b in zip(self.shape, self.strides, expected, strict=True)
        )

    @property
    def T(self) -> "Buffer":
        return Buffer(self.home, self.shape[::-1], self.dtype, self.strides[::-1], self.offset)

    def permuted(self, *order: int) -> "Buffer":
        shape, strides = (tuple(each[at] for at in order) for each in (self.shape, self.strides))
        return self._replace(shape=shape, strides=strides)

    def reshape(self, *shape: int) -> "Buffer":
        assert self.is_contiguous
        assert math.prod(shape) == self.size
        return Buffer(self.home, shape, self.dtype, row_major(shape, self.dtype), self.offset)

    def part(self, axis: int, start: int, stop: int) -> "Buffer":
        assert 0 <= start <= stop <= self.shape[axis]
        shape = *self.shape[:axis], stop - start, *self.shape[axis + 1 :]
        return self._replace(shape=shape, offset=self.offset + start * self.strides[axis])

    def view_of(self, memory: Array) -> Array:
        """As an array, given the one at its home's address."""
        layout = memory.shape, memory.dtype, memory.strides, 0
        if layout == self[1:]:
            return memory
        if memory.flags.forc:
            cells = memory.ravel("K")
            return np.ndarray(self.shape, self.dtype, cells, self.offset, self.strides)
        return np.asarray(_View(self, memory))


class _View:
    """For an array with gaps, which has no buffer that NumPy could take a part of."""

    def __init__(self, buffer: Buffer, memory: Array) -> None:
        self.memory = memory
        self.__array_interface__ = {
            "data": (memory.ctypes.data + buffer.offset, not memory.flags.writeable),
            "shape": buffer.shape,
            "strides": buffer.strides,
            "typestr": buffer.dtype.str,
            "version": 3,
        }


@functools.lru_cache(maxsize=1024)
def row_major(shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape)))
