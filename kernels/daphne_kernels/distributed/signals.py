"""Lets a command stop its workers and delete their files, however it is told to end."""

import contextlib
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from multiprocessing import resource_tracker
from typing import NoReturn

_FROM_TERMINAL = [signal.SIGINT] if sys.platform == "win32" else [signal.SIGINT, signal.SIGHUP]
_ENDING = [*_FROM_TERMINAL, signal.SIGTERM]


@contextlib.contextmanager
def orderly_exit() -> Iterator[contextlib.ExitStack]:
    """The stack is unwound after `kill` or a hang-up too, and no signal cuts that short."""
    fatal = [each for each in _ENDING if signal.getsignal(each) == signal.SIG_DFL]
    stack = contextlib.ExitStack()
    with _handled(fatal, _exit):
        try:
            yield stack
        finally:
            with _handled(_ENDING, lambda number: None):
                stack.close()


@contextlib.contextmanager
def held() -> Iterator[None]:
    """Signals wait until the block ends. What starts in it never gets the terminal's."""
    if sys.platform == "win32":
        yield
        return
    resource_tracker.ensure_running()  # starting it would unblock the signals
    arrived: list[int] = []
    with _handled(_ENDING, arrived.append):
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _FROM_TERMINAL)
        try:
            yield
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    if arrived:
        signal.raise_signal(arrived[0])


@contextlib.contextmanager
def _handled(numbers: Iterable[int], handler: Callable[[int], None]) -> Iterator[None]:
    with contextlib.ExitStack() as restoring:
        for number in numbers:
            before = signal.signal(number, lambda number, frame: handler(number))
            restoring.callback(signal.signal, number, before)
        yield


def _exit(number: int) -> NoReturn:
    raise SystemExit(128 + number)
