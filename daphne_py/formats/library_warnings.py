"""Catches the warnings of a library call, safely among threads."""

import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

# Python's filters belong to the process. Two threads that saved and restored them out of step
# would leave the user's own warnings switched off.
_turn = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_turn.acquire, after_in_parent=_turn.release, after_in_child=_turn.release
    )


@contextmanager
def caught_warnings() -> Iterator[list[warnings.WarningMessage]]:
    """One thread at a time is inside."""
    with _turn, warnings.catch_warnings(record=True, action="always") as caught:
        yield caught
