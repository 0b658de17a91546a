"""How long this thread has spent on planning, compiling and loading code, for a profile."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter


class _Spent(threading.local):
    seconds = 0.0


spent = _Spent()


@contextmanager
def counted() -> Iterator[None]:
    """These may nest. As a decorator, it counts a function's calls."""
    before, start = spent.seconds, perf_counter()
    try:
        yield
    finally:
        spent.seconds = before + perf_counter() - start
