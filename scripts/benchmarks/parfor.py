"""`parfor` against `for`, in a new interpreter and in one whose workers are running."""

from collections.abc import Iterator
from functools import partial

import numpy as np

import daphne_py as dp
from benchmarks.timing import medians, print_table

DATA = """
X = rand(400, 12, -1.0, 1.0, 1.0, 1);
y = X @ rand(12, 1, -1.0, 1.0, 1.0, 2) + rand(400, 1, -0.1, 0.1, 1.0, 3);
def error(X, y, penalty, fold) {
    isHeldOut = seq(0, nrow(X) - 1, 1) % 5 == fold;
    A = X[[1 - isHeldOut, ]];
    w = solve(t(A) @ A + diagMatrix(fill(penalty, ncol(X), 1)), t(A) @ y[[1 - isHeldOut, ]]);
    return mean((X[[isHeldOut, ]] @ w - y[[isHeldOut, ]]) ^ 2);
}
"""
COLLATZ = """
R = fill(0, $n, 1);
LOOP (i in 0:$n - 1) {
    x = i + 1; steps = 0;
    while (x != 1) { x = x % 2 == 0 ? x / 2 : 3 * x + 1; steps = steps + 1; }
    R[i, 0] = steps;
}
"""
GRID = """
R = fill(0.0, $n, 5);
LOOP (i in 0:$n - 1) for (fold in 0:4) R[i, fold] = error(X, y, 0.01 * (i + 1), fold);
"""
CASES = (
    ("Collatz steps of 10,000,000 numbers", COLLATZ, 10_000_000),
    ("5-fold ridge regression, 1,000 penalties", GRID, 1000),
    ("The same, 20 penalties", GRID, 20),
)


def _prepared() -> dp.Interpreter:
    interpreter = dp.Interpreter()
    interpreter.run(DATA)
    return interpreter


def _run(script: str, count: int, interpreter: dp.Interpreter | None = None) -> None:
    (_prepared() if interpreter is None else interpreter).run(script, {"n": count})


def _rows() -> Iterator[tuple[str, ...]]:
    for what, text, count in CASES:
        plain, shared = text.replace("LOOP", "for"), text.replace("LOOP", "parfor")
        first, second = _prepared(), _prepared()
        contenders = {
            "for": partial(_run, plain, count, first),
            "warm": partial(_run, shared, count, second),
            "cold": partial(_run, shared, count),
        }
        contenders["for"](), contenders["warm"]()
        np.testing.assert_array_equal(first["R"], second["R"])
        times = medians(contenders, rounds=3)
        gains = (f"{times['for'] / times[name]:.2f}x" for name in ("cold", "warm"))
        yield what, f"{times['for'] * 1e3:.0f}", *gains


def main() -> None:
    print_table(("Loop", "`for`, ms", "`parfor`, starting workers", "Workers running"), _rows())
