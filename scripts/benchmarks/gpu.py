"""`conv2d` on a GPU, as a script calls it, against PyTorch with cuDNN.

Name workloads or value types to run only those: `python -m benchmarks.gpu W1 W2 f32`.
"""

import importlib
import importlib.util
import statistics
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

import daphne_py
from benchmarks import timing
from benchmarks.workloads import TOLERANCES, VALUE_TYPES, WORKLOADS, Workload
from daphne_kernels.registry import Array

# As PyTorch ships, cuDNN may round a convolution's f32 operands to TF32, which has 11 bits.
_TF32_OFF, _AS_SHIPPED = "TF32 off", "as shipped"
# cuDNN may choose Winograd or FFT, which round more. This only shows that it does the same job.
PEER_TOLERANCES = {_TF32_OFF: 1e-3, _AS_SHIPPED: 2e-2}
PEER_COLUMNS = [cell for mode in PEER_TOLERANCES for cell in (f"cuDNN {mode}, ms", "Speed-up")]
_ALGORITHMS = {"W2": ("direct", "im2col", "naive")}
_HEADER = (
    *("Workload", "Type", "Kernel", "daphpy, ms", *PEER_COLUMNS),
    *("Over naive", "GFLOP/s", "First call, ms"),
)


def main(only: Collection[str] = ()) -> None:
    require_device()
    if (torch := torch_with_cudnn()) is None:
        raise SystemExit("the GPU benchmark needs a PyTorch that was built with CUDA and cuDNN")
    versions = f"PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}"
    print(f"{torch.cuda.get_device_name()}, {versions}\n")
    names = [name for name in WORKLOADS if name in only] or list(WORKLOADS)
    value_types = [name for name in VALUE_TYPES if name in only] or list(VALUE_TYPES)
    timing.print_table(_HEADER, (row for kind in value_types for row in _rows(torch, names, kind)))


def require_device() -> None:
    try:
        daphne_py.Interpreter(device="cuda")
    except daphne_py.DaphneError as error:
        raise SystemExit(f"the GPU benchmark cannot run: {error}") from None


def torch_with_cudnn() -> Any:
    """PyTorch, set to try cuDNN's algorithms and keep the fastest. None if there is none."""
    if not importlib.util.find_spec("torch"):
        return None
    torch = importlib.import_module("torch")
    torch.backends.cudnn.benchmark = True
    return torch if torch.cuda.is_available() and torch.backends.cudnn.is_available() else None


def in_both_modes(torch: Any, action: Callable[[], Any]) -> dict[str, Callable[[], Any]]:
    def run(allows_tf32: bool) -> Any:
        torch.backends.cudnn.allow_tf32 = allows_tf32
        return action()

    return {_TF32_OFF: partial(run, False), _AS_SHIPPED: partial(run, True)}


def fastest_peers(times: Mapping[str, float]) -> list[float | None]:
    """For each mode, among the contenders whose names start with it."""
    return [
        min((seconds for name, seconds in times.items() if name.startswith(mode)), default=None)
        for mode in PEER_TOLERANCES
    ]


def peer_cells(ours: float, peers: list[float | None]) -> Iterator[str]:
    for peer in peers:
        yield from (f"{peer * 1e3:.3f}", f"{peer / ours:.2f}x") if peer else ("", "")


def finished(action: Callable[[], object]) -> Callable[[], object]:
    """It waits for the whole device, and so for PyTorch too."""
    synchronize = importlib.import_module("cupy").cuda.runtime.deviceSynchronize
    return lambda: (action(), synchronize())


def _rows(torch: Any, names: list[str], value_type: str) -> Iterator[tuple[str, ...]]:
    speedups = []
    for name in names:
        kernels = _ALGORITHMS.get(name, ("direct",))
        times, first_calls = _measure(torch, name, value_type, kernels)
        peers = fastest_peers(times)
        speedups.append([peer / times["direct"] for peer in peers if peer])
        for kernel in kernels:
            ours = times[kernel]
            yield (
                *(name, value_type, kernel, f"{ours * 1e3:.3f}", *peer_cells(ours, peers)),
                f"{times['naive'] / ours:.1f}x" if "naive" in kernels else "",
                f"{WORKLOADS[name].flops / ours / 1e9:.0f}",
                f"{first_calls[kernel] * 1e3:.0f}",
            )
    if len(speedups) > 1:
        means = map(statistics.geometric_mean, zip(*speedups, strict=True))
        cells = (cell for mean in means for cell in ("", f"{mean:.2f}x"))
        yield ("Geometric mean", value_type, "direct", "", *cells, "", "", "")


def _measure(
    torch: Any, name: str, value_type: str, kernels: tuple[str, ...]
) -> tuple[dict[str, float], dict[str, float]]:
    """Each contender's seconds per call, and those of our first calls, which may compile."""
    cupy, workload = importlib.import_module("cupy"), WORKLOADS[name]
    operands = workload.operands(value_type)
    interpreter = daphne_py.Interpreter(device="cuda")
    interpreter["X"], interpreter["W"], interpreter["b"] = map(cupy.asarray, operands)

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
        for mode, run in in_both_modes(torch, peer).items():
            compare(f"PyTorch, {layout}, {mode},", run().cpu().numpy(), PEER_TOLERANCES[mode])
            contenders[f"{mode} {layout}"] = finished(run)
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
