"""Scripts on data of twice the Dask workers' memory, against the same steps in dask.array.

Both sides start from the same blocks on the same workers. Making those blocks is not timed.
"""

import logging
import multiprocessing
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import dask.array
import dask.config
import distributed
import numpy as np

import daphne_py as dp
from benchmarks import timing
from benchmarks.memory import peak_bytes
from daphne_kernels.geometry import Axis, ConvGeometry
from daphne_kernels.reference.convolution import conv2d
from daphne_kernels.registry import Array
from daphne_kernels.system import threads

WORKERS, MEMORY_LIMIT = 2, 280 * 10**6
ROWS, IMAGES, STEPS = 1_400_000, 17_100, 2
_SETTINGS = {
    "daphpy.block-size": "8 MiB",  # to suit so small a limit
    "distributed.admin.large-graph-warning-threshold": "1 GB",
}
_da: Any = dask.array  # these two are mostly without annotations
_distributed: Any = distributed


class Workload(NamedTuple):
    name: str
    steps: str  # they set `result`
    peer: Callable[[dict[str, Any]], Any]  # takes the variables that hold the data


def _kmeans(given: dict[str, Any]) -> Any:
    points, centres = given["X"], given["start"]
    distances = points @ centres.T * -2.0 + (centres**2).sum(1)
    members = (distances.argmin(1)[:, None] == np.arange(len(centres))).astype(np.float64)
    sums, sizes = _da.compute(members.T @ points, members.sum(0))  # in one pass
    return sums / sizes[:, None]


def _regression(given: dict[str, Any]) -> Any:
    features = given["X"]
    direction = residual = (features.T @ given["y"]).compute()
    weights, size = np.zeros_like(residual), np.sum(residual**2)
    for _ in range(STEPS):
        image = (features.T @ (features @ direction)).compute() + 1e-3 * direction
        stride = size / np.sum(direction * image)
        weights, residual = weights + stride * direction, residual - stride * image
        previous, size = size, np.sum(residual**2)
        direction = residual + size / previous * direction
    return weights


def _convolved(images: Array, filters: Array) -> Any:
    """dask.array has no convolution. It gets ours, so that only the distribution is compared."""
    threads.limit.set(1)
    geometry = ConvGeometry(16, 16, Axis("height", 32, 3, 1, 1), Axis("width", 32, 3, 1, 1), 1)
    return conv2d(images, filters, None, geometry)


def _layers(given: dict[str, Any]) -> Any:
    gamma, beta, mean, variance = (np.repeat(row, 32 * 32) for row in given["moments"])
    convolved = given["X"].map_blocks(_convolved, given["W"], meta=np.empty((0, 0), np.float32))
    normalized = (convolved - mean) * (gamma / np.sqrt(variance + 1e-5)) + beta
    return _da.maximum(normalized, 0).mean(0, np.float64, keepdims=True).compute()


_MEMBERS = """
    distances = X @ t(start) * -2.0 + t(sum(start ^ 2, 0));
    members = as.f64(outerEq(as.si64(idxMin(distances, 0)), t(seq(0, 7))));
"""
_REGRESSION = f"""
    result = fill(0.0, 100, 1);
    residual = t(X) @ y;
    direction = residual;
    size = sum(residual ^ 2);
    for (step in 1:{STEPS}) {{
        image = t(X) @ (X @ direction) + 1e-3 * direction;
        stride = size / sum(direction * image);
        result = result + stride * direction;
        residual = residual - stride * image;
        previous = size;
        size = sum(residual ^ 2);
        direction = residual + size / previous * direction;
    }}
"""
_LAYERS = """
    Y, h, w = conv2d(X, W, nrow(X), 16, 32, 32, 3, 3, 1, 1, 1, 1);
    Y = batch_norm2d(Y, moments[0, ], moments[1, ], moments[2, ], moments[3, ], 1e-5);
    result = mean(relu(Y), 1);
"""
_POINTS = f"""
    X = rand({ROWS}, 100, -1.0, 1.0, 1, 1);
    start = X[0:8, ];
    y = X @ rand(100, 1, -1.0, 1.0, 1, 2) + randNormal({ROWS}, 1, seed=3);
"""
_IMAGES = f"""
    X = rand({IMAGES}, 16 * 32 * 32, as.f32(-1), as.f32(1), 1, 1);
    W = rand(16, 16 * 9, as.f32(-1), as.f32(1), 1, 2);
    moments = rand(4, 16, as.f32(0.5), as.f32(1), 1, 3);
"""
# By the script that makes their data.
WORKLOADS = {
    _POINTS: (
        Workload(
            "k-means step", f"{_MEMBERS} result = t(members) @ X / t(sum(members, 1));", _kmeans
        ),
        # The script reads X twice: once for the sizes, which it needs at once, and once more.
        Workload(
            "k-means step, counting first",
            f"{_MEMBERS} sizes = t(sum(members, 1)); result = t(members) @ X / sizes;",
            _kmeans,
        ),
        Workload(f"CG regression, {STEPS} steps", _REGRESSION, _regression),
    ),
    _IMAGES: (Workload("conv2d, batch norm, ReLU", _LAYERS, _layers),),
}
Row = tuple[str, ...]


def main() -> None:
    print(f"{WORKERS} workers with one thread and {MEMORY_LIMIT / 1e6:.0f} MB each.\n")
    header = ("Workload", "Data, MB", "daphpy, s", "dask.array, s", "Speed-up")
    rows = (row for data in WORKLOADS for row in _rows(data))
    timing.print_table((*header, "Driver peak, MB", "Error"), rows)


def _rows(data: str) -> list[Row]:
    local = dp.Interpreter()
    local.run(data)
    expected = [_result(local, workload) for workload in WORKLOADS[data]]
    local.clear()
    # A fresh process, whose peak is that of the driver and the scheduler alone.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        return fresh.submit(_measure, data, expected).result()


def _result(interpreter: dp.Interpreter, workload: Workload) -> Any:
    interpreter.run(workload.steps)
    return interpreter["result"]


def _measure(data: str, expected: list[Array]) -> list[Row]:
    with (
        dask.config.set(_SETTINGS),
        tempfile.TemporaryDirectory() as folder,
        _distributed.LocalCluster(
            n_workers=WORKERS,
            threads_per_worker=1,
            memory_limit=MEMORY_LIMIT,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            local_directory=folder,
            silence_logs=logging.ERROR,
        ) as cluster,
        _distributed.Client(cluster) as client,
    ):
        interpreter = dp.Interpreter(dask=client)
        interpreter.run(f"{data} made = now();")
        given = {name: interpreter[name] for name in interpreter}
        assert given["X"].nbytes >= 2 * WORKERS * MEMORY_LIMIT
        if "y" in given:  # small enough to have come home, but the script's is on the workers
            given["y"] = _da.from_array(given["y"], (given["X"].chunks[0], 1)).persist()
        pairs = zip(WORKLOADS[data], expected, strict=True)
        return [_compare(interpreter, given, *pair) for pair in pairs]


def _compare(
    interpreter: dp.Interpreter, given: dict[str, Any], workload: Workload, expected: Array
) -> Row:
    errors = []
    contenders = {
        "ours": lambda: errors.append(_checked_error(_result(interpreter, workload), expected)),
        "peer": lambda: _checked_error(workload.peer(given), expected),
    }
    ours, peer = timing.medians(contenders, rounds=3).values()
    times = (f"{each:.2f}" for each in (ours, peer, peer / ours))
    size, peak = (f"{each / 1e6:.0f}" for each in (given["X"].nbytes, peak_bytes()))
    return workload.name, size, *times, peak, f"{max(errors):.1g}"


def _checked_error(found: Array, expected: Array) -> float:
    """Relative to the result of the same script without Dask."""
    error = float(np.linalg.norm(found - expected) / np.linalg.norm(expected))
    if not error <= (1e-5 if expected.dtype == np.float32 else 1e-12):
        raise AssertionError(f"the results differ by {error:.1e}")
    return error
