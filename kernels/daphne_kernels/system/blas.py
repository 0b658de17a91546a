"""The number of threads that BLAS may use, which is one setting for the whole process."""

import functools
import os
import threading
from typing import Any


@functools.cache
def _libraries() -> list[Any]:
    import threadpoolctl

    return list(threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers)


@functools.cache
def has_own_pool() -> bool:
    """Whether BLAS keeps threads of its own, which spin when idle and which a limit can rest."""
    return any(getattr(each, "threading_layer", None) == "pthreads" for each in _libraries())


def thread_count() -> int:
    return int(max((each.get_num_threads() for each in _libraries()), default=1))


class _Limits:
    """The lowest limit in force applies. With none, BLAS is as it was found."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._limits: list[tuple[int, int]] = []  # each with the thread that asked for it
        self._found: list[int] = []

    def add(self, count: int) -> None:
        with self._lock:
            if not self._limits:
                self._found = [library.get_num_threads() for library in _libraries()]
            self._limits.append((count, threading.get_ident()))
            self._apply()

    def remove(self, count: int) -> None:
        with self._lock:
            self._limits.remove((count, threading.get_ident()))
            self._apply()

    def after_fork(self) -> None:
        """Only the forking thread lives on in the child."""
        self._lock = threading.Lock()
        if self._limits:
            self._limits = [each for each in self._limits if each[1] == threading.get_ident()]
            self._apply()

    def _apply(self) -> None:
        for library, found in zip(_libraries(), self._found, strict=True):
            library.set_num_threads(min(self._limits)[0] if self._limits else found)


limits = _Limits()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=limits.after_fork)
