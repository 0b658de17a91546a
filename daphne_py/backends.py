"""The backend that an interpreter's options ask for. Each is imported only then."""

import functools
import importlib
import os
from typing import Any

from daphne_kernels.backend import Backend
from daphne_kernels.errors import KernelError
from daphne_kernels.registry import Operation
from daphne_py.diagnostics import DaphneError


def backend_of(device: str | None, dask: Any) -> Backend | None:
    device = device or os.environ.get("DAPHPY_DEVICE") or "cpu"
    if device not in ("cpu", "cuda"):
        raise DaphneError("option", f"unknown device `{device}`; use cpu or cuda")
    if dask is not None and device != "cpu":
        raise DaphneError("option", "Dask's workers compute on the device cpu, not cuda")
    try:
        if dask is not None:
            require_dask()
            from daphne_kernels.distributed.backend import DaskBackend

            return DaskBackend(dask)
        if device == "cuda":
            from daphne_kernels.cuda.backend import CudaBackend

            return CudaBackend()
    except KernelError as error:
        raise DaphneError(error.code, str(error)) from None
    return None


def require_dask() -> None:
    try:
        importlib.import_module("distributed")
    except ImportError as error:
        hint = "pip install 'daphpy[dask]'"
        raise DaphneError("option", f"Dask cannot be imported: {error}", hint=hint) from None


def with_kernels_of(backend: Backend) -> dict[Operation, Operation]:
    """For the check of hints, which may name a kernel of the host or of the backend."""
    return {
        shared: functools.reduce(Operation.with_kernel, reversed(there.kernels), shared)
        for shared, there in backend.operations.items()
    }
