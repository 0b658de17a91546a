"""`conv2d`, as a script calls it, against PyTorch and against the FMA limit.

Name workloads or value types to run only those: `python -m benchmarks.conv W1 W2 f32`.
"""

import importlib.util
import statistics
import sys
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np

from benchmarks import fma_limit, timing
from benchmarks.workloads import VALUE_TYPES, WORKLOADS, Workload
from daphne_kernels import threads
from daphne_kernels.registry import Array
from daphne_kernels.simd import compiler, conv_plan, conv_problem, units

_TOLERANCES = {"f32": 1e-5, "f64": 1e-12}
_HEADER = (
    *("Workload", "Type", "daphpy, ms", "PyTorch, ms", "Speed-up"),
    *("GFLOP/s", "Of the FMA limit", "Compile, ms"),
)


def main(only: Collection[str] = ()) -> None:
    if importlib.util.find_spec("torch") is None:
        print("PyTorch is not installed, so conv2d is measured without a peer.\n")
    names = [name for name in WORKLOADS if name in only] or list(WORKLOADS)
    value_types = [name for name in VALUE_TYPES if name in only] or list(VALUE_TYPES)
    timing.print_table(_HEADER, (row for kind in value_types for row in _rows(names, kind)))


def _rows(names: list[str], value_type: str) -> Iterator[tuple[str, ...]]:
    limit, limit_flops = fma_limit.probe(value_type)
    speedups = []
    for name in names:
        workload = WORKLOADS[name]
        operands = workload.operands(value_type)
        run, fetch = workload.script(*operands)
        peers = _pytorch(workload, *operands)
        run()
        for peer in peers.values():
            _compare(name, fetch(), peer().numpy(), _TOLERANCES[value_type])
        times = timing.medians({"ours": run, "limit": limit, **peers})
        rate = workload.flops / times["ours"]
        against = ("", "")
        if peers:
            best = min(times[layout] for layout in peers)
            speedups.append(best / times["ours"])
            against = (f"{best * 1e3:.2f}", f"{speedups[-1]:.2f}x")
        yield (
            *(name, value_type, f"{times['ours'] * 1e3:.2f}", *against, f"{rate / 1e9:.0f}"),
            f"{rate * times['limit'] / limit_flops:.0%}",
            f"{_compile_seconds(workload, operands[0].itemsize) * 1e3:.0f}",
        )
    if len(speedups) > 1:
        mean = statistics.geometric_mean(speedups)
        yield ("Geometric mean", value_type, "", "", f"{mean:.2f}x", "", "", "")


def _pytorch(
    workload: Workload, images: Array, filters: Array, bias: Array
) -> dict[str, Callable[[], Any]]:
    """The same convolution on tensors that are already in each of PyTorch's layouts."""
    if importlib.util.find_spec("torch") is None:
        return {}
    import torch

    torch.set_num_threads(threads.count())
    x = torch.from_numpy(images).reshape(len(images), -1, workload.size, workload.size)
    w = torch.from_numpy(filters).reshape(len(filters), -1, workload.window, workload.window)
    rest = (torch.from_numpy(bias).flatten(), workload.stride, workload.padding, 1, workload.groups)

    def in_layout(layout: Any) -> Callable[[], Any]:
        tensors = x.contiguous(memory_format=layout), w.contiguous(memory_format=layout)
        return lambda: torch.nn.functional.conv2d(*tensors, *rest)

    return {
        "contiguous": in_layout(torch.contiguous_format),
        "channels-last": in_layout(torch.channels_last),
    }


def _compare(name: str, ours: Array, theirs: Array, tolerance: float) -> None:
    error = np.linalg.norm(ours - theirs.reshape(ours.shape)) / np.linalg.norm(ours)
    if not error <= tolerance:
        raise SystemExit(f"{name}: the result differs from PyTorch's by {error:.1e}")


def _compile_seconds(workload: Workload, itemsize: int) -> float:
    """Planning, generating and compiling, once LLVM is loaded and with no cache."""
    unit = units.host()
    assert unit is not None

    def build() -> None:
        plan = conv_plan.choose(
            conv_problem.Problem.of(workload.geometry, False), unit, itemsize, True, workload.images
        )
        compiler.object_code(plan.source(), unit)

    return timing.medians({"compile": build}, rounds=3, pause=0, turn=0)["compile"]


if __name__ == "__main__":
    main(sys.argv[1:])
