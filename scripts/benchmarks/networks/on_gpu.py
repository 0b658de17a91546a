"""The example networks on a GPU: their results against the CPU's, and their times.

ResNet-18's inference also races PyTorch with cuDNN, if that is installed. Name networks or value
types to run only those: `python -m benchmarks.networks.on_gpu lenet f32`.
"""

import importlib
import sys
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import daphne_py as dp
from benchmarks import gpu, timing
from benchmarks.networks import resnet
from benchmarks.networks.contest import Action, compare, importing
from daphne_kernels.registry import Array

_TYPES: dict[str, Any] = {"f32": np.float32, "f64": np.float64}
_HEADER = (
    *("Network", "Batch", "Type", "Error", "CPU, ms", "GPU, ms", "First call, ms"),
    *gpu.PEER_COLUMNS,
)


class Case(NamedTuple):
    script: str  # in scripts/networks
    title: str
    dims: tuple[int, ...]  # of X
    start: str  # gives the parameters P, and what else `step` needs
    step: str  # gives R, which is compared
    is_training: bool = True

    def tolerance(self, value_type: str) -> float:
        """In f32 a few cells fall on the other side of a ReLU, and their gradients differ whole."""
        return 1e-9 if value_type == "f64" else 2e-2 if self.is_training else 1e-4


def _resnet18(batch: int) -> Case:
    start = "P, S = resnet18.init(1000, 1, like=like); P = merge(P, S);"
    step = "R = resnet18.predict(P, X);"
    return Case("resnet18", "ResNet-18, inference", (batch, 3, 224, 224), start, step, False)


CASES = (
    _resnet18(1),
    _resnet18(16),
    Case(
        *("lenet", "LeNet, gradients", (64, 1, 28, 28)),
        "P = lenet.init(1, like=like); Y = seq(1, nrow(X), 1) % 10;",
        "R = grad(lenet.loss, P, X, Y);",
    ),
    Case(
        *("resnet8", "ResNet-8, gradients", (64, 3, 32, 32)),
        "P, S = resnet8.init(10, 1, like=like); Y = seq(1, nrow(X), 1) % 10;",
        "loss, R, moments = valueAndGrad(resnet8.loss, P, S, X, Y);",
    ),
    Case(
        *("unet", "U-Net, gradients", (16, 3, 64, 64)),
        "P = unet.init(1, like=like); Y = castLike(slice(X, 1, 0, 1) > 0, X);",
        "R = grad(unet.loss, P, X, Y);",
    ),
    Case(
        *("transformer", "Transformer, gradients", (16, 65)),
        "P = transformer.init(50, 64, 1, like=like); Y = as.si64(abs(X) * 1000) % 50;",
        "R = grad(transformer.loss, P, Y);",
    ),
)


def main(only: Collection[str] = ()) -> None:
    gpu.require_device()
    torch = gpu.torch_with_cudnn()
    if torch is None:
        print("There is no PyTorch with cuDNN, so its columns are empty.\n")
    cases = [case for case in CASES if case.script in only] or CASES
    value_types = [name for name in _TYPES if name in only] or list(_TYPES)
    timing.print_table(_HEADER, (row(case, kind, torch) for kind in value_types for case in cases))


def row(case: Case, value_type: str, torch: Any, rounds: int = 7) -> tuple[object, ...]:
    cupy, dtype = importlib.import_module("cupy"), _TYPES[value_type]
    images = np.random.default_rng(2).standard_normal(case.dims, dtype)
    host, device = importing(case.script), importing(case.script, device="cuda")
    host.update(X=images, like=dtype(0))
    host.run(case.start)
    for name in {"X", "Y", "P", "S"} & set(host):
        device[name] = _each_array(cupy.asarray, host[name])
    contenders = {"gpu": gpu.finished(partial(device.run, case.step))}
    first_call = timing.seconds(contenders["gpu"])
    host.run(case.step)
    expected, found = _cells(host["R"]), _cells(_each_array(cupy.asnumpy, device["R"]))
    error = compare(f"{case.title}, on the GPU", expected, found, case.tolerance(value_type))
    if torch and not case.is_training:
        for layout, peer in _pytorch(torch, images, host).items():
            for mode, run in gpu.in_both_modes(torch, peer).items():
                theirs = _cells(run().cpu().numpy())
                compare(f"{case.title}, {mode}", expected, theirs, gpu.PEER_TOLERANCES[mode])
                contenders[f"{mode} {layout}"] = gpu.finished(run)
    times = timing.medians(contenders, rounds, pause=0)
    on_cpu = timing.medians({"cpu": partial(host.run, case.step)}, rounds, pause=0)["cpu"]
    milliseconds = (f"{seconds * 1e3:.2f}" for seconds in (on_cpu, times["gpu"], first_call))
    peers = gpu.peer_cells(times["gpu"], gpu.fastest_peers(times))
    return case.title, case.dims[0], value_type, f"{error:.0e}", *milliseconds, *peers


def _each_array(convert: Any, value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _each_array(convert, each) for name, each in value.items()}
    return convert(value) if hasattr(value, "shape") else value


def _cells(value: Array | Mapping[str, Array]) -> Array:
    arrays = value.values() if isinstance(value, Mapping) else [value]
    return np.concatenate([each.ravel() for each in arrays])


def _pytorch(torch: Any, images: Array, host: dp.Interpreter) -> dict[str, Action]:
    """With its batch norms folded, on tensors that are already on the GPU."""

    def tensor(layout: Any, array: Array) -> Any:
        found = torch.tensor(array).cuda()
        return found.contiguous(memory_format=layout) if array.ndim == 4 else found

    # A vector is a column here.
    given = _each_array(lambda each: each.ravel() if each.shape[1:] == (1,) else each, host["P"])
    layouts = {"contiguous": torch.contiguous_format, "channels-last": torch.channels_last}
    return {
        name: resnet.torch_network(
            tensor(layout, images), _each_array(partial(tensor, layout), given), tuned=True
        )
        for name, layout in layouts.items()
    }


if __name__ == "__main__":
    main(sys.argv[1:])
