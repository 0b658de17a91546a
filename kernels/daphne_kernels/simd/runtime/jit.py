"""From a generator to a function that Python can call, by way of the disk cache."""

import ctypes
import functools
import sys
from collections.abc import Callable
from pathlib import Path

import daphne_kernels
from daphne_kernels.simd.runtime import loader
from daphne_kernels.simd.units import VectorUnit

ENTRY = "kernel"  # the name that every generated function has


class Compiled:
    """A generated function of 64-bit integers and addresses. It runs without the GIL."""

    def __init__(self, code: bytes, arity: int, unit: VectorUnit) -> None:
        linked = loader.link(code, ENTRY)
        if linked is None:
            from daphne_kernels.simd.runtime import compiler

            linked = compiler.link(code, ENTRY, unit)
        address, self._memory = linked
        self._function = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * arity)(address)

    def __call__(self, *arguments: int) -> int:
        result: int = self._function(*arguments)
        return result


def load(key: str, generate: Callable[[], str], arity: int, unit: VectorUnit) -> Compiled:
    """Compile the IR that `generate` gives, unless the cache has it.

    `key` must name whatever the IR depends on, other than the source of this package.
    """

    def build() -> bytes:
        from daphne_kernels.simd.runtime import compiler

        return compiler.object_code(generate(), unit)

    return Compiled(cached(f"{key} {unit}", build), arity, unit)


def cached(key: str, build: Callable[[], bytes]) -> bytes:
    """What `build` gives, from the disk cache if this package and LLVM have not changed."""
    import llvmlite

    from daphne_kernels.system import cache

    versions = f"{sys.platform} {sys.version_info[:2]} {llvmlite.__version__} {_source_digest()}"
    return cache.cached(f"{key} {versions}", build)


@functools.cache
def _source_digest() -> str:
    import hashlib

    sources = sorted(Path(daphne_kernels.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()
