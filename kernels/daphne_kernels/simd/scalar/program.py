"""Programs of scalar instructions and jumps, compiled to native code. Hot loops become these.

A program's only contact with the outside is the memory whose address it finds in `STATE`.
"""

import ctypes
import functools
import sys
from collections.abc import Generator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from daphne_kernels.registry import Array
from daphne_kernels.simd.runtime import jit
from daphne_kernels.simd.units import VectorUnit

# The C library's functions. Their addresses are passed in, so the code needs no linker.
LIBRARY = (
    "exp",
    "log",
    "pow",
    "fmod",
    "sin",
    "cos",
    "tan",
    "asin",
    "acos",
    "atan",
    "sinh",
    "cosh",
    "tanh",
)
INTERRUPTED = -1


class Register(NamedTuple):
    number: int
    dtype: np.dtype[Any]


class Constant(NamedTuple):
    value: float
    dtype: np.dtype[Any]


Operand: TypeAlias = Register | Constant
STATE = Register(0, np.dtype(np.int64))

# ("compute", register, name, *operands)   an operation of `lowering`
# ("load", register, address), ("store", address, operand)
# ("label", label), ("jump", label), ("branch", condition, then, otherwise)
# ("on_fault", label)   where the operations after it jump in place of raising an error
# ("poll",)             now and then lets Python handle signals; every cycle must have one
# ("exit", code)
Instruction: TypeAlias = tuple[Any, ...]


class Program:
    def __init__(self, instructions: list[Instruction], unit: VectorUnit) -> None:
        def generate() -> str:
            from daphne_kernels.simd.scalar import generator as scalar_generator

            return scalar_generator.generate(instructions, unit)

        self._function = jit.load(f"scalar program {instructions}", generate, 3, unit)

    def run(self, state: Array) -> int:
        """The exit code. What a signal's handler raises, as for Ctrl-C, is raised here."""
        raised: list[BaseException] = []
        watcher = _watch_signals(raised)
        next(watcher)
        poll = _POLL(watcher.__next__)
        code = self._function(state.ctypes.data, _address(poll), ctypes.addressof(_library()))
        if raised:
            raise raised.pop()
        return code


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
