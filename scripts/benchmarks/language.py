"""The evaluator's own speed: loops over scalars and over cells."""

from collections.abc import Callable, Iterator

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


def _fill_script(rows: int, value: str) -> Callable[[], object]:
    script = (
        f"X = fill(0.0, {rows}, 500); for (i in 0:{rows - 1}) for (j in 0:499) X[i, j] = {value};"
    )
    return lambda: dp.run(script)["X"]


def _row(
    what: str, ours: Callable[[], object], against: str, peer: Callable[[], object], goal: str
) -> tuple[str, ...]:
    times = medians({"ours": ours, "peer": peer}, rounds=5, pause=0)
    ours_ms, peer_ms = times["ours"] * 1e3, times["peer"] * 1e3
    return what, f"{ours_ms:.0f}", against, f"{peer_ms:.0f}", f"{ours_ms / peer_ms:.1f}x", goal


def _rows() -> Iterator[tuple[str, ...]]:
    result = dp.run(SCALAR_LOOP)
    assert (result["total"], result["area"]) == _scalar_loop()
    yield _row("scalar loop", lambda: dp.run(SCALAR_LOOP), "CPython", _scalar_loop, "15x")
    for value in CELL_VALUES:
        fill = _fill_script(500, value)
        np.testing.assert_array_equal(fill(), _fill_in_python())
        yield _row(
            f"500x500, `X[i, j] = {value}`", fill, "CPython on NumPy", _fill_in_python, "15x"
        )
    large, small = _fill_script(5000, CELL_VALUES[0]), _fill_script(500, CELL_VALUES[0])
    yield _row("5000x500, cell by cell", large, "500x500", small, "12x")


def main() -> None:
    print_table(("Script", "ms", "Against", "ms", "Ratio", "Target"), _rows())
