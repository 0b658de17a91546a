"""`conv2d` and its data gradient, as a script calls them, against their peers and the FMA limit.

Name sections, workloads or value types to run only those:
`python -m benchmarks.conv forward W1 f32`.
"""

import functools
import os
import statistics
import subprocess
import sys
import tempfile
import tracemalloc
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks import conv_peers, fma_limit, timing
from benchmarks.workloads import (
    LAYERS,
    TOLERANCES,
    TRAINED_LAYERS,
    VALUE_TYPES,
    WORKLOADS,
    Workload,
)
from daphne_kernels import compile_time
from daphne_kernels.reference.convolution import conv2d, conv2d_backward_data
from daphne_kernels.registry import Array
from daphne_kernels.simd import units
from daphne_kernels.system import buffers, threads

_ROUNDS, _SLOW_ROUNDS, _SLOW_SECONDS = 5, 3, 0.5
_ONNX = "ONNX Runtime"
_AVX2 = {
    units.CAP_VARIABLE: "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
}

Row = tuple[str, ...]


def main(only: Collection[str] = ()) -> None:
    def among(names: Collection[str]) -> list[str]:
        return [name for name in names if name in only] or list(names)

    if not conv_peers.installed("torch"):
        print("PyTorch is not installed, so convolutions are measured without it.\n")
    workloads, value_types = (
        {name: WORKLOADS[name] for name in among(WORKLOADS)},
        among(VALUE_TYPES),
    )
    sections: dict[str, Callable[[], None]] = {
        "forward": lambda: _against_peers("conv2d", workloads, value_types),
        "backward": lambda: _against_peers("conv2d_backward_data", workloads, value_types),
        "layers": _layers,
        "direct": lambda: _share_of_limit(value_types),
        "scaling": _scaling,
        "avx2": lambda: _capped_to_avx2([*workloads, *value_types]),
    }
    if unknown := set(only) - {*sections, *WORKLOADS, *VALUE_TYPES}:
        raise SystemExit(
            f"unknown: {', '.join(sorted(unknown))}; sections are {', '.join(sections)}"
        )
    with tempfile.TemporaryDirectory() as empty:
        os.environ["DAPHPY_CACHE_DIR"] = empty  # so that each first call shows its compiling
        for name in among(sections):
            sections[name]()


def _against_peers(builtin: str, workloads: Mapping[str, Workload], value_types: list[str]) -> None:
    backward = builtin != "conv2d"
    # ONNX Runtime has no switch that would cap its vector unit.
    capped = units.CAP_VARIABLE in os.environ
    with_onnx = not backward and not capped and conv_peers.installed("onnx", "onnxruntime")
    header = ["Workload", "Type", "Kernel", "Compile, ms", "daphpy, ms", "PyTorch, ms", "Speed-up"]
    header += [f"{_ONNX}, ms", "Speed-up"] * with_onnx
    print(f"`{builtin}`, {units.describe()}\n")
    rows = (
        row
        for kind in value_types
        for row in _rows(workloads, kind, backward, with_onnx and kind == "f32")
    )
    timing.print_table(header, (row + ("",) * (len(header) - len(row)) for row in rows))


def _rows(
    workloads: Mapping[str, Workload], value_type: str, backward: bool, with_onnx: bool
) -> Iterator[Row]:
    speedups: dict[str, list[float]] = {"PyTorch": [], _ONNX: []}
    for name, workload in workloads.items():
        operands = workload.operands(value_type, backward)
        run, fetch = workload.script(*operands, backward=backward)
        layouts = conv_peers.pytorch(workload, operands, backward)
        peers = layouts | (
            {_ONNX: conv_peers.onnx_runtime(workload, *operands)} if with_onnx else {}
        )
        before = compile_time.spent.seconds
        run()
        seconds = compile_time.spent.seconds - before
        slowest = max(
            (_compare(name, fetch(), peer, value_type) for peer in peers.values()), default=0
        )
        times = timing.medians(
            {"ours": run, **peers}, _SLOW_ROUNDS if slowest > _SLOW_SECONDS else _ROUNDS
        )
        kernel = _kernel(workload, operands, backward)
        row = [name, value_type, kernel, f"{seconds * 1e3:.0f}", f"{times['ours'] * 1e3:.2f}"]
        times["PyTorch"] = min((times[layout] for layout in layouts), default=0)
        for peer, ratios in speedups.items():
            if times.get(peer):
                ratios.append(times[peer] / times["ours"])
                row += [f"{times[peer] * 1e3:.2f}", f"{ratios[-1]:.2f}x"]
            elif peer != _ONNX:
                row += ["", ""]
        yield tuple(row)
    if len(speedups["PyTorch"]) > 1:
        for title, summary in (("Geometric mean", statistics.geometric_mean), ("Worst", min)):
            cells = (
                cell
                for ratios in speedups.values()
                if ratios
                for cell in ("", f"{summary(ratios):.2f}x")
            )
            yield (title, value_type, "", "", "", *cells)


def _compare(name: str, ours: Array, peer: conv_peers.Peer, value_type: str) -> float:
    """Stops unless the peer agrees. Gives the seconds that it took."""
    results = []
    seconds = timing.seconds(lambda: results.append(peer()))
    error = np.linalg.norm(ours - np.asarray(results[0]).reshape(ours.shape)) / np.linalg.norm(ours)
    if not error <= TOLERANCES[value_type]:
        raise SystemExit(f"{name}: the result differs from the peer's by {error:.1e}")
    return seconds


def _kernel(workload: Workload, operands: tuple[Array, ...], backward: bool) -> str:
    """The one that runs by default."""
    operation = conv2d_backward_data if backward else conv2d
    ran: list[str] = []
    operation(*operands[:2], None, workload.geometry, report=ran.append)
    return ran[0]


def _layers() -> None:
    _against_peers("conv2d", LAYERS, ["f32"])
    _against_peers("conv2d_backward_data", TRAINED_LAYERS, ["f32"])


def _share_of_limit(value_types: list[str]) -> None:
    def row(name: str, value_type: str) -> Row:
        workload, (limit, limit_flops) = WORKLOADS[name], fma_limit.probe(value_type)
        run, _ = workload.script(*workload.operands(value_type), hint="direct")
        run()
        times = timing.medians({"ours": run, "limit": limit}, _ROUNDS, pause=0)
        rate, most = workload.flops / times["ours"], limit_flops / times["limit"]
        return name, value_type, f"{rate / 1e9:.0f}", f"{most / 1e9:.0f}", f"{rate / most:.0%}"

    header = ("Workload", "Type", "`conv2d::direct`, GFLOP/s", "FMA limit, GFLOP/s", "Share")
    timing.print_table(header, (row(name, kind) for kind in value_types for name in ("W2", "W3")))


def _scaling() -> None:
    def row(name: str) -> Row:
        batches = {
            "one": WORKLOADS[name],
            "ten": WORKLOADS[name]._replace(images=10 * WORKLOADS[name].images),
        }
        operands = {size: batch.operands("f32") for size, batch in batches.items()}
        runs = {size: batch.script(*operands[size])[0] for size, batch in batches.items()}
        scratch = [_scratch_bytes(batch, *operands[size]) for size, batch in batches.items()]
        times = timing.medians(runs, _ROUNDS, pause=0)
        cells = (*(seconds * 1e3 for seconds in times.values()), *(size / 1e6 for size in scratch))
        return name, *(f"{cell:.2f}" for cell in cells), f"{times['ten'] / times['one']:.1f}x"

    header = (
        "Workload, f32",
        "ms",
        "10x the batch, ms",
        "Scratch, MB",
        "10x the batch, MB",
        "Time ratio",
    )
    timing.print_table(header, map(row, ("W1", "W2", "W4", "W9")))


def _scratch_bytes(workload: Workload, images: Array, filters: Array, bias: Array) -> int:
    """The peak beyond the result, on one thread that has kept nothing from earlier calls."""
    call = functools.partial(conv2d, images, filters, bias.ravel(), workload.geometry)
    call()
    buffers.release()
    tracemalloc.start()
    with ThreadPoolExecutor(1, initializer=threads.limit.set, initargs=(1,)) as fresh:
        size: int = fresh.submit(call).result().nbytes
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak - size


def _capped_to_avx2(only: list[str]) -> None:
    """The peers read their caps when they are loaded, so this takes a process of its own."""
    if units.AVX2 in units.runnable():
        command = [sys.executable, "-m", "benchmarks.conv", "forward", *only]
        subprocess.run(command, env=os.environ | _AVX2, check=True)


if __name__ == "__main__":
    main(sys.argv[1:])
