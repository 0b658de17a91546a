"""Runs a generated function's tasks on the thread pool.

Such a function takes `Control`'s fields, then its own arguments. It draws task numbers from the
shared counter until it has done its quota, when it returns 1, or none is left, when it returns 0.
"""

import ctypes
import threading
from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from daphne_kernels import memory, threads
from daphne_kernels.registry import Array
from daphne_kernels.simd.jit import Compiled

# Work is counted in vector multiply-adds, of which a core does a few thousand per microsecond.
WORK_PER_CALL = 50_000_000  # between two chances to notice Ctrl-C
_WORK_PER_THREAD = 150_000  # less than this is done sooner than a thread wakes
_KEPT_SCRATCH_BYTES = 2 << 20
LINE_BYTES = 64

Number = TypeVar("Number")


class Control(NamedTuple, Generic[Number]):
    counter: Number  # the address of the next task's number
    tasks: Number
    quota: Number
    scratch: Number  # the address of this thread's own memory, on a cache line's boundary


def threads_for(work: float) -> int:
    return max(1, min(threads.count(), int(work // _WORK_PER_THREAD)))


def run(
    function: Compiled,
    arguments: Sequence[Array | int],
    *,
    tasks: int,
    work: float,
    scratch_bytes: int,
) -> None:
    """Do `tasks` tasks that add up to `work`. An array is passed as its address."""
    team = min(threads_for(work), tasks)
    memory.require(team * scratch_bytes, "a kernel's working space")
    counter = ctypes.c_int64(0)
    quota = max(1, int(WORK_PER_CALL * tasks // work))
    numbers = [item if isinstance(item, int) else item.ctypes.data for item in arguments]

    def step(keep_alive: object = arguments) -> int:
        _space, scratch = _scratch.at_least(scratch_bytes)
        return function(ctypes.addressof(counter), tasks, quota, scratch, *numbers)

    threads.share(step, team)


class _Scratch(threading.local):
    """Each thread keeps a modest space between calls, since fresh pages are slow to touch."""

    size = -1
    kept: tuple[Array, int]

    def at_least(self, size: int) -> tuple[Array, int]:
        """An array, and an aligned address in it with `size` bytes to follow."""
        if size <= self.size:
            return self.kept
        space = np.zeros(size + LINE_BYTES, np.uint8)
        aligned = space, space.ctypes.data + -space.ctypes.data % LINE_BYTES
        if size <= _KEPT_SCRATCH_BYTES:
            self.kept, self.size = aligned, size
        return aligned


_scratch = _Scratch()
