"""Loops over scalars and over cells, in the evaluator alone and as they run by default."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import daphne_py as dp
from benchmarks.timing import medians, print_table

STEPS = 200_000
SCALAR_LOOP = f"""
total = 0; area = 0.0;
for (i in 1:{STEPS}) {{
    if (i % 3 == 0) total = total + i * 2;
    area = area + 1.0 / (i + 0.5);
}}
"""
# Ways to write the value of a cell. DAPHNE itself takes only a matrix.
CELL_VALUES = ("i * 0.5 + j", "[i * 0.5 + j]", "as.matrix(i * 0.5 + j)", "fill(i * 0.5 + j, 1, 1)")


def _scalar_loop() -> tuple[int, float]:
    total, area = 0, 0.0
    for i in range(1, STEPS + 1):
        if i % 3 == 0:
            total = total + i * 2
        area = area + 1.0 / (i + 0.5)
    return total, area


def _fill_in_python() -> object:
    cells = np.zeros((500, 500))
    for i in range(500):
        for j in range(500):
            cells[i, j] = i * 0.5 + j
    return cells


def _fill(rows: int, value: str) -> str:
    return (
        f"X = fill(0.0, {rows}, 500); for (i in 0:{rows - 1}) for (j in 0:499) X[i, j] = {value};"
    )


def _run(script: str, jit: bool) -> dp.Interpreter:
    interpreter = dp.Interpreter(jit=jit)
    interpreter.run(script)
    return interpreter


def _row(what: str, script: str, against: str, peer: Callable[[bool], object]) -> tuple[str, ...]:
    cells = []
    for jit in (False, True):
        ours, theirs = partial(_run, script, jit), partial(peer, jit)
        times = medians({"ours": ours, "peer": theirs}, rounds=3, pause=0)
        cells += [f"{times['ours'] * 1e3:.0f}", f"{times['peer'] / times['ours']:.3g}x"]
    return what, against, *cells


def _rows() -> Iterator[tuple[str, ...]]:
    for jit in (False, True):
        result = _run(SCALAR_LOOP, jit)
        assert (result["total"], result["area"]) == _scalar_loop()
    yield _row("Scalar loop", SCALAR_LOOP, "CPython", lambda _: _scalar_loop())
    for value in CELL_VALUES:
        script = _fill(500, value)
        for jit in (False, True):
            np.testing.assert_array_equal(_run(script, jit)["X"], _fill_in_python())
        what = f"500x500, `X[i, j] = {value}`"
        yield _row(what, script, "CPython on NumPy", lambda _: _fill_in_python())
    large, small = _fill(5000, CELL_VALUES[0]), _fill(500, CELL_VALUES[0])
    yield _row("5000x500, cell by cell", large, "500x500", partial(_run, small))


def main() -> None:
    header = "Script", "Against", "`--no-jit`, ms", "Speed-up"
    print_table((*header, "Default, ms", "Speed-up"), _rows())
