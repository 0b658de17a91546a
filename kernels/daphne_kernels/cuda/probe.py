"""Finds CuPy and tries each library that it needs, so that a fault is named at the start."""

import contextlib
import functools
import importlib
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from daphne_kernels.cuda import compiler
from daphne_kernels.errors import KernelError

OLDEST_CUPY = 14, 2
_INSTALL = "pip install 'daphpy[cuda12]', or 'daphpy[cuda13]' if nvidia-smi shows CUDA 13"
_NO_GPU = "check that nvidia-smi lists one, and that CUDA_VISIBLE_DEVICES does not hide it"
# By the status of CUDA's runtime: cudaErrorInsufficientDriver and cudaErrorNoDevice.
_DRIVER_REMEDIES = {
    35: "install NVIDIA's driver, or a newer one if nvidia-smi shows an older CUDA than CuPy's",
    100: _NO_GPU,
}
# What Python and NVIDIA's library finder raise. The latter may itself be what is missing.
_NOT_INSTALLED = "ModuleNotFoundError", "DynamicLibNotFoundError"
_EMPTY_KERNEL = "__global__ void nothing() {}"


def _lacking(what: str, cause: str, remedy: str) -> KernelError:
    return KernelError("device", f"the device cuda needs {what} ({cause}); {remedy}")


@contextlib.contextmanager
def _trying(what: str) -> Iterator[None]:
    """A remedy is named only where the cause shows that it would help."""
    try:
        yield
    except MemoryError as error:
        raise KernelError("device", f"the GPU has no memory left. {error}") from None
    except Exception as error:  # each library has its own classes
        root: BaseException = error
        while root.__cause__:
            root = root.__cause__
        kind, text = type(root).__name__, str(root).strip()
        if kind in _NOT_INSTALLED:
            raise _lacking(what, text.partition("\n")[0], _INSTALL) from None
        if remedy := _DRIVER_REMEDIES.get(getattr(root, "status", 0)):
            raise _lacking("a GPU and its driver", text, remedy) from None
        message = f"the device cuda cannot use {what}: {kind}: {text}"
        raise KernelError("device", message) from None


def working_cupy() -> Any:
    """The module, or an error that says what is wrong."""
    with _trying("CuPy"):
        cupy = importlib.import_module("cupy")
    _try_out(cupy)
    return cupy


@functools.cache
def _try_out(cupy: Any) -> None:
    if tuple(map(int, re.findall(r"\d+", cupy.__version__)[:2])) < OLDEST_CUPY:
        wanted = "CuPy {}.{} or later".format(*OLDEST_CUPY)
        raise _lacking(wanted, f"this is {cupy.__version__}", _INSTALL)
    with _trying("the GPU"):
        count = cupy.cuda.runtime.getDeviceCount()
    if not count:
        raise _lacking("a GPU", "none is visible", _NO_GPU)
    with _trying("the GPU"):
        square = cupy.asarray(np.eye(2))
    with _trying("NVRTC"):
        compiler.kernel(cupy, _EMPTY_KERNEL, "nothing")
    with _trying("CuPy's kernels"):
        cupy.add(square, square).get()
    with _trying("cuBLAS"):
        cupy.matmul(square, square).get()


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
