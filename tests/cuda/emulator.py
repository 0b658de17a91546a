"""A stand-in for `cupy.RawModule` that runs the real CUDA source on the CPU. It is not a GPU test.

A device array is a NumPy array, or anything that keeps one in `.host`. It must be contiguous,
unless it is passed as its `.data`. Each launch runs twice: in order, with a guard page after every
array, and in reverse, with one before. Both must give the same bits.
"""

import ctypes
import mmap
import shutil
import signal
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from cuda.fake_cupy import require_scalar_type
from daphne_kernels.system.cache import cached

AVAILABLE = shutil.which("g++") is not None
MOST_BLOCKS, MOST_THREADS, MOST_SHARED_BYTES = 2**31 - 1, 1024, 48 << 10
MOST_PARAMETER_BYTES = 4096

_HERE = Path(__file__).parent
_KERNEL_FLAGS = (
    *("-include", _HERE / "emulator.h", "-nostdlib", "-fvisibility=hidden", "-fno-exceptions"),
    *("-fno-strict-aliasing", "-fno-math-errno", "-fsanitize-undefined-trap-on-error"),
    "-fsanitize=bounds-strict,signed-integer-overflow,integer-divide-by-zero,alignment",
    *("-fsanitize=float-cast-overflow", "-ffp-contract=off"),
)
_PROBLEMS = {
    -1: "the threads of a block do not pass the same barriers",
    signal.SIGSEGV: "it reaches outside an array",
    signal.SIGBUS: "it reaches outside an array",
}


class EmulationError(AssertionError):
    """What would be a fault, a race or silent garbage on a GPU."""


def _build(code, *flags, mode=ctypes.DEFAULT_MODE):
    def compiled():
        command = ["g++", "-std=c++17", "-O1", "-shared", "-fPIC", "-pipe", *flags, "-o", library]
        built = subprocess.run(
            [*command, "-x", "c++", "-"], input=code, capture_output=True, text=True, check=False
        )
        if built.returncode:
            raise EmulationError(built.stderr)
        return library.read_bytes()

    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder) / "library.so"
        # The cache lasts for one run of the tests, so the header need not be in the key.
        library.write_bytes(cached(f"g++ {flags} {code}", compiled))
        # PyDLL keeps the GIL, and the emulator's state is global.
        return ctypes.PyDLL(str(library), mode)


@cache
def _scheduler():
    code = (_HERE / "emulator.cpp").read_text()
    # Both kinds of hardening would take a jump to another fiber's stack for a fault.
    return _build(code, "-U_FORTIFY_SOURCE", "-fcf-protection=none", mode=ctypes.RTLD_GLOBAL)


def _guarded(array, at_end):
    """A copy with unreadable memory right after its last byte, or right before its first."""
    low, high = np.lib.array_utils.byte_bounds(array)
    guard, size = 16 * mmap.PAGESIZE, -((low - high) // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, size + 2 * guard, mmap.MAP_PRIVATE), np.uint8)
    for start in (pages.ctypes.data, pages.ctypes.data + guard + size):
        assert _scheduler().mprotect(ctypes.c_void_p(start), ctypes.c_size_t(guard), 0) == 0
    start = guard + (size - (high - low) if at_end else 0) + array.ctypes.data - low
    copy = np.ndarray(array.shape, array.dtype, pages, start, array.strides)
    copy[...] = array
    return copy


class _Function:
    def __init__(self, code, name):
        _scheduler()
        self.name = name
        self.library = _build(f"{code}\nEXPORT_KERNEL({name})\n", *_KERNEL_FLAGS)
        self.library.shared_start.restype = self.library.shared_end.restype = ctypes.c_void_p
        self.shared = self.library.shared_start(), self.library.shared_end()
        self._require(
            self.shared[1] - self.shared[0] <= MOST_SHARED_BYTES, "too much shared memory"
        )
        types = (ctypes.c_int * 3 * MOST_PARAMETER_BYTES)()
        count = self.library.describe(types)
        self.parameters = [(chr(access), f"{kind:c}{size}") for access, kind, size in types[:count]]
        # Each is taken to fill whole words, as most do.
        words = sum(-(-size // 8) if access == ord(" ") else 1 for access, _, size in types[:count])
        self._require(8 * words <= MOST_PARAMETER_BYTES, "too many parameters")

    def _require(self, condition, problem):
        if not condition:
            raise EmulationError(f"{self.name}: {problem}")

    def _checked(self, position, argument):
        """The argument as an array, or None for a null pointer, if it has the parameter's type."""
        access, wanted = self.parameters[position]
        if argument is None and access != " ":
            return None
        require_scalar_type(argument)
        value = getattr(argument, "host", argument)
        # CuPy passes a host array of one structure by value, and a device array by address.
        structure = isinstance(argument, np.ndarray) and value.dtype.kind == "V" and value.size == 1
        by_address = isinstance(value, np.ndarray) and not structure
        value = np.asarray(value)
        given = f"{value.dtype.kind}{value.dtype.itemsize}"
        # A table of structures is uploaded as rows of plain numbers.
        if by_address and wanted[0] == "V" and value.ndim == 2:
            given = f"V{value.shape[1] * value.itemsize}"
        given, wanted = given + "*" * by_address, wanted + "*" * (access != " ")
        self._require(given == wanted, f"argument {position} is {given}, not {wanted}")
        is_laid_out = value.flags.c_contiguous or hasattr(argument, "ptr")
        self._require(is_laid_out, f"argument {position} is not contiguous")
        return value

    def _run(self, blocks, threads, values, reverse):
        """What the kernel leaves in the arrays that it may write, by position."""
        written, held, kept = {}, [], []
        for position, value in enumerate(values):
            access = self.parameters[position][0]
            if access != " ":
                kept.append(copy := None if value is None else _guarded(value, at_end=not reverse))
                if access == "*" and copy is not None:
                    written[position] = copy
                value = np.array(0 if copy is None else copy.ctypes.data, np.uintp)
            held.append(value)
        addresses = (ctypes.c_void_p * len(held))(*(value.ctypes.data for value in held))
        outcome = _scheduler().run_grid(
            *(self.library.run_thread, addresses, ctypes.c_uint(blocks), threads, reverse),
            *map(ctypes.c_void_p, self.shared),
        )
        problem = "a bad index, a misaligned access, an overflow or a division by zero"
        self._require(outcome == 0, _PROBLEMS.get(outcome, problem))
        return written

    def __call__(self, grid, block, args):
        (blocks,), (threads,) = grid, block
        self._require(1 <= blocks <= MOST_BLOCKS, f"a grid cannot have {blocks} blocks")
        self._require(1 <= threads <= MOST_THREADS, f"a block cannot have {threads} threads")
        count = len(self.parameters)
        self._require(len(args) == count, f"it takes {count} arguments, not {len(args)}")
        values = [self._checked(position, argument) for position, argument in enumerate(args)]
        forward, backward = (self._run(blocks, threads, values, order) for order in (False, True))
        for position, result in forward.items():
            same = result.tobytes() == backward[position].tobytes()
            self._require(same, "the result depends on the order of the threads")
            values[position][...] = result


_function = cache(_Function)


class RawModule:
    """The file holds source, which is compiled when a kernel of it first runs."""

    def __init__(self, *, path):
        self.code = Path(path).read_text()

    def get_function(self, name):
        return lambda *launch: _function(self.code, name)(*launch)
