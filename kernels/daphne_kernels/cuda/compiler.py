"""Compiles our CUDA source with NVRTC, and hands the result to CuPy.

CuPy could compile it, but has no setting against flushing f32 subnormals to zero.
"""

import importlib
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from daphne_kernels import compile_time
from daphne_kernels.system.cache import cached

OPTIONS = ("--std=c++17", "--ftz=false", "--device-as-default-execution-space")


class Binary(NamedTuple):
    symbol: str  # the kernel's mangled name
    image: bytes  # a cubin, or PTX
    log: str = ""


def kernel(cupy: Any, source: str, name: str, options: tuple[str, ...] = OPTIONS) -> Any:
    """A `RawKernel` for the current GPU alone. `name` may have template arguments."""
    options = (*options, target(int(cupy.cuda.Device().compute_capability)))

    def build() -> bytes:
        binary = compiled(source, name, options)
        return f"{binary.symbol}\n".encode() + binary.image

    key = repr(("cuda", _call("nvrtcVersion"), options, name, source))
    with compile_time.counted():
        symbol, image = cached(key, build).split(b"\n", 1)
    with tempfile.TemporaryDirectory(prefix="daphpy-") as folder:  # CuPy loads only from a file
        path = Path(folder, "kernel")
        path.write_bytes(image)
        return cupy.RawModule(path=str(path)).get_function(symbol.decode())


def target(capability: int) -> str:
    """For a GPU that is newer than NVRTC it is PTX, which the driver translates."""
    (known,) = _call("nvrtcGetSupportedArchs")
    if capability in known:
        return f"-arch=sm_{capability}"
    if older := [each for each in known if each < capability]:
        return f"-arch=compute_{max(older)}"
    major, _ = _call("nvrtcVersion")
    raise RuntimeError(f"the GPU is sm_{capability}, and CUDA {major} starts at sm_{min(known)}")


def compiled(source: str, name: str, options: tuple[str, ...]) -> Binary:
    """The last option is the `target`."""
    (program,) = _call("nvrtcCreateProgram", source.encode(), b"daphpy.cu", 0, [], [])
    try:
        _call("nvrtcAddNameExpression", program, name.encode())
        try:
            _call("nvrtcCompileProgram", program, len(options), [each.encode() for each in options])
        except RuntimeError as error:
            raise RuntimeError(f"cannot compile {name}: {_log(program) or error}") from None
        (symbol,) = _call("nvrtcGetLoweredName", program, name.encode())
        form = "CUBIN" if options[-1].startswith("-arch=sm_") else "PTX"
        return Binary(symbol.decode(), _output(program, form), _log(program))
    finally:
        _call("nvrtcDestroyProgram", program)


def _log(program: object) -> str:
    return _output(program, "ProgramLog").decode(errors="replace").strip("\0\n")


def _output(program: object, what: str) -> bytes:
    (size,) = _call(f"nvrtcGet{what}Size", program)
    buffer = bytearray(size)
    _call(f"nvrtcGet{what}", program, buffer)
    return bytes(buffer)


def _call(function: str, *arguments: object) -> list[Any]:
    status, *results = getattr(importlib.import_module("cuda.bindings.nvrtc"), function)(*arguments)
    if status:
        raise RuntimeError(f"{function} gave {status.name}")
    return list(results)
