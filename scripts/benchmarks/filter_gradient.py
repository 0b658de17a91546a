"""`conv2d_backward_filter`, as a script calls it, against PyTorch's weight gradient alone.

Name workloads, value types, `layers`, `zeros` or `batch` to run only those:
`python -m benchmarks.filter_gradient W1 W2 f32`.
"""

import statistics
import sys
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np

import daphne_py
from benchmarks import conv_peers, timing
from benchmarks.workloads import TOLERANCES, TRAINED_LAYERS, VALUE_TYPES, WORKLOADS, Workload
from daphne_kernels.registry import Array
from daphne_kernels.system import threads

_SLOW_SECONDS = 1.5  # a peer this slow gets few rounds, and only in its better layout
_TIMES = ("daphpy, ms", "PyTorch, ms", "Speed-up")

Call = Callable[[], Any]


def main(only: Collection[str] = ()) -> None:
    if not conv_peers.installed("torch"):
        print("PyTorch is not installed, so the filter gradient has no peer.\n")
        return
    parts = {*WORKLOADS, "layers", "zeros", "batch"}
    parts = parts.intersection(only) or parts
    if names := [name for name in WORKLOADS if name in parts]:
        value_types = [name for name in VALUE_TYPES if name in only] or list(VALUE_TYPES)
        rows = (row for value_type in value_types for row in _workloads(names, value_type))
        timing.print_table(("Workload", "Type", *_TIMES), rows)
    if "layers" in parts:
        rows = ((name, *_cells(*_race(layer, "f32"))) for name, layer in TRAINED_LAYERS.items())
        timing.print_table(("Layer, f32", *_TIMES), rows)
    if "zeros" in parts:
        timing.print_table(("W3, f32: zeros in the input", "In the gradient", *_TIMES), _zeros())
    if "batch" in parts:
        header = ("Workload, f32", "Images", "ms", "Ten times as many, ms", "Ratio")
        timing.print_table(header, map(_batch, ("W4", "W8", "W9")))


def _workloads(names: list[str], value_type: str) -> Iterator[tuple[str, ...]]:
    speedups = []
    for name in names:
        ours, theirs = _race(WORKLOADS[name], value_type)
        speedups.append(theirs / ours)
        yield name, value_type, *_cells(ours, theirs)
    if len(speedups) > 1:
        yield "Geometric mean", value_type, "", "", f"{statistics.geometric_mean(speedups):.2f}x"


def _zeros() -> Iterator[tuple[str, ...]]:
    for zeros in ((0, 0), (0.5, 0), (0.9, 0), (0, 0.9)):
        yield *(f"{share:.0%}" for share in zeros), *_cells(*_race(WORKLOADS["W3"], "f32", zeros))


def _batch(name: str) -> tuple[object, ...]:
    few = WORKLOADS[name]
    sizes = {"few": few, "many": few._replace(images=10 * few.images)}
    calls = {key: _script(each, *_operands(each, "f32"))[0] for key, each in sizes.items()}
    for call in calls.values():
        call()
    short, long = timing.medians(calls).values()
    return name, few.images, f"{short * 1e3:.2f}", f"{long * 1e3:.2f}", f"{long / short:.1f}"


def _cells(ours: float, theirs: float) -> tuple[str, ...]:
    return f"{ours * 1e3:.2f}", f"{theirs * 1e3:.2f}", f"{theirs / ours:.2f}x"


def _race(
    workload: Workload, value_type: str, zeros: tuple[float, float] = (0, 0)
) -> tuple[float, float]:
    """Our seconds, and PyTorch's in its faster layout."""
    operands = _operands(workload, value_type, zeros)
    (run, fetch), peers = _script(workload, *operands), _pytorch(workload, *operands)
    run()
    ours, first = fetch(), {}
    for layout, peer in peers.items():
        theirs: list[Any] = []
        first[layout] = timing.seconds(lambda: theirs.append(peer()))  # noqa: B023
        error = np.linalg.norm(ours - theirs[0].numpy().reshape(ours.shape)) / np.linalg.norm(ours)
        if not error <= TOLERANCES[value_type]:
            raise SystemExit(f"{workload}: the result differs from PyTorch's by {error:.1e}")
    rounds, better = 5, min(first, key=first.__getitem__)
    if first[better] > _SLOW_SECONDS:
        rounds, peers = 3, {better: peers[better]}
    times = timing.medians({"ours": run, **peers}, rounds)
    return times.pop("ours"), min(times.values())


def _operands(
    workload: Workload, value_type: str, zeros: tuple[float, float] = (0, 0)
) -> tuple[Array, Array]:
    """Zero-mean random images and gradient, with these shares of zeros in random places."""
    random, geometry = np.random.default_rng(0), workload.geometry

    def operand(cells: int, share: float) -> Array:
        values: Array = random.standard_normal((workload.images, cells), VALUE_TYPES[value_type])
        if share:
            values[random.random(values.shape, np.float32) < share] = 0
        return values

    return operand(geometry.input_cells, zeros[0]), operand(geometry.output_cells, zeros[1])


def _script(workload: Workload, images: Array, gradient: Array) -> tuple[Call, Callable[[], Array]]:
    """A function that runs the statement, and one that fetches its result."""
    interpreter = daphne_py.Interpreter()
    interpreter["X"], interpreter["dY"] = images, gradient
    count, channels, size, filters, window, stride, padding, groups, _ = workload
    sizes = [stride, stride, padding, padding, count, channels, size, size]
    sizes += [filters, channels // groups, window, window]
    source = (
        f"dW = conv2d_backward_filter(X, dY, {', '.join(map(str, sizes))}, {workload.keywords});"
    )
    return lambda: interpreter.run(source), lambda: np.asarray(interpreter["dW"])


def _pytorch(workload: Workload, images: Array, gradient: Array) -> dict[str, Call]:
    """What autograd calls for the weights, on tensors that are already in each layout."""
    import torch

    torch.set_num_threads(threads.count())
    count, channels, size, filters, window, stride, padding, groups, dilation = workload
    x = torch.from_numpy(images).reshape(count, channels, size, size)
    dy = torch.from_numpy(gradient).reshape(count, filters, workload.geometry.height.out, -1)
    w = torch.zeros(filters, channels // groups, window, window, dtype=x.dtype)
    only_weights = [False, True, False]
    rest = None, [stride] * 2, [padding] * 2, [dilation] * 2, False, [0, 0], groups, only_weights

    def in_layout(layout: Any) -> Call:
        tensors = [each.contiguous(memory_format=layout) for each in (dy, x, w)]
        return lambda: torch.ops.aten.convolution_backward(*tensors, *rest)[1]

    return {
        "contiguous": in_layout(torch.contiguous_format),
        "channels-last": in_layout(torch.channels_last),
    }


if __name__ == "__main__":
    main(sys.argv[1:])
