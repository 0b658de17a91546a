"""Finds CuPy and tries each library that it needs, so that a missing one is named at the start."""

import contextlib
import functools
import importlib
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from daphne_kernels.errors import KernelError

_OLDEST_CUPY = 14, 2
_INSTALL = "pip install 'daphpy[cuda12]', or 'daphpy[cuda13]' if nvidia-smi shows CUDA 13"
_DRIVER = "install NVIDIA's driver, and check that nvidia-smi lists a GPU"


@contextlib.contextmanager
def _needing(what: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise KernelError("device", f"the GPU has no memory left. {error}") from None
    except Exception as error:  # each library, and each way of lacking it, has its own class
        cause = next((line for line in str(error).splitlines() if line.strip("= ")), repr(error))
        raise KernelError("device", f"the device cuda needs {what} ({cause}); {remedy}") from None


def working_cupy() -> Any:
    """The module, or an error that says what is missing and how to get it."""
    with _needing("CuPy", _INSTALL):
        cupy = importlib.import_module("cupy")
    _try_out(cupy)
    return cupy


@functools.cache
def _try_out(cupy: Any) -> None:
    with _needing("CuPy {}.{} or later".format(*_OLDEST_CUPY), _INSTALL):
        if tuple(map(int, re.findall(r"\d+", cupy.__version__)[:2])) < _OLDEST_CUPY:
            raise ImportError(f"this is {cupy.__version__}")
    with _needing("a GPU and its driver", _DRIVER):
        if not cupy.cuda.runtime.getDeviceCount():
            raise RuntimeError("no GPU is visible")
        square = cupy.asarray(np.eye(2))
    keep_subnormals(cupy)
    with _needing("NVRTC and the CUDA headers", _INSTALL):
        # A kernel in CuPy's cache asks NVRTC for its version all the same.
        cupy.add(square, square).get()
    with _needing("cuBLAS", _INSTALL):
        cupy.matmul(square, square).get()


class _WithoutFlush(tuple[str, ...]):
    def __iadd__(self, more: Any) -> Any:  # type: ignore[misc]
        return (*self, *(option for option in more if option != "-ftz=true"))


def keep_subnormals(cupy: Any) -> None:
    """CuPy appends -ftz=true to every compilation, and has no setting against it.

    The options are part of the key in CuPy's cache, so other processes are not affected.
    """
    compiler = cupy.cuda.compiler
    if original := getattr(compiler, "_compile_with_cache_cuda", None):

        def compile_exactly(source: str, options: Any, *rest: Any, **keywords: Any) -> Any:
            return original(source, _WithoutFlush(options), *rest, **keywords)

        compiler._compile_with_cache_cuda = compile_exactly


def describe() -> str:
    """The GPU in one line, or why there is none."""
    try:
        cupy = working_cupy()
    except KernelError as error:
        return f"none: {error}"
    runtime = cupy.cuda.runtime
    gpu = runtime.getDeviceProperties(runtime.getDevice())
    free, total = runtime.memGetInfo()
    return (
        f"{gpu['name'].decode()}, sm_{gpu['major']}{gpu['minor']}, "
        f"{free / 2**30:.1f} of {total / 2**30:.1f} GiB free, CuPy {cupy.__version__}"
    )
