"""`conv2d` on a GPU, as a script calls it, against PyTorch with cuDNN.

Name workloads or value types to run only those: `python -m benchmarks.gpu W1 W2 f32`.
"""

import importlib
import statistics
import sys
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any

import numpy as np

import daphne_py
from benchmarks import timing
from benchmarks.workloads import TOLERANCES, VALUE_TYPES, WORKLOADS, Workload
from daphne_kernels.registry import Array

# cuDNN may choose Winograd or FFT, which round more. This only shows that it does the same job.
_PEER_TOLERANCE = 1e-3
_ALGORITHMS = {"W2": ("direct", "im2col", "naive")}
_HEADER = (
    *("Workload", "Type", "Kernel", "daphpy, ms", "cuDNN, ms"),
    *("Speed-up", "Over naive", "GFLOP/s", "First call, ms"),
)


def main(only: Collection[str] = ()) -> None:
    try:
        daphne_py.Interpreter(device="cuda")
        torch = importlib.import_module("torch")
    except (daphne_py.DaphneError, ImportError) as error:
        raise SystemExit(f"the GPU benchmark cannot run: {error}") from None
    if not (torch.cuda.is_available() and torch.backends.cudnn.is_available()):
        raise SystemExit("the GPU benchmark needs a PyTorch that was built with CUDA and cuDNN")
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    versions = f"PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}"
    print(f"{torch.cuda.get_device_name()}, {versions}, TF32 off\n")
    names = [name for name in WORKLOADS if name in only] or list(WORKLOADS)
    value_types = [name for name in VALUE_TYPES if name in only] or list(VALUE_TYPES)
    timing.print_table(_HEADER, (row for kind in value_types for row in _rows(torch, names, kind)))


def _rows(torch: Any, names: list[str], value_type: str) -> Iterator[tuple[str, ...]]:
    speedups = []
    for name in names:
        kernels = _ALGORITHMS.get(name, ("direct",))
        times, first_calls = _measure(torch, name, value_type, kernels)
        peer = min(seconds for contender, seconds in times.items() if contender not in kernels)
        speedups.append(peer / times["direct"])
        for kernel in kernels:
            ours = times[kernel]
            yield (
                *(name, value_type, kernel, f"{ours * 1e3:.3f}", f"{peer * 1e3:.3f}"),
                f"{peer / ours:.2f}x",
                f"{times['naive'] / ours:.1f}x" if "naive" in kernels else "",
                f"{WORKLOADS[name].flops / ours / 1e9:.0f}",
                f"{first_calls[kernel] * 1e3:.0f}",
            )
    if len(speedups) > 1:
        mean = statistics.geometric_mean(speedups)
        yield ("Geometric mean", value_type, "direct", "", "", f"{mean:.2f}x", "", "", "")


def _measure(
    torch: Any, name: str, value_type: str, kernels: tuple[str, ...]
) -> tuple[dict[str, float], dict[str, float]]:
    """Each contender's seconds per call, and those of our first calls, which may compile."""
    cupy, workload = importlib.import_module("cupy"), WORKLOADS[name]
    operands = workload.operands(value_type)
    interpreter = daphne_py.Interpreter(device="cuda")
    interpreter["X"], interpreter["W"], interpreter["b"] = map(cupy.asarray, operands)

    def finished(action: Callable[[], object]) -> Callable[[], object]:
        # It waits for the whole device, and so for PyTorch too.
        return lambda: (action(), cupy.cuda.runtime.deviceSynchronize())

    def compare(contender: str, result: Array, tolerance: float) -> None:
        error = np.linalg.norm(result.reshape(exact.shape) - exact) / np.linalg.norm(exact)
        if not error <= tolerance:
            raise SystemExit(f"{name}: {contender} differs from PyTorch's f64 by {error:.1e}")

    wide = (operand.astype(np.float64) for operand in operands)
    exact = _pytorch(torch, workload, *wide)["contiguous"]().cpu().numpy()
    contenders, first_calls = {}, {}
    for kernel in kernels:
        contenders[kernel] = finished(partial(interpreter.run, _statement(workload, kernel)))
        first_calls[kernel] = timing.seconds(contenders[kernel])
        compare(kernel, cupy.asnumpy(interpreter["Y"]), TOLERANCES[value_type])
    for layout, peer in _pytorch(torch, workload, *operands).items():
        compare(f"PyTorch, {layout},", peer().cpu().numpy(), _PEER_TOLERANCE)
        contenders[layout] = finished(peer)
    # No threads spin here, and a pause would let the GPU lower its clock.
    return timing.medians(contenders, pause=0), first_calls


def _statement(workload: Workload, kernel: str) -> str:
    along_each_axis = workload.size, workload.window, workload.stride, workload.padding
    pairs = ", ".join(f"{n}, {n}" for n in along_each_axis)
    sizes = f"{workload.images}, {workload.channels}, {pairs}"
    return f"Y, P, Q = conv2d::{kernel}(X, W, {sizes}, b, {workload.keywords});"


def _pytorch(
    torch: Any, workload: Workload, images: Array, filters: Array, bias: Array
) -> dict[str, Callable[[], Any]]:
    """The same convolution on tensors that are already on the GPU, in each of PyTorch's layouts."""
    x, w, b = (torch.from_numpy(operand).cuda() for operand in (images, filters, bias))
    x = x.reshape(len(images), -1, workload.size, workload.size)
    w = w.reshape(len(filters), -1, workload.window, workload.window)
    rest = b.flatten(), workload.stride, workload.padding, workload.dilation, workload.groups
    layouts = {"contiguous": torch.contiguous_format, "channels-last": torch.channels_last}
    return {
        name: partial(
            torch.nn.functional.conv2d,
            *(x.contiguous(memory_format=layout), w.contiguous(memory_format=layout), *rest),
        )
        for name, layout in layouts.items()
    }


if __name__ == "__main__":
    main(sys.argv[1:])
