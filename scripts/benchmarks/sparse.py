"""Graph algorithms on a sparse matrix, against the same steps written in SciPy."""

import multiprocessing
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

import daphne_py
from benchmarks import timing
from benchmarks.memory import peak_bytes

NODES, EDGES, STEPS = 1_000_000, 10_000_000, 20

# Half of the edges are drawn, and each also goes the other way.
UNDIRECTED = "G = rand($n, $n, 1.0, 1.0, $share / 2, 1); G = max(G, t(G));"
DIRECTED = "G = rand($n, $n, 1.0, 1.0, $share, 1);"
COMPONENTS = """
result = seq(1.0, nrow(G));
previous = result;
do {
    previous = result;
    result = max(aggMax(G * t(result), 0), result);
} while (sum(result != previous) > 0);
"""
PAGERANK = """
n = nrow(G);
outgoing = sum(G, 0);
result = fill(1.0 / n, n, 1);
for (step in 1:$steps) {
    stranded = sum(result * (outgoing == 0));
    result = 0.85 * (t(G) @ (result / max(outgoing, 1)) + stranded / n) + 0.15 / n;
}
"""
_ARGUMENTS = {"n": NODES, "share": EDGES / NODES**2, "steps": STEPS}


def components(graph: Any) -> Any:
    labels = np.arange(1.0, NODES + 1)
    while True:
        # Quicker than `graph.multiply(labels)`, which goes through coordinates.
        parts = graph.data * labels[graph.indices], graph.indices, graph.indptr
        largest = scipy.sparse.csr_array(parts, graph.shape).max(axis=1).toarray().ravel()
        previous, labels = labels, np.maximum(largest, labels)
        if not (labels != previous).sum():
            return labels


def pagerank(graph: Any) -> Any:
    outgoing, ranks = graph.sum(axis=1), np.full(NODES, 1 / NODES)
    for _ in range(STEPS):
        stranded = (ranks * (outgoing == 0)).sum()
        followed = graph.T @ (ranks / np.maximum(outgoing, 1))
        ranks = 0.85 * (followed + stranded / NODES) + 0.15 / NODES
    return ranks


CASES: dict[str, tuple[str, str, Callable[[Any], Any]]] = {
    "Connected components": (UNDIRECTED, COMPONENTS, components),
    "PageRank": (DIRECTED, PAGERANK, pagerank),
}


def main() -> None:
    header = ("Algorithm", "Graph, s", "daphpy, s", "SciPy, s", "Speed-up", "Peak, MB")
    timing.print_table(header, map(measured, CASES))


def measured(name: str, rounds: int = 5) -> tuple[str, ...]:
    make, script, in_scipy = CASES[name]
    with multiprocessing.get_context("spawn").Pool(1) as fresh:
        peak = fresh.apply(_peak_of, (make + script,))
    it = daphne_py.Interpreter()
    making = timing.seconds(partial(it.run, make, _ARGUMENTS))
    graph, ours = it["G"], partial(it.run, script, _ARGUMENTS)
    ours()
    np.testing.assert_allclose(it["result"].ravel(), in_scipy(graph), rtol=1e-12)
    times = timing.medians({"ours": ours, "SciPy": partial(in_scipy, graph)}, rounds)
    figures = making, times["ours"], times["SciPy"], times["SciPy"] / times["ours"]
    return name, *(f"{figure:.2f}" for figure in figures), f"{peak / 1e6:.0f}"


def _peak_of(script: str) -> int:
    """Of a whole process that makes the graph and runs the algorithm."""
    daphne_py.Interpreter().run(script, _ARGUMENTS)
    return peak_bytes()


if __name__ == "__main__":
    main()
