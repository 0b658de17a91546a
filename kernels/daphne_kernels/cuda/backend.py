"""Arrays on the current CUDA device."""

import functools
from collections.abc import Callable
from typing import Any

from daphne_kernels.backend import Backend
from daphne_kernels.cuda import fused, lone, networks, portable
from daphne_kernels.cuda.launch import Launcher
from daphne_kernels.cuda.probe import working_cupy
from daphne_kernels.errors import KernelError
from daphne_kernels.fusion import fuse
from daphne_kernels.registry import Array, Operation
from daphne_kernels.system import memory

# CuPy's sums, scans, gathers and integer products overflow silently from here on.
_TOO_MANY_CELLS = 2**31
_DLPACK_CUDA = 2, 13  # device memory and managed memory
_UPLOAD_BYTES = 32 << 20  # at a time


@functools.cache
def _operations(cupy: Any) -> dict[Operation, Operation]:
    gpu = Launcher(cupy)
    found = {
        each: lone.with_own_kernel(gpu, each, by_cupy)
        for each, by_cupy in portable.operations(cupy).items()
    }
    generated = fuse.elsewhere(functools.partial(fused.run, gpu), "fused")
    return found | networks.operations(cupy) | {fuse: generated}


def _upload(target: Any, cells: Array) -> None:
    """In pieces, since `set` copies on the host whatever is not contiguous."""
    if cells.nbytes <= _UPLOAD_BYTES:
        target.set(cells)
    elif len(cells) == 1:
        _upload(target[0], cells[0])
    else:
        step = max(1, _UPLOAD_BYTES // cells[0].nbytes)
        for at in range(0, len(cells), step):
            _upload(target[at : at + step], cells[at : at + step])


class CudaBackend(Backend):
    name = "cuda"

    def __init__(self) -> None:
        super().__init__()
        self._cupy = working_cupy()
        self.operations = _operations(self._cupy)
        self._total_bytes = self._cupy.cuda.runtime.memGetInfo()[1]
        # CuPy loads a library such as cuSOLVER at its first use, and writes each kernel to disk.
        compiler = self._cupy.cuda.compiler
        self._failures = RuntimeError, ImportError, OSError, compiler.CompileException

    def _from_host(self, cells: Array) -> Any:
        """`asarray` would stage the whole matrix in pinned memory, and keep that in a pool."""
        by_column = cells.flags.f_contiguous and not cells.flags.c_contiguous
        array = self._cupy.empty(cells.shape, cells.dtype, order="F" if by_column else "C")
        _upload(*((array.T, cells.T) if by_column else (array, cells)))
        # The caller may free or write the cells as soon as this returns.
        self._cupy.cuda.get_current_stream().synchronize()
        return array

    def _to_host(self, array: Any) -> Any:
        memory.require(array.nbytes, f"a {'x'.join(map(str, array.shape))} matrix")
        return array.get()

    def holds(self, value: object) -> bool:
        return isinstance(value, self._cupy.ndarray)

    def borrow(self, value: Any) -> Any:
        if not self.holds(value):
            where = getattr(value, "__dlpack_device__", None)
            if where is None or where()[0] not in _DLPACK_CUDA:
                return None
            value = self._cupy.from_dlpack(value)
        if value.device.id != (current := self._cupy.cuda.runtime.getDevice()):
            raise BufferError(f"it is on GPU {value.device.id}, and scripts run on GPU {current}")
        if value.size >= _TOO_MANY_CELLS:
            raise BufferError("a matrix on the GPU must have fewer than 2^31 cells")
        return value

    def require_room(self, cells: int, size: int, what: str) -> None:
        # Anything smaller is left to the allocator, which knows what its pool can give back.
        if size > self._total_bytes:
            needed, total = memory.in_units(size), memory.in_units(self._total_bytes)
            raise KernelError("too-large", f"{what} needs {needed} of memory; the GPU has {total}")
        if cells >= _TOO_MANY_CELLS:
            message = f"{what} is too large for the GPU, where it must have fewer than 2^31 cells"
            raise KernelError("too-large", message)

    def run(self, kernel: Callable[..., Any], *operands: Any, **options: Any) -> Any:
        try:
            return kernel(*operands, **options)
        except self._cupy.cuda.memory.OutOfMemoryError as error:
            raise KernelError("too-large", f"the GPU is full. {error}") from None
        except RecursionError:
            raise  # a RuntimeError that the script caused
        except self._failures as error:
            raise KernelError("device", f"CUDA failed: {error}") from None

    def synchronize(self) -> None:
        self.run(self._cupy.cuda.runtime.deviceSynchronize)
