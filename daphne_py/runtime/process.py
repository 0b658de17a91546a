"""Settings that belong to the whole process: changed while any script runs, then put back."""

import functools
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from daphne_kernels import threads

# One Python function calling another takes no C stack, so only memory limits this.
_RECURSION_LIMIT = 1_000_000


@functools.cache
def _blas() -> Any:
    import threadpoolctl

    return threadpoolctl.ThreadpoolController().select(user_api="blas")


class _Settings:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.runners: list[int] = []  # the thread of each run in progress
        self.recursion_limit = 0
        self.first_blas_limit: Any = None  # remembers what the limit was before

    def enter(self, thread_count: int | None) -> None:
        with self.lock:
            if not self.runners:
                self.recursion_limit = sys.getrecursionlimit()
                sys.setrecursionlimit(max(self.recursion_limit, _RECURSION_LIMIT))
            self.runners.append(threading.get_ident())
            if thread_count is not None:
                limit = _blas().limit(limits=thread_count)
                self.first_blas_limit = self.first_blas_limit or limit

    def leave(self) -> None:
        with self.lock:
            self.runners.remove(threading.get_ident())
            if not self.runners:
                self._restore()

    def _restore(self) -> None:
        sys.setrecursionlimit(self.recursion_limit)
        if self.first_blas_limit:
            self.first_blas_limit.restore_original_limits()
            self.first_blas_limit = None

    def after_fork(self) -> None:
        """Only the forking thread lives on in the child."""
        self.lock = threading.Lock()
        if self.runners:
            self.runners = [runner for runner in self.runners if runner == threading.get_ident()]
            if not self.runners:
                self._restore()


_settings = _Settings()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_settings.after_fork)


@contextmanager
def script_settings(thread_count: int | None) -> Iterator[None]:
    """Deep recursion, silent floating-point corner cases, and the limit on threads."""
    _settings.enter(thread_count)
    outer_limit = threads.limit.set(thread_count)
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        threads.limit.reset(outer_limit)
        _settings.leave()
