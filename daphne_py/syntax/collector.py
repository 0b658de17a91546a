"""Keeps Python's cycle collector from scanning a long script's nodes and closures over and over.

Left alone, it takes more than half of such a script's start-up.
"""

import gc
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_MANY_OBJECTS = 200_000
_is_paused = False
# Takes many new objects out of the young generations, which would each scan them. A process that
# ends with its one script sets it to `gc.freeze`, which scans nothing.
promote: Callable[[], object] = gc.collect


@contextmanager
def collector_paused() -> Iterator[None]:
    """For work that makes long-lived objects and no garbage."""
    global _is_paused
    if not gc.isenabled():
        yield
        return
    try:
        _is_paused = True
        gc.disable()
        yield
        if gc.get_count()[0] > _MANY_OBJECTS:
            promote()
    finally:
        gc.enable()
        _is_paused = False


if hasattr(os, "register_at_fork"):  # the thread that would end a pause is not in the child
    os.register_at_fork(after_in_child=lambda: gc.enable() if _is_paused else None)
