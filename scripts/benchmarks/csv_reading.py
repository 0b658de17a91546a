"""`readMatrix` on a tall and a wide CSV file, against NumPy's and Arrow's readers."""

import multiprocessing
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import psutil

import daphne_py
from benchmarks import timing
from benchmarks.memory import _peak_bytes
from daphne_kernels.registry import Array

SHAPES = ((1_000_000, 50), (500, 10_240))


def main() -> None:
    header = ("File", ".meta", "Ours, s", "loadtxt, s", "pyarrow.csv, s", "Ours / faster")
    rows = (row for shape in SHAPES for row in _rows(shape))
    timing.print_table((*header, "Memory / result"), rows)


def _rows(shape: tuple[int, int]) -> Iterator[tuple[str, ...]]:
    with tempfile.TemporaryDirectory() as folder:
        described, bare = Path(folder, "described.csv"), Path(folder, "bare.csv")
        cells = np.random.default_rng(0).standard_normal(shape).round(6)
        daphne_py.run("write(X, $path);", inputs={"X": cells}, args={"path": str(described)})
        bare.hardlink_to(described)
        contenders: dict[str, Callable[[], Array]] = {
            "yes": lambda: _ours(described),
            "no": lambda: _ours(bare),
            "loadtxt": lambda: np.loadtxt(bare, delimiter=","),
            "arrow": lambda: _arrow(bare),
        }
        for read in contenders.values():
            np.testing.assert_array_equal(read(), cells, strict=True)
        times = timing.medians(contenders, rounds=3)
        peers = times["loadtxt"], times["arrow"]
        for meta, path in (("yes", described), ("no", bare)):
            with multiprocessing.get_context("spawn").Pool(1) as fresh:
                extra = fresh.apply(_extra_bytes, (path,))
            figures = (times[meta], *peers, times[meta] / min(peers), extra / cells.nbytes)
            yield f"{shape[0]:,} x {shape[1]:,}", meta, *(f"{each:.2f}" for each in figures)


def _ours(path: Path) -> Array:
    cells: Array = daphne_py.run("X = readMatrix($path);", args={"path": str(path)})["X"]
    return cells


def _arrow(path: Path) -> Array:
    from pyarrow import csv

    # Larger blocks than Arrow's default make it several times faster on a wide file.
    options = csv.ReadOptions(autogenerate_column_names=True, block_size=1 << 24)
    batches = csv.read_csv(path, options).to_batches()
    return np.concatenate([np.asarray(batch.to_tensor()) for batch in batches])


def _extra_bytes(path: Path) -> int:
    """The peak beyond an idle interpreter, which includes loading Arrow."""
    daphne_py.Interpreter().run("x = 1;")
    idle = psutil.Process().memory_info().rss
    _ours(path)
    return _peak_bytes() - idle


if __name__ == "__main__":
    main()
