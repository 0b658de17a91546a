"""Runs a compiled scalar program, and lets Python handle signals meanwhile."""

import ctypes
import functools
import sys
from collections.abc import Callable, Generator
from typing import Any

from daphne_kernels.simd.runtime.generated import GeneratedKernel
from daphne_kernels.simd.scalar.plan import LIBRARY, Instruction, ScalarPlan
from daphne_kernels.simd.units import VectorUnit


class Program:
    def __init__(
        self,
        instructions: list[Instruction],
        unit: VectorUnit,
        before_compiling: Callable[[], None] = lambda: None,
    ) -> None:
        self._function = GeneratedKernel(ScalarPlan(instructions, unit)).function(before_compiling)
        self._idle: list[_Watch] = []  # making one takes longer than a short run

    def run(self, state: int) -> int:
        """The exit code. What a signal's handler raises, as for Ctrl-C, is raised here."""
        watch = self._idle.pop() if self._idle else _Watch()
        code = self._function(state, *watch.addresses)
        if watch.raised:
            raise watch.raised.pop()
        self._idle.append(watch)
        return code


class _Watch:
    def __init__(self) -> None:
        self.raised: list[BaseException] = []
        next(watcher := _watch_signals(self.raised))
        self._poll = _POLL(watcher.__next__)
        self.addresses = _address(self._poll), ctypes.addressof(_library())


_POLL = ctypes.CFUNCTYPE(ctypes.c_int64)


def _watch_signals(raised: list[BaseException]) -> Generator[int, None, None]:
    """A generator resumes inside its `try`. A function could be interrupted before it got there."""
    try:
        while True:
            yield 0
    except GeneratorExit:
        raise
    except BaseException as error:
        raised.append(error)
    while True:
        yield 1


def _address(function: Any) -> int:
    return ctypes.c_void_p.from_buffer(function).value or 0


@functools.cache
def _library() -> Any:
    """The functions that Python's own `math` calls."""
    library = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
    return (ctypes.c_int64 * len(LIBRARY))(*(_address(library[name]) for name in LIBRARY))
