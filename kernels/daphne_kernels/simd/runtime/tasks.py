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
from daphne_kernels.simd.runtime.standby import SCRATCH_ARGUMENT, standby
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
    meeting: Callable[[], Callable[..., int]] | None = None,
) -> None:
    """Do `tasks` tasks, numbered from `first`, that add up to `work`.

    An array is passed as its address. Each `grain` tasks in a row go to one thread, unless that
    would leave another idle.
    """
    team = min(threads.count(), useful_threads(tasks, work))
    counter = ctypes.c_int64(first)
    control = ctypes.addressof(counter), first + tasks, quota(tasks, work), shares(team), grain, 0
    numbers = [item if isinstance(item, int) else address(item) for item in arguments]
    share(function, [*control, *numbers], team, work, scratch_bytes, (counter, arguments), meeting)


def share(
    function: Callable[..., int],
    arguments: list[int],
    team: int,
    work: float,
    scratch_bytes: int,
    keep_alive: object,
    meeting: Callable[[], Callable[..., int]] | None,
) -> None:
    """Each thread calls the function, with its own scratch memory, until that gives 0.

    `meeting` gives the code through which threads that are standing by join a brief job.
    """
    memory.require(team * scratch_bytes, "a kernel's working space")
    is_brief = work <= WORK_PER_CALL and scratch_bytes <= _KEPT_SCRATCH_BYTES
    meet = meeting() if meeting and is_brief and team > 1 else None
    if meet and standby.run(meet, function, arguments, team - 1, _kept_scratch):
        return
    before, after = arguments[:SCRATCH_ARGUMENT], arguments[SCRATCH_ARGUMENT + 1 :]

    def step(keep_alive: object = keep_alive) -> int:
        _space, own = scratch.at_least(scratch_bytes)
        return function(*before, own, *after)

    threads.share(step, team)


def _kept_scratch() -> int:
    return scratch.at_least(_KEPT_SCRATCH_BYTES)[1]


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
