"""Runs a generated function's tasks on the thread pool.

Such a function takes `Control`'s fields, then its own arguments. It draws runs of tasks from a
shared counter, and returns 1 when it has done about its quota or 0 when none is left.
"""

import ctypes
import threading
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from daphne_kernels.registry import Array
from daphne_kernels.system import buffers, memory, threads
from daphne_kernels.system.machine import LINE_BYTES

ENTRY = "kernel"  # the name of every generated function

# Work is counted in vector multiply-adds, of which a core does a few thousand per microsecond.
WORK_PER_CALL = 200_000_000  # between two chances to notice Ctrl-C
_WORK_PER_THREAD = 150_000  # less than this is done sooner than a thread wakes
_KEPT_SCRATCH_BYTES = 2 << 20

Number = TypeVar("Number")


class Control(NamedTuple, Generic[Number]):
    counter: Number  # the address of the next task's number
    tasks: Number
    quota: Number
    shares: Number  # a thread draws the tasks that are left, divided by this
    grain: Number
    scratch: Number  # the address of this thread's own memory, on a cache line's boundary


def run(
    function: Callable[..., int],
    arguments: Sequence[Array | int],
    tasks: int,
    work: float,
    scratch_bytes: int = 0,
    grain: int = 1,
    first: int = 0,
) -> None:
    """Do `tasks` tasks, numbered from `first`, that add up to `work`.

    An array is passed as its address. Each `grain` tasks in a row go to one thread, unless that
    would leave another idle.
    """
    team = min(threads.count(), useful_threads(tasks, work))
    memory.require(team * scratch_bytes, "a kernel's working space")
    counter = ctypes.c_int64(first)
    control = (first + tasks, quota(tasks, work), shares(team), grain)
    numbers = [item if isinstance(item, int) else address(item) for item in arguments]

    def step(keep_alive: object = arguments) -> int:
        _space, own = scratch.at_least(scratch_bytes)
        return function(ctypes.addressof(counter), *control, own, *numbers)

    threads.share(step, team)


def useful_threads(tasks: int, work: float) -> int:
    return max(1, min(tasks, int(work // _WORK_PER_THREAD)))


def quota(tasks: int, work: float) -> int:
    return max(1, int(WORK_PER_CALL * tasks // work))


def shares(team: int) -> int:
    return 1 if team == 1 else 2 * team


def address(array: Any) -> int:
    if array.flags.carray and array.size:  # a third of the time that NumPy's own way takes
        return ctypes.addressof(ctypes.c_char.from_buffer(array))
    return int(array.ctypes.data)


class _Scratch(threading.local):
    """Each thread keeps a modest space between calls, since fresh pages are slow to touch."""

    size = -1
    kept: tuple[Array, int]

    def at_least(self, size: int) -> tuple[Array, int]:
        """An array, and an aligned address in it with `size` bytes to follow."""
        if size <= self.size:
            return self.kept
        space = buffers.empty((size + LINE_BYTES,), np.dtype(np.uint8))
        aligned = space, space.ctypes.data + -space.ctypes.data % LINE_BYTES
        if size <= _KEPT_SCRATCH_BYTES:
            self.kept, self.size = aligned, size
        return aligned


scratch = _Scratch()
