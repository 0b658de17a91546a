"""Threads that wait in generated code for the next brief job, since waking one takes as long.

They need no GIL to join a job, and its caller never sleeps while they finish it.
"""

import ctypes
import os
import threading
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any

from daphne_kernels.system import threads

MOST_ARGUMENTS = 32
SCRATCH_ARGUMENT = 5  # the position at which each thread passes its own scratch memory


def address_of(function: Any) -> int:
    return ctypes.c_void_p.from_buffer(function).value or 0


GIVE_WAY = address_of(ctypes.CDLL(None).sched_yield) if os.name == "posix" else 0


class Board(IntEnum):
    """The integers through which a caller and the helpers meet."""

    OPEN = 0  # the number of the job that may be joined, or 0
    WORKING = 1  # how many helpers are inside it
    DEPARTURES = 2  # how many have gone back to the pool so far
    SEATS = 3  # how many more may join
    FUNCTION = 4
    ARGUMENTS = 5


class Standby:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._board = (ctypes.c_int64 * (Board.ARGUMENTS + MOST_ARGUMENTS))()
        self._in_use = threading.Lock()
        self._jobs = self._invitations = 0

    def run(
        self,
        meet: Callable[..., int],
        function: Callable[..., int],
        arguments: Sequence[int],
        helpers: int,
        scratch: Callable[[], int],
    ) -> bool:
        """Has each thread call `function` until it gives 0, unless another caller has the board.

        `meet` is the code of `codegen/standby.py`. `scratch` gives memory that the thread keeps.
        """
        if len(arguments) > MOST_ARGUMENTS or not self._in_use.acquire(blocking=False):
            return False
        try:
            board, own = self._board, scratch()
            job: list[Any] = [helpers, address_of(function), *arguments]
            board[Board.SEATS : Board.SEATS + len(job)] = job
            if (present := self._invitations - board[Board.DEPARTURES]) < helpers:
                self._invite(meet, helpers, present, scratch)
            self._jobs += 1
            meet(ctypes.addressof(board), self._jobs, own, GIVE_WAY, 0, 0)
        finally:
            self._in_use.release()
        return True

    def _invite(
        self, meet: Callable[..., int], wanted: int, present: int, scratch: Callable[[], int]
    ) -> None:
        board, requests = self._board, threads.requests
        known = requests.value

        def stand_by() -> None:
            own, since = 0, -1  # without memory, it leaves at once
            try:
                own, since = scratch(), known
            finally:
                meet(ctypes.addressof(board), 0, own, GIVE_WAY, ctypes.addressof(requests), since)

        self._invitations += threads.lend(stand_by, wanted, present)


standby = Standby()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=standby.reset)
