"""Settings that belong to the whole process: changed while any script runs, then put back."""

import os
import sys
import threading

import numpy as np

from daphne_kernels.system import blas, threads

# One Python function calling another takes no C stack, so only memory limits this.
_RECURSION_LIMIT = 1_000_000


class _Recursion:
    """Python's limit is raised by the first run to start, and restored by the last to end."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.runners: list[int] = []  # the thread of each run in progress
        self.found = 0

    def deepen(self) -> None:
        with self.lock:
            if not self.runners:
                self.found = sys.getrecursionlimit()
                if self.found < _RECURSION_LIMIT:
                    sys.setrecursionlimit(_RECURSION_LIMIT)
            self.runners.append(threading.get_ident())

    def restore(self) -> None:
        with self.lock:
            self.runners.remove(threading.get_ident())
            if not self.runners:
                sys.setrecursionlimit(self.found)

    def after_fork(self) -> None:
        """Only the forking thread lives on in the child."""
        self.lock = threading.Lock()
        if self.runners:
            self.runners = [runner for runner in self.runners if runner == threading.get_ident()]
            if not self.runners:
                sys.setrecursionlimit(self.found)


_recursion = _Recursion()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_recursion.after_fork)


class script_settings:
    """Deep recursion, silent floating-point corner cases, and the limit on threads.

    Every call from Python enters this, and a class does so in half the time of a generator.
    """

    __slots__ = ("_outer_limit", "_silence", "_thread_count")

    def __init__(self, thread_count: int | None) -> None:
        self._thread_count = thread_count

    def __enter__(self) -> None:
        if self._thread_count is not None:
            blas.limits.add(self._thread_count)
        _recursion.deepen()
        self._outer_limit = threads.limit.set(self._thread_count)
        self._silence = np.errstate(all="ignore")
        self._silence.__enter__()

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self._silence.__exit__(None, None, None)
        threads.limit.reset(self._outer_limit)
        _recursion.restore()
        if self._thread_count is not None:
            blas.limits.remove(self._thread_count)
