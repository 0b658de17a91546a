"""What the Python API adds to a small function at 100 x 100."""

from collections.abc import Callable
from typing import Any

import numpy as np

import daphne_py as dp
from benchmarks.timing import medians, print_table


def main() -> None:
    x = np.random.default_rng(1).standard_normal((100, 100))
    it = dp.Interpreter()
    it.run("def gram(A) { return A @ t(A); } def scaled(A) { return relu(A * 2.0 + 1.0); }")
    it["X"] = x
    jobs: dict[str, tuple[Callable[[], Any], Callable[[], Any]]] = {
        '`it.call("gram", x)`: `A @ t(A)`': (lambda: it.call("gram", x), lambda: x @ x.T),
        '`it.call("scaled", x)`: `relu(A * 2.0 + 1.0)`': (
            lambda: it.call("scaled", x),
            lambda: np.maximum(x * 2.0 + 1.0, 0.0),
        ),
        '`it.eval("gram(X)")`, again': (lambda: it.eval("gram(X)"), lambda: x @ x.T),
    }
    rows = []
    for name, (ours, peer) in jobs.items():
        np.testing.assert_allclose(ours(), peer())
        times = medians({"ours": ours, "peer": peer})
        micros = (f"{seconds * 1e6:.0f}" for seconds in times.values())
        rows.append((name, *micros, f"{times['peer'] / times['ours']:.2f}x", "0.33x"))
    print_table(("Call", "µs", "NumPy µs", "Speed-up", "Target"), rows)
