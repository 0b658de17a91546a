"""Medians, quantiles, correlations and sorting of a tall matrix's columns, against NumPy."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import daphne_py as dp
from benchmarks.timing import medians, print_table

ROWS, COLS = 1_000_000, 50
PEERS: dict[str, Callable[[Any], Any]] = {
    "median(X, 1)": lambda x: np.median(x, 0, keepdims=True),
    "median(X)": np.median,
    "median(X, 0)": lambda x: np.median(x, 1, keepdims=True),
    "quantile(X, [0.05, 0.5, 0.95], 1)": lambda x: np.quantile(x, [0.05, 0.5, 0.95], 0),
    "cor(X)": lambda x: np.corrcoef(x, rowvar=False),
    "sort(X)": lambda x: np.sort(x, 0),
}


def _rows() -> Iterator[tuple[str, ...]]:
    interpreter = dp.Interpreter()
    interpreter["X"] = x = np.random.default_rng(0).normal(size=(ROWS, COLS))
    for expression, function in PEERS.items():
        ours, peer = partial(interpreter.eval, expression), partial(function, x)
        np.testing.assert_allclose(ours(), peer(), rtol=1e-12, atol=1e-14)
        times = medians({"ours": ours, "peer": peer}, rounds=3)
        ours_ms, peer_ms = times["ours"] * 1e3, times["peer"] * 1e3
        yield f"`{expression}`", f"{ours_ms:.0f}", f"{peer_ms:.0f}", f"{peer_ms / ours_ms:.2f}x"


def main() -> None:
    print_table((f"{ROWS:,} x {COLS} in f64", "ms", "NumPy ms", "Speed-up"), _rows())
