"""Hot loops against CPython and Numba, and fused expressions against NumPy and numexpr."""

import functools
import os
import statistics
import subprocess
import sys
import tempfile
import tracemalloc
from collections.abc import Callable, Iterator
from typing import Any

import numba
import numexpr
import numpy as np

import daphne_py as dp
from benchmarks.timing import medians, print_table, seconds
from daphne_kernels.registry import Array
from daphne_kernels.system import buffers

QUADRATURE = """
def f(x) { return 4.0 / (1.0 + x * x); }
h = 1.0 / n; R = 0.0;
for (i in 0:n - 1) R = R + f((i + 0.5) * h);
"""
MERGE_SORT = """
n = nrow(R); B = fill(0.0, n, 1); width = 1;
while (width < n) {
    for (low in 0:n - 1:2 * width) {
        middle = min(low + width, n); high = min(low + 2 * width, n);
        i = low; j = middle; k = low;
        while (i < middle && j < high) {
            if (R[i, 0] <= R[j, 0]) { B[k, 0] = R[i, 0]; i = i + 1; }
            else { B[k, 0] = R[j, 0]; j = j + 1; }
            k = k + 1;
        }
        while (i < middle) { B[k, 0] = R[i, 0]; i = i + 1; k = k + 1; }
        while (j < high) { B[k, 0] = R[j, 0]; j = j + 1; k = k + 1; }
    }
    spare = R; R = B; B = spare;
    width = 2 * width;
}
"""
DISTANCES = """
n = nrow(X); R = fill(0.0, n, n);
for (i in 0:n - 1) for (j in 0:n - 1) R[i, j] = sqrt(sum((X[i, ] - X[j, ]) ^ 2));
"""
_IFS = "".join(f"if (i == -{k}) s = s + {k};" for k in range(600))
# Loops that gain little or nothing from being compiled, some of them ending just afterwards.
UNREWARDING = {
    "100 passes over 600 `if`s": f"for (i in 1:100) {{ {_IFS} }}",
    "6,000 passes over them": f"for (i in 1:6000) {{ {_IFS} }}",
    "a `while` of 320,000 passes": "i = 0; while (i < 320000) { i = i + 1; s = s + i; }",
    "a long `for` that breaks early": "for (i in 1:10^9) { s = s + i; if (i > 450000) break; }",
    "20 loops of 40,000 passes": "".join(f"for (i in 1:40000) s = s + {k};" for k in range(20)),
    "100 short loops in one": "for (i in 1:1000) {" + "for (j in 1:2) s = s + j;" * 100 + "}",
    "`map` over 65,000 cells": "def f(x) { return 2 * x + 1; } Y = map(seq(1, 65000), f);",
    "one loop with six types": "def f(x) { for (i in 1:50000) x = x + x; }"
    + "".join(f"f(as.{name}(1));" for name in ("f64", "f32", "si64", "si32", "ui64", "ui32")),
}
FORMULAS = {
    "(X - m) / s * g + b": ("(X - m) / s * g + b", "(X - m) / s * g + b"),
    "sum((X - Y) ^ 2, 0)": ("((X - Y) ** 2).sum(1, keepdims=True)", "sum((X - Y) ** 2, 1)"),
}
ADAM = (
    ("M2", "0.9 * M + 0.1 * Y"),
    ("V2", "0.999 * V + 0.001 * Y * Y"),
    ("R", "X - 0.001 * (M2 / 0.19) / (sqrt(V2 / 0.002) + 1e-8)"),
)


def _quadrature(n: int) -> float:
    h, total = 1.0 / n, 0.0
    for i in range(n):
        x = (i + 0.5) * h
        total = total + 4.0 / (1.0 + x * x)
    return total


def _merge_sort(values: Any) -> Any:
    n, width = len(values), 1
    source, target = values.copy(), values.copy()
    while width < n:
        for low in range(0, n, 2 * width):
            middle, high = min(low + width, n), min(low + 2 * width, n)
            i, j, k = low, middle, low
            while i < middle and j < high:
                if source[i] <= source[j]:
                    target[k], i = source[i], i + 1
                else:
                    target[k], j = source[j], j + 1
                k += 1
            while i < middle:
                target[k], i, k = source[i], i + 1, k + 1
            while j < high:
                target[k], j, k = source[j], j + 1, k + 1
        source, target = target, source
        width *= 2
    return source


def _from_empty_cache(script: str, inputs: dict[str, Any]) -> Any:
    with tempfile.TemporaryDirectory() as empty:
        os.environ["DAPHPY_CACHE_DIR"] = empty  # so that every run compiles
        return dp.run(script, inputs)["R"]


def _loop_row(
    name: str, script: str, inputs: dict[str, Any], python: Any, plain: Any
) -> tuple[str, ...]:
    """CPython gets `plain`: a list is quicker for it than an array."""
    ours = functools.partial(_from_empty_cache, script, inputs)
    compiled = functools.partial(numba.njit(python), *inputs.values())
    np.testing.assert_array_equal(np.ravel(ours()), np.ravel(compiled()))
    times = medians({"ours": ours, "numba": compiled}, rounds=5)
    cpython = seconds(lambda: python(plain))
    ratios = f"{cpython / times['ours']:.0f}x", f"{times['numba'] / times['ours']:.2f}x"
    return name, f"{times['ours'] * 1e3:.0f}", *ratios


def _distances(points: Array) -> Array:
    result = np.zeros((len(points), len(points)))
    for i in range(len(points)):
        for j in range(len(points)):
            result[i, j] = np.sqrt(((points[i] - points[j]) ** 2).sum())
    return result


def _small_matrix_rows() -> Iterator[tuple[str, ...]]:
    def row(name: str, ours: Callable[[], Any], peer: Callable[[], Any]) -> tuple[str, ...]:
        times = medians({"ours": ours, "NumPy": peer}, rounds=5)
        return name, f"{times['ours'] * 1e3:.0f}", f"{times['NumPy'] / times['ours']:.2f}x"

    for width in (3, 20, 128):
        points = np.random.default_rng(1).random((500, width))
        ours = functools.partial(_from_empty_cache, DISTANCES, {"X": points})
        np.testing.assert_array_equal(ours(), _distances(points))
        name = f"distances of 500 rows of {width} cells (at least 3x for 3)"
        yield row(name, ours, functools.partial(_distances, points))
    yield row(
        "1,000 seeded one-cell `rand` (at least 0.1x)",
        lambda: dp.run("for (seed in 0:999) R = rand(1, 1, 0.0, 1.0, 1, seed);"),
        lambda: [np.random.default_rng(seed).random() for seed in range(1000)],
    )


def _cold_seconds(loop: str, *options: str) -> float:
    """In a new process with an empty cache, so that loading LLVM counts too."""
    script = f"s = 0; start = now(); {loop} print(now() - start);"
    command = sys.executable, "-m", "daphne_py", "run", *options, "-"
    with tempfile.TemporaryDirectory() as empty:
        environment = os.environ | {"DAPHPY_CACHE_DIR": empty}
        return int(subprocess.check_output(command, input=script.encode(), env=environment)) / 1e9


def _unrewarding_row(name: str, loop: str) -> tuple[str, ...]:
    rounds = [(_cold_seconds(loop), _cold_seconds(loop, "--no-jit")) for _ in range(5)]
    ours, plain = map(statistics.median, zip(*rounds, strict=True))
    return name, f"{ours * 1e3:.0f}", f"{plain / ours:.2f}x"


def _fused_row(
    name: str, script: str, peers: dict[str, Callable[[], Any]], data: dict[str, Array]
) -> tuple[str, ...]:
    def ours() -> Any:
        return dp.run(script, data)["R"]

    for peer in peers.values():
        np.testing.assert_allclose(ours().ravel(), peer().ravel(), rtol=1e-9, atol=1e-12)
    times = medians({"ours": ours, **peers})
    buffers.release()
    tracemalloc.start()
    ours()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    ratios = (f"{times[peer] / times['ours']:.1f}x" for peer in peers)
    return name, f"{times['ours'] * 1e3:.0f}", *ratios, f"{peak / 1e6:.0f}"


def _in_numpy(formula: str, data: dict[str, Array]) -> Any:
    return eval(formula, {"sqrt": np.sqrt}, data)


def _adam(evaluate: Callable[[str, dict[str, Array]], Any], data: dict[str, Array]) -> Any:
    known = dict(data)
    for name, formula in ADAM:
        known[name] = evaluate(formula, known)
    return known["R"]


def _fused_rows() -> Iterator[tuple[str, ...]]:
    random = np.random.default_rng(1)
    data = {name: random.random((100_000, 100)) for name in "XYMV"}
    data |= {name: random.random((1, 100)) + 0.5 for name in "msgb"}
    for formula, (for_numpy, for_numexpr) in FORMULAS.items():
        peers: dict[str, Callable[[], Any]] = {
            "NumPy": functools.partial(_in_numpy, for_numpy, data),
            "numexpr": functools.partial(numexpr.evaluate, for_numexpr, data),
        }
        yield _fused_row(f"`{formula}`", f"R = {formula};", peers, data)
    peers = {
        "NumPy": lambda: _adam(_in_numpy, data),
        "numexpr": lambda: _adam(numexpr.evaluate, data),
    }
    script = "".join(f"{name} = {formula};" for name, formula in ADAM)
    yield _fused_row("Adam update, three results", script, peers, data)


def main() -> None:
    print_table(
        ("100,000 x 100", "ms", "Speed-up over NumPy", "Over numexpr", "MB allocated"),
        _fused_rows(),
    )
    values = np.random.default_rng(1).random(1_000_000)
    loops = (
        ("quadrature, 10^8 steps", QUADRATURE, {"n": 10**8}, _quadrature, 10**8),
        ("merge sort, 10^6 values", MERGE_SORT, {"R": values}, _merge_sort, values.tolist()),
    )
    header = "Loop", "ms, compiling included", "Speed-up over CPython", "Over Numba"
    print_table(header, (_loop_row(*loop) for loop in loops))
    header_small = "Small matrices", "ms, compiling included", "Speed-up over the loop in NumPy"
    print_table(header_small, _small_matrix_rows())
    header_cold = "Loop, cache empty", "ms", "Speed-up over `--no-jit` (at least 0.67x)"
    print_table(header_cold, (_unrewarding_row(*each) for each in UNREWARDING.items()))
