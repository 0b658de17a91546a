"""Matrix algorithms on 1,000,000 x 50, against the same steps written in NumPy."""

import tracemalloc
from collections.abc import Callable

import numpy as np

import daphne_py as dp
from benchmarks.timing import medians, print_table
from daphne_kernels.registry import Array

KMEANS = """
R = X[:8, ];
for (step in 1:5) {
    D = (X @ t(R)) * -2.0 + t(sum(R ^ 2.0, 0));
    P = D <= aggMin(D, 0);
    P = P / sum(P, 0);
    R = (t(P) @ X) / t(sum(P, 1));
}
"""
REGRESSION = """
R = fill(0.0, ncol(X), 1);
r = t(X) @ y; p = r; size = sum(r * r);
for (step in 1:10) {
    q = t(X) @ (X @ p) + 0.001 * p;
    stride = size / sum(p * q);
    R = R + stride * p;
    r = r - stride * q;
    previous = size; size = sum(r * r);
    p = r + size / previous * p;
}
"""


def _kmeans(x: Array, y: Array) -> Array:
    centres = x[:8]
    for _ in range(5):
        distances = (x @ centres.T) * -2.0 + (centres**2.0).sum(1, keepdims=True).T
        members = (distances <= distances.min(1, keepdims=True)).astype(np.float64)
        members = members / members.sum(1, keepdims=True)
        centres = (members.T @ x) / members.sum(0, keepdims=True).T
    return centres


def _regression(x: Array, y: Array) -> Array:
    weights = np.zeros((x.shape[1], 1))
    p = r = x.T @ y
    size = (r * r).sum()
    for _ in range(10):
        q = x.T @ (x @ p) + 0.001 * p
        stride = size / (p * q).sum()
        weights = weights + stride * p
        r = r - stride * q
        previous, size = size, (r * r).sum()
        p = r + size / previous * p
    return weights


def _gram(x: Array, y: Array) -> Array:
    result: Array = x.T @ x
    return result


def _peak_mb(action: Callable[[], object]) -> float:
    tracemalloc.start()
    action()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def _row(
    name: str, script: str, steps: Callable[[Array, Array], Array], x: Array, y: Array
) -> tuple[str, ...]:
    def ours() -> Array:
        result: Array = dp.run(script, {"X": x, "y": y})["R"]
        return result

    def peer() -> Array:
        return steps(x, y)

    np.testing.assert_allclose(ours(), peer(), rtol=1e-8, atol=1e-12)
    times = medians({"ours": ours, "peer": peer}, rounds=5)
    ratio = times["peer"] / times["ours"]
    timing = f"{times['ours'] * 1e3:.0f}", f"{times['peer'] * 1e3:.0f}", f"{ratio:.2f}x"
    return name, *timing, f"{_peak_mb(ours):.1f}", f"{_peak_mb(peer):.1f}"


def main() -> None:
    random = np.random.default_rng(1)
    x, y = random.standard_normal((1_000_000, 50)), random.standard_normal((1_000_000, 1))
    jobs = (
        ("k-means, 8 centres, 5 steps", KMEANS, _kmeans),
        ("conjugate gradients, 10 steps", REGRESSION, _regression),
        ("`t(X) @ X`", "R = t(X) @ X;", _gram),
    )
    print_table(
        ("Script", "ms", "NumPy ms", "Speed-up", "MB beyond the input", "NumPy MB"),
        (_row(*job, x, y) for job in jobs),
    )
