"""How many threads a kernel may use, and the pool that lends them."""

import ctypes
import functools
import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable
from contextvars import ContextVar, copy_context
from pathlib import Path
from queue import SimpleQueue
from typing import TypeVar

Item = TypeVar("Item")

# Set by whoever calls the kernels; None means one thread for each usable core.
limit: ContextVar[int | None] = ContextVar("thread_limit", default=None)

# Counts the jobs for the pool. A thread that is only standing by watches it, and leaves for them.
requests = ctypes.c_int64()

_CONTAINER_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def count() -> int:
    """The number of threads that a kernel called from here may use, the caller's included."""
    chosen = limit.get()
    return _usable_cores() if chosen is None else max(chosen, 1)


def work_alone() -> None:
    """For a process beside others. Kernels still cut their work for `count()` threads."""
    _pool.may_grow = False


def share(step: Callable[[], object], threads: int) -> None:
    """Call `step` over and over on up to `threads` threads, until each has seen it return false.

    The calling thread takes part, and may do all the work if the pool is busy. `step` should be
    brief, since Ctrl-C and errors take effect between calls. No call outlasts this function.
    """
    if threads <= 1:
        while step():
            pass
        return
    job = _Job(step)
    try:
        requests.value += 1
        _pool.invite(job, threads - 1)
        job.work()
    finally:
        job.close()
    if job.error is not None:
        raise job.error


def lend(stand_by: Callable[[], None], wanted: int, present: int) -> int:
    """Has more threads call `stand_by`, and does not wait for them. Gives how many will."""
    return _pool.invite(_Job(stand_by), wanted, present)


def for_each(work: Callable[[Item], object], items: Iterable[Item], most_threads: int) -> None:
    """Call `work` on every item, in any order, with the caller's settings for NumPy's errors."""
    waiting, context = deque(items), copy_context()

    def step() -> bool:
        try:
            item = waiting.popleft()
        except IndexError:
            return False
        context.copy().run(work, item)
        return bool(waiting)

    share(step, min(count(), most_threads))


@functools.cache
def _usable_cores() -> int:
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    try:
        quota, period = map(int, _CONTAINER_QUOTA.read_text().split())
    except (OSError, ValueError):  # no container, or a quota of "max"
        return cores
    return min(cores, math.ceil(quota / period))


class _Job:
    def __init__(self, step: Callable[[], object]) -> None:
        self.error: BaseException | None = None
        self._step: Callable[[], object] | None = step
        self._helpers: list[threading.Lock] = []  # each is held while its helper works

    def work(self) -> None:
        # Holding `step` keeps its arrays alive, even if a second Ctrl-C cuts `close` short.
        while (step := self._step) is not None and step():
            pass

    def help(self) -> None:
        # Listed before it looks at the step, a helper is either waited for or finds none.
        with (working := threading.Lock()):
            self._helpers.append(working)
            try:
                self.work()
            except BaseException as error:
                self.error, self._step = error, None

    def close(self) -> None:
        self._step = None
        for working in self._helpers:
            with working:
                pass


class _Pool:
    """Threads that sleep until a job is posted. It grows to the largest request so far."""

    def __init__(self) -> None:
        self.may_grow = True
        self.reset()

    def reset(self) -> None:
        self._jobs: SimpleQueue[_Job] = SimpleQueue()
        self._growing = threading.Lock()
        self._size = 0

    def invite(self, job: _Job, helpers: int, present: int = 0) -> int:
        if self._size < helpers and self.may_grow:
            self._grow(helpers)
        invited = range(present, min(helpers, self._size))
        for _ in invited:
            self._jobs.put(job)
        return len(invited)

    def _grow(self, size: int) -> None:
        with self._growing:
            while self._size < size:
                try:
                    threading.Thread(target=self._serve, name="daphpy-kernel", daemon=True).start()
                except RuntimeError:  # the system has no more threads; the job gets by with fewer
                    return
                self._size += 1

    def _serve(self) -> None:
        while True:
            self._jobs.get().help()


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.reset)  # a child inherits none of the threads
